"""`fused` gives what its parts give when torch calls them one by one."""

import copy

import pytest
import torch
from helpers import assert_same, leaf
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import graphnn as gnn
from graphnn.ops.routes import limits


def in_turn(x, *parts, plus=None):
    for part in parts:
        x = part(x)
    return x if plus is None else x + plus


def norm_of(width, dtype=torch.float64, **options):
    norm = nn.BatchNorm1d(width, dtype=dtype, **options)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    return norm


def check(x, parts, plus=None, tolerance=1e-9):
    ours, theirs = (nn.ModuleList(copy.deepcopy(parts)) for _ in range(2))
    leaves = [x] if plus is None else [x, plus]
    assert_same(
        lambda: gnn.nn.fused(x, *ours, plus=plus),
        lambda: in_turn(x, *theirs, plus=plus),
        [*leaves, *ours.parameters()],
        [*leaves, *theirs.parameters()],
        tolerance,
    )
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@given(st.integers(2, 2500), st.sampled_from([1, 3, 4, 7, 13, 33, 130]), st.booleans())
def test_norm_activation_dropout_and_residual(always_fused, count, width, is_training):
    parts = [norm_of(width).train(is_training), nn.ReLU(), gnn.nn.Dropout(0.3)]
    always_fused.clear()
    check(leaf(count, width), parts, leaf(count, width))
    assert len(always_fused) == (4 if is_training else 2)


@pytest.mark.parametrize(
    "options", [{"affine": False}, {"track_running_stats": False}, {"momentum": None, "eps": 0.1}]
)
def test_options_of_the_norm(always_fused, options):
    check(leaf(50, 5), [norm_of(5, **options), nn.ReLU(), gnn.nn.Dropout(0.3)], leaf(50, 5))
    assert always_fused


def test_every_activation_with_its_options(always_fused):
    parts = [nn.LeakyReLU(0.3), nn.ELU(0.5), nn.SELU(), nn.GELU("tanh"), nn.SiLU(inplace=True)]
    check(leaf(40, 3), [*parts, nn.Softplus(2, 1), nn.Tanh(), nn.Sigmoid()])
    assert len(always_fused) == 2


def test_at_a_size_that_fuses_by_default_with_a_mean_far_from_zero():
    x = torch.randn(limits.FUSED_WORK // 64 + 1, 64).add(1000).requires_grad_()
    exact, norm = x.detach().double().requires_grad_(), norm_of(64, torch.float32)
    found = gnn.nn.fused(x, norm, nn.Identity(), torch.tanh)
    expected = copy.deepcopy(norm).double()(exact).tanh()
    assert "Normalised" in found.grad_fn.name()
    direction = torch.randn_like(x)
    torch.testing.assert_close(
        [found.double(), torch.autograd.grad(found, x, direction)[0].double()],
        [expected, torch.autograd.grad(expected, exact, direction.double())[0]],
        atol=1e-3,
        rtol=1e-3,
    )


def test_second_derivatives_and_batches_of_gradients(always_fused):
    norm, x = norm_of(3), leaf(6, 3)

    def function(x, weight):
        return gnn.nn.fused(x, norm, torch.tanh)

    assert torch.autograd.gradcheck(function, (x, norm.weight), check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, (x, norm.weight))
    assert always_fused


def test_a_hooked_part_is_called(always_fused):
    act, seen, x = nn.ReLU(), [], leaf(9, 3)
    act.register_forward_hook(lambda module, inputs, out: seen.append(out) or 2 * out)
    check(x, [nn.Sequential(norm_of(3), act), nn.Linear(3, 2).double()])
    assert len(seen) == 2


def test_a_first_part_that_works_in_place_still_does(always_fused):
    x = torch.randn(9, 3)
    gnn.nn.fused(x, nn.ReLU(inplace=True), nn.Tanh())
    assert x.min() == 0


def test_a_residual_that_broadcasts_or_is_wider(always_fused):
    check(leaf(9, 3), [norm_of(3), torch.nn.Tanh()], leaf(3))
    assert gnn.nn.fused(torch.randn(9, 3), nn.Tanh(), plus=leaf(9, 3)).dtype == torch.float64


@pytest.mark.parametrize("shape", [(9, 4), (1, 3)])
def test_what_torch_refuses_is_refused(always_fused, shape):
    with pytest.raises((RuntimeError, ValueError)):
        gnn.nn.fused(leaf(*shape), norm_of(3), nn.ReLU())


def test_the_same_bits_on_any_number_of_threads():
    x, norm, found = torch.randn(9000, 100, requires_grad=True), nn.BatchNorm1d(100), []
    threads = torch.get_num_threads()
    for count in 1, 3, threads:
        torch.set_num_threads(count)
        out = gnn.nn.fused(x, norm, torch.tanh)
        found.append([out, *torch.autograd.grad(out, [x, norm.weight], x.detach())])
    torch.testing.assert_close(found[0], found[1], rtol=0, atol=0)


def test_a_large_relu_alone_is_torchs():
    x = (
        torch.randn(limits.FRESH_BYTES // 256, 64)
        .index_fill_(0, torch.tensor(3), 0)
        .requires_grad_()
    )
    assert "_Relu" in gnn.nn.fused(x, torch.relu).grad_fn.name()

    def slope(relu):
        return torch.autograd.grad(relu(x).square().sum(), x, create_graph=True)[0]

    assert_same(lambda: gnn.nn.fused(x, nn.ReLU()), x.relu, [x], tolerance=0)
    assert_same(
        lambda: slope(lambda x: gnn.nn.fused(x, nn.ReLU())), lambda: slope(torch.relu), [x], None, 0
    )
