"""Finds the files of a named data set, or fetches them."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

_TIMEOUT_SECONDS = 30


def find_or_download(
    files: Sequence[str],
    places: Sequence[Path],
    url: str,
    check: Callable[[Path], object],
    download: bool,
) -> Path:
    """The one of `places` that has the most of `files`, after fetching all the rest or none.

    `url` is a folder or a zip archive. `check` raises `ValueError` for a file of the wrong kind.
    """
    from http.client import HTTPException

    folder = max(places, key=lambda place: sum((place / file).is_file() for file in files))
    missing = [file for file in files if not (folder / file).is_file()]
    if not missing:
        return folder
    if not download:
        raise FileNotFoundError(f"{folder} lacks {', '.join(missing)}, which are at {url}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            (_unpack if url.endswith(".zip") else _fetch)(url, missing, Path(staging))
            for file in missing:
                check(Path(staging, file))
            for file in missing:
                Path(staging, file).replace(folder / file)
    except (OSError, HTTPException, ValueError, zipfile.BadZipFile) as error:
        raise OSError(
            f"could not download the data set ({error}). Get {', '.join(missing)} from {url} and "
            f"put them in {folder}, or name another folder with root= or GRAPHNN_DATA."
        ) from error
    return folder


def _fetch(url: str, files: Sequence[str], folder: Path) -> None:
    from urllib.request import urlopen

    for file in files:
        with urlopen(f"{url}/{file}", timeout=_TIMEOUT_SECONDS) as response:
            (folder / file).write_bytes(response.read())  # one read notices a short answer


def _unpack(url: str, files: Sequence[str], folder: Path) -> None:
    base, _, name = url.rpartition("/")
    _fetch(base, [name], folder)
    with zipfile.ZipFile(folder / name) as archive:
        members = {Path(member).name: member for member in archive.namelist()}
        for file in files:
            if file not in members:
                raise ValueError(f"{name} does not hold {file}")
            with archive.open(members[file]) as source, (folder / file).open("wb") as target:
                shutil.copyfileobj(source, target)
