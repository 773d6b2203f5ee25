"""Edge lists, node tables and the formats of networkx and scipy."""

import networkx
import numpy
import pytest
import scipy.io
import scipy.sparse
import torch

from graphnn.data import GraphData, read_graph

EDGES = [(10, 7), (7, 300), (300, 10), (10, 300)]
LISTS = {
    "plain": "10 7\n7 300\n300 10\n10 300\n",
    "snap": "# Directed graph\n# FromNodeId\tToNodeId\n10\t7\n7\t300\n300\t10\n10\t300\n",
    "header": "source,target\n10,7\n7,300\n300,10\n10,300",
    "other order": "Target;Source\r\n7;10\r\n300;7\r\n\r\n10;300\r\n300;10\r\n",
    "title": "Links,\n\na,b\n10,7\n7,300\n,\n300,10\n10,300\n",
    "row numbers": ",u,v\n0,10,7\n1,7,300\n2,300,10\n3,10,300\n",
    "empty column": ",10,7\n,7,300\n,300,10\n,10,300\n",
    "floats": "10.0,7\n7.0,300\n300.0,10\n10.0,300\n",
    "padded": "  10    7\n   7  300\n# a note\n 300   10\n  10  300\n",
}


def named_edges(data):
    return [(data.node_ids[a], data.node_ids[b]) for a, b in data.graph.edge_index.T.tolist()]


@pytest.fixture
def write(tmp_path):
    def to_file(text, name="edges.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return to_file


@pytest.mark.parametrize("form", LISTS)
def test_edge_lists(write, form):
    data = read_graph(write(LISTS[form]))
    assert named_edges(data) == EDGES
    assert data.edge_weight is None


def test_ids_stay_as_they_are_written(write):
    data = read_graph(write('from,to,weight\n007,7,0.5\nNA,"x, y",2\n7,1e3,1\n'))
    assert named_edges(data) == [("007", "7"), ("NA", "x, y"), ("7", "1e3")]
    assert data.edge_weight.tolist() == [0.5, 2, 1]


def test_a_node_table(write):
    nodes = "ID;age;colour;Label;part\n300;2,5;red;b;train\n7;;Blue;;\n"
    nodes += "10;3,5;RED;a;test\n9;6;blue;a;val"
    with pytest.warns(UserWarning, match="'age'.* mean"):
        data = read_graph(write(LISTS["header"]), write(nodes, "n.csv"), "label", split="part")
    assert (data.node_ids, named_edges(data)) == ([300, 7, 10, 9], EDGES)
    assert (data.class_names, data.y.tolist()) == (["a", "b"], [1, -1, 0, 0])
    assert data.feature_names == ["age", "colour=blue", "colour=red"]
    assert data.x.tolist() == [[2.5, 0, 1], [4, 1, 0], [3.5, 0, 1], [6, 1, 0]]
    assert data.test_mask.tolist() == [False, False, True, False]


def test_a_second_id_is_no_feature(write):
    files = write("1,2\n"), write("id,page_id,group_id,paid,y\n1,71,5,3,a\n2,90,5,4,b\n", "n.csv")
    with pytest.warns(UserWarning, match="'page_id'.* are not features"):
        assert read_graph(*files, "y").feature_names == ["group_id", "paid"]
    assert read_graph(*files, "y", features=["page_id"]).x.tolist() == [[71], [90]]


def test_nodes_that_the_table_lacks_come_last(write):
    with pytest.warns(UserWarning, match="1 node.*'300'"):
        data = read_graph(write(LISTS["plain"]), write("id,x,y\n7,1,0.5\n10,3,1.5\n", "n.csv"), "y")
    assert (data.node_ids, data.x.flatten().tolist()) == ([7, 10, 300], [1, 3, 2])
    assert data.y.isnan().flatten().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        ("1,2\n3,\n4,5\n", None, "line 2: this edge has only one end"),
        ("1,2,0.5\n3,4,\n4,5,1\n", None, "line 2: .* is no weight"),
        ("u,v\na,b\nb,c\n", None, "line 1: .* may be a header or an edge"),
        ("1,2\n", "id,y\n1,a\n2,b\n1,c\n", "line 4: '1' in 'id' is an id that an earlier row has"),
        ("1,2\n", "id,y\nx,a\nz,b\n", "no id in .* is in"),
        ("1,2\n", "id,y\n1,Cat\n2,cat\n", "also spelled"),
    ],
)
def test_an_unclear_file_names_the_cause(write, edges, nodes, message):
    with pytest.raises(ValueError, match=message):
        read_graph(write(edges), nodes and write(nodes, "n.csv"), nodes and "y")


