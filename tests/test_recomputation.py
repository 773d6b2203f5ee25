"""A checkpoint computes again exactly what the forward pass did, wherever and whenever it runs."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from helpers import leaf, random_edges
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

import graphnn as gnn
from graphnn.ops.routes.backend import chosen

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
EDGES = random_edges(6, 6, 20)


def direct(function, x):
    return function(x)


def reentrant(function, x):
    return checkpoint(function, x, use_reentrant=True)


def by_hooks(function, x):
    return checkpoint(function, x, use_reentrant=False)


def nested(outer, inner):
    return lambda function, x: outer(partial(inner, function), x)


def replay(ctx, grad):
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.set_rng_state(ctx.state)
        x = ctx.saved_tensors[0].detach().requires_grad_()
        ctx.function(x).backward(grad)
    return None, None, x.grad


class Own(torch.autograd.Function):
    """A checkpoint as other libraries write it."""

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx, function, state, x):
        ctx.function, ctx.state = function, state
        ctx.save_for_backward(x)
        return function(x)

    backward = staticmethod(replay)


class WithoutContext(torch.autograd.Function):
    @staticmethod
    def forward(function, state, x):
        return function(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.function, ctx.state, x = inputs
        ctx.save_for_backward(x)

    backward = staticmethod(replay)


CHECKPOINTS = {
    "reentrant": reentrant,
    "by hooks": by_hooks,
    "hooks in hooks": nested(by_hooks, by_hooks),
    "hooks in reentrant": nested(reentrant, by_hooks),
    "reentrant in hooks": nested(by_hooks, reentrant),
    "own": lambda function, x: Own.apply(function, torch.get_rng_state(), x),
}
every_checkpoint = pytest.mark.parametrize("wrap", CHECKPOINTS.values(), ids=CHECKPOINTS)


class Net(nn.Module):
    def __init__(self, wrap=direct):
        super().__init__()
        self.conv, self.drop, self.wrap = pyg.GCNConv(4, 4), nn.Dropout(0.4), wrap

    def block(self, x):
        return self.drop(self.conv(F.dropout(x, 0.3, self.training), EDGES)).sin()

    def forward(self, x):
        return self.wrap(self.block, F.dropout(x, 0.2, self.training))


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function).result()


def seeded_step(run, *inputs):
    torch.manual_seed(3)
    out = run()
    on_another_thread(out.square().sum().backward)
    found = [out, *(x.grad for x in inputs)]
    for x in inputs:
        x.grad = None
    return found


@every_checkpoint
def test_a_lifted_model_draws_the_same_masks(wrap):
    net, x = gnn.lift(Net().double()), leaf(6, 4)

    def with_more_dropout(x):
        return F.dropout(net(x), 0.5)

    def step(around):
        return seeded_step(lambda: around(with_more_dropout, x), x, *net.parameters())

    expected = step(direct)
    assert_close(step(wrap), expected)
    net.wrap = wrap
    assert_close(step(direct), expected)
    assert_close(step(wrap), expected)


def test_a_checkpoint_that_cannot_be_reached_keeps_torchs_dropout():
    net = gnn.lift(Net(lambda f, x: WithoutContext.apply(f, torch.get_rng_state(), x)).double())
    x, step = leaf(6, 4), 1e-6 * torch.randn(6, 4).double()

    def loss(x):
        torch.manual_seed(3)
        return net(x).sum()

    loss(x).backward()
    assert_close((x.grad * step).sum() * 1e6, (loss(x + step) - loss(x - step)) * 0.5e6)


def replica(model):
    """What `DataParallel` makes for each device."""
    twin = model._replicate_for_data_parallel()
    twin._modules = copy.deepcopy(model._modules)
    return twin


@pytest.mark.parametrize(
    "duplicate", [replica, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net)), gnn.lift]
)
def test_copies_of_a_lifted_model_run_themselves(duplicate):
    model, x = Net().double(), leaf(6, 4)
    net = gnn.lift(model)
    twin = duplicate(net)
    assert isinstance(twin, Net) and repr(twin) == repr(net)
    assert_close(seeded_step(lambda: twin(x), x), seeded_step(lambda: net(x), x))
    for each in (twin, model):
        each.eval().conv.bias.data.fill_(1)
    assert_close(twin(x), model(x))


def test_constant_features_are_not_made_sparse_in_the_second_run_alone():
    model, x = pyg.GCNConv(200, 3), (torch.rand(6, 200) < 0.05).float()
    found = [
        seeded_step(partial(by_hooks, partial(each, edge_index=EDGES), x), *each.parameters())
        for each in (gnn.lift(model), model)
    ]
    assert_close(*found)


def test_a_checkpoint_inside_a_layers_network():
    inner, x = nn.Linear(16, 15), leaf(16_000, 16, dtype=torch.float32)
    found = [
        seeded_step(partial(gnn.nn.GINConv(partial(wrap, inner)), x, EDGES), x, inner.weight)
        for wrap in (by_hooks, direct)
    ]
    assert_close(*found)


def test_the_receptive_field_of_a_checkpointed_model():
    net = nn.Sequential(gnn.nn.Conv1d(1, 1, 3), nn.ReLU(), gnn.nn.MaxPool1d(2))
    net.forward = partial(by_hooks, net.forward)
    assert gnn.receptive_field(net, torch.randn(1, 1, 8), 1).tolist() == [0, 0, 1, 1, 1, 1, 0, 0]


@every_checkpoint
@pytest.mark.parametrize("backend", ["auto", "sparse", "reference"])
@pytest.mark.parametrize("later", [on_another_thread, lambda run: gnn.backend("sparse")(run)()])
def test_recomputation_takes_the_forward_route(wrap, backend, later):
    attention, x = gnn.nn.MultiheadAttention(4, 2, 0.5).double(), leaf(6, 4)
    routes = set()

    def block(x):
        with gnn.backend("reference"):
            x = gnn.propagate(EDGES, src=x)
        routes.add(chosen())
        x = attention(x, x, x, need_weights=False)[0]
        with gnn.backend("sparse"):
            return gnn.propagate(EDGES, src=x).sin()

    with gnn.backend(backend):
        expected = seeded_step(lambda: block(x), x)
        torch.manual_seed(3)
        out = wrap(block, x)
    later(out.square().sum().backward)
    assert routes == {backend}
    assert_close([out, x.grad], expected)


def test_a_backend_stays_in_its_thread_and_keeps_no_tensor_alive():
    x, routes = leaf(6, 4), []
    gc.disable()
    try:
        with gnn.backend("reference"):
            on_another_thread(lambda: routes.append(chosen()))
            hidden = x.sin()
            out = reentrant(lambda x: gnn.propagate(EDGES, src=x), hidden)
            held = weakref.ref(out.grad_fn), weakref.ref(hidden)
            del out, hidden
            assert [ref() for ref in held] == [None, None]
    finally:
        gc.enable()
    assert routes == ["auto"]
