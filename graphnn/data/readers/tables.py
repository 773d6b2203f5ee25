"""Delimited text: clevercsv finds the separator, pandas parses, and rows keep their lines."""

import csv
import gzip
import io
import json
import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import median_high
from typing import IO, TYPE_CHECKING, Any

import numpy

from graphnn.data.readers.cells import is_missing, is_number

if TYPE_CHECKING:
    import pandas

PathLike = str | os.PathLike[str]
Column = str | int
"""A name in any letter case, or a position."""

_SAMPLE_LINES, _SNIFFED_LINES, _TITLE_ROWS = 200, 30, 20
_COMMENT = re.compile(r"^[#%](?:[#% \t].*)?$", re.MULTILINE)
_PADDED_NUMBERS = (r"0\d(?<![\d.]0\d)(?<![eE][-+]0\d)", r"\+(?<![eE]\+)")


def open_bytes(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def suffix_of(path: Path) -> str:
    """The suffix in lower case, under any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def naming(path: Path, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a broken archive, or a parser's errors of these `kinds`, into one that names `path`."""
    faults: tuple[type[Exception], ...] = (EOFError, gzip.BadGzipFile, zlib.error, *kinds)
    try:
        yield
    except faults as error:
        raise ValueError(f"{path} cannot be read: {error}") from error


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


class Table:
    """The layout of a table, from its first lines.

    Args:
        is_header: says whether these folded cells are the header. Rows above it are a title.
        header: whether there is one, if `is_header` finds none. By default there is if text
            stands above numbers; `is_sure` is False if there are no numbers to go by.
        separator: by default a comma, semicolon, tab, bar or run of spaces.
        encoding: by default UTF-8, or what a byte-order mark says.
        decimal: "." or ",", for numbers that could be read either way.
    """

    def __init__(
        self, path: PathLike, is_header: Callable[[Sequence[str]], bool],
        header: bool | None = None,
        *, separator: str | None = None, encoding: str | None = None, decimal: str | None = None,
    ) -> None:  # fmt: skip
        self.path, self.decimal = Path(path).expanduser(), decimal
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
        with naming(self.path), open_bytes(self.path) as file:
            start = file.read(4)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise ValueError(f"{self.path} is a workbook or an archive; save it as CSV")
        self.encoding = encoding or json.detect_encoding(start)
        with self._text() as file:
            lines = _first_lines(file)
        self.separator = separator or _sniff(lines)
        rows = self._split(lines)
        body = [row for row in rows if not _COMMENT.match(lines[row[0]])]
        if not body:
            raise ValueError(f"{self.path} is empty")
        width = median_high(sum(map(bool, cells)) for *_, cells in body)
        named = None if header is False else _named_header(rows, body, width, is_header)
        self.is_sure = True
        top = named or self._unnamed_header(body, width, header)
        self.has_header = top is not None
        if top is None:
            first = next(row for row in body if not _is_title(row[2], width))
            self.skipped, names = first[0], []
        else:
            self.skipped, names = top[1], top[2]
        self.sample = [cells for start, _, cells in body if start >= self.skipped]
        self._fields = max(map(len, [names, *self.sample]))
        count = max(map(_used_width, [names] if names else self.sample))
        self.names = names[:count] or [f"column {at + 1}" for at in range(count)]

    def find(self, column: Column) -> int:
        """The position of `column`."""
        return find_column(self.names if self.has_header else len(self.names), column, self.path)

    def filled_columns(self) -> list[int]:
        """The positions of those that have a name or, in the first rows, a cell."""
        rows = [self.names] * self.has_header + self.sample
        return [at for at in range(len(self.names)) if any(any(row[at : at + 1]) for row in rows)]

    def error(self, line: int, cause: str) -> ValueError:
        return ValueError(f"{self.path}, line {line}: {cause}")

    def chunks(self, rows: int) -> Iterator["pandas.DataFrame"]:
        """All cells as text, `rows` rows at a time, indexed by line. Empty rows are left out."""
        with self._text(self.skipped) as file:
            yield from self._parse(file, object, rows)

    def read(self, text: Iterable[int], whole: Iterable[int] = ()) -> "pandas.DataFrame":
        """All rows but comments, with numbers parsed outside the columns `text`.

        The columns `whole` are integers if that loses nothing, and otherwise text.
        """
        with self._text(self.skipped) as file:
            content = file.read().rstrip()
        if "#" in content or "%" in content:
            content = _COMMENT.sub("", content).rstrip()
        text, whole, data = [*text], [*whole], content.encode()
        is_whole = all(
            c.isdecimal() for row in self.sample for at in whole for c in row[at : at + 1]
        )
        if whole and is_whole and not any(re.search(p, content) for p in _PADDED_NUMBERS):
            (frame,) = self._parse(io.BytesIO(data), dict.fromkeys(text, object), None)
            if all(frame[at].dtype == numpy.int64 for at in whole):
                return frame
        (frame,) = self._parse(io.BytesIO(data), dict.fromkeys(text + whole, object), None)
        return frame

    @contextmanager
    def _text(self, skipped: int = 0) -> Iterator[IO[str]]:
        try:
            with naming(self.path, csv.Error), _Text(open_bytes(self.path), self.encoding) as file:
                for _ in range(skipped):
                    file.readline()
                yield file
        except UnicodeError as error:
            with io.TextIOWrapper(open_bytes(self.path), self.encoding, "replace") as file:
                line = next((at for at, text in enumerate(file, 1) if "\ufffd" in text), 1)
            raise self.error(
                line,
                f"this is not {self.encoding} text; name its encoding, as in encoding='cp1252'",
            ) from error

    def _split(self, lines: list[str]) -> list[tuple[int, int, list[str]]]:
        """Each row that is not empty, with the range of lines that it takes."""
        if self.separator == " ":
            lines = [line.replace("\t", " ").strip() for line in lines]
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        rows, start = [], 0
        with naming(self.path, csv.Error):
            for cells in reader:
                if any(cells := [" ".join(cell.split()) for cell in cells]):
                    rows.append((start, reader.line_num, cells))
                start = reader.line_num
        return rows

    def _unnamed_header(self, body: list[Any], width: int, header: bool | None) -> Any:
        rows = [row for row in body if not _is_title(row[2], width)]
        lower = [cells for *_, cells in rows[len(rows) // 2 :]]
        columns = [[cell for cell in c if not is_missing(cell)] for c in zip(*lower, strict=False)]
        numeric = [at for at, cells in enumerate(columns) if cells and all(map(is_number, cells))]
        if header is False or not numeric:
            self.is_sure = header is not None
            return rows[0] if header else None

        def is_text(cells: list[str]) -> bool:
            above = [cells[at] for at in numeric if at < len(cells)]
            return not any(map(is_number, above)) and (not above or not all(map(is_missing, above)))

        lead = rows[: next(at for at, row in enumerate(rows) if not is_text(row[2]))]
        full = [row for row in lead if len(row[2]) == len(lower[-1])]
        if len(full) > 1 and self.separator != " " and header is None:
            raise self.error(
                full[1][0] + 1,
                "this row and one above have text where later rows have numbers, so the header "
                "is unclear; name the columns, or pass header=False",
            )
        return full[-1] if full else rows[0] if header else None

    def _parse(self, file: IO[Any], dtype: Any, rows: int | None) -> Iterator["pandas.DataFrame"]:
        import pandas

        line, count = self.skipped + 1, len(self.names)
        try:
            with warnings.catch_warnings(action="ignore"):
                # One spare column shows the rows that are too long, which pandas may cut short.
                frames = pandas.read_csv(
                    file, sep=r"\s+" if self.separator == " " else self.separator, header=None,
                    names=range(self._fields + 1), index_col=False, dtype=dtype, chunksize=rows,
                    keep_default_na=False, na_values=[""], skip_blank_lines=False,
                    skipinitialspace=True,
                )  # fmt: skip
            for frame in frames if rows else [frames]:
                breaks = _line_breaks(frame)
                if breaks is None:
                    frame.index = pandas.RangeIndex(line, line + len(frame))
                else:
                    frame.index = line + numpy.arange(len(frame)) + breaks.cumsum() - breaks
                line += len(frame) + (0 if breaks is None else int(breaks.sum()))
                beyond = _filled(frame.iloc[:, count:])
                if beyond.any():
                    raise self.error(
                        frame.index[beyond.argmax()],
                        f"this row has more than {count} cells; put a cell in quotes if it "
                        f"holds {self.separator!r}",
                    )
                frame = frame.iloc[:, :count].rename_axis("line")
                is_row = _filled(frame)
                yield frame if is_row.all() else frame[is_row]
        except pandas.errors.ParserError as error:
            cause = re.sub(
                r"(line|row) (\d+)",
                lambda found: f"line {int(found[2]) + self.skipped + (found[1] == 'row')}",
                re.sub(r"Expected \d+", f"Expected {count}", str(error).rpartition("error: ")[2]),
            )
            raise ValueError(f"{self.path}: {cause.strip()}") from error


class _Text(io.TextIOWrapper):
    """pandas would end a cell at a zero byte, without a word."""

    def read(self, size: int | None = -1) -> str:
        return _without_zeros(super().read(size))


def _without_zeros(text: str) -> str:
    if "\0" in text:
        raise csv.Error("it holds a zero byte, so it is damaged or is not text")
    return text


def find_column(names: Sequence[str] | int, column: Column, path: Path) -> int:
    """The position of `column` among `names`, or among that many columns with no names."""
    count = names if isinstance(names, int) else len(names)
    if not isinstance(column, str):
        if not -count <= column < count:
            raise ValueError(f"{path} has {count} column(s), so none is at position {column}")
        return column % count
    if isinstance(names, int):
        raise ValueError(f"{path} has no header that names {column!r}; give a position instead")
    found = [at for at, name in enumerate(names) if name == column]
    found = found or [at for at, name in enumerate(names) if folded(name) == folded(column)]
    if len(found) != 1:
        shown = ", ".join(map(repr, names[:30])) + ", ..." * (count > 30)
        raise ValueError(f"{path} has {len(found) or 'no'} columns named {column!r}, in: {shown}")
    return found[0]


def _first_lines(file: IO[str]) -> list[str]:
    lines, left = [], _SAMPLE_LINES
    while left and (line := file.readline()):
        lines.append(_without_zeros(line))
        left -= bool(line.strip()) and not _COMMENT.match(line)
    return lines


def _sniff(lines: list[str]) -> str:
    import clevercsv

    rows = (line for line in lines if line.strip() and not _COMMENT.match(line))
    longest = max(map(len, lines), default=0) + 1
    sample = "".join(islice(rows, max(min(_SNIFFED_LINES, 20_000 // longest), 3)))
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|", " "])
    return (dialect and dialect.delimiter) or "\t"


def _named_header(rows: list[Any], body: list[Any], width: int, is_header: Any) -> Any:
    """The first row that `is_header` accepts. It may be the comment right above the table."""
    above = [row for row in rows if row[0] < body[0][0]][-1:]
    comments = [(a, b, _uncommented(cells)) for a, b, cells in above]
    fitting = [row for row in comments if len(row[2]) == len(body[0][2])]
    for start, end, cells in body[:_TITLE_ROWS] + fitting:
        cells = _uncommented(cells) if len(cells[0]) > 1 else cells
        if not _is_title(cells, width) and is_header([*map(folded, cells)]):
            return start, end, cells
    return None


def _uncommented(cells: list[str]) -> list[str]:
    first = cells[0].lstrip("#% ")
    return [first, *cells[1:]] if first or not cells[0] else cells[1:]


def _is_title(cells: list[str], width: int) -> bool:
    return width > 1 and sum(map(bool, cells)) == 1 and not any(map(is_number, cells))


def _used_width(cells: list[str]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell), default=0)


def _filled(frame: "pandas.DataFrame") -> numpy.ndarray:
    """Which rows hold more than white space."""
    is_filled = numpy.zeros(len(frame), bool)
    for _, cells in frame.items():
        if is_filled.all():
            break
        rest = (
            (~is_filled & cells.notna().to_numpy()).nonzero()[0]
            if cells.dtype.kind == "O"
            else None
        )
        if rest is None:
            is_filled |= cells.notna().to_numpy()
        else:
            is_filled[rest] = [not str(cell).isspace() for cell in cells.to_numpy()[rest]]
    return is_filled


def _line_breaks(frame: "pandas.DataFrame") -> numpy.ndarray | None:
    """How many line breaks each row has inside quotes, if any has one."""
    texts = [cells.dropna() for _, cells in frame.items() if cells.dtype.kind == "O"]
    broken = [cells for cells in texts if "\n" in "".join(map(str, cells.to_numpy()))]
    counts = [c.astype(str).str.count("\n").reindex(frame.index, fill_value=0) for c in broken]
    return numpy.sum(counts, axis=0) if counts else None
