"""Export a classifier's scores. A head that is not handled here goes to skl2onnx."""

import copy
from contextlib import suppress
from functools import partial, singledispatch
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.linear_model import Perceptron
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, NuSVC

from ..._data.containers import take_rows, to_dense
from ..._exceptions import UnsupportedError
from ..._models.rule import DecisionRule
from ..._models.trees.reading import is_tree_model
from ..._translate import PiecewiseLinear, link_of, steps_of, why_untrusted
from ..._typing import TableLike
from .columns import GraphColumns, refuse
from .converted import convert
from .graph import Graph, Tensor
from .maps import apply_map, logistic, scale_and_shift
from .steps import checked_steps, transform
from .trees import tree_scores

# What scikit-learn's temperature scaling adds to a probability before its logarithm.
_MIN_PROBABILITY = 1e-12
_TINY = np.finfo(np.float64).tiny


def respond(
    classifier: BaseEstimator, columns: GraphColumns, X: TableLike, method: str
) -> GraphColumns:
    """Export "predict_proba" or "decision_function" of a classifier or Pipeline.

    `X` holds sample rows of the `columns`, in the container that the classifier is
    given. As in scikit-learn, two classes have a single decision score.
    """
    *front, head = checked_steps(classifier)
    X = take_rows(X)  # a step with copy=False writes to its input
    for step in front:
        columns, X = transform(step, columns), step.transform(X)
    if reasons := why_untrusted(head, *_export.registry):
        refuse(head, reasons[0])
    return _export(head, columns, X, method)


def votes(
    classifier: BaseEstimator, columns: GraphColumns, X: TableLike
) -> GraphColumns:
    """Export `predict`, as a column for each class. The first of the largest wins."""
    rule, head = DecisionRule(classifier), steps_of(classifier)[-1]
    answer = partial(respond, classifier, columns, X)
    if rule.has_threshold:
        scores = answer("predict_proba" if rule.on_probability else "decision_function")
        return _against(scores, np.nextafter(rule.cutoff(), -np.inf))
    if isinstance(head, SVC | NuSVC):
        return _one_hot(columns.graph, answer("predict").tensor(), len(head.classes_))
    # Probabilities saturate into ties. Bagging alone has margins and does not use them.
    if hasattr(head, "decision_function") and not isinstance(head, BaggingClassifier):
        with suppress(UnsupportedError):
            scores = answer("decision_function")
            takes_ties = type(head) is GradientBoostingClassifier
            return scores if len(scores) > 1 else _against(scores, -_TINY * takes_ties)
    return answer(
        "predict_proba" if hasattr(head, "predict_proba") else "decision_function"
    )


def _against(scores: GraphColumns, cutoff: float) -> GraphColumns:
    """Set the last score against the greatest at which the first class is predicted."""
    graph, second = scores.graph, scores.select([len(scores) - 1]).tensor()
    first = graph.add("Expand", cutoff, graph.add("Shape", second))
    return GraphColumns.of(graph, graph.concatenate([first, second]), 2)


def _one_hot(graph: Graph, positions: Tensor, width: int) -> GraphColumns:
    is_it = graph.add("Equal", graph.cast(positions, np.int64), np.arange(width))
    return GraphColumns.of(graph, graph.cast(is_it, np.float64), width)


def _predicted(
    member: BaseEstimator, columns: GraphColumns, X: TableLike
) -> GraphColumns:
    """Return 1 for the class that is predicted, and 0 for the others."""
    winner = columns.graph.add("ArgMax", votes(member, columns, X).tensor(), axis=1)
    return _one_hot(columns.graph, winner, len(member.classes_))


def _softmax(scores: GraphColumns) -> GraphColumns:
    """Return the probabilities of decision scores."""
    graph = scores.graph
    if len(scores) == 1:
        return _normalized(GraphColumns.of(graph, logistic(graph, scores.tensor()), 1))
    return GraphColumns.of(graph, graph.add("Softmax", scores.tensor()), len(scores))


def _normalized(probabilities: GraphColumns, keep_zeros: bool = False) -> GraphColumns:
    """Make each class's own probability sum to 1. A single one is the second's."""
    graph, x, width = probabilities.graph, probabilities.tensor(), len(probabilities)
    if width == 1:
        return GraphColumns.of(
            graph, graph.concatenate([graph.add("Sub", 1.0, x), x]), 2
        )
    total = graph.add("ReduceSum", x, [1])
    is_zero, shares = graph.add("Equal", total, 0.0), graph.add("Div", x, total)
    shares = graph.add("Where", is_zero, 0.0 if keep_zeros else 1 / width, shares)
    return GraphColumns.of(graph, shares, width)


@singledispatch
def _export(
    head: BaseEstimator, columns: GraphColumns, X: TableLike, method: str
) -> GraphColumns:
    if is_tree_model(head):
        return tree_scores(head, columns, X, method)
    columns.reject_like(head.predict)
    link = link_of(head) if hasattr(head, "decision_function") else None
    if method != "predict_proba" or link not in ("softmax", "logistic"):
        return convert(head, columns, method)
    # skl2onnx's own links lose small probabilities, and double a binary LDA's score.
    graph, scores = columns.graph, convert(head, columns, "decision_function")
    if link == "softmax":
        return _softmax(scores)
    return _normalized(
        GraphColumns.of(graph, logistic(graph, scores.tensor()), len(scores))
    )


