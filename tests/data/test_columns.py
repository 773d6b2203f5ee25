"""The one rule for what a column is: its type, its role, and the spellings of its cells."""

import datetime
import re
from decimal import Decimal

import numpy
import pandas
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tables import customers, read_nodes, ring
from torch.testing import assert_close

import graphnn as gnn
from graphnn.data import GraphData, read_graph
from graphnn.data.schema import spelling

pytestmark = pytest.mark.filterwarnings("ignore:.*(not features|empty cells|no label)")
NAN = float("nan")
RANDOM = numpy.random.default_rng(0)
CLASSES = numpy.repeat(["a", "b", "c"], 20)
NOISE = RANDOM.normal(size=60).round(4)


def feature(folder, cells, **options):
    labels = [*"ab" * len(cells)][: len(cells)]
    return read_nodes(folder, options=options, v=cells, y=labels).x


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["72 kg", "80.5 kg", "64kg"], [72, 80.5, 64]),
        (["45%", "7.5 %", "0"], [45, 7.5, 0]),
        (["$1,200", "$950", "-$3.50", "($20)"], [1200, 950, -3.5, -20]),
        (["1\u00a0496,25", "12,5", "1\u202f000"], [1496.25, 12.5, 1000]),
        (["1.234,50 €", "1.200 €", "\u22123 €"], [1234.5, 1200, -3]),
        (["1'496.25", "2e3", "1,23,456", "2.50-"], [1496.25, 2000, 123456, -2.5]),
        (["1 year", "2 Years", "n.d."], [1, 2, 1.5]),
        (["yes", "NO", "TRUE", "n"], [1, 0, 1, 0]),
        (["yes", "", "yes"], [1, 0, 1]),
        (["1/13/55", "11-Feb-65", "1/1/05"], [-5467, -1785, 12784]),
    ],
)
def test_numbers_as_people_write_them(tmp_path, cells, values):
    assert feature(tmp_path, cells).flatten().tolist() == values


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]))
def test_any_amount_in_any_locale(cents, marks):
    text = f"{Decimal(cents) / 100:,.2f}".translate(str.maketrans(",.", marks))
    found = spelling.number(text)
    assert found.mark == marks[1]
    assert (found.with_point if marks[1] == "." else found.with_comma) == cents / 100


@given(st.dates(datetime.date(1970, 1, 1), datetime.date(2068, 1, 1)))
def test_a_date_is_the_same_in_every_clear_spelling(day):
    forms = ("%Y-%m-%d", "%d %b %Y", "%d.%m.%Y", "%B %d, %Y", "%Y/%m/%d", "%Y-%m-%dT00:00:00Z")
    cells = [*map(day.strftime, forms), day, pandas.Timestamp(day)]
    x = GraphData(gnn.Graph([], len(cells)), pandas.DataFrame({"when": cells})).x
    assert x.flatten().tolist() == [(day - datetime.date(1970, 1, 1)).days] * len(cells)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["02/01/1970", "13/01/1970"], {}),
        (["01/02/70", "1/13/70"], {}),
        (["02-01-1970", "13-Jan-1970"], {"dayfirst": True}),
    ],
)
def test_one_date_settles_the_order_of_the_others(tmp_path, cells, options):
    assert feature(tmp_path, cells, **options).flatten().tolist() == [1, 12]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["72 kg", "150 lb", "60 kg"], "line 3: '150 lb' .* use one unit"),
        (["45%", "0.3", "7%"], "'0.3' .* is not in '%'"),
        (["850", "1.2K", "15K"], "use one unit"),
        (["$5", "€7", "$1"], "use one unit"),
        (["01/02/2021", "03/04/2021"], "ambiguous; pass dayfirst="),
        (["13/01/2021", "01/13/2021"], "the other way round"),
        (["2021-02-30", "2021-01-01"], "is not a date"),
        (["950", "1.200", "3"], "ambiguous; pass decimal="),
        (["1,5", "2.5", "3"], "does not use ','"),
        (["1", "2", "3", "X"], "types={'v': 'category'}"),
        (["0,1,0", "1,1,0", "1,0,0,1"], "not a vector of 3"),
    ],
)
def test_an_unclear_feature_names_the_option(tmp_path, cells, message):
    with pytest.raises(ValueError, match=message):
        feature(tmp_path, cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd"],
        ["12A", "7C"],
        ["18-25", "65+"],
        ["NA", "EU"],
        ["2", "3+"],
        ["1 month", "1 year"],
        ["5mg", "placebo"],
        ["555 123 4567", "030 1234567"],
    ],
)
def test_codes_are_categories(tmp_path, cells):
    assert feature(tmp_path, cells * 3).shape == (6, 2)


