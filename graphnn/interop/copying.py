"""A copy of a model that has no tie to the original."""

import copy
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves


def copied[M: Module](model: M) -> M:
    """`deepcopy`, which alone refuses computed tensors and leaves closures on the original."""
    copies: dict[int, Any] = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in tree_leaves([*vars(module).values()])
        if isinstance(value, Tensor) and not value.is_leaf
    }
    twin = copy.deepcopy(model, copies)
    for module in twin.modules():
        _rebind_within(vars(module), copies)
        for value in vars(module).values():
            if isinstance(value, dict | list):  # such as its hooks
                _rebind_within(value, copies)
    return twin


def _rebind_within(holder: Any, copies: dict[int, Any]) -> None:
    for key, value in [*(holder.items() if isinstance(holder, dict) else enumerate(holder))]:
        if type(value) is FunctionType:
            holder[key] = _rebound(value, copies)


def _rebound(value: Any, copies: dict[int, Any]) -> Any:
    """`value`, with the copies in place of the modules and tensors that it is or captures."""
    if isinstance(value, Module | Tensor):
        return copies.get(id(value), value)
    if type(value) is MethodType and isinstance(value.__self__, Module):
        owner = _rebound(value.__self__, copies)
        return value if owner is value.__self__ else MethodType(value.__func__, owner)
    if type(value) is not FunctionType:
        return value
    if id(value) not in copies:
        copies[id(value)] = value  # for a function that captures itself
        copies[id(value)] = _with_new_captures(value, copies)
    return copies[id(value)]


def _with_new_captures(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    old = (*(function.__closure__ or ()), *(function.__defaults__ or ()))
    cells = tuple(_rebound_cell(cell, copies) for cell in function.__closure__ or ())
    defaults = tuple(_rebound(value, copies) for value in function.__defaults__ or ())
    if all(after is before for after, before in zip((*cells, *defaults), old, strict=True)):
        return function
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, defaults, cells)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    vars(twin).update(vars(function))
    return twin


def _rebound_cell(cell: CellType, copies: dict[int, Any]) -> CellType:
    if cell == CellType():  # its variable has no value yet
        return cell
    value = _rebound(cell.cell_contents, copies)
    return cell if value is cell.cell_contents else CellType(value)
