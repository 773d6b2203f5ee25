"""What graphs and grids derive from themselves and keep."""

from collections.abc import Callable, Hashable
from typing import Any

from graphnn.runtime.modes import is_tracing, outside_modes

_MISSING: Any = object()


class KeepsForms:
    _forms: dict[Hashable, Any] | None

    def derive[T](self, name: Hashable, build: Callable[[], T]) -> T:
        """`build()`, computed on first use and kept. It must not refer back: that is a cycle."""
        if is_tracing() or self._forms is None:
            return build()
        form = self._forms.get(name, _MISSING)  # in one step, as another thread may `forget` it
        if form is _MISSING:
            with outside_modes():
                form = self._forms.setdefault(name, build())
        return form

    def has_form(self, name: Hashable) -> bool:
        return self._forms is not None and name in self._forms

    def forget(self, *names: Hashable) -> None:
        """Free these forms. They are built again if they are asked for."""
        for name in names:
            if self._forms is not None:
                self._forms.pop(name, None)
