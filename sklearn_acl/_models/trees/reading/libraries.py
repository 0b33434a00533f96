"""Read each library's trees, with the way in which it reads a cell."""

import copy
import json
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from scipy import sparse
from sklearn.dummy import DummyClassifier

from ...._data.containers import column_names, column_values
from ...._data.labels import is_missing
from ...._exceptions import UnsupportedError
from ...._translate import call_quietly
from ...._typing import TableLike
from .ensemble import UNKNOWN_LEVEL, Ensemble
from .flatten import (
    Split,
    by_class,
    from_nested,
    from_scikit_learn,
    from_treelite,
    join,
)

_LIGHTGBM_ZERO, _LIGHTGBM_INFINITY = float(np.float32(1e-35)), 1e300
_FLOAT32_INTEGERS = 2**24  # float32 holds every integer up to this one
_UNKNOWN_OBJECTIVE = "its objective is not a known one"


def refuse(model: object, reason: str) -> NoReturn:
    raise UnsupportedError(
        f"Cannot read the trees of {type(model).__name__}: {reason}.",
        "Pass attack=QueryAttack(), which only calls the model.",
        reason,
    )


def read_tree(head: Any, X: TableLike) -> Ensemble:
    if head.n_outputs_ != 1:
        refuse(head, "it does not give one score for each class")
    tree = from_scikit_learn(head.tree_, head.tree_.value[:, 0])
    return Ensemble(*join([tree]), np.float32, np.zeros(head.n_classes_), "identity")


def read_boosting(head: Any, X: TableLike) -> Ensemble:
    steps = head.learning_rate * np.eye(head.n_classes_)[-head.estimators_.shape[1] :]
    trees = [
        from_scikit_learn(tree.tree_, tree.tree_.value[:, 0] * step)
        for stage in head.estimators_
        for tree, step in zip(stage, steps, strict=True)
    ]
    scale = 2.0 if head.loss == "exponential" else 1.0
    ensemble = Ensemble(*join(trees), np.float32, 0 * steps[0], "softmax", scale)
    init = head.init_
    if init != "zero" and (
        type(init) is not DummyClassifier or init.strategy == "stratified"
    ):
        return ensemble.doubted(f"its init, {type(init).__name__}, is not constant")
    row = np.zeros((1, head.n_features_in_))
    whole = by_class(call_quietly(head.decision_function, row)[0])
    return replace(ensemble, base=whole - ensemble.sums(ensemble.encode(row))[0])


def read_histogram(head: Any, X: TableLike) -> Ensemble:
    behind, levels = without_own_coding(head)
    trees, base = from_treelite(_treelite(head).sklearn.import_model(behind))
    ensemble = Ensemble(*join(trees), np.float64, base, "softmax")
    if not levels:
        return ensemble
    order = np.argsort(~head.is_categorical_, kind="stable")  # the coded come first
    known = dict(zip(order.tolist(), levels, strict=False))
    return replace(
        ensemble, columns=order[ensemble.columns], categories=lambda X: known
    )


def without_own_coding(head: Any) -> tuple[Any, list[list[Any]]]:
    """Return histogram boosting that takes codes, and the levels that they stand for.

    treelite cannot undo the model's coding of strings, and scikit-learn has no public
    way to it. This is the only use of its private attribute.
    """
    behind, coding = copy.copy(head), head._preprocessor
    behind._preprocessor = None
    levels = [] if coding is None else coding["encoder"].categories_
    return behind, [[v for v in each.tolist() if not is_missing(v)] for each in levels]


