"""Which columns of a database are its keys, its foreign keys and its times."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from graphnn.data.schema.kinds import kind_of
from graphnn.data.schema.sheet import find_column
from graphnn.data.schema.spelling import listed, name_parts, quoted
from graphnn.data.typed.records import TIME_WORDS, Records, holds_times

Tables = Mapping[str, Records]

_ID_WORDS = {"id", "key", "uuid", "guid", "fk", "pk"}
_CODE_WORDS = _ID_WORDS | {"code", "no", "nr", "num", "number"}
_OWN_ROLES = {"parent", "manager", "supervisor", "boss", "reports", "reply", "referrer"}
_PLURAL = re.compile(r"(?<=\w\w)(ies|(?:(?<=ss)|(?<=[sc]h)|(?<=x)|(?<=tus))es|(?<![su])s)$")
_NO_BEGINNINGS = {
    *("birth", "birthday", "birthdate", "dob", "born", "last", "updated", "update", "modified"),
    *("end", "ended", "closed", "due", "expiry", "expires", "expiration", "deleted", "churn"),
    *("churned", "cancelled", "canceled", "death", "shipped", "delivered", "delivery"),
}
_FOUND, _FILLED, _REACH = 0.95, 0.9, 0.5  # shares of the ids, of the rows and of the keys


class Link(NamedTuple):
    """`column` of `table` holds the `key` of a row of `target`."""

    table: str
    column: str
    target: str
    key: str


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


def is_id_name(name: str) -> bool:
    parts = name_parts(name)
    return bool(_ID_WORDS.intersection(parts[:1] + parts[-1:]))


def may_be_key(name: str) -> bool:
    return is_id_name(name) or bool(_CODE_WORDS.intersection(name_parts(name)[-1:]))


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
    own_keys = {name: _guessed_key(name, tables) for name in tables if name not in declared.keys}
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
        found += _guessed_links(tables, all_keys, {*given})
    found.sort(key=lambda link: ([*tables].index(link.table), link.column))
    return _with_times(tables, Structure(all_keys, found), _spelled(tables, times))


def _spelled(tables: Tables, given: Mapping[str, str | None]) -> dict[str, str | None]:
    """With the names as the database spells them."""
    named = {table_named(tables, name): column for name, column in given.items()}
    return {name: c if c is None else tables[name].name_of(c) for name, c in named.items()}


def _present(columns: Mapping[str, str | None]) -> dict[str, str]:
    return {name: column for name, column in columns.items() if column is not None}


def _stem(name: str) -> str:
    """`OrderItems`, `order_item_id` and `id_order_item` all give "orderitem"."""
    words = [word for word in name_parts(name) if word not in _CODE_WORDS]
    return "".join(_PLURAL.sub(lambda end: "y" * (end[0] == "ies"), word) for word in words)


def _guessed_key(table: str, tables: Tables) -> str | None:
    """By its name; or a column of different ids that no other table has more claim to."""
    own, stems = tables[table], {*map(_stem, tables)}
    for column in filter(is_id_name, own.names):
        if _stem(column) in ("", _stem(table)):
            return column
    for at, column in enumerate(own.names):
        if _stem(column) in stems - {_stem(table)} or not (at == 0 or may_be_key(column)):
            continue
        others = [o for o in tables.values() if o is not own and column in o.names]
        kind = kind_of(own.cells(column))
        if kind == "category" or (kind == "number" and (others or may_be_key(column))):
            is_largest = all(len(o) <= len(own) or not o.ids(column).is_unique for o in others)
            if is_largest and own.ids(column).is_unique:
                return column
    return None


def _guessed_links(
    tables: Tables, keys: dict[str, str], settled: set[tuple[str, str]]
) -> Iterator[Link]:
    for table, own in tables.items():
        for column in own.names:
            if (table, column) in settled or column == keys.get(table):
                continue
            named = _by_name(column, keys)
            targets = [name for name in named if _share(tables, table, column, name, keys) > 0]
            targets = targets or (named if is_id_name(column) else [])
            targets = targets or _by_values(tables, table, column, keys)
            if len(targets) > 1:
                raise ValueError(
                    f"{own.sheet.origin}: {quoted(column)} may refer to any of {listed(targets)}; "
                    f"pass links={{'{table}.{column}': the table, or None}}"
                )
            yield from (Link(table, column, target, keys[target]) for target in targets)


def _by_name(column: str, keys: dict[str, str]) -> list[str]:
    """The tables that `customer_id`, `customer` or `billing_customer_id` names."""
    parts = name_parts(column)
    for start in range(len(parts) if is_id_name(column) else 1):
        stem = _stem("_".join(parts[start:]))
        same_key = [t for t, key in keys.items() if stem and name_parts(key) == parts[start:]]
        if found := [table for table in keys if stem == _stem(table)] or same_key:
            return found
    return []


def _by_values(tables: Tables, table: str, column: str, keys: dict[str, str]) -> list[str]:
    """Small numbers would fit any table, so they need an id's name, and must reach far enough."""
    own, words = tables[table], set(name_parts(column))
    is_text = kind_of(own.cells(column)) == "category"
    if not (is_text or is_id_name(column) or words & _OWN_ROLES):
        return []
    sample = {str(cell) for cell in own.cells(column).sample[:20]}
    targets = [
        name
        for name, key in keys.items()
        if not is_text or tables[name].ids(key).names.dtype == object
        if not is_text or tables[name].ids(key).names.isin(sample).any()
        if _share(tables, table, column, name, keys) >= _FOUND
    ]
    if words & _OWN_ROLES and table in targets:
        return [table]
    ids = own.ids(column) if targets else None
    return [
        name
        for name in targets
        if is_text
        or (
            (is_id_name(column) and name != table)
            and ids.places_among(tables[name].ids(keys[name]).names).max() + 1  # type: ignore[union-attr]
            > _REACH * len(tables[name])
        )
    ]


