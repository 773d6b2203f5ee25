"""Every classic layer equals torch.nn's, with torch's own operator made to raise."""

import copy
from contextlib import ExitStack, nullcontext
from unittest import mock

import pytest
import torch
from helpers import assert_same, leaf
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import graphnn as gnn

DIMS = st.integers(1, 3)
FLAGS = st.booleans()


def everywhere(examples):
    """On each route, with few examples in Triton's slow interpreter."""

    def decorate(check):
        def test(route, backend):
            count = 4 if route == "triton" else examples

            @settings(max_examples=count)
            @given(st.data())
            def run(data):
                with gnn.backend(backend) if backend else nullcontext():
                    check(data.draw, is_auto=bool(backend))

            run()

        cases = [("numba", "auto"), ("numba", None), ("reference", None), ("triton", None)]
        ids = ["auto", "numba", "reference", "triton"]
        return pytest.mark.parametrize(("route", "backend"), cases, indirect=["route"], ids=ids)(
            test
        )

    return decorate


def twins(name, *arguments, **options):
    """Our layer and torch's from the same seed, which must give the same parameters."""
    layers = []
    for library in (gnn.nn, nn):
        torch.manual_seed(3)
        layers.append(getattr(library, name)(*arguments, **options).double())
    torch.testing.assert_close(layers[0].state_dict(), layers[1].state_dict(), rtol=0, atol=0)
    with torch.no_grad():
        for parameter in layers[1].parameters():
            parameter.add_(torch.randn_like(parameter) / 4)  # many biases start at zero
    layers[0].load_state_dict(layers[1].state_dict())
    return layers


def flat(out):
    if isinstance(out, PackedSequence):
        return out.data.flatten()
    if isinstance(out, tuple):
        return torch.cat([flat(part) for part in out if part is not None])
    return torch.cat([out.flatten().double(), torch.tensor(out.shape).double()])


def compare(layers, call, inputs, operators, is_auto):
    ours, theirs = layers
    try:
        call(copy.deepcopy(theirs))
    except (RuntimeError, ValueError):
        assume(False)

    def without_operators():
        with ExitStack() as patches:
            for name in [] if is_auto else operators:
                for owner in (functional, torch, torch._VF):
                    if hasattr(owner, name):
                        patches.enter_context(
                            mock.patch.object(owner, name, side_effect=SystemError)
                        )
            return flat(call(ours))

    assert_same(
        without_operators, lambda: flat(call(theirs)),
        [*inputs, *ours.parameters()], [*inputs, *theirs.parameters()],
    )  # fmt: skip
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-10, atol=1e-10)


def per_axis(draw, dims, least, most):
    return draw(st.integers(least, most) | st.tuples(*[st.integers(least, most)] * dims))


def image(draw, dims, channels, least=1):
    size = draw(st.tuples(*[st.integers(least, (12, 7, 5)[dims - 1])] * dims))
    return leaf(*draw(st.sampled_from([(), (1,), (2,), (3,)])), channels, *size)


@everywhere(15)
def test_linear(draw, is_auto):
    width = draw(st.integers(1, 9))
    x = leaf(*draw(st.lists(st.integers(0, 4), max_size=3)), width)
    layers = twins("Linear", width, draw(st.integers(1, 9)), draw(FLAGS))
    compare(layers, lambda layer: layer(x), [x], ["linear", "addmm", "mm", "matmul"], is_auto)


def channels(draw):
    groups = draw(st.integers(1, 3))
    inner, width = draw(st.sampled_from([(1, 1), (1, 2), (2, 3), (5, 9), (3, 1)]))
    return groups * inner, groups * width, groups


@everywhere(80)
def test_convolution(draw, is_auto):
    dims, (before, after, groups) = draw(DIMS), channels(draw)
    padding = draw(st.sampled_from([None, None, "same", "valid"]))
    layers = twins(
        f"Conv{dims}d", before, after, per_axis(draw, dims, 1, 3),
        1 if padding == "same" else per_axis(draw, dims, 1, 3),
        padding or per_axis(draw, dims, 0, 2), per_axis(draw, dims, 1, 2), groups, draw(FLAGS),
        draw(st.sampled_from(["zeros", "circular", "reflect", "replicate"])),
    )  # fmt: skip
    x = image(draw, dims, before, 2)
    compare(layers, lambda layer: layer(x), [x], [f"conv{dims}d", "convolution", "unfold"], is_auto)