def read_xgboost(head: Any, X: TableLike) -> Ensemble:
    is_native = not hasattr(head, "get_booster")
    booster = head if is_native else head.get_booster()
    if not is_native and hasattr(head, "best_iteration"):  # a Booster uses every tree
        booster = booster[: head.best_iteration + 1]
    saved, treelite = json.loads(booster.save_raw("json")), _treelite(head)
    kind = saved["learner"]["gradient_booster"]
    if kind["name"] == "gblinear":
        refuse(head, "its booster is linear")
    # treelite refuses a model that remembers the names of its categories.
    names = kind.get("gbtree", kind)["model"].pop("cats", {}).get("enc", [])
    try:
        model = treelite.frontend.from_xgboost_json(json.dumps(saved))
    except treelite.TreeliteError as error:
        refuse(head, f"treelite fails on it ({error})")

    def levels(X: TableLike, column: int) -> list[Any]:
        known = _xgboost_categories(names[column]) if names else []
        if hasattr(X, "iloc"):
            # Before 3.1, and where it garbles accents, the codes are the frame's.
            own = X.iloc[:, column].cat.categories.tolist()
            if not (names and (str(known).isascii() or set(own) <= set(known))):
                return own
            if new := set(X.iloc[:, column].dropna().unique()) - set(known):
                refuse(head, f"it was not fitted with the level {new.pop()!r}")
        return known

    missing = np.float32(getattr(head, "missing", None))  # None becomes NaN
    markers = [] if np.isnan(missing) else [float(missing)]
    skips_absent = sparse.issparse(X) and missing != 0
    trees, base = from_treelite(model)
    ensemble = Ensemble(
        *join(trees),
        np.float32,
        base,
        "softmax",
        dtype=np.float32,
        categories=lambda X: {j: levels(X, j) for j in _categorical_columns(X)},
        markers=(*markers, 0.0) if skips_absent else tuple(markers),
        keeps_stored_zeros=skips_absent,
    )
    is_known = is_native or model.get_header_accessor().get_field("postprocessor") in (
        "sigmoid",
        "softmax",
    )
    return ensemble if is_known else ensemble.doubted(_UNKNOWN_OBJECTIVE)


def read_lightgbm(head: Any, X: TableLike) -> Ensemble:
    booster = getattr(head, "booster_", head)
    saved = booster.dump_model()  # up to the best iteration, as `predict` goes
    steps = np.eye(max(saved["num_class"], 2))[-saved["num_tree_per_iteration"] :]
    markers = set()

    def read(step: np.ndarray, node: dict[str, Any]) -> Split | np.ndarray:
        if "leaf_const" in node:
            refuse(head, "its leaves are linear models")
        if "leaf_value" in node:
            return node["leaf_value"] * step
        test = (node["left_child"], node["right_child"]), node["split_feature"]
        limit, missing = node["threshold"], node["missing_type"]
        if node["decision_type"] == "==":
            return Split(*test, False, 0.0, list(map(int, limit.split("||"))))
        if missing == "Zero":
            markers.add(0.0)
        # A split that saw no missing value reads one as 0.
        side = limit >= 0 if missing == "None" else node["default_left"]
        return Split(*test, side, np.inf if limit >= _LIGHTGBM_INFINITY else limit)

    trees = [
        from_nested(tree["tree_structure"], partial(read, steps[i % len(steps)]))
        for i, tree in enumerate(saved["tree_info"])
    ]
    objective, *settings = saved.get("objective", "custom").split()
    scale = float(dict(each.split(":") for each in settings).get("sigmoid", 1))
    nodes, columns = join(trees)
    # It casts an array that holds no floats to float32, which rounds large integers.
    kind = X.dtype.kind if isinstance(X, np.ndarray) else "f"
    limits = np.abs(nodes.threshold[np.isfinite(nodes.threshold)])
    rounds = kind in "iu" and bool((limits >= _FLOAT32_INTEGERS).any())
    known = saved["pandas_categorical"] or []
    ensemble = Ensemble(
        nodes,
        columns,
        np.float32 if rounds or (kind == "O" and booster is head) else np.float64,
        0 * steps[0],
        "sigmoid" if objective == "multiclassova" else "softmax",
        scale * len(steps) / len(trees) if saved["average_output"] else scale,
        categories=lambda X: dict(zip(_categorical_columns(X), known, strict=False)),
        zero=_LIGHTGBM_ZERO,
        markers=tuple(markers),
        markers_in_categories=False,
        needs_integers=rounds,
    )
    if booster is not head and head.get_params().get("pred_early_stop"):
        return ensemble.doubted("it stops predicting early")
    kinds = "binary", "cross_entropy", "multiclass", "multiclassova", "custom"
    return ensemble if objective in kinds else ensemble.doubted(_UNKNOWN_OBJECTIVE)


