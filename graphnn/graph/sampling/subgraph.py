"""The blocks of a sample as one graph."""

from collections.abc import Sequence
from typing import Any

import torch

from graphnn.graph.graph import Graph
from graphnn.graph.sampling.block import Block
from graphnn.runtime.modes import outside_modes


class Subgraph(Graph):
    """Part of a larger graph, in which every node is a source and a target.

    Attributes:
        block: the same edges, with their ids and the nodes' degrees in the larger graph.
        hops: how far it reaches from its seeds.
    """

    def __init__(self, block: Block, hops: int) -> None:
        if block.num_src != block.num_dst:
            raise ValueError(f"{block} has sources that are not targets")
        self._adopt(block.endpoints(), block.num_src, block.num_dst, False, True)
        self.block, self.hops, self._relations = block, hops, block.relation_ids()
        self.counts, self._origin = block.counts, block._origin

    @staticmethod
    def of(blocks: Sequence[Block]) -> "Subgraph":
        """Each node keeps the edges that were drawn when it was first reached."""
        edges, ids, relations, done = [], [], [], 0
        with outside_modes():
            for block in reversed(blocks):
                start, done = int(block.csr().offsets[done]), block.num_dst
                edges.append(block.endpoints()[:, start:])
                ids.append(block.edge_ids[start:])
                if (kinds := block.relation_ids()) is not None:
                    relations.append(kinds[start:])
            widest, count = blocks[0], blocks[0].num_src
            joined = Block.trusting(torch.cat(edges, dim=1), count, count, True, True)
            joined._relations = torch.cat(relations) if relations else None
            joined._locate(widest.nodes, torch.cat(ids), widest.degrees)
            joined.times = widest.times
        return Subgraph(joined, len(blocks))

    def to(self, device: torch.device | str) -> "Subgraph":
        moved = self.block.to(device)
        return self if moved is self.block else Subgraph(moved, self.hops)

    def __reduce__(self) -> tuple[Any, ...]:
        return Subgraph, (self.block, self.hops)


torch.serialization.add_safe_globals([Subgraph])