@pytest.mark.parametrize("suffix", ["graphml", "gml"])
def test_networkx_formats(tmp_path, suffix):
    club = networkx.karate_club_graph()
    getattr(networkx, f"write_{suffix}")(club, tmp_path / f"a.{suffix}")
    data = read_graph(tmp_path / f"a.{suffix}", target="club")
    assert data.node_ids == [*club]
    assert (data.to_scipy() != networkx.to_scipy_sparse_array(club)).nnz == 0
    assert [data.class_names[y] for y in data.y] == [club.nodes[n]["club"] for n in club]


def test_matrix_market(tmp_path):
    matrix = scipy.sparse.coo_array(([2.0, 3.0], ([0, 2], [1, 0])), shape=(4, 4))
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix)
    data = read_graph(tmp_path / "a.mtx")
    assert (named_edges(data), data.edge_weight.tolist()) == ([(1, 2), (3, 1)], [2, 3])


@pytest.mark.parametrize(
    "body", ["2 2 1\n3 1 1", "2 2 2\n1 1 1", "2 3 1\n1 1 1", "2 2 1\n1", "9" * 30]
)
def test_a_broken_matrix(write, body):
    with pytest.raises(ValueError, match=r"a\.mtx cannot be read"):
        read_graph(write(f"%%MatrixMarket matrix coordinate real general\n{body}", "a.mtx"))


def test_cora_as_its_authors_wrote_it(data_root):
    folder = data_root / "linqs"
    data = read_graph(folder / "cora.cites", folder / "cora.content.gz", target=-1, undirected=True)
    assert (data.x.shape, data.graph.num_edges, data.num_classes) == ((2708, 1433), 10556, 7)
    assert data.class_names[data.y[data.node_ids.index(31336)]] == "Neural_Networks"
    assert torch.equal(data.x.sum(), torch.tensor(49216.0))


@pytest.mark.parametrize(
    "text",
    [
        "id,from_id,to_id\n0,5,6\n1,6,9",
        "edge_id,u,v\n0,5,6\n1,6,9",
        "Unnamed: 0,a,b\n0,5,6\n1,6,9",
        "id,user_a,user_b\n0,5,6\n1,6,9",
        "date,toNode,fromNode\n2021-01-10,6,5\n2021-01-11,9,6",
        "weight,v,u\n1,6,5\n2,9,6",
        "From Bank,From Account,To Bank,To Account\n1,5,1,6\n1,6,1,9",
        "user1_id,user1_name,user2_id,user2_name\n5,e,6,f\n6,f,9,i",
        "step,amount,nameOrig,oldbalance,nameDest\n1,2,5,0.5,6\n1,3,6,1.5,9",
        "employee,manager,valid_from,valid_to\n5,6,2019,2020\n6,9,2001,2002",
        "employee,manager,from,to\n5,6,2019-01-01,2020-01-01\n6,9,2001-01-01,2002-01-01",
        "caller,callee,start,end\n5,6,10,20\n6,9,30,40",
        "head,relation,tail\n5,likes,6\n6,knows,9",
        ",0,1\n0,5,6\n1,6,9",
        "5 6 {}\n6 9 {'weight': 2}",
        "ticket_id,user_id,friend_id\n101,5,6\n102,6,9",
        "paper_id,author_id,coauthor_id\n101,5,6\n102,6,9",
        "id,parent_id,depth\n5,6,1\n6,9,0",
        "employee,manager,from,to\n5,6,2008,2018\n6,9,2001,2002",
        "id,friend_id\n5,6\n6,9",
        "id,parent_id,weight\n5,6,1\n6,9,1",
        "a,b,source_type,target_type\n5,6,1,2\n6,9,1,2",
    ],
)
def test_the_ends_among_other_columns(write, text):
    assert named_edges(read_graph(write(text))) == [(5, 6), (6, 9)]


@pytest.mark.parametrize("form", ["matrix", "edge_index", "adjacency list"])
def test_other_ways_to_write_a_graph_are_refused(tmp_path, form):
    club, file = networkx.karate_club_graph(), tmp_path / "a.txt"
    if form == "adjacency list":
        networkx.write_adjlist(club, file)
    else:
        numpy.savetxt(
            file,
            networkx.to_numpy_array(club) if form == "matrix" else numpy.array(club.edges).T,
            "%d",
        )
    with pytest.raises(ValueError, match="looks like an adjacency matrix"):
        read_graph(file)


@pytest.mark.parametrize("text", ["1,2\n3,NA", "from,to\na,b\nb,NULL"])
def test_a_missing_end_is_no_node(write, text):
    with pytest.raises(ValueError, match="only one end"):
        read_graph(write(text))


def test_a_source_that_is_a_database(write):
    rows = "".join(f"g{at},g{at + 1},{'ab'[at % 2]}\n" for at in range(30))
    assert named_edges(read_graph(write("regulator,target,source\n" + rows)))[0] == ("g0", "g1")