def read_catboost(head: Any, X: TableLike) -> Ensemble:
    saved, names = _catboost_dump(head), [] if X is None else column_names(X) or []
    numbers, texts = (
        {each["feature_index"]: each for each in saved["features_info"].get(kind, [])}
        for kind in ("float_features", "categorical_features")
    )
    scale, bias = saved["scale_and_bias"]
    place = list(range(len(head.feature_names_)))
    if set(head.feature_names_) <= set(names):  # it finds a frame's columns by name
        place = [names.index(name) for name in head.feature_names_]
    reasons = set()

    def read(node: dict[str, Any]) -> Split | np.ndarray:
        if "value" in node:
            return scale * by_class(node["value"])
        test, children = node["split"], (node["left"], node["right"])
        if test["split_type"] == "FloatFeature":
            feature = numbers[test["float_feature_index"]]
            side = feature["nan_value_treatment"] != "AsTrue"
            column = place[feature["flat_feature_index"]]
            return Split(children, column, side, test["border"])
        if test["split_type"] != "OneHotFeature":
            reasons.add("it splits on statistics of categories or of text")
            return read(children[0])
        feature = texts[test["cat_feature_index"]]
        codes = [feature["values"].index(test["value"])]
        column = place[feature["flat_feature_index"]]
        return Split(children[::-1], column, False, 0.0, codes)

    roots = saved.get("trees") or map(_nest, saved["oblivious_trees"])
    nodes, columns = join([from_nested(root, read) for root in roots])
    hashes = {
        place[feature["flat_feature_index"]]: feature["values"]
        for feature in texts.values()
        if "values" in feature
    }
    is_one_vs_all = head.get_all_params().get("loss_function") == "MultiClassOneVsAll"
    return Ensemble(
        nodes,
        columns,
        np.float32,
        by_class(bias),
        "sigmoid" if is_one_vs_all else "softmax",
        categories=partial(_catboost_categories, hashes, {}),
    ).doubted(*reasons)


def _treelite(head: object) -> ModuleType:
    try:
        import treelite
    except ImportError as error:
        raise UnsupportedError(
            f"Attacking or certifying {type(head).__name__} exactly needs treelite.",
            'Run pip install "sklearn-acl[trees]", or pass attack=QueryAttack().',
        ) from error
    return treelite


def _categorical_columns(X: TableLike) -> list[int]:
    dtypes = enumerate(getattr(X, "dtypes", ()))
    return [j for j, kind in dtypes if str(kind).lower().startswith(("categ", "enum"))]


def _xgboost_categories(saved: dict[str, list[int]]) -> list[Any]:
    if "offsets" not in saved:
        return saved["values"]
    text = bytes(value % 256 for value in saved["values"])
    return [text[a:b].decode(errors="replace") for a, b in pairwise(saved["offsets"])]


def _catboost_dump(model: Any, **options: Any) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json", **options)
        return json.loads(path.read_bytes())


def _nest(tree: dict[str, Any]) -> dict[str, Any]:
    """Spell out an oblivious tree, in which each split gives a bit of the leaf."""
    splits = tree["splits"] or []
    values = np.reshape(tree["leaf_values"], (2 ** len(splits), -1))
    level: list[dict[str, Any]] = [{"value": value} for value in values]
    for split in splits:
        pairs = zip(level[::2], level[1::2], strict=True)
        level = [{"split": split, "left": a, "right": b} for a, b in pairs]
    return level[0]


def _catboost_categories(
    wanted: dict[int, list[int]], hashes: dict[str, int], X: TableLike
) -> dict[int, list[Any]]:
    """Find, among the levels of `X`, those with the hashes that each column tests.

    A model keeps no names, but any model's dump gives the hashes of a pool's levels.
    `hashes` remembers them.
    """
    from catboost import CatBoostClassifier, Pool

    found = {
        column: {
            str(int(level) if isinstance(level, float) else level): level
            for level in set(column_values(X, column)[0].tolist())
        }
        for column in wanted
    }
    if new := set().union(*found.values()) - hashes.keys():
        tiny = CatBoostClassifier(1, silent=True, allow_writing_files=False)
        tiny.fit([["a"], ["b"]], [0, 1], cat_features=[0])
        saved = _catboost_dump(tiny, pool=Pool([[v] for v in new], cat_features=[0]))
        for each in saved["features_info"]["cat_features_hash"]:
            hashes[each["value"]] = each["hash"]
    by_hash = {j: {hashes[v]: found[j][v] for v in found[j]} for j in found}
    return {
        column: [by_hash[column].get(each % 2**32, UNKNOWN_LEVEL) for each in tested]
        for column, tested in wanted.items()
    }