@everywhere(60)
def test_transposed_convolution(draw, is_auto):
    dims, (before, after, groups) = draw(DIMS), channels(draw)
    layers = twins(
        f"ConvTranspose{dims}d", before, after, per_axis(draw, dims, 1, 3),
        per_axis(draw, dims, 1, 3), per_axis(draw, dims, 0, 2), per_axis(draw, dims, 0, 1), groups,
        draw(FLAGS), per_axis(draw, dims, 1, 2),
    )  # fmt: skip
    x, asks = image(draw, dims, before), draw(FLAGS)

    def size():
        found = getattr(functional, f"conv_transpose{dims}d")
        them = layers[1]
        return found(
            x, them.weight, None, them.stride, them.padding, 0, groups, them.dilation
        ).shape

    try:
        wanted = [n + s - 1 for n, s in zip(size()[-dims:], layers[1].stride, strict=True)]
    except RuntimeError:
        assume(False)
    assume(min(size()[-dims:]) > 0)
    compare(
        layers, lambda layer: layer(x, wanted if asks else None), [x],
        [f"conv_transpose{dims}d", "convolution"], is_auto,
    )  # fmt: skip


def window(draw, dims):
    return per_axis(draw, dims, 2, 3), per_axis(draw, dims, 1, 3), per_axis(draw, dims, 0, 1)


@everywhere(50)
def test_max_pooling(draw, is_auto):
    dims = draw(DIMS)
    layers = twins(
        f"MaxPool{dims}d", *window(draw, dims), per_axis(draw, dims, 1, 2), draw(FLAGS), draw(FLAGS)
    )
    x = image(draw, dims, 2, 3)
    if draw(FLAGS):  # ties
        x = x.detach().round().requires_grad_()
    compare(layers, lambda layer: layer(x), [x], [f"max_pool{dims}d"], is_auto)


@everywhere(50)
def test_average_pooling(draw, is_auto):
    dims = draw(DIMS)
    divisor = [] if dims == 1 else [draw(st.none() | st.integers(1, 5))]
    layers = twins(f"AvgPool{dims}d", *window(draw, dims), draw(FLAGS), draw(FLAGS), *divisor)
    x = image(draw, dims, 2)
    compare(layers, lambda layer: layer(x), [x], [f"avg_pool{dims}d"], is_auto)


@everywhere(40)
def test_adaptive_pooling(draw, is_auto):
    dims, kind = draw(DIMS), draw(st.sampled_from(["Max", "Avg"]))
    length = st.integers(1, 6)
    size = draw(length if dims == 1 else length | st.tuples(*[length | st.none()] * dims))
    layers = twins(f"Adaptive{kind}Pool{dims}d", size, *([draw(FLAGS)] if kind == "Max" else []))
    x = image(draw, dims, 2)
    compare(layers, lambda layer: layer(x), [x], [f"adaptive_{kind.lower()}_pool{dims}d"], is_auto)


@everywhere(30)
def test_unpooling(draw, is_auto):
    dims = draw(DIMS)
    moves, x = window(draw, dims), image(draw, dims, 2, 3)
    pooled, indices = getattr(nn, f"MaxPool{dims}d")(*moves, return_indices=True)(x)
    pooled, size = leaf(*pooled.shape), draw(st.sampled_from([None, x.shape[-dims:]]))
    compare(
        twins(f"MaxUnpool{dims}d", *moves), lambda layer: layer(pooled, indices, size), [pooled],
        [f"max_unpool{dims}d"], is_auto,
    )  # fmt: skip


@everywhere(100)
def test_upsampling(draw, is_auto):
    modes = {"nearest": 0, "nearest-exact": 0, "area": 0, "linear": 1, "bilinear": 2, "bicubic": 2}
    mode, dims = draw(st.sampled_from([*modes.items(), ("trilinear", 3)]))
    options = {"align_corners": draw(FLAGS)} if dims else {}
    dims = dims or draw(DIMS)
    if draw(FLAGS):
        options["size"] = per_axis(draw, dims, 1, 11)
    else:
        options["scale_factor"] = draw(st.sampled_from([0.5, 1, 1.25, 1.5, 2, 3]))
        options["recompute_scale_factor"] = draw(st.sampled_from([None, True]))
    x = leaf(2, 2, *draw(st.tuples(*[st.integers(2, 5)] * dims)))
    layers = twins("Upsample", mode=mode, **options)
    compare(layers, lambda layer: layer(x), [x], ["interpolate"], is_auto)


@everywhere(20)
def test_batch_norm(draw, is_auto):
    dims = draw(DIMS)
    layers = twins(
        f"BatchNorm{dims}d", 3, 1e-3, draw(st.sampled_from([0.1, None])), draw(FLAGS), draw(FLAGS)
    )
    size = draw(st.tuples(*[st.integers(1, 4)] * dims)) if dims > 1 or draw(FLAGS) else ()
    x = leaf(4, 3, *size)
    for is_training in (True, True, False):
        layers = [layer.train(is_training) for layer in layers]
        compare(layers, lambda layer: layer(x), [x], ["batch_norm"], is_auto)


