"""Reduces the rows of the sources into each target: weighted sum, max and min."""
