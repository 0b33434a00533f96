"""Cut each variable into the states that the trees can tell apart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._memory import slices
from ..._threat import Adversary
from ..._threat.columns import describe
from ..task import AttackTask
from .cuts import Probe
from .front import Front
from .solver import Segments


class _Axis(NamedTuple):
    """The states of one variable, and the features that depend on it."""

    ends: np.ndarray  # (n_states, 2): least and greatest value; a level's coordinate
    features: dict[int, np.ndarray]  # each feature's value in each state


class Grid:
    """The states of all the variables, numbered in turn, and each node's share of them.

    Attributes
    ----------
    columns, groups : ndarray
        The columns that slide, and then the threat's categorical variables, that the
        trees or the linear constraints read. These are the variables, in order.
    states : Segments
        The states of each variable. A categorical variable has one for each level.
    ends : ndarray of shape (n_states, 2)
        The least and the greatest value in a state, or twice its level's coordinate.
    can_enter : ndarray of shape (n_states,)
        The levels that a switch may go to.
    variable : ndarray of shape (n_nodes,)
        The variable that decides whether a node's parent leads to it, or -1.
    previous : ndarray of shape (n_nodes,)
        The nearest ancestor with the same variable, or -1.
    runs : sparse array of shape (n_nodes, n_states + 1)
        The states of that variable which lead to a node, as in `Program.runs`.
    unproven : list of str
    """

    def __init__(self, task: AttackTask, front: Front) -> None:
        self._task, self._front, self.unproven = task, front, list[str]()
        adversary, n_columns = task.adversary, task.table.n_columns
        low, high, templates = self._extent = _ranges(task)
        is_read = np.isin(np.arange(n_columns), front.variable)
        is_read |= adversary.relations.matrix.any(axis=0)
        self.columns = np.flatnonzero(is_read & (templates[:n_columns] >= 0))
        self.groups = np.flatnonzero(templates[n_columns:] >= 0)
        self._probe = Probe(front, adversary, templates[:n_columns])
        axes = [
            *self._sliding_axes(low, high),
            *(
                self._level_axis(g, templates[n_columns + g])
                for g in self.groups.tolist()
            ),
        ]
        self.states = Segments(np.array([len(axis.ends) for axis in axes], dtype=int))
        self.ends = np.vstack([np.zeros((0, 2)), *(axis.ends for axis in axes)])
        categories = adversary.categories
        self.can_enter = (self.states.owner >= len(self.columns)) & np.isin(
            self.ends[:, 0], categories.coordinates[categories.can_enter]
        )

        nodes = front.ensemble.nodes
        by_feature = np.full(len(front.variable) + 1, -1)  # the last is for roots
        for variable, axis in enumerate(axes):
            by_feature[list(axis.features)] = variable
        self.variable = by_feature[np.append(nodes.feature, -1)[nodes.parent]]
        self.previous = nearest_alike(nodes.parent, self.variable)
        self.runs = _intersect(self._tests(axes), self.previous)

    def covers(self, task: AttackTask) -> bool:
        """Whether it also serves other rows under the same adversary."""
        (low, high, templates), other = self._extent, _ranges(task)
        is_inside = (low <= other[0]) & (other[1] <= high)
        return bool(is_inside.all() and (templates[other[2] >= 0] >= 0).all())

    def _sliding_axes(self, low: np.ndarray, high: np.ndarray) -> Iterator[_Axis]:
        """Cut each numeric column where a split changes its answer.

        `low` and `high` give the range of values to cover, by column.
        """
        front, probe = self._front, self._probe
        features = np.flatnonzero(np.isin(front.variable, self.columns))
        features, spans = self._spans(features, low, high)
        limits = [
            self._limits(*pair) for pair in zip(features.tolist(), spans, strict=True)
        ]
        asked = features.repeat([len(found) for found in limits])
        columns = front.variable[asked]
        below, above = probe.cuts(
            columns, asked, np.concatenate([[], *limits]), (low[columns], high[columns])
        )
        ends = {}
        for column in self.columns:
            cuts = (np.unique(side[columns == column]) for side in (above, below))
            ends[column] = np.column_stack(
                [np.append(-np.inf, next(cuts)), np.append(next(cuts), np.inf)]
            )
        inside = [ends[j][:, 0].clip(min=low[j]) for j in front.variable[features]]
        sizes = Segments(np.array([len(values) for values in inside], dtype=int))
        asked = sizes.spread(features)
        found = probe.features(
            front.variable[asked], np.concatenate([[], *inside]), asked
        )
        by_state = dict(zip(features, np.split(found, sizes.starts[1:]), strict=False))
        for column in self.columns:
            own = features[front.variable[features] == column]
            yield _Axis(ends[column], {feature: by_state[feature] for feature in own})

    def _spans(
        self, features: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the features that stay defined, and the range of each, (n, 2)."""
        columns = self._front.variable[features]
        spans = np.column_stack(
            [
                self._probe.features(columns, end[columns], features)
                for end in (low, high)
            ]
        )
        if (is_lost := np.isnan(spans).any(axis=1)).any():
            lost = describe(
                self._task.table, np.isin(range(len(low)), columns[is_lost])
            )
            self.unproven.append(f"the steps give NaN for some edits of {lost}")
        return features[~is_lost], np.sort(spans[~is_lost])

    def _limits(self, feature: int, span: np.ndarray) -> np.ndarray:
        """List each t in a range at which `feature <= t` matters."""
        ensemble = self._front.ensemble
        markers = np.array(ensemble.markers)
        limits = ensemble.nodes.threshold[ensemble.nodes.splits_on(feature)]
        limits = np.unique([*limits, *markers, *np.nextafter(markers, -np.inf)])
        return limits[(span[0] <= limits) & (limits < span[1])]

    def _level_axis(self, group: int, template: int) -> _Axis:
        adversary, front = self._task.adversary, self._front
        block = adversary.categories.blocks[group]
        features = np.flatnonzero(front.variable == adversary.table.n_columns + group)
        found, clean = [], adversary.coordinates(np.array([template]))
        for part in slices(len(block), len(adversary.unit)):
            delta = np.zeros((len(block[part]), len(adversary.unit)))
            delta[:, block] = -clean[:, block]
            delta[np.arange(len(delta)), block[part]] += 1
            X = adversary.apply(np.full(len(delta), template), delta)
            found.append(front.features(X)[:, features])
        values = dict(zip(features, np.vstack(found).T, strict=True))
        return _Axis(np.column_stack([block, block]), values)

    def _tests(self, axes: list[_Axis]) -> sparse.csr_array:
        """Return the states that each node's parent sends to it, as runs."""
        ensemble = self._front.ensemble
        entries = [np.zeros((3, 0), dtype=int)]
        for variable, axis in enumerate(axes):
            for feature, values in axis.features.items():
                splits = ensemble.nodes.splits_on(feature)
                starts = self._where_tests_may_change(variable, splits, values)
                asked = splits.repeat(starts.shape[1])
                seen = values[starts.clip(max=len(values) - 1).ravel()]
                left = ensemble.goes_left(asked, seen).reshape(starts.shape)
                for side, admits in enumerate((left, ~left)):
                    admits = admits & (starts < len(values))
                    changes = -np.diff(admits.astype(int), prepend=0)
                    node, at = changes.nonzero()
                    child = ensemble.nodes.children[splits[node], side]
                    state = self.states.starts[variable] + starts[node, at]
                    entries.append(np.array([child, state, changes[node, at]]))
        children, states, changes = np.hstack(entries)
        shape = len(self.variable), len(self.ends) + 1
        return sparse.csr_array(
            (changes.astype(float), (children, states)), shape=shape
        )

    def _where_tests_may_change(
        self, variable: int, splits: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Return states in rising order, (n_splits, n), the last past the end."""
        ensemble, n_states = self._front.ensemble, len(values)
        if variable >= len(self.columns):
            return np.tile(np.arange(n_states + 1), (len(splits), 1))
        sign = 1 if values[0] <= values[-1] else -1
        points = np.broadcast_arrays(
            ensemble.nodes.threshold[splits], *ensemble.markers
        )
        starts = [
            (sign * values).searchsorted(sign * point, side)
            for point in points
            for side in ("left", "right")
        ]
        return np.sort(np.column_stack(np.broadcast_arrays(0, n_states, *starts)))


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


def _intersect(tests: sparse.csr_array, previous: np.ndarray) -> sparse.csr_array:
    """Keep the states that also pass the ancestors' tests of the same variable."""
    chains = ancestry(np.arange(len(previous)), previous)
    runs = chains @ tests
    runs.sort_indices()
    n_tests = np.diff(chains.indptr).repeat(np.diff(runs.indptr))
    runs.data = -np.diff((-runs.data.cumsum() == n_tests).astype(float), prepend=0)
    runs.eliminate_zeros()
    return runs


def _ranges(task: AttackTask) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return how low and how high each column can go, and where variables can change.

    That is a row for each column and then each categorical variable, or -1 if none.
    """
    adversary, n_columns = task.adversary, task.table.n_columns
    low, high = np.full(n_columns, np.inf), np.full(n_columns, -np.inf)
    templates = np.full(n_columns + len(adversary.categories.blocks), -1)
    for part in slices(task.table.n_rows, len(adversary.unit)):
        rows = np.arange(task.table.n_rows)[part]
        coordinates, attacked = adversary.coordinates(rows), task.attacked[rows]
        least, greatest = windows(adversary, coordinates[:, :n_columns], attacked)
        slides = least < greatest
        low = np.minimum(low, least.min(axis=0, where=slides, initial=np.inf))
        high = np.maximum(high, greatest.max(axis=0, where=slides, initial=-np.inf))
        switches = adversary.categories.locate(coordinates)[1] & attacked[:, None]
        is_free = np.hstack([slides, switches])
        is_new = (templates < 0) & is_free.any(axis=0)
        templates[is_new] = rows[is_free.argmax(axis=0)][is_new]
    return low, high, templates


def windows(
    adversary: Adversary,
    cells: np.ndarray,
    attacked: np.ndarray,
    share: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value of each cell, (n_rows, n_columns)."""
    # Adding the distance to a bound can round to either side of it.
    least, greatest = (
        np.where(move == bound - cells, bound, cells + move)
        for move, bound in zip(
            adversary.box(cells, attacked, share), adversary.bounds, strict=True
        )
    )
    return least, greatest
