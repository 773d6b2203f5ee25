"""Message passing in order, along a directed acyclic graph."""
