"""The data sets that are loaded by name."""

import os
from pathlib import Path
from typing import Any

from graphnn.data.named import moleculenet, planetoid, tu

_SOURCES: dict[str, Any] = {
    name: source for source in (planetoid, moleculenet, tu) for name in source.NAMES
}


def load(name: str, root: str | os.PathLike[str] | None = None, download: bool = True) -> Any:
    """A named data set.

    - `GraphData`: "cora", "citeseer" and "pubmed".
    - `Molecules`: "esol", "freesolv", "lipophilicity", "bbbp", "tox21" and "qm9".
    - `GraphSet`: "mutag" and "proteins".

    The files are looked for in `root`, else in `$GRAPHNN_DATA`, else in `~/.cache/graphnn`:
    directly, under `planetoid/`, `moleculenet/` or `tu/`, or in PyG's layout. Missing ones are
    downloaded, or without `download` raise `FileNotFoundError`.
    """
    key = name.lower()
    if key not in _SOURCES:
        raise ValueError(f"unknown data set {name!r}; choose from {', '.join(_SOURCES)}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "graphnn"
    base = Path(root or os.environ.get("GRAPHNN_DATA") or cache).expanduser()
    return _SOURCES[key].load(key, base, download)
