"""Libraries that only some features need."""

from importlib.util import find_spec

_EXTRAS = {"rdkit": "chem", "matplotlib": "plot"}


def require_extra(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise ImportError(
            f"{purpose} need {module}, from graphnn's extra '{_EXTRAS[module]}': run "
            f'pip install ".[{_EXTRAS[module]}]" in its folder'
        )
