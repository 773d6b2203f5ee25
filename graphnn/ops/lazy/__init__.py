"""Runs code that gathers and scatters by hand, as PyG's does, on the routes of a traced message."""
