"""Writes the API reference, the table of PyG's layers and the README's picture: `make docs`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import graphnn as gnn
from benchmarks.pyg_layers import CASES, NEED_EXTENSIONS, Inputs, prepared
from graphnn.graph.structured.sites import Sites
from graphnn.ops.routes import limits

FOLDER = Path(__file__).parent
MODULES = {
    "gnn": gnn,
    "gnn.messages": gnn.messages,
    "gnn.nn": gnn.nn,
    "gnn.models": gnn.models,
    "gnn.data": gnn.data,
}
FUSED, UNTRIED = "fused", "not tried, since they need PyG's compiled extensions"
WAYS = {
    "left to PyG": "PyG's code runs",
    "with some rows stored for each edge": "a row (for each|per) edge",
    "in chunks": "chunks",
}
# These are public so that graphnn's operators can reach them, and are not for users.
INTERNAL = {
    "trusting",
    "own_weights",
    "endpoints",
    "relation_ids",
    "csr",
    "segments",
    "lookup",
    "loops",
    "key",
    "of",
    "forward",
    "extra_repr",
    "reset_parameters",
    "make_layer",
    "get_extra_state",
    "set_extra_state",
    "places",
    "sites_at",
    "finer",
    "resampled",
    "related",
    "by_kind",
    "smoothed",
    "grow",
}
INNER_PART = "    # What follows is for"
"""In a class's source, this ends the part that is for users."""


def is_ours(thing: Any) -> bool:
    return (getattr(thing, "__module__", None) or "").startswith("graphnn")


def signature(function: Any) -> str:
    """Names and defaults. The docstrings give the types and shapes."""
    found = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    text = str(inspect.Signature(plain))
    return re.sub(r"<(?:class '|function |built-in method )(?:\w+\.)*(\w+)[^>]*>", r"\1", text)


def markdown(docstring: str) -> str:
    """Arguments become lists, and the underscores and stars of equations stay as they are."""
    paragraphs = []
    for paragraph in inspect.cleandoc(docstring).split("\n\n"):
        head, _, rest = paragraph.partition("\n")
        if head in ("Args:", "Attributes:", "Returns:"):
            items = re.split(r"\n(?=    \S)", rest)
            lines = (re.sub(r"^([\w, ]+):", r"`\1`:", " ".join(item.split())) for item in items)
            paragraph = f"{head}\n\n" + "\n".join(f"- {line}" for line in lines)
        if not paragraph.startswith("    "):
            paragraph = re.sub(r"(`[^`]*`)|([*_<])", lambda m: m[1] or f"\\{m[2]}", paragraph)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def class_entry(kind: type) -> Iterator[str]:
    bases = [base for base in kind.__mro__ if is_ours(base)]
    yield markdown(next(base.__doc__ for base in bases if base.__doc__))
    owners = [base for base in reversed(bases) if base is kind or base is Sites]
    lines = []
    for_users = "".join(inspect.getsource(owner).partition(INNER_PART)[0] for owner in owners)
    for name, member in {k: v for owner in owners for k, v in vars(owner).items()}.items():
        function = member.fget if isinstance(member, property) else getattr(kind, name, None)
        if (
            name[0] != "_"
            and name not in INTERNAL
            and f"def {name}(" in for_users
            and inspect.isfunction(function)
            and is_ours(function)
        ):
            call = "" if isinstance(member, property) else signature(function)
            summary = " ".join(markdown(function.__doc__ or "").split())
            lines.append(f"- `{name}{call}`" + f": {summary}" * bool(summary))
    yield from ["\n".join(lines)] * bool(lines)


def reference() -> str:
    parts = ["# API reference", "`make docs` writes this page from the docstrings."]
    for prefix, module in MODULES.items():
        parts.append(f"## {prefix}")
        for name in sorted(module.__all__, key=str.lower):
            thing = getattr(module, name)
            if inspect.ismodule(thing):
                continue
            maker = (
                thing.__init__ if inspect.isclass(thing) and not issubclass(thing, tuple) else thing
            )
            usage = [f"{prefix}.{name}{signature(maker)}"]
            if hasattr(thing, "forward"):
                usage.append(f"forward{signature(thing.forward)}")
            parts += [f"### {name}", "```\n{}\n```".format("\n".join(usage))]
            parts += class_entry(thing) if inspect.isclass(thing) else [markdown(thing.__doc__)]
    return "\n\n".join(parts) + "\n"


def way_of(name: str) -> str:
    """How a lifted layer runs on 2M edges, from a small graph with limits to match."""
    edges, generator = 4096, torch.Generator().manual_seed(0)
    given = Inputs(torch.randint(200, (2, edges), generator=generator), 200, width=32)
    layer, arguments = prepared(name, given)
    numbers = limits.CHUNK_NUMBERS["cpu"] * edges // 2_000_000
    with patch.dict(limits.CHUNK_NUMBERS, cpu=numbers), patch.dict(limits.LIFTED_NUMBERS, cpu=0):
        reasons = " ".join(step.why for step in gnn.explain(gnn.lift(layer), *arguments))
    return next((way for way, sign in WAYS.items() if re.search(sign, reasons)), FUSED)


def with_layer_table(page: str) -> str:
    ways = {name: way_of(name) for name in CASES} | dict.fromkeys(NEED_EXTENSIONS, UNTRIED)
    rows = ["| Runs | Layers |", "|---|---|"]
    for way in (FUSED, *reversed(WAYS), UNTRIED):
        names = [f"`{name}`" for name in sorted(ways) if ways[name] == way]
        rows.append(f"| {way} ({len(names)}) | {', '.join(names) or 'none'} |")
    table = "\n".join(["<!-- table of layers -->", *rows, "", "<!-- end of table -->"])
    return re.sub("<!-- table of layers -->.*<!-- end of table -->", table, page, flags=re.DOTALL)


def picture() -> None:
    from matplotlib import pyplot

    graphs = {
        "an MLP": gnn.complete_bipartite(4, 3),
        "a CNN": gnn.Grid(6).window(3, padding=1),
        "an RNN": gnn.chain(4),
        "a Transformer": gnn.complete(6),
        "a GNN": "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    }
    figure, axes = pyplot.subplots(1, 5, figsize=(11, 2.3), layout="constrained")
    for ax, (title, graph) in zip(axes, graphs.items(), strict=True):
        gnn.draw(graph, title=title, ax=ax)
    figure.savefig(FOLDER / "graphs.png", dpi=110)


if __name__ == "__main__":
    (FOLDER / "api.md").write_text(reference())
    (FOLDER / "moving.md").write_text(with_layer_table((FOLDER / "moving.md").read_text()))
    picture()
