"""Each notebook runs from top to bottom, with no data set at hand, and draws its pictures."""

import pytest
from helpers import ROOT

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
FOLDER = ROOT / "examples/notebooks"


def count_pictures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return sum("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.parametrize("name", sorted(file.name for file in FOLDER.glob("*.ipynb")))
def test_notebook(name, tmp_path, monkeypatch):
    settings = {"GRAPHNN_DATA": tmp_path, "PYTHONPATH": ROOT, "OMP_NUM_THREADS": 1}
    for variable, value in settings.items():
        monkeypatch.setenv(variable, str(value))
    notebook = nbformat.read(FOLDER / name, as_version=4)
    assert count_pictures(notebook) >= 3, "run `python -m docs.notebooks` on it"
    assert (FOLDER / name).stat().st_size < 400_000
    nbclient.execute(notebook, cwd=FOLDER, timeout=600)
    assert count_pictures(notebook) >= 3
    assert "## Exercises" in notebook.cells[-1].source
    assert not [*tmp_path.iterdir()]
