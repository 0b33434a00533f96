"""What it costs an attacker to evade each row, and which columns the edits use."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._attacks import Attack, check_attack
from .._models.base import Model
from .._progress import Progress, progress_bar
from .._threat import ThreatModel
from .._typing import TableLike
from .._validation import check_number, check_verbose
from .._warnings import caught_warnings
from .cost_search import CostSearch
from .oracle import Oracle
from .setup import make_model


@dataclass(frozen=True, eq=False, repr=False)
class EvasionCost:
    """What `evasion_cost` returns. Its attributes are described there."""

    cost: np.ndarray
    certified: np.ndarray
    examples: TableLike
    importances: np.ndarray
    attacked: np.ndarray
    feature_names: list[Any]
    max_epsilon: float

    def __repr__(self) -> str:
        cost = self.cost[self.attacked]
        median = np.median(cost) if len(cost) else np.inf
        return (
            f"EvasionCost({np.isfinite(cost).sum()} of {len(cost)} rows evade within "
            f"ε = {self.max_epsilon:g}, median cost {median:.3g})"
        )


def evasion_cost(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    max_epsilon: float,
    threat: ThreatModel | None = None,
    attack: Attack | None = None,
    verbose: int = 0,
) -> EvasionCost:
    """Find the cheapest legal edit that makes `predict` err on each row.

    The true cost lies between `certified` and `cost`. For a linear Pipeline they meet.

    Parameters
    ----------
    estimator : fitted classifier, Pipeline or search
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        The true classes. Rows without a label are not the attacker's.
    max_epsilon : float
        The largest budget that is tried.
    threat, attack
        The attacker, as in `adversarial_examples`.
    verbose : int, default=0
        Whether to show a progress bar, on stderr. A verbose attack shows it too.

    Returns
    -------
    result : object with these attributes
        cost : ndarray of shape (n_samples,)
            The smallest ε at which an edit was found. It is 0 if the row is already
            wrong or a free switch does it, and infinite if there is none up to
            `max_epsilon` or the row is not the attacker's.
        certified : ndarray of shape (n_samples,)
            A proven lower bound on the cost, up to `max_epsilon`; 0 without a proof.
        examples : the container of `X`
            The edited rows, with needless moves undone. The others are unchanged.
        importances : ndarray of shape (n_features,)
            Each column's mean share of the scaled edit, over the edited rows. A free
            switch counts as much as its edit's largest move.
        attacked : ndarray of bool, shape (n_samples,)
            The attacker's rows.
        feature_names : list of length n_features
        max_epsilon : float

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
    >>> result = evasion_cost(LogisticRegression().fit(X, y), X, y, max_epsilon=1)
    >>> result.cost.round(2)
    array([inf, 0.5, 0.5, inf])
    >>> result.certified.round(2)
    array([1. , 0.5, 0.5, 1. ])
    """
    check_number(max_epsilon, "max_epsilon")
    check_verbose(verbose)
    attack = check_attack(attack)
    model = make_model(estimator, X, y, max_epsilon, threat)
    task, table = model.task, model.task.table
    attack = attack or model.default_attack()
    oracle = Oracle(model)
    cost, certified = np.full(table.n_rows, np.inf), np.zeros(table.n_rows)
    shares = np.zeros(table.n_columns)

    def perturbations(bar: Progress) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Search a chunk at a time, so that a wide table is never held dense."""
        for rows in task.chunk_rows():
            delta = np.zeros((len(rows), len(task.adversary.unit)))
            is_attacked = task.attacked[rows]
            bar.advance(len(rows) - is_attacked.sum())
            if len(own := rows[is_attacked]):
                search = CostSearch(model.bind(task.take(own)), attack, oracle, bar)
                edits = search.find_edits()
                cost[own], delta[is_attacked] = edits.cost, edits.delta
                certified[own] = search.prove()
                shares[:] += edits.column_shares().sum(axis=0)
            yield rows, delta

    show = verbose or attack.verbose
    with (
        progress_bar("Evading", table.n_rows, show) as bar,
        caught_warnings() as caught,
    ):
        examples = task.assemble(perturbations(bar))
    _warn_once_per_kind(caught)
    return EvasionCost(
        cost=cost,
        certified=np.where(task.attacked, certified, _out_of_reach(model)),
        examples=examples,
        importances=shares / (shares.sum() or 1),
        attacked=task.attacked,
        feature_names=table.names or [f"x{j}" for j in range(table.n_columns)],
        max_epsilon=max_epsilon,
    )


def _out_of_reach(model: Model) -> np.ndarray | float:
    """Bound the cost of rows that cannot be edited: only a wrong one needs no edit."""
    task = model.task
    if task.attacked.all():
        return 0.0
    correct = task.is_correct(task.call_on_clean(model.estimator.predict))
    return task.adversary.epsilon * correct


def _warn_once_per_kind(caught: list[Warning]) -> None:
    """Each round of attacks repeats a warning, with other counts of rows."""
    first: dict[str, Warning] = {}
    for warning in caught:
        first.setdefault(re.sub(r"\d", "", str(warning)), warning)
    for warning in first.values():
        warnings.warn(warning, stacklevel=3)
