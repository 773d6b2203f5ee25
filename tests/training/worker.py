"""One process of a job: `worker.py FOLDER KILL_AT`. Its results go to FOLDER/<rank>."""

import os
import signal
import sys
from itertools import count
from unittest.mock import patch

import torch
from helpers import labelled_graph
from shop import ordered_within, shop

import graphnn as gnn
from graphnn.training import checkpoints
from graphnn.training.adam import Adam


def small_graphs():
    sizes = torch.randint(2, 9, (47,)).tolist()
    graph = gnn.batch(gnn.Graph(torch.randint(n, (2, 2 * n)), n) for n in sizes)
    y = torch.randn(47, 2).double().where(torch.rand(47, 2) < 0.8, torch.nan)
    return gnn.data.GraphSet(graph, torch.randn(graph.num_nodes, 3).double(), y)


def run(folder=None, kill_at=0):
    """The gradients of the last step, the weights and the scores of each job."""
    torch.manual_seed(0)
    graphs, nodes, steps, results = small_graphs(), labelled_graph("alike"), count(1), {}
    tables = shop(40, 200)
    labels = {"labels": ordered_within(tables, -30, 0), "time": "date"}
    task = gnn.data.read_tables(tables).task("customers", "active", **labels)
    metadata = task.graph.metadata()
    by_time = gnn.models.TypedNetwork(metadata, "customers", [-1] * 4, 8, 2, dropout=0.0)
    links = gnn.data.read_links(tables["order_lines"], ends=["order_id", "article"])
    jobs = {
        "uneven": (gnn.models.GraphNetwork(3, 8, 2, 2), graphs, {"batch_size": 7}),
        "fewer rows than processes": (gnn.models.GIN(3, 8, 2, 2), graphs[:12], {"batch_size": 1}),
        "sampled": (
            gnn.models.GraphSAGE(4, 8, 2, 2),
            nodes,
            {"batch_size": 267, "fanouts": [3, 2]},
        ),
        "by time": (by_time, task, {"batch_size": 301}),
        "links": (gnn.models.LinkNetwork(8), links, {"batch_size": 301}),
    }
    for at, (name, (model, data, options)) in enumerate(jobs.items()):
        gradients = []

        def watched(adam, lr, gradients=gradients, step=Adam.step):
            gradients[:] = [w.grad.clone() for w in adam.weights.values() if w.grad is not None]
            step(adam, lr)
            if next(steps) == kill_at and os.environ["RANK"] == "1":
                os.kill(os.getpid(), signal.SIGKILL)

        with patch.object(Adam, "step", watched):
            checkpoint = folder and f"{folder}/checkpoint-{at}"
            report = gnn.fit(
                model.double(), data, epochs=3, checkpoint=checkpoint, progress=False, **options
            )
        losses = report.history.train_loss + report.history.val_loss
        results[name] = {
            "gradients": gradients,
            "weights": model.state_dict(),
            "losses": losses,
            "test": report.test,
        }
    return results


if __name__ == "__main__":
    checkpoints._WORK_PER_WRITE = 0
    torch.save(run(sys.argv[1], int(sys.argv[2])), f"{sys.argv[1]}/{os.environ['RANK']}")
