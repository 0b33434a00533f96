"""Choose the reader for a fitted classifier, and read ensembles of other models."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...._exceptions import UnsupportedError
from ...._translate import steps_of, why_untrusted, why_wrappers_untrusted
from ...._typing import TableLike
from . import libraries
from .booster import BoosterClassifier, classes_by_name
from .ensemble import Ensemble, Nodes
from .flatten import join


def is_tree_model(head: Any) -> bool:
    """Whether a classifier is trees, or a known ensemble that adds trees up."""
    reader = _reader(head)[0]
    if reader not in (_adaboost, _mean):
        return reader is not None
    members = [steps_of(member) for member in head.estimators_]
    known = [libraries.read_tree]
    if reader is _mean:
        known += [_mean, _adaboost, libraries.read_boosting, libraries.read_histogram]
    return all(
        len(steps) == 1 and _reader(steps[0])[0] in known and is_tree_model(steps[0])
        for steps in members
    )


def read_ensemble(head: Any, X: TableLike = None) -> Ensemble:
    """Read a fitted classifier, whose input will be of the same kind as `X`."""
    reader, model, known = _reader(head)
    if reader is None or not is_tree_model(head):
        libraries.refuse(model, "it is not a known kind of tree model")
    ensemble = reader(model, X)
    if len(ensemble.base) != len(head.classes_):
        libraries.refuse(model, "it does not give one score for each class")
    return ensemble.doubted(*why_untrusted(model, known))


def thresholds(head: Any) -> np.ndarray:
    """Return the thresholds of trees on one number, between which they are constant."""
    ensemble = read_ensemble(head)
    nodes, reasons = ensemble.nodes, list(ensemble.unproven)
    if ensemble.markers or nodes.is_categorical.any():
        reasons.append("it reads some numbers as categories or as missing")
    if reasons:
        raise UnsupportedError(
            f"Cannot certify {type(head).__name__}: {'; '.join(reasons)}.",
            "Use the library's own classifier, with numeric splits.",
        )
    found = np.unique(nodes.threshold[nodes.feature >= 0])
    return found[np.isfinite(found)]


def _reader(head: Any) -> tuple[Callable[..., Ensemble] | None, Any, type]:
    """Return the reader, the library's own model, and the class that it is read as."""
    model = head.model if isinstance(head, BoosterClassifier) else head
    for name, kind in classes_by_name(model).items():
        if name in _READERS:
            return _READERS[name], model, kind
    return None, model, object


def _adaboost(head: Any, X: TableLike) -> Ensemble:
    """SAMME: each tree votes for one class, with its weight."""
    members, n_classes = _members(head), len(head.classes_)
    weights = head.estimator_weights_ / head.estimator_weights_.sum()
    eye = np.eye(n_classes)
    votes = eye - (1 - eye) / (n_classes - 1) if n_classes > 2 else [[0, -2], [0, 2]]
    trees = []
    for (tree, member), weight in zip(members, weights, strict=False):
        chosen = np.take(votes, tree.values.argmax(axis=1), axis=0)
        is_leaf = member.nodes.feature[:, None] < 0
        trees.append(replace(tree, values=weight * chosen * is_leaf))
    base, scale = np.zeros(n_classes), 1 / (n_classes - 1)
    ensemble = Ensemble(*join(trees), np.float32, base, "softmax", scale)
    return ensemble.doubted(*(why for _, each in members for why in each.unproven))


def _mean(head: Any, X: TableLike) -> Ensemble:
    """A forest, or bagging: the mean of the members' probabilities."""
    trees, members = zip(*_members(head), strict=True)
    first, count = members[0], len(members)
    reasons = [why for member in members for why in member.unproven]
    if any(each.members or each.nodes.is_categorical.any() for each in members):
        libraries.refuse(head, "its members code categories, or average others")
    nodes, columns = join(trees)
    if first.link == "identity":
        base, scale = np.zeros(len(head.classes_)), first.scale / count
        mean = Ensemble(nodes, columns, first.input_dtype, base, "identity", scale)
        return mean.doubted(*reasons)

    # Its decision_function is the mean of the members' sums, but predict is not.
    if any(len(member.base) != len(head.classes_) for member in members):
        libraries.refuse(head, "one of its members lacks a class")
    bases = np.array([member.base for member in members])
    mean = replace(
        first,
        nodes=replace(nodes, values=nodes.values / count),
        columns=columns,
        base=bases.mean(axis=0),
    )
    if len(first.base) > 2:
        return mean.doubted("it averages the probabilities of three classes or more")
    owners = np.eye(count).repeat([len(tree.feature) for tree in trees], axis=0)
    nodes = replace(nodes, values=owners * nodes.values[:, 1:])
    each = replace(mean, nodes=nodes, base=bases[:, 1], link="sigmoid")
    return replace(mean, members=each).doubted(*reasons)


def _members(head: Any) -> list[tuple[Nodes, Ensemble]]:
    """Read each member, and give its trees the whole's columns and classes."""
    found, every = [], [np.arange(head.n_features_in_)] * len(head.estimators_)
    if getattr(head, "n_outputs_", 1) != 1:
        libraries.refuse(head, "it does not give one score for each class")
    for wrapped, columns in zip(
        head.estimators_, getattr(head, "estimators_features_", every), strict=True
    ):
        (step,) = steps_of(wrapped)
        member = read_ensemble(step).doubted(*why_wrappers_untrusted(wrapped))
        nodes, eye = member.nodes, np.eye(len(head.classes_))
        if len(step.classes_) < len(eye):  # a sample lacked some
            is_numbered = hasattr(head, "estimators_features_")
            classes = np.arange(len(eye)) if is_numbered else head.classes_
            eye = eye[np.isin(classes, step.classes_)]
        feature = np.append(columns[member.columns], -1)[nodes.feature]
        found.append(
            (replace(nodes, feature=feature, values=nodes.values @ eye), member)
        )
    return found


_READERS: dict[str, Callable[[Any, TableLike], Ensemble]] = {
    "sklearn.DecisionTreeClassifier": libraries.read_tree,
    "sklearn.GradientBoostingClassifier": libraries.read_boosting,
    "sklearn.HistGradientBoostingClassifier": libraries.read_histogram,
    "sklearn.RandomForestClassifier": _mean,
    "sklearn.ExtraTreesClassifier": _mean,
    "sklearn.BaggingClassifier": _mean,
    "sklearn.AdaBoostClassifier": _adaboost,
    "imblearn.BalancedRandomForestClassifier": _mean,
    "imblearn.BalancedBaggingClassifier": _mean,
    "imblearn.EasyEnsembleClassifier": _mean,
    "imblearn.RUSBoostClassifier": _adaboost,
    "xgboost.Booster": libraries.read_xgboost,
    "xgboost.XGBClassifier": libraries.read_xgboost,
    "xgboost.XGBRFClassifier": libraries.read_xgboost,
    "lightgbm.Booster": libraries.read_lightgbm,
    "lightgbm.LGBMClassifier": libraries.read_lightgbm,
    "catboost.CatBoostClassifier": libraries.read_catboost,
}
