"""Finds products with a matrix for each edge that need no such matrix."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import linear

from graphnn.graph import Graph
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.relation.op import relation_product
from graphnn.ops.tracing.rowwise import term_of, with_operands
from graphnn.ops.tracing.tails import MOST_WIDTH
from graphnn.ops.tracing.terms import EDGE, SRC, Term


@lru_cache(maxsize=1 << 12)
def without_edge_matrices(term: Term) -> Term:
    if term.function is None or not term.side:
        return term
    term = with_operands(term, without_edge_matrices)
    if term.name not in ("matmul", "bmm") or term.kwargs or not all(x.side for x in term.args):
        return term
    x, matrices = term.args
    if len(matrices.shape) != 2 or x.shape != (1, matrices.shape[0]) or term.dtype not in FLOATS:
        return term
    return _looked_up(term, x, matrices) or _from_a_network(x, matrices) or term


def _looked_up(product: Term, x: Term, matrices: Term) -> Term | None:
    """x @ W[r_e] takes the edges of each relation together."""
    if matrices.function is not Tensor.__getitem__:
        return None
    table, relations = matrices.args
    if table.side or type(relations) is not Term or relations.shape != ():
        return None
    arguments = x, relations, table, product.dtype
    return Term(product.side, product.shape, product.dtype, -1, by_relation, arguments)


def by_relation(x: Tensor, relations: Tensor, table: Tensor, dtype: torch.dtype) -> Tensor:
    """x [E, 1, in] @ table[relations] [E, in, out]"""
    rows = torch.arange(x.shape[0], device=x.device)
    pairs = Graph(torch.stack([rows, rows]), x.shape[0])
    relations = torch.arange(table.shape[0], device=x.device)[relations]  # as torch would index
    return relation_product(pairs, x.to(dtype), table.unsqueeze(1).to(dtype), relations, None, None)


def _from_a_network(x: Term, matrices: Term) -> Term | None:
    """x_j @ (sum over k of h_ek W_k) becomes the sum over k of h_ek (x_j @ W_k).

    The products then leave the edges. A bias is one more W_k, with h_ek = 1.
    """
    layer = matrices.args[0] if matrices.function is torch.reshape else None
    if x.side != SRC or layer is None or layer.function is not linear or layer.kwargs:
        return None
    hidden, weight = layer.args[:2]
    bias = layer.args[2] if len(layer.args) > 2 else None
    if hidden.side != EDGE or len(hidden.shape) != 1 or weight.side or (bias and bias.side):
        return None
    (rows, columns), count = matrices.shape, hidden.shape[0] + (bias is not None)
    if (
        count > 2 * rows + 1
        or count * columns > MOST_WIDTH
        or not x.dtype == layer.dtype == hidden.dtype
    ):
        return None
    if bias is not None:
        one = term_of(torch.ones_like, (term_of(Tensor.narrow, (hidden, 1, 0, 1)),))
        hidden = term_of(torch.cat, ((hidden, one), 1))
        weight = term_of(torch.cat, ((weight, term_of(torch.unsqueeze, (bias, 1))), 1))
    by_entry = term_of(torch.reshape, (weight, (rows, columns, count)))
    by_unit = term_of(torch.reshape, (term_of(torch.permute, (by_entry, (2, 1, 0))), (-1, rows)))
    products = term_of(linear, (term_of(torch.reshape, (x, (-1, rows))), by_unit))
    products = term_of(torch.reshape, (products, (-1, count, columns)))
    weighted = term_of(torch.mul, (products, term_of(torch.unsqueeze, (hidden, 2))))
    return term_of(torch.sum, (weighted, 1, True))