def test_genotypes_keep_their_letter_case(tmp_path):
    assert feature(tmp_path, ["AA", "Aa", "aa"] * 2).shape == (6, 3)


@pytest.mark.parametrize(
    "column", [{"Standard Units": ["nM", "uM", "nM"]}, {"relation": ["'='", "'>'", ""]}]
)
def test_a_unit_or_a_bound_in_a_column_of_its_own(tmp_path, column):
    with pytest.raises(ValueError, match="not all measurements in one unit"):
        read_nodes(tmp_path, "Standard Value", **column, **{"Standard Value": [1.5, 10, 3]})


def test_a_column_that_gives_every_label_is_named(tmp_path):
    with pytest.warns(UserWarning, match="'status' alone gives every label"):
        read_nodes(tmp_path, status=[*"uvw"] * 20, y=[*"aab"] * 20)


def test_types_overrule(tmp_path):
    assert feature(tmp_path, [10115, 20095, 80331] * 2, types={"V": "category"}).shape == (6, 3)


@pytest.mark.parametrize("separator", ["\t", ";", ","])
@pytest.mark.parametrize("form", ["{},{},{}", "[{}, {}, {}]", "{} {} {}", "({},{},{})"])
def test_a_cell_with_a_whole_vector(tmp_path, separator, form):
    rows = [[0, 1, 0], [1.5, 0, 2], [0, 0, 1]]
    data = read_nodes(tmp_path, separator=separator, v=[form.format(*r) for r in rows], y=[*"aba"])
    assert data.x.tolist() == rows


def test_vectors_in_a_frame_and_brief_messages(tmp_path):
    x = RANDOM.normal(size=(4, 900))
    nodes = pandas.DataFrame({"id": range(4), "v": [*x], "y": [*"abab"]})
    assert_close(read_graph(ring(4), nodes, "y").x, torch.tensor(x).float())
    with pytest.raises(ValueError, match="not a vector") as error:
        feature(tmp_path, [",".join("1" * size) for size in (900, 900, 901)])
    assert len(str(error.value)) < 300


@pytest.mark.parametrize(
    "rows", [["1,5;950", "2,25;1.200"], ["2;950", "0,5;1.200"], ["1.000,5;950", "2;1.200"]]
)
def test_a_file_has_one_decimal_mark(tmp_path, rows):
    lines = [f"{at};{'C' * (at + 1)};{row}\n" for at, row in enumerate(rows)]
    (tmp_path / "a.csv").write_text("id;smiles;logS;IC50\n" + "".join(lines))
    assert read_graph(ring(2), tmp_path / "a.csv", features=["IC50"]).x.tolist() == [[950], [1200]]
    pytest.importorskip("rdkit")
    assert gnn.data.read_molecules(tmp_path / "a.csv", targets="IC50").y.tolist() == [[950], [1200]]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([f"${n}" for n in (5, 10, 15, 5)], [5, 10, 15, 5]),
        ([0.5, "n.d.", 1.2, "ND", "ND", "ND"], [0.5, NAN, 1.2, NAN, NAN, NAN]),
        (range(1, 30_001), range(1, 30_001)),
        ([-1, *range(1, 40)], [NAN, *range(1, 40)]),
        ([3.5, 9999, 2.25, 4, 1], [3.5, NAN, 2.25, 4, 1]),
        ([3.5, -999, 2.25, -4.0], [3.5, NAN, 2.25, -4]),
    ],
)
def test_measurements_are_no_classes(tmp_path, cells, values):
    data = read_nodes(tmp_path, y=[*cells])
    assert_close(data.y[:, 0], torch.tensor([*values]).float(), equal_nan=True)


