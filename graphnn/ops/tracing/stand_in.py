"""What a message is given while it is traced."""

import sys
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from graphnn.ops.tracing.terms import Term, plain_torch

_NOTHING = torch.empty(0, device="meta")


class StandIn(Tensor):
    """Takes the place of a tensor with a row for each edge."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    term: Term
    owner: Any  # its trace
    actual: Tensor | None = None  # its value, once the trace has been given up
    is_aliased = False  # with a view or with the caller, so that a change in place would spread
    lead = 0  # how many of the term's axes come before that of the edges

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        if self.actual is not None:
            return self.actual.shape
        row, lead = self.term.shape, self.lead
        return torch.Size((*row[:lead], self.owner.num_edges, *row[lead:]))

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self.term.dtype

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.owner.device

    layout, is_sparse, is_nested = torch.strided, False, False
    is_cpu = property(lambda self: self.device.type == "cpu")  # type: ignore[assignment]
    is_cuda = property(lambda self: self.device.type == "cuda")  # type: ignore[assignment]

    def is_floating_point(self) -> bool:
        return self.term.dtype.is_floating_point

    def dim(self) -> int:
        return len(self.shape)

    ndim = property(dim)  # type: ignore[assignment]

    def size(self, dim: int | None = None) -> Any:  # type: ignore[override]
        return self.shape if dim is None else self.shape[dim]

    def __len__(self) -> int:
        return self.shape[0]

    def numel(self) -> int:
        return self.shape.numel()

    def become(self, value: Tensor) -> None:
        """Turn into a copy of `value`, for a message that has kept this."""
        from torch.fx.experimental import proxy_tensor  # which is slow to load

        if (recorder := proxy_tensor.get_proxy_mode()) is None:
            torch.utils.swap_tensors(self, value.clone())
            return
        # A tracer knows its tensors by identity, and so they cannot be swapped.
        proxy = proxy_tensor.get_proxy_slot(value.clone(), recorder.tracer)
        with plain_torch():
            if isinstance(value, FakeTensor):
                blank = torch.empty(value.shape, dtype=value.dtype, device="meta")
                twin: Tensor = FakeTensor(value.fake_mode, blank, value.device)
            else:
                twin = value.clone()
        torch.utils.swap_tensors(self, twin)
        proxy_tensor.set_proxy_slot(self, recorder.tracer, proxy)


def stand_in(term: Term, owner: Any, is_aliased: bool, kind: type[StandIn] = StandIn) -> StandIn:
    # It requires a gradient so that a custom autograd function cannot pass it on unseen.
    made: Any = Tensor._make_subclass(kind, _NOTHING, owner.has_grad)
    made.term, made.owner, made.is_aliased = term, owner, is_aliased
    return made


def still_used(made: list[StandIn]) -> list[StandIn]:
    """Those that something other than this list refers to."""
    return [made[at] for at in range(len(made)) if sys.getrefcount(made[at]) > _UNSHARED]


def _count_unshared() -> int:
    """The reference count of an object that only a list holds, on this interpreter."""
    made = [object()]
    return sys.getrefcount(made[0])


_UNSHARED = _count_unshared()
