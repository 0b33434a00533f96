"""A first step that remembers the training rows."""

from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.containers import as_container, is_frame
from .._data.labels import split_labels
from .._translate import Columns, translate
from .._typing import TableLike
from .reference import ReferenceRows, keep_rows
from .saved import Versioned
from .supervision import read_weights


class TrainingRecorder(OneToOneFeatureMixin, TransformerMixin, Versioned):
    """Pass rows on untouched, and keep a copy of the training rows for the gap scorer.

    Make it the first step of any Pipeline that does not start with the encoder. It
    keeps every row in memory only: a saved or copied recorder has none.

    Attributes
    ----------
    reference_rows_ : tuple of (X, y, weights), or None
    reference_sample_weight_ : ndarray or None
        Those rows' `sample_weight`.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> baseline = make_pipeline(TrainingRecorder(), LogisticRegression())
    """

    # Under metadata routing, weights that are meant for the head alone are no error.
    __metadata_request__fit: ClassVar = {"sample_weight": False}

    def fit(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Copy the rows, their labels and their weights."""
        kept: tuple[ReferenceRows | None, np.ndarray | None] = None, None
        if y is not None:
            labeled, labels = split_labels(y, unlabeled=None)
            check_consistent_length(X, labeled)
            weights = read_weights(sample_weight, len(labeled))
            kept = keep_rows(X, labeled, labels, weights, len(labeled), seed=0)
        self._check(X, is_frame(X), reset=True)
        self._fitted_on_frame = is_frame(X)
        self.reference_rows_, self.reference_sample_weight_ = kept
        return self

    def transform(self, X: TableLike) -> TableLike:
        """Return `X` as it came, or as an array if that is what `fit` saw."""
        check_is_fitted(self)
        X = self._check(X, self._fitted_on_frame and is_frame(X), reset=False)
        # set_output renames the columns of whatever frame it is handed.
        return copy(X) if is_frame(X) else X

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "reference_rows_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        accepts = tags.input_tags
        accepts.allow_nan = accepts.sparse = accepts.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _migrate(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version < 2 and "reference_rows_" in state:
            state["reference_sample_weight_"] = None
        return state

    def _check(self, X: TableLike, keep_frame: bool, reset: bool) -> TableLike:
        if keep_frame:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(
            self,
            as_container(X),
            reset=reset,
            accept_sparse=True,
            dtype=None,
            ensure_all_finite=False,
        )


@translate.register(TrainingRecorder)
def _translate(recorder: TrainingRecorder, columns: Columns) -> Columns:
    return columns
