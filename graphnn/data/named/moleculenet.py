"""Molecules with measured or computed properties, as collected by Wu et al. (2018)."""

from pathlib import Path

from graphnn.data.molecules import Molecules
from graphnn.data.named.downloads import find_or_download
from graphnn.data.readers.molecule_files import read_molecules, smiles_table

URL = "https://deepchemdata.s3-us-west-1.amazonaws.com/datasets"
_TOX21 = [
    *("NR-AR", "NR-AR-LBD", "NR-AhR", "NR-Aromatase", "NR-ER", "NR-ER-LBD", "NR-PPAR-gamma"),
    *("SR-ARE", "SR-ATAD5", "SR-HSE", "SR-MMP", "SR-p53"),
]
_QM9 = ["mu", "alpha", "homo", "lumo", "gap", "r2", "zpve", "cv", "u0", "u298", "h298", "g298"]
NAMES = {
    "esol": ("delaney-processed.csv", ["measured log solubility in mols per litre"]),
    "freesolv": ("SAMPL.csv", ["expt"]),
    "lipophilicity": ("Lipophilicity.csv", ["exp"]),
    "bbbp": ("BBBP.csv", ["p_np"]),
    "tox21": ("tox21.csv.gz", _TOX21),
    "qm9": ("qm9.csv", _QM9),
}


def load(key: str, root: Path, download: bool) -> Molecules:
    file, targets = NAMES[key]
    places = [root / "moleculenet", root, root / key.replace("lipophilicity", "lipo") / "raw"]
    folder = find_or_download(
        [file], places, URL, lambda path: smiles_table(path, "smiles"), download
    )
    return read_molecules(folder / file, "smiles", targets)
