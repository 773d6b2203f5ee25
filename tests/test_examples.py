"""The examples, and the code in the documentation, run as they are written."""

import re

import pytest
from helpers import ROOT, run_python


def accuracies(output):
    return [float(number) for number in re.findall(r"test accuracy ([\d.]+)%", output)]


def test_demo():
    output = run_python(ROOT / "examples/demo.py")
    for graph in ("complete_bipartite(64", ".window((3, 3)", "chain(8)", "complete(8)", "Graph("):
        assert graph in output
    scores = accuracies(output)
    assert len(scores) == 5
    assert min(scores) > 85


def run_example(name, *arguments):
    return run_python(ROOT / "examples" / name, *arguments, OMP_NUM_THREADS="1")


def test_networks():
    output = run_example("networks.py", "--epochs", 4)
    assert len(accuracies(output)) == 3
    assert min(accuracies(output)) > 85
    after, before = map(float, re.search(r"error ([\d.]+), from ([\d.]+)", output).groups())
    assert after < before


def test_forces():
    errors = re.findall(r"force error ([\d.]+)", run_example("forces.py", "--epochs", 15))
    assert float(errors[-1]) < float(errors[0]) / 4


def test_sparsity(tmp_path):
    output = run_example("sparsity.py", "--seeds", 2, "--epochs", 1, "--plot", tmp_path / "a.png")
    errors = [float(number) for number in re.findall(r"removed: ([\d.]+)", output)]
    assert errors[0] < 15 < errors[-1]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("model", ["gcn", "gat", "sage"])
def test_citation(data_root, model):
    (score,) = accuracies(
        run_python(ROOT / "examples/citation.py", "--dataset", "cora", "--model", model)
    )
    assert score > 79


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/classic-layers.md",
        "docs/networks.md",
        "docs/own-layers.md",
    ],
)
def test_documentation(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
