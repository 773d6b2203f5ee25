"""Features against RDKit's own answers, molecule files as people save them, and splits."""

import gc
import gzip

import pandas
import pytest
import torch
from torch.testing import assert_close

import graphnn as gnn
from graphnn.data import Molecules, molecules, read_molecules
from graphnn.data.readers import molecule_files

Chem = pytest.importorskip("rdkit.Chem")
NAN = float("nan")
ODD = [
    *("C", "O", "[Na+].[Cl-]", "[H][H]", "[2H]O[2H]", "*C", "[Fe+3]", "[Og]", "[U+6]", "[CH3]"),
    *("N->[Pt](<-N)(Cl)Cl", "FS(F)(F)(F)(F)F", "C1CC1C#N", "C1CCCCCCCCCCC1", "c1ccc2[nH]ccc2c1"),
    *("C/C=C/C(=O)[O-]", "C[C@H](N)C(=O)O", "C[N+](=O)[O-]", "CN(=O)=O", "[Mo]$[Mo]"),
]
CLEAN = "smiles,logS,toxic\nCCO,1.5,1\nc1ccccc1,,0\nCCN,-0.25,\n"
SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "title": ("Assay 7,,\n\n" + CLEAN).encode(),
    "empty rows": CLEAN.replace("\n", "\n,,\n\n").encode(),
    "letter case": CLEAN.replace("smiles,logS", " SMILES , LOGS").encode(),
    "missing marks": CLEAN.replace(",,", ",N/A,").encode(),
}


def fingerprint(smiles):
    """What any network that ignores the atoms' order could see."""
    mols = Molecules(smiles)
    torch.manual_seed(0)
    model = gnn.models.DMPNN(mols.num_features, 16, 4, 8, edge_dim=mols.num_edge_features).double()
    return model(mols.x.double(), mols.graph, mols.edge_attr.double())


def test_every_valid_molecule_has_its_atoms_and_bonds():
    for smiles, item in zip(ODD, Molecules(ODD), strict=True):
        mol = Chem.MolFromSmiles(smiles)
        bonds = {(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in mol.GetBonds()}
        assert len(item.x) == mol.GetNumAtoms()
        assert {*map(tuple, item.graph.edge_index.T.tolist())} == bonds | {b[::-1] for b in bonds}


def test_atoms_get_equal_flags_only_if_they_are_alike():
    kinds = {}
    for smiles, item in zip(ODD, Molecules(ODD), strict=True):
        for atom, flags in zip(Chem.MolFromSmiles(smiles).GetAtoms(), item.x.tolist(), strict=True):
            facts = atom.GetAtomicNum(), atom.GetDegree(), atom.GetTotalNumHs(), atom.IsInRing()
            assert kinds.setdefault(tuple(flags), facts) == facts


@pytest.mark.parametrize("smiles", [*ODD[12:18], "C[C@@H]1CC[C@H](O)CC1", "F/C=C\\[C@H](Cl)Br"])
def test_the_spelling_does_not_matter(smiles):
    found = fingerprint(Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 8, randomSeed=1))
    assert_close(found, found[:1].expand_as(found))


@pytest.mark.parametrize(
    "smiles", [["C[C@H](N)O", "N[C@@H](C)O", "C[C@@H](N)O"], ["C/C=C/C", "C\\C=C\\C", "C/C=C\\C"]]
)
def test_stereoisomers_differ(smiles):
    first, same, other = fingerprint(smiles)
    assert_close(first, same)
    assert (first - other).abs().max() > 1e-5


def test_an_unreadable_molecule_keeps_its_row():
    texts = ["CCO", "not a molecule", "CCN", "", None, "C(C)(C)(C)(C)C", "C" * 10**5, "CC\nO"]
    with pytest.warns(UserWarning, match=r"6 molecule.*'not a molecule' \(row 1\)"):
        mols = Molecules(texts)
    assert mols.is_valid.tolist() == [True, False, True] + [False] * 5


