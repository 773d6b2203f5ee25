"""New data as the training data was: the same edges, the same features, the same molecules."""

import warnings
from dataclasses import replace
from typing import Any, NoReturn

from graphnn.data.directions import with_opposites
from graphnn.data.graph_data import GraphData
from graphnn.data.known_nodes import is_far_from, plain_ids, positions_among
from graphnn.data.molecules import Molecules
from graphnn.data.questions import Questions
from graphnn.data.rereading import with_conditions_of, with_features_of
from graphnn.data.schema.description import EdgeSchema
from graphnn.data.schema.source import Source
from graphnn.data.schema.spelling import listed, name_key, quoted
from graphnn.data.task import Task
from graphnn.graph import Graph
from graphnn.graph.pairing import is_symmetric, lacks_opposite


def conformed(data: Any, task: Task, will_be_edited: bool = False) -> Any:
    """`data` as the description in `task` reads it. What the caller has edited stays as it is."""
    if isinstance(data, Molecules):
        _check_same_columns(data.source, task)
        return with_conditions_of(data, task).prepared(task.schema)
    if isinstance(data, Questions):
        return data.read_by(task)
    if not isinstance(data, GraphData):
        return data
    _check_same_columns(data.source, task)
    if task.schema.edited and data.source.witnesses and not will_be_edited:
        _check_is_edited_too(data.schema.edited, task.schema.edited)
    if task.schema.edges is not None:
        data = _with_edges_as(data, task.schema.edges)
    if will_be_edited and (replaced := task.schema.of_role("replaced")):
        schema = task.schema.with_role("feature", [replace(c, role="feature") for c in replaced])
        task = replace(task, schema=schema, num_features=len(schema.feature_names))
    if task.node_ids is None:
        return with_features_of(data, task)
    _check_are_known(data, task.node_ids)
    if task.known_nodes is not None and task.known_nodes.is_another_graph(data):
        warnings.warn(
            "the model was fitted without features, and so knows nodes by id, or else by position. "
            "Most of these have other neighbours than in training: are they the same nodes?",
            stacklevel=2,
        )
    return data


def _check_is_edited_too(own: tuple[str, ...], usual: tuple[str, ...]) -> None:
    if not own:
        raise ValueError(
            f"the model was fitted after {listed(usual)} had been changed in x; read this data "
            "with read_graph(..., like=model), and change its x in the same way"
        )
    if own != usual and sorted(own) == sorted(usual):
        warnings.warn(
            f"x was made from the columns {listed(own)}, but in training from {listed(usual)}",
            stacklevel=2,
        )


def _check_same_columns(source: Source, task: Task) -> None:
    """A reader that chose other columns for the ids, ends or weights has made another graph."""

    def refuse(what: str) -> NoReturn:
        raise ValueError(f"the model was fitted with {what}; read this data with like=model")

    usual, own = task.schema.edges, source.schema.edges
    others = {name_key(c.name) for c in source.schema.columns if c.role not in ("id", "structure")}
    for column in task.schema.of_role("structure"):
        if name_key(column.name) in others:
            raise ValueError(
                f"the model was fitted to the column {quoted(column.name)}; name it with smiles="
            )
    for column in task.schema.of_role("id"):
        if name_key(column.name) in others:
            refuse(f"the ids in {quoted(column.name)}")
    if usual is None or own is None or not own.columns:
        return
    columns, ends = set(map(name_key, own.columns)), set(map(name_key, usual.ends))
    if ends and ends <= columns and ends != set(map(name_key, own.ends)):
        refuse(f"the ends in {listed([*usual.ends])}")
    if usual.is_bipartite != own.is_bipartite:
        refuse(f"bipartite={usual.is_bipartite}")
    if usual.weight and name_key(usual.weight) in columns - {name_key(own.weight or "")}:
        refuse(f"the weights in {quoted(usual.weight)}")


def _with_edges_as(data: GraphData, usual: EdgeSchema) -> GraphData:
    source = data.source
    own = source.schema.edges or EdgeSchema()
    if usual.direction == "directed" and source.listed and source.listed.made is data.graph:
        warnings.warn(
            "the model was fitted to directed edges, so it takes these as the file lists them",
            stacklevel=2,
        )
        data = replace(data, graph=source.listed.graph, edge_weight=source.listed.edge_weight)
        own = replace(own, direction="directed")
    if usual.ends and [*map(name_key, usual.ends)] == [*map(name_key, own.ends[::-1])]:
        graph = data.graph
        data = replace(
            data, graph=Graph(graph.endpoints().flip(0), graph.num_nodes, relations=graph.relations)
        )
        own = replace(own, ends=own.ends[::-1])
    if usual.weight is None and own.weight is not None:
        data, own = replace(data, edge_weight=None), replace(own, weight=None)
    data = replace(data, source=source.described(edges=own))
    if usual.direction == "undirected" and not (
        own.direction == "undirected" and is_symmetric(data.graph)
    ):
        return data.to_undirected()
    if usual.direction == "symmetric" and not is_symmetric(data.graph):
        return with_opposites(data, lacks_opposite(data.graph))
    return data


def _check_are_known(data: GraphData, ids: list[Any]) -> None:
    """A new node is predicted from the known ones around it, if there are any."""
    is_far = is_far_from(positions_among(ids, data) >= 0, data)
    if not is_far.any():
        return
    name = plain_ids(data)[int(is_far.int().argmax())]
    cause = f"the model was fitted without features, and so knows nodes by id; {name!r} is new"
    if is_far.all():
        raise ValueError(cause)
    warnings.warn(
        f"{cause}, and far from all others. {int(is_far.sum())} such node(s) get a blind guess.",
        stacklevel=2,
    )
