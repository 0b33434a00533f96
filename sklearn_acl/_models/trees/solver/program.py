"""A batch of independent problems, each to maximise a sum of trees.

A problem has discrete *variables*, and picks one *state* of each: an interval between
two thresholds, or a category. An *edge* of a tree admits some states of one variable,
and a *leaf* counts if every edge above it admits its variable's state. The items of
all the problems share flat arrays, so that one numpy call serves them all.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy import sparse

# The first columns of `Choices.usage`. One for each linear constraint follows.
BUDGET, SWITCHES, CONSTRAINTS = 0, 1, 2


class Partition:
    """Consecutive runs of items, none of them empty."""

    def __init__(self, sizes: np.ndarray) -> None:
        self.sizes = sizes
        self.starts = np.cumsum(sizes) - sizes

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def owner(self) -> np.ndarray:
        """The part of each item."""
        return self.spread(np.arange(len(self)))

    @cached_property
    def position(self) -> np.ndarray:
        """The position of each item in its part."""
        return np.arange(len(self.owner)) - self.spread(self.starts)

    @cached_property
    def adder(self) -> sparse.csr_array:
        """The matrix that adds up each part's items."""
        count = len(self.owner)
        entries = (
            np.ones(count, np.float32),
            np.arange(count),
            np.append(self.starts, count),
        )
        return sparse.csr_array(entries, shape=(len(self), count))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each item its part's value."""
        return np.repeat(values, self.sizes, axis=0)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts)

    def max(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self.starts)

    def argmax(self, values: np.ndarray) -> np.ndarray:
        """Return the first item of each part with its largest value."""
        best = np.flatnonzero(values == self.spread(self.max(values)))
        return best[best.searchsorted(self.starts)]


@dataclass(frozen=True)
class TiedMoves:
    """The numbers that linear constraints read, whose place in a state matters.

    Moves and constraints come in units that make them of a size near 1.
    """

    is_tied: np.ndarray  # (n_variables,): true for those numbers
    is_integer: np.ndarray  # (n_variables,)
    radius: np.ndarray  # (n_variables,): the move that takes the whole budget
    coefficients: np.ndarray  # (n_variables, n_constraints)

    @property
    def is_read(self) -> np.ndarray:
        """The variables that a constraint reads, categorical ones included."""
        return np.count_nonzero(self.coefficients, axis=1) > 0

    def take(self, variables: np.ndarray) -> "TiedMoves":
        return TiedMoves(*(getattr(self, f.name)[variables] for f in fields(self)))


