"""The parent of a salt or a solvate. This module needs RDKit."""

from functools import cache
from typing import Any, NamedTuple

from rdkit import Chem, rdBase
from rdkit.Chem.MolStandardize import rdMolStandardize
from rdkit.Chem.SaltRemover import SaltRemover

from graphnn.data.featuriser import parse


class Parent(NamedTuple):
    smiles: str
    is_guessed: bool
    """Whether another fragment was left that is no known counter-ion or solvent."""


def parent_of(smiles: str) -> Parent:
    """The largest fragment that is no counter-ion or solvent, without the charge of its salt."""
    with rdBase.BlockLogs():
        fragments = Chem.GetMolFrags(parse(smiles), asMols=True)
        ranked = sorted(((_rank(mol), mol) for mol in fragments), key=lambda pair: pair[0])
        (rank, parent), others = ranked[-1], ranked[:-1]
        if any(Chem.GetFormalCharge(mol) for _, mol in others):
            parent = rdMolStandardize.Uncharger().uncharge(parent)
    is_guessed = any(other[:2] == rank[:2] and other[-1] != rank[-1] for other, _ in others)
    return Parent(Chem.MolToSmiles(parent), is_guessed)


def _rank(fragment: Any) -> tuple[bool, bool, int, str]:
    """The highest is the parent. Size alone would choose the TFA in a small amine's salt."""
    salts, additives = _removers()
    neutral = rdMolStandardize.Uncharger().uncharge(fragment)
    is_salt = not salts.StripMol(neutral).GetNumAtoms()
    is_additive = not additives.remove(neutral).GetNumAtoms()
    return not is_salt, not is_additive, fragment.GetNumHeavyAtoms(), Chem.MolToSmiles(fragment)


@cache
def _removers() -> tuple[Any, Any]:
    """RDKit's short list of counter-ions, and its long one, which also has solvents."""
    return SaltRemover(), rdMolStandardize.FragmentRemover(leave_last=False)
