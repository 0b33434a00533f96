"""Bracket each row's cost of evasion, with few attacks and few certificates."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from .._attacks import Attack, GradientAttack, TreeAttack
from .._exceptions import UnsupportedError
from .._models.base import Model
from .._progress import Progress, out_of_time
from .edits import CheapestEdits
from .oracle import Oracle
from .outcomes import check_unrefuted

# Relative errors: of a closed form, of a shortened edit, and of a searched cost.
_EXACT_TOLERANCE, _SHRINK_TOLERANCE, _SEARCH_TOLERANCE = 1e-7, 1e-4, 1e-3
_LEAST_MOVE = 1e-14  # of a budget; less is what rounding left over in a closed form
# How far below the best cost so far each further attack goes, as a share of the way to
# the largest budget that failed. After a gradient attack, shortening the edit lands
# near the answer. Other attacks leave less to shorten, so they start by bisecting.
_GRADIENT_REDUCTIONS = (0, 0, 0)
_OTHER_REDUCTIONS = (0.3, 0.3, 0.3, 0, 0, 0, 0)
_LEAST_GAIN = 0.02
_RELAXED_SHARE = 0.95  # of the cost, at which a network's proof is tried first
# Each proof that fails is tried again at this share of where it is expected to hold.
_BACKOFF_FACTORS = (0.93, 0.7, 0.5)
_FALLBACK_SHARE = 0.6  # that expectation, where a proof gives no scores to go by


class CostSearch:
    """Attacks and proofs on the attacker's rows, each at a budget of its own."""

    def __init__(
        self, model: Model, attack: Attack, oracle: Oracle, bar: Progress
    ) -> None:
        if isinstance(attack, TreeAttack):  # only the class matters, not the score
            attack = replace(attack, max_score_leaves=0)
        self._model, self._attack, self._bar = model, replace(attack, verbose=0), bar
        self._epsilon = model.task.adversary.epsilon
        self._oracle, self._edits = oracle, CheapestEdits(model, oracle)
        self._proven = np.zeros(model.task.table.n_rows)
        self._is_gradient = isinstance(attack, GradientAttack)
        self._has_closed_form = self._is_gradient and model.has_closed_form

    def find_edits(self) -> CheapestEdits:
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
            self._attack_below_cost(costly)
        edits.undo_needless_moves(rows)
        self._advance(0.1)
        return edits

    def prove(self) -> np.ndarray:
        """Return a lower bound on each row's cost, (n_rows,)."""
        cost, model = self._edits.cost, self._model
        first = 1 - (
            2 * _EXACT_TOLERANCE if self._has_closed_form else _SEARCH_TOLERANCE
        )
        if model.is_relaxed:
            first = _RELAXED_SHARE
        budgets = np.where(np.isinf(cost), self._epsilon, first * cost)
        check_unrefuted(np.flatnonzero(self._proven > cost))
        rows = np.flatnonzero((budgets > 0) & (self._proven == 0))
        for backoff in _BACKOFF_FACTORS:
            if not len(rows) or out_of_time():
                break
            try:
                proof = self._at(rows, budgets[rows]).prove()
            except UnsupportedError:
                break
            self._proven[rows] = budgets[rows] * proof.certified
            fails = ~proof.certified
            rows, share = rows[fails], np.array(_FALLBACK_SHARE)
            if proof.bounds is not None:
                share = self._provable_share(rows, budgets[rows], proof.bounds[fails])
            budgets[rows] *= backoff * share
        self._advance(0.2)
        return self._proven

    @cached_property
    def _is_provable(self) -> bool:
        try:
            self._model.check_provable()
        except UnsupportedError:
            return False
        return True

    def _provable_share(
        self, rows: np.ndarray, budgets: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """Guess at what share t of its budget each row's failed proof would hold.

        The bound on the margin is taken to be lead × (a t + b t² - 1). The linear term
        is the attack's, which reaches 0 at the cost, and the square is the looseness.
        """
        edits, labels = self._edits, self._model.task.labels[rows]
        lead = np.abs(edits.clean_margin[rows]).clip(min=1e-9)
        a = budgets / edits.cost[rows].clip(max=2 * self._epsilon)
        b = (self._oracle.margins_of(scores, labels) / lead + 1 - a).clip(min=0)
        return (2 / (a + np.sqrt(a**2 + 4 * b))).clip(0.05, 1)

    def _attack_below_cost(self, rows: np.ndarray) -> None:
        """Shorten each edit, then attack again with less than it costs."""
        edits = self._edits
        failed = np.zeros(len(edits.cost))  # the largest budget that found nothing
        reductions = _GRADIENT_REDUCTIONS if self._is_gradient else _OTHER_REDUCTIONS
        self._reduce(rows)
        for reduction in reductions:
            failed[failed > edits.cost] = 0  # a search can miss
            rows = rows[(1 - _SEARCH_TOLERANCE) * edits.cost[rows] > failed[rows]]
            ceiling = (1 - _SEARCH_TOLERANCE) * edits.cost[rows]
            budgets = ceiling - reduction * (ceiling - failed[rows])
            evaded = self._evade(rows, budgets)
            missed = ~np.isin(rows, evaded)
            failed[rows[missed]] = budgets[missed]
            self._reduce(evaded)
            if self._is_gradient:  # each round gains far less than the one before
                rows = rows[edits.cost[rows] < (1 - _LEAST_GAIN) * ceiling]
            self._advance(0.5 / len(reductions))

    def _reduce(self, rows: np.ndarray) -> None:
        edits, norm = self._edits, self._model.task.adversary.threat.norm
        edits.shrink(rows, _SHRINK_TOLERANCE)
        # Where edits are sparse, undoing a move is quick, and lowers the cost.
        if not self._is_gradient or norm == 1:
            edits.undo_needless_moves(rows)
        if not self._is_gradient and norm != np.inf:
            edits.shrink_each(rows, _SHRINK_TOLERANCE)

    def _evade(self, rows: np.ndarray, budgets: np.ndarray) -> np.ndarray:
        """Attack some rows, and list those that evade."""
        if not (len(rows) and self._epsilon) or out_of_time():
            return rows[:0]
        return rows[self._edits.offer(rows, self._perturb(rows, budgets))]

    def _perturb(self, rows: np.ndarray, budgets: np.ndarray) -> np.ndarray:
        parts = []
        for at, found in self._at(rows, budgets).perturbations(self._attack):
            parts.append(found.edit)
            if found.certified is not None and self._is_provable:
                proven = budgets[at] * found.certified
                self._proven[rows[at]] = np.maximum(self._proven[rows[at]], proven)
        delta = np.vstack(parts)
        if self._has_closed_form:
            delta[np.abs(delta) < _LEAST_MOVE] = 0
        return delta

    def _at(self, rows: np.ndarray, budgets: np.ndarray) -> Model:
        task = self._model.task.take(rows).with_budgets(budgets / self._epsilon)
        return self._model.bind(task)

    def _advance(self, share: float) -> None:
        self._bar.advance(share * len(self._edits.cost))
