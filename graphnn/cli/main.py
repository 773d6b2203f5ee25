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
from graphnn.cli.reading import DIALECT, given, read
from graphnn.data.questions import Questions
from graphnn.data.writing import replacing
from graphnn.runtime.extras import require_extra
from graphnn.training.prediction_files import check_suffix, write_tables

_READING = ("nodes", "smiles", *DIALECT)
_RUNNING = ("device", "precision")
_TRAINING = ("loss", "metric", "class_weight", "epochs", "time_limit", "seed", *_RUNNING)
_SPLITTING = ("split", "time", "groups")
_OF_A_MODEL = {
    "graph": ["smiles"],
    "node": ["nodes", "header"],
    "link": ["nodes", "header", "pairs"],
    "row": ["labels"],
}
_SPELLINGS = {
    r"\b(classes|bipartite|header|dayfirst)=True(.*?),? or False": r"--\1\2, or --no-\1",
    r"\b(classes|bipartite|header)=True": r"--\1",
    r"\b(classes|bipartite|header)=False": r"--no-\1",
    r"\btimes=\{'(.*?)'.*?\}( to read_tables)?": r"--times \1.COLUMN",
    r"\blinks=\{'(.*?)'.*?\}": r"--refers \1=TABLE",
    rf"\b({'|'.join([*_READING, *_SPLITTING])}|features|interval|ends|keys|times)=": r"--\1=",
}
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
            {"fit": _fit, "predict": _predict, "recommend": _recommend}[args.command](args)
    except _EXPECTED as error:
        _tell("error", str(error) or type(error).__name__)
        sys.exit(1)
    except KeyboardInterrupt:
        _tell("error", "interrupted")
        sys.exit(130)


def _tell(kind: str, message: Any) -> None:
    """On one line, with the library's options spelled as the command's."""
    text = " ".join(str(message).split())
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    print(f"graphnn: {kind}: {text}", file=sys.stderr)


def _check_outputs(args: Namespace) -> None:
    """Before any work, so that none is lost."""
    inputs = [
        path.expanduser()
        for path in given(args, "data", "nodes", "model", "start", "labels", "pairs").values()
    ]
    outputs = [path.expanduser() for path in given(args, "out", "predictions", "plot").values()]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError("each output needs a file of its own")
    for path in outputs:
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            raise ValueError(f"{path} is an input; write to another file")
        if (
            args.data.is_dir()
            and path.parent.resolve() == args.data.resolve()
            and path.suffix != ".safetensors"
        ):
            raise ValueError(f"{path} would become one of the tables; write to another folder")
        if path.is_dir():
            raise ValueError(f"{path} is a folder; name a file")
        if path.exists() and not args.force:
            raise ValueError(f"{path} exists; name another file, or pass --force")
    if table := args.predictions if args.command == "fit" else args.out:
        check_suffix(table)
    if getattr(args, "plot", None):
        require_extra("matplotlib", "pictures")
        if args.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"end {args.plot.name} in .png, .svg or .pdf")


def _fit(args: Namespace) -> None:
    if args.start and (args.folds or args.ensemble):
        raise ValueError("--from goes with neither --folds nor --ensemble")
    earlier = args.start and gnn.load(args.start)
    data = read(args, earlier)
    print(data, flush=True)
    options = given(args, *_TRAINING, *_SPLITTING)
    if isinstance(data, Questions):  # the reader has taken the times
        options.pop("time", None)
    options["progress"] = sys.stderr.isatty()
    if earlier:
        model, report = gnn.fine_tune(earlier, data, **options)
    else:
        model = gnn.models.for_data(data, **given(args, "ensemble", "seed"))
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
    _write(model, args.data, args.out, **_options_for(model, args), **given(args, "interval"))


def _recommend(args: Namespace) -> None:
    model = gnn.load(args.model)
    best = gnn.recommend(
        model, args.data, args.k, sources=args.sources, **_options_for(model, args)
    )
    print(
        f"saved {write_tables([best], args.out, model.fitted_task.inputs):,} row(s) in {args.out}"
    )


def _options_for(model: Any, args: Namespace) -> dict[str, Any]:
    own = given(args, "smiles", "nodes", "header", "pairs", "labels")
    for name in own.keys() - _OF_A_MODEL.get(model.fitted_task.level, ()):
        raise ValueError(f"--{name} does not go with this model")
    return own | given(args, *DIALECT, *_RUNNING)


def _write(model: Any, inputs: Any, path: Path, **options: Any) -> None:
    count = gnn.write_predictions(model, inputs, path, **options)
    print(f"saved {count:,} row(s) in {path}")
