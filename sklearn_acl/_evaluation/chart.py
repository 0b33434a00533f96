"""A report's curves as inline SVG, so that its page needs no plotting library."""

from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import numpy as np

from .text import html_text

# Okabe and Ito's colours, which stay distinct to colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_WIDTH, _HEIGHT = 640, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 616, 12, 272
_LEVELS = np.linspace(0, 1, 5)


class Curve(NamedTuple):
    """One model's figures, each of shape (n_budgets,); NaN where there is none."""

    name: str
    epsilons: np.ndarray
    attacked: np.ndarray
    certified: np.ndarray


def draw_curves(title: str, curves: list[Curve]) -> str:
    """Return a figure with a solid attacked and a dashed certified line per model."""
    axes = _Axes(max(curve.epsilons[-1] for curve in curves))
    coloured = list(zip(curves, cycle(_COLOURS)))
    shapes = axes.frame() + [axes.draw(curve, colour) for curve, colour in coloured]
    legend = "".join(
        f'<li><span style="background: {colour}"></span>{html_text(curve.name)}</li>'
        for curve, colour in coloured
    )
    return (
        f"<figure><figcaption><strong>{html_text(title)}</strong>: attacked (solid) "
        "and certified (dashed)</figcaption>\n"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" fill="currentColor" '
        f'font-size="13" aria-label="{html_text(title)} against the budget">\n'
        + "\n".join(shapes)
        + f"\n</svg>\n<ul>{legend}</ul></figure>"
    )


@dataclass(frozen=True)
class _Axes:
    """Budgets from 0 to `max_epsilon` across, and scores from 0 to 1 upwards."""

    max_epsilon: float

    def frame(self) -> list[str]:
        shapes = [_label("Attacker's budget ε", (_LEFT + _RIGHT) / 2, _HEIGHT - 6)]
        for level in _LEVELS:
            x, y = self._place(level * self.max_epsilon, level)
            shapes += [
                f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="#8884"/>',
                _label(f"{level:g}", _LEFT - 8, y + 4, anchor="end"),
                _label(f"{level * self.max_epsilon:.4g}", x, _BOTTOM + 20),
            ]
        return shapes

    def draw(self, curve: Curve, colour: str) -> str:
        attacked = self._points(curve.epsilons, curve.attacked)
        certified = self._points(curve.epsilons, curve.certified)
        line = f'fill="none" stroke="{colour}" stroke-width="2"'
        shapes = [f'<polyline points="{_join(attacked)}" {line}/>']
        if certified:
            band = _join(attacked[: len(certified)] + certified[::-1])
            shapes += [
                f'<polyline points="{_join(certified)}" {line} stroke-dasharray="6"/>',
                f'<polygon points="{band}" opacity="0.15"/>',
            ]
        shapes += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5"/>' for x, y in attacked]
        return f'<g fill="{colour}">{"".join(shapes)}</g>'

    def _points(
        self, epsilons: np.ndarray, values: np.ndarray
    ) -> list[tuple[float, float]]:
        known = ~np.isnan(values)
        return list(map(self._place, epsilons[known], values[known]))

    def _place(self, epsilon: float, value: float) -> tuple[float, float]:
        x = _LEFT + (_RIGHT - _LEFT) * epsilon / self.max_epsilon
        return x, _BOTTOM + (_TOP - _BOTTOM) * value


def _join(points: list[tuple[float, float]]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _label(text: str, x: float, y: float, anchor: str = "middle") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f"<text {place}>{html_text(text)}</text>"
