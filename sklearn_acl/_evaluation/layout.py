"""A report's figures as plain text and as HTML."""

import math
import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from .chart import Curve, draw_curves
from .intervals import Estimate
from .text import html_text, printable

_HEADER = ("ε", "Model", "Clean", "Attacked", "Certified")
_WIDTH = 88

# Colours are inherited or translucent, so that dark notebook themes work too.
_STYLE = """
.acl-report {font-family: sans-serif; max-width: 56em}
.acl-report table {border-collapse: collapse; margin: 1em 0; table-layout: auto}
.acl-report caption {caption-side: top; font-weight: bold; text-align: left}
.acl-report th, .acl-report td {padding: 0.2em 1.4em 0.2em 0; text-align: left}
.acl-report td {font-variant-numeric: tabular-nums}
.acl-report tbody {border-top: 1px solid #8886}
.acl-report small {opacity: 0.7}
.acl-report .acl-warning {background: #fa03; padding: 0.4em 0.7em}
.acl-report figure {margin: 1.5em 0; max-width: 42em}
.acl-report ul {list-style: none; margin: 0; padding: 0}
.acl-report li {display: inline-block; margin: 0.2em 1.4em 0.2em 0}
.acl-report li span {display: inline-block; height: 3px; margin: 0.3em; width: 1.5em}
"""
_DOCUMENT = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Robustness report</title>
</head>
<body style="margin: 2em">
{}
</body>
</html>
"""


class Row(NamedTuple):
    metric: str
    epsilon: float
    model: str
    estimates: tuple[Estimate, ...]  # clean, attacked, certified


class Page(NamedTuple):
    """Everything that a report says. It holds no rows of data, and no model."""

    setting: str
    titles: dict[str, str]  # by metric
    rows: list[Row]
    warnings: list[str]
    notes: list[str]
    first_metrics: tuple[str, ...] = ()  # shown before the others
    advice: str = ""


def as_text(page: Page) -> str:
    blocks = [_wrap(f"Robustness report: {page.setting}")]
    blocks += [_wrap(f"Warning: {text}") for text in page.warnings]
    tables = [
        f"{printable(title)}\n{_text_table(rows)}" for title, rows in _tables(page)
    ]
    blocks += tables[:1] + [_wrap(page.advice)] * bool(page.advice) + tables[1:]
    return "\n\n".join(blocks + [_wrap(note) for note in page.notes])


def as_html(page: Page, chart: str = "") -> str:
    """Return a fragment, which a notebook can show."""
    blocks = [f"<p><strong>Robustness report</strong>: {html_text(page.setting)}</p>"]
    blocks += [f'<p class="acl-warning">{html_text(w)}</p>' for w in page.warnings]
    tables = [_html_table(title, rows) for title, rows in _tables(page)]
    advice = [f"<p>{html_text(page.advice)}</p>"] * bool(page.advice)
    blocks += [chart, *tables[:1], *advice, *tables[1:]]
    blocks += [f"<p><small>{html_text(note)}</small></p>" for note in page.notes]
    # These two classes keep a notebook's MathJax from reading $...$ as a formula.
    opening = '<div class="acl-report tex2jax_ignore mathjax_ignore">'
    return "\n".join([f"<style>{_STYLE}</style>", opening, *blocks, "</div>"])


def as_document(page: Page) -> str:
    """Return a whole page, with the curves of the first metric that has figures."""
    for title, rows in _tables(page):
        names = dict.fromkeys(row.model for row in rows)
        curves = [_curve(name, rows) for name in names]
        curves = [curve for curve in curves if not np.isnan(curve.attacked).all()]
        if curves and rows[-1].epsilon > 0:
            return _DOCUMENT.format(as_html(page, draw_curves(title, curves)))
    return _DOCUMENT.format(as_html(page))


def _curve(name: str, rows: list[Row]) -> Curve:
    """Start at ε = 0 from the clean figure, which needs neither attack nor proof."""
    own = [row for row in rows if row.model == name]
    clean, attacked, certified = np.array([row.estimates for row in own])[:, :, 0].T
    start = np.nan if np.isnan(certified[0]) else clean[0]
    epsilons = np.array([0, *(row.epsilon for row in own)])
    return Curve(name, epsilons, np.r_[clean[0], attacked], np.r_[start, certified])


def _tables(page: Page) -> Iterator[tuple[str, list[Row]]]:
    for metric in dict.fromkeys([*page.first_metrics, *(r.metric for r in page.rows)]):
        yield page.titles[metric], [row for row in page.rows if row.metric == metric]


def _wrap(text: str) -> str:
    return textwrap.fill(printable(text), _WIDTH)


def _figure(estimate: Estimate) -> tuple[str, str]:
    if math.isnan(estimate.value):
        return "n/a", ""
    return f"{estimate.value:.3f}", f"[{estimate.low:.3f}, {estimate.high:.3f}]"


def _text_table(rows: list[Row]) -> str:
    table = [_HEADER] + [
        (
            f"{row.epsilon:g}",
            printable(row.model),
            *(" ".join(_figure(estimate)) for estimate in row.estimates),
        )
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table
    )


def _html_table(title: str, rows: list[Row]) -> str:
    header = "".join(f"<th>{html_text(name)}</th>" for name in _HEADER)
    groups = "".join(
        f"<tbody>{''.join(map(_html_row, group))}</tbody>"
        for _, group in groupby(rows, key=lambda row: row.epsilon)
    )
    caption = f"<caption>{html_text(title)}</caption>"
    return f"<table>{caption}<thead><tr>{header}</tr></thead>{groups}</table>"


def _html_row(row: Row) -> str:
    figures = ("{} <small>{}</small>".format(*_figure(e)) for e in row.estimates)
    cells = (f"{row.epsilon:g}", html_text(row.model), *figures)
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
