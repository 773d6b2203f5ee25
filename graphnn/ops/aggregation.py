"""The reduction that a layer's `aggr` stands for, as in PyG."""

from collections.abc import Sequence
from typing import Any

from graphnn.ops.reductions import Reduction, Several, Softmax
from graphnn.ops.reductions.base import NAMED
from graphnn.ops.reductions.moments import Std

Aggr = str | Sequence[str]
_STD = Std(least=1e-5)  # PyG's, whose root is zero up to this variance


def aggregation(aggr: Aggr) -> Reduction:
    if isinstance(aggr, str):
        return _STD if aggr == "std" else NAMED[aggr]
    return Several(tuple([aggregation(name) for name in aggr]), is_stacked=False)


def check_aggregation(aggr: Any, only: Sequence[str] | None, may_be_list: bool) -> None:
    known = only or [name for name, each in NAMED.items() if not isinstance(each, Softmax)]
    names = aggr if may_be_list and isinstance(aggr, list | tuple) and aggr else [aggr]
    if not all(isinstance(name, str) and name in known for name in names):
        choices = ", ".join(known) + ", or a list of those" * may_be_list
        raise ValueError(f"aggr={aggr!r} is not supported; choose from {choices}")
