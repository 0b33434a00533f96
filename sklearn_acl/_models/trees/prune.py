"""Cut the trees down to the leaves that each row can reach."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .grid import Grid, ancestry, nearest_alike
from .reach import Reach
from .reading import Ensemble
from .solver import Choices, Program, Segments


class _Walks(NamedTuple):
    """Ways down the trees, one entry for each in every field."""

    tree: np.ndarray  # numbered over all the problems
    row: np.ndarray
    node: np.ndarray
    edge: np.ndarray  # the last at which there was a choice, or -1
    cost: np.ndarray
    n_switches: np.ndarray

    def take(self, which: np.ndarray) -> "_Walks":
        return _Walks(*(field[which] for field in self))


class Pruner:
    """Walks down all the trees at once, on every side that the budget allows."""

    def __init__(
        self, ensemble: Ensemble, grid: Grid, reach: Reach, features: np.ndarray
    ) -> None:
        self._ensemble, self._grid, self._reach = ensemble, grid, reach
        self._features = features
        runs, nodes = grid.runs, ensemble.nodes
        self._is_level = grid.variable >= reach.n_slides
        self._can_enter = runs @ np.append(0, grid.can_enter.cumsum()) > 0
        sizes, states = np.diff(runs.indptr), np.append(runs.indices, 0).astype(int)
        self._keys = np.arange(len(sizes)).repeat(sizes) * runs.shape[1] + runs.indices
        # The lowest and the highest state that leads to each node.
        self._first = np.where(sizes, states[runs.indptr[:-1]], runs.shape[1])
        self._last = np.where(sizes, states[runs.indptr[1:] - 1], 0) - 1
        self._serves = np.logical_or.reduceat(nodes.values != 0, nodes.roots)

    def program(
        self, rows: np.ndarray, weights: np.ndarray
    ) -> tuple[Program, np.ndarray]:
        """Pose, for each row, the problem of maximising `weights` · the classes' sums.

        `weights` has shape (len(rows), n_classes). The second result marks the
        problems whose leaves the library adds up without rounding.
        """
        nodes, choices = self._ensemble.nodes, self._reach.choices(rows)
        problem, tree = np.nonzero((weights != 0) @ self._serves.T)
        leaves, edges = self._descend(rows[problem], nodes.roots[tree])
        owner = problem[leaves.tree]
        values = np.einsum("ij,ij->i", nodes.values[leaves.node], weights[owner])
        sizes = np.bincount(leaves.tree, minlength=len(tree))
        is_alone = leaves.edge < 0
        constant = weights @ self._ensemble.base + np.bincount(
            owner[is_alone], values[is_alone], len(rows)
        )
        is_left = np.bincount(leaves.tree, ~is_alone, len(tree)) > 0

        variable = self._grid.variable[edges.node]
        paths = ancestry(leaves.edge[~is_alone], edges.edge)
        implied = nearest_alike(edges.edge, variable)
        has = np.flatnonzero(implied >= 0)
        implies = sparse.csr_array(
            (np.ones(len(has)), (has, implied[has])), shape=(len(implied),) * 2
        )
        program = Program(
            choices,
            constant,
            Segments(sizes[is_left]),
            problem[is_left],
            values[~is_alone],
            paths,
            paths - paths @ implies,
            *self._local_runs(choices, problem[edges.tree], edges.node),
        )
        rounds = np.bincount(owner, self._ensemble.is_rounded[leaves.node], len(rows))
        return program, rounds == 0

    def _descend(self, rows: np.ndarray, roots: np.ndarray) -> tuple[_Walks, _Walks]:
        """Return the walks that end in leaves, by tree, and those past a choice."""
        nodes, zeros = self._ensemble.nodes, np.zeros(len(rows), dtype=int)
        walks = _Walks(np.arange(len(rows)), rows, roots, zeros - 1, zeros * 1.0, zeros)
        leaves, edges, n_edges = [walks.take(zeros[:0])], [walks.take(zeros[:0])], 0
        while len(walks.node):
            is_leaf = nodes.feature[walks.node] < 0
            leaves.append(walks.take(np.flatnonzero(is_leaf)))
            walks, is_choice = self._step(walks.take(np.flatnonzero(~is_leaf)))
            edges.append(walks.take(is_choice))
            walks.edge[is_choice] = n_edges + np.arange(len(edges[-1].edge))
            n_edges += len(edges[-1].edge)
        ends, forks = (
            _Walks(*map(np.concatenate, zip(*parts, strict=True)))
            for parts in (leaves, edges)
        )
        return ends.take(ends.tree.argsort(kind="stable")), forks

    def _step(self, walks: _Walks) -> tuple[_Walks, np.ndarray]:
        """Go down one level, and say which of the new walks had a choice."""
        ensemble, reach = self._ensemble, self._reach
        children = ensemble.nodes.children[walks.node]
        variable = self._grid.variable[children[:, 0]]
        is_free = variable >= 0
        at = walks.row[is_free], variable[is_free]
        is_free[is_free] = reach.first[at] < reach.last[at]

        goes = np.zeros(children.shape, dtype=bool)
        fixed, free = np.flatnonzero(~is_free), np.flatnonzero(is_free)
        values = self._features[
            walks.row[fixed], ensemble.nodes.feature[walks.node[fixed]]
        ]
        goes[fixed, 1 - ensemble.goes_left(walks.node[fixed], values)] = True
        cost, n_switches = (field[:, None].repeat(2, axis=1) for field in walks[-2:])
        for side in (0, 1):
            rows, nodes = walks.row[free], children[free, side]
            extra, switches = self._cost(rows, nodes)
            # What an earlier split on the same variable took is not paid twice.
            paid = np.flatnonzero((extra + switches > 0) & (extra <= 1))
            paid = paid[self._grid.previous[nodes[paid]] >= 0]
            refund = self._cost(rows[paid], self._grid.previous[nodes[paid]])
            extra[paid] -= refund[0]
            switches[paid] -= refund[1]
            cost[free, side] += extra
            n_switches[free, side] += switches
            goes[free, side] = (cost[free, side] <= 1 + 1e-14) & (
                n_switches[free, side] <= reach.limit
            )
        source = np.nonzero(goes)[0]
        walks = _Walks(
            walks.tree[source],
            walks.row[source],
            children[goes],
            walks.edge[source],
            cost[goes],
            n_switches[goes],
        )
        return walks, np.flatnonzero((goes[:, 0] & goes[:, 1])[source])

    def _cost(
        self, rows: np.ndarray, nodes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the least cost, and switches, of a state that leads to each node."""
        reach, variable = self._reach, self._grid.variable[nodes]
        own, cost = reach.own[rows, variable], np.zeros(len(rows))
        first, last = self._first[nodes], self._last[nodes]
        is_level = self._is_level[nodes]
        away = np.flatnonzero(~is_level & ((own < first) | (own > last)))
        at, state = (
            (rows[away], variable[away]),
            own[away].clip(first[away], last[away]),
        )
        is_near = (reach.first[at] <= state) & (state <= reach.last[at])
        is_near &= first[away] <= last[away]
        cost[away] = np.inf
        cost[away[is_near]] = reach.slide_cost(*(a[is_near] for a in (*at, state)))

        levels, switches = np.flatnonzero(is_level), np.zeros(len(rows), dtype=int)
        keys = nodes[levels] * self._grid.runs.shape[1] + own[levels]
        switches[levels] = 1 - self._keys.searchsorted(keys, "right") % 2
        away = np.flatnonzero(switches)
        price = reach.switch_cost[rows[away], variable[away]]
        cost[away] = np.where(self._can_enter[nodes[away]], price, np.inf)
        return cost, switches

    def _local_runs(
        self, choices: Choices, problems: np.ndarray, nodes: np.ndarray
    ) -> tuple[np.ndarray, sparse.csr_array]:
        """Return each edge's variable and runs, in the numbering of `choices`."""
        grid, states = self._grid, choices.states
        first = choices.name[states.starts]
        number = np.zeros((len(choices.capacity), len(grid.states)), dtype=int)
        number[choices.problem, grid.states.owner[first]] = np.arange(len(states))
        variable, runs = number[problems, grid.variable[nodes]], grid.runs[nodes]
        of = variable.repeat(np.diff(runs.indptr))
        columns = states.starts[of] + (runs.indices - first[of]).clip(
            0, states.sizes[of]
        )
        shape = len(nodes), len(choices.name) + 1
        return variable, sparse.csr_array((runs.data, columns, runs.indptr), shape)
