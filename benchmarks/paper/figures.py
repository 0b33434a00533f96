"""Draw the gaps of each data set, and the rates."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .design import VARIANTS
from .verdicts import by_repeat, t_interval

_TITLES = {
    "wine": "Wine",
    "a9a": "A9a",
    "spambase": "Spambase",
    "waveform": "Waveform",
    "mnist": "MNIST",
    "cifar10": "CIFAR-10",
}
_STYLES: dict[str, dict[str, Any]] = {
    "original": {"color": "0.2", "marker": "o"},
    "projected": {"color": "#0072B2", "marker": "s"},
    "projected_raw": {"color": "#D55E00", "marker": "^"},
    "l1": {"color": "#009E73", "marker": "D"},
    "separable": {"color": "#0072B2", "marker": "s"},
    "noisy": {"color": "#D55E00", "marker": "^"},
}
_MEASURES = {
    "risk": "gap in adversarial\ncontrastive risk",
    "auc": "gap in adversarial AUC\nof the nearest class mean",
}
_GUIDES = {
    "k": {"∝ 1 + ln k": lambda k: 1 + np.log(k), "∝ k": lambda k: k},
    "n": {"∝ 1/√n": lambda n: n**-0.5, "∝ 1/n": lambda n: 1 / n},
}


def gap_figure(runs: pd.DataFrame) -> Figure:
    """Give each data set a column, and each measure a row."""
    datasets = [name for name in _TITLES if (runs["dataset"] == name).any()]
    figure = Figure((max(2.1 * len(datasets), 10), 5.2), layout="constrained")
    grid = figure.subplots(len(_MEASURES), len(datasets), squeeze=False)
    for dataset, column in zip(datasets, grid.T, strict=True):
        rows = runs[runs["dataset"] == dataset]
        for axes, measure in zip(column, _MEASURES, strict=True):
            _draw_gaps(axes, by_repeat(rows, measure)[0][list(VARIANTS)])
        size = f"{rows['n_train'].iloc[0]:,} rows, {rows['repeat'].nunique()} repeats"
        column[0].set_title(f"{_TITLES[dataset]}\n{size}", fontsize=10)
    for axes, label in zip(grid[:, 0], _MEASURES.values(), strict=True):
        axes.set_ylabel(label)
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw_gaps(axes: Axes, gaps: pd.DataFrame) -> None:
    """Show each variant's repeats, beside their mean and its 95% interval."""
    axes.axhline(0, color="0.8", linewidth=1)
    axes.axhline(gaps["original"].mean(), color="0.5", linestyle="--", linewidth=1)
    for place, (variant, values) in enumerate(gaps.items()):
        style, mean = _STYLES[variant], values.mean()
        places = np.full(len(values), place + 0.25)
        axes.plot(places, values, ".", color=style["color"], alpha=0.4, markersize=4)
        error, label = t_interval(values)[1] - mean, VARIANTS[variant].label
        axes.errorbar(place, mean, error, linestyle="", label=label, **style)
    axes.set(xticks=[], xlim=(-0.5, len(gaps.columns) - 0.25))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def rate_figure(runs: pd.DataFrame) -> Figure:
    """Put the gap against k beside the gap against n, each with its rival rates."""
    figure = Figure((9, 4), layout="constrained")
    for axes, against in zip(figure.subplots(1, 2), _GUIDES, strict=True):
        _draw_rate(axes, runs[runs["against"] == against], against)
    return figure


def _draw_rate(axes: Axes, runs: pd.DataFrame, against: str) -> None:
    sizes = np.unique(runs[against])
    for dataset, rows in runs.groupby("dataset"):
        _draw_band(axes, rows.groupby(against)["gap"], dataset, f"{dataset} data")
    starts = runs[runs[against] == sizes[0]].groupby("dataset")["gap"].mean()
    for (label, rate), dashes in zip(
        _GUIDES[against].items(), [":", "--"], strict=True
    ):
        guides = np.outer(rate(sizes) / rate(sizes[0]), starts)
        lines = axes.plot(sizes, guides, dashes, color="0.5", linewidth=1)
        lines[0].set_label(label)
    fixed, first = "n" if against == "k" else "k", runs.iloc[0]
    axes.set(xscale="log", yscale="log", xlabel=against)
    axes.set_ylabel("test less training adversarial risk")
    axes.set_title(f"{first['loss']} loss, {fixed} = {first[fixed]}", fontsize=10)
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_xticks([], minor=True)
    axes.legend(frameon=False)


def _draw_band(
    axes: Axes, values: pd.api.typing.SeriesGroupBy, style: str, label: str
) -> None:
    mean, deviation = values.mean(), values.std()
    (line,) = axes.plot(mean, label=label, markersize=4, **_STYLES[style])
    low, high = mean - deviation, mean + deviation
    axes.fill_between(mean.index, low, high, color=line.get_color(), alpha=0.12, lw=0)
    axes.spines[["top", "right"]].set_visible(False)
