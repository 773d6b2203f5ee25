"""Whatever happens to the cache on disk, a kernel is compiled again and gives its result."""

import errno
import os
import shutil

import pytest
import torch
from numba.core import caching, config

from graphnn.runtime import jit


def fill(value):
    def body(task, out):
        out[0] = value

    return body


@pytest.fixture(params=["built-in", "generated"])
def is_loaded(request, tmp_path, monkeypatch):
    """Runs a kernel as a new process would, and says whether it came from the cache."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    # Numba must not fall back on the folders that real kernels are in.
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [caching.UserProvidedCacheLocator])

    def run(value=7):
        kernel, out = jit.Kernel(fill, is_private=request.param == "generated"), torch.zeros(1)
        kernel((value,), 1, out)
        assert out.item() == value
        (version,) = kernel._versions.values()
        return bool(version.callback.cache_hits)

    return run


def with_zeros_in_the_middle(content):
    third = len(content) // 3
    return content[:third] + bytes(third) + content[2 * third :]


DAMAGES = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeros": with_zeros_in_the_middle,
    "other number": lambda content: content.replace(b"\0\0\xe0\x40", b"\0\0\0\x41"),  # 7.0 to 8.0
}


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [*(("nbc", name) for name in DAMAGES), ("nbi", "empty"), ("nbi", "cut"), ("nbi", "zeros")],
)
def test_a_damaged_file_is_replaced(is_loaded, tmp_path, suffix, damage):
    assert not is_loaded()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    content = file.read_bytes()
    if (damaged := DAMAGES[damage](content)) == content:
        pytest.skip("this processor's code spells the number differently")
    file.write_bytes(damaged)
    assert not is_loaded()
    assert is_loaded()


def test_a_file_of_another_kernel_is_not_run(is_loaded, tmp_path):
    is_loaded(7), is_loaded(8)
    shutil.copy(*tmp_path.rglob("*.nbc"))
    assert sorted([is_loaded(7), is_loaded(8)]) == [False, True]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("has_damaged_index", [False, True])
def test_a_disk_that_takes_no_files(is_loaded, tmp_path, monkeypatch, code, has_damaged_index):
    def refuse(*paths):
        raise OSError(code, os.strerror(code))

    if has_damaged_index:
        is_loaded()
        next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr(os, "replace", refuse)
    assert not is_loaded()


def test_a_file_in_the_folders_place(is_loaded, tmp_path):
    (tmp_path / "cache").touch()
    assert not is_loaded()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_folder_in_a_files_place(is_loaded, tmp_path, suffix):
    is_loaded()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.unlink()
    file.mkdir()
    assert not is_loaded()


def test_processors_with_other_features_share_no_file(is_loaded, tmp_path, monkeypatch):
    is_loaded()
    monkeypatch.setattr(jit, "TARGET", (*jit.TARGET[:2], "+other"))
    assert not is_loaded()
    assert len([*tmp_path.rglob("*.nbi")]) == len([*tmp_path.rglob("*.nbc")]) == 2
