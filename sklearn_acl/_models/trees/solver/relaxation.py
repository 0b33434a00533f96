"""An upper bound on each problem, by Lagrangian relaxation.

A tree may only use an edge if the variable's state is one that the edge admits. With
a price on each edge in place of that rule, and one on the budget and on the switches,
every tree and every variable picks its best for itself. Any prices >= 0 give a bound,
and the best give that of the linear relaxation of Mišić (2020). Linear constraints
are left out, which can only raise it.
"""

import numpy as np

from .program import CONSTRAINTS, Partition, Program

# From the first step to the last, in units of the mean range of a tree's leaves.
_RATES = 0.15, 0.01
_TEMPERATURES = 0.3, 0.005
_DECAYS = 0.8, 0.99  # Adam's


class Lagrangian:
    """Prices, lowered towards the best bound by Adam on a smoothed bound.

    Attributes
    ----------
    bound : ndarray of shape (n_problems,)
        The lowest so far.
    weights : ndarray of shape (n_states,)
        How much each variable has lately favoured each state.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        choices, leaves = program.choices, program.leaves
        ranges = leaves.max(program.values) + leaves.max(-program.values)
        n_trees = program.total(np.ones(len(leaves))).clip(min=1)
        self._size = (program.total(ranges) / n_trees).clip(min=1e-12)
        self._usage = choices.usage[:, :CONSTRAINTS]
        self._edge_prices = _Adam(self._size[program.edge_problem])
        self._resource_prices = _Adam(
            3 * np.outer(self._size * np.sqrt(n_trees), np.ones(CONSTRAINTS))
        )
        self.bound = np.full(len(program), np.inf)
        self.weights = np.zeros(len(choices.name))

    def step(self, progress: float) -> None:
        """Take one step, `progress` of the way from the first to the last."""
        program, choices = self.program, self.program.choices
        bound, leaf_losses, state_losses = self.losses()
        self.bound = np.minimum(self.bound, bound)
        rate, temperature = (
            a * (b / a) ** progress for a, b in (_RATES, _TEMPERATURES)
        )
        sharpness = 1 / (self._size * temperature)
        flows = _softmin(program.leaves, leaf_losses * sharpness[program.leaf_problem])
        weights = _softmin(
            choices.states, state_losses * sharpness[choices.state_problem]
        )
        self.weights += 0.4 * (weights - self.weights)
        self._edge_prices.step(program.admitted(weights) - flows @ program.paths, rate)
        used = [
            np.bincount(choices.state_problem, weights * column, len(program))
            for column in self._usage.T
        ]
        spare = choices.capacity[:, :CONSTRAINTS] - np.column_stack(used)
        self._resource_prices.step(spare, rate)

    def sample(self, generator: np.random.Generator) -> np.ndarray:
        """Draw a state for each variable, by `weights`."""
        draws = self.weights / generator.exponential(size=len(self.weights))
        return self.program.choices.states.argmax(draws)

    def take(self, problems: np.ndarray) -> "Lagrangian":
        """Keep the problems in a mask."""
        program, part = self.program, Lagrangian(self.program.take(problems))
        part.bound = self.bound[problems]
        part.weights = self.weights[problems[program.choices.state_problem]]
        part._edge_prices.resume(self._edge_prices, problems[program.edge_problem])
        part._resource_prices.resume(self._resource_prices, problems)
        return part

    def losses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the bound at today's prices, and what each leaf and state lose of it.

        No solution that has a leaf or a state is worth more than the difference.
        """
        program, choices = self.program, self.program.choices
        tolls, rents = self._edge_prices.value, self._resource_prices.value
        leaf_values = program.values - program.paths @ tolls
        state_values = program.earned(tolls)
        state_values -= np.einsum("ij,ij->i", self._usage, rents[choices.state_problem])
        best_leaves = program.leaves.max(leaf_values)
        best_states = choices.states.max(state_values)
        bound = (
            program.constant
            + program.total(best_leaves)
            + choices.total(best_states)
            + (rents * choices.capacity[:, :CONSTRAINTS]).sum(axis=1)
        )
        return (
            bound,
            program.leaves.spread(best_leaves) - leaf_values,
            choices.states.spread(best_states) - state_values,
        )


class _Adam:
    """Numbers >= 0 that descend a gradient, in steps of about `size`."""

    def __init__(self, size: np.ndarray) -> None:
        self.value = np.zeros_like(size)
        self._size, self._n_steps = size, 0
        self._mean, self._square = np.zeros_like(size), np.zeros_like(size)

    def resume(self, other: "_Adam", kept: np.ndarray) -> None:
        self.value, self._n_steps = other.value[kept], other._n_steps
        self._mean, self._square = other._mean[kept], other._square[kept]

    def step(self, gradient: np.ndarray, rate: float) -> None:
        self._n_steps += 1
        first, second = ((1 - decay) / (1 - decay**self._n_steps) for decay in _DECAYS)
        self._mean += first * (gradient - self._mean)
        self._square += second * (gradient * gradient - self._square)
        self.value -= rate * self._size * self._mean / (np.sqrt(self._square) + 0.01)
        np.maximum(self.value, 0, out=self.value)


def _softmin(segments: Partition, losses: np.ndarray) -> np.ndarray:
    weights = np.exp(-losses)
    return weights / segments.spread(segments.sum(weights))
