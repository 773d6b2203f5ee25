"""Converts models of other libraries."""

from graphnn.interop.lifting import lift

__all__ = ["lift"]