@pytest.mark.parametrize(
    "text", ["id,desk,floor\n1,2,7\n2,3,7", "order_id,shop_id,item_id\n9,1,2\n9,1,3"]
)
def test_an_id_that_may_be_an_end(write, text):
    with pytest.raises(ValueError, match="name them with ends="):
        read_graph(write(text))


@pytest.mark.parametrize("names", ["customer_id,product_id", "userId,movieId", "author,paper"])
def test_two_kinds_of_node(write, names):
    file, (first, second) = write(f"{names}\n1,2\n2,1\n"), names.split(",")
    with pytest.raises(ValueError, match="pass bipartite=True"):
        read_graph(file)
    data = read_graph(file, write(f"{first},y\n2,a\n1,b\n", "n.csv"), "y", bipartite=True)
    assert named_edges(data) == [(f"{first}:1", f"{second}:2"), (f"{first}:2", f"{second}:1")]
    assert data.y.tolist() == [0, 1, -1, -1]
    assert read_graph(file, bipartite=False).graph.num_nodes == 2


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("Source,Target,Type,Id\n1,2,Undirected,0\n2,3,Undirected,1", "12 21 23 32"),
        ("Source,Target,Type\n1,2,undirected\n2,3,Directed", "12 21 23"),
        ("from,to,directed\n1,2,false\n2,3,false", "12 21 23 32"),
        ("# Undirected graph: a.txt\n1 2\n2 3", "12 21 23 32"),
        ("Source,Target,Type\n1,2,friend\n2,3,foe", "12 23"),
    ],
)
def test_a_file_says_that_it_is_undirected(write, text, edges):
    assert " ".join(f"{a}{b}" for a, b in sorted(named_edges(read_graph(write(text))))) == edges
    assert read_graph(write(text), undirected=False).graph.num_edges == 2


@pytest.mark.parametrize("own", [{}, {"weight": 4.0}])
def test_a_default_weight(tmp_path, own):
    graph = networkx.DiGraph([(0, 1, own), (1, 2, {})], edge_default={"weight": 2.5})
    expected = [own.get("weight", 2.5), 2.5]
    assert GraphData.from_networkx(graph).edge_weight.tolist() == expected
    (tmp_path / "a.graphml").write_text(
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
        '<key id="w" for="edge" attr.name="Weight" attr.type="double"><default>2.5</default></key>'
        '<graph edgedefault="directed"><edge source="0" target="1">'
        + '<data key="w">4</data>' * bool(own)
        + '</edge><edge source="1" target="2"/></graph></graphml>'
    )
    assert read_graph(tmp_path / "a.graphml").edge_weight.tolist() == expected


def test_gml_weights_under_value(tmp_path):
    networkx.write_gml(
        networkx.DiGraph([(0, 1, {"value": 3}), (1, 2, {"value": 0.5})]), tmp_path / "a.gml"
    )
    assert read_graph(tmp_path / "a.gml").edge_weight.tolist() == [3, 0.5]
    assert GraphData.from_networkx(networkx.read_gml(tmp_path / "a.gml")).edge_weight.tolist() == [
        3,
        0.5,
    ]


def test_times_are_no_weights(write):
    with pytest.warns(UserWarning, match="holds times"):
        assert read_graph(write("1 2 1082040961\n3 4 1082155839\n")).edge_weight is None


@pytest.mark.parametrize(
    "last", ["Total,7,", "GRAND TOTAL:,7,", ",7,Sum", "Total,7,\nAverage,3.5,"]
)
def test_a_last_row_of_totals(write, last):
    with pytest.warns(UserWarning, match="is left out"):
        data = read_graph(write("1,2\n"), write(f"id,v,y\n1,3,a\n2,4,b\n{last}\n", "n.csv"), "y")
    assert (data.node_ids, data.x.tolist(), data.class_names) == ([1, 2], [[3], [4]], ["a", "b"])


def test_a_node_may_be_called_total(write):
    files = write("from,to\nShell,Total\n"), write("id,y\nShell,a\nTotal,b\n", "n.csv")
    assert read_graph(*files, "y").node_ids == ["Shell", "Total"]


@pytest.mark.parametrize(
    "nodes",
    [
        ",user,y\n0,1,a\n1,2,b\n2,0,a",
        "y,size,name\na,0.5,1\nb,1.5,2\na,2.5,0",
        "id,page,y\n7,1,a\n8,2,b\n9,0,a",
    ],
)
def test_the_column_of_ids_is_the_one_that_the_edges_use(write, nodes):
    assert read_graph(write("0,1\n1,2\n"), write(nodes, "n.csv"), "y").node_ids == [1, 2, 0]
