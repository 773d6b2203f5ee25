"""SMILES to atom and bond flags.

Worker processes get this module by value, so that they never import torch: it may use NumPy
and RDKit alone. Saved models depend on every flag, so a change needs a new `VERSION`.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy
from numpy import ndarray
from rdkit import Chem, rdBase
from rdkit.Chem import rdCIPLabeler

VERSION = "molecule-1"
MAX_ATOMS = 5_000
"""RDKit recurses once per atom, and would overflow the stack some way past this."""

_ELEMENTS = (6, 7, 8, 9, 15, 16, 17, 35, 53, 5, 14, 34)
_PERIOD_ENDS = (2, 10, 18, 36, 54, 86)
_CENTRES = {"R": 1, "S": 2, "r": 3, "s": 4}
_SIDES = {"E": 1, "Z": 2, "e": 1, "z": 2}
_LARGE_RING = 8
_CIP_STEPS = 1_250_000  # about a second, going by RDKit's documentation
_HAS_STEREO_OR_HYDROGEN = re.compile(r"[@/\\|]|\[\d*(H(?![a-z])|#1(?!\d))").search


class Flags(NamedTuple):
    """Molecules one after another. One that could not be read has no atoms."""

    sizes: ndarray  # [molecules]
    atoms: ndarray  # bool [atoms, F]
    edges: ndarray  # [2, 2 * bonds]
    bonds: ndarray  # bool [2 * bonds, D]


def parse(smiles: str) -> Any:
    """RDKit's molecule, or None. Text after a space is an error, unless it is CXSMILES."""
    with rdBase.BlockLogs():
        return _parse(smiles, _parser(is_quick=False))


def featurise(texts: Sequence[str]) -> Flags:
    """Calls into RDKit cost more than all the rest, so each gives as much as it can."""
    full, quick = _parser(is_quick=False), _parser(is_quick=True)
    steps = Chem.SANITIZE_ALL ^ Chem.SANITIZE_SETCONJUGATION ^ Chem.SANITIZE_SETHYBRIDIZATION
    sizes, elements, hydrogens, charges = [], [], [], []  # type: ignore[var-annotated]
    entries, orders, rings, centres, sides = [], [], [], [], []
    start = 0
    with rdBase.BlockLogs():
        for text in texts:
            is_plain = not _HAS_STEREO_OR_HYDROGEN(text)
            mol = _parse(text, quick if is_plain else full)
            if mol is None or (is_plain and Chem.SanitizeMol(mol, steps, True)):
                sizes.append(0)
                continue
            atoms = [*map(mol.GetAtomWithIdx, range(mol.GetNumAtoms()))]
            elements += map(Chem.Atom.GetAtomicNum, atoms)
            hydrogens += map(Chem.Atom.GetTotalNumHs, atoms)
            charges += map(Chem.Atom.GetFormalCharge, atoms)
            matrix = Chem.GetAdjacencyMatrix(mol, True).ravel()
            entries.append((matrix != 0).nonzero()[0])
            orders.append(matrix[entries[-1]])
            rings += [(start, ring) for ring in mol.GetRingInfo().AtomRings()]
            if not is_plain and _label_stereo(mol):
                centres += [(start + at, code) for at, code in _codes(atoms, _CENTRES)]
                sides += [(start + i, start + j, code) for i, j, code in _double_bonds(mol, text)]
            sizes.append(len(atoms))
            start += len(atoms)
    counts = _integers(sizes)
    bonds = _Bonds(counts[counts > 0], entries, orders)
    ring_sizes = bonds.smallest_rings(rings)
    atom_columns = (*map(_integers, (elements, hydrogens, charges)), _integers(centres, 2))
    return Flags(
        counts,
        _atom_flags(*atom_columns, bonds, ring_sizes),  # type: ignore[call-arg, arg-type]
        bonds.edges,
        _bond_flags(bonds, ring_sizes, _integers(sides, 3)),
    )


def _parser(is_quick: bool) -> Any:
    """The quick one skips the passes for stereochemistry and hydrogens, and leaves sanitising."""
    options = Chem.SmilesParserParams()
    options.parseName, options.sanitize, options.removeHs = False, not is_quick, not is_quick
    return options


def _parse(text: str, options: Any) -> Any:
    # RDKit would drop other scripts' letters at either end, and all that follows a line break.
    if not (text and text.isascii() and text.isprintable()):
        return None
    if len(text) > MAX_ATOMS and len(re.findall(r"\[[^][]*]|[A-Zbcnops*]", text)) > MAX_ATOMS:
        return None
    mol = Chem.MolFromSmiles(text, options)
    return mol if mol is not None and mol.GetNumAtoms() else None


def _label_stereo(mol: Any) -> bool:
    """CIP labels belong to the molecule, unlike RDKit's chiral tags, which follow the spelling."""
    try:
        rdCIPLabeler.AssignCIPLabels(mol, maxRecursiveIterations=_CIP_STEPS)
    except RuntimeError:  # a cage too symmetric to label counts as having no stereochemistry
        return False
    return True


def _codes(parts: Iterable[Any], codes: dict[str, int]) -> list[tuple[int, int]]:
    labelled = [part for part in parts if part.HasProp("_CIPCode")]
    return [(part.GetIdx(), codes.get(part.GetProp("_CIPCode"), 0)) for part in labelled]


