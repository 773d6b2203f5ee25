"""Tables for Jupyter. Every cell is escaped."""

from collections.abc import Iterable
from html import escape
from typing import Any


def table(header: Iterable[Any], rows: Iterable[Iterable[Any]], caption: str = "") -> str:
    def line(cells: Iterable[Any], tag: str) -> str:
        return "".join(f'<{tag} style="text-align:left">{_text(cell)}</{tag}>' for cell in cells)

    body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in rows)
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption style="text-align:left">'
        f"{_text(caption)}</caption><thead><tr>{line(header, 'th')}</tr></thead>"
        f"<tbody>{body}</tbody></table>"
    )


def _text(value: Any) -> str:
    text = escape(f"{value:.4g}" if isinstance(value, float) else str(value))
    return text.replace("$", "<span>$</span>")
