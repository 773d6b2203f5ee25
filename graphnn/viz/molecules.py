"""A molecule's graph, at the coordinates that a chemist would give it."""

from typing import Any

import numpy
from matplotlib.axes import Axes

from graphnn.data.molecules import as_smiles, featuriser
from graphnn.viz.graphs import Lines, as_array, dots, node_colors, shortened, write_on_dot

MAX_ATOMS = 500
_COLORS = {"C": "#e0e0e0", "N": "#9ecae1", "O": "#fc9272", "S": "#fee391", "P": "#fdae6b"}
_OTHER = "#a1d99b"


def molecule(
    ax: Axes, structure: Any, colors: Any = None, fill: Any = None, lines: Lines | None = None
) -> str:
    """Returns its SMILES. Atoms keep the order that they have in `structure`."""
    parse = featuriser().parse
    from rdkit import Chem
    from rdkit.Chem.rdDepictor import Compute2DCoords

    smiles = as_smiles(structure)
    mol = parse(smiles) if isinstance(structure, str) else Chem.Mol(structure)
    if mol is None or not 0 < mol.GetNumAtoms() <= MAX_ATOMS:
        raise ValueError(f"{smiles[:80]!r} is not a molecule of 1 to {MAX_ATOMS} atoms")
    Chem.KekulizeIfPossible(mol)
    points = mol.GetConformer(Compute2DCoords(mol)).GetPositions()[:, :2]
    for bond in mol.GetBonds():
        ends = points[[bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()]]
        across = (ends[1] - ends[0])[::-1] * [0.11, -0.11]
        strokes = max(int(bond.GetBondTypeAsDouble()), 1)
        color, width = (
            ("#555555", 1.2) if lines is None else (each[bond.GetIdx()] for each in lines)
        )
        for shift in numpy.arange(strokes) - (strokes - 1) / 2:
            ax.plot(*(ends + shift * across).T, color=color, linewidth=width, zorder=1)
    atoms = [*mol.GetAtoms()]
    if fill is None:
        fill = [_COLORS.get(atom.GetSymbol(), _OTHER) for atom in atoms]
    if colors is not None:
        if len(colors) != len(atoms):
            raise ValueError(f"colors has {len(colors)} rows, for {len(atoms)} atoms")
        fill = node_colors(ax, as_array(colors))
    size = numpy.clip(
        48 * ax.bbox.width / ax.figure.dpi / (numpy.ptp(points, axis=0).max() + 4), 4, 18
    )
    dots(ax, points, fill, size)
    for atom, point, color in zip(atoms, points, fill, strict=True):
        charge = atom.GetFormalCharge()
        sign = f"{charge:+d}".replace("1", "") if charge else ""
        write_on_dot(ax, point, atom.GetSymbol() + sign, color, 1.3 * size)
    ax.update_datalim([points.min(0) - 1, points.max(0) + 1])
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    return shortened(smiles, 50)
