"""Runs the command. Results go to standard output, and warnings and errors to standard error."""

import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import graphnn as gnn
from graphnn.cli.arguments import parser
from graphnn.data.readers.files import suffix_of
from graphnn.data.writing import replacing
from graphnn.runtime.extras import require_extra
from graphnn.training.prediction_files import check_suffix

_GRAPH_FILES = (".graphml", ".gml", ".mtx")
_READING = ("nodes", "smiles", "separator", "decimal", "dayfirst", "encoding", "missing")
_RUNNING = ("device", "precision")
_TRAINING = ("loss", "metric", "class_weight", "epochs", "time_limit", "seed", *_RUNNING)
_SPLITTING = ("split", "time", "groups")
_OPTION = re.compile(rf"\b({'|'.join([*_READING, *_SPLITTING, 'features', 'interval'])})=")
_EXPECTED = (
    OSError,
    ValueError,
    TypeError,
    ImportError,
    ArithmeticError,
    RuntimeError,
    MemoryError,
)


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser(gnn.__version__).parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *rest, **more: _tell("warning", message)
            _check_outputs(args)
            (_fit if args.command == "fit" else _predict)(args)
    except _EXPECTED as error:
        _tell("error", str(error) or type(error).__name__)
        sys.exit(1)
    except KeyboardInterrupt:
        _tell("error", "interrupted")
        sys.exit(130)


def _tell(kind: str, message: Any) -> None:
    """On one line, with the library's options spelled as the command's."""
    text = _OPTION.sub(r"--\1=", " ".join(str(message).split()))
    text = text.replace("classes=True", "--classes").replace("classes=False", "--no-classes")
    print(f"graphnn: {kind}: {text}", file=sys.stderr)


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def _check_outputs(args: Namespace) -> None:
    """Before any work, so that none is lost."""
    inputs = [
        path.expanduser() for path in _given(args, "data", "nodes", "model", "start").values()
    ]
    outputs = [path.expanduser() for path in _given(args, "out", "predictions", "plot").values()]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError("each output needs a file of its own")
    for path in outputs:
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            raise ValueError(f"{path} is an input; write to another file")
        if path.is_dir():
            raise ValueError(f"{path} is a folder; name a file")
        if path.exists() and not args.force:
            raise ValueError(f"{path} exists; name another file, or pass --force")
    if table := args.out if args.command == "predict" else args.predictions:
        check_suffix(table)
    if getattr(args, "plot", None):
        require_extra("matplotlib", "pictures")
        if args.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"end {args.plot.name} in .png, .svg or .pdf")


def _read(args: Namespace, earlier: Any) -> Any:
    options = _given(args, *_READING, "features", "classes", "undirected")
    if args.nodes or suffix_of(args.data) in _GRAPH_FILES:
        if args.smiles:
            raise ValueError("--smiles is for molecules, and this is a graph")
        return gnn.data.read_graph(args.data, target=args.target, like=earlier, **options)
    if args.undirected is not None:
        raise ValueError("--undirected is for a graph, which needs --nodes")
    if earlier and "features" not in options:
        taken = earlier.fitted_task.schema.of_role("feature")
        options["features"] = [column.name for column in taken]
    try:
        return gnn.data.read_molecules(args.data, targets=args.target, **options)
    except ValueError as error:
        if "'smiles'" not in str(error):
            raise
        raise ValueError(f"{error}. If these are edges, name their nodes with --nodes") from error


def _fit(args: Namespace) -> None:
    if args.start and (args.folds or args.ensemble):
        raise ValueError("--from goes with neither --folds nor --ensemble")
    earlier = args.start and gnn.load(args.start)
    data = _read(args, earlier)
    print(data, flush=True)
    options = _given(args, *_TRAINING, *_SPLITTING)
    options["progress"] = sys.stderr.isatty()
    if earlier:
        model, report = gnn.fine_tune(earlier, data, **options)
    else:
        model = gnn.models.for_data(data, **_given(args, "ensemble", "seed"))
        if args.folds is not None:
            print(gnn.cross_validate(model, data, args.folds, **options), flush=True)
        report = gnn.fit(model, data, **options)
    print(report)
    gnn.save(model, args.out)
    print(f"saved {args.out}")
    if args.predictions:
        tested = data[report.split[2]] if isinstance(data, gnn.data.GraphSet) else data
        _write(model, tested, args.predictions)
    if args.plot:
        with replacing(args.plot, ()) as partial:
            figure: Any = gnn.draw(report).figure
            figure.savefig(partial, format=args.plot.suffix[1:].lower())
        print(f"saved {args.plot}")


def _predict(args: Namespace) -> None:
    model = gnn.load(args.model)
    options = _given(args, *_READING, *_RUNNING, "interval")
    stray = "nodes" if model.fitted_task.level == "graph" else "smiles"
    if stray in options:
        raise ValueError(f"--{stray} does not go with this model")
    _write(model, args.data, args.out, **options)


def _write(model: Any, inputs: Any, path: Path, **options: Any) -> None:
    count = gnn.write_predictions(model, inputs, path, **options)
    print(f"saved {count:,} row(s) in {path}")
