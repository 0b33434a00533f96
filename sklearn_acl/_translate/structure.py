"""Steps that run other steps side by side."""

import warnings
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion

from .columns import Columns
from .dispatch import lower, translate


@translate.register(ColumnTransformer)
def _column_transformer(step: ColumnTransformer, columns: Columns) -> Columns:
    with warnings.catch_warnings():
        # scikit-learn 1.6 warns of names in place of positions. Either will do.
        warnings.filterwarnings(
            "ignore", r"\s*The format of the columns", FutureWarning
        )
        branches = [
            (name, transformer, columns.select(_positions(step, selection, columns)))
            for name, transformer, selection in step.transformers_
            if transformer != "drop"
        ]
    return _join(step, branches)


@translate.register(FeatureUnion)
def _feature_union(step: FeatureUnion, columns: Columns) -> Columns:
    branches = [(name, t, columns) for name, t in step.transformer_list if t != "drop"]
    return _join(step, branches)


def _join(step: Any, branches: list[tuple[str, Any, Columns]]) -> Columns:
    weights = step.transformer_weights or {}
    parts = []
    for name, transformer, inputs in branches:
        if len(inputs):  # a transformer that was given no column is never fitted
            outputs = lower(transformer, inputs)
            parts.append(outputs.rescale(weights[name]) if name in weights else outputs)
    return Columns.side_by_side(parts)


def _positions(step: ColumnTransformer, selection: Any, columns: Columns) -> list[int]:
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
    if columns.names is not None and hasattr(step, "feature_names_in_"):
        names = columns.names if set(chosen) <= set(columns.names) else names
    return [names.index(name) for name in chosen]
