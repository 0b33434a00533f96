"""Number the states of all the variables, and find those that lead to each node."""

import numpy as np
from scipy import sparse

from .axes import Axis
from .reading import Ensemble
from .solver import Partition


class Grid:
    """The trees' tests, in terms of states.

    Attributes
    ----------
    axes : list of Axis
        The variables.
    states : Partition
        The states of each variable, numbered in turn.
    ends, can_enter : ndarray
        Those of all the axes, by state.
    variable : ndarray of shape (n_nodes,)
        The variable that decides whether a node's parent leads to it, or -1.
    previous : ndarray of shape (n_nodes,)
        The nearest ancestor with the same variable, or -1.
    runs : sparse array of shape (n_nodes, n_states + 1)
        The states of that variable which lead from the root to a node: -1 at the start
        of each run of them, and 1 after its end.
    """

    def __init__(self, ensemble: Ensemble, axes: list[Axis]) -> None:
        self.axes, nodes = axes, ensemble.nodes
        self.states = Partition(np.array([len(axis.ends) for axis in axes], dtype=int))
        self.ends = np.vstack([np.zeros((0, 2)), *(axis.ends for axis in axes)])
        self.can_enter = np.concatenate([[], *(axis.can_enter for axis in axes)]) > 0
        self.variable = np.full(len(nodes.feature), -1)

        entries = [np.zeros((3, 0), dtype=int)]
        for variable, axis in enumerate(axes):
            for feature, values in zip(axis.features, axis.values, strict=True):
                splits = nodes.splits_on(feature)
                self.variable[nodes.children[splits]] = variable
                child, state, sign = _runs_to_children(ensemble, splits, axis, values)
                state += self.states.starts[variable]
                entries.append(np.array([child, state, sign]))
        children, states, signs = np.hstack(entries)
        shape = len(self.variable), len(self.ends) + 1
        from_parent = sparse.csr_array((signs.astype(float), (children, states)), shape)
        self.previous = nearest_alike(nodes.parent, self.variable)
        self.runs = _intersect(from_parent, self.previous)


def nearest_alike(parent: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """Return each item's nearest ancestor of its own kind; -1 means none, in all."""
    found = np.full(len(parent), -1)
    items = above = np.flatnonzero(kind >= 0)
    while len(items):
        above = parent[above]
        items, above = items[above >= 0], above[above >= 0]
        is_alike = kind[above] == kind[items]
        found[items[is_alike]] = above[is_alike]
        items, above = items[~is_alike], above[~is_alike]
    return found


def ancestry(items: np.ndarray, parent: np.ndarray) -> sparse.csr_array:
    """Return a row for each item, with 1 at the item itself and at its ancestors."""
    shape = len(items), len(parent)
    rows, entries = np.arange(len(items)), [np.zeros((2, 0), dtype=int)]
    while (goes_on := items >= 0).any():
        rows, items = rows[goes_on], items[goes_on]
        entries.append(np.array([rows, items]))
        items = parent[items]
    at = tuple(np.hstack(entries))
    return sparse.csr_array((np.ones(len(at[0])), at), shape)


def _runs_to_children(
    ensemble: Ensemble, splits: np.ndarray, axis: Axis, values: np.ndarray
) -> np.ndarray:
    """Return the child, the state and the sign of each end of a run, (3, n_ends).

    The splits test one feature, which has these values in the states of an axis.
    """
    turns, n_states = (
        _where_answers_may_turn(ensemble, splits, axis, values),
        len(values),
    )
    seen = values[turns.clip(max=n_states - 1)]
    left = ensemble.goes_left(splits.repeat(turns.shape[1]), seen.ravel())
    sides = np.stack([left, ~left]).reshape(2, *turns.shape) & (turns < n_states)
    signs = -np.diff(sides.astype(int), prepend=0)
    side, split, turn = at = signs.nonzero()
    children = ensemble.nodes.children[splits[split], side]
    return np.array([children, turns[split, turn], signs[at]])


def _where_answers_may_turn(
    ensemble: Ensemble, splits: np.ndarray, axis: Axis, values: np.ndarray
) -> np.ndarray:
    """Return states in rising order, (n_splits, n), from the first to past the last.

    Any level may differ from the next. A feature is monotone over intervals, so there
    the answer turns only at the threshold, at a marker, and at the missing cell.
    """
    if axis.column < 0:
        return np.tile(np.arange(len(values) + 1), (len(splits), 1))
    ordered = values[~np.isnan(axis.ends[:, 0])]
    sign = 1 if ordered[0] <= ordered[-1] else -1
    turns = [
        (sign * ordered).searchsorted(sign * point, side)
        for point in (ensemble.nodes.threshold[splits], *ensemble.markers)
        for side in ("left", "right")
    ]
    columns = np.broadcast_arrays(0, len(ordered), len(values), *turns)
    return np.sort(np.column_stack(columns))


def _intersect(tests: sparse.csr_array, previous: np.ndarray) -> sparse.csr_array:
    """Keep the states that also pass the ancestors' tests of the same variable."""
    chains = ancestry(np.arange(len(previous)), previous)
    runs = chains @ tests
    runs.sort_indices()
    # Each row sums to 0, so a running sum counts the tests that a state passes.
    n_tests = np.diff(chains.indptr).repeat(np.diff(runs.indptr))
    runs.data = -np.diff((-runs.data.cumsum() == n_tests).astype(float), prepend=0)
    runs.eliminate_zeros()
    return runs
