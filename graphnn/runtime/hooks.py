"""Whether a module may be passed by, for code that does its work in another way."""

from torch.nn import Module
from torch.nn.modules import module as torch_module

_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_OWN = [f"_{name}" for name in _HOOKS] + ["forward", "_compiled_call_impl"]
_GLOBAL = [getattr(torch_module, f"_global_{name}") for name in _HOOKS]


def is_unhooked(module: Module) -> bool:
    """Whether calling it would run the `forward` of its class, and nothing else."""
    return not (any(map(vars(module).get, _OWN)) or any(_GLOBAL))
