"""Learns an energy from forces alone: the loss is on its gradient, so training takes a second one.

The clusters of atoms are generated here, and their forces come from a Morse potential.
"""

import argparse

import torch
from torch import Tensor

import graphnn as gnn

ATOMS, BATCH = 8, 32
CLUSTERS = gnn.batch([gnn.complete(ATOMS).without_self_loops()] * BATCH)


class PairEnergy(torch.nn.Module):
    """E = sum over edges (j, i) and k of h_k exp(-(|p_j - p_i| - c_k)^2 / w^2)"""

    def __init__(self, bumps: int = 16) -> None:
        super().__init__()
        self.centres = torch.nn.Parameter(torch.linspace(0.3, 3.0, bumps))
        self.heights = torch.nn.Parameter(torch.zeros(bumps))

    def message(self, p_j: Tensor, p_i: Tensor, edge: None) -> Tensor:
        distance = (p_j - p_i).norm(dim=1, keepdim=True)
        return (self.heights * torch.exp(-(((distance - self.centres) / 0.3) ** 2))).sum(1)

    def forward(self, positions: Tensor) -> Tensor:
        return gnn.propagate(CLUSTERS, self.message, src=positions, dst=positions).sum()


def morse(positions: Tensor) -> Tensor:
    j, i = CLUSTERS.edge_index
    distance = (positions[j] - positions[i]).norm(dim=1)
    return (1 - torch.exp(-1.5 * (distance - 1.2))).square().sum() / 2


def forces(energy: torch.nn.Module, positions: Tensor) -> Tensor:
    positions = positions.detach().requires_grad_()
    return -torch.autograd.grad(energy(positions), positions, create_graph=True)[0]


def jiggled_cubes() -> Tensor:
    corners = torch.cartesian_prod(*[torch.tensor([0.0, 1.2])] * 3).repeat(BATCH, 1)
    return corners + 0.12 * torch.randn_like(corners)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=40)
    epochs = parser.parse_args().epochs
    torch.manual_seed(0)
    test, *training = [(p, forces(morse, p).detach()) for p in (jiggled_cubes() for _ in range(21))]
    model = PairEnergy()
    print(gnn.explain(model, test[0]))

    def report(when: str) -> None:
        print(f"{when}: test force error {(forces(model, test[0]) - test[1]).abs().mean():.4f}")

    report("untrained")
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(epochs):
        for positions, target in training:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(forces(model, positions), target).backward()
            optimizer.step()
    report("trained")
