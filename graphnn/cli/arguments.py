"""The command's options and its help."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

_EXAMPLES = """examples:
  graphnn fit assay.csv --target logS --out model.safetensors
  graphnn predict model.safetensors new.csv --out scored.csv
  graphnn fit edges.csv --nodes nodes.csv --target label --out model.safetensors
  graphnn predict model.safetensors edges.csv --nodes nodes.csv --out scored.csv
  graphnn fit plays.csv --links --bipartite --out model.safetensors
  graphnn recommend model.safetensors plays.csv -k 10 --out best.csv
  graphnn fit shop.sqlite --table customers --target churned --out model.safetensors
  graphnn predict model.safetensors shop.sqlite --out scored.csv
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see {self.prog} --help\n")


def parser(version: str) -> argparse.ArgumentParser:
    style: dict[str, Any] = {
        "epilog": _EXAMPLES,
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }
    top = _Parser(
        "graphnn",
        description="Learn and predict for molecules, nodes, links and databases.",
        **style,
    )
    top.add_argument("--version", action="version", version=f"graphnn {version}")
    commands = top.add_subparsers(dest="command", required=True)
    for name, what, add in (
        ("fit", "train a model, test it once, and save it", _add_fit),
        (
            "predict",
            "write a saved model's predictions for each molecule, node or row",
            _add_predict,
        ),
        ("recommend", "write each node's best new links", _add_recommend),
    ):
        command = commands.add_parser(name, help=what, description=what, **style)
        add(command)
        _add_shared(command)
    return top


def _column(text: str) -> str | int:
    """A negative number is a position from the end."""
    return int(text) if text[:1] == "-" and text[1:].isdecimal() else text


def _add_fit(command: argparse.ArgumentParser) -> None:
    columns: dict[str, Any] = {"type": _column, "metavar": "COLUMN"}
    several: dict[str, Any] = columns | {"nargs": "+", "action": "extend"}
    add = command.add_argument
    add(
        "data",
        type=Path,
        help="SMILES or an SD file; an edge list, GraphML or GML; a folder of tables or SQLite",
    )
    add("--target", help="the column or columns to predict", **several)
    add("--out", required=True, type=Path, metavar="FILE", help="for the model")
    add(
        "--predictions",
        type=Path,
        metavar="FILE",
        help="for its predictions of the test molecules, or of all other rows",
    )
    add("--plot", type=Path, metavar="FILE", help="for a picture of the training curves")

    add = command.add_argument_group("columns").add_argument
    add("--features", help="further inputs, such as pH; for nodes, by default all", **several)
    add("--classes", action=argparse.BooleanOptionalAction, help="whether numbers are classes")
    add("--undirected", action=argparse.BooleanOptionalAction, help="whether edges go both ways")

    add = command.add_argument_group("links").add_argument
    add("--links", action="store_true", help="predict the edges, or with --target their labels")
    add("--ends", nargs=2, help="of the sources and the targets", **columns)
    add("--bipartite", action=argparse.BooleanOptionalAction, help="whether those are two kinds")

    add = command.add_argument_group("a database").add_argument
    listing: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--table", help="the one whose rows are predicted")
    add(
        "--labels", type=Path, metavar="FILE", help="a table of labels; by default --table has them"
    )
    add("--times", metavar="TABLE.COLUMN", help="when each row came to be", **listing)
    add("--keys", metavar="TABLE.COLUMN", help="if the names leave that unclear", **listing)
    add("--refers", metavar="TABLE.COLUMN=TABLE", help="likewise, for foreign keys", **listing)

    add = command.add_argument_group("the split, by default 80/10/10 at random").add_argument
    add("--split", choices=["random", "scaffold"], help="overrules a column of train and test")
    add(
        "--time",
        metavar="COLUMN",
        help="test on the newest rows; links and labels see nothing later",
    )
    add("--groups", metavar="COLUMN", help="keep rows with equal cells in one part")
    add("--folds", type=int, metavar="N", help="first report a cross-validation in N folds")

    add = command.add_argument_group("training").add_argument
    add("--from", type=Path, dest="start", metavar="MODEL", help="fine-tune this saved model")
    add("--ensemble", type=int, metavar="N", help="train N models, which also gives their spread")
    add("--loss", choices=["mse", "mae", "huber"], help="for measurements (default: mse)")
    add("--metric", help="the score that picks the epoch, such as pr_auc, f1 or mae")
    add("--class-weight", choices=["balanced"], help="let each class count as much")
    add("--epochs", type=int, metavar="N")
    add("--time-limit", type=float, metavar="SECONDS", help="for all the training")
    add("--seed", type=int, default=0, metavar="N")


def _add_predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=Path, help="a file from graphnn fit")
    add("data", type=Path, help="molecules, edges or a database, as for fit")
    add("--pairs", type=Path, metavar="FILE", help="for links: the pairs to score")
    add(
        "--labels",
        type=Path,
        metavar="FILE",
        help="for a database: the keys and times to ask about",
    )
    add("--out", required=True, type=Path, metavar="FILE", help="a .csv or .tsv file")
    add("--interval", type=float, metavar="SHARE", help="add bounds that hold so often, as 0.9")


def _add_recommend(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=Path, help="a file from graphnn fit --links")
    add("data", type=Path, help="the known links")
    add("--out", required=True, type=Path, metavar="FILE", help="a .csv or .tsv file")
    add("-k", type=int, default=10, metavar="N", help="how many for each source (default: 10)")
    add("--sources", nargs="+", metavar="ID", help="by default all")


def _add_shared(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("files").add_argument
    add("--nodes", type=Path, metavar="FILE", help="a table of nodes; the data is then their edges")
    add("--smiles", metavar="COLUMN", help="by default the one with 'smiles' in its name")
    add("--separator", metavar="TEXT", help="between cells, if the file leaves that unclear")
    add("--decimal", choices=[".", ","], metavar="MARK", help="likewise: . or ,")
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="likewise, for dates")
    add("--header", action=argparse.BooleanOptionalAction, help="likewise, for an edge list")
    add("--encoding", metavar="NAME", help="likewise")
    add("--missing", nargs="*", metavar="CELL", help="further cells that mean 'no value'")
    add("--force", action="store_true", help="replace earlier outputs; an input is never replaced")
    add = command.add_argument_group("the device").add_argument
    add("--device", help="such as cuda (default: cpu)")
    add("--precision", choices=["bf16"], help="run the model under autocast")
