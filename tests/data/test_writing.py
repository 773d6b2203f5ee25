"""A killed writer leaves nothing behind for long, and a live one is left alone."""

import os
import signal

import pytest

import graphnn as gnn
from graphnn.data.writing import replacing


@pytest.mark.parametrize("killed", [["a"] * 3, ["b", "c"], ["[x]*"]])
def test_the_next_save_clears_what_kills_left(tmp_path, killed):
    for name in killed:
        if (child := os.fork()) == 0:
            with replacing(tmp_path / name) as partial:
                partial.with_name(".tmp-of-a-library").write_bytes(b"half")
                os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(child, 0)
        assert len([*tmp_path.iterdir()]) == 1
    gnn.save(gnn.models.MLP([2, 2]), tmp_path / "a")
    assert [file.name for file in tmp_path.iterdir()] == ["a"]


def test_a_live_writer_and_other_hidden_files_are_left_alone(tmp_path):
    (tmp_path / ".notes.partial").write_text("mine")
    with replacing(tmp_path / "a") as partial:
        partial.write_text("first")
        gnn.save(gnn.models.MLP([2, 2]), tmp_path / "a")
    assert {f.name: f.read_text() for f in tmp_path.iterdir()} == {
        "a": "first",
        ".notes.partial": "mine",
    }
