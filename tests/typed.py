"""Random graphs with several kinds of node and edge."""

import torch

COUNTS = {"user": 23, "items": 17, "tag": 5, "none": 0}
EDGE_KINDS = [
    ("user", "buys", "items"),
    ("items", "rev_buys", "user"),
    ("user", "follows", "user"),
    ("tag", "marks", "items"),
    ("user", "views", "items"),
    ("none", "of", "user"),
]


def random_typed_edges(per_kind=60):
    return {
        kind: torch.stack(
            [
                torch.randint(COUNTS[end] or 1, (per_kind * bool(COUNTS[kind[0]]),))
                for end in kind[::2]
            ]
        )
        for kind in EDGE_KINDS
    }


def random_features(width=6):
    return {
        kind: torch.randn(count, width, dtype=torch.float64, requires_grad=True)
        for kind, count in COUNTS.items()
    }
