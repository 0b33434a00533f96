"""The generalization gap against one parameter of a search."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._data.labels import is_number
from .._model_selection.scorers import GapScorer
from .canvas import axes_or_new, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Values spaced this unevenly were meant for a logarithmic axis.
_UNEVEN_SPACING = 5


class GapDisplay:
    """The adversarial AUC gap against a parameter, with a line per value of another.

    Each line is a mean over folds, in a band of one standard deviation. Make one with
    `from_search`.

    Parameters
    ----------
    param_name : str
    param_range : array-like of shape (n_values,)
    gaps, gaps_std : array-like of shape (n_lines, n_values)
        NaN where there is no candidate.
    line_names : array-like of shape (n_lines,), default=None
        The legend's entries.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    lines_ : list of matplotlib Line2D
    """

    def __init__(
        self,
        *,
        param_name: str,
        param_range: Any,
        gaps: ArrayLike,
        gaps_std: ArrayLike,
        line_names: Any = None,
    ) -> None:
        self.param_name = param_name
        self.param_range = param_range
        self.gaps = gaps
        self.gaps_std = gaps_std
        self.line_names = line_names

    @classmethod
    def from_search(
        cls,
        search: BaseEstimator,
        param_name: str,
        *,
        line_param: str | None = None,
        gap: str = "neg_gap",
        ax: "Axes | None" = None,
        **line_options: Any,
    ) -> Self:
        """Plot the gaps that a fitted search has recorded. Nothing is fitted again.

        Parameters
        ----------
        search : fitted GridSearchCV or RandomizedSearchCV
            Scored with `make_gap_scorer`, alone or in a dict.
        param_name : str
            The parameter on the x axis, such as ``"enc__l1_lambda"``.
        line_param : str, default=None
            The parameter that gets a line per value. Candidates that differ only in
            further parameters are pooled, like folds.
        gap : str, default="neg_gap"
            The gap scorer's key in the search's `scoring` dict.
        ax, **line_options
            As in `plot`.

        Returns
        -------
        display : GapDisplay
        """
        check_is_fitted(search, "cv_results_")
        candidates = search.cv_results_["params"]
        values = _values(candidates, param_name)
        lines = {"": None} if line_param is None else _values(candidates, line_param)
        pooled = defaultdict(list)
        for params, gaps in zip(candidates, _fold_gaps(search, gap), strict=True):
            line = "" if line_param is None else _key(params, line_param)
            pooled[line, _key(params, param_name)].extend(gaps)
        cells = [[pooled[line, x] or [np.nan] for x in values] for line in lines]
        names = [f"{line_param} = {_show(value)}" for value in lines.values()]
        display = cls(
            param_name=param_name,
            param_range=list(values.values()),
            gaps=np.array([[np.mean(cell) for cell in row] for row in cells]),
            gaps_std=np.array([[np.std(cell) for cell in row] for row in cells]),
            line_names=None if line_param is None else names,
        )
        return display.plot(ax=ax, **line_options)

    def plot(self, *, ax: "Axes | None" = None, **line_options: Any) -> Self:
        """Draw the lines.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            By default, a new figure's.
        **line_options
            Passed to ``ax.plot`` for each line.

        Returns
        -------
        self
        """
        ax = axes_or_new(ax)
        x = _place(ax, list(self.param_range))
        self.lines_ = []
        means, stds = np.atleast_2d(self.gaps, self.gaps_std)
        names = [None] * len(means) if self.line_names is None else self.line_names
        for mean, std, name in zip(means, stds, names, strict=True):
            label = None if name is None else literal(name)
            (line,) = ax.plot(x, mean, **{"marker": "o", "label": label} | line_options)
            band = np.maximum(mean - std, 0), mean + std
            ax.fill_between(x, *band, color=line.get_color(), alpha=0.15, lw=0)
            self.lines_.append(line)
        ax.set(xlabel=literal(self.param_name), ylabel="Adversarial AUC gap")
        if self.line_names is not None:
            ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _fold_gaps(search: BaseEstimator, name: str) -> np.ndarray:
    """Return the gaps, of shape (n_candidates, n_folds)."""
    name = "score" if isinstance(search.scoring, GapScorer) else name
    if f"mean_test_{name}" not in search.cv_results_:
        raise ValueError(
            f"The search has no scorer called {name!r}. Score it with "
            "make_gap_scorer(...), and pass that scorer's key as gap=."
        )
    folds = [f"split{fold}_test_{name}" for fold in range(search.n_splits_)]
    scores = np.column_stack([search.cv_results_[fold] for fold in folds])
    if (scores > 0).any():
        raise ValueError(
            f"The scorer {name!r} has positive scores, so it is not minus a gap. Pass "
            "the key of make_gap_scorer(...) as gap=."
        )
    return -scores


def _key(params: dict[str, Any], name: str) -> Any:
    """Identify a value, which may be a list or an estimator; None if it is not set."""
    if name not in params:
        return None
    return params[name] if is_number(params[name]) else repr(params[name])


def _values(candidates: list[dict[str, Any]], name: str) -> dict[Any, Any]:
    """Return a parameter's distinct values by key; numbers in rising order."""
    values = {
        _key(params, name): params[name] for params in candidates if name in params
    }
    if not values:
        known = sorted({key for params in candidates for key in params})
        raise ValueError(f"The search has no parameter {name!r}; it has {known}.")
    return dict(sorted(values.items())) if _are_numbers(values.values()) else values


def _are_numbers(values: Iterable[Any]) -> bool:
    return all(
        is_number(value) and not isinstance(value, bool) and np.isfinite(value)
        for value in values
    )


def _show(value: object) -> str:
    return f"{value:g}" if _are_numbers([value]) else str(value)


def _place(ax: "Axes", values: list[Any]) -> np.ndarray:
    """Set up the x axis to suit some values, and return where each one goes."""
    if not _are_numbers(values):
        x = np.arange(len(values))
        ax.set_xticks(x, [literal(_show(value)) for value in values])
        return x
    x = np.array(values, dtype=np.float64)
    steps = np.diff(x)
    if len(x) > 2 and x.min() >= 0 and steps[-1] > _UNEVEN_SPACING * steps[0]:
        if x.min() > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=x[x > 0].min())
    return x
