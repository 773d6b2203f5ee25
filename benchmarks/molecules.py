"""The default molecule model against Chemprop's and a forest, from the file to test predictions.

Chemprop runs from its own environment: `$CHEMPROP` names its program. Each side is a new
process, and gets the same file with the same split.
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

import numpy
import pandas
import psutil
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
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
level = None if all(model.fitted_task.is_binary) else 0.9
gnn.write_predictions(model, mols[split[2]], f"{folder}/test_predictions.csv", interval=level)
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


def split_table(name: str, kind: str, seed: int) -> tuple[pandas.DataFrame, list[str]]:
    """The valid molecules and their parts."""
    with warnings.catch_warnings(action="ignore"):
        mols = gnn.data.load(name)
    targets = [f"y{column}" for column in range(mols.y.shape[1])]
    table = pandas.DataFrame(mols.y.numpy(), columns=targets).assign(smiles=mols.smiles, split=None)
    split = (mols.scaffold_split if kind == "scaffold" else mols.random_split)(seed=seed)
    for part, rows in zip(("train", "val", "test"), split, strict=True):
        table.loc[rows.numpy(), "split"] = part
    return table.dropna(subset="split"), targets


@cache
def forest_inputs(smiles: str) -> numpy.ndarray:
    """All of RDKit's descriptors, and counts of Morgan fingerprints of radius 2."""
    from rdkit import Chem, rdBase
    from rdkit.Chem import Descriptors, rdFingerprintGenerator

    with rdBase.BlockLogs():
        mol = Chem.MolFromSmiles(smiles)
        values = numpy.array([*Descriptors.CalcMolDescriptors(mol, 0.0).values()], float)
    counts = rdFingerprintGenerator.GetMorganGenerator(2, fpSize=1024).GetCountFingerprintAsNumPy(
        mol
    )
    return numpy.append(numpy.nan_to_num(values).clip(-1e9, 1e9), counts).astype("float32")


def forest(table: pandas.DataFrame, target: str, is_classified: bool, seed: int) -> numpy.ndarray:
    """It has nothing to stop by, so it also learns from the validation rows."""
    x, is_test = numpy.stack([*map(forest_inputs, table["smiles"])]), table["split"] == "test"
    is_learned = ~is_test & table[target].notna()
    if is_classified:
        model = RandomForestClassifier(300, random_state=seed, n_jobs=-1)
        return model.fit(x[is_learned], table[target][is_learned]).predict_proba(x[is_test])[:, 1]
    model = RandomForestRegressor(300, max_features=0.3, random_state=seed, n_jobs=-1)
    return model.fit(x[is_learned], table[target][is_learned]).predict(x[is_test])


def of_intervals(written: pandas.DataFrame) -> str:
    """Their coverage, and the error of the widest quarter over that of the narrowest."""
    if "low_y0" not in written:
        return ""
    errors = (written["predicted_y0"] - written["y0"]).abs().to_numpy()
    quarters = numpy.array_split(errors[(written["high_y0"] - written["low_y0"]).argsort()], 4)
    covered = written["y0"].between(written["low_y0"], written["high_y0"]).mean()
    return f"; covers {covered:.3f}, widest {quarters[-1].mean() / quarters[0].mean():.2f}x"


def train(who: str, name: str, kind: str, seed: int, folder: Path) -> tuple[float, float, str]:
    """The test score, the seconds and any remark. The model is left in `folder`."""
    (table, targets), remark = split_table(name, kind, seed), ""
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(file := folder / "data.csv", index=False)
    if who == "graphnn":
        seconds, _ = run(sys.executable, "-c", TRAIN, file, folder, seed, *targets)
        written = pandas.read_csv(folder / "test_predictions.csv")
        predicted, remark = written.filter(like="predicted_"), of_intervals(written)
    elif who == "forest":
        start = time.perf_counter()
        predicted = pandas.DataFrame(
            {y: forest(table, y, name in CLASSIFIED, seed) for y in targets}
        )
        seconds = time.perf_counter() - start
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
    scores = [metric(y[y == y], guess[y == y]) for y, guess in columns]
    return float(numpy.nanmean(scores)), seconds, remark


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=NAMES, choices=NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--who", nargs="+", default=["graphnn", "chemprop", "forest"])
    parser.add_argument("--splits", nargs="+", default=["random", "scaffold"])
    parser.add_argument("--keep", type=Path, help="a folder for the models")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, kind, seed, who in product(args.datasets, args.splits, args.seeds, args.who):
            folder = Path(args.keep or scratch, f"{who}-{name}-{kind}-{seed}")
            score, seconds, remark = train(who, name, kind, seed, folder)
            print(f"{name} {kind} {seed} {who}: {score:.4f} in {seconds:.1f} s{remark}", flush=True)


if __name__ == "__main__":
    main()
