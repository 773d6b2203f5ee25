"""The examples, and the code in the documentation, run as they are written."""

import re
import runpy

import networkx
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
    error, spread = map(float, re.search(r"RMSE ([\d.]+), .* by ([\d.]+)", output).groups())
    assert error < 0.7 * spread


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


def test_molecules(data_root, tmp_path):
    output = run_example("molecules.py", tmp_path / "a.png", "--epochs", 4)
    assert float(re.search(r"test: rmse ([\d.]+)", output)[1]) < 1.3
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_links(tmp_path):
    groups = networkx.planted_partition_graph(20, 25, 0.3, 0.001, seed=0)
    networkx.write_edgelist(groups, tmp_path / "edges.txt", data=False)
    output = run_example("links.py", tmp_path / "edges.txt", "--epochs", 2)
    assert float(re.search(r"test ROC-AUC ([\d.]+)", output)[1]) > 0.85


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("*/*.md")))
    if page.parent.name[0] != "."
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_documentation(page, tmp_path, monkeypatch):
    """Its links lead somewhere, and its code runs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    for target, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


def test_the_table_of_pygs_layers_is_current():
    page = (ROOT / "docs/moving.md").read_text()
    with_table = runpy.run_path(str(ROOT / "docs/build.py"))["with_layer_table"]
    assert with_table(page) == page, "run make docs"


def test_the_api_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs/build.py"))["reference"]()
    # Signatures that come from torch change with its version.
    ours, current = (
        re.sub(r"```.*?```", "", text, flags=re.DOTALL)
        for text in ((ROOT / "docs/api.md").read_text(), written)
    )
    assert ours == current, "run make docs"
