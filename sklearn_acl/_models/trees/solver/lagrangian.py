"""An upper bound on each problem, by Lagrangian relaxation and branching.

A tree may only use an edge if the variable's state is one that the edge admits. With
a price on each edge in place of that rule, and one on the budget and on the switches,
every tree and every variable picks its best for itself. Any prices >= 0 give a bound,
and the best give that of the linear relaxation of Mišić (2020). Linear constraints
are left out, which can only raise it.

That relaxation can spend a part of a costly move, so each problem is then split into
branches. They share its matrices, and each is one column of every array.
"""

import numpy as np
from scipy import sparse

from .program import BUDGET, CONSTRAINTS, Partition, Program

_DECAYS = 0.7, 0.99  # Adam's
_BARRIER = 1e4  # what a branch takes from a state that it excludes


class Lagrangian:
    """Prices, lowered towards the best bound by Adam on a smoothed bound.

    They are in units of `Program.unit`. Steps are taken in float32, and bounds in
    float64.
    """

    def __init__(self, program: Program) -> None:
        self.program, choices = program, program.choices
        # One more resource: at most one move takes over half of the budget.
        is_large = choices.usage[:, BUDGET] > 0.5 + 1e-9
        usage = np.column_stack([choices.usage[:, :CONSTRAINTS], is_large])
        capacity = np.insert(choices.capacity[:, :CONSTRAINTS], CONSTRAINTS, 1, axis=1)
        state, kind = usage.nonzero()
        at = state, choices.state_problem[state] * len(usage.T) + kind
        self._exact = (
            (program.values / program.unit[program.leaf_problem])[:, None],
            program.paths,
            program.runs.T,
            sparse.csr_array((usage[state, kind], at), (len(usage), capacity.size)),
        )
        self._fast = tuple(part.astype(np.float32) for part in self._exact)
        self._capacity = capacity.reshape(-1, 1)
        resource_problem = np.arange(len(program)).repeat(len(usage.T))
        self._price_problem = np.append(program.edge_problem, resource_problem)
        resource_sizes = 8 * program.n_trees[resource_problem] ** 0.5
        sizes = np.append(np.ones(len(program.edge_problem)), resource_sizes)
        self._step_sizes = sizes.astype(np.float32)[:, None]

        # The prices, and the running means of their gradient and of its square.
        self._adam, self._n_steps = np.zeros((3, len(sizes), 1), np.float32), 0
        # How much each variable has lately favoured each state, and the barriers.
        self._states = np.zeros((2, len(usage), 1), np.float32)
        # The last column is for the branches that are no longer followed.
        self._bounds = np.tile([np.inf, -np.inf], (len(program), 1))

    def descend(self, schedule: np.ndarray) -> None:
        """Take a step for each pair of a rate and a temperature."""
        program, (_, paths, _, usage) = self.program, self._fast
        parts = program.leaves, program.choices.states
        prices, mean, square = self._adam
        levels = list(map(Partition.max, parts, self._values(*self._fast)))
        sizes = np.tile(self._step_sizes, len(prices.T))
        slopes, to_edges, to_resources = np.empty_like(prices), paths.T, usage.T
        of_edges, of_resources = np.split(slopes, [paths.shape[1]])
        for rate, temperature in schedule.tolist():
            flows, weights = (
                _softmax(*each, temperature)
                for each in zip(parts, self._values(*self._fast), levels, strict=True)
            )
            self._states[0] += 0.3 * (weights - self._states[0])
            of_edges[:] = program.admitted(weights)
            of_edges -= to_edges @ flows
            of_resources[:] = self._capacity - to_resources @ weights

            self._n_steps += 1
            first, second = ((1 - d) / (1 - d**self._n_steps) for d in _DECAYS)
            mean += first * (slopes - mean)
            square += second * (slopes * slopes - square)
            prices -= rate * sizes * mean / (np.sqrt(square) + 0.01)
            np.maximum(prices, 0, out=prices)

    def bound(self) -> np.ndarray:
        """Return each problem's lowest bound so far, today's prices included."""
        self._bounds[:, :-1] = np.minimum(self._bounds[:, :-1], self._evaluate()[0])
        return self._bounds.max(axis=1)

    def bounds_by_item(self) -> tuple[np.ndarray, np.ndarray]:
        """Before any branching, bound the solutions with each leaf, and each state."""
        program, (bound, leaves, states) = self.program, self._evaluate()
        by_leaf, by_state = program.leaf_problem, program.choices.state_problem
        return (
            bound[by_leaf, 0] - program.unit[by_leaf] * leaves[:, 0],
            bound[by_state, 0] - program.unit[by_state] * states[:, 0],
        )

    def sample(self, generator: np.random.Generator) -> np.ndarray:
        """Draw a state for each variable, in the branch with the highest bound."""
        choices, best = self.program.choices, self._bounds[:, :-1].argmax(axis=1)
        weights = self._states[
            0, np.arange(len(choices.name)), best[choices.state_problem]
        ]
        return choices.states.argmax(weights / generator.exponential(size=len(weights)))

    def branch(self, n_split: int) -> None:
        """Split the branches with the highest bounds in two, and drop the others."""
        choices, states = self.program.choices, self.program.choices.states
        order = np.argsort(-self._bounds[:, :-1], axis=1)
        kept, bounds = order[:, :n_split], np.take_along_axis(self._bounds, order, 1)
        dropped = np.hstack([bounds[:, n_split:], self._bounds[:, -1:]]).max(axis=1)
        self._bounds = np.column_stack([np.tile(bounds[:, :n_split], 2), dropped])
        self._adam, self._states = (
            np.take_along_axis(array, np.tile(kept, 2)[None, owner], axis=2)
            for array, owner in (
                (self._adam, self._price_problem),
                (self._states, choices.state_problem),
            )
        )
        # Cut a variable where its weight is divided, most of all between costs.
        problems = Partition(np.bincount(choices.state_problem))
        cost = choices.usage[:, BUDGET]
        weights, barriers = self._states.transpose(0, 2, 1)
        for first in range(len(kept.T)):
            shares = weights[first] / states.spread(states.sum(weights[first]))
            below = (shares.cumsum(dtype=float) - states.owner).clip(0, 1)
            excess = (
                shares * (cost - states.spread(states.sum(shares * cost)))
            ).cumsum()
            cut = problems.spread(
                problems.argmax(abs(excess) + 0.005 * below * (1 - below))
            )
            is_cut = states.owner == states.owner[cut]
            is_below = np.arange(len(cut)) <= cut
            barriers[first, is_cut & is_below] = _BARRIER
            barriers[first + len(kept.T), is_cut & ~is_below] = _BARRIER

    def take(self, problems: np.ndarray) -> "Lagrangian":
        """Keep the problems in a mask."""
        part = Lagrangian(self.program.take(problems))
        part._adam = self._adam.compress(problems[self._price_problem], axis=1)
        part._states = self._states.compress(
            problems[self.program.choices.state_problem], axis=1
        )
        part._bounds, part._n_steps = self._bounds[problems], self._n_steps
        return part

    def _values(
        self,
        values: np.ndarray,
        paths: sparse.csr_array,
        runs: sparse.csc_array,
        usage: sparse.csr_array,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return what each leaf and each state is worth at today's prices."""
        tolls, rents = self._adam[0, : paths.shape[1]], self._adam[0, paths.shape[1] :]
        earned = -(runs @ tolls).cumsum(axis=0)[:-1]
        return values - paths @ tolls, earned - usage @ rents - self._states[1]

    def _evaluate(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each branch's bound, and what each leaf and state falls short by."""
        program, choices = self.program, self.program.choices
        leaf_values, state_values = self._values(*self._exact)
        leaves = program.leaves.max(leaf_values)
        states = choices.states.max(state_values)
        rents = self._adam[0, len(program.edge_problem) :] * self._capacity
        total = rents.reshape(len(program), -1, len(rents.T)).sum(axis=1)
        for branch, column in enumerate(total.T):
            column += program.total(leaves[:, branch]) + choices.total(
                states[:, branch]
            )
        return (
            program.constant[:, None] + program.unit[:, None] * total,
            program.leaves.spread(leaves) - leaf_values,
            choices.states.spread(states) - state_values,
        )


def _softmax(
    parts: Partition, values: np.ndarray, level: np.ndarray, temperature: float
) -> np.ndarray:
    """Weigh each part's items, and update `level`, its smoothed maximum, in place.

    The last step's level serves as well as the maximum, which is slow to find.
    """
    values -= parts.spread(level)
    weights = np.exp((values / temperature).clip(-30, 30))
    totals = parts.adder @ weights
    level += temperature * np.log(totals)
    return weights / parts.spread(totals)
