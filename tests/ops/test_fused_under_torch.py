"""Users' messages stay fused, and right, under autocast, the compiler, export and `torch.func`."""

import io

import pytest
import torch
from helpers import assert_same, leaf, random_edges, run_python
from torch import func, nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close

import graphnn as gnn

N, E, C = 20, 600, 8


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Layer(nn.Module):
    def __init__(self, name, reduce="sum"):
        super().__init__()
        self.first, self.second = nn.Linear(2 * C + 1, C), nn.Linear(C, C)
        self.vector = nn.Parameter(torch.randn(C))
        self.name, self.reduce, self.kept = name, reduce, []

    def forward(self, x, graph, z):
        out = gnn.propagate(graph, getattr(self, self.name), self.reduce, src=x, dst=x, edge=z)
        return out + self.kept.pop().mean() if self.kept else out

    def gated(self, s, d, e):
        return self.first(torch.cat([s, d, e], -1)).sigmoid_() * s * 0.3

    def attention(self, s, d, e):
        return (F.leaky_relu(s + d, 0.2) * self.vector).sum(-1), s

    def by_channel(self, s, d, e):
        return (s - d) * e, s

    def linear_end(self, s, d, e):
        return self.second(self.first(torch.cat([s, d, e], -1)).relu())

    def two_layers(self, s, d, e):
        return self.linear_end(s, d, e).tanh()

    def mixes(self, s, d, e):
        return (s * d).softmax(0)

    def keeps(self, s, d, e):
        self.kept.append((s * d).sigmoid())
        return self.kept[-1] * s

    def reverses(self, s, d, e):
        return Reverse.apply(s * d) * d

    def holds_still(self, s, d, e):
        with torch.no_grad():
            gate = (s * d).sigmoid()
        return gate * s

    def hooks(self, s, d, e):
        product = s * d
        product.register_hook(lambda grad: grad * 3)
        return product + d

    def scaled(self, s, d, e):
        return (s * d / self.temperature).sigmoid() / s.shape[0]

    def breaks(self, s, d, e):
        product = s * d
        torch._dynamo.graph_break()
        return product.tanh()


FUSED = [
    ("linear_end", "mean"),
    ("gated", "mean"),
    ("gated", ["max", "std"]),
    ("attention", "softmax"),
    ("by_channel", "softmax"),
]
OTHERS = [(name, "sum") for name in ("two_layers", "mixes", "keeps", "reverses", "holds_still")]
OTHERS.append(("hooks", "sum"))


@pytest.fixture
def inputs():
    torch.compiler.reset()
    return leaf(N, C), gnn.Graph(random_edges(N, N, E), N), leaf(E, 1)


def largest_allocation(step):
    step().sum().backward()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        step().sum().backward()
    return max(event.self_cpu_memory_usage for event in recording.events())


def check(run, layer, inputs):
    x, _, z = inputs
    reference = gnn.backend("reference")(lambda: layer(*inputs))
    assert_same(lambda: run(*inputs), reference, [x, z, *layer.parameters()], tolerance=1e-9)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("case", FUSED + OTHERS, ids=str)
def test_compiled(inputs, case, dynamic):
    layer = Layer(*case).double()
    compiled = torch.compile(layer, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    check(compiled, layer, inputs)
    if case in FUSED:
        assert largest_allocation(lambda: compiled(*inputs)) < E * C * 8 / 2


def test_inductor_serves_other_sizes_and_new_weights(inputs):
    layer = Layer("gated", "mean").double()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    check(compiled, layer, inputs)
    layer.first.reset_parameters()
    with torch.compiler.set_stance("fail_on_recompile"):
        check(compiled, layer, (leaf(31, C), gnn.Graph(random_edges(31, 31, 99), 31), leaf(99, 1)))


@pytest.mark.parametrize("name", ["attention", "mixes"])
def test_compiled_on_a_graph_whose_size_depends_on_its_ids(inputs, name):
    layer, (x, graph, _) = Layer(name, "softmax" if name == "attention" else "sum").double(), inputs

    def run():
        return layer(x, graph.with_self_loops(), None)

    assert_same(torch.compile(run, fullgraph=True, backend="aot_eager"), run, [x])


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_changing_number_or_size_compiles_nothing(inputs, backend):
    layer = Layer("scaled").double()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for step in range(4):
        layer.temperature, count = 1.5 + step, 300 + step
        given = leaf(N + step, C), random_edges(N + step, N + step, count), leaf(count, 1)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            check(compiled, layer, given)


def test_an_exported_message_may_read_the_number_of_edges(inputs):
    layer, (x, graph, z) = Layer("scaled").double(), inputs
    layer.temperature, others = 2.0, (leaf(9, C), random_edges(9, 9, 40), leaf(40, 1))
    assert_close(exported(layer, x, graph.edge_index, z).module()(*others), layer(*others))


@pytest.mark.parametrize("is_dual", [False, True])
@pytest.mark.parametrize("name", ["gated", "TransformerConv", "SAGEConv"])
def test_compiled_forward_mode(inputs, name, is_dual):
    x, graph, z = inputs
    x, direction = x.detach(), torch.randn_like(x)
    layer = (Layer(name) if name == "gated" else getattr(gnn.nn, name)(C, C)).double()
    others = (graph, z.detach()) if name == "gated" else (graph,)

    @torch.no_grad()
    def slope():
        if not is_dual:
            return func.jvp(lambda x: layer(x, *others), (x,), (direction,))[1]
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, direction), *others))[1]

    assert_close(torch.compile(slope, fullgraph=True, backend="aot_eager")(), slope())


