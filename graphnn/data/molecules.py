"""Molecules as graphs of atoms and bonds."""

import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy
import torch
from torch import Tensor

from graphnn.data.graph_set import GraphSet
from graphnn.data.splits import FRACTIONS, Fractions, Split, group_split
from graphnn.graph import Batch, Graph
from graphnn.runtime.extras import require_extra

if TYPE_CHECKING:
    import pandas

_PIECE = 1_024
_PARALLEL_FROM = 4 * _PIECE  # starting the workers takes as long as two pieces
_NAMED_IN_WARNING = 5


class Molecules(GraphSet):
    """A `GraphSet` made from SMILES or from RDKit molecules, with a row for each.

    One that cannot be read is named in a warning, and stays as a graph with no atoms.

    Attributes:
        smiles: the text of each molecule.
        is_valid: bool [rows].
        table: the cells of the file, indexed by line, for molecules that came from one.
    """

    def __init__(
        self, smiles: Iterable[Any], y: Any = None,
        *, target_names: Sequence[str] | None = None, class_names: Sequence[str] | None = None,
        table: "pandas.DataFrame | None" = None, first_row: int = 0,
    ) -> None:  # fmt: skip
        self.featurisation = featuriser().VERSION
        self.smiles = [*map(as_smiles, [smiles] if isinstance(smiles, str) else smiles)]
        self.table = table
        sizes, atoms, edges, bonds = map(torch.from_numpy, _featurise(self.smiles))
        super().__init__(
            Batch(Graph(edges, len(atoms)), sizes), atoms, _as_labels(y), bonds,
            target_names=target_names, class_names=class_names,
        )  # fmt: skip
        self.is_valid = sizes > 0
        self._warn(first_row)

    def random_split(self, fractions: Fractions = FRACTIONS, seed: int = 0) -> Split:
        """The valid rows, split at random. Repeats of a molecule stay in one part."""
        return self._split(False, fractions, seed)

    def scaffold_split(self, fractions: Fractions = FRACTIONS, seed: int = 0) -> Split:
        """The valid rows, split so that no Bemis-Murcko scaffold is in two parts."""
        return self._split(True, fractions, seed)

    def _split(self, by_scaffold: bool, fractions: Fractions, seed: int) -> Split:
        from rdkit import Chem, rdBase
        from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

        rows = self.is_valid.nonzero().squeeze(1)
        mols = map(featuriser().parse, (self.smiles[row] for row in rows.tolist()))
        with rdBase.BlockLogs():
            groups = [
                MurckoScaffoldSmiles(mol=mol) if by_scaffold else Chem.MolToSmiles(mol)
                for mol in mols
            ]
        train, val, test = (rows[part] for part in group_split(groups, fractions, seed))
        return train, val, test

    def _subset(self, rows: numpy.ndarray) -> Self:
        part = super()._subset(rows)
        part.smiles, part.is_valid = [self.smiles[row] for row in rows], self.is_valid[rows]
        part.table = None if self.table is None else self.table.iloc[rows]
        return part

    def _warn(self, first_row: int) -> None:
        bad = (~self.is_valid).nonzero().squeeze(1).tolist()
        if not bad:
            return
        if self.table is None:
            unit, places = "row", range(first_row, first_row + len(self))
        else:
            unit, places = self.table.index.name, self.table.index
        named = [
            f"{self.smiles[at][:80]!r} ({unit} {places[at]})" for at in bad[:_NAMED_IN_WARNING]
        ]
        file = "" if self.table is None else f"{self.table.attrs.get('path')}: "
        warnings.warn(
            f"{file}{len(bad)} molecule(s) are not valid, or have over {featuriser().MAX_ATOMS:,} "
            f"atoms: {', '.join(named)}{', ...' * (len(bad) > len(named))}. They keep their rows, "
            "are not trained on, and are predicted as NaN.",
            stacklevel=4,
        )


def featuriser() -> Any:
    """The module that needs RDKit."""
    require_extra("rdkit", "molecules")
    from graphnn.data import featuriser

    return featuriser


def as_smiles(molecule: Any) -> str:
    from rdkit import Chem

    if isinstance(molecule, str):
        return molecule.strip()
    if isinstance(molecule, Chem.Mol):
        is_small = molecule.GetNumAtoms() <= featuriser().MAX_ATOMS
        return Chem.MolToSmiles(molecule) if is_small else ""
    if molecule is None or repr(molecule) in ("nan", "<NA>"):
        return ""
    raise TypeError(f"a molecule is SMILES text or an RDKit Mol, not {type(molecule).__name__}")


def _as_labels(y: Any) -> Tensor | None:
    if y is None or isinstance(y, Tensor):
        return y
    labels = torch.from_numpy(numpy.array(y))
    return labels.to(torch.get_default_dtype()) if labels.is_floating_point() else labels


def _featurise(smiles: list[str]) -> Iterable[numpy.ndarray]:
    """RDKit holds Python's lock, so a long list goes to as many processes as torch has threads."""
    module, workers = featuriser(), torch.get_num_threads()
    pieces = [smiles[start : start + _PIECE] for start in range(0, len(smiles) or 1, _PIECE)]
    if len(smiles) < _PARALLEL_FROM or workers == 1:
        parts = [*map(module.featurise, pieces)]
    else:
        import cloudpickle
        import joblib

        cloudpickle.register_pickle_by_value(module)
        parts = joblib.Parallel(workers, batch_size=1)(
            map(joblib.delayed(module.featurise), pieces)
        )
    sizes, atoms, edges, bonds = zip(*parts, strict=True)
    starts = numpy.cumsum([0, *map(len, atoms)])
    joined = numpy.hstack([ids + start for ids, start in zip(edges, starts, strict=False)])
    return numpy.concatenate(sizes), numpy.vstack(atoms), joined, numpy.vstack(bonds)
