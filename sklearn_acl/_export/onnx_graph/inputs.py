"""The model's inputs: their names and types, and how they spell a missing value."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from ..._data.containers import is_frame
from ..._data.labels import is_missing, is_number
from ..._translate.circuit import same_level
from ..._typing import TableLike
from .columns import GraphColumn, GraphColumns
from .graph import Feeds, Graph

# ONNX has no missing string. onnxruntime reads a cell as `str(cell)`, so these arrive.
_MISSING_STRINGS = {"nan": np.nan, "None": None, "<NA>": np.nan, "": np.nan}


class Input(NamedTuple):
    cells: Any  # (n_rows, width), in the input's type; dense or CSR
    aliases: list[dict[str, Any]] | None = None  # of each column of strings


class Signature:
    """The sample rows, as the exported model takes them."""

    def __init__(self, X: TableLike) -> None:
        self._names, self._untyped = None, set()
        if not is_frame(X):
            self._inputs = {"X": _read_matrix(X)}
            return
        frame = nw.from_native(X, eager_only=True)
        self._names = frame.columns
        self._inputs = {
            str(name): _read_series(series)
            for name, series in zip(self._names, frame.iter_columns(), strict=True)
        }
        self._untyped = {
            str(series.name)
            for series in frame.iter_columns()
            if all(map(is_missing, series))
        }
        if "" in self._inputs or len(self._inputs) < len(self._names):
            raise ValueError(
                "The inputs of an ONNX model need distinct names that are not empty. "
                f"Rename the columns {self._names} and refit."
            )

    def retype(self, name: str | None) -> bool:
        """Swap strings and numbers, once, for an input whose sample is only gaps."""
        if name not in self._untyped:
            return False
        self._untyped.remove(name)
        cells, aliases = self._inputs[name]
        gaps = np.full(cells.shape, np.nan)
        self._inputs[name] = Input(gaps) if aliases else _read_strings(gaps[:, 0])
        return True

    def feeds(self, rows: np.ndarray | slice) -> Feeds:
        parts = {name: cells[rows] for name, (cells, _) in self._inputs.items()}
        return {n: p.toarray() if sparse.issparse(p) else p for n, p in parts.items()}

    def columns(self, graph: Graph) -> GraphColumns:
        items = []
        for name, (cells, aliases) in self._inputs.items():
            tensor = name if aliases else graph.cast(name, np.float64)
            width = cells.shape[1]
            items += [
                GraphColumn(tensor, i, width, aliases[i] if aliases else None, name)
                for i in range(width)
            ]
        return GraphColumns(graph, items, self._names)


def _read_matrix(X: TableLike) -> Input:
    if X.dtype != object:
        return Input(X.astype(_input_dtype(X.dtype), copy=False))
    is_numeric = [_holds_numbers(column) for column in X.T]
    if all(is_numeric):
        return Input(_as_floats(X))
    if any(is_numeric):
        raise ValueError(
            "X mixes columns of numbers and of strings, but an ONNX input has one "
            "type. Fit and export with a DataFrame, which gives each column an input."
        )
    cells, aliases = zip(*(_spell(column) for column in X.T), strict=True)
    return Input(np.column_stack(cells), list(aliases))


def _read_series(series: nw.Series) -> Input:
    native, is_pandas = series.to_native(), series.implementation.is_pandas()
    values = np.asarray(native)
    is_nullable = is_pandas and not isinstance(native.dtype, np.dtype)
    if values.dtype.kind == "f" or (values.dtype.kind in "biu" and not is_nullable):
        return Input(values.astype(_input_dtype(values.dtype))[:, None])
    is_text = series.dtype in (nw.String, nw.Categorical, nw.Enum)
    is_empty = all(map(is_missing, values))
    if _holds_numbers(values) and not (is_text and is_empty):
        return Input(_as_floats(values)[:, None])
    if is_pandas and not is_nullable:  # Python objects, which may be None or NaN
        return _read_strings(values)
    return _read_strings(values, [np.nan if is_pandas else None])


def _read_strings(values: np.ndarray, kinds: list[Any] | None = None) -> Input:
    cells, aliases = _spell(values, kinds)
    return Input(cells[:, None], [aliases])


def _input_dtype(dtype: np.dtype) -> type:
    if dtype.kind == "f":
        return np.float32 if dtype.itemsize <= 4 else np.float64
    return np.bool_ if dtype.kind == "b" else np.int64


def _holds_numbers(values: np.ndarray) -> bool:
    return values.dtype.kind not in "mM" and all(
        is_number(value) or is_missing(value) for value in values
    )


def _as_floats(values: np.ndarray) -> np.ndarray:
    floats = [np.nan if is_missing(value) else float(value) for value in values.flat]
    return np.reshape(floats, values.shape)


def _spell(
    values: np.ndarray, kinds: list[Any] | None = None
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return a column as strings, and the missing value that some strings stand for.

    scikit-learn tells None from NaN. If the column has only one of these `kinds`, by
    default those in `values`, every spelling stands for that one.
    """
    present = {str(value) for value in values if not is_missing(value)}
    kinds = kinds or [value for value in values if present and is_missing(value)]
    aliases = {
        spelling: kind
        if not kinds or any(same_level(kind, other) for other in kinds)
        else kinds[0]
        for spelling, kind in _MISSING_STRINGS.items()
        if spelling not in present
    }

    def spell(value: object) -> str:
        if not is_missing(value):
            return str(value)
        return next((s for s, kind in aliases.items() if same_level(kind, value)), "")

    return np.array([spell(value) for value in values], dtype=object), aliases
