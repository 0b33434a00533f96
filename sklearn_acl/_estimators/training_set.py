"""The arguments of the encoder's `fit`, checked and preprocessed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from .._data.containers import has_categories, take_rows
from .._data.table import Table
from .._threat import Adversary
from .._training import Inputs, Labels, Recipe, spread
from .._translate import check_not_raw_text
from .._typing import Matrix, TableLike
from .._validation import check_number
from .preprocessing import NUMERIC_ROWS, check_features, fit_preprocessor
from .supervision import Supervision, is_continuous

_AUTO_EPSILON = 0.1
_NUMBERS_ONLY = (
    "By itself the encoder reads only numbers. If X holds strings or missing values, "
    "give it a ColumnTransformer or an imputer as preprocessor=, not as an earlier "
    "step, so that the threat still speaks of raw columns."
)


@dataclass(frozen=True)
class TrainingSet:
    """The rows that have a weight above zero."""

    X: TableLike
    supervision: Supervision
    adversary: Adversary
    preprocessor: BaseEstimator | None  # fitted, or None
    features: Matrix  # its output, dense or sparse
    shifts: sparse.csr_array | None  # what `features` adds to that, to leak no label
    all_classes: np.ndarray  # those of weightless rows too, which the threat may name

    @classmethod
    def read(
        cls,
        encoder: BaseEstimator,
        X: TableLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
    ) -> "TrainingSet":
        table = read_table(encoder, X)
        if encoder.positives not in ("auto", "labels") and is_continuous(y):
            y = None  # a regressor's target, which these positives do not need
        supervision = Supervision.read(
            y, sample_weight, table.n_rows, encoder.unlabeled
        )
        all_classes, preprocessor, shifts = supervision.classes, None, None
        if encoder.preprocessor is not None:  # it must know every row's categories
            preprocessor, shifts = fit_preprocessor(
                encoder.preprocessor, table, supervision
            )
        if supervision.weights is not None and not supervision.weights.all():
            if np.count_nonzero(supervision.weights) < 2:
                raise ValueError(
                    "Only 1 sample has a sample_weight above zero, and 2 are needed."
                )
            kept = np.flatnonzero(supervision.weights)
            X, shifts = take_rows(X, kept), None if shifts is None else shifts[kept]
            table = read_table(encoder, X)
            supervision = supervision.without_weightless_rows()
        features = _features(preprocessor, table)
        features = features if shifts is None else features + shifts
        adversary = _adversary(encoder, table)
        return cls(
            X, supervision, adversary, preprocessor, features, shifts, all_classes
        )

    def prepare(
        self, recipe: Recipe, class_weight: Any
    ) -> tuple[Recipe, Inputs, Labels]:
        """Fit the recipe to these rows, and return the arguments of `train`."""
        known, (n_rows, n_features) = self.supervision, self.features.shape
        recipe = recipe.resolve(self.adversary, n_features, len(known.classes))
        recipe.check_size(n_rows, n_features)
        inputs = Inputs(
            self.adversary, self.preprocessor, self.features, recipe, self.shifts
        )
        attacked = np.ones(0, dtype=bool)
        if len(known.classes):
            attacked = self.adversary.controls(self.all_classes)
            attacked = attacked[self.all_classes.searchsorted(known.classes)]
        weights = np.ones(n_rows) if known.weights is None else known.weights
        class_weights = known.class_weights(class_weight)
        return recipe, inputs, Labels(known.labels, weights, class_weights, attacked)


def read_table(encoder: BaseEstimator, X: TableLike) -> Table:
    if encoder.preprocessor is not None:
        check_not_raw_text(encoder.preprocessor, X, is_preprocessor=True)
        return Table(X)
    try:
        rows = check_array(
            X, estimator=encoder, input_name="X", ensure_min_samples=2, **NUMERIC_ROWS
        )
    except ValueError as error:
        error.add_note(_NUMBERS_ONLY)
        raise
    # Categories that are numbers stay categories, as they do in scoring.
    table = Table(X if has_categories(X) else rows)
    table.names = list(X.columns) if hasattr(X, "columns") else None
    return table


def _features(preprocessor: BaseEstimator | None, table: Table) -> Matrix:
    if preprocessor is None:
        return check_features(table.X) if table.levels else table.cells
    return check_features(preprocessor.transform(take_rows(table.X)), min_rows=2)


def _adversary(encoder: BaseEstimator, table: Table) -> Adversary:
    if isinstance(encoder.epsilon, str) and encoder.epsilon == "auto":
        deviations = spread(table.cells)[1]
        adversary = Adversary(encoder.threat, table, _AUTO_EPSILON, deviations)
    else:
        check_number(encoder.epsilon, 'epsilon, unless "auto",')
        adversary = Adversary(encoder.threat, table, float(encoder.epsilon))
    adversary.check_within_bounds()
    return adversary
