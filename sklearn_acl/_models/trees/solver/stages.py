"""Settle each problem by the cheapest means that does."""

from typing import NamedTuple

import numpy as np

from ...._attacks import TreeAttack
from ...._progress import out_of_time
from .greedy import ascend, evaluate, exchange
from .integer import solve_exactly
from .lagrangian import Lagrangian
from .program import Program, renumber

# A value this close to its bound counts as the maximum.
TOLERANCE = 1e-8
# The first and the last step's rate and temperature, before and after a branching.
_ROOT, _BRANCH = ((0.17, 0.2), (0.02, 0.02)), ((0.1, 0.1), (0.01, 0.03))
_STEPS_PER_BRANCH = 14
# Gaps in `Program.unit`. Below the one, no score is worth branching for. Above the
# other, as in deep forests, the edit found is seldom the best, so more are tried.
_NARROW, _WIDE = 0.3, 1.5
_LARGER_BUDGETS = 1.5, 1.2, 2.0
_USUAL_LEAVES = 1000  # a larger problem gets fewer steps, in proportion
_LEAST_SHARE = 0.15  # of the steps, below which it gets no more edits either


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
    leaf_bounds, state_bounds : ndarray of shape (n_leaves,) and (n_states,)
        On the solutions that have that leaf, or that state.
    """

    def __init__(self, program: Program, cutoffs: Cutoffs) -> None:
        self._program, self._cutoffs = program, cutoffs
        self.floor, self.ceiling = cutoffs.floor, cutoffs.ceiling
        self.chosen = program.choices.own.copy()
        self.moves = np.zeros(len(self.chosen))
        self.value = evaluate(program, self.chosen)
        self.bound = np.full(len(program), np.inf)
        self.leaf_bounds = np.full(len(program.values), np.inf)
        self.state_bounds = np.full(len(program.choices.name), np.inf)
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

    @property
    def gap(self) -> np.ndarray:
        """What is left between each open problem's bound and what would settle it."""
        gap = self.bound - np.maximum(self.value, self.floor)
        return np.where(self.is_open, gap / self._program.unit, 0)

    @property
    def is_undecided(self) -> np.ndarray:
        return (self.bound >= self._cutoffs.safe) & (self.value <= self._cutoffs.broken)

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
    """Search greedily, then by relaxation and branching, and then with HiGHS."""
    solution = Solution(program, cutoffs)
    problems = solution.is_open
    part = program.take(problems)
    solution.offer(problems, part, ascend(part, part.choices.own))
    _relax(solution, program, attack.n_steps, n_split=2)
    _solve_each(solution, program, attack, attack.max_score_leaves)
    # Few rows are still undecided, and more steps cost them less than HiGHS does.
    solution.forgo_maxima()
    _relax(solution, program, 2 * attack.n_steps, n_split=8)
    _solve_each(solution, program, attack, attack.max_leaves)
    return solution


def _relax(solution: Solution, program: Program, n_steps: int, n_split: int) -> None:
    """Lower the bounds of the open problems, and search where they point."""
    problems, generator = solution.is_open, np.random.default_rng(n_steps)
    if not (n_steps and problems.any()):
        return
    relaxed = Lagrangian(program.take(problems))
    is_shared = program.choices.power < np.inf
    share = min(_USUAL_LEAVES * problems.sum() / len(relaxed.program.values), 1)
    # Without a shared budget, the relaxation itself is often tight.
    root = np.geomspace(*_ROOT, 4 + int(n_steps * share / (1 + is_shared)))
    branch = np.geomspace(*_BRANCH, _STEPS_PER_BRANCH)
    rounds = np.array_split(root, 4) + [branch] * int(n_steps * share / len(branch))
    for n_branchings, schedule in enumerate(rounds, -3):
        goes_on = problems & solution.is_open
        if n_branchings > 0:
            goes_on &= solution.is_undecided | (solution.gap > _NARROW)
        if not goes_on.any() or out_of_time():
            break
        if goes_on.sum() < 0.8 * problems.sum():
            problems, relaxed = goes_on, relaxed.take(goes_on[problems])
        if n_branchings > 0:
            relaxed.branch(n_split)
        relaxed.descend(schedule)
        solution.tighten(problems, relaxed.bound())
        if n_branchings == 0:
            leaves, states = relaxed.bounds_by_item()
            solution.leaf_bounds[problems[program.leaf_problem]] = leaves
            solution.state_bounds[problems[program.choices.state_problem]] = states
        is_wide = solution.gap[problems].mean() > _WIDE and share > _LEAST_SHARE
        if n_branchings in (0, 2, 5) or (is_wide and n_branchings > -3):
            part = relaxed.program
            solution.offer(problems, part, ascend(part, relaxed.sample(generator)))

    problems = solution.is_open
    for budget in _LARGER_BUDGETS if is_shared else ():
        if problems.any() and not out_of_time():
            part, start = program.take(problems), solution.chosen_in(problems)
            solution.offer(problems, part, exchange(part, start, budget))
        problems &= solution.is_undecided | (solution.gap > _WIDE)


def _solve_each(
    solution: Solution, program: Program, attack: TreeAttack, max_leaves: int
) -> None:
    """Hand HiGHS the small open problems, less what their bounds rule out."""
    cutoffs, gap = np.maximum(solution.value, solution.floor), solution.gap
    leaves = solution.leaf_bounds >= cutoffs[program.leaf_problem] - TOLERANCE
    states = solution.state_bounds >= cutoffs[program.choices.state_problem] - TOLERANCE
    sizes = program.total(program.leaves.sum(leaves))
    # A gap that the relaxation could not close is slow to close for HiGHS too.
    if attack.n_steps and not program.choices.slides.is_read.any():
        sizes = sizes * gap.clip(min=1)
    is_small = (sizes <= max_leaves) & solution.is_open & bool(attack.max_nodes)
    # A score is not worth settling to less than what the large problems leave open.
    is_worthwhile = solution.is_undecided | (gap > (gap * ~is_small).mean())
    for position in np.flatnonzero(is_small & is_worthwhile):
        if out_of_time():
            break
        is_it = np.arange(len(program)) == position
        single = program.take(is_it)
        bound, chosen, tied_moves = solve_exactly(
            single,
            leaves[is_it[program.leaf_problem]],
            states[is_it[program.choices.state_problem]],
            cutoffs[position],
            attack.max_nodes,
        )
        solution.tighten(is_it, bound)
        if chosen is not None:
            moves = np.zeros(len(chosen))
            moves[single.choices.slides.is_tied] = tied_moves
            solution.offer(is_it, single, chosen, moves)
