"""A sum over neighbours and the product that follows it, a few rows at a time."""
