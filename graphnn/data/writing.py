"""Writing a file so that nothing is lost: whole or not at all, and never over an input."""

import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphnn.data.readers.files import PathLike

_WORKPLACES = f".*.{'[0-9a-f]' * 8}.partial"
_SECONDS_TO_LOCK = 10


@contextmanager
def replacing(path: PathLike, inputs: Iterable[Path | str] = ()) -> Iterator[Path]:
    """A new file, which takes the place of `path` only once it is whole and on the disk.

    It lies in a hidden folder of its own, with any scratch files of the library that writes it.
    That folder is locked, so one whose lock is free was left by a kill.
    """
    from filelock import FileLock

    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is a folder or a device; name a file")
    check_is_no_input(target, inputs)
    target.parent.mkdir(parents=True, exist_ok=True)
    _clear_leftovers(target.parent)
    workplace = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.partial")
    partial = workplace / "contents"
    try:
        with FileLock(workplace / "lock"):  # which makes the folder
            partial.touch()
            if target.exists():
                shutil.copymode(target, partial)
            mode = partial.stat().st_mode
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.chmod(mode)  # safetensors makes its own file, for its owner alone
            partial.replace(target)
    finally:
        shutil.rmtree(workplace, ignore_errors=True)


def check_is_no_input(target: Path, inputs: Iterable[Path | str]) -> None:
    """`inputs` are paths, which also stand for any link to their file, and fingerprints."""
    for source in inputs if target.is_file() else ():
        if isinstance(source, str):
            is_same = source == fingerprint(target)
        else:
            is_same = source.exists() and target.samefile(source)
        if is_same:
            raise ValueError(f"{target} is the input file of this data or model; write to another")


def fingerprint(file: Path) -> str:
    """From its size and its start, so it says nothing about where the file lies."""
    import xxhash

    with file.open("rb") as stream:
        return xxhash.xxh3_64_hexdigest(stream.read(1 << 20), seed=file.stat().st_size)


def _clear_leftovers(folder: Path) -> None:
    from filelock import FileLock

    for workplace in folder.glob(_WORKPLACES):
        with suppress(OSError):  # such as the timeout, if its writer is alive
            if workplace.is_file():
                workplace.unlink()
            elif (workplace / "contents").exists() or _is_old(workplace):
                with FileLock(workplace / "lock", blocking=False):
                    pass
                shutil.rmtree(workplace)


def _is_old(workplace: Path) -> bool:
    """A new, empty one may belong to a writer that has yet to lock it."""
    return time.time() - workplace.stat().st_mtime > _SECONDS_TO_LOCK
