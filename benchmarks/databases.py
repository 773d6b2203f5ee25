"""The default for databases on three Formula 1 tasks, beside boosted trees; and its scaling.

`$GRAPHNN_DATA` needs `f1` and `f1-labels`. With `--rows`, it makes up a shop of five tables.
"""

import argparse
import os
import resource
import tempfile
import time
import warnings
from multiprocessing import get_context
from pathlib import Path

import numpy
import pandas
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import mean_absolute_error, roc_auc_score

import graphnn as gnn

METRICS = {"dnf": "roc_auc", "top3": "roc_auc", "position": "mae"}
MEASURED = {
    "results": ["grid", "positionOrder", "points", "laps", "finished", "classified"],
    "driver_standings": ["points", "position", "wins"],
    "qualifying": ["position"],
}


def counts_and_means(folder: Path, labels: pandas.DataFrame) -> numpy.ndarray:
    """For each table: the driver's rows so far and lately, and the means of the last few."""
    dates = pandas.read_csv(folder / "races.csv.gz", parse_dates=["date"])[["raceId", "date"]]
    blocks = []
    for name, columns in MEASURED.items():
        table = pandas.read_csv(folder / f"{name}.csv.gz", na_values=r"\N").merge(dates)
        if name == "results":
            table = table.assign(finished=table.statusId == 1, classified=table.position.notna())
        by_driver = {
            driver: (own["date"].to_numpy(), own[columns].to_numpy(float))
            for driver, own in table.sort_values("date").groupby("driverId")
        }
        rows = numpy.full((len(labels), 4 + 4 * len(columns)), numpy.nan)
        for at, (driver, date) in enumerate(zip(labels.driverId, labels.date, strict=True)):
            when, values = by_driver.get(driver, (dates["date"].to_numpy()[:0], None))
            if len(ages := (date - pandas.DatetimeIndex(when[when <= date])).days):
                means = [values[: len(ages)][-last:].mean(0) for last in (1, 3, 10, 30)]
                counts = [len(ages), (ages < 90).sum(), (ages < 365).sum(), ages[-1]]
                rows[at] = numpy.concatenate([counts, *means])
        blocks.append(rows)
    return numpy.hstack(blocks)


def trees(x: numpy.ndarray, labels: pandas.DataFrame, name: str) -> dict[str, float]:
    """With the size that does best on validation, which also stops the boosting."""
    parts = {
        part: (x[labels.split == part], labels[name][labels.split == part])
        for part in ("train", "val", "test")
    }
    is_measured = METRICS[name] == "mae"
    kind = HistGradientBoostingRegressor if is_measured else HistGradientBoostingClassifier

    def error(model: HistGradientBoostingClassifier, part: str) -> float:
        rows, y = parts[part]
        if is_measured:
            return mean_absolute_error(y, model.predict(rows))
        return -roc_auc_score(y, model.predict_proba(rows)[:, 1])

    options = {"learning_rate": 0.03, "max_iter": 1000, "max_features": 0.3, "random_state": 0}
    models = [
        kind(max_leaf_nodes=leaves, early_stopping=True, n_iter_no_change=50, **options).fit(
            *parts["train"], X_val=parts["val"][0], y_val=parts["val"][1]
        )
        for leaves in (4, 8, 31)
    ]
    best = min(models, key=lambda model: error(model, "val"))
    return {part: abs(error(best, part)) for part in ("val", "test")}


def formula_1(names: list[str], seeds: int, part: str) -> None:
    root = Path(os.environ["GRAPHNN_DATA"])
    database = gnn.data.read_tables(root / "f1", times={"races": "date"})
    for name in names:
        labels = pandas.read_csv(root / "f1-labels" / f"{name}.csv", parse_dates=["date"])
        found = trees(counts_and_means(root / "f1", labels), labels, name)
        print(f"{name}: trees {found[part]:.4f}", flush=True)
        task = database.task("drivers", name, labels=labels, time="date", split="split")
        for seed in range(seeds):
            report = gnn.fit(gnn.models.for_data(task, seed=seed), task, seed=seed, progress=False)
            score = getattr(report, part)[METRICS[name]]
            print(f"{name} {seed}: graphnn {score:.4f} in {report.seconds:.0f} s", flush=True)


def write_shop(folder: Path, rows: int) -> None:
    """A customer leaves if her latest order is over 90 days old."""
    random, start = numpy.random.default_rng(0), numpy.datetime64("2022-01-01")
    shares = {"customers": 0.05, "products": 0.01, "orders": 0.3, "items": 0.54, "reviews": 0.1}
    counts = {name: round(share * rows) for name, share in shares.items()}
    tables = {name: {f"{name[:-1]}_id": numpy.arange(count)} for name, count in counts.items()}
    references = {"orders": ["customers"], "items": ["orders", "products"]}
    for name, parents in (references | {"reviews": ["customers", "products"]}).items():
        for parent in parents:
            tables[name][f"{parent[:-1]}_id"] = random.integers(counts[parent], size=counts[name])
    for name, columns in tables.items():
        columns["amount"] = random.lognormal(3, 1, counts[name]).round(2)
        columns["sort"] = random.choice(["red", "green", "blue", "grey"], counts[name])
        if name in ("orders", "reviews"):
            columns["date"] = start + random.integers(730, size=counts[name])
        pandas.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    orders, labels = pandas.DataFrame(tables["orders"]), []
    for date in start + numpy.arange(400, 730, 80):
        active = orders.customer_id[orders.date.between(date - 90, date)]
        asked = pandas.DataFrame({"customer_id": range(counts["customers"]), "date": date})
        labels.append(asked.assign(left=~asked.customer_id.isin(active)))
    pandas.concat(labels).to_parquet(folder / ".labels")


def scaling(folder: Path) -> None:
    start = time.perf_counter()
    database = gnn.data.read_tables(folder)
    read = time.perf_counter() - start
    task = database.task("customers", "left", labels=folder / ".labels", time="date")
    report = gnn.fit(gnn.models.for_data(task), task, split=(0.6, 0.2, 0.2), progress=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{database.graph.joined.num_nodes:,} rows: read in {read:.1f} s, fitted in "
        f"{report.seconds:.0f} s to ROC-AUC {report.test['roc_auc']:.3f}; peak {peak:.2f} GiB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=[*METRICS], choices=[*METRICS])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--part", choices=["val", "test"], default="test")
    parser.add_argument("--rows", nargs="+", type=int, default=[])
    args = parser.parse_args()
    if not args.rows:
        with warnings.catch_warnings(action="ignore"):
            formula_1(args.tasks, args.seeds, args.part)
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            for step, arguments in ((write_shop, [rows]), (scaling, [])):  # each has its own peak
                process = get_context("spawn").Process(target=step, args=[Path(folder), *arguments])
                process.start()
                process.join()


if __name__ == "__main__":
    main()
