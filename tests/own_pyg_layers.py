"""Layers as researchers write them for PyG. Each takes (x [N, 8], edge_index, edge_attr [E, 3])."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import add_self_loops, degree, scatter, softmax

W = 8


def mlp(width, out=W):
    return nn.Sequential(nn.Linear(width, W), nn.SiLU(), nn.Linear(W, out))


class Tutorial(MessagePassing):
    """It makes new edges at each call."""

    def __init__(self, **options):
        super().__init__(**options)
        self.lin = nn.Linear(W, W)

    def forward(self, x, edge_index, edge_attr):
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(-2))
        row, col = edge_index
        scale = degree(col, x.size(-2), dtype=x.dtype).pow(-0.5)
        return self.propagate(edge_index, x=self.lin(x), norm=scale[row] * scale[col])

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


class Simple(MessagePassing):
    def __init__(self, **options):
        super().__init__(**options)
        self.net, self.lin = mlp(2 * W + 3), nn.Linear(W, W)

    def forward(self, x, edge_index, edge_attr):
        return self.propagate(edge_index, x=x, edge_attr=edge_attr)


class Mpnn(Simple):
    def message(self, x_i, x_j, edge_attr):
        return self.net(torch.cat([x_i, x_j, edge_attr], dim=-1))

    def update(self, aggr_out, x):
        return aggr_out + self.lin(x)


class Attention(Simple):
    def __init__(self, **options):
        super().__init__(node_dim=0, **options)
        self.score = mlp(2 * W + 3, 1)

    def message(self, x_i, x_j, edge_attr, index, ptr, size_i):
        score = self.score(torch.cat([x_i, x_j, edge_attr], 1))
        return self.lin(x_j) * softmax(score, index, ptr, size_i)


class KeepsItsWeights(Simple):
    """Its weights are part of the loss."""

    def forward(self, x, edge_index, edge_attr):
        out = self.propagate(edge_index, x=x, edge_attr=edge_attr)
        weights, self.alpha = self.alpha, None
        return out + (weights * edge_attr[:, 0]).mean()

    def message(self, x_i, x_j, edge_index_i):
        self.alpha = softmax((x_i * self.lin(x_j)).sum(-1), edge_index_i)
        return self.alpha[:, None] * x_j


class OverSources(Simple):
    def message(self, x_i, x_j, edge_index_j, size_j):
        return x_j * softmax(x_i * x_j, edge_index_j, num_nodes=size_j)


class Equivariant(Simple):
    """Two messages, with a reduction each."""

    def forward(self, x, edge_index, edge_attr):
        h, shift = self.propagate(edge_index, x=x, pos=x[:, :3], edge_attr=edge_attr)
        return torch.cat([h, shift], 1)

    def message(self, x_i, x_j, pos_i, pos_j, edge_attr):
        offset = pos_i - pos_j
        m = self.net(torch.cat([x_i, x_j, edge_attr * offset.pow(2).sum(1, keepdim=True)], 1))
        return m, offset * self.lin(m)[:, :1]

    def aggregate(self, inputs, index, dim_size):
        m, shift = inputs
        return scatter(m, index, 0, dim_size, "max"), scatter(shift, index, 0, dim_size, "mean")


class Gated(Simple):
    """It keeps new edge features, and divides one sum by another."""

    def forward(self, x, edge_index, edge_attr):
        return self.propagate(edge_index, x=x) + self.edges.mean(0)

    def message(self, x_i, x_j):
        self.edges = x_i + self.lin(x_j)
        return torch.sigmoid(self.edges)

    def aggregate(self, gate, index, x_j, size_i):
        top = gate.new_zeros(size_i, W).index_add_(0, index, gate * x_j)
        bottom = torch.ones(size_i, W, dtype=gate.dtype, device=gate.device)
        bottom.scatter_add_(0, index.unsqueeze(-1).expand(-1, W), gate)
        return top / bottom


class Mesh(Simple):
    def forward(self, x, edge_index, edge_attr):
        edges = self.edge_updater(edge_index, x=x, edge_attr=edge_attr)
        return self.propagate(edge_index, edges=edges, size=(len(x), len(x)))

    def edge_update(self, x_i, x_j, edge_attr):
        return self.net(torch.cat([x_i, x_j, edge_attr], 1))

    def message(self, edges):
        return edges


class Stateful(Simple):
    """Batch statistics over the edges, a counter and a log."""

    def __init__(self, **options):
        super().__init__(**options)
        self.norm, self.calls, self.log = nn.BatchNorm1d(W), 0, []

    def message(self, x_i, x_j):
        self.calls += 1
        h = self.norm(self.lin(x_j - x_i))
        self.log.append(float(h.detach().abs().max()))
        return h.relu() * x_j / self.calls


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad / 2


class CustomGradient(Stateful):
    def message(self, x_i, x_j):
        return super().message(x_i, x_j) + Halved.apply(x_j)


class Checkpointed(Simple):
    def message(self, x_j):
        return checkpoint(self.lin, x_j.tanh(), use_reentrant=False)


class InPlace(Simple):
    """It writes through a view, by a mask, and to a tensor that it has already read."""

    def message(self, x_i, x_j, edge_attr):
        scale = torch.ones(W, dtype=x_j.dtype, device=x_j.device)
        early = x_i + scale
        scale += 1
        h = x_j + 1
        left = h[:, :4]
        left.mul_(2)
        before = h * 3
        h[edge_attr[:, 0] > 0] = 0
        return h + before + early + left.sum(1, keepdim=True) * scale


class MixesEdges(Simple):
    def message(self, x_i, x_j, edge_attr):
        if edge_attr.mean() < 5:
            x_j = x_j - x_j.mean(0)
        return x_j * x_i.flip(0).cumsum(0).tanh()


class LooksUp(Simple):
    """It indexes by hand, and takes a whole node tensor."""

    def forward(self, x, edge_index, edge_attr):
        return self.propagate(edge_index, x=x, table=x.tanh())

    def message(self, x_j, table, edge_index, size_i):
        row, col = edge_index
        return x_j * table[col] * table[row] / degree(col, size_i, x_j.dtype)[col].unsqueeze(1)


class Detaches(Simple):
    def message(self, x_i, x_j):
        with torch.no_grad():
            weight = (x_i * x_j).sigmoid()
        return weight * x_j.detach() + x_j * x_i


class OwnSoftmax(Simple):
    """It divides at the nodes, where one without edges needs its tiny addend."""

    def aggregate(self, inputs, index, dim_size):
        peak = scatter(inputs.detach(), index, 0, dim_size, "max")
        weights = (inputs - peak[index]).exp()
        mass = scatter(weights, index, 0, dim_size) + 1e-16
        return scatter(weights * inputs, index, 0, dim_size) / mass


class Forces(Simple):
    def message(self, x_i, x_j):
        offset = x_j - x_i
        (force,) = torch.autograd.grad(self.lin(offset).tanh().sum(), offset, create_graph=True)
        return force


class OwnPropagate(Mpnn):
    def propagate(self, edge_index, size=None, **kwargs):
        return 2 * MessagePassing.propagate(self, edge_index, size, **kwargs)


FUSED = [Tutorial, Mpnn, Attention, KeepsItsWeights, Gated, LooksUp, OwnPropagate]
STATELESS = [*FUSED, OverSources, Equivariant, Mesh, Checkpointed, InPlace, MixesEdges, Detaches]
LAYERS = [*STATELESS, OwnSoftmax, Forces, Stateful, CustomGradient]
