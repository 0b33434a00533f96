"""Read fitted trees through treelite, and add what it leaves to each library."""

import copy
import json
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from ...._data.labels import is_missing
from ...._exceptions import UnsupportedError
from ...._translate.dispatch import call_quietly, overridden
from ...._typing import TableLike
from .ensemble import CATEGORY_BITS, Ensemble, Nodes

# The codes that treelite's format uses.
_CATEGORICAL_NODE, _LESS_THAN = 2, 2
_LINKS = {
    "identity_multiclass": "identity",
    "sigmoid": "softmax",  # of the sums 0 and the margin
    "softmax": "softmax",
    "multiclass_ova": "sigmoid",
}
_LIGHTGBM_ZERO = float(np.float32(1e-35))
# A method with one of these in its name may take part in a prediction.
_PREDICTING = ("predict", "decision", "preprocess", "iteration", "get_booster")


def is_tree_model(head: BaseEstimator) -> bool:
    return _known_class(head) is not None


def read_ensemble(head: BaseEstimator, is_sparse: bool = False) -> Ensemble:
    """Read a fitted classifier, whose input will be sparse or not."""
    name = type(head).__name__
    if (known := _known_class(head)) is None:
        raise _unreadable(head, "it is not a known kind of tree model")
    try:
        import treelite
    except ImportError as error:
        raise UnsupportedError(
            f"Attacking or certifying {name} exactly needs treelite.",
            'Run pip install "sklearn-acl[trees]", or pass attack=QueryAttack().',
        ) from error
    try:
        ensemble = _READERS[_key(known)](head, treelite)
    except treelite.TreeliteError as error:
        raise _unreadable(head, f"treelite fails on it ({error})") from error
    if is_sparse and known.__name__ == "XGBClassifier":  # absent cells are missing
        ensemble = replace(ensemble, markers=(*ensemble.markers, 0.0))
    return _unproven(ensemble, *_overrides(head, known))


def thresholds(head: BaseEstimator) -> np.ndarray:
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


