"""What it costs an attacker to evade each row, and which columns give way."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._attacks import Attack, GradientAttack, check_attack
from .._exceptions import UnsupportedError
from .._models import Model
from .._models.linear import LinearModel
from .._models.network import NetworkModel
from .._progress import Progress, progress_bar
from .._threat import ThreatModel
from .._validation import check_number, check_verbose
from .._warnings import caught_warnings
from .edits import Edits, Judge
from .setup import make_model

# Relative errors: of a closed form, of a shortened edit, and of a searched cost.
_EXACT_TOLERANCE, _SHRINK_TOLERANCE, _SEARCH_TOLERANCE = 1e-7, 1e-4, 1e-3
_LEAST_MOVE = 1e-14  # of a whole budget; less is left over from rounding
# How far each further attack undercuts the best cost so far, as a share of the way to
# the largest budget that failed. After a gradient attack, shortening the edit lands
# near the answer. Other attacks leave less to shorten, so they start by bisecting.
_GRADIENT_UNDERCUTS = (0, 0, 0, 0)
_OTHER_UNDERCUTS = (0.3, 0.3, 0.3, 0, 0, 0)
# The shares of the cost at which a proof is sought, until one holds.
_EXACT_PROOF_SHARES = (1, 0.99, 0.85, 0.5)
_RELAXED_PROOF_SHARES = (0.97, 0.85, 0.6, 0.25)


@dataclass(frozen=True, eq=False, repr=False)
class EvasionCost:
    """What `evasion_cost` returns. Its attributes are described there."""

    cost: np.ndarray
    certified: np.ndarray
    examples: Any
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
    estimator: Any,
    X: Any,
    y: Any,
    *,
    max_epsilon: float,
    threat: ThreatModel | None = None,
    attack: Any = None,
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
    judge, silent = Judge(estimator), replace(attack, verbose=0)
    cost, certified = np.full(table.n_rows, np.inf), np.zeros(table.n_rows)
    shares = np.zeros(table.n_columns)

    def perturbations(bar: Progress) -> Any:
        """Search a chunk at a time, so that a wide table is never held dense."""
        for rows in task.chunk_rows():
            delta = np.zeros((len(rows), len(task.adversary.unit)))
            is_attacked = task.attacked[rows]
            bar.advance(len(rows) - is_attacked.sum())
            if len(own := rows[is_attacked]):
                search = _Search(model.bind(task.take(own)), silent, judge, bar)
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


class _Search:
    """Attacks and proofs on the attacker's rows, each at a budget of its own."""

    def __init__(self, model: Model, attack: Attack, judge: Judge, bar: Progress):
        self._model, self._attack, self._bar = model, attack, bar
        self._epsilon = model.task.adversary.epsilon
        self._edits = Edits(model.task, judge)
        self._is_gradient = isinstance(attack, GradientAttack)
        self._has_closed_form = self._is_gradient and isinstance(model, LinearModel)

    def find_edits(self) -> Edits:
        edits, adversary = self._edits, self._model.task.adversary
        rows = np.flatnonzero(edits.cost > 0)
        rows = self._evade(rows, np.full(len(rows), self._epsilon))
        self._advance(0.2)
        if (adversary.categories.costs == 0).any():
            self._evade(rows, np.zeros(len(rows)))
        costly = rows[edits.cost[rows] > 0]
        if self._has_closed_form:
            edits.minimize(costly, self._perturb, _EXACT_TOLERANCE)
            # Each move adds to a linear margin, so none can go where it is barely met.
            slack = edits.margin[rows] / np.abs(edits.clean_margin[rows]).clip(min=1e-9)
            rows = rows[np.abs(slack) > 100 * _EXACT_TOLERANCE]
            self._advance(0.5)
        else:
            self._undercut(costly)
        edits.undo_needless_moves(rows)
        self._advance(0.1)
        return edits

    def prove(self) -> np.ndarray:
        """Return a lower bound on each row's cost, (n_rows,)."""
        cost, model = self._edits.cost, self._model
        is_relaxed = isinstance(model, NetworkModel) and not model.network.is_linear
        below = 1 - 2 * (
            _EXACT_TOLERANCE if self._has_closed_form else _SHRINK_TOLERANCE
        )
        bound, rows = np.zeros(len(cost)), np.flatnonzero(cost > 0)
        shares = _RELAXED_PROOF_SHARES if is_relaxed else _EXACT_PROOF_SHARES
        for turn, share in enumerate(shares):
            if not (len(rows) and self._epsilon):
                break
            unbroken = self._epsilon * (share if turn else 1)
            budgets = np.where(
                np.isinf(cost[rows]), unbroken, share * below * cost[rows]
            )
            try:
                holds = self._at(rows, budgets).certify().correct
            except UnsupportedError:
                break
            bound[rows[holds]], rows = budgets[holds], rows[~holds]
        self._advance(0.2)
        return bound

    def _undercut(self, rows: np.ndarray) -> None:
        """Shorten each edit, then attack again with less than it costs."""
        edits = self._edits
        failed = np.zeros(len(edits.cost))  # the largest budget that found nothing
        undercuts = _GRADIENT_UNDERCUTS if self._is_gradient else _OTHER_UNDERCUTS
        self._reduce(rows)
        for undercut in undercuts:
            ceiling = (1 - _SEARCH_TOLERANCE) * edits.cost[rows]
            failed[rows[failed[rows] > edits.cost[rows]]] = 0  # a search can miss
            rows, ceiling = (
                rows[ceiling > failed[rows]],
                ceiling[ceiling > failed[rows]],
            )
            budgets = ceiling - undercut * (ceiling - failed[rows])
            evaded = self._evade(rows, budgets)
            missed = ~np.isin(rows, evaded)
            failed[rows[missed]] = budgets[missed]
            self._reduce(evaded)
            self._advance(0.5 / len(undercuts))

    def _reduce(self, rows: np.ndarray) -> None:
        self._edits.shrink(rows, _SHRINK_TOLERANCE)
        if not self._is_gradient:
            self._edits.undo_needless_moves(rows)

    def _evade(self, rows: np.ndarray, budgets: np.ndarray) -> np.ndarray:
        """Attack some rows, and list those that evade."""
        if not (len(rows) and self._epsilon):
            return rows[:0]
        return rows[self._edits.offer(rows, self._perturb(rows, budgets))]

    def _perturb(self, rows: np.ndarray, budgets: np.ndarray) -> np.ndarray:
        found = self._at(rows, budgets).perturbations(self._attack)
        delta = np.vstack([delta for _, delta in found])
        return delta * (np.abs(delta) > _LEAST_MOVE)

    def _at(self, rows: np.ndarray, budgets: np.ndarray) -> Model:
        task = self._model.task.take(rows).with_budgets(budgets / self._epsilon)
        return self._model.bind(task)

    def _advance(self, share: float) -> None:
        self._bar.advance(share * len(self._edits.cost))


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
