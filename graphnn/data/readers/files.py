"""Opening users' files."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

PathLike = str | os.PathLike[str]


def open_bytes(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def suffix_of(path: Path) -> str:
    """The suffix in lower case, under any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def naming(path: Path, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a broken archive, or a parser's errors of these `kinds`, into one that names `path`."""
    faults: tuple[type[Exception], ...] = (EOFError, gzip.BadGzipFile, zlib.error, *kinds)
    try:
        yield
    except faults as error:
        raise ValueError(f"{path} cannot be read: {error}") from error
