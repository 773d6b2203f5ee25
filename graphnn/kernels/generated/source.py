"""The statements that evaluate expressions, in the spelling that both back ends share."""

import math
from collections.abc import Callable
from typing import NamedTuple

from graphnn.kernels.generated.expression import Expr, Shape, expanded, in_order

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_COMPARISONS = {"gt": ">", "ge": ">=", "eq": "=="}


class Pass(NamedTuple):
    """One visit to every edge.

    Each argument has a row for this (d)estination, the (s)ource or the (e)dge, or is one
    (p)arameter row or (n)umber. Each output is summed at the destination ("d"), kept for the edge
    ("e") or reduced to its "max".
    """

    sides: str
    outputs: tuple[tuple[Expr, str], ...]


class Spelling(NamedTuple):
    """How a back end writes what differs."""

    load: Callable[[Expr, str], str]
    constant: Callable[[str, Shape], str]
    spread: Callable[[str, Shape], str]
    sum: Callable[[str, Shape], str]
    prefix: str  # of `where` and the elementary functions


def number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f"{'-' * (value < 0)}INFINITY"


def statements(step: Pass, spell: Spelling) -> tuple[dict[str, list[str]], list[str]]:
    """The lines to run once ("p"), per destination ("d") and per edge ("e"); the outputs' names."""
    roots = [expanded(x) for x, _ in step.outputs]
    lines: dict[str, list[str]] = {"p": [], "d": [], "e": []}
    names: dict[Expr, str] = {}
    for x in in_order(roots):
        operands, place = [names[each] for each in x.operands], "e"
        zero = spell.constant("0.0", x.shape)
        if x.op == "operand":
            side = step.sides[x.detail]
            text, place = spell.load(x, side), {"n": "p", "p": "p", "d": "d"}.get(side, "e")
        elif x.op == "constant":
            text, place = spell.constant(number(x.detail), x.shape), "p"
        elif x.op == "spread":
            text = spell.spread(operands[0], x.shape)
        elif x.op == "sum":
            text = spell.sum(operands[0], x.operands[0].shape)
        elif x.op in _INFIX:
            text = f" {_INFIX[x.op]} ".join(operands)
        elif x.op == "where":
            text = f"{spell.prefix}where({operands[0]} > 0.0, {operands[1]}, {operands[2]})"
        elif x.op in _COMPARISONS or x.op == "won":
            test = f" {_COMPARISONS.get(x.op)} ".join(operands) or spell.load(
                x, step.sides[x.detail]
            )
            text = f"{spell.prefix}where({test}, {spell.constant('1.0', x.shape)}, {zero})"
        else:
            text = f"{spell.prefix}{x.op}({operands[0]})"
        names[x] = f"v{len(names)}"
        lines[place].append(f"{names[x]} = {text}")
    return lines, [names[x] for x in roots]


def indented(depth: int, lines: list[str]) -> str:
    return "\n".join("    " * depth + line for line in lines)
