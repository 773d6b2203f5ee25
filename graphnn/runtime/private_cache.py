"""A cache of compiled kernels that only its user can read or write.

Numba's usual place is beside the package, where a kernel would show a user's message to others.
"""

import os
from pathlib import Path
from typing import Any

from numba.core import caching, config


class _Locator(caching.UserWideCacheLocator):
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


class _Files(caching.CompileResultCacheImpl):
    _locator_classes: Any = (_Locator,)


class PrivateCache(caching.FunctionCache):
    _impl_class = _Files
