"""What the encoder does with a raw table when it is given no preprocessor."""

import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import _safe_indexing  # public, in spite of its name

from .._data.containers import as_container, column_names, extremes, to_dense
from .._data.labels import is_missing, is_number
from .._data.table import Table
from .._threat import ThreatModel
from .._threat.columns import reject
from .._translate import Columns, lower, translate
from .._typing import Matrix, TableLike
from .column_kinds import read_level, sort_columns, spelling

# With more one-hot columns than this, the output is sparse.
_MAX_DENSE_LEVELS = 256


class DefaultPreprocessor(BaseEstimator):
    """Fill gaps in numbers, one-hot encode categories, and leave out the rest.

    Parameters
    ----------
    threat : ThreatModel, default=None
        Each level that it lists gets a feature, however rare.

    Attributes
    ----------
    kinds_ : list of str
        What each column was taken for; see `sort_columns`.
    imputer_ : SimpleImputer or None
    one_hot_ : OneHotEncoder or None
    """

    def __init__(self, threat: ThreatModel | None = None) -> None:
        self.threat = threat

    def fit(self, X: TableLike, y: object = None) -> Self:
        table = Table(X)
        self.names_ = table.names
        self.kinds_, levels = sort_columns(table, self.threat or ThreatModel())
        self.imputer_ = self.one_hot_ = None
        if numbers := self._positions("number", table.names):
            self.imputer_ = SimpleImputer(strategy="median", add_indicator=True)
            self.imputer_.set_output(transform="default")
            self.imputer_.fit(_numbers(_select(X, numbers)))
        if levels:
            self.one_hot_ = OneHotEncoder(categories=levels, handle_unknown="ignore")
            self.one_hot_.set_output(transform="default")
            self.one_hot_.fit(np.array([[known[0] for known in levels]], dtype=object))
        return self

    def transform(self, X: TableLike) -> Matrix:
        X = as_container(X)
        if len(X.shape) != 2:
            raise ValueError(f"X must be a 2D table; got shape {X.shape}.")
        parts = []
        for step, positions in self.branches(column_names(X)):
            table = _select(X, positions)
            cells = _numbers(table) if step is self.imputer_ else _levels(table, step)
            parts.append(step.transform(cells))
        is_wide = self.one_hot_ is not None and parts[-1].shape[1] > _MAX_DENSE_LEVELS
        if is_wide or sparse.issparse(X):
            return sparse.hstack(list(map(sparse.csr_array, parts)), format="csr")
        return np.hstack(list(map(to_dense, parts)))

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        names = self.names_ or [f"x{j}" for j in range(len(self.kinds_))]
        return np.concatenate(
            [
                step.get_feature_names_out([str(names[j]) for j in positions])
                for step, positions in self.branches(None)
            ]
        )

    def branches(self, names: list[Hashable] | None) -> list[tuple[Any, list[int]]]:
        """List each step, and where its columns are in a table with these names."""
        steps = {"number": self.imputer_, "category": self.one_hot_}
        return [
            (step, self._positions(kind, names))
            for kind, step in steps.items()
            if step is not None
        ]

    def _positions(self, kind: str, names: list[Hashable] | None) -> list[int]:
        fitted = [j for j, own in enumerate(self.kinds_) if own == kind]
        if names is None or self.names_ is None or names == self.names_:
            return fitted
        position_of = {name: j for j, name in enumerate(names)}
        if missing := [name for name in self.names_ if name not in position_of]:
            new = [name for name in names if name not in self.names_]
            raise ValueError(
                f"X is missing the columns {missing}, which it had in fit."
                + f" Its new columns are {new}: was one renamed?" * bool(new)
            )
        if repeated := [name for name in self.names_ if names.count(name) > 1]:
            raise ValueError(f"X has several columns named {repeated[0]!r}. Keep one.")
        return [position_of[self.names_[j]] for j in fitted]


def _select(X: TableLike, positions: list[int]) -> Table:
    table = Table(_safe_indexing(as_container(X), positions, axis=1))
    table.names = table.names or list(positions)  # for messages
    return table


def _numbers(table: Table) -> Matrix:
    cells = table.cells.astype(np.float64)
    for column, levels in table.levels.items():
        values = list(map(read_level, levels))
        if text := [v for v in values if not (is_number(v) or is_missing(v))]:
            raise ValueError(
                f"Column {table.describe(column)} held numbers in fit, but now holds "
                f"{text[0]!r}. Convert it to numbers, with NaN for a gap."
            )
        cells[:, column] = np.array(values, float)[cells[:, column].astype(int)]
    reject(
        table,
        np.logical_or(*np.isinf(extremes(cells))),
        "X holds infinity in {}. Replace it by a number, or by NaN for a gap.",
    )
    return cells


def _levels(table: Table, one_hot: OneHotEncoder) -> np.ndarray:
    cells = np.empty((table.n_rows, table.n_columns), dtype=object)
    for column, known in enumerate(one_hot.categories_):
        present, codes = np.unique(table.column(column), return_inverse=True)
        as_text = isinstance(known[0], str)
        levels = [read_level(table.level(column, cell), as_text) for cell in present]
        _warn_if_respelt(table.describe(column), levels, known)
        cells[:, column] = np.array(levels, dtype=object)[codes]
    return cells


def _warn_if_respelt(column: str, levels: list[Any], known: np.ndarray) -> None:
    if not (unknown := set(levels).difference(known)):
        return
    by_spelling = {spelling(level): level for level in known}
    for level in unknown:
        if not is_missing(level) and spelling(level) in by_spelling:
            warnings.warn(
                f"Column {column} holds {level!r}, which is read as an unknown level "
                f"and not as {by_spelling[spelling(level)]!r}. If they are the same, "
                "spell them alike.",
                stacklevel=2,
            )
            return


@translate.register(DefaultPreprocessor)
def _translate(preprocessor: DefaultPreprocessor, columns: Columns) -> Columns:
    parts = []
    for step, positions in preprocessor.branches(columns.names):
        part = columns.select(positions)
        if step is preprocessor.one_hot_:
            part = _with_levels_read(part, step)
        parts.append(lower(step, part))
    return Columns.side_by_side(parts)


def _with_levels_read(columns: Columns, one_hot: OneHotEncoder) -> Columns:
    origins = list(columns.origins)
    for j, (origin, known) in enumerate(zip(origins, one_hot.categories_, strict=True)):
        if origin and (levels := columns.circuit.levels(origin.column)):
            read = (read_level(level, isinstance(known[0], str)) for level in levels)
            origins[j] = origin.mapping(zip(levels, read, strict=True))
    return replace(columns, origins=origins)
