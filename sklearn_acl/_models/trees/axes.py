"""Cut each variable into the states that the trees can tell apart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._memory import slices
from ..._threat.columns import describe
from ..task import AttackTask
from .front import Front
from .probe import Probe
from .reading.ensemble import STORED_ZERO


class Axis(NamedTuple):
    """The states of one variable, and the features that depend on it.

    A number's states are intervals in rising order. If it can be filled or blanked, the
    missing cell follows them, with NaN at both ends. A categorical variable's states
    are its levels, with the level's coordinate at both ends.
    """

    column: int  # -1 for a categorical variable
    group: int  # of the threat's switches; -1 for a number that only slides
    ends: np.ndarray  # (n_states, 2): the least and the greatest value
    can_enter: np.ndarray  # (n_states,): by a switch
    features: np.ndarray  # (n_features,)
    values: np.ndarray  # (n_features, n_states)


def read_axes(task: AttackTask, front: Front) -> tuple[list[Axis], list[str]]:
    """List the variables that can matter, and say why any features are held fixed."""
    adversary, n_columns = task.adversary, task.table.n_columns
    low, high, templates = _extent(task)
    probe = Probe(front, adversary, templates[:n_columns])
    changes = np.flatnonzero(templates[:n_columns] >= 0)
    features = np.flatnonzero(np.isin(front.variable, changes))
    columns = front.variable[features]
    spans = np.transpose([probe.features(features, e[columns]) for e in (low, high)])
    is_lost, unproven = np.isnan(spans).any(axis=1), []
    if is_lost.any():
        lost = describe(task.table, np.isin(range(n_columns), columns[is_lost]))
        unproven.append(f"the steps give NaN for some edits of {lost}")

    tied = np.flatnonzero(adversary.relations.matrix.any(axis=0))
    columns = np.union1d(columns, np.intersect1d(changes, tied))
    features, spans = features[~is_lost], np.sort(spans[~is_lost])
    axes = list(_intervals(front, probe, columns, features, spans, low, high))
    gaps = adversary.categories.gaps
    for position, axis in enumerate(axes):
        if front.ensemble.keeps_stored_zeros:
            axes[position] = axis = _with_stored_zero(axis)
        if (gap := gaps.get(axis.column)) and templates[n_columns + gap.group] >= 0:
            missing = probe.features(
                axis.features, np.full(len(axis.values), gap.marker)
            )
            axes[position] = axis._replace(
                group=gap.group,
                ends=np.vstack([axis.ends, [np.nan, np.nan]]),
                can_enter=np.append(axis.can_enter, gap.can_blank),
                values=np.column_stack([axis.values, missing]),
            )
    switching = np.flatnonzero(templates[n_columns:] >= 0)
    for group in np.setdiff1d(switching, [gap.group for gap in gaps.values()]).tolist():
        axes.append(_levels(task, front, group, templates[n_columns + group]))
    return axes, unproven


def _extent(task: AttackTask) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return how low and how high each column can go, and where variables can change.

    That is a row for each column and then each group of switches, or -1 if none.
    """
    adversary, n_columns = task.adversary, task.table.n_columns
    low, high = np.full(n_columns, np.inf), np.full(n_columns, -np.inf)
    templates = np.full(n_columns + len(adversary.categories.blocks), -1)
    for rows in task.chunk_rows():
        limits = adversary.limits(rows, task.attacked[rows])
        least, greatest = limits.least, limits.greatest
        changes = least < greatest
        for j, gap in adversary.categories.gaps.items():
            changes[:, j] |= limits.can_switch[:, gap.group]
            is_empty = gap.is_empty(limits.cells[:, j])
            least[is_empty, j], greatest[is_empty, j] = gap.low, gap.high
        low = np.minimum(low, least.min(axis=0, where=changes, initial=np.inf))
        high = np.maximum(high, greatest.max(axis=0, where=changes, initial=-np.inf))
        changes = np.hstack([changes, limits.can_switch])
        is_new = (templates < 0) & changes.any(axis=0)
        templates[is_new] = rows[changes.argmax(axis=0)][is_new]
    return low, high, templates


def _intervals(
    front: Front,
    probe: Probe,
    columns: np.ndarray,
    features: np.ndarray,
    spans: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> Iterator[Axis]:
    """Cut each column, from its `low` to its `high`, where a split changes its answer.

    `spans`, of shape (len(features), 2), holds each feature's least and greatest value.
    A call of the steps is slow, so each serves all the columns.
    """
    nodes, markers = front.ensemble.nodes, np.array(front.ensemble.markers)
    around_markers = np.append(markers, np.nextafter(markers, -np.inf))
    limits = []
    for feature, (least, greatest) in zip(features, spans, strict=True):
        found = np.union1d(nodes.threshold[nodes.splits_on(feature)], around_markers)
        limits.append(found[(least <= found) & (found < greatest)])
    asked = features.repeat([len(found) for found in limits])
    owners = front.variable[asked]
    cuts = probe.cuts(asked, np.concatenate([[], *limits]), low[owners], high[owners])
    ends = {}
    for column in columns.tolist():
        below, above = (np.unique(side[owners == column]) for side in cuts)
        ends[column] = np.column_stack([[-np.inf, *above], [*below, np.inf]])

    inside = [ends[j][:, 0].clip(min=low[j]) for j in front.variable[features]]
    asked = features.repeat([len(values) for values in inside])
    values = probe.features(asked, np.concatenate([[], *inside]))
    for column, own_ends in ends.items():
        own = features[front.variable[features] == column]
        by_state = values[front.variable[asked] == column].reshape(-1, len(own_ends))
        yield Axis(column, -1, own_ends, np.zeros(len(own_ends), bool), own, by_state)


def _with_stored_zero(axis: Axis) -> Axis:
    """Follow the state of a sparse matrix's absent cell with that of a stored zero."""
    is_absent = (axis.values == 0).any(axis=0) & (axis.ends.prod(axis=1) <= 0)
    if not is_absent.any():
        return axis
    order = np.repeat(np.arange(len(is_absent)), 1 + is_absent)
    ends, values = axis.ends[order], axis.values[:, order]
    ends[is_absent[order]] = 0  # a number that only rounds to 0 would be stored
    twin = is_absent.argmax() + 1
    values[values[:, twin] == 0, twin] = STORED_ZERO
    return axis._replace(ends=ends, can_enter=axis.can_enter[order], values=values)


def _levels(task: AttackTask, front: Front, group: int, template: int) -> Axis:
    """Switch a row to each level in turn."""
    adversary, categories = task.adversary, task.adversary.categories
    block, clean = categories.blocks[group], adversary.coordinates(np.array([template]))
    features = np.flatnonzero(front.variable == task.table.n_columns + group)
    values = []
    for part in slices(len(block), len(adversary.unit)):
        delta = np.zeros((len(block[part]), len(adversary.unit)))
        delta[:, block] = (block[part, None] == block) - clean[:, block]
        X = adversary.apply(np.full(len(delta), template), delta)
        values.append(front.features(X)[:, features].T)
    ends, can_enter = np.column_stack([block, block]), categories.can_enter[group]
    return Axis(-1, group, ends, can_enter[: len(block)], features, np.hstack(values))
