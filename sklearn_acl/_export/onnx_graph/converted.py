"""Convert one numeric step with skl2onnx, and keep the result only if it is right."""

import textwrap
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from onnx import ModelProto
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType
from sklearn.base import BaseEstimator
from sklearn.svm import SVC, NuSVC

from ..._data.containers import to_dense
from ..._translate import call_quietly
from ..._warnings import caught_warnings
from .columns import GraphColumns, refuse
from .graph import OPSETS, start_session

_TYPES: dict[type, type] = {np.float64: DoubleTensorType, np.float32: FloatTensorType}
_TOLERANCE = 1e-5
_N_MADE_UP_ROWS = 200


def convert(step: BaseEstimator, columns: GraphColumns, method: str) -> GraphColumns:
    """Return what `method` of a step gives. Two classes have one decision score."""
    graph, x = columns.graph, columns.numbers(step)
    examples = list(_examples(step, method, graph.evaluate(x)))
    expected = [answers for _, answers in examples]
    wanted = 0 if method == "predict" else -1  # the labels are the first output
    for dtype in _TYPES:  # some converters work in float32 only
        try:
            model = _convert(step, len(columns), method, dtype)
            run = start_session(model).run
            found = [
                run(None, {"X": rows.astype(dtype)})[wanted].reshape(len(rows), -1)
                for rows, _ in examples
            ]
        except Exception as error:  # converters raise all kinds
            problem = f"skl2onnx fails on it ({textwrap.shorten(str(error), 200)})"
            continue
        width = found[0].shape[1]
        kept = range(width)[-expected[0].shape[1] :]
        if all(_agree(a[:, kept], b) for a, b in zip(found, expected, strict=True)):
            output = graph.inline(model, graph.cast(x, dtype), wanted)
            output = graph.add("Reshape", graph.cast(output, np.float64), [-1, width])
            return GraphColumns.of(graph, output, width).select(kept)
        problem = f"skl2onnx's version of it differs from its {method}"
    refuse(step, problem)


def _convert(step: BaseEstimator, width: int, method: str, dtype: type) -> ModelProto:
    has_zipmap = hasattr(step, "predict_proba") or isinstance(step, SVC | NuSVC)
    options = {"zipmap": False} if has_zipmap else {}
    if method == "decision_function":
        options["raw_scores"] = True
    with caught_warnings():  # they speak of the converter's own code
        model = convert_sklearn(
            step,
            initial_types=[("X", _TYPES[dtype]([None, width]))],
            options={id(step): options} if method != "transform" else None,
            target_opset=OPSETS,
        )
    if any(node.op_type.startswith("TreeEnsemble") for node in model.graph.node):
        raise NotImplementedError("it rounds the thresholds of trees")
    if model.functions:
        raise NotImplementedError("it needs operators outside the ONNX standard")
    return model


def _examples(
    step: BaseEstimator, method: str, sample: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield rows of shape (n_rows, n_features), and the step's answers to them.

    Made-up rows follow the sample. They reach beyond its range, and so expose an
    option that the converter ignores, such as clipping. Some hold NaN or infinity.
    """

    def answer(rows: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            output = call_quietly(getattr(step, method), rows)
        return to_dense(output).reshape(len(rows), -1)

    yield sample, answer(sample)
    rng = np.random.default_rng(0)
    rows = rng.choice(sample, _N_MADE_UP_ROWS)
    rows = rows * rng.uniform(0.5, 2, rows.shape) + (rng.random(rows.shape) < 0.1)
    is_odd = rng.random(rows.shape) < 0.2
    for made_up in (rows, *(np.where(is_odd, odd, rows) for odd in (np.nan, np.inf))):
        with suppress(ValueError):  # the step takes only certain values
            yield made_up, answer(made_up)


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """Compare relative to each column's size. NaN and infinities must match."""
    size = 1 + np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(axis=0)
    return found.shape == expected.shape and np.allclose(
        found / size, expected / size, rtol=0, atol=_TOLERANCE, equal_nan=True
    )
