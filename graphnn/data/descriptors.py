"""RDKit's descriptors of whole molecules: those that are quick to find.

Saved models depend on their order.
"""

from collections.abc import Iterable

import numpy
import torch
from torch import Tensor

_PROPERTIES = (
    *("amw", "lipinskiHBA", "lipinskiHBD", "NumRotatableBonds", "NumHBD", "NumHBA"),
    *("NumHeavyAtoms", "NumAtoms", "NumHeteroatoms", "NumAmideBonds", "FractionCSP3"),
    *("NumRings", "NumAromaticRings", "NumAliphaticRings", "NumSaturatedRings"),
    *("NumHeterocycles", "NumAromaticHeterocycles", "NumSpiroAtoms", "NumBridgeheadAtoms"),
    *("labuteASA", "tpsa", "CrippenClogP", "CrippenMR", "chi0v", "chi1v", "chi0n", "chi1n"),
    *("hallKierAlpha", "kappa1"),
)
_SURFACES = {"SlogP_VSA_": 12, "SMR_VSA_": 10, "PEOE_VSA_": 14}
"""A molecule's surface in so many bins of its atoms' lipophilicity, refractivity and charge."""

COUNT = len(_PROPERTIES) + sum(_SURFACES.values())


def descriptors(mols: Iterable[object], count: int) -> Tensor:
    """[count, COUNT], as asinh of each, which tames their long tails. None gets zeros."""
    from rdkit import rdBase
    from rdkit.Chem import rdMolDescriptors

    properties = rdMolDescriptors.Properties([*_PROPERTIES])
    surfaces = [getattr(rdMolDescriptors, name) for name in _SURFACES]
    found = numpy.zeros((count, COUNT))
    with rdBase.BlockLogs():
        for row, mol in enumerate(mols):
            if mol is not None:
                bins = (area for surface in surfaces for area in surface(mol))
                found[row] = [*properties.ComputeProperties(mol), *bins]
    return torch.from_numpy(numpy.arcsinh(numpy.nan_to_num(found) / 2)).float()
