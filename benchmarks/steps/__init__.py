"""Twelve whole training steps: as PyG runs them, after `gnn.lift`, and with our own layers."""
