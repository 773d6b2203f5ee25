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
_KINDS = {"user", "item", "customer", "product", "author", "paper", "song", "artist", "movie"}
_DIRECTIONS = {"start", "end", *(word for pair in _PAIRS + _WEAK_PAIRS for word in pair)}
_ROLES = {
    *("friend", "follower", "followee", "followed", "following", "neighbor", "neighbour", "other"),
    *("parent", "child", "manager", "boss", "supervisor", "mentor", "contact", "partner", "peer"),
    *("caller", "payer", "referrer", "left", "right", "first", "second", "vertex"),
    *("follows", "home", "away", "pre", "counterparty", "loser"),
    *("column", "col", "row", "winner", "predecessor", "reference", "ego"),
    *_DIRECTIONS,
}
_IS_YEAR = re.compile(r"(19|20)\d\d").fullmatch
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
    has_names = words & (_ROLES | _ATTRIBUTES | _KINDS | {"id"}) - {"u", "v"} or {"a", "b"} < words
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
        own, leading = _own_id(table, columns), [names[at] for at in columns[:3]]
        are_three_ids = len(leading) == 3 and all(map(_is_id, leading))
        if own is None and are_three_ids and name_two_kinds(*leading[:2]):
            raise _unclear(table)
        ends = columns[:2] if own is None else _beside_own_id(table, columns, own)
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
    is_leading = any(at in pair for pair in twins for at in first_two)
    if is_leading or _own_id(table, columns) is not None:
        return best
    is_rival = _count_different(table, best) > 2 * _count_different(table, first_two)
    if is_rival and len(name_parts(names[best[0]])) > 1:
        raise _unclear(table)
    return None


def _beside_own_id(table: Table, columns: list[int], own: int) -> list[int]:
    """The next two, unless the id may as well be that of the source."""
    first, second = ends = [at for at in columns if at != own][:2]
    ids, sources, targets = (set(table.first_cells(at)) for at in (own, first, second))
    share_a_name = not all(map(str.isdecimal, sources & targets))
    are_ids = all(_is_id(table.names[at]) for at in ends)
    if share_a_name or (are_ids and ids.isdisjoint(sources)):
        return ends
    raise _unclear(table)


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
    # Such as truster and trustee, or author and coauthor.
    return not any(a[:4] == b[:4] or a in b or b in a for a in words[0] for b in words[1])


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
    are_roles = differences[0] <= _ROLES - _DIRECTIONS or differences[0] == {"start", "end"}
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


def _own_id(table: Table, columns: list[int]) -> int | None:
    """A leading column that may number the edges: a bare `id`, or one before two further ids."""
    names = [table.names[at] for at in columns[:3]]
    if len(names) < 3 or (
        (_ROLES & set(name_parts(names[1]))) and not _ROLES & set(name_parts(names[2]))
    ):
        return None  # as in `id,parent_id,depth`
    bare = (at for at in columns[:2] if name_parts(table.names[at]) in (["id"], ["key"]))
    at = next(bare, columns[0] if all(map(_is_id, names)) and not _are_twins(*names[:2]) else None)
    return at if at is not None and len(set(cells := table.first_cells(at))) == len(cells) else None


def _is_id(name: str) -> bool:
    return name_parts(name)[-1:] == ["id"]


def _could_be_ends(table: Table, first: int, second: int) -> bool:
    """Not dates or years, a few words with a few numbers, or a last `source` that is a database."""
    kinds = {_kind(table.first_cells(at)) for at in (first, second)}
    are_few = 4 * _count_different(table, [first, second]) <= len(table.sample)
    if "date" in kinds or (len(kinds) > 1 and are_few):
        return False
    if max(first, second) < 2:
        return True
    cells = {*table.first_cells(first), *table.first_cells(second)}
    last = max(first, second)
    is_provenance = name_parts(table.names[last]) == ["source"] and min(first, second) > 0
    is_provenance &= 10 * _count_different(table, [last]) <= len(table.sample)
    return not (is_provenance or (cells and all(map(_IS_YEAR, cells))))


def _kind(cells: list[str]) -> str:
    if cells and all(map(spelling.date, cells)):
        return "date"
    if not all(map(is_number, cells)):
        return "text"
    return "amount" if any(cell.rstrip("0").rstrip(".").count(".") for cell in cells) else "whole"


def _count_different(table: Table, columns: Sequence[int]) -> int:
    return len({cell for at in columns for cell in table.first_cells(at)})
