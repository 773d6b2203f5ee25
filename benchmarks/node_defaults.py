"""`for_data` on public graphs, beside boosted trees on a node's own and its neighbours' features.

Scores are on the test nodes, in percent. `$GRAPHNN_DATA` needs `heterophilous` and `large` too.
"""

import argparse
import os
import statistics
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import accuracy_score, roc_auc_score

import graphnn as gnn
from benchmarks.recipes import facebook
from graphnn.data.splits import Split


def heterophilous(name: str) -> gnn.data.GraphData:
    """With a column of each mask for each of the ten given splits, of which `seed` picks one."""
    stored = numpy.load(Path(os.environ["GRAPHNN_DATA"], "heterophilous", f"{name}.npz"))
    found = {key: torch.from_numpy(values) for key, values in stored.items()}
    graph = gnn.Graph(found["edges"].T, len(found["node_labels"]))
    data = gnn.data.GraphData(graph, found["node_features"].float(), found["node_labels"])
    masks = {f"{part}_mask": found[f"{part}_masks"].T for part in ("train", "val", "test")}
    return replace(data.to_undirected(), **masks)


GRAPHS = {
    **{name: partial(gnn.data.load, name) for name in ("cora", "citeseer", "pubmed")},
    **{name: partial(heterophilous, name) for name in ("chameleon_filtered", "minesweeper")},
    "facebook": facebook,
}


def trees(data: gnn.data.GraphData, split: Split, metric: str, seed: int) -> float:
    """With the size of leaf that does best on validation, which also stops the boosting."""
    x = torch.cat([data.x, gnn.propagate(data.graph, reduce="mean", src=data.x)], dim=1).numpy()
    train, val, test = ((x[rows], data.y[rows].numpy()) for rows in split)

    def score(
        model: HistGradientBoostingClassifier, rows: numpy.ndarray, y: numpy.ndarray
    ) -> float:
        if metric == "roc_auc":
            return roc_auc_score(y, model.predict_proba(rows)[:, 1])
        return accuracy_score(y, model.predict(rows))

    models = [
        HistGradientBoostingClassifier(
            max_iter=300,
            min_samples_leaf=leaf,
            max_features=0.3,
            early_stopping=True,
            random_state=seed,
        ).fit(*train, X_val=val[0], y_val=val[1])
        for leaf in (3, 20)
    ]
    return score(max(models, key=lambda model: score(model, *val)), *test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=list(GRAPHS), choices=list(GRAPHS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-trees", action="store_true")
    args = parser.parse_args()
    for name in args.graphs:
        data, metric = GRAPHS[name](), "roc_auc" if name == "minesweeper" else "accuracy"
        scores: dict[str, list[float]] = {"for_data": [], "trees": []}
        for seed in range(args.seeds):
            report = gnn.fit(gnn.models.for_data(data, seed=seed), data, seed=seed, progress=False)
            scores["for_data"].append(100 * report.test[metric])
            if not args.no_trees:
                scores["trees"].append(100 * trees(data, report.split, metric, seed))
            shares = {label: round(share, 2) for label, share in report.chosen.items() if share}
            latest = [f"{who} {found[-1]:.1f}" for who, found in scores.items() if found]
            print(f"  {name} {seed}:", *latest, f"in {report.seconds:.0f} s", shares, flush=True)
        for who, found in scores.items():
            if found:
                spread = statistics.stdev(found) if len(found) > 1 else 0
                print(f"{name}: {who} {statistics.mean(found):.1f} +- {spread:.1f}", flush=True)


if __name__ == "__main__":
    main()
