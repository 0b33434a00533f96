"""Steps that run other steps side by side."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion

from .._data.containers import as_container, as_narwhals, is_frame, is_pandas
from .._typing import TableLike
from .columns import Columns
from .dispatch import translate
from .lowering import lower


class Branch(NamedTuple):
    transformer: BaseEstimator
    positions: list[int]
    weight: float | None
    key: int | list[int] | None  # what indexes its input; None for all of it


def branches_of(
    step: ColumnTransformer | FeatureUnion, names: list[Any] | None, width: int
) -> list[Branch]:
    """List the branches that give output, for input of a given width and names."""
    weights, branches = step.transformer_weights or {}, []
    if isinstance(step, FeatureUnion):
        for name, transformer in step.transformer_list:
            everything = list(range(width))
            branches.append(Branch(transformer, everything, weights.get(name), None))
    else:
        for name, transformer, selection in step.transformers_:
            # Not the list itself, which warns on being read in scikit-learn 1.6.
            selection = (
                getattr(selection, "data", selection)
                if name == "remainder"
                else selection
            )
            positions = (
                [] if transformer == "drop" else _positions(step, selection, names)
            )
            key = positions[0] if positions and np.isscalar(selection) else positions
            branches.append(Branch(transformer, positions, weights.get(name), key))
    # A transformer that was given no column is never fitted.
    return [b for b in branches if b.positions and b.transformer != "drop"]


@translate.register(ColumnTransformer)
@translate.register(FeatureUnion)
def _side_by_side(step: ColumnTransformer | FeatureUnion, columns: Columns) -> Columns:
    parts = []
    for branch in branches_of(step, columns.names, len(columns)):
        part = lower(branch.transformer, _inputs(branch, columns))
        parts.append(part if branch.weight is None else part.rescale(branch.weight))
    return Columns.side_by_side(parts)


def _inputs(branch: Branch, columns: Columns) -> Columns:
    key, path = branch.key, columns.path
    if key is None:
        return columns
    inputs = columns.select(branch.positions)
    return replace(inputs, path=path and (lambda X: take_columns(path(X), key)))


def take_columns(X: TableLike, key: Any) -> TableLike:
    if is_pandas(X):
        return X.iloc[:, key]
    return (
        as_narwhals(X)[:, key].to_native() if is_frame(X) else as_container(X)[:, key]
    )


def _positions(
    step: ColumnTransformer, selection: Any, given: list[Any] | None
) -> list[int]:
    """Find a branch's columns, which a DataFrame may now hold in another order."""
    names = list(getattr(step, "feature_names_in_", range(step.n_features_in_)))
    if isinstance(selection, slice):
        start, stop = selection.start, selection.stop
        start = names.index(start) if isinstance(start, str) else start
        stop = names.index(stop) + 1 if isinstance(stop, str) else stop
        chosen = names[start : stop : selection.step]
    elif np.asarray(selection).dtype == bool:
        chosen = [name for name, keep in zip(names, selection, strict=True) if keep]
    else:
        keys = np.atleast_1d(np.asarray(selection, dtype=object))
        chosen = [key if isinstance(key, str) else names[key] for key in keys]
    if given is not None and hasattr(step, "feature_names_in_"):
        names = given if set(chosen) <= set(given) else names
    position_of = {name: position for position, name in enumerate(names)}
    return [position_of[name] for name in chosen]
