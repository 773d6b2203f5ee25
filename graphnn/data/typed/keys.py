"""Guesses a database's keys and foreign keys, from the names and the values of its columns."""

import re
import warnings
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from graphnn.data.schema.kinds import kind_of
from graphnn.data.schema.spelling import name_parts, quoted
from graphnn.data.typed.records import Ids, Records

Tables = Mapping[str, Records]

_ID_WORDS = {"id", "key", "uuid", "guid", "fk", "pk"}
_CODE_WORDS = _ID_WORDS | {"code", "no", "nr", "num", "number"}
_OWN_ROLES = {"parent", "manager", "supervisor", "boss", "reports", "reply", "referrer"}
_PLURAL = re.compile(r"(?<=\w\w)(ies|(?:(?<=ss)|(?<=[sc]h)|(?<=x)|(?<=tus))es|(?<![su])s)$")
_FOUND = 0.95  # of a column's different ids, among the keys
_SPANNED = 0.9  # of the range of keys that count up, which any small numbers would be among
_FEWEST_IDS = 5


class Link(NamedTuple):
    """`column` of `table` holds the `key` of a row of `target`."""

    table: str
    column: str
    target: str
    key: str


def is_id_name(name: str) -> bool:
    parts = name_parts(name)
    return bool(_ID_WORDS.intersection(parts[:1] + parts[-1:]))


def may_be_key(name: str) -> bool:
    return is_id_name(name) or bool(_CODE_WORDS.intersection(name_parts(name)[-1:]))


def _stem(name: str) -> str:
    """`OrderItems`, `order_item_id` and `id_order_item` all give "orderitem"."""
    words = [word for word in name_parts(name) if word not in _CODE_WORDS]
    return "".join(_PLURAL.sub(lambda end: "y" * (end[0] == "ies"), word) for word in words)


def guessed_key(table: str, tables: Tables) -> str | None:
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


def guessed_links(
    tables: Tables, keys: dict[str, str], settled: set[tuple[str, str]]
) -> Iterator[Link]:
    """For the columns that are not `settled`."""
    known = {name: tables[name].ids(key) for name, key in keys.items()}
    for table, own in tables.items():
        for column in (name for name in own.names if (table, name) not in settled):
            if column == keys.get(table):
                targets = _extended_by(table, known)
            else:
                targets = _by_name(own, column, keys, known) or _by_values(
                    table, own, column, known
                )
            if len(targets) > 1:
                raise ValueError(_question(table, own, column, targets))
            yield from (Link(table, column, target, keys[target]) for target in targets)


def _question(table: str, own: Records, column: str, targets: list[str]) -> str:
    return (
        f"{own.sheet.origin}: {quoted(column)} may refer to {' or '.join(map(quoted, targets))}; "
        f"pass links={{'{table}.{column}': the table, or None}}"
    )


def _extended_by(table: str, known: dict[str, Ids]) -> list[str]:
    """As `customers` is by `customer_details`, which has the same keys."""
    others = [name for name in known if name != table and _stem(table).startswith(_stem(name))]
    return [
        name
        for name in others
        if known[table].names.equals(known[name].names) and len(known[name].names)
    ][:1]


def _by_name(own: Records, column: str, keys: dict[str, str], known: dict[str, Ids]) -> list[str]:
    """The tables that `customer_id`, `customer` or `billing_customer_id` names."""
    parts, is_id = name_parts(column), is_id_name(column)
    is_count = parts[:1] in (["num"], ["number"], ["no"], ["nr"]) or _PLURAL.search(
        column.casefold()
    )
    for start in range(len(parts) if is_id else not is_count):
        stem = _stem("_".join(parts[start:]))
        same_key = [t for t, key in keys.items() if stem and name_parts(key) == parts[start:]]
        if named := [table for table in keys if stem == _stem(table)] or same_key:
            shares = {table: _share(own.ids(column), known[table]) for table in named}
            if not is_id:
                return [table for table in named if shares[table] >= _FOUND]
            return [table for table in named if shares[table]] or named
    return []


def _by_values(table: str, own: Records, column: str, known: dict[str, Ids]) -> list[str]:
    cells, is_own_role = own.cells(column), _OWN_ROLES.intersection(name_parts(column))
    if kind_of(cells) == "category":
        sample = {str(cell) for cell in cells.sample[:20]}
        texts = {name: ids for name, ids in known.items() if ids.names.dtype == object}
        known = {name: ids for name, ids in texts.items() if ids.names.isin(sample).any()}
    elif not (is_id_name(column) or is_own_role):
        return []
    holders = [name for name, keys in known.items() if _share(own.ids(column), keys) >= _FOUND]
    if is_own_role and table in holders:
        return [table]
    if kind_of(cells) == "category":
        return holders
    holders = [name for name in holders if name != table]
    likely = [name for name in holders if _is_no_chance(own.ids(column), known[name])]
    if holders and not likely:
        warnings.warn(f"{_question(table, own, column, holders)}. It gives no edges", stacklevel=2)
    return likely


def _is_no_chance(ids: Ids, keys: Ids) -> bool:
    """Numbers are among keys that count up by chance, unless they span them all."""
    import pandas

    own, all_keys = (pandas.to_numeric(each.names, errors="coerce") for each in (ids, keys))
    span = all_keys.max() - all_keys.min() + 1
    are_scattered = 2 * len(all_keys) < span and len(own) >= _FEWEST_IDS
    return bool(are_scattered or own.max() - own.min() + 1 >= _SPANNED * span)


def _share(ids: Ids, keys: Ids) -> float:
    """Of the different `ids`, those that are `keys`."""
    places = ids.places_among(keys.names)
    return float((places >= 0).mean()) if len(places) else 0.0
