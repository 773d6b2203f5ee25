"""`gnn.using` against dense masks."""

import os
from pathlib import Path

import pytest
import torch
from helpers import assert_same, leaf
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as attention
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import graphnn as gnn


def as_mask(graph):
    """[queries, keys], True where there is an edge."""
    mask = torch.zeros(graph.num_dst, graph.num_src, dtype=torch.bool)
    return mask.index_put_(tuple(graph.edge_index.flip(0)), torch.tensor(True))


def scattered(count):
    return gnn.Graph((torch.rand(count, count) < 0.2).fill_diagonal_(True).nonzero().T, count)


GRAPHS = [
    scattered,
    gnn.causal,
    gnn.complete,
    lambda count: gnn.sliding_window(count, 5),
    lambda count: gnn.sliding_window(count, 70, causal=True),
]


@settings(max_examples=40)
@given(
    make=st.sampled_from(GRAPHS),
    sizes=st.sampled_from(
        [(30, 30, 30), (30, 20, 1), (30, 30, 7), (600, 600, 600), (600, 500, 90)]
    ),
    hiding=st.sampled_from([None, "causal", "keys", "floats"]),
    groups=st.sampled_from([1, 2]),
)
def test_the_function_equals_itself_with_a_dense_mask(
    default_and_kernels, make, sizes, hiding, groups
):
    (tokens, keys, queries), is_causal = sizes, hiding == "causal"
    graph, first = make(tokens), 0 if is_causal else keys - queries
    q, k, v = leaf(2, 4, queries, 3), leaf(2, 4 // groups, keys, 3), leaf(2, 4 // groups, keys, 5)
    allowed, mask = as_mask(graph)[first : first + queries, :keys], None
    dense = allowed.tril() if is_causal else allowed
    if hiding == "keys":
        mask = (torch.rand(2, 1, 1, keys) < 0.7).index_fill_(3, torch.tensor(keys - 1), True)
        dense = allowed & mask
    elif hiding == "floats":
        mask = torch.randn(4, queries, keys).double()
        dense = mask.masked_fill(~allowed, -torch.inf)
    options = {"scale": 0.4, "enable_gqa": groups > 1}

    def followed():
        with gnn.using(graph):
            return attention(q, k, v, mask, is_causal=is_causal, **options)

    assert_same(followed, lambda: attention(q, k, v, dense, **options), [q, k, v])


def test_a_cache_of_fixed_size():
    q, k, v, graph = (
        leaf(1, 2, 1, 3),
        leaf(1, 2, 40, 3),
        leaf(1, 2, 40, 3),
        gnn.sliding_window(40, 4),
    )
    with gnn.using(graph):
        found = attention(q, k, v, torch.arange(40)[None] < 12)
    assert_close(found, attention(q, k[:, :, 8:12], v[:, :, 8:12]))


@pytest.mark.parametrize("is_training", [True, False])
def test_lifted_encoders_and_decoders(is_training):
    model = nn.Transformer(8, 2, 1, 1, 16, 0.0, batch_first=True).double().train(is_training)
    x, y, graph = leaf(2, 12, 8), leaf(2, 12, 8), scattered(12)
    lifted, hidden = gnn.lift(model), ~as_mask(graph)
    with torch.set_grad_enabled(is_training):
        with gnn.using(graph):
            found = lifted(x, y)
            weights = lifted.encoder.layers[0].self_attn(x, x, x)[1]
        assert_close(found, model(x, y, hidden, hidden))
        assert_close(weights, model.encoder.layers[0].self_attn(x, x, x, attn_mask=hidden)[1])
        assert_close(lifted(x, y), model(x, y))


@pytest.mark.parametrize("graph", [gnn.tree([-1, 0, 0, 1, 1]), gnn.chain(5)])
def test_recurrent_layers(graph):
    layer, x = gnn.lift(nn.LSTM(3, 4, batch_first=True).double()), leaf(2, 5, 3)
    with gnn.using(graph):
        out, state = layer(x)
    expected, last = layer(x.transpose(0, 1), graph=graph)
    assert_close((out, state), (expected.transpose(0, 1), last))


@pytest.mark.parametrize("is_reentrant", [True, False])
@pytest.mark.parametrize("is_inside", [True, False])
def test_checkpoints_keep_the_graph_of_their_forward_pass(is_reentrant, is_inside):
    layer, x = (
        gnn.nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True).double(),
        leaf(2, 9, 8),
    )

    def block(x):
        return layer(attention(x, x, x))

    with gnn.using(graph := scattered(9)):
        (expected,) = torch.autograd.grad(block(x).sin().sum(), x)
    with gnn.using(graph):
        loss = checkpoint(block, x, use_reentrant=is_reentrant).sin().sum()
    if is_inside:
        with gnn.using(gnn.causal(9)):
            block(x), loss.backward()
    else:
        loss.backward()
    assert_close(x.grad, expected)


def test_a_compiled_model_follows_too():
    x, graph = leaf(1, 2, 9, 4), scattered(9)
    compiled = torch.compile(lambda x: attention(x, x, x).tanh(), backend="aot_eager")
    before = compiled(x)
    with gnn.using(graph):
        found = compiled(x)
    assert_close(found, attention(x, x, x, as_mask(graph)).tanh())
    assert_close(compiled(x), before)


def test_explain_lists_the_function():
    x = torch.randn(1, 2, 300, 4)
    (step,) = gnn.explain(lambda: attention(x, x, x, is_causal=True))
    assert step.graph == "causal(300)" and "using" in step.why
    with gnn.using(gnn.sliding_window(300, 4)):
        (step,) = gnn.explain(lambda: attention(x, x, x, is_causal=True))
    assert step.graph == "sliding_window(300, 4, causal=True)"


