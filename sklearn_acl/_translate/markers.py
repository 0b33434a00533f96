"""Find the numbers, such as -999, that a model reads as missing in each raw column."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion

from .._data.containers import column_names, take_rows
from .._data.labels import is_number
from .._data.table import Table
from .._typing import TableLike
from .dispatch import steps_of
from .edits import Output
from .structure import branches_of, take_columns


class _Received(NamedTuple):
    """What a step receives of some rows."""

    X: TableLike
    raw: np.ndarray  # (width,): the raw column that each column still is, else -1


def missing_markers(estimator: Any, table: Table) -> dict[int, float]:
    """Return the marker of each raw column that reaches a step which has one.

    That is an imputer's or an indicator's `missing_values`, or XGBoost's `missing`.
    No step is called unless a later one has a marker.
    """

    def sample() -> _Received:
        return _Received(
            take_rows(table.X, table.sample(256)), np.arange(table.n_columns)
        )

    return dict(reversed(list(_markers(estimator, sample))))  # the first step's stays


def _markers(
    estimator: Any, rows: Callable[[], _Received]
) -> Iterator[tuple[int, float]]:
    for step in steps_of(estimator):
        rows = cache(rows)
        marker: Any = getattr(step, "missing_values", getattr(step, "missing", None))
        if is_number(marker):
            yield from ((int(j), float(marker)) for j in rows().raw if j >= 0)
        if isinstance(step, ColumnTransformer | FeatureUnion):
            for index, branch in enumerate(branches_of(step, None, 1)):
                yield from _markers(
                    branch.transformer, partial(_part, step, index, rows)
                )
        calibrated = getattr(step, "calibrated_classifiers_", ())[:1]
        for inner in (
            getattr(step, "preprocessor_", None),
            *(c.estimator for c in calibrated),
        ):
            yield from _markers(inner, rows)
        rows = partial(_after, step, rows)


def _part(step: Any, index: int, rows: Callable[[], _Received]) -> _Received:
    """Return what one branch of a step receives."""
    X, raw = rows()
    _, positions, _, key = branches_of(step, column_names(X), len(raw))[index]
    return _Received(X if key is None else take_columns(X, key), raw[positions])


def _after(step: Any, rows: Callable[[], _Received]) -> _Received:
    """Return what a step hands to the next."""
    X, raw = rows()
    output = step.transform(take_rows(X))
    if not isinstance(step, ColumnTransformer | FeatureUnion):
        source = Output.read(output).positions_in(Output.read(X))
        return _Received(output, np.append(raw, -1)[source])
    parts = []
    for index, branch in enumerate(branches_of(step, None, 1)):
        part = partial(_part, step, index, rows)
        for inner in steps_of(branch.transformer):
            part = partial(_after, inner, cache(part))
        found = part().raw
        parts.append(found if branch.weight in (None, 1) else np.full_like(found, -1))
    return _Received(output, np.concatenate(parts))
