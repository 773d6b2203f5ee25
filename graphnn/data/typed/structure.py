"""Which columns of a database are its keys, its foreign keys and its times."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy

from graphnn.data.schema.cells import Cells
from graphnn.data.schema.sheet import find_column
from graphnn.data.schema.spelling import EMPTY, listed, name_parts
from graphnn.data.schema.times import TIME_WORDS, holds_times, times_in
from graphnn.data.typed.keys import Link, Tables, guessed_key, guessed_links
from graphnn.data.typed.records import Records

_NO_BEGINNINGS = {
    *("last", "updated", "update", "modified", "end", "ended", "closed", "due", "expiry"),
    *("expires", "expiration", "deleted", "churn", "churned", "cancelled", "canceled", "death"),
    *("shipped", "delivered", "delivery"),
}
_FILLED = 0.9  # of the rows


@dataclass(frozen=True)
class Structure:
    """What makes a graph of some tables.

    Attributes:
        keys, times: a column for each table that has one.
        guessed: the tables whose time nobody named.
        unclear: for each table that may have a time, the columns that it could be.
    """

    keys: dict[str, str] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    times: dict[str, str] = field(default_factory=dict)
    guessed: list[str] = field(default_factory=list)
    unclear: dict[str, list[str]] = field(default_factory=dict)

    @staticmethod
    def of(stored: dict[str, Any]) -> "Structure":
        """The inverse of `dataclasses.asdict`, after JSON."""
        return replace(Structure(**stored), links=[Link(*link) for link in stored["links"]])

    def links_from(self, table: str) -> list[Link]:
        return [link for link in self.links if link.table == table]

    def roles(self, table: str) -> dict[str, str]:
        """Of the columns that are no features."""
        keys = [self.keys.get(table), *(link.key for link in self.links if link.target == table)]
        roles = dict.fromkeys(filter(None, keys), "key")
        roles |= {link.column: "link" for link in self.links_from(table)}
        return roles | ({self.times[table]: "time"} if table in self.times else {})


def table_named(tables: Tables, name: str) -> str:
    names = [*tables]
    try:
        return names[find_column(names, name, "")]
    except ValueError:
        raise ValueError(f"there is no table {name!r}, only {listed(names, 30)}") from None


def found_structure(
    tables: Tables,
    declared: Structure,
    keys: Mapping[str, str | None],
    links: Mapping[tuple[str, str], str | None],
    times: Mapping[str, str | None],
) -> Structure:
    """What the caller says comes first, then what the database has `declared`, and then a guess."""
    own_keys = {name: guessed_key(name, tables) for name in tables if name not in declared.keys}
    all_keys = _present(own_keys | declared.keys | _spelled(tables, keys))
    given = {
        (table := table_named(tables, name), tables[table].name_of(column)): target
        for (name, column), target in links.items()
    }
    found = [link for link in declared.links if link[:2] not in given]
    for (table, column), target in given.items():
        if target is not None:
            if (target := table_named(tables, target)) not in all_keys:
                raise ValueError(f"the table {target!r} has no key; name one with keys=")
            found.append(Link(table, column, target, all_keys[target]))
    if not declared.links:
        found += guessed_links(tables, all_keys, {*given})
    found.sort(key=lambda link: ([*tables].index(link.table), link.column))
    return _with_times(tables, Structure(all_keys, found), _spelled(tables, times))


def _spelled(tables: Tables, given: Mapping[str, str | None]) -> dict[str, str | None]:
    """With the names as the database spells them."""
    named = {table_named(tables, name): column for name, column in given.items()}
    return {name: c if c is None else tables[name].name_of(c) for name, c in named.items()}


def _present(columns: Mapping[str, str | None]) -> dict[str, str]:
    return {name: column for name, column in columns.items() if column is not None}


def _with_times(tables: Tables, found: Structure, given: dict[str, str | None]) -> Structure:
    """A table that refers to others, or dates the rows that refer to it, goes by its own dates."""
    dates = {
        name: _dates_in(own, found.roles(name)) for name, own in tables.items() if name not in given
    }
    links = [link for link in found.links if link.table != link.target]
    children, parents = {link.table for link in links}, {link.target for link in links}
    dating = {link.target for link in links if dates.get(link.table) == []}
    guessed, unclear = {}, {}
    for name, columns in dates.items():
        likely = _beginnings(tables[name], columns, is_leaf=name not in parents)
        if len(likely) == 1 and name in children | dating:
            guessed[name] = likely[0]
        elif (likely and name in dating) or (columns and name in children):
            unclear[name] = likely or columns
    named = guessed | _present(given)
    are_dates = {name: times_in(tables[name].cells(c))[1] for name, c in named.items()}
    for name in [name for name in guessed if any(are_dates.values()) and not are_dates[name]]:
        unclear[name] = [guessed.pop(name)]  # numbers cannot be set against dates
    return Structure(found.keys, found.links, guessed | _present(given), [*guessed], unclear)


def _dates_in(table: Records, taken: Mapping[str, str]) -> list[str]:
    """A number that is just called `time` may be a duration."""
    cells = [table.cells(name) for name in table.names if name not in taken]
    return [
        each.name
        for each in filter(holds_times, cells)
        if name_parts(each.name) != ["time"] or times_in(each)[1]
    ]


def _beginnings(table: Records, dates: list[str], is_leaf: bool) -> list[str]:
    """Those that could say when a row came to be. That of a mere event is its only date."""
    filled = [name for name in dates if _share_filled(table.cells(name)) >= _FILLED]
    found = [name for name in filled if _NO_BEGINNINGS.isdisjoint(name_parts(name))]
    plain = [name for name in found if set(name_parts(name)) <= {*TIME_WORDS, "at", "on"}]
    return plain or found or (filled if is_leaf and len(dates) == 1 else [])


def _share_filled(cells: Cells) -> float:
    codes, different = cells.words()
    return float(numpy.array([word.casefold() not in EMPTY for word in different])[codes].mean())
