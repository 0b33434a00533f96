"""A score against the attacker's budget."""

import warnings
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._attacks import Attack, check_attack
from .._evaluation.outcomes import METRICS, RANKING_METRICS
from .._evaluation.sweep import sweep
from .._progress import deadline
from .._threat import ThreatModel
from .._typing import TableLike
from .._validation import check_effort, check_epsilons, check_max_fpr, check_option
from .canvas import axes_or_new, check_matplotlib, legend_label, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RobustnessCurveDisplay:
    """A score against ε: attacked as a solid line, certified as a dashed one.

    The true worst case lies in the shaded band between them. Make one with
    `from_estimator`, or from the columns of a report's `to_frame()`.

    Parameters
    ----------
    epsilons, attacked : array-like of shape (n_budgets,)
    certified : array-like of shape (n_budgets,), default=None
    score_name : str, default="Accuracy"
        The label of the y axis.
    name : str, default=None
        The model's name in the legend.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    lines_ : list of matplotlib Line2D
        The attacked curve, then the certified one if there is one.
    """

    def __init__(
        self,
        *,
        epsilons: Sequence[float] | np.ndarray,
        attacked: ArrayLike,
        certified: ArrayLike | None = None,
        score_name: str = "Accuracy",
        name: str | None = None,
    ) -> None:
        self.epsilons = epsilons
        self.attacked = attacked
        self.certified = certified
        self.score_name = score_name
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: TableLike,
        y: ArrayLike,
        *,
        epsilons: Sequence[float] | np.ndarray,
        scoring: str = "accuracy",
        threat: ThreatModel | None = None,
        attack: Attack | None = None,
        pos_label: Hashable = None,
        max_fpr: float | None = None,
        sample_weight: ArrayLike | None = None,
        time_limit: float | None = None,
        verbose: int = 0,
        name: str | None = None,
        ax: "Axes | None" = None,
        **line_options: Any,
    ) -> Self:
        """Attack and certify a fitted classifier at each budget, and plot the result.

        Parameters
        ----------
        estimator : fitted classifier, Pipeline or search
            One that `certify` refuses gets the attacked curve alone.
        X, y, epsilons, threat, attack, pos_label, max_fpr, sample_weight
            As in `robustness_report`.
        time_limit, verbose
            Likewise.
        scoring : str, default="accuracy"
            "accuracy" or "roc_auc"; with two classes, "recall" or
            "false_positive_rate"; with `max_fpr` too, "average_precision" or
            "recall_at_fpr".
        name : str, default=None
            The model's name in the legend.
        ax, **line_options
            As in `plot`. Pass one `ax` to several calls to compare models.

        Returns
        -------
        display : RobustnessCurveDisplay
        """
        check_matplotlib()  # before the attacks, which take a while
        check_option(scoring, "scoring", METRICS)
        epsilons, attack = check_epsilons(epsilons, "epsilons"), check_attack(attack)
        check_max_fpr(max_fpr)
        check_effort(time_limit, verbose)
        if max_fpr is None and scoring in ("average_precision", "recall_at_fpr"):
            raise ValueError(f"scoring={scoring!r} needs max_fpr, such as 0.01.")
        with deadline(time_limit):
            result = sweep(
                estimator,
                X,
                y,
                epsilons,
                threat=threat,
                attack=attack,
                pos_label=pos_label,
                max_fpr=max_fpr,
                sample_weight=sample_weight,
                with_scores=scoring in RANKING_METRICS,
                verbose=verbose,
            )
        truth = result.truth
        if scoring not in truth.metrics:
            raise ValueError(f"scoring={scoring!r} needs two classes.")
        for caution in result.cautions:
            warnings.warn(caution, stacklevel=2)
        estimates = np.array([result.estimates(scoring, e) for e in epsilons])
        _, attacked, certified = estimates[:, :, 0].T
        if np.isnan(attacked).any():
            raise ValueError(
                f"scoring={scoring!r} is undefined here: y lacks a class, or the "
                "estimator has no scores to rank rows by."
            )
        display = cls(
            epsilons=np.array(epsilons),
            attacked=attacked,
            certified=None if np.isnan(certified).all() else certified,
            score_name=truth.title(scoring),
            name=name,
        )
        return display.plot(ax=ax, **line_options)

    def plot(self, *, ax: "Axes | None" = None, **line_options: Any) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            By default, a new figure's.
        **line_options
            Passed to ``ax.plot`` for the attacked curve, whose colour the rest takes.

        Returns
        -------
        self
        """
        ax = axes_or_new(ax)
        options = {
            "marker": "o",
            "label": legend_label(self.name, "attacked"),
        } | line_options
        self.lines_ = ax.plot(self.epsilons, self.attacked, **options)
        if self.certified is not None and not np.isnan(self.certified).all():
            color = self.lines_[0].get_color()
            label = legend_label(self.name, "certified")
            curves = self.epsilons, self.certified
            self.lines_ += ax.plot(*curves, ".--", color=color, label=label)
            ax.fill_between(*curves, self.attacked, color=color, alpha=0.15, lw=0)
        ax.set(xlabel="Attacker's budget ε", ylabel=literal(self.score_name))
        ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self
