"""The layers of the Transformer (Vaswani et al., 2017), on any graph of tokens."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.structured.bands import Band
from graphnn.nn.classic.multihead import MultiheadAttention
from graphnn.ops.following import is_following

Edges = Graph | Tensor | None


def _residual(layer: Any, norm: Callable, block: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return x + block(norm(x)) if layer.norm_first else norm(x + block(x))


def _attention(
    attend: Any, dropout: Callable, memory: Tensor | None,
    mask: Tensor | None, padding: Tensor | None, is_causal: bool, graph: Edges,
) -> Callable[[Tensor], Tensor]:  # fmt: skip
    def block(x: Tensor) -> Tensor:
        source = x if memory is None else memory
        return dropout(attend(x, source, source, padding, False, mask, True, is_causal, graph)[0])

    return block


class TransformerEncoderLayer(torch.nn.TransformerEncoderLayer):
    """x = norm(x + attention over `graph` of x);  x = norm(x + feed_forward(x))

    Arguments and shapes are torch's; `graph` is as for `MultiheadAttention`.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.self_attn.__class__ = MultiheadAttention

    def forward(
        self, src: Tensor, src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None, is_causal: bool = False, graph: Edges = None,
    ) -> Tensor:  # fmt: skip
        if src.is_nested:  # as torch's encoder passes a padded batch in evaluation
            lengths = [len(sequence) for sequence in src.unbind()]
            padded = src.to_padded_tensor(0.0)
            ends = torch.tensor(lengths, device=src.device).unsqueeze(1)
            padding = torch.arange(padded.shape[1], device=src.device) >= ends
            out = self.forward(padded, src_mask, padding, is_causal, graph)
            return torch.nested.as_nested_tensor([x[:n] for x, n in zip(out, lengths, strict=True)])
        masks = src_mask, src_key_padding_mask, is_causal, graph
        x = _residual(
            self, self.norm1, _attention(self.self_attn, self.dropout1, None, *masks), src
        )
        return _residual(self, self.norm2, self._ff_block, x)


class TransformerDecoderLayer(torch.nn.TransformerDecoderLayer):
    """The encoder layer, with attention over `memory_graph` from `memory` between its two steps.

    Arguments and shapes are torch's; the graphs are as for `MultiheadAttention`.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.self_attn.__class__ = self.multihead_attn.__class__ = MultiheadAttention

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None, tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None, tgt_is_causal: bool = False,
        memory_is_causal: bool = False, graph: Edges = None, memory_graph: Edges = None,
    ) -> Tensor:  # fmt: skip
        if memory_graph is None and is_following():  # that graph is among the targets' tokens
            axis = memory.dim() - 2 if self.multihead_attn.batch_first else 0
            least, memory_is_causal = 0 if memory_is_causal else None, False
            memory_graph = Band(memory.shape[axis], tgt.shape[axis], least, None, True, tgt.device)
        own = tgt_mask, tgt_key_padding_mask, tgt_is_causal, graph
        other = memory_mask, memory_key_padding_mask, memory_is_causal, memory_graph
        x = _residual(self, self.norm1, _attention(self.self_attn, self.dropout1, None, *own), tgt)
        across = _attention(self.multihead_attn, self.dropout2, memory, *other)
        return _residual(self, self.norm3, self._ff_block, _residual(self, self.norm2, across, x))


class TransformerEncoder(torch.nn.TransformerEncoder):
    """torch's stack of encoder layers, which also hands each of them `graph`."""

    def forward(
        self, src: Tensor, mask: Tensor | None = None, src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None, graph: Edges = None,
    ) -> Tensor:  # fmt: skip
        if graph is None and not (is_causal and mask is None):
            return super().forward(src, mask, src_key_padding_mask, is_causal)
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, bool(is_causal), graph=graph)
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(torch.nn.TransformerDecoder):
    """torch's stack of decoder layers, which also hands each of them the graphs."""

    def forward(  # type: ignore[override]
        self, tgt: Tensor, memory: Tensor, *masks: Any,
        graph: Edges = None, memory_graph: Edges = None, **options: Any,
    ) -> Tensor:  # fmt: skip
        if graph is None and memory_graph is None:
            return super().forward(tgt, memory, *masks, **options)
        for layer in self.layers:
            tgt = layer(tgt, memory, *masks, **options, graph=graph, memory_graph=memory_graph)
        return tgt if self.norm is None else self.norm(tgt)
