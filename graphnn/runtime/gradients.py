"""Which gradients the running backward pass will use."""

from typing import Any

import torch

from graphnn.runtime.modes import is_plain_eager


def wanted_gradients(ctx: Any) -> list[bool]:
    """`ctx.needs_input_grad`, less the inputs that this backward pass leaves out.

    torch's own operators skip those: forces are `grad(energy, positions)`, and need no gradient
    of any weight. torch may refuse to say so of a leaf, which therefore counts as wanted. Give the
    function a view of it.
    """
    if not is_plain_eager():
        return list(ctx.needs_input_grad)
    nodes = (node for node, _ in ctx.next_functions if node is not None)
    return [is_needed and _is_wanted(next(nodes)) for is_needed in ctx.needs_input_grad]


def _is_wanted(node: Any) -> bool:
    return not node.next_functions or torch._C._will_engine_execute_node(node)
