"""The entry for `torch.compile`: Dynamo records this call, and autograd is traced through it."""

from typing import Any

import torch

from graphnn.graph.graph import Key
from graphnn.graph.lookup import from_key
from graphnn.kernels.operator import OPERATORS


@torch.compiler.allow_in_graph
def call_in_graph(name: str, key: Key, *arguments: Any) -> Any:
    return OPERATORS[name](from_key(*key), *arguments)
