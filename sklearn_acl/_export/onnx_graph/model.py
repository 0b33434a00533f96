"""Give the graph its labels, and check the whole of it against the estimator."""

import numpy as np
from onnx import ModelProto
from sklearn.base import BaseEstimator

from ..._data.containers import as_container, take_rows
from ..._exceptions import UnsupportedError
from ..._memory import slices
from ..._models.classifier import read_classifier
from ..._translate import steps_of
from ..._typing import TableLike
from .columns import InputTypeError, refuse
from .graph import Graph, describe, start_session
from .heads import respond, votes
from .inputs import Signature

_TOLERANCE = 1e-4
_TIE = 1e-5  # rounding may decide between votes that are this close
_MAX_ROWS_PER_STEP = 500  # on which each converted step is checked by itself
_CELLS_PER_ROW = 4096  # a guess at the widest tensor, such as one cell for each tree


def export(estimator: BaseEstimator, X: TableLike) -> ModelProto:
    estimator, X = read_classifier(estimator), as_container(X)
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X must be a non-empty 2D table; got shape {X.shape}.")
    rows = np.unique(np.linspace(0, X.shape[0] - 1, _MAX_ROWS_PER_STEP).astype(int))
    # If X does not suit the estimator, its own error says so best.
    if estimator.predict(take_rows(X, rows)).ndim != 1:
        refuse(steps_of(estimator)[-1], "it predicts more than one label for each row")

    inputs = Signature(X)
    while True:
        try:
            return _build(estimator, X, rows, inputs)
        except InputTypeError as error:
            if not inputs.retype(error.name):
                raise


def _build(
    estimator: BaseEstimator, X: TableLike, rows: np.ndarray, inputs: Signature
) -> ModelProto:
    has_probabilities = hasattr(estimator, "predict_proba")
    method = "predict_proba" if has_probabilities else "decision_function"
    graph, classes = Graph(inputs.feeds(rows)), _as_labels(estimator.classes_)
    columns, sample = inputs.columns(graph), take_rows(X, rows)
    scores = respond(estimator, columns, sample, method)
    ballot = votes(estimator, columns, sample).tensor()
    marks = graph.concatenate([*graph.rejected, graph.add("IsNaN", ballot)])
    is_rejected = graph.cast(
        graph.add("ReduceMax", graph.cast(marks, np.uint8), [1]), bool
    )
    winner = graph.add(
        "Where", is_rejected, len(classes), graph.add("ArgMax", ballot, axis=1)
    )
    # If the labels' type has no value to spare, this fails and quotes its name.
    label = graph.add(
        "Gather",
        np.append(classes, _no_class(classes)),
        graph.add("Squeeze", winner, [1]),
        name="a row that the estimator rejects",
    )
    answer = graph.add("Where", is_rejected, np.nan, scores.tensor())
    name = "probabilities" if has_probabilities else "scores"
    outputs = [
        describe(graph.rename(label, "label"), classes.dtype, (len(rows),)),
        describe(graph.rename(answer, name), np.float64, (len(rows), len(scores))),
    ]
    votes_too = [*outputs, describe(ballot, np.float64, (len(rows), len(classes)))]
    _verify(graph.to_model(votes_too), estimator, method, X, inputs)
    return graph.to_model(outputs)


def _no_class(classes: np.ndarray) -> np.ndarray:
    """Return the label for a rejected row in an array; empty if there is none."""
    if classes.dtype.kind in "iu":  # an unsigned type wraps round to its largest values
        spare = (-1 - np.arange(len(classes) + 1)).astype(classes.dtype)
    else:
        values = {"f": [np.nan], "O": ["", "nan"], "b": []}[classes.dtype.kind]
        spare = np.array(values, dtype=classes.dtype)
    return spare[~np.isin(spare, classes)][:1]


def _as_labels(classes: np.ndarray) -> np.ndarray:
    """Return labels in the nearest type that ONNX has; dates become strings."""
    classes = np.asarray(classes)
    if classes.dtype.kind in "biuf":
        return classes.astype(classes.dtype.newbyteorder("="))
    return np.array([str(label) for label in classes], dtype=object)


def _verify(
    model: ModelProto,
    estimator: BaseEstimator,
    method: str,
    X: TableLike,
    inputs: Signature,
) -> None:
    """Compare the outputs (labels, scores, votes) with the estimator on every row."""
    session = start_session(model)
    for batch in slices(X.shape[0], max(X.shape[1], _CELLS_PER_ROW)):
        labels, scores, ballot = session.run(None, inputs.feeds(batch))
        expected = getattr(estimator, method)(take_rows(X, batch))
        expected = np.reshape(expected, scores.shape)
        errors = np.abs(scores - expected).max(axis=1)
        if method == "decision_function":  # whose size has no bound
            errors /= np.abs(expected).max(axis=1).clip(min=1)
        runner_up, best = np.sort(ballot, axis=1)[:, -2:].T
        is_wrong = labels != _as_labels(estimator.predict(take_rows(X, batch)))
        is_wrong &= best - runner_up > _TIE
        is_wrong |= ~(errors <= _TOLERANCE)  # so that NaN counts
        if is_wrong.any():
            row = is_wrong.argmax()
            steps = ", ".join(type(step).__name__ for step in steps_of(estimator))
            raise UnsupportedError(
                f"Cannot export {type(estimator).__name__} to ONNX: on row "
                f"{batch.start + row} of X, the export of {steps} predicts "
                f"{labels[row]} with {method} {scores[row]}, against {expected[row]}.",
                "If X has float32 columns, the steps round more than the export does: "
                "refit on float64. Otherwise serve the saved Pipeline itself.",
            )
