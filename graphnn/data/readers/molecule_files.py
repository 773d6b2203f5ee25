"""Molecules from tables of SMILES and from SD files."""

from collections.abc import Iterator, Sequence
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphnn.data.molecules import Molecules, as_smiles, featuriser
from graphnn.data.readers.cells import Cells, read_labels
from graphnn.data.readers.tables import (
    Column,
    PathLike,
    Table,
    find_column,
    folded,
    naming,
    open_bytes,
    suffix_of,
)

if TYPE_CHECKING:
    import pandas

CHUNK_ROWS = 8_192
_SD_SUFFIXES = (".sdf", ".sd", ".mol")
_SD_LINES_PER_ATOM = 3


def read_molecules(
    path: PathLike, smiles: Column | None = None, targets: Column | Sequence[Column] = (),
    *, classes: bool | None = None, **options: Any,
) -> Molecules:  # fmt: skip
    """A row for each molecule in a CSV, TSV, SMILES or SD file, which may be gzipped.

    Args:
        smiles: the column with the structures; by default the one with "smiles" in its name.
        targets: the columns, or SD properties, to predict. An empty cell is a missing label.
        classes: whether the one target holds classes. By default text does and numbers do not.
            A column of 0 and 1 is a yes or no label, of which there may be several.
        options: `separator`, `encoding` and `decimal`, for a file that leaves them unclear.
    """
    import pandas

    tables = [*molecule_tables(path, smiles, **options)]
    table = pandas.concat([table for table, _ in tables])
    table.attrs, structures = tables[0][0].attrs, tables[0][1]
    if table.empty:
        raise ValueError(f"{path} has no molecules")
    wanted = [targets] if isinstance(targets, str | int) else [] if targets is None else targets
    found = [find_column(list(table.columns), target, Path(path)) for target in wanted]
    decimal = options.get("decimal")
    columns = [Cells(table.iloc[:, at], table.columns[at], path, decimal) for at in found]
    y, target_names, class_names = read_labels(columns, classes, whole_are_classes=False)
    molecules = Molecules(
        table.iloc[:, structures],
        y,
        target_names=target_names,
        class_names=class_names,
        table=table,
    )
    if not molecules.is_valid.any():
        raise ValueError(f"{path}: nothing in {table.columns[structures]!r} is a valid molecule")
    return molecules


def molecule_tables(
    path: PathLike, smiles: Column | None = None, **options: Any
) -> Iterator[tuple["pandas.DataFrame", int]]:
    """The file's cells as text, a chunk at a time, with the position of the SMILES column."""
    file = Path(path).expanduser()
    if suffix_of(file) in _SD_SUFFIXES:
        chunks, structures = _sd_tables(file, options.get("encoding") or "utf-8"), 0
    else:
        table, structures = smiles_table(file, smiles, **options)
        chunks = (chunk.set_axis(table.names, axis=1) for chunk in table.chunks(CHUNK_ROWS))
    for chunk in chunks:
        chunk.attrs["path"] = str(file)
        yield chunk, structures


def smiles_table(path: Path, smiles: Column | None, **options: Any) -> tuple[Table, int]:
    """The table at `path`, and the position of its SMILES column."""
    parse = featuriser().parse
    from rdkit import rdBase

    def is_header(cells: Sequence[str]) -> bool:
        if isinstance(smiles, str):
            return folded(smiles) in cells
        return any("smiles" in cell for cell in cells)

    table = Table(path, is_header, **options)
    if not table.has_header and isinstance(smiles, str):  # to list the names that it has
        table = Table(path, is_header, True, **options)
    if smiles is None and table.has_header:
        named = [name for name in table.names if "smiles" in folded(name)]
        smiles = named[0] if len(named) == 1 else "smiles"
    structures = table.find(smiles or 0)
    if not table.has_header:
        with rdBase.BlockLogs():
            if parse("".join(table.sample[0][structures : structures + 1])) is None:
                raise table.error(
                    table.skipped + 1,
                    f"{table.sample[0]} has no 'smiles' and starts no list of molecules; "
                    "name the column with smiles=",
                )
        table.names[structures] = "smiles"
    return table, structures


def _sd_tables(path: Path, encoding: str) -> Iterator["pandas.DataFrame"]:
    import pandas

    records, done = _sd_records(path, encoding), 0
    while (chunk := [*islice(records, CHUNK_ROWS)]) or not done:
        numbers = pandas.RangeIndex(done + 1, done + 1 + len(chunk), name="record")
        names = dict.fromkeys(["smiles", "name", *(name for record in chunk for name in record)])
        yield pandas.DataFrame(chunk, numbers, [*names], dtype=object)
        done += CHUNK_ROWS


def _sd_records(path: Path, encoding: str) -> Iterator[dict[str, str]]:
    """RDKit's own reader can skip the record after a broken one, so it gets one at a time."""
    featuriser()
    lines: list[str] = []
    with naming(path, UnicodeError), open_bytes(path) as file:
        for line in TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding):
            lines.append(line)
            if line.startswith("$$$$"):
                yield _sd_record(lines)
                lines = []
    if "".join(lines).strip():
        yield _sd_record(lines)


def _sd_record(lines: list[str]) -> dict[str, str]:
    from rdkit import Chem, rdBase

    supplier, mol = Chem.SDMolSupplier(), None
    if len(lines) <= _SD_LINES_PER_ATOM * featuriser().MAX_ATOMS:
        with rdBase.BlockLogs():
            supplier.SetData("".join(lines))
            mol = next(supplier, None)
    properties = {} if mol is None else {name: mol.GetProp(name) for name in mol.GetPropNames()}
    return {"name": lines[0].strip(), **properties, "smiles": as_smiles(mol)}
