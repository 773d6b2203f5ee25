"""Scores, softmax and weighted sum in one pass over the edges."""
