"""SD files and lists of SMILES, which RDKit reads in its own way, as rows of a table."""

import re
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path

from graphnn.data.molecules import as_smiles, featuriser
from graphnn.data.readers.files import naming, open_bytes
from graphnn.data.readers.tables import SAMPLE_ROWS, is_number
from graphnn.data.readers.text_tables import encoding_of

Record = tuple[int, dict[str, str]]
"""Its place in the file, and its cells by name."""

_SD_LINES_PER_ATOM = 3
_SMILES_AND_REST = re.compile(r"(\S+(?:[ \t]+\|[^|]*\|)?)[ \t]?(.*)", re.DOTALL)


def sd_records(path: Path, encoding: str | None) -> Iterator[Record]:
    """RDKit's own reader can skip the record after a broken one, so it gets one at a time."""
    lines, count = [], 1
    for line in _lines(path, encoding):
        lines.append(line)
        if line.startswith("$$$$"):
            yield count, _sd_record(lines)
            lines, count = [], count + 1
    if "".join(lines).strip():
        yield count, _sd_record(lines)


def smiles_records(path: Path, encoding: str | None) -> Iterator[Record] | None:
    """Lines of a SMILES, any CXSMILES block, and a name. None if the file is some other table."""
    numbered = enumerate(_lines(path, encoding), 1)
    rows = (
        (at, found[1], found[2])
        for at, line in numbered
        if line[0] != "#" and (found := _SMILES_AND_REST.fullmatch(line.strip()))
    )
    top = [*islice(rows, SAMPLE_ROWS)]
    has_header = bool(top) and top[0][1].casefold() == "smiles"
    num_valid = sum(featuriser().parse(smiles) is not None for _, smiles, _ in top[:9])
    has_other_header = any("smiles" in "".join(row[1:]).casefold() for row in top[:9])
    if not (has_header or (2 * num_valid >= len(top[:9]) > 0 and not has_other_header)):
        return None
    gap = "\t" if any("\t" in rest for *_, rest in top) else None
    cells = [rest.split(gap) for *_, rest in top]
    # Words that do not line up in columns are one name.
    is_even = len({len(row) for row in cells}) == 1
    are_apart = gap or is_even or all(is_number(cell) for row in cells for cell in row[1:])
    count = max(map(len, cells)) if are_apart else 1
    names = cells[0] if has_header else [f"column {at + 2}" for at in range(max(count, 1))]
    if has_header and len(names) > 1 and not gap and max(map(len, cells)) > len(names):
        return None
    return (
        (
            at,
            {
                "smiles": smiles.replace("\t", " "),
                **dict(zip(names, rest.split(gap, len(names) - 1), strict=False)),
            },
        )
        for at, smiles, rest in chain(top[has_header:], rows)
    )


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    with (
        naming(path, UnicodeError),
        TextIOWrapper(open_bytes(path), encoding or encoding_of(path)) as file,
    ):
        yield from file


def _sd_record(lines: list[str]) -> dict[str, str]:
    from rdkit import Chem, rdBase

    supplier, mol = Chem.SDMolSupplier(), None
    if len(lines) <= _SD_LINES_PER_ATOM * featuriser().MAX_ATOMS:
        with rdBase.BlockLogs():
            supplier.SetData("".join(lines))
            mol = next(supplier, None)
    properties = {} if mol is None else {name: mol.GetProp(name) for name in mol.GetPropNames()}
    return {"name": lines[0].strip(), **properties, "smiles": as_smiles(mol)}