def test_workers_give_the_same_features(monkeypatch):
    alone = Molecules(ODD)
    monkeypatch.setattr(molecules, "_PIECE", 3)
    monkeypatch.setattr(molecules, "_PARALLEL_FROM", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    shared = Molecules(ODD)
    for part in ("x", "edge_attr"):
        assert torch.equal(getattr(alone, part), getattr(shared, part))
    assert torch.equal(alone.graph.edge_index, shared.graph.edge_index)


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", ["assay.csv", "ASSAY.CSV.GZ"])
def test_tables_as_people_save_them(tmp_path, monkeypatch, form, name):
    monkeypatch.setattr(molecule_files, "CHUNK_ROWS", 2)
    (tmp_path / name).write_bytes(gzip.compress(SAVED[form]) if "GZ" in name else SAVED[form])
    mols = read_molecules(tmp_path / name, smiles="smiles", targets=["logS", "toxic"])
    assert mols.smiles == ["CCO", "c1ccccc1", "CCN"]
    assert_close(mols.y, torch.tensor([[1.5, 1], [NAN, 0], [-0.25, NAN]]), equal_nan=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("smiles,y\nC,1\n\nCC,>ten\nCCC,2\n", "line 4: '>ten' in 'y' is not a number"),
        ("smiles;y\nC;1,234\nCC;2\n", "line 2: '1,234' in 'y' is ambiguous"),
        ("smiles,y\n" + "C,1\n" * 300 + "CC,2,5\n", "line 302.* more than 2 cells"),
        ("smiles,y\n" + "C,1\n" * 300 + "CC,2,5,6,7\n", "line 302"),
        ("smiles,y\nC,inf\nCC,1\n", "line 2: 'inf'"),
        ("smiles,value\nC,1\n", "no columns named 'y', in: 'smiles', 'value'"),
        ("smiles,y,Y,y\nC,1,2,3\n", "2 columns named 'y'"),
        ("smiles,y\n", "no molecules"),
        ("", "is empty"),
        ("smiles,y\n" + "C,1\n" * 300 + "C\0O,2\n", "zero byte"),
    ],
)
def test_an_unclear_table_names_the_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.csv.*{message}"):
        read_molecules(tmp_path / "a.csv", targets="y")


def test_an_sd_file_with_a_broken_record(tmp_path):
    blocks = [Chem.MolToMolBlock(Chem.MolFromSmiles(s)) for s in ("CCO", "CC", "C[C@H](N)O")]
    blocks[1] = blocks[1].replace("  2  1", "  9  1")
    text = "".join(f"{block}> <pKa>\n{at}.5\n\n$$$$\n" for at, block in enumerate(blocks))
    (tmp_path / "a.sdf").write_text(text, newline="\r\n")
    with pytest.warns(UserWarning, match="record 2"):
        mols = read_molecules(tmp_path / "a.sdf", targets="PKA")
    assert mols.smiles == ["CCO", "", "C[C@H](N)O"]
    assert mols.y[[0, 2], 0].tolist() == [0.5, 2.5]