@everywhere(50)
def test_recurrent(draw, is_auto):
    name = draw(st.sampled_from(["RNN", "GRU", "LSTM"]))
    options = {key: draw(FLAGS) for key in ("bias", "batch_first", "bidirectional")}
    if name == "RNN":
        options["nonlinearity"] = draw(st.sampled_from(["tanh", "relu"]))
    if name == "LSTM":
        options["proj_size"] = draw(st.sampled_from([0, 2]))
    depth, length, batch = draw(st.integers(1, 2)), draw(st.integers(1, 4)), draw(st.integers(1, 3))
    layers, form = twins(name, 3, 4, depth, **options), draw(st.sampled_from("ubp"))
    shape = (batch, length) if options["batch_first"] else (length, batch)
    x = leaf(length, 3) if form == "u" else leaf(*shape, 3)
    rows = depth * (1 + options["bidirectional"]), *[batch] * (form != "u")
    state = [leaf(*rows, options.get("proj_size") or 4), leaf(*rows, 4)][: 1 + (name == "LSTM")]
    hx = None if draw(FLAGS) else tuple(state) if name == "LSTM" else state[0]
    lengths = draw(st.lists(st.integers(1, length), min_size=batch, max_size=batch))

    def call(layer):
        if form == "p":
            return layer(pack_padded_sequence(x, lengths, layer.batch_first, False), hx)
        return layer(x, hx)

    compare(layers, call, [x, *state], ["lstm", "gru", "rnn_tanh", "rnn_relu"], is_auto)


ATTENTION = ["scaled_dot_product_attention", "multi_head_attention_forward", "bmm", "baddbmm"]


def masks(draw, batch, heads, queries, keys):
    """Both of torch's masks, which leave every query its first key."""
    is_bool = draw(FLAGS)

    def mask(*shape):
        hidden = torch.rand(shape) < 0.4
        hidden[..., 0] = False
        return hidden if is_bool else torch.randn(shape).double().masked_fill(hidden, -torch.inf)

    stacked = (batch[0] if batch else 1) * heads
    options = [None, mask(queries, keys), mask(stacked, queries, keys)]
    return options[draw(st.integers(0, 2))], mask(*batch, keys) if draw(FLAGS) else None


def tokens(batch, length, width, batch_first):
    return leaf(*((*batch, length) if batch_first else (length, *batch)), width)


@everywhere(80)
def test_multihead_attention(draw, is_auto):
    heads, batch = draw(st.integers(1, 2)), draw(st.sampled_from([(), (1,), (2,)]))
    options = {key: draw(FLAGS) for key in ("bias", "add_bias_kv", "add_zero_attn", "batch_first")}
    is_self, width = draw(FLAGS), 3 * heads
    kdim, vdim = (width, width) if is_self or draw(FLAGS) else (4, 5)
    layers = twins("MultiheadAttention", width, heads, kdim=kdim, vdim=vdim, **options)
    queries = draw(st.integers(1, 5))
    keys = queries if is_self else draw(st.integers(1, 5))
    q = k = v = tokens(batch, queries, width, options["batch_first"])
    if not is_self:
        k, v = (tokens(batch, keys, n, options["batch_first"]) for n in (kdim, vdim))
    mask, padding = masks(draw, batch, heads, queries, keys)
    is_causal = not (options["add_bias_kv"] or options["add_zero_attn"]) and draw(FLAGS)
    if is_causal:
        mask = torch.ones(queries, keys, dtype=torch.bool).triu(1)
        padding = None if padding is None else padding != 0
    arguments = q, k, v, padding, draw(FLAGS), mask, draw(FLAGS), is_causal
    assume(padding is None or not is_causal or not padding[..., 0].any())
    compare(layers, lambda layer: layer(*arguments), [q, k, v], ATTENTION, is_auto)


@everywhere(20)
def test_transformer_layers(draw, is_auto):
    kind, batch = draw(st.sampled_from(["Encoder", "Decoder"])), draw(st.sampled_from([(), (2,)]))
    options = {key: draw(FLAGS) for key in ("batch_first", "norm_first", "bias")}
    activation = draw(st.sampled_from(["relu", "gelu"]))
    layers = twins(f"Transformer{kind}Layer", 6, 2, 5, 0.0, activation, **options)
    x, memory = (tokens(batch, length, 6, options["batch_first"]) for length in (4, 3))
    own, other = masks(draw, batch, 2, 4, 4), masks(draw, batch, 2, 4, 3)
    arguments = (x, *own) if kind == "Encoder" else (x, memory, own[0], other[0], own[1], other[1])
    compare(layers, lambda layer: layer(*arguments), [x, memory], ATTENTION, is_auto)
