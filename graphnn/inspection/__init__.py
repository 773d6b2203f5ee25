"""Looks inside a model by running it once."""

from graphnn.inspection.explanation import Explanation, explain
from graphnn.inspection.receptive_fields import receptive_field

__all__ = ["Explanation", "explain", "receptive_field"]
