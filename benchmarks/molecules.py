"""The default molecule model against Chemprop's, from the file to test predictions.

Chemprop runs from its own environment: `$CHEMPROP` names its program. Each side is a new
process, and gets the same file with the same split.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import pandas
import psutil
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import graphnn as gnn

CLASSIFIED = ("bbbp", "tox21")
NAMES = ("esol", "freesolv", "lipophilicity", *CLASSIFIED)
TRAIN = """
import sys, graphnn as gnn
file, folder, seed, *targets = sys.argv[1:]
mols = gnn.data.read_molecules(file, targets=targets)
split = [(mols.table["split"] == part).to_numpy() for part in ("train", "val", "test")]
model = gnn.models.for_data(mols, seed=int(seed))
gnn.fit(model, mols, split=split, seed=int(seed))
gnn.save(model, f"{folder}/model.safetensors")
gnn.write_predictions(model, mols[split[2]], f"{folder}/test_predictions.csv")
"""


def run(*command: object) -> tuple[float, float]:
    """The seconds that a command takes, and the peak MiB of its largest process, sampled."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([*map(str, command)], stdout=log, stderr=log)
        while process.poll() is None:  # the system's own peak would include this process's
            with suppress(psutil.Error):
                peak = max(peak, *(p.memory_info().rss for p in (process, *process.children())))
            time.sleep(0.05)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read()[-3000:])
    return time.perf_counter() - start, peak / 2**20


def split_table(name: str, seed: int) -> tuple[pandas.DataFrame, list[str]]:
    """The valid molecules and their parts: by scaffold for BBBP, and otherwise at random."""
    with warnings.catch_warnings(action="ignore"):
        mols = gnn.data.load(name)
    targets = [f"y{column}" for column in range(mols.y.shape[1])]
    table = pandas.DataFrame(mols.y.numpy(), columns=targets).assign(smiles=mols.smiles, split=None)
    split = (mols.scaffold_split if name == "bbbp" else mols.random_split)(seed=seed)
    for part, rows in zip(("train", "val", "test"), split, strict=True):
        table.loc[rows.numpy(), "split"] = part
    return table.dropna(subset="split"), targets


def train(who: str, name: str, seed: int, folder: Path) -> tuple[float, float]:
    """The test score and the seconds. The model is left in `folder`."""
    table, targets = split_table(name, seed)
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(file := folder / "data.csv", index=False)
    if who == "graphnn":
        seconds, _ = run(sys.executable, "-c", TRAIN, file, folder, seed, *targets)
        predicted = pandas.read_csv(folder / "test_predictions.csv").iloc[:, -len(targets) :]
    else:
        seconds, _ = run(
            os.environ["CHEMPROP"], "train", "-i", file, "-o", folder, "-s", "smiles",
            "--target-columns", *targets, "--splits-column", "split", "--pytorch-seed", seed,
            "-t", "classification" if name in CLASSIFIED else "regression",
        )  # fmt: skip
        predicted = pandas.read_csv(folder / "model_0/test_predictions.csv")[targets]
    true = table[table["split"] == "test"][targets]
    metric = roc_auc_score if name in CLASSIFIED else root_mean_squared_error
    columns = zip(true.to_numpy().T, predicted.to_numpy().T, strict=True)
    return statistics.mean(metric(y[y == y], guess[y == y]) for y, guess in columns), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=NAMES, choices=NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--who", nargs="+", default=["graphnn", "chemprop"])
    parser.add_argument("--keep", type=Path, help="a folder for the models")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.datasets:
            for seed in args.seeds:
                for who in args.who:
                    folder = Path(args.keep or scratch, f"{who}-{name}-{seed}")
                    score, seconds = train(who, name, seed, folder)
                    print(f"{name} seed {seed} {who}: {score:.4f} in {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
