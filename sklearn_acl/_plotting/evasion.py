"""What evasion costs, and the columns that it uses."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._attacks import Attack
from .._evaluation import evasion_cost
from .._evaluation.evasion import EvasionCost
from .._threat import ThreatModel
from .._typing import TableLike
from .._validation import check_count
from .canvas import check_matplotlib, legend_label, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_NAME = 28


class EvasionDisplay:
    """The share of rows evaded against cost, beside the columns that the edits use.

    The solid line counts the edits that were found. The dashed one counts every row
    that is not proven safe, so the true share lies between them. Make one with
    `from_estimator`, or with `from_result` from what `evasion_cost` returned.

    Parameters
    ----------
    cost : array-like of shape (n_rows,)
        Of the attacker's rows alone.
    importances, feature_names : array-like of shape (n_features,)
    max_epsilon : float
    certified : array-like of shape (n_rows,), default=None
    name : str, default=None
        The model's name in the legend.

    Attributes
    ----------
    ax_ : ndarray of two matplotlib Axes
        Those of the curve, and those of the columns.
    figure_ : matplotlib Figure
    lines_ : list of matplotlib Line2D
        The curve of edits found, then the certified one if there is one.
    bars_ : matplotlib BarContainer
    """

    def __init__(
        self,
        *,
        cost: Sequence[float] | np.ndarray,
        importances: ArrayLike,
        feature_names: Iterable[object],
        max_epsilon: float,
        certified: Sequence[float] | np.ndarray | None = None,
        name: str | None = None,
    ) -> None:
        self.cost = cost
        self.importances = importances
        self.feature_names = feature_names
        self.max_epsilon = max_epsilon
        self.certified = certified
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: TableLike,
        y: ArrayLike,
        *,
        max_epsilon: float,
        threat: ThreatModel | None = None,
        attack: Attack | None = None,
        time_limit: float | None = None,
        verbose: int = 0,
        name: str | None = None,
        ax: "Axes | Sequence[Axes] | np.ndarray | None" = None,
        max_features: int = 10,
        **line_options: Any,
    ) -> Self:
        """Find what it costs to evade a fitted classifier, and plot the result.

        Parameters
        ----------
        estimator, X, y, max_epsilon, threat, attack, time_limit, verbose
            As in `evasion_cost`.
        name : str, default=None
            The model's name in the legend.
        ax, max_features, **line_options
            As in `plot`.

        Returns
        -------
        display : EvasionDisplay
        """
        check_matplotlib()  # before the attacks, which take a while
        result = evasion_cost(
            estimator,
            X,
            y,
            max_epsilon=max_epsilon,
            threat=threat,
            attack=attack,
            time_limit=time_limit,
            verbose=verbose,
        )
        return cls.from_result(
            result, name=name, ax=ax, max_features=max_features, **line_options
        )

    @classmethod
    def from_result(
        cls,
        result: EvasionCost,
        *,
        name: str | None = None,
        ax: "Axes | Sequence[Axes] | np.ndarray | None" = None,
        max_features: int = 10,
        **line_options: Any,
    ) -> Self:
        """Plot what `evasion_cost` returned, without attacking again.

        Parameters
        ----------
        result : object returned by `evasion_cost`
        name, ax, max_features, **line_options
            As in `from_estimator`.

        Returns
        -------
        display : EvasionDisplay
        """
        certified = result.certified[result.attacked]
        display = cls(
            cost=result.cost[result.attacked],
            importances=result.importances,
            feature_names=result.feature_names,
            max_epsilon=result.max_epsilon,
            certified=certified if certified.any() else None,
            name=name,
        )
        return display.plot(ax=ax, max_features=max_features, **line_options)

    def plot(
        self,
        *,
        ax: "Axes | Sequence[Axes] | np.ndarray | None" = None,
        max_features: int = 10,
        **line_options: Any,
    ) -> Self:
        """Draw the curves and the bars.

        Parameters
        ----------
        ax : matplotlib Axes, or two of them, default=None
            For the curve and for the columns; a single one is split in two. By
            default, a new figure's. Pass another display's `ax_` to compare models.
        max_features : int, default=10
            How many of the most used columns to show.
        **line_options
            Passed to ``ax.plot`` for the solid curve, whose colour the rest takes.

        Returns
        -------
        self
        """
        check_count(max_features, "max_features")
        if not len(self.cost):
            raise ValueError(
                "No row is the attacker's, so there is nothing to plot. Pass labelled "
                "rows of the threat's classes."
            )
        self.ax_ = _two_axes(ax)
        self.figure_ = self.ax_[0].figure
        self._plot_curves(self.ax_[0], line_options)
        self._plot_columns(self.ax_[1], max_features)
        return self

    def _plot_curves(self, ax: Any, line_options: dict[str, Any]) -> None:
        costs = [self.cost] if self.certified is None else [self.cost, self.certified]
        # A row that is certified at max_epsilon is safe there.
        costs[1:] = [
            np.where(np.less(c, self.max_epsilon), c, np.inf) for c in costs[1:]
        ]
        x = np.unique(np.r_[0, np.concatenate(costs)].clip(max=self.max_epsilon))
        x = np.union1d(x, [self.max_epsilon])
        found, *possible = (np.sort(c).searchsorted(x, "right") / len(c) for c in costs)
        options = {"drawstyle": "steps-post", "label": legend_label(self.name, "found")}
        self.lines_ = ax.plot(x, found, **options | line_options)
        color = self.lines_[0].get_color()
        for share in possible:
            options["label"] = legend_label(self.name, "certified")
            self.lines_ += ax.plot(x, share, "--", color=color, **options)
            ax.fill_between(x, found, share, step="post", color=color, alpha=0.15, lw=0)
        ax.set(xlabel="Cost ε", ylabel="Share of rows evaded", ylim=(-0.02, 1.02))
        ax.legend(fontsize="small")

    def _plot_columns(self, ax: Any, max_features: int) -> None:
        importances = np.asarray(self.importances)
        top = np.argsort(-importances, kind="stable")[:max_features]
        top = top[importances[top] > 0]
        names = [_shorten(list(self.feature_names)[column]) for column in top]
        # Below the bars of any model that was drawn here before, with a space between.
        drawn = [bar.get_y() + bar.get_height() / 2 for bar in ax.patches]
        labels = [label.get_text() for label in ax.get_yticklabels()] if drawn else []
        places = max(drawn, default=-1.5) + 1.5 + np.arange(len(top))
        self.bars_ = ax.barh(places, importances[top], color=self.lines_[0].get_color())
        ax.set_yticks([*drawn, *places], [*labels, *map(literal, names)])
        ax.yaxis.set_inverted(True)
        ax.set(xlabel="Mean share of the edit")


def _two_axes(ax: Any) -> np.ndarray:
    if ax is None:
        check_matplotlib()
        import matplotlib.pyplot as plt

        return plt.subplots(ncols=2, figsize=(9, 4), layout="constrained")[1]
    axes = np.ravel(ax)
    if len(axes) == 1:
        host = axes[0]
        host.set_axis_off()
        return np.array([host.inset_axes((left, 0, 0.38, 1)) for left in (0, 0.62)])
    if len(axes) != 2:
        raise ValueError(f"ax must be one Axes or two; got {len(axes)}.")
    return axes


def _shorten(name: object) -> str:
    text = str(name)
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"
