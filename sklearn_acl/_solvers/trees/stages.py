"""Settle each problem by the cheapest means that does."""

from typing import NamedTuple

import numpy as np

from ..._attacks import TreeAttack
from .greedy import ascend, evaluate, exchange
from .integer import solve_exactly
from .program import Program, renumber
from .relaxation import Relaxation

# A value this close to its bound counts as the maximum.
TOLERANCE = 1e-8
_STEPS_PER_SAMPLE = 10
_LARGER_BUDGETS = 1.5, 1.2, 2.0


class Cutoffs(NamedTuple):
    """What is asked of each problem. Each field has shape (n_problems,)."""

    safe: np.ndarray  # a maximum below this leaves the row its class
    broken: np.ndarray  # a value above this takes it away
    floor: np.ndarray  # beyond that, the maximum matters if it is above this
    ceiling: np.ndarray  # and until a value above this is found

    def take(self, problems: slice) -> "Cutoffs":
        return Cutoffs(*(values[problems] for values in self))


class Solution:
    """The best legal states found so far, and a bound on all the others.

    Attributes
    ----------
    chosen : ndarray of shape (n_variables,)
    moves : ndarray of shape (n_variables,)
        Where a linear constraint decides a variable's move; elsewhere NaN.
    value, bound : ndarray of shape (n_problems,)
    """

    def __init__(self, program: Program, cutoffs: Cutoffs) -> None:
        self._program, self._cutoffs = program, cutoffs
        self.chosen = program.choices.own.copy()
        self.moves = np.full(len(self.chosen), np.nan)
        self.value = evaluate(program, self.chosen)
        self.bound = np.full(len(program), np.inf)
        fractions = np.bincount(program.leaf_problem, program.values % 1, len(program))
        self._is_whole = fractions == 0  # as with a forest's pure leaves
        best_leaves = program.total(program.leaves.max(program.values))
        self.tighten(np.ones(len(program), dtype=bool), program.constant + best_leaves)

    @property
    def is_maximal(self) -> np.ndarray:
        return self.bound <= self.value + TOLERANCE

    @property
    def is_undecided(self) -> np.ndarray:
        safe, broken = self._cutoffs.safe, self._cutoffs.broken
        return ~self.is_maximal & (self.value <= broken) & (self.bound >= safe)

    @property
    def is_open(self) -> np.ndarray:
        floor, ceiling = self._cutoffs.floor, self._cutoffs.ceiling
        matters = (self.bound > floor) & (self.value <= ceiling)
        return self.is_undecided | (matters & ~self.is_maximal)

    def offer(
        self,
        problems: np.ndarray,
        part: Program,
        chosen: np.ndarray,
        moves: np.ndarray | None = None,
    ) -> None:
        """Keep the states of `part`, the problems in a mask, where they do better."""
        choices, value = self._program.choices, evaluate(part, chosen)
        is_better = (value > self.value[problems])[part.choices.problem]
        variables = np.flatnonzero(problems[choices.problem])[is_better]
        states = np.flatnonzero(problems[choices.state_problem])
        self.chosen[variables] = states[chosen[is_better]]
        self.moves[variables] = np.nan if moves is None else moves[is_better]
        self.value[problems] = np.maximum(self.value[problems], value)

    def chosen_in(self, problems: np.ndarray) -> np.ndarray:
        """Return the best states, numbered as in the program of a mask of problems."""
        choices = self._program.choices
        numbers = renumber(problems[choices.state_problem])
        return numbers[self.chosen[problems[choices.problem]]]

    def tighten(self, problems: np.ndarray, bound: np.ndarray | float) -> None:
        constant = self._program.constant[problems]
        whole = constant + np.floor(bound - constant + 1e-6)
        bound = np.where(self._is_whole[problems], whole, bound)
        self.bound[problems] = np.minimum(self.bound[problems], bound)


def solve(program: Program, cutoffs: Cutoffs, attack: TreeAttack) -> Solution:
    """Search greedily, then by relaxation, and then by branch and bound."""
    solution = Solution(program, cutoffs)
    problems = solution.is_open
    part = program.take(problems)
    solution.offer(problems, part, ascend(part, part.choices.own))

    relaxation, generator = Relaxation(part), np.random.default_rng(0)
    for step, progress in enumerate(np.linspace(0, 1, attack.n_steps), 1):
        is_open = solution.is_open[problems]
        if not is_open.any():
            return solution
        if is_open.mean() < 0.7:
            problems, relaxation = solution.is_open, relaxation.take(is_open)
        relaxation.step(progress)
        solution.tighten(problems, relaxation.bound)
        if (attack.n_steps - step) % _STEPS_PER_SAMPLE == 0:
            start, part = relaxation.sample(generator), relaxation.program
            solution.offer(problems, part, ascend(part, start))

    if np.isfinite(program.choices.power):
        for budget in _LARGER_BUDGETS:
            start, part = solution.chosen_in(problems), relaxation.program
            solution.offer(problems, part, exchange(part, start, budget))
    if attack.max_nodes:
        _branch_and_bound(solution, problems, relaxation, cutoffs, attack)
    return solution


def _branch_and_bound(
    solution: Solution,
    problems: np.ndarray,
    relaxation: Relaxation,
    cutoffs: Cutoffs,
    attack: TreeAttack,
) -> None:
    """Hand HiGHS the open problems in a mask, less what their bounds rule out."""
    program, numbers = relaxation.program, np.flatnonzero(problems)
    bounds, leaf_losses, state_losses = relaxation.losses()
    for position in np.flatnonzero(solution.is_open[problems]):
        number, is_it = numbers[position], np.arange(len(program)) == position
        losses = leaf_losses[program.leaf_problem == position]
        margin = bounds[position] + TOLERANCE
        cutoff = max(solution.value[number], cutoffs.floor[number])
        n_leaves = np.count_nonzero(losses <= margin - cutoff)
        if n_leaves > attack.max_score_leaves:
            cutoff = max(cutoff, cutoffs.safe[number] - TOLERANCE)
            n_leaves = np.count_nonzero(losses <= margin - cutoff)
            if n_leaves > attack.max_leaves or not solution.is_undecided[number]:
                continue
        single, mask = program.take(is_it), np.arange(len(problems)) == number
        states = state_losses[is_it[program.choices.state_problem]] <= margin - cutoff
        bound, chosen, tied_moves = solve_exactly(
            single, losses <= margin - cutoff, states, cutoff, attack.max_nodes
        )
        solution.tighten(mask, bound)
        if chosen is not None:
            moves = np.full(len(chosen), np.nan)
            moves[single.choices.slides.is_tied] = tied_moves
            solution.offer(mask, single, chosen, moves)