def _double_bonds(mol: Any, text: str) -> list[tuple[int, int, int]]:
    if not ("/" in text or "\\" in text or "|" in text):
        return []
    bonds = [*map(mol.GetBondWithIdx, range(mol.GetNumBonds()))]
    return [
        (bonds[at].GetBeginAtomIdx(), bonds[at].GetEndAtomIdx(), code)
        for at, code in _codes(bonds, _SIDES)
    ]


class _Bonds:
    """Each bond in both directions, sorted, from the non-zeros of the adjacency matrices."""

    def __init__(self, sizes: ndarray, entries: list[ndarray], orders: list[ndarray]) -> None:
        self.num_atoms, lengths = int(sizes.sum()), _integers([*map(len, entries)])
        flat = numpy.concatenate([_integers([]), *entries])
        i, j = numpy.divmod(flat, sizes.repeat(lengths)) + (sizes.cumsum() - sizes).repeat(lengths)
        # A dative bond has an order at one end only. Its other direction keeps an order of 0.
        keys = numpy.sort(numpy.append(i * self.num_atoms + j, j * self.num_atoms + i))
        self._keys = keys[numpy.diff(keys, prepend=-1) != 0]  # numpy.unique hashes, and is slower
        self.edges = numpy.stack(numpy.divmod(self._keys, max(self.num_atoms, 1)))
        self.orders = self.filled(i, j, numpy.concatenate([[], *orders]), both_ways=False)

    def filled(self, i: ndarray, j: ndarray, values: ndarray, both_ways: bool = True) -> ndarray:
        """A number per edge: the largest of `values` given for it, else 0."""
        out = numpy.zeros(len(self._keys), values.dtype)
        for source, target in ((i, j), (j, i))[: 1 + both_ways]:
            keys = source * self.num_atoms + target
            places = self._keys.searchsorted(keys)
            is_bond = numpy.append(self._keys, -1)[places] == keys
            numpy.maximum.at(out, places[is_bond], values[is_bond])
        return out

    def smallest_rings(self, rings: list[tuple[int, tuple[int, ...]]]) -> ndarray:
        """Per edge: 0 outside rings, 1 in a large ring, and up to 6 in a ring of three."""
        lengths = _integers([len(ring) for _, ring in rings])
        starts = _integers([start for start, _ in rings]).repeat(lengths)
        atoms = _integers([*chain.from_iterable(ring for _, ring in rings)]) + starts
        following = _integers([*chain.from_iterable(r[1:] + r[:1] for _, r in rings)]) + starts
        tightness = _LARGE_RING + 1 - lengths.clip(3, _LARGE_RING)
        return self.filled(atoms, following, tightness.repeat(lengths))

    def per_atom(self, is_counted: ndarray) -> ndarray:
        return numpy.bincount(self.edges[0][is_counted], minlength=self.num_atoms)


def _atom_flags(
    elements: ndarray, hydrogens: ndarray, charges: ndarray, centres: ndarray,
    bonds: _Bonds, rings: ndarray,
) -> ndarray:  # fmt: skip
    table = Chem.GetPeriodicTable()
    common = numpy.zeros(119, numpy.int64)
    common[[*_ELEMENTS]] = range(1, len(_ELEMENTS) + 1)
    outer = _integers([*map(table.GetNOuterElecs, range(119))])
    ring, centre = numpy.zeros((2, len(elements)), numpy.int64)
    numpy.maximum.at(ring, bonds.edges[0], rings)
    centre[centres[:, 0]] = centres[:, 1]
    return _one_hot(
        (common[elements], len(_ELEMENTS)),
        (numpy.searchsorted(_PERIOD_ENDS, elements), 5),
        (outer[elements], 9),
        (bonds.per_atom(bonds.orders >= 0), 6),
        (hydrogens + 1, 5),
        (charges, 3),
        (-charges, 2),
        (bonds.per_atom(bonds.orders == 1.5) > 0, 1),
        (bonds.per_atom(bonds.orders == 2), 2),
        (bonds.per_atom(bonds.orders >= 3), 1),
        (ring, 6),
        (bonds.per_atom(rings > 0) > 2, 1),
        (centre, 4),
    )


def _bond_flags(bonds: _Bonds, rings: ndarray, sides: ndarray) -> ndarray:
    is_unsaturated = bonds.per_atom(bonds.orders > 1) > 0
    return _one_hot(
        (numpy.searchsorted((0, 1, 1.5, 2), bonds.orders), 4),
        (is_unsaturated[bonds.edges].all(0), 1),
        (rings > 0, 1),
        (bonds.filled(*sides.T), 2),
    )


def _one_hot(*groups: tuple[ndarray, int]) -> ndarray:
    """For each `(values, n)`, the flags `values == 1` up to `values >= n`."""
    return numpy.concatenate(
        [numpy.eye(n + 1, dtype=bool)[:, 1:].take(v, axis=0, mode="clip") for v, n in groups], 1
    )


def _integers(values: Sequence[Any], width: int | None = None) -> ndarray:
    array = numpy.array(values, numpy.int64)
    return array if width is None else array.reshape(-1, width)