def test_compiled_chunks(inputs, small_chunks):
    layer = Layer("two_layers", "max").double()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    check(compiled, layer, inputs)
    assert largest_allocation(lambda: compiled(*inputs)) < E * C * 8 / 2


def test_a_graph_break_inside_a_message(inputs):
    layer = Layer("breaks").double()
    check(torch.compile(layer, backend="aot_eager"), layer, inputs)
    assert torch._C._len_torch_function_stack() == 0


def test_compiled_dropout_has_one_mask_for_the_result_and_its_gradient(inputs):
    graph, z = inputs[1], torch.ones(E, C, requires_grad=True)

    @torch.compile(fullgraph=True, backend="aot_eager")
    def run():
        return gnn.propagate(graph, lambda s, d, e: F.dropout(e * 1, 0.5), edge=z)

    out = run()
    (mask,) = torch.autograd.grad(out.sum(), z)
    assert mask.unique().tolist() == [0, 2]
    assert torch.equal(out, torch.zeros(N, C).index_add(0, graph.edge_index[1], mask))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("case", [*FUSED, ("two_layers", "sum")], ids=str)
def test_autocast(inputs, case, is_compiled):
    layer, (x, graph, z) = Layer(*case), inputs
    x, z = x.detach().float().requires_grad_(), z.float()
    model = torch.compile(layer, fullgraph=True, backend="aot_eager") if is_compiled else layer
    exact, run = layer(x, graph, z), torch.autocast("cpu", torch.bfloat16)(model)
    out = run(x, graph, z)
    with gnn.backend("reference"), torch.autocast("cpu", torch.bfloat16):
        assert out.dtype == layer(x, graph, z).dtype
    assert (out - exact).norm() < 0.02 * exact.norm()
    if case in FUSED:
        assert largest_allocation(lambda: run(x, graph, z.detach())) < E * C * 4 / 2


def test_chunks_recompute_under_the_autocast_of_their_forward_pass(inputs, small_chunks):
    layer, (x, graph, z) = Layer("two_layers"), inputs
    x, z = x.detach().float().requires_grad_(), z.detach().float()
    with torch.autocast("cpu", torch.bfloat16):
        assert "chunks" in gnn.explain(layer, x, graph, z)[0].why
        out = layer(x, graph, z)
    found, exact = (torch.autograd.grad(y.sum(), x)[0] for y in (out, layer(x, graph, z)))
    assert (found - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize("case", [*FUSED, ("two_layers", "sum"), ("keeps", "sum")], ids=str)
def test_torch_func(inputs, case):
    layer, (x, graph, z) = Layer(*case).double(), inputs
    x, direction = x.detach(), torch.randn_like(x)

    def loss(x):
        return layer(x, graph, z).sin().sum()

    def slope(function):
        return lambda x: func.jvp(function, (x,), (direction,))[1]

    def with_weights(vector):
        return func.functional_call(layer, {"vector": vector}, (x, graph, z))

    def everything():
        return [
            func.vmap(func.grad(loss))(torch.stack([x, 2 * x])),
            func.vmap(with_weights)(torch.stack([layer.vector, -layer.vector])),
            slope(func.grad(loss))(x),
            slope(slope(loss))(x),
            func.grad(slope(loss))(x),
        ]

    assert_close(everything(), gnn.backend("reference")(everything)())
    assert ("generated" in gnn.explain(func.vmap(loss), x[None])[0].why) == (case in FUSED)


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_vmap_of_attention_dropout(inputs, randomness):
    layer, (x, graph, z) = Layer("attention", gnn.Softmax(0.5)).double(), inputs
    first, second = func.vmap(lambda x: layer(x, graph, z), randomness=randomness)(
        torch.stack([x, x])
    )
    assert torch.equal(first, second) == (randomness == "same")


def exported(layer, x, edges, z):
    free = {0: torch.export.Dim.DYNAMIC}
    shapes = free, {1: torch.export.Dim.DYNAMIC}, free
    return torch.export.export(layer, (x, edges, z), dynamic_shapes=shapes)


@pytest.mark.parametrize("case", [*FUSED, ("mixes", "sum"), ("keeps", "sum")], ids=str)
def test_an_exported_program_serves_other_sizes_and_trains(inputs, case):
    layer, (x, graph, z) = Layer(*case).double(), inputs
    program = exported(layer, x, graph.edge_index, z)
    calls = [node for node in program.graph.nodes if "graphnn.evaluate" in str(node.target)]
    assert (len(calls) == 1) == (case in FUSED)
    others = leaf(9, C), random_edges(9, 9, 40), leaf(40, 1)
    assert_same(lambda: program.module()(*others), lambda: layer(*others), others[::2])


def test_an_exported_program_runs_in_another_process(inputs, tmp_path):
    layer, (x, graph, z) = Layer("attention", "softmax").double(), inputs
    arguments, file = (x.detach(), graph.edge_index, z.detach()), io.BytesIO()
    torch.export.save(exported(layer, *arguments), file)
    (tmp_path / "program.pt2").write_bytes(file.getvalue())
    torch.save((arguments, layer(*arguments).detach()), tmp_path / "case.pt")
    run_python(
        "-c",
        "import os, sys, torch, graphnn; os.chdir(sys.argv[1]); given, out = torch.load('case.pt');"
        "torch.testing.assert_close(torch.export.load('program.pt2').module()(*given), out)",
        tmp_path,
    )
