"""`lift`: the same model, made of graphnn's layers.

Every class here is a subclass of the one that it replaces, so converting is changing the class
of a module in a copy. Its parameters, buffers, hooks and place in the model are untouched.
"""

import sys
from typing import Any

import torch
from torch.nn import Module

from graphnn import nn
from graphnn.interop.copying import copied

_OURS = {
    theirs: ours
    for name in nn.__all__
    if (theirs := getattr(torch.nn, name, None)) and issubclass(ours := getattr(nn, name), theirs)
}


def lift[M: Module](model: M) -> M:
    """A copy of a torch.nn or PyG `model` that gives the same results, and can change its graph.

    It keeps the weights and their ties, buffers, hooks, frozen flags, modes and `state_dict` keys.
    Any subclass of PyG's `MessagePassing` is converted. Other modules keep their own code,
    with their parts converted. `explain` says what runs how.
    """
    if not isinstance(model, Module):
        raise TypeError(f"lift takes a torch.nn.Module, not {type(model).__name__}")
    lifted = copied(model)
    modules = [module for module in lifted.modules() if "forward" not in vars(module)]
    for module in modules:
        module.__class__ = _OURS.get(type(module), type(module))
    for module in lifted.modules():
        _close_shortcuts(module)
    if "torch_geometric" in sys.modules:  # or else the model has none of its layers
        from graphnn.interop.pyg_models import convert

        convert(lifted)
    return lifted


def _close_shortcuts(module: Any) -> None:
    """In evaluation, torch's encoder layer would run one fused operator in place of its parts."""
    if isinstance(module, torch.nn.TransformerEncoderLayer):
        if not isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
    elif isinstance(module, torch.nn.TransformerEncoder):
        if not all(isinstance(layer, nn.TransformerEncoderLayer) for layer in module.layers):
            module.use_nested_tensor = False
