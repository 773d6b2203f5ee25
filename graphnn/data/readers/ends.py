"""Which columns of an edge list hold the two ends of each edge."""

import re
from collections.abc import Sequence
from itertools import combinations

from graphnn.data.readers.tables import Table, is_number
from graphnn.data.schema import spelling
from graphnn.data.schema.roles import is_counter_name
from graphnn.data.schema.spelling import listed, name_parts

_PAIRS = [
    *(("source", "target"), ("src", "dst"), ("from", "to"), ("citing", "cited"), ("src", "dest")),
    *(("source", "destination"), ("origin", "destination"), ("origin", "dest"), ("src", "tgt")),
    *(("sender", "receiver"), ("sender", "recipient"), ("startid", "endid"), ("node1", "node2")),
    *(("startnode", "endnode"), ("id1", "id2")),
]
_WEAK_PAIRS = [("u", "v"), ("orig", "dest"), ("head", "tail"), ("subject", "object")]
"""These give the direction, but could be cells as well as a header."""
_ID_WORDS = {"id", "ids", "no", "nr", "number", "key", "code", "idx", "index", "name", "node"}
_EDGE_WORDS = {"edge", "link", "row", "record", "transaction", "txn", "interaction", "event"}
_ATTRIBUTES = {
    *("weight", "weights", "date", "time", "timestamp", "year", "step", "type", "amount"),
    *("rating", "score", "relation", "predicate", "port", "balance", "valid"),
}
_ROLES = {
    *("friend", "follower", "followee", "followed", "following", "neighbor", "neighbour", "other"),
    *("parent", "child", "manager", "boss", "supervisor", "mentor", "contact", "partner", "peer"),
    *("caller", "payer", "referrer", "left", "right", "first", "second", "start", "end", "vertex"),
    *("column", "col", "row", "winner", "predecessor", "reference", "ego"),
    *(word for pair in _PAIRS + _WEAK_PAIRS for word in pair),
}
_ENDS_IN_ID = re.compile(r".*(?<!val)id").fullmatch
_WIDEST_LIST, _WIDEST_SEARCH, _FEWEST_SAMPLED = 4, 20, 35


def named_ends(names: Sequence[str]) -> list[int] | None:
    """The columns called `source` and `target`, `from_id` and `to_id`, or the like."""
    keys = ["".join(name_parts(name)) for name in names]
    found = [
        (len(stem) * (not stem.endswith("id")), rank, keys.index(key), keys.index(partner))
        for rank, (first, second) in enumerate(_PAIRS)
        for key in keys
        for stem, partner in _partners(key, first, second)
        if partner in keys and (stem in _ID_WORDS | {""} or _ENDS_IN_ID(stem))
    ]
    return [*min(found)[2:]] if found else None


def looks_like_header(table: Table) -> bool:
    """Whether a first row of text, which no other row repeats, has words that name columns."""
    first, later = table.sample[0], {cell for row in table.sample[1:] for cell in row}
    words = {word for cell in first if not any(map(str.isdigit, cell)) for word in name_parts(cell)}
    has_names = words & (_ROLES | _ATTRIBUTES | {"id"}) - {"u", "v"} or {"a", "b"} < words
    return bool(has_names) and later.isdisjoint(first)


def find_ends(table: Table) -> list[int]:
    """Those that are named as ends, or a pair of like names, or the first two that can be ends."""
    names, filled = table.names, table.filled_columns()
    named = named_ends(names) if table.has_header else None
    if named and (len(filled) == 2 or _could_be_ends(table, *named)):
        return named
    _check_is_a_list(table, filled)
    if not table.has_header:
        return filled[:2]
    columns = [at for at in filled if not _is_attribute(table, at)]
    columns = columns if len(columns) >= 2 else filled
    ends = _best_twins(table, columns)
    if ends is None:
        ends = _beside_own_id(table, columns) if _has_own_id(table, columns) else columns[:2]
    return ends[::-1] if _leads(names[ends[1]], names[ends[0]]) else ends


def _best_twins(table: Table, columns: list[int]) -> list[int] | None:
    """The pair of like names with the most different cells: accounts, rather than their banks."""
    names, first_two = table.names, columns[:2]
    twins = [
        [a, b]
        for a, b in combinations(columns[:_WIDEST_SEARCH], 2)
        if _are_twins(names[a], names[b]) and _could_be_ends(table, a, b)
    ]
    if first_two in twins:  # then only those of the same pattern compete, and not `start` and `end`
        twins = [pair for pair in twins if _differing(names, pair) == _differing(names, first_two)]
    if not twins:
        return None
    best = max(twins, key=lambda pair: _count_different(table, pair))
    if any(at in pair for pair in twins for at in first_two) or _has_own_id(table, columns):
        return best
    is_rival = _count_different(table, best) > 2 * _count_different(table, first_two)
    if is_rival and len(name_parts(names[best[0]])) > 1:
        raise _unclear(table)
    return None


