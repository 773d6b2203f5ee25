"""Links to predict, and what the graph says of a pair of nodes."""
