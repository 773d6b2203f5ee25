"""Graphs given by a rule: bands, grids and the windows between them."""
