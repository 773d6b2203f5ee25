"""The parent of a salt or a solvate. This module needs RDKit."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

from rdkit import Chem, rdBase
from rdkit.Chem.MolStandardize import rdMolStandardize
from rdkit.Chem.SaltRemover import SaltRemover

from graphnn.data.featuriser import parse

_OTHER_COUNTER_IONS = {
    Chem.CanonSmiles(smiles)
    for smiles in (
        "OS(=O)(=O)c1ccccc1",  # besylate
        "OS(=O)(=O)c1ccc2ccccc2c1",  # napsylate
        "OS(=O)(=O)CC12CCC(CC1=O)C2(C)C",  # camsylate
        "OS(=O)(=O)C(F)(F)F",  # triflate
        "OS(=O)(=O)CC",  # esylate
        "OC(=O)c1cc2ccccc2c(Cc2c(O)c(C(O)=O)cc3ccccc23)c1O",  # pamoate
        "OC(=O)c1ccccc1",  # benzoate
        "OC(=O)C(O)c1ccccc1",  # mandelate
        "OC(=O)CC(O)C(O)=O",  # malate
        "OC(=O)CCCCC(O)=O",  # adipate
        "OC(=O)CCC(O)=O",  # succinate
        "OC(=O)CC(O)(CC(O)=O)C(O)=O",  # citrate
        "OC(=O)C(C)O",  # lactate
        "OC(=O)C(O)C(O)C(O)C(O)CO",  # gluconate
        "Oc1c([N+](=O)[O-])cc([N+](=O)[O-])cc1[N+](=O)[O-]",  # picrate
        "CCN(CC)CC",  # triethylamine
        "NC(CO)(CO)CO",  # tromethamine
        "CNCC(O)C(O)C(O)C(O)CO",  # meglumine
        "C[N+](C)(C)CCO",  # choline
    )
}


class Parent(NamedTuple):
    smiles: str
    is_guessed: bool
    """Whether another fragment was left that is no known counter-ion or solvent."""


@lru_cache(maxsize=4096)  # a fit asks for its split and for its record of rows
def parent_of(smiles: str) -> Parent:
    """The largest fragment that is no counter-ion or solvent, without the charge of its salt."""
    with rdBase.BlockLogs():
        fragments = Chem.GetMolFrags(parse(smiles), asMols=True)
        ranked = sorted(((_rank(mol), mol) for mol in fragments), key=lambda pair: pair[0])
        (rank, parent), others = ranked[-1], ranked[:-1]
        if any(Chem.GetFormalCharge(mol) for _, mol in others):
            parent = rdMolStandardize.Uncharger().uncharge(parent)
    # Taking the charge off a metal's complex can leave a molecule that is not valid.
    found = next(filter(parse, map(Chem.MolToSmiles, (parent, ranked[-1][1]))), smiles)
    is_guessed = any(
        other[:2] == rank[:2] and other[2] > 1 and other[-1] != rank[-1] for other, _ in others
    )
    return Parent(found, is_guessed)


def _rank(fragment: Any) -> tuple[bool, bool, int, str]:
    """The highest is the parent. Size alone would choose the TFA in a small amine's salt."""
    salts, additives = _removers()
    neutral = rdMolStandardize.Uncharger().uncharge(fragment)
    is_listed = Chem.MolToSmiles(neutral, isomericSmiles=False) in _OTHER_COUNTER_IONS
    is_salt = is_listed or not salts.StripMol(neutral).GetNumAtoms()
    is_additive = not additives.remove(neutral).GetNumAtoms()
    return not is_salt, not is_additive, fragment.GetNumHeavyAtoms(), Chem.MolToSmiles(fragment)


@cache
def _removers() -> tuple[Any, Any]:
    """RDKit's short list of counter-ions, and its long one, which also has solvents."""
    return SaltRemover(), rdMolStandardize.FragmentRemover(leave_last=False)
