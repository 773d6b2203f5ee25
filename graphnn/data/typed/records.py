"""One table of a database, and the matching of its ids with another's."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

import numpy
from numpy import ndarray

from graphnn.data.readers.edge_lists import plain_integers
from graphnn.data.schema.cells import Cells
from graphnn.data.schema.sheet import ColumnName, Sheet

if TYPE_CHECKING:
    import pandas

EXACT = 2**53  # floats hold every whole number below it


@dataclass(frozen=True)
class Ids:
    """A column of ids: each row's position among the different `names`, or -1 if it is empty."""

    codes: ndarray
    names: "pandas.Index"

    @staticmethod
    def of(values: "pandas.Series") -> "Ids":
        """7, 7.0 and "7" are one id, and "007" is another."""
        import pandas

        codes, found = values.factorize()
        if found.dtype.kind == "f" and (found % 1 == 0).all() and (abs(found) < EXACT).all():
            found = found.astype(numpy.int64)
        if found.dtype.kind == "i":
            return Ids(codes, pandas.Index(found.to_numpy(numpy.int64)))
        texts = plain_integers([str(name).strip() for name in found.tolist()])
        merged, names = pandas.factorize(numpy.array(texts, object))
        return Ids(numpy.append(merged, -1)[codes], pandas.Index(names, dtype=object))

    @property
    def is_unique(self) -> bool:
        """Whether every row has an id of its own."""
        return len(self.names) == len(self.codes)

    def places_among(self, names: "pandas.Index") -> ndarray:
        """For each of the different ids, its position among `names`, or -1."""
        own = self.names
        if names.dtype != own.dtype:
            names, own = names.astype(str).astype(object), own.astype(str).astype(object)
        places = names.get_indexer(own)
        is_lost = places < 0
        if own.dtype == object and not "".join(map(str, own[is_lost])).isascii():
            # Systems differ in how they compose accents.
            known = {normalize("NFC", str(name)): at for at, name in enumerate(names)}
            places[is_lost] = [known.get(normalize("NFC", name), -1) for name in own[is_lost]]
        return places

    def rows_in(self, keys: "Ids") -> ndarray:
        """[rows]: the row that has each id as its key, or -1."""
        rows = numpy.append(numpy.flatnonzero(keys.codes >= 0), -1)
        return rows[numpy.append(self.places_among(keys.names), -1)[self.codes]]


@dataclass(eq=False)
class Records:
    """`frame` has a column for each of the `sheet`'s names."""

    frame: "pandas.DataFrame"
    sheet: Sheet
    _ids: dict[int, Ids] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        return [name for name in self.sheet.names if name]

    def name_of(self, column: ColumnName) -> str:
        """As the table spells it."""
        return self.sheet.names[self.sheet.find(column)]

    def cells(self, column: ColumnName) -> Cells:
        return self.sheet.cells[self.sheet.find(column)]

    def ids(self, column: ColumnName) -> Ids:
        if (at := self.sheet.find(column)) not in self._ids:
            self._ids[at] = Ids.of(self.sheet.cells[at].values)
        return self._ids[at]

    def part(self, rows: Any = slice(None)) -> Sheet:
        """A new sheet of some rows, in which no column has a role yet."""
        dialect = self.sheet.cells[0].dialect
        return Sheet(self.frame.iloc[rows], self.sheet.names, self.sheet.origin, dialect)
