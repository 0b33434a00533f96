"""Scalers, PCA, feature selectors and log1p."""

from typing import Any

import numpy as np
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.feature_selection import SelectorMixin
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)

from .columns import Columns
from .dispatch import checked, refuse, translate
from .maps import Activation

SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)


def _divide(columns: Columns, centre: Any, spread: Any) -> Columns:
    factor = 1 / np.asarray(1 if spread is None else spread, dtype=np.float64)
    return columns.rescale(factor, -factor * (0 if centre is None else centre))


def _refuse_clipping(scaler: Any) -> None:
    if getattr(scaler, "clip", False):
        refuse(scaler, "clip=True hides the gradient outside the training range")


@translate.register(StandardScaler)
@checked
def _standard_scaler(scaler: StandardScaler, columns: Columns) -> Columns:
    return _divide(columns, scaler.mean_ if scaler.with_mean else None, scaler.scale_)


@translate.register(RobustScaler)
@checked
def _robust_scaler(scaler: RobustScaler, columns: Columns) -> Columns:
    return _divide(columns, scaler.center_, scaler.scale_)


@translate.register(MaxAbsScaler)
@checked
def _max_abs_scaler(scaler: MaxAbsScaler, columns: Columns) -> Columns:
    _refuse_clipping(scaler)
    return _divide(columns, None, scaler.scale_)


@translate.register(MinMaxScaler)
@checked
def _min_max_scaler(scaler: MinMaxScaler, columns: Columns) -> Columns:
    _refuse_clipping(scaler)
    return columns.rescale(scaler.scale_, scaler.min_)


@translate.register(PCA)
@translate.register(IncrementalPCA)
@checked
def _pca(pca: PCA, columns: Columns) -> Columns:
    weight = pca.components_.astype(np.float64)
    if pca.whiten:
        spread = np.sqrt(pca.explained_variance_)
        weight /= np.maximum(spread, np.finfo(spread.dtype).eps)[:, None]
    return columns.affine(weight, -weight @ pca.mean_)


@translate.register(TruncatedSVD)
@checked
def _truncated_svd(svd: TruncatedSVD, columns: Columns) -> Columns:
    return columns.affine(svd.components_)


@translate.register(SelectorMixin)
@checked
def _selector(selector: SelectorMixin, columns: Columns) -> Columns:
    return columns.select(selector.get_support())


@translate.register(FunctionTransformer)
def _function(step: FunctionTransformer, columns: Columns) -> Columns:
    if step.func is None:
        return columns
    if step.func is not np.log1p or step.kw_args:
        refuse(step, f"its func is {step.func!r}, and only np.log1p is supported")
    return columns.monotone(Activation("log1p"))
