"""Gathers the sources, multiplies them by the matrix of their relation, and sums."""
