"""The citation graphs Cora, CiteSeer and PubMed, with the split of Yang et al. (2016)."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy
import torch

from graphnn.data.graph_data import GraphData
from graphnn.data.named.downloads import find_or_download
from graphnn.graph import Graph

URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
NAMES = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed"}
_PARTS = ("tx", "allx", "y", "ty", "ally", "graph", "test.index")
_VALIDATION_NODES = 500


def load(key: str, root: Path, download: bool) -> GraphData:
    files = [f"ind.{key}.{part}" for part in _PARTS]
    places = [root / "planetoid", root, root / NAMES[key] / "raw", root / key / "raw"]
    folder = find_or_download(files, places, URL, _read, download)
    parts = [_read(folder / file) for file in files]
    try:
        return _assemble(*parts)
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"the files ind.{key}.* in {folder} do not fit together ({error}); "
            "delete them to download them again"
        ) from error


def _assemble(
    test_x: Any, other_x: Any, train_y: Any, test_y: Any, other_y: Any,
    links: dict[int, list[int]], test_ids: list[int],
) -> GraphData:  # fmt: skip
    """The other nodes come first, training and then validation nodes leading."""
    others, test = other_x.shape[0], torch.tensor(test_ids)
    if not len(set(test_ids)) == len(test_ids) == test_x.shape[0] == len(test_y):
        raise ValueError(f"{test_x.shape[0]} test nodes need as many different ids")
    if others != len(other_y) or min(test_ids) < others or max(test_ids) >= len(links):
        raise ValueError("the test ids must lie between the other nodes and the end of the graph")
    # CiteSeer's test ids have gaps: those nodes have no features and are in no split.
    ids = torch.arange(len(links))
    described = torch.cat([ids[:others], test])
    x = torch.zeros(len(ids), other_x.shape[1])
    x[described] = torch.tensor(numpy.vstack([other_x.toarray(), test_x.toarray()]), dtype=x.dtype)
    y = torch.zeros_like(ids)
    y[described] = torch.tensor(numpy.vstack([other_y, test_y]).argmax(1))
    pairs = {(target, source) for source in links for target in links[source] if source != target}
    is_train = ids < len(train_y)
    return GraphData(
        Graph(torch.tensor(sorted(pairs)).T.flip(0), len(ids)),
        x,
        y,
        train_mask=is_train,
        val_mask=~is_train & (ids < len(train_y) + _VALIDATION_NODES),
        test_mask=torch.isin(ids, test),
    )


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


def _read(path: Path) -> Any:
    """The data in one file. They are pickles, which PyG's reader would allow to run code."""
    try:
        if path.suffix == ".index":
            return numpy.loadtxt(path, dtype=numpy.int64, encoding="utf-8-sig", ndmin=1).tolist()
        # The files name old NumPy and scipy modules.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            content = _ArraysOnly(file, encoding="latin1").load()
        if hasattr(content, "check_format"):  # scipy trusts its indices
            content.check_format(full_check=True)
        return content
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(f"{path} is damaged or is not a Planetoid file: {error}") from error