@pytest.mark.parametrize(
    ("cells", "names", "y"),
    [
        ([0, 1, -1, 2], ["0", "1", "2"], [0, 1, -1, 2]),
        (["+", "-", "+"], ["+", "-"], [0, 1, 0]),
        (["yes", "0", "Y", "No"], ["no", "yes"], [1, 0, 1, 0]),
        ([1, -1, 1, -1], ["-1", "1"], [1, 0, 1, 0]),
        (["cat", "-1", "dog", "unknown"], ["cat", "dog"], [0, -1, 1, -1]),
        (["caf\u00e9", "cafe\u0301", "tea"], ["caf\u00e9", "tea"], [0, 0, 1]),
        (["stay", "\uff53\uff54\uff41\uff59", "stay", "go"], ["go", "stay"], [1, 1, 1, 0]),
        (["a b", "a\u00a0b", "a b", "c\u200b", "c", "c"], ["a b", "c"], [0, 0, 0, 1, 1, 1]),
        (["C", "C++", "C#", "A+", "A-"], ["A+", "A-", "C", "C#", "C++"], [2, 4, 3, 0, 1]),
        ([*range(40)] * 3, [*map(str, range(40))], [*range(40)] * 3),
    ],
)
def test_classes(tmp_path, cells, names, y):
    data = read_nodes(tmp_path, y=cells)
    assert (data.class_names, data.y.tolist()) == (names, y)


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("y", [0.5, 1.2, 3.4, 7.7, *[">10"] * 5, "n.d."], "'>10' in 'y' is not a number"),
        ("y", [0.5, 1.2, *["inactive"] * 9], "'inactive' in 'y' is not a number"),
        ("y", ["5.2 ± 0.3", "1.0 ± 0.1", "7.5 ± 1"], "looks like measurements"),
        ("y", [-1, 0, 1, 1], r"pass missing=\[\] or missing=\[-1\]"),
        ("y", [-1, -1, -1, 0.5, 2.5, 7.5], r"missing=\[-1\]"),
        ("shelf", [*range(40)] * 3, "pass classes=True or False"),
        ("y", ["stay", "go", "stay", "stay."], "also spelled"),
        ("y", ["high risk", "low", "high-risk"], "also spelled"),
        ("y", ["caf\u00e9", "tea", "cafe"], "also spelled"),
    ],
)
def test_an_unclear_target_names_the_option(tmp_path, name, cells, message):
    with pytest.raises(ValueError, match=message):
        read_nodes(tmp_path, name, **{name: cells})


def test_options_settle_a_target(tmp_path):
    assert read_nodes(tmp_path, options={"missing": []}, y=[-1, 0, 1]).y.tolist() == [0, 1, 2]
    assert read_nodes(tmp_path, options={"missing": [-1]}, y=[-1, 0, 1]).y.tolist() == [-1, 0, 1]
    bounded = read_nodes(tmp_path, options={"missing": [">10"]}, y=[0.5, ">10", ">10"])
    assert bounded.y.isnan().flatten().tolist() == [False, True, True]


