"""Cut the trees down to the leaves that each row can reach."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .grid import Grid, ancestry, nearest_alike
from .reading import Ensemble
from .solver import Choices, Partition, Program


class _Walks(NamedTuple):
    """Ways down the trees, one entry for each in every field."""

    tree: np.ndarray  # numbered over all the problems
    problem: np.ndarray
    node: np.ndarray
    edge: np.ndarray  # the last at which there was a choice, or -1
    cost: np.ndarray
    n_switches: np.ndarray

    def take(self, which: np.ndarray) -> "_Walks":
        return _Walks(*(field[which] for field in self))


class Pruner:
    """Walks down all the trees at once, on every side that the budget allows.

    Each problem has its `choices`, and the `features` of its clean row.
    """

    def __init__(
        self, ensemble: Ensemble, grid: Grid, choices: Choices, features: np.ndarray
    ) -> None:
        self._ensemble, self._grid = ensemble, grid
        self._choices, self._features = choices, features
        # The number in `choices` of each of the grid's variables, or -1, ...
        self._variables = np.full((len(features), len(grid.states) + 1), -1)
        owners = grid.states.owner[choices.name[choices.own]]
        self._variables[choices.problem, owners] = np.arange(len(owners))
        # ... and of each of its states, or of the next that the problem has.
        is_kept = np.zeros((len(features), grid.runs.shape[1]), dtype=bool)
        is_kept[choices.state_problem, choices.name] = True
        self._states = is_kept.cumsum().reshape(is_kept.shape) - is_kept

    def program(self, weights: np.ndarray) -> tuple[Program, np.ndarray]:
        """Pose each problem as that of maximising `weights` · the classes' sums.

        `weights` has shape (n_problems, n_classes). The second result marks the
        problems whose leaves the library adds up without rounding.
        """
        ensemble, grid, n_problems = self._ensemble, self._grid, len(weights)
        nodes = ensemble.nodes
        problem, tree = np.nonzero((weights != 0) @ nodes.serves.T)
        leaves, edges = self._descend(problem, nodes.roots[tree])
        values = np.einsum(
            "ij,ij->i", nodes.values[leaves.node], weights[leaves.problem]
        )
        is_alone = leaves.edge < 0
        constant = np.bincount(leaves.problem, values * is_alone, n_problems)
        sizes = np.bincount(leaves.tree[~is_alone], minlength=len(tree))

        variable, runs = grid.variable[edges.node], grid.runs[edges.node]
        paths = ancestry(leaves.edge[~is_alone], edges.edge)
        implied = nearest_alike(edges.edge, variable)
        has = np.flatnonzero(implied >= 0)
        implies = sparse.csr_array(
            (np.ones(len(has)), (has, implied[has])), shape=(len(implied),) * 2
        )
        ends = self._states[edges.problem.repeat(np.diff(runs.indptr)), runs.indices]
        shape = len(variable), len(self._choices.name) + 1
        program = Program(
            self._choices,
            constant + weights @ ensemble.base,
            Partition(sizes[sizes > 0]),
            problem[sizes > 0],
            values[~is_alone],
            paths,
            paths - paths @ implies,
            self._variables[edges.problem, variable],
            sparse.csr_array((runs.data, ends, runs.indptr), shape),
        )
        rounds = np.bincount(
            leaves.problem, ensemble.is_rounded[leaves.node], n_problems
        )
        return program.merged(), rounds == 0

    def _descend(self, problem: np.ndarray, roots: np.ndarray) -> tuple[_Walks, _Walks]:
        """Return the walks that end in leaves, by tree, and those past a choice."""
        nodes, zeros = self._ensemble.nodes, np.zeros(len(roots))
        trees = np.arange(len(roots))
        walks = _Walks(trees, problem, roots, np.full_like(trees, -1), zeros, zeros)
        leaves, edges, n_edges = [walks.take(trees[:0])], [walks.take(trees[:0])], 0
        while len(walks.node):
            is_leaf = nodes.feature[walks.node] < 0
            leaves.append(walks.take(np.flatnonzero(is_leaf)))
            walks, is_choice = self._step(walks.take(np.flatnonzero(~is_leaf)))
            edges.append(walks.take(is_choice))
            walks.edge[is_choice] = n_edges + np.arange(len(is_choice))
            n_edges += len(is_choice)
        ends, forks = (
            _Walks(*map(np.concatenate, zip(*parts, strict=True)))
            for parts in (leaves, edges)
        )
        return ends.take(ends.tree.argsort(kind="stable")), forks

    def _step(self, walks: _Walks) -> tuple[_Walks, np.ndarray]:
        """Go down one level, and list the new walks that had a choice."""
        ensemble, grid = self._ensemble, self._grid
        children = ensemble.nodes.children[walks.node]
        variable = self._variables[walks.problem, grid.variable[children[:, 0]]]
        fixed, free = np.flatnonzero(variable < 0), np.flatnonzero(variable >= 0)
        goes, splits = np.zeros(children.shape, dtype=bool), walks.node[fixed]
        values = self._features[walks.problem[fixed], ensemble.nodes.feature[splits]]
        goes[fixed, 1 - ensemble.goes_left(splits, values)] = True

        problem, own = walks.problem[free], self._choices.own[variable[free]]
        spent = np.array([walks.cost, walks.n_switches])[..., None].repeat(2, axis=2)
        before = spent[:, free, 0]
        # What an earlier split on the same variable took is not paid twice.
        earlier = grid.previous[children[free, 0]]
        paid = np.flatnonzero((earlier >= 0) & before.any(axis=0))
        before[:, paid] -= self._cheapest(problem[paid], own[paid], earlier[paid])
        capacity = self._choices.capacity[problem, :2].T + 1e-14
        for side in (0, 1):
            total = before + self._cheapest(problem, own, children[free, side])
            spent[:, free, side], goes[free, side] = total, (total <= capacity).all(0)
        source, sides = goes.nonzero()
        walks = _Walks(
            walks.tree[source],
            walks.problem[source],
            children[source, sides],
            walks.edge[source],
            *spent[:, source, sides],
        )
        return walks, np.flatnonzero((goes[:, 0] & goes[:, 1])[source])

    def _cheapest(
        self, problem: np.ndarray, own: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        """Return the least cost, and switches, of a state that leads to each node.

        Switches all cost the same, and slides more the further they go. So the cheapest
        of a run is the nearest to the row's `own`, or a missing cell at its end.
        """
        runs, found = self._grid.runs, np.full((2, len(nodes)), np.inf)
        each = Partition((runs.indptr[nodes + 1] - runs.indptr[nodes]) // 2)
        at = each.spread(runs.indptr[nodes]) + 2 * each.position
        start, stop = (
            self._states[problem[each.owner], runs.indices[at + i]] for i in (0, 1)
        )
        is_open = np.flatnonzero(start < stop)
        owner, last = each.owner[is_open], stop[is_open] - 1
        nearest = own[owner].clip(start[is_open], last)
        for least, usage in zip(found, self._choices.usage.T, strict=False):
            np.minimum.at(least, owner, np.minimum(usage[nearest], usage[last]))
        return found
