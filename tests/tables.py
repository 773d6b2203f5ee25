"""Small tables, and models that are fitted to them in a moment."""

import copy
import dataclasses

import numpy
import pandas

import graphnn as gnn


def ring(count):
    return pandas.DataFrame({"source": range(count), "target": numpy.roll(range(count), 1)})


def read_nodes(folder, target="y", separator="\t", options=None, **columns):
    """A ring whose nodes have these columns, by way of a text file."""
    table = pandas.DataFrame(columns)
    table.insert(0, "id", range(len(table)))
    table.to_csv(folder / "nodes.txt", sep=separator, index=False)
    return gnn.data.read_graph(ring(len(table)), folder / "nodes.txt", target, **(options or {}))


def customers(count=240, seed=0):
    """Edges and nodes. The label follows a customer's plan and age, and those of the friends."""
    random = numpy.random.default_rng(seed)
    plan, age = (
        random.choice(["basic", "plus", "pro"], count),
        random.normal(40, 10, count).round(1),
    )
    pairs = random.integers(count, size=(3 * count, 2))
    own = (plan == "pro") + (age - 40) / 10
    score = own + numpy.bincount(pairs.ravel(), own[pairs[:, ::-1].ravel()], count) / 6
    ids = numpy.array([f"c{seed}-{at}" for at in range(count)])
    nodes = {
        "id": ids,
        "plan": plan,
        "age": numpy.where(random.random(count) < 0.1, numpy.nan, age),
        "code": random.choice(["007", "12", "A", "B", "C", "D", "E"], count),
        "joined": numpy.datetime_as_string(
            numpy.datetime64("2020-01-01") + random.integers(700, size=count)
        ),
        "label": numpy.where(score + random.normal(0, 0.3, count) > 0.6, "leave", "stay"),
    }
    edges = {"payer": ids[pairs[:, 0]], "payee": ids[pairs[:, 1]]}
    return pandas.DataFrame(edges), pandas.DataFrame(nodes)


def written(folder, *tables):
    paths = [folder / f"table-{len([*folder.iterdir()])}-{at}.csv" for at in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        table.to_csv(path, index=False)
    return paths


def uncalibrated(model, inputs, **options):
    """What `predict` makes of the model's own outputs."""
    model = copy.copy(model)
    model.fitted_task = dataclasses.replace(model.fitted_task, calibration=None)
    return gnn.predict(model, inputs, **options)


def fitted(data, model=None, epochs=15, **options):
    model = model or gnn.models.for_data(data)
    return model, gnn.fit(model, data, epochs=epochs, progress=False, **options)
