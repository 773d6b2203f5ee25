"""The ways to combine the messages that reach a node. A node with none gets zeros.

Every module in this folder is loaded, so a new reduction needs no change elsewhere.
"""

import importlib
import pkgutil
from collections.abc import Sequence

from graphnn.ops.reductions.base import NAMED, Reduction
from graphnn.ops.reductions.several import Several
from graphnn.ops.reductions.softmax import Softmax

__all__ = ["Reduce", "Reduction", "Several", "Softmax", "as_reduction"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

Reduce = str | Reduction | Sequence[str | Reduction]


def as_reduction(reduce: Reduce) -> Reduction:
    """The reduction that a name, or a list of them, stands for."""
    if type(reduce) is str and reduce in NAMED:
        return NAMED[reduce]
    if isinstance(reduce, Reduction):
        return reduce
    if isinstance(reduce, list | tuple):
        return Several(tuple([as_reduction(each) for each in reduce]))
    raise ValueError(f"unknown reduction {reduce!r}; choose from {', '.join(sorted(NAMED))}")
