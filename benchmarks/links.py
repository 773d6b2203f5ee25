"""The default for links beside heuristics and PyG's models, on the same links and negatives.

`$GRAPHNN_DATA` needs `large`, `lastfm` and `collegemsg` too. Peers stop by the validation links.
"""

import math
import os
import time
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import numpy
import pandas
import torch
from scipy.sparse import coo_array, csr_array
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch_geometric.nn import GAE, LightGCN
from torch_geometric.nn.models import GCN

import graphnn as gnn
from benchmarks.recipes import facebook
from benchmarks.timing import run_jobs

ROOT = Path(os.environ.get("GRAPHNN_DATA", ""))


def until_no_gain(
    model: torch.nn.Module, train: Callable[[], None], score: Callable[[], float], patience: int
) -> float:
    """The seconds until the best weights, which it leaves in `model`."""
    best, waited, start = (-math.inf, 0.0, model.state_dict()), 0, time.perf_counter()
    while waited < patience:
        train()
        with torch.no_grad():
            found, waited = score(), waited + 1
        if found > best[0]:
            best, waited = (found, time.perf_counter() - start, deepcopy(model.state_dict())), 0
    model.load_state_dict(best[2])
    return best[1]


def against(real: Tensor, false: Tensor) -> tuple[float, float]:
    """ROC-AUC and hits@50."""
    auc = roc_auc_score([1] * len(real) + [0] * len(false), torch.cat([real, false]))
    return auc, float((real > false.topk(50).values[-1]).float().mean())


def adamic_adar(graph: gnn.Graph) -> Callable[[Tensor], Tensor]:
    matrix = csr_array(graph.to_scipy())
    weighted = csr_array(matrix / numpy.log(matrix.sum(0).clip(2)))
    return lambda pairs: torch.tensor(
        (matrix[pairs[0].numpy()] * weighted[pairs[1].numpy()]).sum(1)
    )


def auto_encoder(x: Tensor, graph: gnn.Graph, *val: Tensor) -> Callable[[Tensor], Tensor]:
    model, edges = GAE(GCN(x.shape[1], 128, 2, 64, cached=True)), graph.edge_index
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    x = x.to_sparse_csr()

    def train() -> None:
        for _ in range(5):
            optimizer.zero_grad()
            model.recon_loss(model.encode(x, edges), edges).backward()
            optimizer.step()

    def scores(pairs: Tensor) -> Tensor:
        return model.decode(model.encode(x, edges), pairs, sigmoid=False).detach()

    until_no_gain(model, train, lambda: against(*map(scores, val))[0], 6)
    return scores


def on_a_graph(name: str, data: gnn.data.GraphData, seeds: int) -> None:
    for seed in range(seeds):
        torch.manual_seed(seed)
        split = gnn.data.split_links(data.graph, seed=seed)
        val_negatives, negatives = split.negatives(seed)
        # Ours gets the training links alone, and holds some of them out to stop by.
        links = gnn.data.read_links(gnn.data.GraphData(split.graph, data.x))
        model = gnn.models.for_data(links, seed=seed)
        report = gnn.fit(model, links, split=(0.95, 0.05, 0), seed=seed, progress=False)
        contenders = {
            f"graphnn in {report.seconds:.0f} s": lambda p, m=model, known=links: gnn.predict(
                m, known, pairs=p.T
            ),
            "Adamic-Adar": adamic_adar(split.graph),
            "auto-encoder": auto_encoder(data.x, split.graph, split.val, val_negatives),
        }
        for who, scores in contenders.items():
            auc, hits = against(scores(split.test), scores(negatives))
            print(f"{name} {seed}: {who}: ROC-AUC {auc:.4f}, hits@50 {hits:.4f}", flush=True)


def cora() -> None:
    on_a_graph("Cora", gnn.data.load("cora"), 3)


def pages() -> None:
    on_a_graph("Facebook", facebook(), 1)


def recall(best: Tensor, wanted: Tensor) -> float:
    """Over the users who have `wanted` [users, items], of their `best` [users, 20]."""
    return float((wanted.gather(1, best).sum(1) / wanted.sum(1)).nanmean())


def top(scores: Tensor, known: Tensor) -> Tensor:
    return scores.masked_fill(known > 0, -torch.inf).topk(20).indices


def ease(known: Tensor, ridge: float) -> Tensor:
    """Steck (2019)."""
    inverse = torch.linalg.inv(known.T @ known + ridge * torch.eye(known.shape[1]))
    return known @ (inverse / -inverse.diagonal()).fill_diagonal_(0)


def light_gcn(train: Tensor, val: Tensor) -> tuple[Tensor, float]:
    """Its scores, given the validation links too, and the seconds until its best epoch."""
    users, items = train.shape

    def edges_of(known: Tensor) -> Tensor:
        pairs = known.nonzero().T + torch.tensor([[0], [users]])
        return torch.cat([pairs, pairs.flip(0)], dim=1)

    model, edges = LightGCN(users + items, 64, 3), edges_of(train)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def five_epochs() -> None:
        for _ in range(5):
            for rows in torch.randperm(edges.shape[1] // 2).split(8192):
                false = torch.stack([edges[0, rows], users + torch.randint(items, rows.shape)])
                pairs = torch.cat([edges[:, rows], false], dim=1)
                optimizer.zero_grad()
                model.recommendation_loss(*model(edges, pairs).chunk(2), pairs.unique()).backward()
                optimizer.step()

    def scores(known: Tensor) -> Tensor:
        vectors = model.get_embedding(edges_of(known)).detach()
        return vectors[:users] @ vectors[users:].T

    seconds = until_no_gain(model, five_epochs, lambda: recall(top(scores(train), train), val), 10)
    return scores(train + val), seconds


def lastfm() -> None:
    start = time.perf_counter()
    links = gnn.data.read_links(ROOT / "lastfm/data1.txt", bipartite=True)
    model = gnn.models.for_data(links)
    report = gnn.fit(model, links, split=(0.9, 0.1, 0), progress=False)
    seconds, found = time.perf_counter() - start, gnn.recommend(model, links, 20)
    files = [ROOT / "lastfm" / name for name in ("data1.txt", "test1.txt")]
    given, tested = (
        pandas.read_csv(file, sep="\t", header=None, usecols=[0, 1]).to_numpy() for file in files
    )
    shape = numpy.vstack([given, tested]).max(0) + 1

    def flags(rows: numpy.ndarray) -> Tensor:
        return torch.tensor(coo_array((numpy.ones(len(rows)), rows.T), shape).toarray()).float()

    train, val, test = *(flags(given[rows]) for rows in report.split[:2]), flags(tested)
    hits = (flags(found[["source", "target"]].to_numpy()) * test).sum(1) / test.sum(1)
    print(f"LastFM: graphnn: recall@20 {hits.nanmean():.4f} in {seconds:.1f} s", flush=True)
    ridge = max((10, 30, 100, 300), key=lambda r: recall(top(ease(train, r), train), val))
    print(f"LastFM: EASE: {recall(top(ease(train + val, ridge), train + val), test):.4f}")
    scores, seconds = light_gcn(train, val)
    print(f"LastFM: LightGCN: {recall(top(scores, train + val), test):.4f} in {seconds:.1f} s")


def messages() -> None:
    links = gnn.data.read_links(ROOT / "collegemsg/CollegeMsg.txt.gz")
    report = gnn.fit(gnn.models.for_data(links), links, split=(0.7, 0.15, 0.15), progress=False)
    print(f"CollegeMsg: {report}")


if __name__ == "__main__":
    run_jobs(__doc__, cora, pages, lastfm, messages)
