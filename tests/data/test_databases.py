import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy
import pandas
import pytest
import torch
from shop import ordered_within, shop

from graphnn.data import read_tables

LINKS = [
    ("orders", "customer_id", "customers"),
    ("order_lines", "article", "products"),
    ("order_lines", "order_id", "orders"),
]


def described(database):
    edges = database.graph.edge_index_dict
    times = {name: own.tolist() for name, own in database.row_times.items()}
    return database.structure.keys, {link: edges[link].tolist() for link in LINKS}, times


def test_keys_links_and_times_are_found():
    tables = shop()
    database = read_tables(tables)
    assert database.structure.keys == {"customers": "id", "products": "sku", "orders": "order_id"}
    assert sorted(link[:3] for link in database.structure.links) == sorted(LINKS)
    assert database.structure.times == {"orders": "date"}
    edges = database.graph.edge_index_dict
    assert edges[LINKS[0]][1].tolist() == (tables["orders"].customer_id - 100).tolist()
    assert torch.equal(edges["customers", "rev_customer_id", "orders"], edges[LINKS[0]].flip(0))
    inherited = database.row_times["orders"][tables["order_lines"].order_id]
    assert database.row_times["order_lines"].tolist() == inherited.tolist()
    assert "order_lines: 1,800 rows, time from 'orders'" in repr(database)


def test_a_folder_and_sqlite_read_as_the_frames_do(tmp_path):
    tables = shop()
    tables["customers"].to_csv(tmp_path / "customers.CSV", sep=";", decimal=",", index=False)
    tables["products"].to_excel(tmp_path / "products.xlsx", index=False)
    tables["order_lines"].to_parquet(tmp_path / "order_lines.parquet")
    text = tables["orders"].to_csv(index=False, date_format="%d.%m.%Y", sep="\t")
    (tmp_path / "orders.tsv").write_text(f"Orders of 2024\n\n{text}\n\n")
    (tmp_path / "README.txt").write_text("An export.")
    with closing(sqlite3.connect(tmp_path / "a b?.db")) as connection:
        for name, table in tables.items():
            table.to_sql(name, connection, index=False)
    expected = described(read_tables(tables))
    assert described(read_tables(tmp_path)) == expected
    assert described(read_tables(tmp_path / "a b?.db")) == expected


def test_declared_keys_come_first(tmp_path):
    with closing(sqlite3.connect(tmp_path / "x.sqlite")) as connection:
        connection.executescript(
            f"""
            CREATE TABLE "the staff" (badge INTEGER PRIMARY KEY, mail TEXT UNIQUE,
                                      boss INTEGER REFERENCES "The Staff");
            CREATE TABLE notes (id TEXT, writer TEXT REFERENCES "the staff"(MAIL));
            INSERT INTO "the staff" VALUES ({2**60}, 'a', NULL), ({2**60 + 1}, 'b', {2**60}),
                                           (7, 'c', {2**60 + 1});
            INSERT INTO notes VALUES ('007', 'c'), ('7', 'a');
            """
        )
    edges = read_tables(tmp_path / "x.sqlite").graph.edge_index_dict
    assert edges["the staff", "boss", "the staff"].tolist() == [[0, 2], [2, 1]]
    assert edges["notes", "writer", "the staff"].tolist() == [[0, 1], [0, 1]]


def test_chinook():
    file = Path(os.environ.get("GRAPHNN_DATA", ""), "chinook", "Chinook_Sqlite.sqlite")
    if not file.is_file():
        pytest.skip("needs chinook in $GRAPHNN_DATA")
    database = read_tables(file)
    assert (len(database.tables), len(database.structure.links)) == (11, 11)
    assert database.graph.num_edges["PlaylistTrack", "TrackId", "Track"] == 8715
    frames = {
        name: t.frame.set_axis(t.names, axis=1).rename_axis(None)
        for name, t in database.tables.items()
    }
    guessed = read_tables(frames, links={"Customer.SupportRepId": "Employee"})
    assert guessed.structure == database.structure