@_export.register(Perceptron)  # on which skl2onnx fails
def _perceptron(
    head: Perceptron, columns: GraphColumns, X: TableLike, method: str
) -> GraphColumns:
    columns.reject_like(head.predict)
    graph, weight = columns.graph, to_dense(head.coef_).T
    scores = graph.add("MatMul", columns.numbers(head), weight)
    scores = graph.add("Add", scores, to_dense(head.intercept_))
    return GraphColumns.of(graph, scores, weight.shape[1])


@_export.register(SVC | NuSVC)
def _kernel_machine(
    head: SVC, columns: GraphColumns, X: TableLike, method: str
) -> GraphColumns:
    """Its "predict", here a class's position, need not follow its scores."""
    columns.reject_like(head.predict)
    head = copy.copy(head)
    head.classes_ = np.arange(len(head.classes_))
    return convert(head, columns, method)


@_export.register(OneVsRestClassifier)
def _one_vs_rest(
    head: OneVsRestClassifier, columns: GraphColumns, X: TableLike, method: str
) -> GraphColumns:
    members = [respond(member, columns, X, method) for member in head.estimators_]
    scores = GraphColumns.side_by_side(
        [each.select([len(each) - 1]) for each in members]
    )
    return _normalized(scores, keep_zeros=True) if method == "predict_proba" else scores


@_export.register(VotingClassifier)
def _voting(
    head: VotingClassifier, columns: GraphColumns, X: TableLike, method: str
) -> GraphColumns:
    if head.voting != "soft":
        refuse(head, 'only voting="soft" has probabilities')
    given = [1] * len(head.estimators) if head.weights is None else head.weights
    weights = [
        w for w, (_, e) in zip(given, head.estimators, strict=True) if e != "drop"
    ]
    return _average([respond(e, columns, X, method) for e in head.estimators_], weights)


@_export.register(BaggingClassifier)
def _bagging(
    head: BaggingClassifier, columns: GraphColumns, X: TableLike, method: str
) -> GraphColumns:
    graph, n_classes, members = columns.graph, len(head.classes_), []
    X = X.tocsr() if sparse.issparse(X) else to_dense(X)
    for member, read in zip(head.estimators_, head.estimators_features_, strict=True):
        given = member, columns.select(read), X[:, read]
        scores = (
            respond(*given, method) if hasattr(member, method) else _predicted(*given)
        )
        if method == "predict_proba":  # a member's sample may lack a class
            spread = graph.add(
                "MatMul", scores.tensor(), np.eye(n_classes)[member.classes_]
            )
            scores = GraphColumns.of(graph, spread, n_classes)
        members.append(scores)
    return _average(members, [1] * len(members))


@_export.register(StackingClassifier)
def _stacking(
    head: StackingClassifier, columns: GraphColumns, X: TableLike, method: str
) -> GraphColumns:
    parts, methods = [], [name for name in head.stack_method_ if name != "drop"]
    for member, name in zip(head.estimators_, methods, strict=True):
        scores = respond(member, columns, X, name)
        parts.append(scores.select([1]) if len(scores) == 2 else scores)
    stacked = GraphColumns.side_by_side(parts + [columns] * head.passthrough)
    return respond(head.final_estimator_, stacked, head.transform(X), method)


def _average(members: list[GraphColumns], weights: list[float]) -> GraphColumns:
    graph = members[0].graph
    terms = [
        graph.add("Mul", member.tensor(), float(weight))
        for member, weight in zip(members, weights, strict=True)
    ]
    mean = graph.add("Div", graph.add("Sum", *terms), float(sum(weights)))
    return GraphColumns.of(graph, mean, len(members[0]))


@_export.register(CalibratedClassifierCV)
def _calibrated(
    head: CalibratedClassifierCV, columns: GraphColumns, X: TableLike, method: str
) -> GraphColumns:
    members = []
    for member in head.calibrated_classifiers_:
        inner = member.estimator
        if len(inner.classes_) != len(head.classes_):
            refuse(head, "one of its folds lacks a class")
        has_margins = hasattr(inner, "decision_function")
        scores = respond(
            inner, columns, X, "decision_function" if has_margins else method
        )
        if head.method == "temperature":
            members.append(
                _with_temperature(scores, member.calibrators[0], has_margins)
            )
        else:
            members.append(_calibrate_each_class(scores, member.calibrators))
    return _average(members, [1] * len(members))


def _with_temperature(
    scores: GraphColumns, calibrator: BaseEstimator, are_margins: bool
) -> GraphColumns:
    graph, logits = scores.graph, scores.tensor()
    if not are_margins:
        logits = graph.add("Log", graph.add("Add", logits, _MIN_PROBABILITY))
    # A single score s stands for the logits -s and s.
    factor = float(calibrator.beta_) * (2 if len(scores) == 1 else 1)
    return _softmax(
        GraphColumns.of(graph, graph.add("Mul", logits, factor), len(scores))
    )


def _calibrate_each_class(scores: GraphColumns, calibrators: list[Any]) -> GraphColumns:
    """Apply sigmoid or isotonic calibrators. Two classes have one, for the second."""
    graph, parts = scores.graph, []
    positions = range(len(scores))[-len(calibrators) :]
    for position, calibrator in zip(positions, calibrators, strict=True):
        x = scores.select([position]).tensor()
        if hasattr(calibrator, "X_thresholds_"):
            points = calibrator.X_thresholds_, calibrator.y_thresholds_
            knots, values = np.array(points, dtype=np.float64)[:, None]
            parts.append(apply_map(PiecewiseLinear(knots, values), graph, x))
        else:
            line = -float(calibrator.a_), -float(calibrator.b_)
            parts.append(logistic(graph, scale_and_shift(graph, x, *line)))
    return _normalized(GraphColumns.of(graph, graph.concatenate(parts), len(parts)))
