"""Give the graph its labels, and check the whole of it against the estimator."""

import numpy as np
from onnx import ModelProto
from sklearn.base import BaseEstimator, is_classifier
from sklearn.svm import SVC, NuSVC

from ..._data.containers import as_container, take_rows
from ..._exceptions import UnsupportedError
from ..._memory import slices
from ..._translate import steps_of
from ..._translate.threshold import Threshold
from ..._typing import TableLike
from .columns import Columns, refuse
from .graph import Graph, Tensor, describe, start_session
from .heads import respond
from .inputs import Inputs

_TOLERANCE = 1e-4
_MAX_ROWS_PER_STEP = 500  # on which each converted step is checked by itself
_CELLS_PER_ROW = 4096  # a guess at the widest tensor, such as one cell for each tree


def export(estimator: BaseEstimator, X: TableLike) -> ModelProto:
    X = as_container(X)
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X must be a non-empty 2D table; got shape {X.shape}.")
    head = steps_of(estimator)[-1]
    if not is_classifier(estimator):
        refuse(head, "it is not a classifier")
    has_probabilities = hasattr(estimator, "predict_proba")
    method = "predict_proba" if has_probabilities else "decision_function"
    rows = np.unique(np.linspace(0, X.shape[0] - 1, _MAX_ROWS_PER_STEP).astype(int))
    # If X does not suit the estimator, its own error says so best.
    expected = estimator.predict(take_rows(X, rows))
    if expected.ndim != 1:
        refuse(head, "it predicts more than one label for each row")

    inputs = Inputs(X)
    graph = Graph(inputs.feeds(rows))
    columns, sample = inputs.columns(graph), take_rows(X, rows)
    scores = respond(estimator, columns, sample, method)
    votes = _votes(estimator, columns, sample, scores, method)
    classes = _as_labels(estimator.classes_)
    winners = graph.add("ArgMax", votes, axis=1, keepdims=0)
    label = graph.rename(graph.add("Gather", classes, winners), "label")
    name = "probabilities" if has_probabilities else "scores"
    name = graph.rename(scores.tensor(), name)
    outputs = [
        describe(label, classes.dtype, (len(rows),)),
        describe(name, np.float64, (len(rows), len(scores))),
    ]
    votes_too = [*outputs, describe(votes, np.float64, (len(rows), len(classes)))]
    _verify(graph.to_model(votes_too), estimator, method, X, inputs)
    return graph.to_model(outputs)


def _votes(
    estimator: BaseEstimator,
    columns: Columns,
    X: TableLike,
    scores: Columns,
    method: str,
) -> Tensor:
    """Return a tensor of shape (n_rows, n_classes), whose argmax is predicted."""
    graph, threshold = columns.graph, Threshold.of(estimator)
    if threshold:
        wanted = "predict_proba" if threshold.on_probability else "decision_function"
        scores = scores if wanted == method else respond(estimator, columns, X, wanted)
    elif isinstance(steps_of(estimator)[-1], SVC | NuSVC):
        winner = respond(estimator, columns, X, "predict").tensor()
        positions = np.arange(len(estimator.classes_), dtype=np.float64)
        return graph.cast(graph.add("Equal", winner, positions), np.float64)
    elif len(scores) > 1:
        return scores.tensor()
    second = scores.select([len(scores) - 1]).tensor()
    cutoff = _last_score_of_first_class(threshold) if threshold else 0.0
    first = graph.add("Expand", cutoff, graph.add("Shape", second))
    return graph.concatenate([first, second])


def _last_score_of_first_class(threshold: Threshold) -> float:
    """Bisect on the wrapper's own rule, until the two ends are neighbouring floats."""
    low, high = -1e15, 1e15
    while low < (middle := (low + high) / 2) < high:
        if threshold.predicts_second(np.array([middle]))[0]:
            high = middle
        else:
            low = middle
    return low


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
    inputs: Inputs,
) -> None:
    """Compare the outputs (labels, scores, votes) with the estimator on every row."""
    session = start_session(model)
    for batch in slices(X.shape[0], max(X.shape[1], _CELLS_PER_ROW)):
        labels, scores, votes = session.run(None, inputs.feeds(batch))
        expected = getattr(estimator, method)(take_rows(X, batch))
        expected = np.reshape(expected, scores.shape)
        errors = np.abs(scores - expected).max(axis=1)
        if method == "decision_function":  # whose size has no bound
            errors /= np.abs(expected).max(axis=1).clip(min=1)
        runner_up, best = np.sort(votes, axis=1)[:, -2:].T
        is_wrong = labels != _as_labels(estimator.predict(take_rows(X, batch)))
        is_wrong &= best - runner_up > 2 * _TOLERANCE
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
