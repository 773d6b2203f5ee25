"""Dense products, by each of the ways that some processor takes."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

import graphnn as gnn
from graphnn.kernels.cpu_only.linear import blocks, choice, products
from graphnn.kernels.cpu_only.linear.choice import BLAS, NUMBA, ONEDNN, WIDENED, Processor
from graphnn.kernels.cpu_only.linear.op import sum_rows
from graphnn.ops.nodes.projection import project

ZEN_3 = Processor(suits_blocks=True, outruns_mkl=False, halves=())
ZEN_5 = Processor(suits_blocks=True, outruns_mkl=True, halves=(torch.bfloat16,))
OTHER = Processor(suits_blocks=False, outruns_mkl=False, halves=choice.HALVES)
needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


@pytest.fixture
def use(monkeypatch):
    return lambda processor: monkeypatch.setattr(choice, "processor", lambda: processor)


@contextmanager
def rounding_to_bfloat16(operation):
    before, operation.fp32_precision = operation.fp32_precision, "bf16"
    try:
        yield
    finally:
        operation.fp32_precision = before


def whole(*shape, dtype=torch.float32):
    """Small integers, so that every order of summation is exact."""
    return torch.randint(-2, 3, shape).to(dtype).requires_grad_()


def laid_out(matrix, layout):
    if layout == "transposed":
        return matrix.T.contiguous().T
    if layout == "repeated":
        return matrix[:1].expand_as(matrix)
    margin = {"dense": 0, "near": 1, "far": 999}[layout]
    return functional.pad(matrix, (margin, 0), value=torch.nan)[:, margin:]


def with_gradients(out, leaves, direction):
    return out, *torch.autograd.grad(out, leaves, direction, materialize_grads=True)


def is_ours(out):
    node = out.grad_fn
    return "_Product" in node.name() + getattr(node.next_functions[0][0], "name", str)()


LAYOUTS = st.sampled_from(["dense", "near", "far", "transposed", "repeated"])
WIDTHS = st.sampled_from([7, 16, 17, 24, 25, 33, 47, 50, 100, 130])


@pytest.mark.parametrize("name", [BLAS, NUMBA, pytest.param(ONEDNN, marks=needs_onednn)])
@settings(max_examples=40)
@given(
    rows=st.sampled_from([512, 513, 1025, 1087, 2111, 4500]),
    widths=st.tuples(WIDTHS, WIDTHS),
    layouts=st.tuples(LAYOUTS, LAYOUTS, LAYOUTS),
    has_bias=st.booleans(),
    has_plus=st.booleans(),
)
@torch.no_grad()
def test_each_way_is_exact(name, rows, widths, layouts, has_bias, has_plus):
    inner, width = widths
    shapes = (rows, inner), widths, (rows, width)
    x, matrix, y = (
        laid_out(whole(*shape), how) for shape, how in zip(shapes, layouts, strict=True)
    )
    bias, way = whole(2 * width)[::2], products.maker(name)
    guarded = torch.full((rows + 2, width), torch.nan)
    way.multiply(x, matrix, bias if has_bias else None, y if has_plus else None, guarded[1:-1])
    assert torch.equal(guarded[1:-1], x @ matrix + bias * has_bias + y * has_plus)
    assert guarded[[0, -1]].isnan().all()
    product, sums = way.correlate(y, x, has_bias)
    assert torch.equal(product, y.T @ x)
    assert torch.equal(sums, y.sum(0)) if has_bias else sums is None


@pytest.mark.parametrize(
    ("processor", "dtype", "shape", "width"),
    [
        (ZEN_3, torch.float32, (3001, 100), 47),
        (ZEN_3, torch.float32, (7, 431, 100), 47),
        (ZEN_3, torch.float32, (5000, 7), 64),
        (OTHER, torch.float64, (2, 4100, 16), 64),
        pytest.param(ZEN_5, torch.float32, (3100, 128), 128, marks=needs_onednn),
    ],
)
@pytest.mark.parametrize("plus_axes", [0, 1, 3])
def test_two_derivatives_equal_torchs(use, processor, dtype, shape, width, plus_axes):
    use(processor)
    x, wider, bias = (whole(*s, dtype=dtype) for s in (shape, (width, shape[-1] + 5), (width,)))
    plus = whole(*(*shape[:-1], width)[-plus_axes:], dtype=dtype)
    direction, leaves = whole(*shape[:-1], width, dtype=dtype), (x, wider, bias, plus)
    out = project(x, wider[:, 5:], bias, plus if plus_axes else None)
    expected = functional.linear(x, wider[:, 5:], bias) + plus * bool(plus_axes)
    assert is_ours(out) or plus_axes == 1

    def derivatives(y):
        first = torch.autograd.grad(y, leaves, direction, True, materialize_grads=True)
        traced = torch.autograd.grad(y, leaves[:3], direction, create_graph=True)
        weights = [leaf.detach() for leaf in leaves[:3]]
        return y, first, traced, torch.autograd.grad(traced, (x, wider, direction), weights)

    assert_close(derivatives(out), derivatives(expected), rtol=0, atol=0)


def test_steps_of_different_sizes_have_different_names():
    """Or a cached kernel would call the step of whichever was loaded first."""
    makers = blocks.adder, blocks.packer, blocks.multiplier, partial(blocks.correlator, 4)
    steps = [make(lanes) for make in makers for lanes in (4, 8)] + [blocks.correlator(2, 8)]
    assert len({step.py_func.__qualname__ for step in steps}) == len(steps)


def test_forces_make_no_gradient_of_a_weight(use, monkeypatch):
    use(ZEN_3)
    layer, x = gnn.nn.Linear(100, 47), whole(3001, 100)
    out = layer(x)
    assert is_ours(out)
    monkeypatch.delattr(products, "correlate")
    (force,) = torch.autograd.grad(out.sum(), x)
    assert_close(force, layer.weight.sum(0).expand_as(x))


@pytest.mark.parametrize("dtype", choice.HALVES)
@pytest.mark.parametrize("is_cast", [False, True])
def test_half_precision_is_rounded_once(use, dtype, is_cast):
    use(ZEN_3)
    shapes = (products.WIDENED_ROWS + 9, 33), (20, 33), (20,), (products.WIDENED_ROWS + 9, 20)
    halves = [torch.randint(-20, 21, shape).to(dtype) for shape in shapes]
    leaves = [each.to(torch.float32 if is_cast else dtype).requires_grad_() for each in halves[:3]]
    exact = [each.double().requires_grad_() for each in halves]
    with torch.autocast("cpu", dtype, enabled=is_cast):
        out = project(*leaves, halves[3])
        assert project(*leaves, halves[3].float()).dtype == torch.float32
    assert is_ours(out) and out.dtype == dtype
    expected = with_gradients(functional.linear(*exact[:3]) + exact[3], exact[:3], exact[3])
    for found, right in zip(with_gradients(out, leaves, halves[3]), expected, strict=True):
        assert torch.equal(found, right.to(dtype).to(found.dtype))


@needs_onednn
def test_the_choice_follows_the_processor_and_the_settings(use, monkeypatch):
    def chosen(processor, dtype=torch.float32):
        use(processor)
        return choice.for_product(20_000, 128, 128, dtype)

    assert [chosen(each) for each in (ZEN_3, ZEN_5, OTHER)] == [NUMBA, ONEDNN, BLAS]
    assert [chosen(ZEN_5, dtype) for dtype in choice.HALVES] == [BLAS, WIDENED]
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)
        assert chosen(ZEN_5) == NUMBA
    with rounding_to_bfloat16(torch.backends.mkldnn.conv):
        assert chosen(ZEN_5) == NUMBA
    with rounding_to_bfloat16(torch.backends.mkldnn.matmul):
        assert [chosen(each) for each in (ZEN_3, ZEN_5)] == [NUMBA, BLAS]


@needs_onednn
def test_onednn_sees_few_shapes_and_is_not_passed_over():
    onednn = products.maker(ONEDNN)
    assert len({onednn._head(rows) for rows in range(20_000, 24_000)}) <= 5
    images, filters = onednn._as_images(torch.ones(512, 64)), torch.ones(64, 64, 1, 1)
    geometry = (1, 1), (0, 0), (1, 1), False, (0, 0), 1
    assert torch._C._select_conv_backend(images, filters, None, *geometry).name == "Mkldnn"


def test_the_kernels_give_the_same_bits_on_any_number_of_threads(use):
    use(ZEN_3)
    layer, x, y = gnn.nn.Linear(101, 147), torch.randn(3001, 101), torch.randn(3001, 147)
    leaves, before, results = [x.requires_grad_(), *layer.parameters()], torch.get_num_threads(), []
    try:
        for threads in (1, 2, 9):
            torch.set_num_threads(threads)
            results.append(with_gradients(layer(x), leaves, y))
    finally:
        torch.set_num_threads(before)
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_rows_of_any_width_are_summed(use):
    use(ZEN_3)
    with torch.no_grad():
        for shape in ((20_001, 7), (3001, 47), (3001, 5, 10)):
            x = whole(*shape)
            assert torch.equal(sum_rows(x), x.sum(0))


def test_transforms_and_tracers_take_a_large_layer(use):
    use(ZEN_3)
    layer, x = gnn.nn.Linear(100, 47), torch.randn(3001, 100)
    expected, slope = functional.linear(x, layer.weight, layer.bias), layer.weight.sum(0)
    assert_close(torch.func.vmap(layer)(x[None])[0], expected)
    assert_close(torch.func.jvp(layer, (x,), (x,))[1], expected - layer.bias)
    assert_close(torch.func.grad(lambda x: layer(x).sum())(x), slope.expand_as(x))
    assert_close(torch.compile(layer, backend="eager", fullgraph=True)(x), expected)
    assert_close(torch.export.export(layer, (x,)).module()(x), expected)
    inputs = x.requires_grad_(), layer.weight
    batched = torch.autograd.grad(layer(x), inputs, torch.ones(2, 3001, 47), is_grads_batched=True)
    assert_close(batched[0], slope.expand(2, 3001, 100))
    assert_close(batched[1], x.sum(0).expand(2, 47, 100), rtol=1e-4, atol=1e-3)


def test_what_the_kernels_cannot_read_is_left_to_torch(use):
    use(ZEN_3)
    x, weight, bias = whole(3001, 100).detach(), whole(47, 100).detach(), whole(47).detach()
    for other in (x.to_sparse(), x.to_sparse_csr(), torch._neg_view(-x)):
        assert torch.equal(project(other, weight), x @ weight.T)
    assert torch.equal(project(x, weight, bias[:1]), x @ weight.T + bias[:1])
    for bad in ((x, weight[:, 1:]), (x, weight.double()), (x, weight, bias[1:])):
        with pytest.raises(RuntimeError):
            project(*bad)
