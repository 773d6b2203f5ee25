"""Molecules from tables of SMILES and from SD files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from graphnn.data.molecules import Molecules, bounds_of, featuriser
from graphnn.data.readers.files import suffix_of
from graphnn.data.readers.formats import given_dialect, open_table, path_of
from graphnn.data.readers.molecule_formats import Record, sd_records, smiles_records
from graphnn.data.readers.tables import Table
from graphnn.data.schema.cells import Dialect
from graphnn.data.schema.sheet import ColumnName, Sheet, as_list
from graphnn.data.schema.spelling import listed, name_key

if TYPE_CHECKING:
    import pandas

CHUNK_ROWS = 8_192
_IS_SMILES_NAME = re.compile(r"(?!.*(scaffold|murcko|fragment)).*smiles").match
_SD_SUFFIXES = (".sdf", ".sd", ".mol")
_SMILES_SUFFIXES = (".smi", ".smiles", ".cxsmiles", ".ism", ".can")


class MoleculeTable(NamedTuple):
    chunks: Iterator["pandas.DataFrame"]
    structures: int
    """The position of the SMILES."""
    origin: str
    dialect: Dialect


def read_molecules(
    path: Any,
    smiles: ColumnName | None = None,
    targets: ColumnName | Sequence[ColumnName] = (),
    *,
    features: ColumnName | Sequence[ColumnName] = (),
    types: Mapping[ColumnName, str] | None = None,
    classes: bool | None = None,
    split: ColumnName | None = None,
    **options: Any,
) -> Molecules:
    """A row for each molecule in a DataFrame, or in a CSV, Parquet, xlsx, SMILES or SD file.

    Args:
        smiles: the column with the structures; by default the one with "smiles" in its name.
        targets: the columns, or SD properties, to predict. An empty cell is a missing label,
            and one such as `>10` is a bound.
        features: further columns to learn from, such as pH or a solvent. Every atom gets them.
        types: for some of those, "number", "flag", "category", "date" or "vector".
        classes: whether the one target holds classes. By default words do and numbers do not.
            A column of 0 and 1 is a yes or no label, of which there may be several.
        split: the column that says "train", "val" or "test"; by default any that does.
        options: `separator`, `encoding` and `decimal`, for a file that leaves them unclear, and
            `missing`, a list of further cells that mean "no value".
    """
    import pandas

    chunks, structures, origin, dialect = molecule_table(path, smiles, **options)
    table = pandas.concat([*chunks])
    if table.empty:
        raise ValueError(f"{origin} has no molecules")
    sheet = Sheet(table, [*table.columns], origin, dialect)
    sheet.take(structures, "structure")
    labels = sheet.take_targets(as_list(targets), classes, of_nodes=False)
    masks = sheet.take_split(split, as_list(features))
    if structures in map(sheet.find, as_list(features)):
        raise ValueError(f"{sheet.names[structures]!r} holds the molecules, and is no feature")
    conditions = sheet.take_conditions(as_list(features), types or {})
    molecules = molecules_in(table, structures, origin, path, dialect).with_conditions(
        conditions, ()
    )
    if not molecules.is_valid.any():
        raise ValueError(f"{origin}: nothing in {table.columns[structures]!r} is a valid molecule")
    molecules.y, molecules.class_names = labels.y, labels.class_names
    molecules.target_names, molecules.bounds = labels.target_names, bounds_of(labels)
    molecules.source = molecules.source.described(columns=sheet.columns())
    molecules.frame_index = path.index if isinstance(path, pandas.DataFrame) else None
    vars(molecules).update(masks)
    return molecules


def molecules_in(
    table: "pandas.DataFrame", structures: int, origin: str, source: Any, dialect: Dialect
) -> Molecules:
    table.attrs |= {"path": origin, "dialect": dialect}
    molecules = Molecules(table.iloc[:, structures], table=table)
    if file := path_of(source):
        molecules.source = replace(molecules.source, paths=(file.resolve(),))
    return molecules


def molecule_table(
    source: Any, smiles: ColumnName | None = None, usual: str | None = None, **options: Any
) -> MoleculeTable:
    """The cells, a chunk at a time. A column called `usual` holds the SMILES, if there is one."""
    featuriser()  # its error comes before any about the file
    file, records, encoding = path_of(source), None, options.get("encoding")
    if file and suffix_of(file) in _SD_SUFFIXES:
        records, unit, names = sd_records(file, encoding), "record", ["smiles", "name"]
    elif file and suffix_of(file) in _SMILES_SUFFIXES and "separator" not in options:
        records, unit, names = smiles_records(file, encoding), "line", ["smiles"]
    if records is not None and (
        unit == "record" or smiles in (None, 0) or name_key(str(smiles)) == "smiles"
    ):
        dialect = given_dialect(**options)
        return MoleculeTable(_frames(records, unit, names), 0, str(file), dialect)
    table, structures = smiles_table(source, smiles, usual, **options)
    chunks = (chunk.set_axis(table.names, axis=1) for chunk in table.chunks(CHUNK_ROWS))
    return MoleculeTable(chunks, structures, table.origin, table.dialect)


def smiles_table(
    source: Any, smiles: ColumnName | None, usual: str | None = None, **options: Any
) -> tuple[Table, int]:
    """The table, and the position of its SMILES column."""
    wanted = name_key(smiles if isinstance(smiles, str) else usual or "smiles")

    def fitting(cells: Sequence[str]) -> list[str]:
        named = [cell for cell in cells if name_key(cell) == wanted]
        return (
            named
            if named or isinstance(smiles, str)
            else [c for c in cells if _IS_SMILES_NAME(name_key(c))]
        )

    table = open_table(source, fitting, **options)
    if not table.has_header and isinstance(smiles, str):  # to list the names that it has
        table = open_table(source, fitting, True, **options)
    if smiles is None and table.has_header:
        smiles = named[0] if len(named := fitting(table.names)) == 1 else "smiles"
    structures = table.find(smiles or 0)
    if not table.has_header:
        if table.sample and not featuriser().parse("".join(table.sample[0][structures:][:1])):
            raise table.error(
                table.skipped + 1,
                f"{listed(table.sample[0])} has no 'smiles' and starts no list of molecules; "
                "name the column with smiles=",
            )
        table.names[structures] = "smiles"
    return table, structures


def _frames(
    records: Iterator[Record], unit: str, first_names: list[str]
) -> Iterator["pandas.DataFrame"]:
    import pandas

    is_first = True
    while (chunk := dict(islice(records, CHUNK_ROWS))) or is_first:
        names = dict.fromkeys([*first_names, *(name for row in chunk.values() for name in row)])
        places = pandas.Index([*chunk], name=unit)
        yield pandas.DataFrame([*chunk.values()], places, [*names], dtype=object)
        is_first = False
