"""Dropout whose mask is a hash of the position, and so the same on every route."""
