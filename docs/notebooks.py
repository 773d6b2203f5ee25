"""Runs the notebooks, or those named, and keeps their outputs in the files with small pictures."""

import base64
import io
import sys
from pathlib import Path

import nbclient
import nbformat
from PIL import Image

FOLDER = Path(__file__).parent.parent / "examples/notebooks"
WIDEST, COLORS = 900, 64


def smaller(picture: str) -> str:
    """Both are PNG files in base 64."""
    image, file = Image.open(io.BytesIO(base64.b64decode(picture))).convert("RGB"), io.BytesIO()
    image.thumbnail((WIDEST, WIDEST), Image.Resampling.LANCZOS)
    image.quantize(COLORS, Image.Quantize.FASTOCTREE).save(file, "png", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def run(file: Path) -> None:
    notebook = nbformat.read(file, as_version=4)
    metadata = notebook.metadata.copy()
    nbclient.execute(notebook, cwd=FOLDER, record_timing=False, coalesce_streams=True)
    for cell in notebook.cells:
        if "outputs" in cell:  # warnings name this machine's folders
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for output in cell.get("outputs", ()):
            if "image/png" in output.get("data", ()):
                output.data["image/png"] = smaller(output.data["image/png"])
    notebook.metadata = metadata  # less this machine's versions
    nbformat.write(notebook, file)


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:] or sorted(FOLDER.glob("*.ipynb"))):
        run(file)
