"""A DataFrame, a Parquet file, a workbook or text, as a `Table`."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphnn.data.readers.files import naming, open_bytes
from graphnn.data.readers.tables import SAMPLE_ROWS, HeaderTest, Row, Table
from graphnn.data.readers.text_tables import TextTable, filled_rows
from graphnn.data.schema.cells import Dialect
from graphnn.data.schema.spelling import listed

if TYPE_CHECKING:
    import pandas


def open_table(
    source: Any,
    is_header: HeaderTest,
    header: bool | None = None,
    *,
    separator: str | None = None,
    encoding: str | None = None,
    **options: Any,
) -> Table:
    """`is_header` knows the header by its cells. If none fits, `header` says if there is one."""
    import pandas

    dialect, path = given_dialect(**options), path_of(source)
    if isinstance(source, pandas.DataFrame):
        return FrameTable(source, "the DataFrame", dialect)
    if path is None:
        raise TypeError(f"a table is a path or a pandas DataFrame, not {type(source).__name__}")
    with naming(path), open_bytes(path) as file:
        start = file.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise ValueError(f"{path} is an old or a locked workbook; save it as xlsx or CSV")
    if start not in (b"PAR1", b"PK\x03\x04"):
        return TextTable(path, is_header, header, dialect, separator, encoding)
    with naming(path, Exception), open_bytes(path) as file:
        content = BytesIO(file.read())
        found = pandas.read_parquet(content) if start == b"PAR1" else _worksheets(content)
    if start == b"PAR1":
        return FrameTable(found, str(path), dialect)
    return _fitting_worksheet(found, str(path), is_header, header, dialect)


def path_of(source: Any) -> Path | None:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


def given_dialect(
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: Sequence[Any] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
) -> Dialect:
    """From a reader's options. The last two are for cutting a file into cells, not for this."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    marks = [missing] if isinstance(missing, str | int | float) else missing
    words = None if marks is None else tuple(str(mark).strip().casefold() for mark in marks)
    given = {"decimal": decimal, "dayfirst": dayfirst}
    return Dialect(decimal, dayfirst, words, tuple(k for k, v in given.items() if v is not None))


class FrameTable(Table):
    """Cells that have types of their own. An index with a name is a column."""

    def __init__(self, frame: "pandas.DataFrame", origin: str, dialect: Dialect) -> None:
        super().__init__(origin, dialect)
        is_named = any(name is not None and name not in frame for name in frame.index.names)
        self.index = frame.index
        frame = frame.reset_index(drop=not is_named, allow_duplicates=True)
        self.has_header = [*frame.columns] != [*range(frame.shape[1])]
        self.names = [str(name) if self.has_header else f"column {name + 1}" for name in frame]
        self.frame = frame.set_axis(range(frame.shape[1]), axis=1).rename_axis("row").copy()
        self.sample = _text_rows(self.frame[:SAMPLE_ROWS])

    def chunks(self, rows: int) -> Iterator["pandas.DataFrame"]:
        return (self.frame.iloc[at : at + rows] for at in range(0, len(self.frame) or 1, rows))

    def read(self, text: Iterable[int], whole: Iterable[int] = ()) -> "pandas.DataFrame":
        is_row = filled_rows(self.frame)
        frame, whole = self.frame if is_row.all() else self.frame[is_row], [*whole]
        is_whole = all(frame[at].dtype.kind == "i" and not frame[at].hasnans for at in whole)
        frame = frame.copy(deep=False)
        for at in [*text] if is_whole else [*text, *whole]:
            frame[at] = frame[at].astype(object).map(str, na_action="ignore").astype(object)
        return frame


class Worksheet(FrameTable):
    def __init__(
        self,
        cells: "pandas.DataFrame",
        origin: str,
        is_header: HeaderTest,
        header: bool | None,
        dialect: Dialect,
    ) -> None:
        Table.__init__(self, origin, dialect)
        top = zip(cells.index, _text_rows(cells[:SAMPLE_ROWS]), strict=False)
        self._lay_out([Row(at - 1, at, row) for at, row in top], [], is_header, header)
        self.frame = cells.loc[self.skipped + 1 :, : len(self.names) - 1].infer_objects()


def _worksheets(content: BytesIO) -> dict[str, "pandas.DataFrame"]:
    """The rows that are not empty, by their numbers. pandas would fill in all the others."""
    import openpyxl
    import pandas

    sheets = {}
    with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
        for sheet in openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            numbered = enumerate(sheet.iter_rows(values_only=True), 1)
            rows = {at: row for at, row in numbered if row.count(None) < len(row)}
            if rows and sheet.sheet_state == "visible":
                sheets[sheet.title] = pandas.DataFrame([*rows.values()], [*rows], dtype=object)
    return sheets


def _fitting_worksheet(
    sheets: dict[str, "pandas.DataFrame"], origin: str, is_header: HeaderTest, *layout: Any
) -> Table:
    if not sheets:
        raise ValueError(f"{origin} is empty")
    fitting = [n for n, cells in sheets.items() if any(map(is_header, _text_rows(cells[:20])))]
    if len(names := fitting or [*sheets]) > 1:
        raise ValueError(
            f"{origin} has the sheets {listed(names)}; pass one as "
            "pandas.read_excel(path, sheet_name=...)"
        )
    return Worksheet(sheets[names[0]].rename_axis("row"), origin, is_header, *layout)


def _text_rows(frame: "pandas.DataFrame") -> list[list[str]]:
    cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    return [
        [" ".join(str(c).split()) if not getattr(c, "ndim", 0) else "[]" for c in row]
        for row in cells
    ]