@dataclass(frozen=True)
class Choices:
    """The states that each problem may pick, and what they use up.

    Attributes
    ----------
    states : Partition
        The states of each variable.
    problem : ndarray of shape (n_variables,)
        In rising order.
    name : ndarray of shape (n_states,)
        The caller's number for each state.
    own : ndarray of shape (n_variables,)
        The state of the clean row, which uses nothing.
    moves : ndarray of shape (n_states, 2)
        The least and the greatest move that ends in a state.
    usage : ndarray of shape (n_states, n_resources)
        What the shortest of those moves uses: its term of the norm raised to `power`,
        switches, and its term of each linear constraint.
    capacity : ndarray of shape (n_problems, n_resources)
    power : float
        1 or 2; inf if moves use no common budget.
    slides : TiedMoves
    """

    states: Partition
    problem: np.ndarray
    name: np.ndarray
    own: np.ndarray
    moves: np.ndarray
    usage: np.ndarray
    capacity: np.ndarray
    power: float
    slides: TiedMoves

    @cached_property
    def state_problem(self) -> np.ndarray:
        return self.states.spread(self.problem)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Add up, by problem, a value of each variable."""
        return np.bincount(self.problem, values, len(self.capacity))

    def spare(self, chosen: np.ndarray) -> np.ndarray:
        """Return the capacity that a state of each variable leaves."""
        used = [self.total(column) for column in self.usage[chosen].T]
        return self.capacity - np.column_stack(used)

    def take(self, problems: np.ndarray) -> "Choices":
        """Keep the problems in a mask."""
        variables, states = problems[self.problem], problems[self.state_problem]
        return replace(
            self,
            states=Partition(self.states.sizes[variables]),
            problem=renumber(problems)[self.problem[variables]],
            name=self.name[states],
            own=renumber(states)[self.own[variables]],
            moves=self.moves[states],
            usage=self.usage[states],
            capacity=self.capacity[problems],
            slides=self.slides.take(variables),
        )


@dataclass(frozen=True)
class Program:
    """The trees of each problem, cut down to the splits that it can cross.

    Attributes
    ----------
    choices : Choices
    constant : ndarray of shape (n_problems,)
        The sum of the trees that have one leaf left.
    leaves : Partition
        The leaves of each other tree.
    tree_problem : ndarray of shape (n_trees,)
    values : ndarray of shape (n_leaves,)
    paths : sparse array of shape (n_leaves, n_edges)
        1 for each edge above a leaf.
    conditions : sparse array of shape (n_leaves, n_edges)
        Of those, the lowest on each variable. It implies the others.
    edge_variable : ndarray of shape (n_edges,)
    runs : sparse array of shape (n_edges, n_states + 1)
        -1 at the start of each run of states that an edge admits, and 1 after its end.
    """

    choices: Choices
    constant: np.ndarray
    leaves: Partition
    tree_problem: np.ndarray
    values: np.ndarray
    paths: sparse.csr_array
    conditions: sparse.csr_array
    edge_variable: np.ndarray
    runs: sparse.csr_array

    def __len__(self) -> int:
        return len(self.constant)

    @cached_property
    def leaf_problem(self) -> np.ndarray:
        return self.leaves.spread(self.tree_problem)

    @cached_property
    def edge_problem(self) -> np.ndarray:
        return self.choices.problem[self.edge_variable]

    @cached_property
    def n_trees(self) -> np.ndarray:
        """Each problem's number of trees, or 1 if it has none."""
        return self.total(np.ones(len(self.leaves))).clip(min=1)

    @cached_property
    def unit(self) -> np.ndarray:
        """Each problem's mean range of a tree's leaves."""
        ranges = self.leaves.max(self.values) + self.leaves.max(-self.values)
        return (self.total(ranges) / self.n_trees).clip(min=1e-12)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Add up, by problem, a value of each tree."""
        return np.bincount(self.tree_problem, values, len(self))

    def admitted(self, weights: np.ndarray) -> np.ndarray:
        """Add up, for each edge, the weights of the states that it admits."""
        totals = np.zeros((len(weights) + 1, *weights.shape[1:]))
        np.cumsum(weights, axis=0, dtype=float, out=totals[1:])
        return self.runs @ totals

    def earned(self, rewards: np.ndarray) -> np.ndarray:
        """Add up, for each state, the rewards of the edges that admit it."""
        return -(rewards @ self.runs).cumsum()[:-1]

    def merged(self) -> "Program":
        """Of neighbouring states that no edge tells apart, keep the nearest."""
        choices, states = self.choices, self.choices.states
        is_first = np.append(states.spread(choices.slides.is_read), True)
        is_first[self.runs.indices] = is_first[states.starts] = True
        alike = Partition(np.diff(np.flatnonzero(is_first)))
        distance = np.abs(np.arange(len(choices.name)) - states.spread(choices.own))
        # A slide and a switch use different resources, so neither is the cheaper.
        kept = np.diff(choices.usage[:, SWITCHES], prepend=0) > 0
        kept[alike.argmax(-distance)] = True
        choices = replace(
            choices,
            states=Partition(states.sum(kept)),
            name=choices.name[kept],
            own=renumber(kept)[choices.own],
            moves=choices.moves[kept],
            usage=choices.usage[kept],
        )
        return replace(self, choices=choices, runs=keep_states(self.runs, kept))

    def take(self, problems: np.ndarray) -> "Program":
        """Keep the problems in a mask."""
        if problems.all():
            return self
        choices, trees = self.choices, problems[self.tree_problem]
        leaves, edges = problems[self.leaf_problem], problems[self.edge_problem]
        states = problems[choices.state_problem]
        edge_numbers = np.append(0, edges.cumsum())
        return Program(
            choices.take(problems),
            self.constant[problems],
            Partition(self.leaves.sizes[trees]),
            renumber(problems)[self.tree_problem[trees]],
            self.values[leaves],
            move_columns(self.paths[leaves], edge_numbers, edge_numbers[-1]),
            move_columns(self.conditions[leaves], edge_numbers, edge_numbers[-1]),
            renumber(problems[choices.problem])[self.edge_variable[edges]],
            keep_states(self.runs[edges], states),
        )


def renumber(kept: np.ndarray) -> np.ndarray:
    """Return the new number of each item that a mask keeps."""
    return kept.cumsum() - 1


def move_columns(
    matrix: sparse.csr_array, numbers: np.ndarray, width: int
) -> sparse.csr_array:
    arrays = matrix.data, numbers[matrix.indices], matrix.indptr
    return sparse.csr_array(arrays, shape=(matrix.shape[0], width))


def keep_states(runs: sparse.csr_array, kept: np.ndarray) -> sparse.csr_array:
    """Return `Program.runs` over the states in a mask."""
    return move_columns(runs, np.append(0, kept.cumsum()), kept.sum() + 1)