def _key(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def _known_class(head: BaseEstimator) -> type | None:
    """Go by name, since XGBoost and LightGBM need not be installed."""
    return next((kind for kind in type(head).__mro__ if _key(kind) in _READERS), None)


def _overrides(head: BaseEstimator, known: type) -> list[str]:
    methods = [name for name in dir(known) if any(w in name for w in _PREDICTING)]
    # scikit-learn gives every subclass its own set_predict_request and the like.
    methods = [name for name in methods if not name.endswith("_request")]
    return [
        f"{type(head).__name__} overrides {name}"
        for name in overridden(head, known, *methods)
    ]


def _unproven(ensemble: Ensemble, *reasons: str) -> Ensemble:
    return replace(ensemble, unproven=(*ensemble.unproven, *dict.fromkeys(reasons)))


def _unreadable(head: BaseEstimator, reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"Cannot read the trees of {type(head).__name__}: {reason}.",
        "Pass attack=QueryAttack(), which only calls the model.",
    )


def _tree(head: BaseEstimator, treelite: ModuleType) -> Ensemble:
    forest = RandomForestClassifier(n_estimators=1)
    forest.estimators_ = [head]
    for name in ("n_features_in_", "n_outputs_", "n_classes_"):
        setattr(forest, name, getattr(head, name))
    return _convert(head, treelite.sklearn.import_model(forest), np.float32)


def _forest(head: BaseEstimator, treelite: ModuleType) -> Ensemble:
    forest = copy.copy(head)
    forest.n_estimators = len(head.estimators_)
    ensemble = _convert(head, treelite.sklearn.import_model(forest), np.float32)
    changed = (_overrides(tree, DecisionTreeClassifier) for tree in head.estimators_)
    return _unproven(ensemble, *next(filter(None, changed), []))


def _gradient_boosting(head: BaseEstimator, treelite: ModuleType) -> Ensemble:
    trees = copy.copy(head)
    trees.init_ = "zero"
    trees.n_estimators = len(head.estimators_)  # fewer, if it stopped early
    ensemble = _convert(head, treelite.sklearn.import_model(trees), np.float32)
    ensemble = replace(ensemble, scale=2.0 if head.loss == "exponential" else 1.0)
    init = head.init_
    if init != "zero" and (
        type(init) is not DummyClassifier or init.strategy == "stratified"
    ):
        return _unproven(ensemble, f"its init, {type(init).__name__}, is not constant")
    row = np.zeros((1, head.n_features_in_))
    whole, part = (call_quietly(m.decision_function, row) for m in (head, trees))
    return replace(ensemble, base=_by_class((whole - part).ravel()))


def _hist_gradient_boosting(head: BaseEstimator, treelite: ModuleType) -> Ensemble:
    # treelite cannot undo the model's own coding of strings, so it reads the trees
    # behind that coding, which puts the categorical columns first.
    trees, coding = copy.copy(head), head._preprocessor
    trees._preprocessor = None
    ensemble = _convert(head, treelite.sklearn.import_model(trees), np.float64)
    if coding is None:
        return ensemble
    order = np.argsort(~head.is_categorical_, kind="stable")
    known = {
        int(column): [level for level in levels.tolist() if not is_missing(level)]
        for column, levels in zip(order, coding["encoder"].categories_, strict=False)
    }
    return replace(
        ensemble, columns=order[ensemble.columns], categories=lambda X: known
    )


def _xgboost(head: BaseEstimator, treelite: ModuleType) -> Ensemble:
    if head.booster == "gblinear":
        raise _unreadable(head, "its booster is linear")
    booster = head.get_booster()
    if hasattr(head, "best_iteration"):
        booster = booster[: head.best_iteration + 1]
    saved = json.loads(booster.save_raw("json"))
    trees = saved["learner"]["gradient_booster"]
    # treelite refuses a model that remembers the names of its categories.
    names = trees.get("gbtree", trees)["model"].pop("cats", {}).get("enc", [])
    model = treelite.frontend.from_xgboost_json(json.dumps(saved))

    def levels(X: TableLike, column: int) -> list[Any]:
        known = _xgboost_categories(names[column]) if names else []
        if not hasattr(X, "iloc"):
            return known
        # Before 3.1, and where it garbles accented names, the codes are the frame's.
        own = X.iloc[:, column].cat.categories.tolist()
        return known if set(own) <= set(known) else own

    missing = np.nan if head.missing is None else float(np.float32(head.missing))
    return replace(
        _convert(head, model, np.float32),
        dtype=np.float32,
        categories=lambda X: {j: levels(X, j) for j in _categorical_columns(X)},
        markers=() if np.isnan(missing) else (missing,),
    )


def _xgboost_categories(saved: dict[str, list[int]]) -> list[Any]:
    if "offsets" not in saved:
        return saved["values"]
    text = bytes(value % 256 for value in saved["values"])
    return [text[a:b].decode(errors="replace") for a, b in pairwise(saved["offsets"])]


def _lightgbm(head: BaseEstimator, treelite: ModuleType) -> Ensemble:
    booster = head.booster_
    saved = booster.model_to_string()  # up to the best iteration, as `predict` goes
    if "\nis_linear=1" in saved:
        raise _unreadable(head, "its leaves are linear models")

    markers = (0.0,) if "[zero_as_missing: 1]" in saved else ()
    model = treelite.frontend.from_lightgbm(
        type(booster)(model_str=_with_missing_as_nan(saved)) if markers else booster
    )
    known = booster.pandas_categorical or []
    ensemble = replace(
        _convert(head, model, np.float64),
        categories=lambda X: dict(zip(_categorical_columns(X), known, strict=False)),
        zero=_LIGHTGBM_ZERO,
        markers=markers,
        markers_in_categories=False,
    )
    if head.get_params().get("pred_early_stop"):
        return _unproven(ensemble, "it stops predicting early")
    return ensemble


def _with_missing_as_nan(saved: str) -> str:
    """Make the splits that expect zeros expect NaN, so treelite keeps their side."""

    def recode(line: re.Match[str]) -> str:
        return re.sub(r"\b[46]\b", lambda kind: str(int(kind[0]) + 4), line[0])

    saved = re.sub(r"\ntree_sizes=.*", "", saved)
    return re.sub(r"\ndecision_type=.*", recode, saved)


def _categorical_columns(X: TableLike) -> list[int]:
    dtypes = enumerate(getattr(X, "dtypes", ()))
    return [j for j, kind in dtypes if str(kind).lower().startswith(("categ", "enum"))]


def _convert(
    head: BaseEstimator, model: Any, input_dtype: type[np.floating]
) -> Ensemble:
    """Flatten the treelite model of a classifier."""
    header = model.get_header_accessor().get_field
    base = _by_class(header("base_scores")[: header("num_class")[0]])
    if len(base) != len(head.classes_) or getattr(head, "n_outputs_", 1) != 1:
        raise _unreadable(head, "it does not give one score for each class")
    nodes = _flatten(model, len(base))
    columns, features = np.unique(np.append(-1, nodes.feature), return_inverse=True)
    columns, nodes = columns[1:], replace(nodes, feature=features[1:] - 1)

    scale, output = float(header("sigmoid_alpha")[0]), header("postprocessor")
    if header("average_tree_output")[0]:
        scale /= np.count_nonzero(header("class_id") == header("class_id")[0])
    link: Any = _LINKS.get(output, "softmax")
    is_known = output in _LINKS and (link != "sigmoid" or len(base) > 2)
    unproven = () if is_known else ("its objective is not a known one",)
    return Ensemble(nodes, columns, input_dtype, base, link, scale, unproven=unproven)


def _by_class(scores: np.ndarray) -> np.ndarray:
    """A lone margin is the second of two sums."""
    return np.append(0.0, scores) if len(scores) == 1 else scores.astype(np.float64)


def _flatten(model: Any, n_classes: int) -> Nodes:
    header = model.get_header_accessor().get_field
    classes = header("class_id") + (header("num_class")[0] == 1)
    parts, roots = [], [0]
    for tree, index in enumerate(classes):
        field = model.get_tree_accessor(tree).get_field
        parts.append(_read_tree(field, roots[-1], index, n_classes))
        roots.append(roots[-1] + len(parts[-1][0]))
    return Nodes(np.array(roots[:-1]), *map(np.concatenate, zip(*parts, strict=True)))


def _read_tree(
    field: Callable[[str], np.ndarray], root: int, index: int, n_classes: int
) -> tuple[np.ndarray, ...]:
    """Return the fields of `Nodes` for one tree, which serves the class `index`."""
    is_leaf = field("cleft") < 0
    children = np.column_stack([field("cleft"), field("cright")]).astype(np.int64)
    children = np.where(is_leaf[:, None], -1, children + root)
    threshold = field("threshold").astype(np.float64)
    is_strict = field("cmp") == _LESS_THAN
    threshold[is_strict] = np.nextafter(threshold[is_strict], -np.inf)

    is_categorical = field("node_type") == _CATEGORICAL_NODE
    lists_right = is_categorical & (field("category_list_right_child") > 0)
    children[lists_right] = children[lists_right, ::-1]
    listed = [np.zeros(0, dtype=np.int64)]
    for node in np.flatnonzero(is_categorical):
        span = slice(*(field(f"category_list_{end}")[node] for end in ("begin", "end")))
        listed.append(((root + node) << CATEGORY_BITS) + field("category_list")[span])

    values = np.zeros((len(is_leaf), n_classes))
    if len(field("leaf_vector")):
        starts = field("leaf_vector_begin")[is_leaf].astype(np.int64)
        values[is_leaf] = field("leaf_vector")[starts[:, None] + np.arange(n_classes)]
    else:
        values[is_leaf, index] = field("leaf_value")[is_leaf]
    return (
        children,
        np.where(is_leaf, -1, field("split_index")),
        threshold,
        (field("default_left") > 0) ^ lists_right,
        is_categorical,
        np.sort(np.concatenate(listed)),
        values,
    )


_READERS: dict[str, Callable[[Any, ModuleType], Ensemble]] = {
    "sklearn.DecisionTreeClassifier": _tree,
    "sklearn.RandomForestClassifier": _forest,
    "sklearn.ExtraTreesClassifier": _forest,
    "sklearn.GradientBoostingClassifier": _gradient_boosting,
    "sklearn.HistGradientBoostingClassifier": _hist_gradient_boosting,
    "xgboost.XGBClassifier": _xgboost,
    "lightgbm.LGBMClassifier": _lightgbm,
}