def _share(tables: Tables, table: str, column: str, target: str, keys: dict[str, str]) -> float:
    """Of the different ids in a column, those that are keys of `target`."""
    places = tables[table].ids(column).places_among(tables[target].ids(keys[target]).names)
    return float((places >= 0).mean()) if len(places) else 0.0


def _with_times(tables: Tables, found: Structure, given: dict[str, str | None]) -> Structure:
    """A table that refers to others, or dates the rows that refer to it, goes by its own dates."""
    dates = {name: _beginnings(own) for name, own in tables.items() if name not in given}
    undated = {name for name, columns in dates.items() if not columns}
    dating = {link.target for link in found.links if link.table in undated}
    events = {link.table for link in found.links if link.table != link.target}
    dates = {name: columns for name, columns in dates.items() if name in events | dating}
    guessed = {name: columns[0] for name, columns in dates.items() if len(columns) == 1}
    kinds = {
        name: kind_of(tables[name].cells(c)) for name, c in (guessed | _present(given)).items()
    }
    if "date" in kinds.values():  # numbers cannot be set against those
        guessed = {name: column for name, column in guessed.items() if kinds[name] == "date"}
    unclear = {name: columns for name, columns in dates.items() if columns and name not in guessed}
    return Structure(found.keys, found.links, guessed | _present(given), [*guessed], unclear)


def _beginnings(table: Records) -> list[str]:
    """The columns that could say when a row came to be."""
    found = [
        name
        for name in table.names
        if holds_times(cells := table.cells(name))
        and (kind_of(cells) == "date" or name_parts(name) != ["time"])  # that may be a duration
        and _NO_BEGINNINGS.isdisjoint(name_parts(name))
        and (cells.distinct[0] < len(cells.distinct[1]) - 1).mean() >= _FILLED
    ]
    return [name for name in found if set(name_parts(name)) <= {*TIME_WORDS, "at", "on"}] or found
