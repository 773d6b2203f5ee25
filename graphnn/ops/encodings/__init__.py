"""Positional encodings: where each node lies in its graph."""
