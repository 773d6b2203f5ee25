"""Numba's cache on disk, such that no fault in it costs more than a compilation."""

import hashlib
import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching, config, serialize


class _CheckedFiles(caching.CompileResultCacheImpl):
    """LLVM would run damaged machine code, or abort on it, so each kernel has a checksum."""

    def reduce(self, compiled: Any) -> tuple[bytes, bytes]:
        content = serialize.dumps(super().reduce(compiled))
        return content, self._checksum(content)

    def rebuild(self, target_context: Any, stored: tuple[bytes, bytes]) -> Any:
        content, checksum = stored
        if checksum != self._checksum(content):
            raise ValueError(f"{self.filename_base} is damaged")
        return super().rebuild(target_context, pickle.loads(content))

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self.filename_base.encode() + content).digest()


class KernelCache(caching.FunctionCache):
    """A kernel that cannot be read counts as missing. One that cannot be written is not kept."""

    _impl_class: Any = _CheckedFiles

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # saving also reads the index, which may still be damaged
            super().save_overload(signature, compiled)


class _PrivateLocator(caching.UserWideCacheLocator):
    def get_cache_path(self) -> str:
        root = config.CACHE_DIR or Path(super().get_cache_path()).parent
        user = os.getuid() if hasattr(os, "getuid") else "user"
        return str(Path(root, f"graphnn-{user}"))

    def ensure_cache_path(self) -> None:
        folder = Path(self.get_cache_path())
        folder.mkdir(0o700, parents=True, exist_ok=True)
        # Loading a kernel runs it, so a folder that someone else has prepared is not used.
        found = folder.lstat()
        if hasattr(os, "getuid") and (found.st_uid != os.getuid() or found.st_mode & 0o077):
            raise PermissionError(f"{folder} is not private")
        super().ensure_cache_path()


class _PrivateFiles(_CheckedFiles):
    _locator_classes: Any = (_PrivateLocator,)


class PrivateCache(KernelCache):
    """Only its user can read or write it.

    Numba's usual place is beside the package, where a kernel would show a user's message to others.
    """

    _impl_class = _PrivateFiles
