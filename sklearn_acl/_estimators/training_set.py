"""The arguments of the encoder's `fit`, checked and preprocessed."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._data.containers import is_frame, take_rows
from .._data.labels import is_missing, is_number
from .._data.table import Table
from .._threat import Adversary, check_threat, training_adversary
from .._training import Labels, Recipe, TrainingRows, count_synthetic
from .._translate import check_not_raw_text, missing_markers
from .._typing import Matrix, TableLike
from .default_preprocessor import DefaultPreprocessor
from .monotonic_cst import feature_signs
from .preprocessing import NUMERIC_ROWS, check_features, fit_preprocessor
from .supervision import is_continuous, read_class_weights, read_labels, read_weights


class TrainingSet:
    """Reads the arguments once, and then `prepare` serves any ε and λ.

    Attributes
    ----------
    table : Table
        The rows that have a weight above zero. The rest is of these rows too.
    labeled : ndarray of bool, shape (n_rows,)
    y, classes : ndarray
        The labels of the labelled rows, and the distinct ones.
    weights : ndarray of shape (n_rows,), or None
    preprocessor : fitted transformer or None
    features : ndarray or sparse matrix
        Its output, plus any `shifts` that keep a row's own label out of it.
    """

    def __init__(
        self,
        encoder: BaseEstimator,
        X: TableLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
    ) -> None:
        table = read_table(encoder, X)
        # Feature names are checked before training, without changing the encoder.
        validate_data(BaseEstimator(), X, skip_check_array=True)
        if encoder.positives not in ("auto", "labels") and is_continuous(y):
            y = None  # a regressor's target, which these positives do not need
        labeled, y = read_labels(y, table.n_rows, encoder.unlabeled)
        weights = read_weights(sample_weight, table.n_rows)
        # The threat may name classes and levels that only weightless rows have.
        self._all_classes = np.unique(y)
        preprocessor, shifts = _preprocessor(encoder, table), None
        if preprocessor is not None:
            preprocessor, shifts = fit_preprocessor(preprocessor, table, labeled, y)
        if weights is not None and not weights.all():
            if len(kept := np.flatnonzero(weights)) < 2:
                raise ValueError(
                    "Only 1 sample has a sample_weight above zero, and 2 are needed."
                )
            table = Table(take_rows(X, kept))
            y, labeled, weights = y[weights[labeled] > 0], labeled[kept], weights[kept]
            shifts = None if shifts is None else shifts[kept]
        features = _features(preprocessor, table)
        table.mark_missing(missing_markers(preprocessor, table))
        self.table, self.labeled, self.y, self.weights = table, labeled, y, weights
        self.classes = np.unique(y)
        self.preprocessor, self.shifts = preprocessor, shifts
        self.features = features if shifts is None else features + shifts
        self._rows: dict[str, TrainingRows] = {}  # by ε

    def prepare(
        self, encoder: BaseEstimator, recipe: Recipe
    ) -> tuple[Recipe, TrainingRows, Labels]:
        """Fit an encoder's recipe to these rows. Return the arguments of `train`."""
        rows = self._rows.get(repr(encoder.epsilon))
        adversary = (
            rows.adversary
            if rows
            else training_adversary(encoder.threat, self.table, encoder.epsilon)
        )
        n_rows, n_features = self.features.shape
        labels = self._labels(adversary, encoder.class_weight)
        width = max(n_features, len(adversary.unit))
        recipe = recipe.resolve(
            adversary,
            n_features,
            len(self.classes),
            # `shifts` exist for real rows only.
            count_synthetic(labels.codes, width) if self.shifts is None else 0,
            feature_signs(
                encoder.monotonic_cst, self.table, self.preprocessor, n_features
            ),
        )
        recipe.check_size(n_rows, n_features)
        self._rows[repr(encoder.epsilon)] = rows = rows or TrainingRows(
            adversary, self.preprocessor, self.features, recipe, self.shifts
        )
        if not rows.is_defined_at(max(recipe.budget_multiples)):
            multiples = tuple(min(each, 1.0) for each in recipe.budget_multiples)
            recipe = replace(recipe, budget_multiples=multiples)
        return recipe, rows, labels

    def _labels(self, adversary: Adversary, class_weight: Any) -> Labels:
        codes, attacked = np.full(len(self.labeled), -1), np.ones(0, dtype=bool)
        if len(self.classes):
            codes[self.labeled] = self.classes.searchsorted(self.y)
            attacked = adversary.controls(self._all_classes)
            attacked = attacked[self._all_classes.searchsorted(self.classes)]
        weights = np.ones(len(codes)) if self.weights is None else self.weights
        class_weights = read_class_weights(class_weight, self.y, weights[self.labeled])
        return Labels(codes, weights, class_weights, attacked)


def read_table(encoder: BaseEstimator, X: TableLike) -> Table:
    if encoder.preprocessor is not None:
        check_not_raw_text(encoder.preprocessor, X, is_preprocessor=True)
    elif not is_frame(X) and X.dtype != object:
        check_array(X, ensure_min_samples=2, ensure_all_finite=False, **NUMERIC_ROWS)
    elif X.shape[0] == 1:
        raise ValueError("X has 1 sample, and 2 are needed.")
    return Table(X)


def _preprocessor(encoder: BaseEstimator, table: Table) -> BaseEstimator | None:
    """Return the user's, or the default one if any cell is or may become no number."""
    if encoder.preprocessor is not None:
        return encoder.preprocessor
    threat = check_threat(encoder.threat)
    cells = table.cells.data if sparse.issparse(table.cells) else table.cells
    is_complete = not np.isnan(cells.min(initial=0)) and all(
        is_number(level) for levels in table.levels.values() for level in levels
    )
    listed = (threat.categories or {}).values()
    stays_complete = not threat.blank and not any(
        is_missing(level) for levels in listed for level in levels
    )
    return None if is_complete and stays_complete else DefaultPreprocessor(threat)


def _features(preprocessor: BaseEstimator | None, table: Table) -> Matrix:
    if preprocessor is not None:
        return check_features(preprocessor.transform(take_rows(table.X)), min_rows=2)
    rows = table.X if table.levels else table.cells
    return check_array(rows, input_name="X", **NUMERIC_ROWS)