def test_nothing_is_ignored():
    x = torch.randn(6, 1, 4)
    for layer in (nn.GRU(4, 4), nn.TransformerEncoderLayer(4, 2, batch_first=True).eval()):
        with (
            pytest.raises(TypeError, match=r"use gnn\.lift"),
            gnn.using(gnn.chain(6)),
            torch.no_grad(),
        ):
            layer(x)
    with pytest.raises(ValueError, match="nothing followed"), gnn.using(gnn.causal(6)):
        (x @ x.mT).softmax(-1)
    for count in (3, 5):
        with pytest.raises(ValueError, match="does not fit"), gnn.using(scattered(count)):
            attention(x.mT, x.mT, x.mT)


def test_a_layer_tells_a_cache_from_another_text():
    layer = nn.MultiheadAttention(4, 2, batch_first=True).double()
    x, other, graph, lifted = leaf(2, 9, 4), leaf(2, 2, 4), scattered(9), gnn.lift(layer)
    with gnn.using(graph):
        cached, across = (lifted(query, x, x)[0] for query in (x[:, -2:], other))
    assert_close(cached, layer(x, x, x, attn_mask=~as_mask(graph))[0][:, -2:])
    assert_close(across, layer(other, x, x)[0])


def test_edges_and_torchs_causal_bias():
    x, graph = leaf(1, 2, 12, 4), scattered(12)
    with gnn.using(graph.edge_index):
        found = attention(x[:, :, -3:], x, x, causal_lower_right(3, 12))
    assert_close(found, attention(x, x, x, as_mask(graph).tril())[:, :, -3:])


TINY = {"vocab_size": 50, "hidden_size": 16, "num_attention_heads": 4, "num_hidden_layers": 2}


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("window", [None, 6])
@pytest.mark.parametrize("make", [scattered, lambda count: gnn.sliding_window(count, 3)])
def test_generating_with_grouped_heads_padding_and_caches(cache, window, make):
    transformers = pytest.importorskip("transformers")
    options = {"intermediate_size": 8, "num_key_value_heads": 2, "initializer_range": 0.3}
    config = transformers.MistralConfig(**TINY, **options, sliding_window=window)
    model, graph = transformers.MistralForCausalLM(config).eval(), make(30)
    tokens, mask = torch.randint(3, 50, (2, 5)), torch.tensor([[0, 0, 1, 1, 1], [1] * 5])
    asked = {"output_logits": True, "return_dict_in_generate": True, "attention_mask": mask}
    asked |= {"min_new_tokens": 5, "max_new_tokens": 5, "pad_token_id": 0}
    with gnn.using(graph):
        found = model.generate(tokens, cache_implementation=cache, **asked).logits
        expected = model.generate(tokens, use_cache=False, **asked).logits
    assert_close(found, expected, atol=1e-4, rtol=0)


def test_attention_across_two_texts_stays_whole():
    transformers = pytest.importorskip("transformers")
    sizes = {"d_model": 16, "encoder_layers": 0, "decoder_layers": 1, "init_std": 0.3}
    model = transformers.BartModel(transformers.BartConfig(vocab_size=50, **sizes)).eval()
    for lengths in ((30, 3), (2, 3)):
        source, target = (torch.randint(3, 50, (1, count)) for count in lengths)
        with gnn.using(gnn.sliding_window(64, 3)):
            found = model(source, decoder_input_ids=target).last_hidden_state
        assert_close(found, model(source, decoder_input_ids=target).last_hidden_state)


def pretrained(kind, name):
    transformers = pytest.importorskip("transformers")
    folder = Path(os.environ.get("GRAPHNN_DATA", ""), name)
    if not (folder / "model.safetensors").is_file():
        pytest.skip(f"needs {name} in $GRAPHNN_DATA")
    return getattr(transformers, kind).from_pretrained(folder).eval()


@torch.no_grad()
def test_distilgpt2():
    model, tokens = pretrained("GPT2LMHeadModel", "distilgpt2"), torch.randint(50_000, (1, 40))
    lifted, window = gnn.lift(model), gnn.sliding_window(40, 6, causal=True)
    with gnn.using(gnn.causal(40)):
        found = lifted(tokens).logits
    assert_close(found, model(tokens).logits, atol=1e-4, rtol=0)
    with gnn.using(window):
        found, start = lifted(tokens).logits, lifted(tokens[:, :39], use_cache=True)
        last = lifted(tokens[:, 39:], past_key_values=start.past_key_values).logits
    expected = model(tokens, attention_mask=as_mask(window)[None, None]).logits
    assert_close(found, expected, atol=1e-4, rtol=1e-5)
    assert_close(last, expected[:, 39:], atol=1e-4, rtol=1e-5)


@torch.no_grad()
def test_vit(monkeypatch):
    model, image = pretrained("ViTForImageClassification", "vit"), torch.randn(1, 3, 224, 224)
    lifted, window = gnn.lift(model), gnn.sliding_window(197, 30)
    with gnn.using(gnn.complete(197)):
        found = lifted(image).logits
    assert_close(found, model(image).logits, atol=1e-4, rtol=0)
    with gnn.using(window):
        found = lifted(image).logits
    monkeypatch.setattr(
        nn.functional,
        "scaled_dot_product_attention",
        lambda q, k, v, **options: attention(q, k, v, **options | {"attn_mask": as_mask(window)}),
    )
    assert_close(found, model(image).logits, atol=1e-4, rtol=0)
