"""HTML for widgets. Whatever anyone said goes through `text`."""

import html
from collections.abc import Iterable, Sequence

# The classes keep MathJax from reading $...$ as a formula.
_PLAIN = 'class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap;overflow-wrap:break-word;line-height:1.35"'


def text(value: object) -> str:
    return f"<div {_PLAIN}>{html.escape(str(value))}</div>"


def box(inner: str, style: str) -> str:
    return f'<div style="{style}">{inner}</div>'


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cell = 'style="text-align:left;vertical-align:top;padding:3px 8px;border-bottom:1px solid #8884;min-width:4em"'
    head = "".join(f"<th {cell}>{text(name)}</th>" for name in header)
    body = "".join("<tr>" + "".join(f"<td {cell}>{text(value)}</td>" for value in row) + "</tr>" for row in rows)
    return box(f'<table style="border-collapse:collapse;width:100%"><tr>{head}</tr>{body}</table>', "overflow-x:auto")
