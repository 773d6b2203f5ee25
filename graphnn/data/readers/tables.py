"""A table of any format: where its header is, and how its rows are asked for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median_high
from typing import TYPE_CHECKING, Any, NamedTuple

from graphnn.data.schema.cells import Dialect
from graphnn.data.schema.sheet import ColumnName, Sheet, find_column
from graphnn.data.schema.spelling import EMPTY, number

if TYPE_CHECKING:
    import pandas

HeaderTest = Callable[[Sequence[str]], Any]
SAMPLE_ROWS, _TITLE_ROWS = 200, 20


class Row(NamedTuple):
    """It takes the lines from `start` up to `end`, counted from 0."""

    start: int
    end: int
    cells: list[str]


class Table(ABC):
    """The layout of a table, from its first rows.

    Attributes:
        sample: those rows, as text.
        skipped: how many lines stand above them.
        index: a DataFrame's own.
        is_sure: False if nothing says whether the first row is a header.
    """

    unit = "row"
    index: "pandas.Index | None" = None
    names: list[str]
    sample: list[list[str]]
    has_header, is_sure, skipped = True, True, 0

    def __init__(self, origin: str, dialect: Dialect) -> None:
        self.origin, self.dialect = origin, dialect

    @abstractmethod
    def chunks(self, rows: int) -> Iterator["pandas.DataFrame"]:
        """The cells as they are written, `rows` rows at a time, indexed by their place."""

    @abstractmethod
    def read(self, text: Iterable[int], whole: Iterable[int] = ()) -> "pandas.DataFrame":
        """All rows. The columns `text` are text, as are those of `whole` that are not integers."""

    def sheet(self, frame: "pandas.DataFrame") -> Sheet:
        return Sheet(frame, self.names, self.origin, self.dialect)

    def find(self, column: ColumnName) -> int:
        return find_column(self.names if self.has_header else len(self.names), column, self.origin)

    def first_cells(self, at: int) -> list[str]:
        """Those of the sample that are not empty."""
        return [row[at] for row in self.sample if at < len(row) and row[at]]

    def filled_columns(self) -> list[int]:
        """The positions of those that have a name or, in the first rows, a cell."""
        names = enumerate(self.names)
        return [at for at, name in names if (name and self.has_header) or self.first_cells(at)]

    def error(self, place: int, cause: str) -> ValueError:
        return ValueError(f"{self.origin}, {self.unit} {place}: {cause}")

    def _lay_out(
        self, body: list[Row], comments: list[Row], is_header: HeaderTest, header: bool | None
    ) -> None:
        """The header is the first row that `is_header` accepts, or else text above numbers."""
        if not body:
            raise ValueError(f"{self.origin} is empty")
        width = median_high(sum(map(bool, row.cells)) for row in body)
        rows = [row for row in body if not _is_title(row.cells, width)]
        named = (row for row in rows[:_TITLE_ROWS] + comments if is_header(row.cells))
        top = None if header is False else next(named, None) or self._unnamed_header(rows, header)
        self.has_header, self.skipped = top is not None, top.end if top else rows[0].start
        self.sample = [row.cells for row in body if row.start >= self.skipped]
        count = max(map(_used_width, [top.cells] if top else self.sample))
        self.names = top.cells[:count] if top else [f"column {at + 1}" for at in range(count)]

    def _unnamed_header(self, rows: list[Row], header: bool | None) -> Row | None:
        labels = rows[0].cells
        if (
            len(labels) > 2
            and labels == ["", *map(str, range(len(labels) - 1))]
            and rows[-1].cells[0]
        ):
            return rows[0]  # as pandas writes a frame whose columns have no names
        lower = [row.cells for row in rows[len(rows) // 2 :]]
        columns = [
            [c for c in cells if c.casefold() not in EMPTY] for cells in zip(*lower, strict=False)
        ]
        numeric = [
            at for at, cells in enumerate(columns) if cells and all(map(is_number, set(cells)))
        ]
        if not numeric:
            self.is_sure = header is not None
            return rows[0] if header else None

        def is_text(cells: list[str]) -> bool:
            above = [cells[at].casefold() for at in numeric if at < len(cells)]
            return not any(map(is_number, above)) and (not above or not EMPTY.issuperset(above))

        lead = rows[: next(at for at, row in enumerate(rows) if not is_text(row.cells))]
        full = [row for row in lead if len(row.cells) == len(lower[-1])]
        if len(full) > 1 and header is None and getattr(self, "separator", None) != " ":
            raise self.error(
                full[1].start + 1,
                "this row and one above have text where later rows have numbers, so the header "
                "is unclear; name the columns, or pass header=False",
            )
        return full[-1] if full else rows[0] if header else None


def is_number(cell: str) -> bool:
    return (found := number(cell)) is not None and not found.unit


def _is_title(cells: list[str], width: int) -> bool:
    return width > 1 and sum(map(bool, cells)) == 1 and not any(map(is_number, cells))


def _used_width(cells: list[str]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell), default=0)
