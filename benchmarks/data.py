"""Getting data in and predictions out, against PyG, networkx and Chemprop."""

import os
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import networkx
import pandas
import torch
from rdkit import Chem
from torch_geometric.loader import DataLoader
from torch_geometric.utils import from_smiles

import graphnn as gnn
from benchmarks.molecules import run, train
from benchmarks.timing import race, report, run_jobs, seconds

PREDICT = "import sys, graphnn as gnn; gnn.write_predictions(gnn.load(sys.argv[1]), *sys.argv[2:])"


def many_smiles(count: int) -> list[str]:
    """Lipophilicity's molecules, each spelled in many ways."""
    mols = [*map(Chem.MolFromSmiles, gnn.data.load("lipophilicity").smiles)]
    spellings = [Chem.MolToRandomSmilesVect(mol, -(-count // len(mols)), 1) for mol in mols]
    return [smiles for row in zip(*spellings, strict=True) for smiles in row][:count]


def featurising() -> None:
    smiles, threads = many_smiles(8_400), torch.get_num_threads()
    for count, workers in ((100, threads), (8_400, 1), (8_400, threads)):
        torch.set_num_threads(workers)
        steps = {
            "graphnn": partial(gnn.data.Molecules, smiles[:count]),
            "pyg": lambda count=count: [*map(from_smiles, smiles[:count])],
        }
        report(f"{count:,} molecules, {workers} thread(s)", race(steps, rounds=2))


def batching() -> None:
    mols = gnn.data.load("lipophilicity")
    graphs = [from_smiles(smiles) for smiles in mols.smiles]
    for size in (8, 64, 512):
        loaders = {
            "graphnn": gnn.data.GraphLoader(mols, size, True),
            "pyg": DataLoader(graphs, size, True),
        }
        steps = {
            name: partial(lambda each: sum(1 for _ in each), each) for name, each in loaders.items()
        }
        report(f"an epoch in batches of {size}", race(steps))


def edge_list() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for edges in (1_000_000, 10_000_000):
            file = Path(folder, "edges.txt")
            pairs = pandas.DataFrame(torch.randint(edges // 10, (edges, 2)).numpy() * 7)
            pairs.to_csv(file, sep="\t", header=["# From", "To"], index=False)
            theirs = partial(
                networkx.read_edgelist,
                file,
                nodetype=int,
                create_using=networkx.DiGraph,
                data=False,
            )
            tracemalloc.start()
            gnn.data.read_graph(file)
            peak = tracemalloc.get_traced_memory()[1] / edges
            tracemalloc.stop()
            times = {
                "graphnn": seconds(partial(gnn.data.read_graph, file)),
                "networkx": seconds(theirs),
            }
            report(f"{edges:,} edges, {peak:.0f} B each", {k: 1e3 * s for k, s in times.items()})


def prediction() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, smiles = Path(name), pandas.DataFrame({"smiles": many_smiles(100_000)})
        for who in ("graphnn", "chemprop"):
            train(who, "freesolv", "random", 0, folder)
        source, target = folder / "in.csv", folder / "out.csv"
        ours = (sys.executable, "-c", PREDICT, folder / "model.safetensors", source, target)
        theirs = (os.environ["CHEMPROP"], "predict", "--model-paths", folder / "model_0/best.pt")
        for count, who in ((20_000, "graphnn"), (100_000, "graphnn"), (100_000, "chemprop")):
            smiles[:count].to_csv(source, index=False)
            taken, peak = (
                run(*ours) if who == "graphnn" else run(*theirs, "-i", source, "-o", target)
            )
            print(f"{who}, {count:,} SMILES: {taken:.1f} s, {peak:.0f} MiB", flush=True)


if __name__ == "__main__":
    run_jobs(__doc__, featurising, batching, edge_list, prediction)