def test_faulty_keys_are_reported_with_table_and_row():
    tables = shop()
    tables["order_lines"].loc[5, "order_id"] = 9999
    with pytest.warns(UserWarning, match="'order_lines', row 5: '9999' in 'order_id' is no key"):
        database = read_tables(tables)
    assert database.graph.num_edges[LINKS[2]] == 1799
    assert database.row_times["order_lines"][5] == numpy.inf  # its order may be of any time
    tables["customers"].loc[7, "id"] = 103
    with pytest.raises(ValueError, match="'customers', row 7: '103' in 'id' is a key that an"):
        read_tables(tables)


def test_what_is_ambiguous_is_asked():
    people = pandas.DataFrame({"id": range(1, 9)})
    deals = pandas.DataFrame({"buyer_id": [1, 8, 8], "store_id": [1, 2, 1]})
    tables = {"people": people, "firms": people, "deals": deals}
    with pytest.raises(ValueError, match=r"'buyer_id' may refer to 'people' or 'firms'"):
        read_tables(tables)
    with pytest.warns(UserWarning, match="'store_id' may refer to .* no edges"):
        database = read_tables(tables, links={"deals.buyer_id": "Firms"})
    assert [link[:3] for link in database.structure.links] == [("deals", "buyer_id", "firms")]

    tables = shop()
    tables["orders"] = tables["orders"].rename(columns={"date": "placed", "shipped": "paid"})
    labels = {"labels": ordered_within(shop(), 1, 30), "target": "active"}
    with pytest.raises(ValueError, match="'orders' may be any of 'placed', 'paid'"):
        read_tables(tables).task("customers", time="date", **labels)
    database = read_tables(tables, times={"Orders": "Placed"})
    assert len(database.task("customers", time="date", **labels)) == 1080
    with pytest.raises(ValueError, match="'date' holds times; name it with time="):
        database.task("customers", **labels)
    with pytest.raises(ValueError, match="the graph would give it away"):
        database.task("orders", "customer_id")
    labels["labels"].loc[3, "customer_id"] = 1
    with pytest.raises(ValueError, match="row 3: '1' in 'customer_id' is no key of 'customers'"):
        database.task("customers", time="date", **labels)


def test_times_as_numbers_are_not_overlooked():
    tables = shop()
    tables["reviews"] = pandas.DataFrame({"customer_id": [100, 100], "date": [45300, 45400]})
    labels = {"labels": ordered_within(tables, 1, 30), "target": "active", "time": "date"}
    with pytest.raises(ValueError, match="the time of 'reviews' may be"):
        read_tables(tables).task("customers", **labels)
    assert read_tables({n: tables[n] for n in ("customers", "reviews")}).structure.times


def test_a_row_of_totals_and_other_accents(tmp_path):
    (tmp_path / "towns.csv").write_text("town,size\nB\u00e9ziers,3\nNice,4\n", "utf-8")
    (tmp_path / "shops.csv").write_text("id,town\n1,Nice\n2,Be\u0301ziers\nTotal,\n", "utf-8")
    with pytest.warns(UserWarning, match="line 4: the row 'Total' is left out"):
        edges = read_tables(tmp_path).graph.edge_index_dict
    assert edges["shops", "town", "towns"].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("cancelled_at", lambda dates: dates),
        ("period", lambda dates: dates.dt.strftime("%Y%m%d").astype(int)),
        ("ts", lambda dates: dates.astype("datetime64[s]").astype(int)),
        ("sent_at", lambda dates: dates.astype("datetime64[ms]").astype(int)),
    ],
)
def test_an_event_has_its_own_time_however_it_is_written(name, spell):
    tables = shop()
    orders = tables["orders"]
    tables["events"] = pandas.DataFrame({"order_id": orders.order_id, name: spell(orders.shipped)})
    days = (orders.shipped - numpy.datetime64(0, "D")).dt.days
    assert read_tables(tables).row_times["events"].tolist() == days.tolist()


def test_counts_are_no_foreign_keys_and_lone_tables_are_named():
    tables = shop()
    tables["customers"] = tables["customers"].assign(num_orders=3, orders=4)
    tables["customer_details"] = tables["customers"][["id", "age"]]
    tables["weather"] = pandas.DataFrame({"rain": [0.5]})
    database = read_tables(tables)
    expected = [*LINKS, ("customer_details", "id", "customers")]
    assert sorted(link[:3] for link in database.structure.links) == sorted(expected)
    with pytest.warns(UserWarning, match="no foreign key leads from 'weather'"):
        database.task("customers", "age")
