"""The `graphnn` command."""

import re
from pathlib import Path

import pandas
import pytest
from helpers import run_python
from shop import ordered_within, shop

from graphnn.cli.main import main


@pytest.fixture(autouse=True)
def assay(tmp_path, monkeypatch):
    pytest.importorskip("rdkit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    rows = [
        f"{'C' * size}{end};{y},5;{kind}\n"
        for size in range(1, 61)
        for end, y, kind in (("N", 1, "$a$"), ("O", 4, "b"))
    ]
    Path("assay.csv").write_text("SMILES;y;kind\n" + "".join(rows))
    Path("new.smi").write_text("CCCN\nCCCO\nnonsense\n")


def run(text):
    main(text.split())


def test_molecules_from_file_to_file(capsys):
    run("fit assay.csv --target y --out m.safetensors --epochs 20 --predictions t.csv --plot p.png")
    out, errors = capsys.readouterr()
    assert "chosen: " in out and "test: rmse" in out and errors == ""
    assert len(pandas.read_csv("t.csv")) == 12 and Path("p.png").read_bytes().startswith(b"\x89PNG")
    run("predict m.safetensors new.smi --out scored.csv --interval 0.9")
    assert capsys.readouterr().err.startswith("graphnn: warning: new.smi: 1 molecule(s) are not")
    scored = pandas.read_csv("scored.csv")
    assert scored.predicted_y[:2].tolist() == pytest.approx([1.5, 4.5], abs=0.6)
    assert (scored.low_y < scored.high_y).tolist() == [True, True, False]
    run("fit assay.csv --target kind --from m.safetensors --out k.safetensors --epochs 10")
    run("predict k.safetensors new.smi --out scored.csv --force")
    assert pandas.read_csv("scored.csv").predicted_kind[:2].tolist() == ["$a$", "b"]


def test_nodes_from_file_to_file(capsys):
    Path("e.csv").write_text("".join(f"n{n},n{(n + 2) % 60}\n" for n in range(60)))
    rows = (f"n{n},{n % 2 + n % 7 / 10},{'ab'[n % 2]}\n" for n in range(60))
    Path("n.csv").write_text("id,size,label\n" + "".join(rows))
    run("fit e.csv --nodes n.csv --target=-1 --out m.safetensors --epochs 15 --folds 2")
    assert "test in 2 folds: accuracy" in capsys.readouterr().out
    run("predict m.safetensors e.csv --nodes n.csv --out scored.csv")
    assert (pandas.read_csv("scored.csv").predicted_label == [*"ab"] * 30).mean() > 0.9


def test_cora_as_its_authors_saved_it(data_root, capsys):
    files = data_root / "linqs/cora.cites", "--nodes", data_root / "linqs/cora.content.gz"
    main(["fit", *map(str, files), *"--target=-1 --out m --predictions p.csv --epochs 40".split()])
    assert float(re.search(r"test: accuracy ([\d.]+)", capsys.readouterr().out)[1]) > 0.83
    rows = Path("p.csv").read_text().splitlines()
    assert (len(rows), rows[1].startswith("31336,Neural_Networks,")) == (2709, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit assay.csv --target y --out assay.csv --force", "is an input"),
        ("fit assay.csv --target y --out link --force", "is an input"),
        ("fit assay.csv --target y --out new.smi", "pass --force"),
        ("fit assay.csv --target y --out a --plot a", "a file of its own"),
        ("fit assay.csv --target logS --out a", "no columns named 'logS'"),
        ("fit absent.csv --target y --out a", "absent.csv"),
        ("fit assay.csv --target y --out a --metric f1", "'rmse'"),
        ("fit assay.csv --out a", "--target"),
        ("predict assay.csv new.smi --out a.csv", "assay.csv"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(arguments, cause, capsys):
    Path("link").symlink_to("assay.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(SystemExit) as stop:
        run(arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code and cause in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help():
    assert "--class-weight" in run_python("-m", "graphnn", "fit", "--help")


def test_links_from_file_to_file():
    rows = [
        f"u{user};=song{3 * (user * n % 7) + user % 3}\n" for user in range(60) for n in (1, 2, 3)
    ]
    Path("plays.csv").write_text("user;song\n" + "".join(rows))
    run("fit plays.csv --links --out m.safetensors --epochs 2")
    run("recommend m.safetensors plays.csv -k 2 --sources u1 u2 --out best.csv")
    best = pandas.read_csv("best.csv")
    assert best.source.tolist() == ["u1", "u1", "u2", "u2"]
    assert best.target.str.startswith("'=song").all()
    Path("pairs.csv").write_text(f"song,user\n{best.target[0][1:]},u1\n")
    run("predict m.safetensors plays.csv --pairs pairs.csv --out scored.csv")
    assert pandas.read_csv("scored.csv").score[0] == pytest.approx(best.score[0], abs=1e-5)
    with pytest.raises(SystemExit):
        run("recommend m.safetensors plays.csv --out plays.csv --force")


def test_a_database_from_file_to_file(capsys):
    Path("shop").mkdir()
    for name, table in (tables := shop(40, 200)).items():
        table.to_csv(f"shop/{name}.csv", index=False)
    ordered_within(tables, -30, 0).to_csv("labels.csv", index=False)
    task = "--table customers --labels labels.csv --target active --time date"
    run(f"fit shop --times orders.date {task} --epochs 1 --out m.safetensors")
    assert "refers to: customers by 'customer_id'" in capsys.readouterr().out
    run("predict m.safetensors shop --out now.csv")
    run("predict m.safetensors shop --labels labels.csv --out then.csv")
    assert [len(pandas.read_csv(name)) for name in ("now.csv", "then.csv")] == [40, 360]
    with pytest.raises(SystemExit):
        run("predict m.safetensors shop --out shop/orders.csv --force")
    assert len(pandas.read_csv("shop/orders.csv")) == 200