def test_splits_keep_repeats_and_scaffolds_together():
    rings = [f"C1{'C' * size}1" for size in range(2, 32)]
    mols = Molecules(
        [side + ring for ring in rings for side in ("O", "N")] + [f"O{r}" for r in rings]
    )
    kinds = torch.tensor([*range(60), *range(0, 60, 2)])
    for split, groups in ((mols.random_split(seed=1), kinds), (mols.scaffold_split(), kinds // 2)):
        assert sorted(torch.cat(split).tolist()) == [*range(90)]
        assert sum(len(groups[part].unique()) for part in split) == len(groups.unique())
        assert min(map(len, split)) >= 6


@pytest.mark.parametrize(
    "form", ["column", "frame", "list", "array", "tensor", "table", "parquet", "xlsx"]
)
def test_whole_numbers_are_a_measurement_in_every_form(tmp_path, form):
    table = pandas.DataFrame({"smiles": ["C", "CC", "CCC"], "percent": [0, 105, 2]})
    y = table["percent"]
    labels = {"column": y, "frame": y.to_frame(), "list": [*y], "array": y.to_numpy()}
    if form in (*labels, "tensor"):
        mols = Molecules(table["smiles"], labels.get(form, torch.tensor([*y])))
    else:
        if form != "table":
            getattr(table, f"to_{form.replace('xlsx', 'excel')}")(table := tmp_path / f"a.{form}")
        mols = read_molecules(table, targets="percent")
    assert (mols.y.flatten().tolist(), mols.y.dtype, mols.class_names) == (
        [0, 105, 2],
        torch.float32,
        None,
    )
    assert mols.y.dim() == (1 if form in ("column", "list", "array", "tensor") else 2)
    assert mols.target_names == ["y" if form in ("list", "array", "tensor") else "percent"]


def test_a_tensor_of_labels_keeps_its_precision():
    y = torch.tensor([0.1, 1e9 + 1], dtype=torch.float64)
    assert torch.equal(Molecules(["C", "N"], y).y, y)


def test_classes_of_molecules():
    assert Molecules(["C", "N", "O"], ["b", None, "a"]).y.tolist() == [1, -1, 0]
    assert Molecules(["C", "N", "O"], [5, 7, 5], classes=True).class_names == ["5", "7"]
    assert Molecules(["C", "N"], [2, 0], class_names=[*"xyz"]).y.tolist() == [2, 0]
    with pytest.raises(ValueError, match="'w' in 'y' is none of the classes"):
        Molecules(["C", "N"], ["x", "w"], class_names=[*"xyz"])


@pytest.mark.parametrize(
    "lines",
    [
        ["CCC |^1:0|", "ClCCCl 1,2-dichloroethane"],
        ["ClCCCl 1,2-dichloroethane", "CC(Cl)Cl 1,1-dichloroethane"],
        ["CC(=O)O acetic acid", "CC |^1:0,1| a, b; c", "O"],
        ["C[C@H](N)O |&1:1|\tracemic one", "CCO\tethanol"],
    ],
)
def test_a_smiles_file_reads_as_in_rdkit(tmp_path, lines):
    (tmp_path / "a.smi").write_text("\n".join(lines))
    mols = read_molecules(tmp_path / "a.smi")
    for line, smiles, name in zip(
        lines, mols.smiles, mols.table.iloc[:, 1].fillna(""), strict=True
    ):
        expected = Chem.MolFromSmiles(line)
        assert Chem.MolToCXSmiles(Chem.MolFromSmiles(smiles)) == Chem.MolToCXSmiles(expected)
        assert name == (expected.GetProp("_Name") if expected.HasProp("_Name") else "")


@pytest.mark.parametrize(
    "text",
    ["CCO a 1.5\nC |^1:0| b 2", "SMILES Name y\nCCO a 1.5\nC |^1:0| b 2", "CCO,a,1.5\nC,b,2"],
)
def test_a_smiles_file_with_columns(tmp_path, text):
    (tmp_path / "a.smi").write_text(text)
    assert read_molecules(tmp_path / "a.smi", targets=-1).y.tolist() == [[1.5], [2]]


def test_every_salt_in_tox21_has_a_parent(data_root):
    table = pandas.read_csv(data_root / "moleculenet/tox21.csv.gz")
    salts = [s for s in table["smiles"] if "." in s and Chem.MolFromSmiles(s)]
    parents = Molecules(salts).prepared(gnn.data.Schema(keeps_fragments=False), warns=False)
    assert len(salts) > 200
    assert min(len(item.x) for item in parents) > 0


def test_a_split_column_is_the_split():
    table = pandas.DataFrame(
        {"smiles": ["C", "N", "O"], "y": [1.5, 2, 3], "Set": ["test", "train", "val"]}
    )
    assert read_molecules(table, targets="y")[1:].train_mask.tolist() == [True, False]


@pytest.mark.parametrize("rows", [[1], (1,), torch.tensor([1]), [False, True], [-1]])
def test_a_batch_by_any_index(rows):
    assert Molecules(["C", "CCO"]).batch(rows).graph.num_nodes == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.sdf", "a.smi", "a.csv"])
def test_files_are_closed(tmp_path, name):
    block = Chem.MolToMolBlock(Chem.MolFromSmiles("CCO")) + "$$$$\n"
    (tmp_path / name).write_text(block if "sdf" in name else "smiles\nCCO\n")
    assert read_molecules(tmp_path / name).smiles == ["CCO"]
    gc.collect()
