"""The limits that a container, a batch job or `ulimit` puts on this process's memory."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_OWN_GROUPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def memory_limits() -> list[int]:
    """In bytes. The least of them counts."""
    if sys.platform == "win32":
        return []
    import resource

    own = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return [*(limit for limit in own if limit != resource.RLIM_INFINITY), *_group_limits()]


@cache
def _group_limits() -> list[int]:
    """Those of Linux's control groups, of either version."""
    values = []
    for line in _read(_OWN_GROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2, which slows a process to a crawl above `memory.high`
            for folder in _with_parents(_MOUNT, group):
                values += [_read(folder / "memory.max"), _read(folder / "memory.high")]
        elif "memory" in controllers.split(","):
            for folder in _with_parents(_MOUNT / "memory", group):
                values += [_read(folder / "memory.limit_in_bytes"), _inherited_limit(folder)]
    return [int(value) for value in values if value.isdigit()]


def _with_parents(mount: Path, group: str) -> Iterator[Path]:
    """The group's folder, and those above it, whose limits also hold."""
    names = [name for name in group.split("/") if name not in ("", "..")]
    # A container may be told its path on the host, while only the end of that is mounted.
    while names and not os.path.isdir(mount.joinpath(*names)):
        names.pop(0)
    for depth in range(len(names) + 1):
        yield mount.joinpath(*names[:depth])


def _inherited_limit(folder: Path) -> str:
    """Version 1 also tells the limit of parents that are not mounted."""
    found = re.search(r"^hierarchical_memory_limit (\d+)", _read(folder / "memory.stat"), re.M)
    return found[1] if found else ""


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""
