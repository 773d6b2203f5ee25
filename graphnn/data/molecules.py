"""Molecules as graphs of atoms and bonds."""

import re
import warnings
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy
import torch
from torch import Tensor

from graphnn.data.descriptors import descriptors
from graphnn.data.graph_set import GraphBatch, GraphSet
from graphnn.data.row_keys import graph_keys
from graphnn.data.schema.bounds import Bounds
from graphnn.data.schema.cells import Dialect
from graphnn.data.schema.column import Column
from graphnn.data.schema.description import Schema
from graphnn.data.schema.sheet import Sheet, array_labels, in_order_of
from graphnn.data.schema.source import Source
from graphnn.data.schema.spelling import quoted
from graphnn.data.schema.targets import Labels
from graphnn.data.splits import FRACTIONS, Fractions, Split, group_split
from graphnn.graph import Batch, Graph, batch
from graphnn.runtime.extras import require_extra

if TYPE_CHECKING:
    import pandas

_PIECE = 1_024
_PARALLEL_FROM = 4 * _PIECE  # starting the workers takes as long as two pieces
_NAMED_IN_WARNING = 5
_DEUTERIUM = re.compile(r"\[[23]H]")


class Molecules(GraphSet):
    """A `GraphSet` made from SMILES or from RDKit molecules, with a row for each.

    One that cannot be read is named in a warning, and stays as a graph with no atoms.
    `y` is a column, a DataFrame, an array or a list, which is read as a file's columns are. Numbers
    are measurements, unless `classes` is true or they are positions among `class_names`.

    Attributes:
        smiles: the text of each molecule.
        is_valid: bool [rows].
        table: the cells of the file, indexed by line, for molecules that came from one.
        structures: the SMILES that were featurised, in which a salt may have become its parent.
        bounds: None, unless some labels were read as `>10` or the like. Then its `sides` [rows, T]
            are 1 for a lower bound, -1 for an upper one, and 0 for an exact label.
    """

    bounds: Bounds | None = None
    _conditions: Tensor | None = (
        None  # [rows, K], from further columns. They follow each atom's flags
    )
    frame_index: "pandas.Index | None" = None
    """That of the DataFrame that was read, in which the index of `table` gives positions."""
    _structures: list[str] | None = None
    _descriptors: Tensor | None = None

    def __init__(
        self,
        smiles: Iterable[Any],
        y: Any = None,
        *,
        target_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
        classes: bool | None = None,
        table: "pandas.DataFrame | None" = None,
        first_row: int = 0,
    ) -> None:
        labels = Labels([], None)
        if y is not None:
            labels = array_labels(
                in_order_of(smiles, y), target_names, class_names, classes, of_nodes=False
            )
        self.featurisation, self.table = featuriser().VERSION, table
        self.smiles = [*map(as_smiles, [smiles] if isinstance(smiles, str) else smiles)]
        graph, atoms, bonds = _featurise(self.smiles)
        super().__init__(
            graph,
            atoms,
            labels.y,
            bonds,
            target_names=labels.target_names,
            class_names=labels.class_names,
        )
        self.source = Source(Schema(tuple(labels.columns)))
        self.is_valid = graph.membership().in_degree() > 0
        self.bounds = bounds_of(labels)
        self._warn(first_row)

    @property
    def structures(self) -> list[str]:
        return self._structures or self.smiles

    @property
    def conditions(self) -> Tensor | None:
        """A copy of the further columns as numbers, [rows, K]."""
        return None if self._conditions is None else self._conditions.clone()

    @property
    def x(self) -> Tensor | None:
        return self._beside(super().x, self.graph, slice(None))

    @property
    def num_features(self) -> int:
        return super().num_features + (0 if self._conditions is None else self._conditions.shape[1])

    def batch(self, rows: Any) -> GraphBatch:
        found = super().batch(rows)
        return found._replace(x=self._beside(found.x, found.graph, found.rows))

    def _beside(self, flags: Any, graph: Batch, rows: Any) -> Tensor:
        if self._conditions is None:
            return flags
        return torch.cat([flags, self._conditions[rows][graph.graph_index].to(flags.dtype)], dim=1)

    def with_conditions(self, values: Tensor | None, columns: Sequence[Column]) -> Self:
        """A copy whose further inputs are `values` [rows, K], which the `columns` describe."""
        new = copy(self)
        new._conditions = values
        new.source = replace(self.source, schema=self.source.schema.with_role("feature", columns))
        return new

    def sheet(self) -> Sheet:
        """Its `table`, to be read by the rules for columns."""
        assert self.table is not None
        facts = self.table.attrs
        origin, dialect = facts.get("path", "the table"), facts.get("dialect", Dialect())
        return Sheet(self.table, [*self.table.columns], origin, dialect)

    def described(self) -> GraphSet:
        """Each molecule as one node, with its descriptors and then its further columns."""
        if self._descriptors is None:
            self._descriptors = descriptors(map(featuriser().parse, self.structures), len(self))
        parts = [self._descriptors.to(torch.get_default_dtype()), self._conditions]
        nodes = Batch(Graph([], len(self)), torch.ones(len(self)))
        return GraphSet(nodes, torch.cat([part for part in parts if part is not None], dim=1))

    @property
    def schema(self) -> Schema:
        return replace(
            super().schema,
            keeps_fragments=any(map(_has_fragments, self.smiles)),
            keeps_deuterium=any(map(_DEUTERIUM.search, self.smiles)),
        )

    def prepared(self, schema: Schema, warns: bool = True) -> Self:
        """Without the fragments and isotopes that `schema` does not keep, but with its `smiles`."""
        smiles = self.smiles
        if schema.keeps_deuterium is False:
            smiles = [_DEUTERIUM.sub("[H]", text) for text in smiles]
        if schema.keeps_fragments is False:
            parents = _parents(smiles)
            smiles = [parents[text].smiles if text in parents else text for text in smiles]
            guessed = [text for text, parent in parents.items() if parent.is_guessed]
            if guessed and warns:
                warnings.warn(
                    f"{len(guessed)} mixture(s), such as {quoted(min(guessed))}, count as their "
                    "largest molecule, because the training data had no mixtures",
                    stacklevel=2,
                )
        changed = [row for row, text in enumerate(smiles) if text != self.smiles[row]]
        if not changed:
            return self
        graph, atoms, bonds = _featurise([smiles[row] for row in changed])
        rows = numpy.arange(len(self))
        rows[changed] = len(self) + numpy.arange(len(changed))
        both = GraphSet(
            Batch(
                batch([self.graph, graph]),
                torch.cat([g.membership().in_degree() for g in (self.graph, graph)]),
            ),
            torch.cat([self.stored["x"], atoms]),
            edge_attr=torch.cat([self.stored["edge_attr"], bonds]),
        )[rows]
        prepared = copy(self)
        prepared._members, prepared.stored = both._members, both.stored
        prepared._structures, prepared._descriptors = smiles, None
        return prepared

    def random_split(self, fractions: Fractions = FRACTIONS, seed: int = 0) -> Split:
        """The valid rows, split at random. Repeats and salts of a molecule stay in one part."""
        return self._split(self.identities()[self.is_valid.numpy()].tolist(), fractions, seed)

    def scaffold_split(self, fractions: Fractions = FRACTIONS, seed: int = 0) -> Split:
        """The valid rows, split so that no Bemis-Murcko scaffold is in two parts."""
        return self._split(self.scaffolds(), fractions, seed)

    def identities(self) -> numpy.ndarray:
        """uint64 [rows], which is the same for each spelling and each salt of a molecule."""
        return graph_keys(self.prepared(Schema(keeps_fragments=False), warns=False))

    def scaffolds(self) -> list[str]:
        """The Bemis-Murcko scaffold of each valid row."""
        from rdkit import rdBase
        from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

        mols = map(featuriser().parse, compress(self.smiles, self.is_valid.tolist()))
        with rdBase.BlockLogs():
            return [MurckoScaffoldSmiles(mol=mol) for mol in mols]

    def _split(self, groups: list[Any], fractions: Fractions, seed: int) -> Split:
        rows = self.is_valid.nonzero().squeeze(1)
        train, val, test = group_split(groups, fractions, seed)
        return rows[train], rows[val], rows[test]

    def _subset(self, rows: numpy.ndarray) -> Self:
        part = super()._subset(rows)
        part.smiles, part.is_valid = [self.smiles[row] for row in rows], self.is_valid[rows]
        part.table = None if self.table is None else self.table.iloc[rows]
        part.bounds = self.bounds and self.bounds.of_rows(rows)
        part._structures = self._structures and [self._structures[row] for row in rows]
        part._conditions, part._descriptors = (
            None if values is None else values[rows]
            for values in (self._conditions, self._descriptors)
        )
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


def bounds_of(labels: Labels) -> Bounds | None:
    if labels.y is None or labels.sides is None:
        return None
    return Bounds(labels.y.detach().reshape(labels.sides.shape).to("cpu", copy=True), labels.sides)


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


def _parents(smiles: list[str]) -> dict[str, Any]:
    """Those of the molecules that have several fragments."""
    if not (salts := {text for text in smiles if _has_fragments(text)}):
        return {}
    from graphnn.data.parents import parent_of

    return {text: parent_of(text) for text in salts}


def _has_fragments(smiles: str) -> bool:
    from rdkit import Chem

    mol = featuriser().parse(smiles) if "." in smiles else None
    return mol is not None and len(Chem.GetMolFrags(mol)) > 1


def _featurise(smiles: list[str]) -> tuple[Batch, Tensor, Tensor]:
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
    graph = Batch(
        Graph(torch.from_numpy(joined), int(starts[-1])), torch.from_numpy(numpy.concatenate(sizes))
    )
    return graph, torch.from_numpy(numpy.vstack(atoms)), torch.from_numpy(numpy.vstack(bonds))
