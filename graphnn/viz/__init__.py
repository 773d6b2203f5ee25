"""Pictures, drawn with matplotlib."""

from graphnn.viz.drawing import draw

__all__ = ["draw"]