def _beside_own_id(table: Table, columns: list[int]) -> list[int]:
    """The next two, if they share a name. Otherwise the id may as well be that of the source."""
    ends = [at for at in columns if not _is_bare_id(table.names[at])][:2]
    shared = set(table.first_cells(ends[0])) & set(table.first_cells(ends[-1]))
    if len(ends) < 2 or all(map(str.isdecimal, shared)):
        raise _unclear(table)
    return ends


def _unclear(table: Table) -> ValueError:
    return ValueError(
        f"{table.origin}: the ends may be any two of {listed(table.names)}; name them with ends="
    )


def name_two_kinds(first: str, second: str) -> bool:
    """`customer_id` and `product_id` do. `user_id` and `friend_id`, or `a` and `b`, do not."""
    words = [
        {word for word in name_parts(name) if len(word) > 1 and not word.isdecimal()} - _ID_WORDS
        for name in (first, second)
    ]
    if not all(words) or words[0] & words[1] or (words[0] | words[1]) & _ROLES:
        return False
    return not any(a[:4] == b[:4] for a in words[0] for b in words[1])  # truster and trustee


def _check_is_a_list(table: Table, filled: list[int]) -> None:
    widths = {sum(map(bool, row)) for row in table.sample}
    is_flat = len(table.sample) <= 2 and not table.has_header
    # The sample of a wide table is short.
    is_square = min(len(filled) - 1, _FEWEST_SAMPLED) <= len(table.sample) <= len(filled) + 1
    has_many = len(filled) > _WIDEST_LIST and (is_flat or is_square)
    is_matrix = has_many and all(is_number(c) for row in table.sample for c in row[1:] if c)
    is_ragged = not table.has_header and len(widths) > 1 and max(widths) > 3
    if is_matrix or is_ragged:
        raise ValueError(
            f"{table.origin} looks like an adjacency matrix or list, or an edge_index; give a row "
            "for each edge, or see GraphData.from_scipy. If it has such rows, name ends="
        )


def _partners(key: str, first: str, second: str) -> list[tuple[str, str]]:
    """If `key` starts or ends with `first`: the rest of it, and the same name with `second`."""
    after, before = key.removeprefix(first), key.removesuffix(first)
    found = [(after, second + after), (before, before + second)]
    return [(stem, partner) for stem, partner in found if stem != key]


def _leads(first: str, second: str) -> bool:
    """Whether the names say that edges run from the first column to the second."""
    a, b = ("".join(name_parts(name)) for name in (first, second))
    return any(b == partner for pair in _PAIRS + _WEAK_PAIRS for _, partner in _partners(a, *pair))


def _are_twins(first: str, second: str) -> bool:
    """Such as `user1_id` and `user2_id`, `GeneA` and `GeneB`, or `caller` and `callee`."""
    a, b = name_parts(first), name_parts(second)
    differences = [{*pair} for pair in zip(a, b, strict=False) if pair[0] != pair[1]]
    if _leads(first, second) or _leads(second, first):
        return True
    if len(a) != len(b) or len(differences) != 1:
        return False
    one, other = differences[0]
    are_roles = differences[0] <= _ROLES and ("start" in differences[0]) == (
        "end" in differences[0]
    )
    return one[:-1] == other[:-1] or are_roles


def _differing(names: list[str], pair: list[int]) -> set[str]:
    return set(name_parts(names[pair[0]])) ^ set(name_parts(names[pair[1]]))


def _is_attribute(table: Table, at: int) -> bool:
    """Such as a row number, the edge's own id, its weight or its date."""
    name, cells = table.names[at], table.first_cells(at)
    words = set(name_parts(name))
    is_own_id = words & _EDGE_WORDS and words <= _EDGE_WORDS | _ID_WORDS
    if (is_own_id or is_counter_name(name)) and len(set(cells)) == len(cells):
        return True
    return bool(words & _ATTRIBUTES and not words & _ID_WORDS) or _kind(cells) in ("date", "amount")


def _has_own_id(table: Table, columns: list[int]) -> bool:
    ids = [table.first_cells(at) for at in columns[:2] if _is_bare_id(table.names[at])]
    return len(columns) > 2 and any(len(set(cells)) == len(cells) for cells in ids)


def _is_bare_id(name: str) -> bool:
    return name_parts(name) in (["id"], ["key"])


def _could_be_ends(table: Table, first: int, second: int) -> bool:
    """Not if they hold dates, or if one has a few words and the other a few numbers."""
    kinds = {_kind(table.first_cells(at)) for at in (first, second)}
    are_few = 4 * _count_different(table, [first, second]) <= len(table.sample)
    return "date" not in kinds and not (len(kinds) > 1 and are_few)


def _kind(cells: list[str]) -> str:
    if cells and all(map(spelling.date, cells)):
        return "date"
    if not all(map(is_number, cells)):
        return "text"
    return "amount" if any(cell.rstrip("0").rstrip(".").count(".") for cell in cells) else "whole"


def _count_different(table: Table, columns: Sequence[int]) -> int:
    return len({cell for at in columns for cell in table.first_cells(at)})
