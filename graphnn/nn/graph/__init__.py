"""Layers on the caller's graph, with the arguments of PyG's."""
