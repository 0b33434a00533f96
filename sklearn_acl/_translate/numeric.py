"""Scalers, projections, feature selectors and steps that scale rows."""

import numpy as np
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    RobustScaler,
    StandardScaler,
)
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

from .columns import Columns
from .dispatch import refuse, translate
from .monotone import clip, elementwise

SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)

_NORMS = {"l1": 1, "l2": 2, "max": np.inf}
# A whitened component whose rounding error is above this share of it is noise.
_MAX_ROUNDING = 1e-3


def _divide(
    columns: Columns, centre: np.ndarray | None, spread: np.ndarray | None
) -> Columns:
    factor = 1 / np.asarray(1 if spread is None else spread, dtype=np.float64)
    return columns.rescale(factor, -factor * (0 if centre is None else centre))


@translate.register(StandardScaler)
def _standard_scaler(scaler: StandardScaler, columns: Columns) -> Columns:
    centre = scaler.mean_ if scaler.with_mean else None
    return _divide(columns, centre, scaler.scale_ if scaler.with_std else None)


@translate.register(RobustScaler)
def _robust_scaler(scaler: RobustScaler, columns: Columns) -> Columns:
    centre = scaler.center_ if scaler.with_centering else None
    return _divide(columns, centre, scaler.scale_ if scaler.with_scaling else None)


@translate.register(MaxAbsScaler)
def _max_abs_scaler(scaler: MaxAbsScaler, columns: Columns) -> Columns:
    columns = _divide(columns, None, scaler.scale_)
    return clip(columns, -1, 1) if getattr(scaler, "clip", False) else columns


@translate.register(MinMaxScaler)
def _min_max_scaler(scaler: MinMaxScaler, columns: Columns) -> Columns:
    columns = columns.rescale(scaler.scale_, scaler.min_)
    return clip(columns, *scaler.feature_range) if scaler.clip else columns


@translate.register(PCA)
@translate.register(IncrementalPCA)
def _pca(pca: PCA | IncrementalPCA, columns: Columns) -> Columns:
    weight = pca.components_.astype(np.float64)
    if pca.whiten:
        spread = np.sqrt(pca.explained_variance_)
        eps = np.finfo(spread.dtype).eps
        rounding = eps * (np.abs(weight) @ np.abs(pca.mean_) + spread.max())
        if n_empty := np.count_nonzero(rounding > _MAX_ROUNDING * spread):
            columns.circuit.unproven.append(
                f"{type(pca).__name__}(whiten=True) magnifies rounding errors, since "
                f"{n_empty} of its components have no variance (keep at most "
                f"n_components={len(spread) - n_empty})"
            )
        weight /= np.maximum(spread, eps)[:, None]
    return columns.affine(weight, -weight @ pca.mean_)


@translate.register(TruncatedSVD)
@translate.register(GaussianRandomProjection)
@translate.register(SparseRandomProjection)
def _projection(projection: TruncatedSVD, columns: Columns) -> Columns:
    return columns.affine(projection.components_)


@translate.register(SelectorMixin)
def _selector(selector: SelectorMixin, columns: Columns) -> Columns:
    return columns.select(selector.get_support())


@translate.register(Normalizer)
def _normalizer(normalizer: Normalizer, columns: Columns) -> Columns:
    return columns.normalize(_NORMS[normalizer.norm])


@translate.register(TfidfTransformer)
def _tfidf(step: TfidfTransformer, columns: Columns) -> Columns:
    if step.sublinear_tf and columns.path is None:
        columns = elementwise(columns, "log_frequency")
    elif step.sublinear_tf:
        _check_counts(step, columns)
        columns = elementwise(columns, "log_count")
    if hasattr(step, "idf_"):
        columns = columns.rescale(step.idf_)
    return columns if step.norm is None else columns.normalize(_NORMS[step.norm])


def _check_counts(step: TfidfTransformer, columns: Columns) -> None:
    """Refuse inputs that may lie between 0 and 1, where 1 + log(x) has no bound."""
    adversary, read = columns.circuit.adversary, columns.raw_columns()
    is_raw = all(origin and not origin.replacements for origin in columns.origins)
    if (
        not is_raw
        or (read & adversary.can_change & ~adversary.integer).any()
        or adversary.table.fractional(read & ~adversary.integer).any()
    ):
        refuse(
            step,
            "with sublinear_tf=True it needs whole counts, straight from X, that the "
            "threat lists as integer",
        )
