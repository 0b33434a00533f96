"""Export transformers. A step that is not registered here goes to skl2onnx."""

import copy
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    MaxAbsScaler,
    Normalizer,
    PowerTransformer,
    QuantileTransformer,
)

from ..._estimators import (
    AdversarialContrastiveEncoder,
    DefaultPreprocessor,
    TrainingRecorder,
)
from ..._translate import branches_of, steps_of, why_untrusted
from .categorical import Encoder, encode, impute
from .columns import GraphColumns, refuse
from .converted import convert
from .layers import apply_translation

# What these take differs from column to column, so their exports see to it.
_CHECKED_BY_COLUMN = (
    AdversarialContrastiveEncoder
    | ColumnTransformer
    | DefaultPreprocessor
    | Encoder
    | FeatureUnion
)


def transform(transformer: BaseEstimator, columns: GraphColumns) -> GraphColumns:
    """Export a fitted transformer, or a Pipeline of them."""
    for step in checked_steps(transformer):
        inputs, columns = columns, _export(step, columns)
        if not isinstance(step, _CHECKED_BY_COLUMN):
            inputs.reject_like(step.transform)
    return columns


def checked_steps(estimator: BaseEstimator) -> list[Any]:
    """List the plain steps, refusing any that changes what its base class computes."""
    for step in steps_of(estimator, wrappers=True):
        if reasons := why_untrusted(step):
            refuse(step, reasons[0])
    return steps_of(estimator)


@singledispatch
def _export(step: BaseEstimator, columns: GraphColumns) -> GraphColumns:
    return convert(step, columns, "transform")


_export.register(SimpleImputer, impute)
_export.register(Encoder, encode)
_export.register(Normalizer | TfidfTransformer, apply_translation)


@_export.register(TrainingRecorder)
def _recorder(recorder: TrainingRecorder, columns: GraphColumns) -> GraphColumns:
    return columns


@_export.register(AdversarialContrastiveEncoder)
def _encoder(
    encoder: AdversarialContrastiveEncoder, columns: GraphColumns
) -> GraphColumns:
    network = copy.copy(encoder)
    network.preprocessor_ = None
    features = transform(encoder.preprocessor_, columns)
    features.reject(np.nan)
    features.reject(np.inf)
    return apply_translation(network, features)


@_export.register(DefaultPreprocessor)
def _default(step: DefaultPreprocessor, columns: GraphColumns) -> GraphColumns:
    items = [  # it reads every kind of gap as NaN, the empty string included
        item
        if item.aliases is None
        else item._replace(aliases=dict.fromkeys([*item.aliases, ""], np.nan))
        for item in columns.items
    ]
    columns, branches = replace(columns, items=items), step.branches(columns.names)
    return GraphColumns.side_by_side(
        [transform(part, columns.select(positions)) for part, positions in branches]
    )


@_export.register(SelectorMixin)
def _selector(selector: SelectorMixin, columns: GraphColumns) -> GraphColumns:
    return columns.select(selector.get_support(indices=True))


@_export.register(FunctionTransformer)
def _function(step: FunctionTransformer, columns: GraphColumns) -> GraphColumns:
    return columns if step.func is None else _cell_by_cell(step, columns)


@_export.register(KBinsDiscretizer)
def _bins(step: KBinsDiscretizer, columns: GraphColumns) -> GraphColumns:
    graph, ordinal = columns.graph, copy.copy(step)
    ordinal.encode = "ordinal"
    codes = apply_translation(ordinal, columns)
    if step.encode == "ordinal":
        return codes
    sources = np.repeat(np.arange(len(codes)), step.n_bins_)
    bins = np.concatenate([np.arange(n, dtype=np.float64) for n in step.n_bins_])
    is_in_bin = graph.add("Equal", codes.select(sources.tolist()).tensor(), bins)
    return GraphColumns.of(graph, graph.cast(is_in_bin, np.float64), len(bins))


@_export.register(MaxAbsScaler)
def _max_abs_scaler(scaler: MaxAbsScaler, columns: GraphColumns) -> GraphColumns:
    if getattr(scaler, "clip", False):  # which skl2onnx ignores
        return _cell_by_cell(scaler, columns)
    return convert(scaler, columns, "transform")


@_export.register(PowerTransformer | QuantileTransformer)
def _cell_by_cell(step: BaseEstimator, columns: GraphColumns) -> GraphColumns:
    """Export a step that maps each cell by itself, and leaves a missing one missing."""
    graph, x, width = columns.graph, columns.numbers(step), len(columns)
    is_missing = graph.add("IsNaN", x)
    filled = GraphColumns.of(graph, graph.add("Where", is_missing, 1.0, x), width)
    mapped = apply_translation(step, filled).tensor()
    return GraphColumns.of(graph, graph.add("Where", is_missing, x, mapped), width)


@_export.register(ColumnTransformer | FeatureUnion)
def _side_by_side(step: BaseEstimator, columns: GraphColumns) -> GraphColumns:
    graph, parts = columns.graph, []
    for branch in branches_of(step, columns.names, len(columns)):
        part = transform(branch.transformer, columns.select(branch.positions))
        if branch.weight is not None:
            weighted = graph.add("Mul", part.numbers(step), float(branch.weight))
            part = GraphColumns.of(graph, weighted, len(part))
        parts.append(part)
    return GraphColumns.side_by_side(parts)
