"""One problem as a mixed-integer linear program, for HiGHS.

This is the program of Kantchelian, Tygar and Joseph (2016). Its unknowns are, in order:

- a weight on each leaf;
- before each state and after the last, the number of chosen states so far. Within a
  variable it says on which side of a threshold the variable lies;
- the move of each number that a linear constraint reads, and then its cost.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

from .highs import minimize
from .program import BUDGET, CONSTRAINTS, Partition, Program, keep_states

_MAX_ROUNDS = 30
# HiGHS allows errors of 1e-6, which this much magnification makes harmless.
_MAGNIFY = 1e4
_ERROR = 1e-12
# How far to go into a state, and to keep from a constraint, or rounding undoes a move.
_CLEARANCES = (1e-5, 1e-5), (1e-5, 0), (1e-9, 0)


class MilpResult(NamedTuple):
    bound: float
    chosen: np.ndarray | None = None  # (n_variables,): legal states
    moves: np.ndarray | None = None  # (n_tied,): of the `TiedMoves`


def solve_exactly(
    program: Program,
    leaves: np.ndarray,
    states: np.ndarray,
    cutoff: float,
    max_nodes: int,
) -> MilpResult:
    """Maximise a program of one problem, over the leaves and states in two masks.

    Values below `cutoff` are of no interest, so the bound is never lower than that.
    HiGHS's tolerance, and the tangents that stand for an ℓ2 ball, can let an illegal
    answer through. Each is cut off, and the program solved again.
    """
    if not program.choices.states.sum(states).all():
        return MilpResult(cutoff)
    model, bound = _Milp(program, leaves, states), np.inf
    for _ in range(_MAX_ROUNDS):
        proven, solution = model.maximize(cutoff, max_nodes)
        if model.is_exhaustive:
            bound = min(bound, max(proven, cutoff))
        if solution is None:
            break
        chosen = model.chosen(solution)
        if (moves := model.place_or_cut(chosen)) is not None:
            return MilpResult(bound, np.flatnonzero(states)[chosen], moves)
    return MilpResult(bound)


class _Milp:
    """The matrices of one problem, and the cuts that have been added to them."""

    def __init__(self, program: Program, leaves: np.ndarray, kept: np.ndarray) -> None:
        choices = self._choices = program.choices
        self._constant = program.constant[0]
        self.is_exhaustive = True  # no cut has ruled out states that may be legal
        self._states = Partition(choices.states.sum(kept))
        self._usage, self._ends = choices.usage[kept], choices.moves[kept]
        self._tied = np.flatnonzero(choices.slides.is_tied)
        self._slides = choices.slides.take(self._tied)
        self._is_tied = self._states.spread(choices.slides.is_tied)

        # Each of these picks one kind of unknown out of them all.
        sizes = [0, leaves.sum(), kept.sum() + 1, len(self._tied), len(self._tied)]
        eye, stops = sparse.eye_array(sum(sizes), format="csr"), np.cumsum(sizes)
        self._spans = [slice(*stops[i : i + 2]) for i in range(4)]
        weights, counts, self._moves, self._costs = (eye[span] for span in self._spans)
        self._picks = counts[1:] - counts[:-1]
        self._value = program.values[leaves] @ weights

        trees = program.leaves.adder[:, leaves]
        paths = program.paths[leaves].T.tocsr()
        edges = np.diff(paths.indptr) > 0
        admitted = keep_states(program.runs[edges], kept) @ counts
        usage = self._usage * ~self._is_tied[:, None]
        used = sparse.csr_array(usage.T) @ self._picks + self._used_by_slides()
        self._rows = [
            LinearConstraint(trees @ weights, 1, 1),
            LinearConstraint(paths[edges] @ weights - admitted, ub=0),
            LinearConstraint(self._picks, lb=0),
            LinearConstraint(used, ub=choices.capacity[0]),
            *self._moves_in_their_states(),
        ]
        self._tangents: list[LinearConstraint] = []
        if len(self._tied) and np.isfinite(choices.power):
            for share in np.linspace(-1, 1, 2 if choices.power == 1 else 16):
                self._add_tangents(share * self._slides.radius)

    def maximize(
        self, cutoff: float, max_nodes: int
    ) -> tuple[float, np.ndarray | None]:
        """Return a bound on the values above `cutoff`, and the best unknowns found."""
        n_leaves, n_tied = self._spans[0].stop, len(self._tied)
        owner, is_first = self._states.owner, self._states.position == 0
        n_variables, free = np.array([len(self._states)]), np.full(n_tied, np.inf)
        low = [np.zeros(n_leaves), owner, n_variables, -free, np.zeros(n_tied)]
        high = [np.ones(n_leaves), owner + ~is_first, n_variables, free, free]
        integrality = np.zeros(len(self._value))
        integrality[self._spans[1]] = 1
        integrality[self._spans[2]] = self._slides.is_integer
        worthwhile = LinearConstraint(
            sparse.csr_array(self._value[None]), lb=cutoff - self._constant
        )
        least, solution = minimize(
            -_MAGNIFY * self._value,
            np.concatenate(low),
            np.concatenate(high),
            integrality,
            [*self._rows, *self._tangents, worthwhile],
            mip_max_nodes=max_nodes,
        )
        return self._constant - least / _MAGNIFY, solution

    def chosen(self, solution: np.ndarray) -> np.ndarray:
        return self._states.argmax(self._picks @ solution)

    def place_or_cut(self, chosen: np.ndarray) -> np.ndarray | None:
        """Return legal moves for the tied variables, or else rule these states out."""
        loose, ends = chosen[~self._is_tied[chosen]], self._ends[chosen[self._tied]]
        spare = self._choices.capacity[0] - self._usage[loose].sum(axis=0)
        moves, excess = self._place(ends, spare)
        rounds = ~self._slides.is_integer
        if moves is not None and not moves[rounds].any():
            return moves
        sizes = np.pad(rounds @ np.abs(self._slides.coefficients), (CONSTRAINTS, 0))
        for depth, room in () if moves is None else _CLEARANCES:
            deeper = (ends + depth * np.sign(ends) * rounds[:, None]).T.clip(*ends.T)
            if (moves := self._place(deeper.T, spare - room * sizes)[0]) is not None:
                return moves
        if 0 < excess < np.inf:
            self._add_cover_cut(chosen, excess)
        else:
            self.is_exhaustive &= excess == np.inf  # or else too close to a limit
            is_read = self._choices.slides.is_read
            self._forbid(chosen[is_read], is_read.sum())
        return None

    def _place(
        self, ends: np.ndarray, spare: np.ndarray
    ) -> tuple[np.ndarray | None, float]:
        """Return moves between some ends, or else the budget known to be lacking."""
        moves = np.full(len(ends), np.nan)
        for _ in range(_MAX_ROUNDS):
            least_cost, found = self._cheapest_moves(ends, spare[CONSTRAINTS:])
            if found is None:
                return None, least_cost - spare[BUDGET]
            previous, moves = moves, found
            if self._cost(moves).sum() <= spare[BUDGET]:
                return moves, 0
            if least_cost > spare[BUDGET] or self._choices.power == 1:
                return None, least_cost - spare[BUDGET]
            if np.array_equal(moves, previous):  # its tangents are there already
                break
            self._add_tangents(moves)
        return None, 0

    def _cheapest_moves(
        self, ends: np.ndarray, slack: np.ndarray
    ) -> tuple[float, np.ndarray | None]:
        """Return a bound on what the tied variables' moves cost, and the cheapest."""
        (low, high), zeros = ends.T, np.zeros(len(ends))
        shortest, coefficients = zeros.clip(low, high), self._slides.coefficients
        if (shortest @ coefficients <= slack + _ERROR).all():
            return self._cost(shortest).sum(), shortest
        if not len(ends):
            return np.inf, None
        columns = slice(self._spans[2].start, None)
        moves, costs = self._moves[:, columns], self._costs[:, columns]
        rows = [
            (moves, low, high),  # magnified, unlike the bounds
            (sparse.csr_array(coefficients.T) @ moves, -np.inf, slack),
            *((row.A[:, columns], row.lb, row.ub) for row in self._tangents),
        ]
        least, solution = minimize(
            _MAGNIFY * costs.sum(axis=0),
            np.append(low, zeros),
            np.append(high, zeros + np.inf),
            np.append(self._slides.is_integer, zeros),
            [LinearConstraint(*(_MAGNIFY * part for part in row)) for row in rows],
        )
        if solution is None:
            return least / _MAGNIFY, None
        found = moves @ solution
        found = np.where(self._slides.is_integer, found.round(), found)
        found = found.clip(low, high)
        # The tangents price a short move at 0, but a spent budget has no room for it.
        for is_it in np.eye(len(found), dtype=bool):
            shorter = np.where(is_it, shortest, found)
            if (shorter @ coefficients <= slack + _ERROR).all():
                found = shorter
        return least / _MAGNIFY - _ERROR, found

    def _cost(self, moves: np.ndarray) -> np.ndarray:
        if np.isinf(self._choices.power):
            return np.zeros(len(moves))
        shares = np.abs(moves) / self._slides.radius
        return shares**self._choices.power * (1 - _ERROR)

    def _used_by_slides(self) -> sparse.csr_array:
        of_moves = np.zeros((self._usage.shape[1], len(self._tied)))
        of_costs = of_moves.copy()
        of_moves[CONSTRAINTS:], of_costs[BUDGET] = self._slides.coefficients.T, 1
        return (
            sparse.csr_array(of_moves) @ self._moves
            + sparse.csr_array(of_costs) @ self._costs
        )

    def _moves_in_their_states(self) -> list[LinearConstraint]:
        if not len(self._tied):
            return []
        members = self._states.adder[self._tied]
        low, high, cost = (
            members @ sparse.diags_array(by_state) @ self._picks
            for by_state in (*self._ends.T, self._usage[:, BUDGET])
        )
        return [
            LinearConstraint(self._moves - low, lb=0),
            LinearConstraint(self._moves - high, ub=0),
            LinearConstraint(self._costs - cost, lb=0),
        ]

    def _add_tangents(self, moves: np.ndarray) -> None:
        """Hold each cost above the tangent of |move / radius|ᵖ at these moves."""
        power, radius = self._choices.power, self._slides.radius
        slopes = power * np.sign(moves) * np.abs(moves / radius) ** (power - 1) / radius
        line = self._costs - sparse.diags_array(slopes) @ self._moves
        self._tangents.append(
            LinearConstraint(line, lb=(1 - power) * self._cost(moves))
        )

    def _add_cover_cut(self, chosen: np.ndarray, excess: float) -> None:
        """Rule out states that cost `excess` too much, and others that cost no less."""
        cost, is_read = self._usage[:, BUDGET], self._choices.slides.is_read
        in_cover = is_read | (cost[chosen] > 0)
        if is_read.any():
            self._forbid(chosen[in_cover], in_cover.sum())
            return
        spared = excess / (2 * in_cover.sum())
        floor = np.where(in_cover, cost[chosen], cost[chosen].max()) - spared
        self._forbid(np.flatnonzero(cost >= self._states.spread(floor)), in_cover.sum())

    def _forbid(self, states: np.ndarray, count: int) -> None:
        """Allow fewer than `count` of these states to be chosen together."""
        together = sparse.csr_array(self._picks[states].sum(axis=0)[None])
        self._rows.append(LinearConstraint(together, ub=count - 1))
