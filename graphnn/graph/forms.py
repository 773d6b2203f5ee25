"""What graphs and grids derive from themselves and keep."""

from collections.abc import Callable, Hashable
from typing import Any

from graphnn.runtime.modes import is_tracing, outside_modes


class KeepsForms:
    _forms: dict[Hashable, Any] | None

    def derive[T](self, name: Hashable, build: Callable[[], T]) -> T:
        """`build()`, computed on first use and kept. It must not refer back: that is a cycle."""
        if is_tracing() or self._forms is None:
            return build()
        if name not in self._forms:
            with outside_modes():
                self._forms.setdefault(name, build())
        return self._forms[name]
