"""Delimited text: clevercsv finds the separator, pandas parses, and rows keep their lines."""

import csv
import io
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy

from graphnn.data.readers.files import naming, open_bytes
from graphnn.data.readers.tables import SAMPLE_ROWS, HeaderTest, Row, Table
from graphnn.data.schema.cells import Dialect

if TYPE_CHECKING:
    import pandas

_SNIFFED_LINES, _USUAL_LINE = 30, 300
COMMENT = re.compile(r"^(?:[#%](?:[#% \t].*)?|```\w*)$", re.MULTILINE)
_PADDED_NUMBERS = (r"0\d(?<![\d.]0\d)(?<![eE][-+]0\d)", r"\+(?<![eE]\+)")
_MAY_GROUP_THOUSANDS = re.compile(r"\.\d{3}(?!\d)").search
_HAS_DECIMAL_POINT = re.compile(r"^-?(0?\.\d+|[\d,]+\.(\d\d?|\d{4,}))$", re.MULTILINE).search
_HAS_DECIMAL_COMMA = re.compile(r"^-?[\d. ]*\d,\d+[^\d.,\n]*$", re.MULTILINE).search


class TextTable(Table):
    unit = "line"

    def __init__(
        self,
        path: Path,
        is_header: HeaderTest,
        header: bool | None,
        dialect: Dialect,
        separator: str | None,
        encoding: str | None,
    ) -> None:
        super().__init__(str(path), dialect)
        self.path, self.encoding = path, encoding or encoding_of(path)
        with self._text() as file:
            lines = _first_lines(file)
        self.separator = separator or _sniff(lines)
        self.dialect = replace(dialect, is_comma_separated=self.separator == ",")
        rows = self._split(lines)
        body = [row for row in rows if not COMMENT.match(lines[row.start])]
        self.comments = "".join(lines[: body[0].start]) if body else ""
        # The header may be the comment right above the table.
        above = [_uncommented(row) for row in rows if body and row.start < body[0].start][-1:]
        comments = [row for row in above if len(row.cells) == len(body[0].cells)]
        if body and len(body[0].cells[0]) > 1 and is_header(_uncommented(body[0]).cells):
            body[0] = _uncommented(body[0])
        self._lay_out(body, comments, is_header, header)
        self._fields = max(len(row.cells) for row in rows if row.end >= self.skipped)

    def chunks(self, rows: int) -> Iterator["pandas.DataFrame"]:
        with self._text(self.skipped) as file:
            yield from self._parse(file, object, rows)

    def read(self, text: Iterable[int], whole: Iterable[int] = ()) -> "pandas.DataFrame":
        with self._text(self.skipped) as file:
            content = file.read().rstrip()
        if any(sign in content for sign in "#%`"):
            content = COMMENT.sub("", content).rstrip()
        text, whole, data = [*text], [*whole], content.encode()
        if "." in content and not self._has_decimal_points() and _MAY_GROUP_THOUSANDS(content):
            text += set(range(len(self.names))) - set(whole)  # pandas would make 1.2 of 1.200
        has_quotes = '"' in content
        is_whole = all(cell.isdecimal() for at in whole for cell in self.first_cells(at))
        if whole and is_whole and not any(re.search(p, content) for p in _PADDED_NUMBERS):
            (frame,) = self._parse(io.BytesIO(data), dict.fromkeys(text, object), None, has_quotes)
            if all(frame[at].dtype == numpy.int64 for at in whole):
                return frame
        (frame,) = self._parse(
            io.BytesIO(data), dict.fromkeys(text + whole, object), None, has_quotes
        )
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

    def _has_decimal_points(self) -> bool:
        cells = "\n".join(cell for row in self.sample for cell in row)
        is_ruled_out = self.dialect.decimal == "," or _HAS_DECIMAL_COMMA(cells)
        return bool(_HAS_DECIMAL_POINT(cells) and not is_ruled_out)

    def _split(self, lines: list[str]) -> list[Row]:
        """The rows that are not empty."""
        if self.separator == " ":
            lines = [line.replace("\t", " ").strip() for line in lines]
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        rows, start = [], 0
        with naming(self.path, csv.Error):
            for cells in reader:
                if any(cells := [" ".join(cell.split()) for cell in cells]):
                    rows.append(Row(start, reader.line_num, cells))
                start = reader.line_num
        return rows

    def _parse(
        self, file: IO[Any], dtype: Any, rows: int | None, has_quotes: bool = True
    ) -> Iterator["pandas.DataFrame"]:
        import pandas

        line, count = self.skipped + 1, len(self.names)
        try:
            with warnings.catch_warnings(action="ignore"):
                # One spare column shows the rows that are too long, which pandas may cut short.
                frames = pandas.read_csv(
                    file,
                    sep=r"\s+" if self.separator == " " else self.separator,
                    header=None,
                    names=range(self._fields + 1),
                    index_col=False,
                    dtype=dtype,
                    chunksize=rows,
                    keep_default_na=False,
                    na_values=[""],
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
            for frame in frames if rows else [frames]:
                breaks = _line_breaks(frame) if has_quotes else None
                if breaks is None:
                    frame.index = pandas.RangeIndex(line, line + len(frame))
                else:
                    frame.index = line + numpy.arange(len(frame)) + breaks.cumsum() - breaks
                line += len(frame) + (0 if breaks is None else int(breaks.sum()))
                beyond = filled_rows(frame.iloc[:, count:])
                if beyond.any():
                    raise self.error(
                        frame.index[beyond.argmax()],
                        f"this row has more than {count} cells; put a cell in quotes if it "
                        f"holds {self.separator!r}",
                    )
                frame = frame.iloc[:, :count].rename_axis("line")
                is_row = filled_rows(frame)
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


def encoding_of(path: Path) -> str:
    """UTF-8, or what a byte-order mark says."""
    with naming(path), open_bytes(path) as file:
        return json.detect_encoding(file.read(4))


def _first_lines(file: IO[str]) -> list[str]:
    """Fewer of them if they are long."""
    lines, left = [], float(SAMPLE_ROWS)
    while left > 0 and (line := file.readline()):
        lines.append(_without_zeros(line))
        if line.strip() and not COMMENT.match(line):
            left -= min(max(len(line) / _USUAL_LINE, 1), 5)
    return lines


def _sniff(lines: list[str]) -> str:
    import clevercsv

    rows = (line for line in lines if line.strip() and not COMMENT.match(line))
    longest = max(map(len, lines), default=0) + 1
    sample = "".join(islice(rows, max(min(_SNIFFED_LINES, 20_000 // longest), 3)))
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|", " "])
    found = (dialect and dialect.delimiter) or "\t"

    def is_even(mark: str) -> bool:
        """Whether the lines all have as many of these, but for a title that has no separator."""
        counts = {line.count(mark) for line in sample.splitlines() if mark in line or "," in line}
        return len(counts) == 1 and 0 not in counts

    # A cell that holds a vector has more commas or spaces than the table has separators.
    has_tabs = is_even("\t") and ",\t" not in sample
    if has_tabs and (found == "," or (found == " " and " " not in sample.partition("\n")[0])):
        return "\t"
    return ";" if found in ", \t" and is_even(";") and not is_even(found) else found


def _uncommented(row: Row) -> Row:
    first, *others = row.cells
    bare = first.lstrip("#% ")
    return row._replace(cells=[bare, *others] if bare or not first else others)


def filled_rows(frame: "pandas.DataFrame") -> numpy.ndarray:
    """Which rows hold more than white space."""
    is_filled = numpy.zeros(len(frame), bool)
    for at in numpy.argsort([dtype.kind == "O" for dtype in frame.dtypes]):  # numbers are quicker
        if is_filled.all():
            break
        cells = frame.iloc[:, at]
        if cells.dtype.kind != "O":
            is_filled |= cells.notna().to_numpy()
            continue
        rest = numpy.flatnonzero(~is_filled & cells.notna().to_numpy())
        is_filled[rest] = [not str(cell).isspace() for cell in cells.to_numpy()[rest]]
    return is_filled


def _line_breaks(frame: "pandas.DataFrame") -> numpy.ndarray | None:
    """How many line breaks each row has inside quotes, if any has one."""
    texts = [cells.dropna() for _, cells in frame.items() if cells.dtype.kind == "O"]
    broken = [cells for cells in texts if "\n" in "".join(map(str, cells.to_numpy()))]
    counts = [c.astype(str).str.count("\n").reindex(frame.index, fill_value=0) for c in broken]
    return numpy.sum(counts, axis=0) if counts else None
