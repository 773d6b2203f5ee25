"""Graphs with a class each, in the format of the TU Dortmund collection (Morris et al., 2020)."""

from pathlib import Path

import numpy
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from graphnn.data.graph_set import GraphSet
from graphnn.data.named.downloads import find_or_download
from graphnn.graph import Batch, Graph

URL = "https://www.chrsmrrs.com/graphkerneldatasets"
_PARTS = ("A", "graph_indicator", "graph_labels", "node_labels")
NAMES = {"mutag": (*_PARTS, "edge_labels"), "proteins": _PARTS}


def load(key: str, root: Path, download: bool) -> GraphSet:
    name = key.upper()
    files = [f"{name}_{part}.txt" for part in NAMES[key]]
    places = [root / "tu" / name, root / name, root / name / "raw", root]
    folder = find_or_download(files, places, f"{URL}/{name}.zip", _read, download)
    edges, owners, labels, *kinds = (_read(folder / file) for file in files)
    classes, y = labels.unique(return_inverse=True)
    x, *edge_attr = (one_hot(ids.unique(return_inverse=True)[1]).bool() for ids in kinds)
    try:
        graph = Batch(Graph(edges.T - 1, len(owners)), owners.unique_consecutive(False, True)[1])
        return GraphSet(graph, x, y, *edge_attr, class_names=[*map(str, classes.tolist())])
    except ValueError as error:
        raise ValueError(f"the files {name}_* in {folder} do not fit together: {error}") from error


def _read(path: Path) -> Tensor:
    try:
        numbers = numpy.loadtxt(path, numpy.int64, delimiter=",", encoding="utf-8-sig", ndmin=1)
    except ValueError as error:
        raise ValueError(f"{path} is damaged or is not a TU file: {error}") from error
    if not numbers.size:
        raise ValueError(f"{path} is empty")
    return torch.from_numpy(numbers)
