"""Products of a tall matrix of node features with a small matrix of weights."""
