"""Neighbourhoods drawn from a large graph."""
