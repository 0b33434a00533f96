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
from .._progress import Progress, deadline, out_of_time, progress_bar
from .._threat import ThreatModel
from .._typing import TableLike
from .._validation import check_effort, check_number
from .._warnings import caught_warnings
from .cost_search import CostSearch
from .oracle import Oracle
from .outcomes import out_of_time_note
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
    n_open: int = 0

    def __repr__(self) -> str:
        cost = self.cost[self.attacked]
        median = np.median(cost) if len(cost) else np.inf
        return (
            f"EvasionCost({np.isfinite(cost).sum()} of {len(cost)} rows evade within "
            f"ε = {self.max_epsilon:g}, median cost {median:.3g}"
            + (f", {self.n_open} rows open)" if self.n_open else ")")
        )


def evasion_cost(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    max_epsilon: float,
    threat: ThreatModel | None = None,
    attack: Attack | None = None,
    time_limit: float | None = None,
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
    time_limit : float, default=None
        Seconds. When they run out, it warns and returns the edits and proofs so far,
        between which the true cost still lies.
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
        n_open : int
            The rows whose search `time_limit` cut short.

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
    check_effort(time_limit, verbose)
    attack = check_attack(attack)
    with deadline(time_limit):
        model = make_model(estimator, X, y, max_epsilon, threat)
        attack = attack or model.default_attack()
        with (
            progress_bar(
                "Evading", len(model.task.labels), verbose or attack.verbose
            ) as bar,
            caught_warnings() as caught,
        ):
            result = _find_costs(model, attack, bar)
    # Each round of attacks repeats a warning, with other counts of rows.
    for warning in {re.sub(r"\d", "", str(w)): w for w in caught[::-1]}.values():
        warnings.warn(warning, stacklevel=2)
    if result.n_open:
        note = out_of_time_note(result.n_open, len(result.cost))
        warnings.warn(f"In evasion_cost, {note}", stacklevel=2)
    return result


def _find_costs(model: Model, attack: Attack, bar: Progress) -> EvasionCost:
    task, table, oracle = model.task, model.task.table, Oracle(model)
    epsilon, is_open = task.adversary.epsilon, task.attacked & model.clean.correct
    cost = np.where(task.attacked & ~model.clean.correct, 0, np.inf)
    # Of the rows that cannot be edited, only a wrong one needs no edit.
    certified = np.where(~task.attacked & model.clean.correct, epsilon, 0.0)
    shares = np.zeros(table.n_columns)

    def perturbations() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Search a chunk at a time, so that a wide table is never held dense."""
        for rows in task.chunk_rows():
            delta = np.zeros((len(rows), len(task.adversary.unit)))
            is_attacked = task.attacked[rows]
            bar.advance(len(rows) - is_attacked.sum())
            if len(own := rows[is_attacked]) and not out_of_time():
                search = CostSearch(model.bind(task.take(own)), attack, oracle, bar)
                edits = search.find_edits()
                cost[own], delta[is_attacked] = edits.cost, edits.delta
                certified[own] = search.prove()
                is_open[own] = out_of_time() & (
                    certified[own] < edits.cost.clip(max=epsilon)
                )
                shares[:] += edits.column_shares().sum(axis=0)
            yield rows, delta

    examples = task.assemble(perturbations())
    return EvasionCost(
        cost=cost,
        certified=certified,
        examples=examples,
        importances=shares / (shares.sum() or 1),
        attacked=task.attacked,
        feature_names=table.names or [f"x{j}" for j in range(table.n_columns)],
        max_epsilon=epsilon,
        n_open=int(is_open.sum()),
    )
