"""Export a classifier's scores. A head that is not handled here goes to skl2onnx."""

import copy
from functools import singledispatch
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import VotingClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, NuSVC

from ..._data.containers import take_rows
from ..._models.trees.reading import is_tree_model
from ..._translate import PiecewiseLinear, overridden
from ..._typing import TableLike
from .columns import Columns, refuse
from .converted import convert
from .maps import apply_map, logistic, scale_and_shift
from .steps import checked_steps, transform
from .trees import tree_scores

# What scikit-learn's temperature scaling adds to a probability before its logarithm.
_MIN_PROBABILITY = 1e-12


def respond(
    classifier: BaseEstimator, columns: Columns, X: TableLike, method: str
) -> Columns:
    """Export "predict_proba" or "decision_function" of a classifier or Pipeline.

    `X` holds sample rows of the `columns`, in the container that the classifier is
    given. As in scikit-learn, two classes have a single decision score.
    """
    *front, head = checked_steps(classifier)
    X = take_rows(X)  # a step with copy=False writes to its input
    for step in front:
        columns, X = transform(step, columns), step.transform(X)
    known = next(kind for kind in type(head).__mro__ if kind in _export.registry)
    if known is not object and (changed := overridden(head, known, "predict", method)):
        refuse(head, f"it overrides {', '.join(changed)}")
    return _export(head, columns, X, method)


def _softmax(scores: Columns) -> Columns:
    """Return the probabilities of decision scores."""
    graph = scores.graph
    if len(scores) == 1:
        return _normalized(Columns.of(graph, logistic(graph, scores.tensor()), 1))
    return Columns.of(graph, graph.add("Softmax", scores.tensor()), len(scores))


def _normalized(probabilities: Columns) -> Columns:
    """Make each class's own probability sum to 1. A single one is the second's."""
    graph, x, width = probabilities.graph, probabilities.tensor(), len(probabilities)
    if width == 1:
        return Columns.of(graph, graph.concatenate([graph.add("Sub", 1.0, x), x]), 2)
    total = graph.add("ReduceSum", x, [1])
    is_zero, shares = graph.add("Equal", total, 0.0), graph.add("Div", x, total)
    return Columns.of(graph, graph.add("Where", is_zero, 1 / width, shares), width)


@singledispatch
def _export(
    head: BaseEstimator, columns: Columns, X: TableLike, method: str
) -> Columns:
    if is_tree_model(head):
        return tree_scores(head, columns, X, method)
    return convert(head, columns, method)


@_export.register(LinearDiscriminantAnalysis)
def _lda(
    head: LinearDiscriminantAnalysis, columns: Columns, X: TableLike, method: str
) -> Columns:
    # With two classes, skl2onnx's probabilities are those of twice the score.
    scores = convert(head, columns, "decision_function")
    return _softmax(scores) if method == "predict_proba" else scores


@_export.register(SVC | NuSVC)
def _kernel_machine(head: SVC, columns: Columns, X: TableLike, method: str) -> Columns:
    """Its "predict", here a class's position, need not follow its scores."""
    head = copy.copy(head)
    head.classes_ = np.arange(len(head.classes_))
    return convert(head, columns, method)


@_export.register(OneVsRestClassifier)
def _one_vs_rest(
    head: OneVsRestClassifier, columns: Columns, X: TableLike, method: str
) -> Columns:
    members = [respond(member, columns, X, method) for member in head.estimators_]
    scores = Columns.side_by_side([each.select([len(each) - 1]) for each in members])
    return _normalized(scores) if method == "predict_proba" else scores


@_export.register(VotingClassifier)
def _voting(
    head: VotingClassifier, columns: Columns, X: TableLike, method: str
) -> Columns:
    if head.voting != "soft":
        refuse(head, 'only voting="soft" has probabilities')
    given = [1] * len(head.estimators) if head.weights is None else head.weights
    weights = [
        w for w, (_, e) in zip(given, head.estimators, strict=True) if e != "drop"
    ]
    return _average([respond(e, columns, X, method) for e in head.estimators_], weights)


def _average(members: list[Columns], weights: list[float]) -> Columns:
    graph = members[0].graph
    terms = [
        graph.add("Mul", member.tensor(), float(weight))
        for member, weight in zip(members, weights, strict=True)
    ]
    mean = graph.add("Div", graph.add("Sum", *terms), float(sum(weights)))
    return Columns.of(graph, mean, len(members[0]))


@_export.register(CalibratedClassifierCV)
def _calibrated(
    head: CalibratedClassifierCV, columns: Columns, X: TableLike, method: str
) -> Columns:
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
    scores: Columns, calibrator: BaseEstimator, are_margins: bool
) -> Columns:
    graph, logits = scores.graph, scores.tensor()
    if not are_margins:
        logits = graph.add("Log", graph.add("Add", logits, _MIN_PROBABILITY))
    # A single score s stands for the logits -s and s.
    factor = float(calibrator.beta_) * (2 if len(scores) == 1 else 1)
    return _softmax(Columns.of(graph, graph.add("Mul", logits, factor), len(scores)))


def _calibrate_each_class(scores: Columns, calibrators: list[Any]) -> Columns:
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
    return _normalized(Columns.of(graph, graph.concatenate(parts), len(parts)))
