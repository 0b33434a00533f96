"""Settle each problem by the cheapest means that does."""

from typing import NamedTuple

import numpy as np

from ...._attacks import TreeAttack
from ...._progress import out_of_time
from .greedy import ascend, evaluate, exchange
from .integer import solve_exactly
from .program import Program, renumber
from .relaxation import Lagrangian

# A value this close to its bound counts as the maximum.
TOLERANCE = 1e-8
_STEPS_PER_SAMPLE = 20
_SECOND_ROUND = 2  # times the steps of the first
_LARGER_BUDGETS = 1.5, 1.2, 2.0


class Cutoffs(NamedTuple):
    """What is asked of each problem. Each field has shape (n_problems,)."""

    safe: np.ndarray  # a maximum below this leaves the row its class
    broken: np.ndarray  # a value above this takes it away
    floor: np.ndarray  # below `safe`: the maximum itself matters if it is above this
    ceiling: np.ndarray  # at least `broken`: and until a value above this is found

    def take(self, problems: slice) -> "Cutoffs":
        return Cutoffs(*(values[problems] for values in self))


class Solution:
    """The best legal states found so far, and a bound on all the others.

    Attributes
    ----------
    chosen : ndarray of shape (n_variables,)
    moves : ndarray of shape (n_variables,)
        Where a linear constraint decides a variable's move; elsewhere 0.
    value, bound : ndarray of shape (n_problems,)
    floor, ceiling : ndarray of shape (n_problems,)
        A problem is open until its bound is down to the one, its value is above the
        other, or they meet.
    """

    def __init__(self, program: Program, cutoffs: Cutoffs) -> None:
        self._program, self._cutoffs = program, cutoffs
        self.floor, self.ceiling = cutoffs.floor, cutoffs.ceiling
        self.chosen = program.choices.own.copy()
        self.moves = np.zeros(len(self.chosen))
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
    def is_open(self) -> np.ndarray:
        return (
            ~self.is_maximal & (self.bound > self.floor) & (self.value <= self.ceiling)
        )

    def forgo_maxima(self) -> None:
        """From now on, only ask whether each row keeps its class."""
        self.floor = self._cutoffs.safe - TOLERANCE
        self.ceiling = self._cutoffs.broken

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
        self.moves[variables] = 0 if moves is None else moves[is_better]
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

    problems, relaxation = _relax(solution, problems, Lagrangian(part), attack.n_steps)
    if attack.max_nodes:
        _branch_and_bound(
            solution, problems, relaxation, attack, attack.max_score_leaves
        )
    # Few rows are still undecided, and more steps cost them less than branching does.
    solution.forgo_maxima()
    n_steps = _SECOND_ROUND * attack.n_steps
    problems, relaxation = _relax(solution, problems, relaxation, n_steps)
    if attack.max_nodes:
        _branch_and_bound(solution, problems, relaxation, attack, attack.max_leaves)
    return solution


def _relax(
    solution: Solution, problems: np.ndarray, relaxation: Lagrangian, n_steps: int
) -> tuple[np.ndarray, Lagrangian]:
    """Lower the bounds of the problems in a mask, and search where they point.

    Return the mask and the relaxation, less some problems that are settled.
    """
    generator = np.random.default_rng(n_steps)
    for step, progress in enumerate(np.linspace(0, 1, n_steps), 1):
        is_open = solution.is_open[problems]
        if not is_open.any() or out_of_time():
            return problems, relaxation
        if is_open.mean() < 0.7:
            problems, relaxation = solution.is_open, relaxation.take(is_open)
        part = relaxation.program
        relaxation.step(progress)
        solution.tighten(problems, relaxation.bound)
        if (n_steps - step) % _STEPS_PER_SAMPLE == 0:
            solution.offer(problems, part, ascend(part, relaxation.sample(generator)))
        if step == n_steps and np.isfinite(part.choices.power):
            for budget in _LARGER_BUDGETS:
                start = solution.chosen_in(problems)
                solution.offer(problems, part, exchange(part, start, budget))
    return problems, relaxation


def _branch_and_bound(
    solution: Solution,
    problems: np.ndarray,
    relaxation: Lagrangian,
    attack: TreeAttack,
    max_leaves: int,
) -> None:
    """Hand HiGHS the open problems in a mask, less what their bounds rule out."""
    program, numbers = relaxation.program, np.flatnonzero(problems)
    bounds, leaf_losses, state_losses = relaxation.losses()
    cutoffs = np.maximum(solution.value, solution.floor)[problems]
    allowance = bounds - cutoffs + TOLERANCE
    leaves = leaf_losses <= allowance[program.leaf_problem]
    states = state_losses <= allowance[program.choices.state_problem]
    is_small = program.total(program.leaves.sum(leaves)) <= max_leaves
    for position in np.flatnonzero(solution.is_open[problems] & is_small):
        if out_of_time():
            break
        is_it = np.arange(len(program)) == position
        single, mask = (
            program.take(is_it),
            np.arange(len(problems)) == numbers[position],
        )
        bound, chosen, tied_moves = solve_exactly(
            single,
            leaves[is_it[program.leaf_problem]],
            states[is_it[program.choices.state_problem]],
            cutoffs[position],
            attack.max_nodes,
        )
        solution.tighten(mask, bound)
        if chosen is not None:
            moves = np.zeros(len(chosen))
            moves[single.choices.slides.is_tied] = tied_moves
            solution.offer(mask, single, chosen, moves)
