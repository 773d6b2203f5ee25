"""The citation graphs Cora, CiteSeer and PubMed, with the split of Yang et al. (2016)."""

import os
import pickle
import tempfile
import warnings
from pathlib import Path
from typing import Any

from graphnn.data.graph_data import GraphData

URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
NAMES = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed"}
_PARTS = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
_TIMEOUT_SECONDS = 30


def load(name: str, root: str | os.PathLike[str] | None = None) -> GraphData:
    """A named data set: "cora", "citeseer" or "pubmed".

    The files are looked for in `root`, else in `$GRAPHNN_DATA`, else in `~/.cache/graphnn`:
    directly, under `planetoid/`, or in PyG's layout. Missing ones are downloaded.
    """
    key = name.lower()
    if key not in NAMES:
        raise ValueError(f"unknown data set {name!r}; choose from {', '.join(NAMES)}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "graphnn"
    base = Path(root or os.environ.get("GRAPHNN_DATA") or cache).expanduser()
    files = [f"ind.{key}.{part}" for part in _PARTS]
    candidates = [base / "planetoid", base, base / NAMES[key] / "raw", base / key / "raw"]
    folder = max(candidates, key=lambda place: sum((place / file).is_file() for file in files))
    missing = [file for file in files if not (folder / file).is_file()]
    if missing:
        _download(missing, folder)
    for file in files:
        _screen(folder / file)

    from torch_geometric.io import read_planetoid_data

    with warnings.catch_warnings(action="ignore"):  # the files name old NumPy and scipy modules
        try:
            return GraphData.from_pyg(read_planetoid_data(str(folder), key))
        except (IndexError, RuntimeError, ValueError) as error:
            raise ValueError(
                f"the files ind.{key}.* in {folder} do not fit together ({error}); delete them to download them again"
            ) from error


def _download(files: list[str], folder: Path) -> None:
    """Fetch all of `files` into `folder`, or none."""
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        contents = {}
        for file in files:
            with urlopen(f"{URL}/{file}", timeout=_TIMEOUT_SECONDS) as response:
                contents[file] = response.read()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            for file, content in contents.items():
                Path(staging, file).write_bytes(content)
                _screen(Path(staging, file))
            for file in files:
                Path(staging, file).replace(folder / file)
    except (OSError, HTTPException, ValueError) as error:
        raise OSError(
            f"could not download the data set ({error}). Get {', '.join(files)} from {URL} and "
            f"put them in {folder}, or name another folder with root= or GRAPHNN_DATA."
        ) from error


class _ArraysOnly(pickle.Unpickler):
    ALLOWED = frozenset({
        ("numpy", "dtype"), ("numpy", "ndarray"), ("numpy.core.multiarray", "_reconstruct"),
        ("numpy._core.multiarray", "_reconstruct"), ("scipy.sparse.csr", "csr_matrix"),
        ("scipy.sparse._csr", "csr_matrix"), ("collections", "defaultdict"),
        ("__builtin__", "list"), ("builtins", "list"),
    })  # fmt: skip

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module, name)


def _screen(path: Path) -> None:
    """Raise unless `path` holds only data: the files are pickles, which could run code."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if path.suffix == ".index":
                if min(int(line) for line in file.read().split()) < 0:
                    raise ValueError("it has a negative node id")
            else:
                content = _ArraysOnly(file, encoding="latin1").load()
                if hasattr(content, "check_format"):  # scipy trusts its indices
                    content.check_format(full_check=True)
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(f"{path} is damaged or is not a Planetoid file: {error}") from error
