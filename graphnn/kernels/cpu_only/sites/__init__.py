"""Moves features between images, which keep channels apart, and a row for each node."""
