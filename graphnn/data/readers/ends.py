"""Which columns of an edge list hold the two ends of each edge."""

from collections.abc import Sequence

from graphnn.data.readers.tables import Table
from graphnn.data.schema import spelling
from graphnn.data.schema.roles import is_counter_name
from graphnn.data.schema.spelling import listed, name_parts

_PAIRS = [
    *(("source", "target"), ("src", "dst"), ("from", "to"), ("citing", "cited"), ("src", "dest")),
    *(("source", "destination"), ("origin", "destination"), ("origin", "dest"), ("src", "tgt")),
    *(("sender", "receiver"), ("sender", "recipient"), ("startid", "endid"), ("node1", "node2")),
    *(("startnode", "endnode"), ("id1", "id2")),
]
_ID_WORDS = {"id", "ids", "no", "nr", "number", "key", "code", "idx", "index", "name", "node"}
_EDGE_WORDS = {"edge", "link", "row", "record", "transaction", "txn", "interaction", "event"}
_ATTRIBUTES = {"weight", "weights", "date", "time", "timestamp", "year", "type", "amount", "rating"}
_ROLES = {
    *("friend", "follower", "followee", "followed", "following", "neighbor", "neighbour", "other"),
    *("parent", "child", "manager", "boss", "supervisor", "mentor", "contact", "partner", "peer"),
    *("caller", "payer", "referrer", "head", "tail", "left", "right", "first", "second", "start"),
    *(
        "end",
        "vertex",
        "column",
        "col",
        "row",
        "winner",
        "predecessor",
        "reference",
        "ego",
        "cited",
    ),
    *(word for pair in _PAIRS for word in pair),
}


def named_ends(names: Sequence[str]) -> list[int] | None:
    """The columns called `source` and `target`, `from_id` and `to_id`, or the like."""
    keys = ["".join(name_parts(name)) for name in names]
    found = [
        (len(stem) * (not stem.endswith("id")), rank, keys.index(key), keys.index(partner))
        for rank, (first, second) in enumerate(_PAIRS)
        for key in keys
        for stem, partner in _partners(key, first, second)
        if partner in keys and (stem in _ID_WORDS | {""} or stem.endswith("id"))
    ]
    return [*min(found)[2:]] if found else None


def find_ends(table: Table) -> list[int]:
    """Those that are named as ends, or else the first two that are nothing else."""
    names, filled = table.names, table.filled_columns()
    if not table.has_header or all(name.isdecimal() for name in names):
        return filled[:2]
    if found := named_ends(names):
        return found
    columns = [at for at in filled if not _is_attribute(table, at)]
    columns = columns if len(columns) >= 2 else filled
    own_id = next((at for at in columns[:2] if name_parts(names[at]) in (["id"], ["key"])), None)
    if own_id is not None and len(columns) > 2 and _all_differ(table.first_cells(own_id)):
        columns.remove(own_id)  # it numbers the edges, or else the nodes that they start from
        if not _are_alike(table, *columns[:2]):
            raise ValueError(
                f"{table.origin}: the ends may be any two of {listed(names)}; name them with ends="
            )
    first, second = ("".join(name_parts(names[at])) for at in columns[:2])
    pairs = (*_PAIRS, ("u", "v"))
    is_reversed = any(first == key for pair in pairs for _, key in _partners(second, *pair))
    return columns[1::-1] if is_reversed else columns[:2]


def name_two_kinds(first: str, second: str) -> bool:
    """`customer_id` and `product_id` do. `user_id` and `friend_id`, or `a` and `b`, do not."""
    words = [
        {word for word in name_parts(name) if len(word) > 1 and not word.isdecimal()} - _ID_WORDS
        for name in (first, second)
    ]
    if not all(words) or words[0] & words[1] or (words[0] | words[1]) & _ROLES:
        return False
    return not any(a[:4] == b[:4] for a in words[0] for b in words[1])  # truster and trustee


def _partners(key: str, first: str, second: str) -> list[tuple[str, str]]:
    """If `key` starts or ends with `first`: the rest of it, and the same name with `second`."""
    after, before = key.removeprefix(first), key.removesuffix(first)
    found = [(after, second + after), (before, before + second)]
    return [(stem, partner) for stem, partner in found if stem != key]


def _is_attribute(table: Table, at: int) -> bool:
    """Such as a row number, the edge's own id, its weight or its date."""
    name, cells = table.names[at], table.first_cells(at)
    words = set(name_parts(name))
    is_own_id = words & _EDGE_WORDS and words <= _EDGE_WORDS | _ID_WORDS
    if (is_own_id or is_counter_name(name)) and _all_differ(cells):
        return True
    return words <= _ATTRIBUTES | {"edge"} or (bool(cells) and all(map(spelling.date, cells)))


def _all_differ(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells)


def _are_alike(table: Table, first: int, second: int) -> bool:
    """Whether two columns go together, as `user_a` and `user_b` do, or share a name in a cell."""
    a, b = ("".join(name_parts(table.names[at])) for at in (first, second))
    shared = set(table.first_cells(first)) & set(table.first_cells(second))
    is_pair = a[:-1] == b[:-1] or a[:4] == b[:4] or a[-4:] == b[-4:] or {a, b} <= _ROLES
    return is_pair or not all(map(str.isdecimal, shared))
