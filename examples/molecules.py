"""Learn a property of molecules, save the model, and write its predictions and a plot.

python examples/molecules.py esol
python examples/molecules.py assay.csv --targets logS --predict candidates.smi
"""

import argparse
from pathlib import Path

import torch
from matplotlib import pyplot
from sklearn.metrics import ConfusionMatrixDisplay, RocCurveDisplay

import graphnn as gnn


def plot(model: torch.nn.Module, test: gnn.data.Molecules, report: gnn.Report, file: Path) -> None:
    """The training curves, and the first target's test predictions."""
    task, predicted = model.fitted_task, gnn.predict(model, test)
    with pyplot.rc_context({"text.parse_math": False}):
        figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
        gnn.draw(report, ax=left)
        if task.class_names:
            ConfusionMatrixDisplay.from_predictions(
                test.y, predicted.argmax(1), labels=range(task.num_outputs),
                display_labels=task.class_names, ax=right,
            )  # fmt: skip
        else:
            y, guess = (values[~test.y[:, 0].isnan(), 0] for values in (test.y, predicted))
            if task.is_binary[0]:
                RocCurveDisplay.from_predictions(y, guess, ax=right)
            else:
                right.scatter(y, guess, s=12)
                right.axline((task.mean[0], task.mean[0]), slope=1, color="grey")
                right.set(xlabel="measured", ylabel="predicted")
        right.set_title(task.target_names[0], fontsize=10)
        figure.savefig(file)


def learn(args: argparse.Namespace) -> None:
    if Path(args.data).suffix:
        mols = gnn.data.read_molecules(args.data, args.smiles, args.targets)
    else:
        mols = gnn.data.load(args.data)
    model = gnn.models.for_data(mols, ensemble=args.ensemble, seed=args.seed).to(args.device)
    report = gnn.fit(model, mols, split=args.split, seed=args.seed, epochs=args.epochs)
    print(report)
    gnn.save(model, args.out / "model.safetensors")
    test = mols[report.split[2]]
    gnn.write_predictions(model, test, args.out / "test_predictions.csv")
    plot(model, test, report, args.out / "plot.png")
    if args.predict:
        gnn.write_predictions(model, args.predict, args.out / "predictions.csv")
    print(f"The model, its predictions and a plot are in {args.out}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn a property of molecules.")
    parser.add_argument("data", nargs="?", default="esol", help="a CSV or SD file, or a data set")
    parser.add_argument("--smiles", help="the column with the structures")
    parser.add_argument("--targets", nargs="+", default=[], help="the columns to predict")
    parser.add_argument("--predict", type=Path, help="a file of further molecules")
    parser.add_argument("--out", type=Path, help="a new folder (default: results/<data>)")
    parser.add_argument("--split", default="random", choices=["random", "scaffold"])
    parser.add_argument("--ensemble", type=int, default=1)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    args.out = args.out or Path("results", Path(args.data).stem)
    if (args.out / "model.safetensors").exists():
        parser.error(f"{args.out} already holds a model; name another folder with --out")
    try:
        learn(args)
    except (OSError, ValueError, ImportError, FloatingPointError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