LEAKS = {
    "index": range(60),
    "Unnamed: 0": range(5, 185, 3),
    "position": RANDOM.permutation(60) + 1000,
    "line": numpy.sort(RANDOM.choice(80, 60, replace=False)),
    "record_no": numpy.sort(RANDOM.choice(10**6, 60, replace=False)),
    "ticket": numpy.sort(RANDOM.choice(10**6, 60, replace=False)),
    "reason": [*RANDOM.choice(["price", "moved"], 20), *[""] * 40],
    "y_pred": RANDOM.choice(["a", "b", "c"], 60),
    "gold": ["b", *CLASSES[1:]],
    "coded": [None if at % 3 else at // 20 for at in range(60)],
    "label_id": numpy.repeat([0, 1, 2], 20),
    "group": numpy.repeat(["x", "z", "y"], 20),
    "predicted_label": RANDOM.choice(["a", "b", "c"], 60),
    "probability_b": RANDOM.random(60),
    "old_label": ["b", "c", *CLASSES[2:]],
    "label_c": CLASSES == "c",
    "fold": numpy.arange(60) % 5,
    "set": ["train"] * 60,
}


@pytest.mark.parametrize("name", LEAKS)
def test_row_numbers_splits_and_copies_are_no_features(tmp_path, name):
    columns = {name: LEAKS[name], "noise": NOISE, "label": CLASSES}
    with pytest.warns(UserWarning, match=f"'{name}' .* not features"):
        assert read_nodes(tmp_path, "label", **columns).feature_names == ["noise"]
    asked = read_nodes(tmp_path, "label", options={"features": [name]}, **columns)
    assert asked.feature_names[0].startswith(name)


@pytest.mark.parametrize("copy", [NOISE * 0.92, numpy.exp(NOISE), -NOISE])
def test_a_measurement_in_other_units_is_a_copy(tmp_path, copy):
    assert read_nodes(
        tmp_path, v=copy, near=NOISE + RANDOM.normal(size=60), y=NOISE
    ).feature_names == ["near"]


def test_a_recoded_copy_with_a_typo(tmp_path):
    labels = numpy.arange(300) % 3
    assert read_nodes(tmp_path, gold=[20, *labels[1:] * 10], y=labels).x is None


def test_good_features_stay(tmp_path):
    columns = {
        "age": RANDOM.integers(18, 90, 60),
        "price": RANDOM.choice(10**5, 60, replace=False),
        "training": RANDOM.choice(["yes", "no"], 60),
        "year": RANDOM.permutation(60) + 1960,
        "heat_index": RANDOM.random(60),
        "kind": ["u", *numpy.repeat(["v", "u"], [19, 40])],
        "travel_label": RANDOM.choice([1, 2, 3], 60),
    }
    data = read_nodes(tmp_path, "label", **columns, label=CLASSES)
    assert [column.name for column in data.schema.of_role("feature")] == [*columns]


@pytest.mark.parametrize(
    "columns",
    [
        {"split": ["train", "Test", "valid", "train"]},
        {"Set": ["Training set", "Test set", "Validation set", "Training set"]},
        {"part": ["training", "testing", "dev", "training"]},
        {
            "train_mask": [True, False, False, True],
            "val_mask": [0, 0, 1, 0],
            "is_test": [0, 1, 0, 0],
        },
    ],
)
def test_a_split_is_a_split(tmp_path, columns):
    data = read_nodes(tmp_path, **columns, y=[*"abab"])
    masks = torch.stack([data.train_mask, data.val_mask, data.test_mask])
    assert (data.x, masks.int().argmax(0).tolist()) == (None, [0, 2, 1, 0])


@pytest.mark.parametrize("form", ["frame", "indexed frame", "parquet", "xlsx"])
def test_every_format_reads_alike(tmp_path, form):
    edges, nodes = customers(60)
    for name, table in (("e", edges), ("n", nodes)):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    expected = read_graph(tmp_path / "e.csv", tmp_path / "n.csv", "label")
    nodes["joined"] = pandas.to_datetime(nodes["joined"])
    if form == "indexed frame":
        nodes = nodes.set_index("id")
    elif form == "parquet":
        edges.to_parquet(edges := tmp_path / "e.parquet")
        nodes.to_parquet(nodes := tmp_path / "n.parquet")
    elif form == "xlsx":
        edges.to_excel(edges := tmp_path / "e.xlsx", index=False)
        with pandas.ExcelWriter(tmp_path / "n.xlsx") as book:
            pandas.DataFrame([["Notes"]]).to_excel(
                book, sheet_name="about", index=False, header=False
            )
            nodes.to_excel(book, sheet_name="people", index=False, startrow=2, startcol=1)
            book.sheets["people"]["A1"] = "Our customers"
        nodes = tmp_path / "n.xlsx"
    found = read_graph(edges, nodes, "label")
    assert (found.node_ids, found.feature_names) == (expected.node_ids, expected.feature_names)
    assert_close(
        [found.x, found.y, found.graph.edge_index],
        [expected.x, expected.y, expected.graph.edge_index],
    )


def test_arrays_follow_the_same_rule():
    edges, nodes = customers(60)
    expected = read_graph(edges, nodes, "label")
    found = GraphData(expected.graph, nodes, nodes["label"].sort_values())
    assert found.schema.of_role("feature") == expected.schema.of_role("feature")
    assert (found.class_names, found.y.tolist()) == (expected.class_names, expected.y.tolist())
    assert GraphData(expected.graph, y=numpy.arange(60)).y.is_floating_point()


def test_pairs_in_brackets_are_no_negative_numbers(tmp_path):
    assert feature(tmp_path, ["(3,4)", "(7,15)"]).tolist() == [[3, 4], [7, 15]]


def test_an_array_keeps_its_row_numbers_but_names_them():
    with pytest.warns(UserWarning, match=r"x\[1\] looks like ids or row numbers"):
        data = GraphData(gnn.Graph([], 60), numpy.stack([NOISE, range(60)], axis=1), CLASSES)
    assert data.num_features == 2


def test_printing_shows_the_description():
    text = str(read_graph(*customers(60), "label", undirected=True))
    for fact in (
        "'plan' +feature +category +3: 'basic'",
        "'age' +feature +number +fill .* scale",
        "'joined' +feature +date",
        "'label' +target",
        "undirected, from 'payer' to 'payee', no weights",
    ):
        assert re.search(fact, text), text


@pytest.mark.parametrize("start", [b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"])
def test_a_damaged_binary_table(tmp_path, start):
    (tmp_path / "a").write_bytes(start + b"rest")
    with pytest.raises(ValueError, match=r"cannot be read|save it as"):
        read_graph(tmp_path / "a")
