"""onnxruntime gives the estimator's own answers, on rows that the export never saw."""

import sys
import warnings
from datetime import date
from functools import partial

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
import skl2onnx
from catboost import CatBoostClassifier
from imblearn.ensemble import BalancedBaggingClassifier
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier
from onnxruntime import InferenceSession
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Perceptron, Ridge, SGDClassifier
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    LabeledOnly,
    ThreatModel,
    TrainingRecorder,
    UnsupportedError,
    to_onnx,
)

from ..helpers import (
    blobs,
    fit_briefly,
    orders,
    orders_preprocessor,
    skip_in_sklearn_1_6,
    small_encoder,
    small_mlp,
)

X, y = blobs(150)
WIDER = 2 * blobs(150, seed=1)[0]
ORDERS, FRAUD = orders()
NEW_ORDERS = orders(seed=1)[0]
NEW_ORDERS.iloc[::7, 3] = "never seen"
DTYPES = {"double": "f8", "float": "f4", "int64": "i8", "bool": "?", "string": object}


def run(exported, rows):
    """Feed rows as a user would: each column as it is, in its input's type."""
    session, feeds = InferenceSession(exported.SerializeToString()), {}
    for position, spec in enumerate(session.get_inputs()):
        dtype = DTYPES[spec.type.removeprefix("tensor(").removesuffix(")")]
        if isinstance(rows, pd.DataFrame):
            column = rows.iloc[:, position]
            cells = column.astype(dtype).to_numpy()[:, None]
        elif isinstance(rows, pl.DataFrame):
            cells = rows[:, position].to_numpy().astype(dtype)[:, None]
        else:
            cells = rows.toarray() if sparse.issparse(rows) else rows
        feeds[spec.name] = cells
    return session.run(None, feeds)


def assert_agrees(model, sample, rows, atol=1e-6):
    exported = to_onnx(model, sample)
    onnx.checker.check_model(exported, full_check=True)
    labels, scores = run(exported, rows)
    respond = getattr(model, "predict_proba", None) or model.decision_function
    expected = respond(rows).reshape(len(labels), -1)
    np.testing.assert_allclose(scores, expected, rtol=0, atol=atol)
    np.testing.assert_array_equal(labels, model.predict(rows))
    return exported


def logistic(*steps):
    return make_pipeline(*steps, LogisticRegression(max_iter=1000))


@pytest.mark.filterwarnings("ignore:.*collapsed")
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"backbone": "linear"},
        {"loss": "nt_xent"},
        {"loss": "hinge", "fit_intercept": False},
        {"threat": ThreatModel(norm=2)},
    ],
    ids=str,
)
def test_every_kind_of_encoder(params):
    assert_agrees(logistic(small_encoder(max_iter=2, **params)).fit(X, y), X, WIDER)


def test_the_default_encoder_with_its_preprocessor_and_a_tuned_threshold():
    encoder = AdversarialContrastiveEncoder(
        preprocessor=orders_preprocessor(), max_iter=2, random_state=0
    )
    steps = TrainingRecorder(), encoder, LabeledOnly(LogisticRegression())
    frozen = FrozenEstimator(make_pipeline(*steps).fit(ORDERS, FRAUD))
    model = TunedThresholdClassifierCV(frozen, cv="prefit", refit=False)
    exported = assert_agrees(model.fit(ORDERS, FRAUD), ORDERS, NEW_ORDERS)
    inputs = InferenceSession(exported.SerializeToString()).get_inputs()
    assert [(spec.name, spec.type, spec.shape) for spec in inputs] == [
        (name, f"tensor({kind})", ["n", 1])
        for name, kind in zip(
            ORDERS,
            ["double", "int64", "double", "string", "string", "bool"],
            strict=True,
        )
    ]
    assert [output.name for output in exported.graph.output] == [
        "label",
        "probabilities",
    ]


@pytest.mark.parametrize(
    "steps",
    [
        [small_encoder(max_iter=2), LogisticRegression()],
        [pre.StandardScaler(), PCA(3), LogisticRegression()],
        [HistGradientBoostingClassifier(max_iter=5)],
        [RandomForestClassifier(5, random_state=0)],
    ],
    ids=lambda steps: type(steps[0]).__name__,
)
def test_columns_of_large_magnitude_keep_their_digits(steps):
    def shift(rows):
        return rows * [100, 1e-9, 1e6, 1] + [1.7e9, 0, 1.7e15, 0]

    assert_agrees(make_pipeline(*steps).fit(shift(X), y), shift(X), shift(WIDER))


def with_missing(rows):
    return np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)


CELL_BY_CELL = [
    pre.StandardScaler(),
    pre.RobustScaler(),
    pre.MinMaxScaler(clip=True),
    *([pre.MaxAbsScaler(clip=True)] if hasattr(pre.MaxAbsScaler(), "clip") else []),
    *map(pre.FunctionTransformer, (np.log1p, np.sqrt, np.expm1)),
    pre.FunctionTransformer(np.clip, kw_args={"a_min": None, "a_max": 2}),
    pre.PowerTransformer(),
    pre.QuantileTransformer(n_quantiles=50),
    pre.QuantileTransformer(n_quantiles=50, output_distribution="normal"),
]


@pytest.mark.parametrize("step", CELL_BY_CELL, ids=lambda step: type(step).__name__)
def test_a_map_of_each_cell_keeps_ties_and_missing_values(step):
    rows, new = (with_missing(rows.round(1).clip(min=0)) for rows in (X, WIDER))
    model = logistic(step, SimpleImputer(add_indicator=True)).fit(rows, y)
    assert_agrees(model, rows[:20], new)


@pytest.mark.parametrize(
    "step",
    [
        *(pre.Normalizer(norm) for norm in ("l1", "l2", "max")),
        pre.PowerTransformer(),
        pre.PolynomialFeatures(),
        SelectKBest(k=2),
        *map(pre.FunctionTransformer, (np.cbrt, np.arcsinh, np.tanh)),
        make_pipeline(pre.FunctionTransformer(np.exp), pre.PowerTransformer("box-cox")),
        make_pipeline(
            pre.FunctionTransformer(np.exp), pre.FunctionTransformer(np.log10)
        ),
        make_pipeline(pre.MinMaxScaler(clip=True), TfidfTransformer(sublinear_tf=True)),
        pre.KBinsDiscretizer(encode="ordinal", strategy="uniform"),
        pre.KBinsDiscretizer([2, 3, 4, 5], strategy="uniform"),
        pre.Binarizer(threshold=1.0),
        FeatureUnion(
            [("a", PCA(2)), ("b", "passthrough")], transformer_weights={"a": 3}
        ),
        ColumnTransformer(
            [("a", PCA(1), [3, 0]), ("b", "drop", [1]), ("c", PCA(), [])],
            remainder="passthrough",
            transformer_weights={"a": 2},
        ),
    ],
    ids=lambda step: type(step).__name__,
)
def test_numeric_steps(step):
    assert_agrees(logistic(step).fit(X, y), X, WIDER, atol=1e-5)


def categories_table(seed):
    rng = np.random.default_rng(seed)

    def draw(*levels):
        shares = np.arange(len(levels), 0, -1) ** 2
        picks = rng.choice(len(levels), 150, p=shares / shares.sum())
        return pd.Series(np.array(levels, dtype=object)[picks], dtype=object)

    return pd.DataFrame(
        {
            "label": draw("é", "b c", np.nan, "None", "rare"),
            "1st/$": draw("x", None, "y", ""),
            "probabilities": draw("x", "y", np.nan, "?").astype("category"),
            "a b": draw(7, 3, np.nan, 5).astype(float),
            "a_b": draw(10, -2, 2**40).astype(int).astype("category"),
            "cut": pd.cut(rng.random(150), [0, 0.3, 1]),
            "X": draw(True, False).astype(bool),
        }
    )


IGNORING = partial(pre.OneHotEncoder, handle_unknown="ignore")


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    "steps",
    [
        [IGNORING()],
        [IGNORING(drop="if_binary", sparse_output=False)],
        [
            pre.OneHotEncoder(
                min_frequency=25, drop="first", handle_unknown="infrequent_if_exist"
            )
        ],
        [
            pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
            SimpleImputer(),
        ],
        [pre.TargetEncoder()],
    ],
    ids=["one-hot", "binary", "infrequent", "ordinal", "target"],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_categories_of_any_type_may_be_missing_or_new(steps, n_classes):
    rows, new = categories_table(0), categories_table(1)
    new.iloc[::5, 0], new.iloc[::6, 3] = "new", 4
    model = logistic(*steps).fit(rows, np.arange(150) % n_classes)
    assert_agrees(model, rows, new)


@pytest.mark.parametrize(
    "params",
    [
        {"strategy": "most_frequent", "add_indicator": True},
        {"strategy": "constant"},
        {"strategy": "most_frequent", "missing_values": "?"},
    ],
    ids=str,
)
def test_missing_strings_are_imputed(params):
    rows, new = (categories_table(seed).iloc[:, [0, 2]] for seed in (0, 1))
    if "missing_values" in params:
        rows, new = (table.astype(object).fillna("z") for table in (rows, new))
    assert_agrees(logistic(SimpleImputer(**params), IGNORING()).fit(rows, y), rows, new)


def test_every_spelling_of_a_missing_string_works_though_the_sample_has_none():
    model = logistic(orders_preprocessor()).fit(ORDERS, FRAUD)
    exported = to_onnx(model, ORDERS.dropna().head(1))
    rows = ORDERS[ORDERS["channel"].isna()]
    for spelling in ("", "nan", "None", "<NA>"):
        found = run(exported, rows.assign(channel=spelling))[1]
        np.testing.assert_allclose(found, model.predict_proba(rows))


def test_a_category_that_the_encoder_rejects_is_an_error_in_onnxruntime_too():
    rows = ORDERS[["country"]]
    exported = to_onnx(logistic(pre.OneHotEncoder()).fit(rows, FRAUD), rows)
    with pytest.raises(Exception, match="unknown category in column 'country'"):
        run(exported, NEW_ORDERS[["country"]])


def assert_answers_only_as_the_model_does(model, exported, rows):
    """Check each row alone, and return how many the model rejects."""
    labels, scores = run(exported, rows)
    n_rejected = 0
    for i, label in enumerate(labels):
        try:
            with warnings.catch_warnings(action="ignore"):
                (expected,) = model.predict(rows[i : i + 1])
        except ValueError:
            n_rejected += 1
            assert label not in model.classes_.tolist(), rows[i : i + 1]
            assert np.isnan(scores[i]).all()
        else:
            assert label == expected, rows[i : i + 1]
    return n_rejected


def with_odd_cells(rows):
    """Put each odd value into each column of some row."""
    odd = [np.nan, np.inf, -np.inf, 1e40, -1e40, -1, -3, 0]
    cells, columns = np.meshgrid(odd, range(rows.shape[1]))
    rows = rows[: cells.size].copy()
    rows[range(cells.size), columns.ravel()] = cells.ravel()
    return rows


@pytest.mark.filterwarnings("ignore:.*prob.* deprecated:FutureWarning")
@pytest.mark.parametrize(
    "model",
    [
        logistic(small_encoder(max_iter=1)),
        logistic(pre.MinMaxScaler(clip=True)),
        logistic(SimpleImputer()),
        logistic(SimpleImputer(missing_values=-1)),
        logistic(SelectKBest(k=1)),
        logistic(pre.Binarizer(threshold=2)),
        logistic(pre.KBinsDiscretizer(strategy="uniform")),
        logistic(pre.FunctionTransformer(np.log1p), SimpleImputer()),
        logistic(pre.FunctionTransformer(np.tanh)),
        logistic(pre.FunctionTransformer(np.arcsinh)),
        logistic(pre.PowerTransformer("box-cox"), SimpleImputer()),
        logistic(pre.QuantileTransformer(n_quantiles=9), SimpleImputer()),
        logistic(make_column_transformer((IGNORING(), [0]), (PCA(), [1, 2]))),
        make_pipeline(pre.StandardScaler(), HistGradientBoostingClassifier(max_iter=3)),
        RandomForestClassifier(3, random_state=0),
        GradientBoostingClassifier(n_estimators=3),
        HistGradientBoostingClassifier(max_iter=3),
        LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1),
        XGBClassifier(n_estimators=3),
        CatBoostClassifier(3, depth=2, verbose=0, allow_writing_files=False),
        AdaBoostClassifier(n_estimators=3),
        BaggingClassifier(n_estimators=3, max_features=1, random_state=0),
        SVC(),
    ],
    ids=lambda model: type(getattr(model, "steps", [[model]])[0][-1]).__name__,
)
def test_an_odd_row_gets_the_models_label_or_none_if_the_model_rejects_it(model):
    rows = np.exp(X / 2)
    exported = to_onnx(model.fit(rows, y), rows)
    assert_answers_only_as_the_model_does(model, exported, with_odd_cells(rows))


@pytest.mark.parametrize(
    "labels",
    [y - 1, 3.0 * y, (y * 255).astype("u1"), np.array(["", "b"])[y]],
    ids=lambda labels: str(labels.dtype),
)
def test_the_label_of_a_rejected_row_is_no_class(labels):
    model = LogisticRegression().fit(X, labels)
    exported, rows = to_onnx(model, X), with_odd_cells(X)
    assert assert_answers_only_as_the_model_does(model, exported, rows) == 12


def test_a_rejected_row_fails_the_run_if_labels_are_booleans():
    exported = to_onnx(LogisticRegression().fit(X, y == 1), X)
    with pytest.raises(Exception, match="a row that the estimator rejects"):
        run(exported, with_missing(X))


def test_a_level_is_checked_though_its_column_gives_no_output():
    rows = pd.DataFrame({"kind": ["a"] * 150, "sign": np.sign(X[:, 0])})
    exported = to_onnx(logistic(pre.OneHotEncoder(drop="first")).fit(rows, y), rows)
    with pytest.raises(Exception, match="unknown category in column 'kind'"):
        run(exported, rows.assign(kind="b"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
def test_labels_follow_the_scores_where_probabilities_tie(loss):
    rows, labels = blobs(150, n_classes=4)
    model = SGDClassifier(loss, random_state=0).fit(100 * rows, labels)
    new = 100 * WIDER
    assert (model.predict_proba(new).argmax(axis=1) != model.predict(new)).any()
    found = run(to_onnx(model, 100 * rows[:1]), new)[0]
    np.testing.assert_array_equal(found, model.predict(new))


@pytest.mark.parametrize(
    "head", [GradientBoostingClassifier, HistGradientBoostingClassifier]
)
def test_a_margin_of_zero_goes_to_the_class_that_the_library_gives_it(head):
    rows = np.ones((4, 1))
    assert_agrees(head().fit(rows, [0, 1, 0, 1]), rows, rows)


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_sample_of_gaps_takes_its_types_from_the_model(gap):
    flags = pd.Series([True, False, np.nan] * 50, dtype=object)
    rows = pd.DataFrame(
        {"flag": flags, "channel": ORDERS["channel"].array, "x": X[:, 0]}
    )
    steps = make_column_transformer(
        (SimpleImputer(), ["flag", "x"]), (IGNORING(), ["channel"])
    )
    sample = pd.DataFrame({"flag": [gap], "channel": [gap], "x": [gap]})
    sample = sample.astype({"flag": object, "channel": object})
    assert_agrees(logistic(steps).fit(rows, y), sample, rows)


def as_polars(rows):
    cells = rows.astype(object).where(rows.notna(), None)
    return pl.DataFrame(cells.to_dict("list"))


@pytest.mark.parametrize(
    "convert",
    [
        as_polars,
        lambda rows: rows.astype({"items": "Int64", "age": "Float64"}),
        lambda rows: rows.astype({"amount": "f4", "items": "u1", "age": object}),
        lambda rows: rows.assign(day=pd.Timestamp("2026-01-01"), tags=[[1]] * 150),
        lambda rows: rows.set_axis([3, 1, 0, 70, 5, 6], axis=1),
    ],
    ids=["polars", "nullable", "narrow", "unused columns", "integer names"],
)
def test_frames(convert):
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), pre.StandardScaler()), [0, 1, 2]),
        (IGNORING(), [3, 4, 5]),
    )
    rows = convert(ORDERS)
    assert_agrees(logistic(steps).fit(rows, FRAUD), rows, convert(NEW_ORDERS))


@pytest.mark.parametrize("convert", [pd.DataFrame, as_polars], ids=["pandas", "polars"])
def test_the_encoder_on_a_raw_frame(convert):
    def raw(rows):
        flags = pd.Series([True, False, None] * (len(rows) // 3), dtype=object)
        ids = [f"order {i}" for i in range(len(rows))]
        return rows.assign(flag=flags, id=ids, day=date(2026, 1, 1), empty=np.nan)

    rows, new = raw(ORDERS), raw(NEW_ORDERS)
    new.loc[::5, ["amount", "country"]] = np.nan  # where training had no gap
    model = logistic(small_encoder(max_iter=1)).fit(convert(rows), FRAUD)
    assert_agrees(model, convert(rows.iloc[[2]].assign(channel=np.nan)), convert(new))
    new = new[new.columns[::-1]].assign(extra=1.0)
    exported = assert_agrees(model, convert(new), convert(new))
    new = convert(new.head(3).assign(amount=[1, np.inf, np.nan], extra=np.inf))
    assert assert_answers_only_as_the_model_does(model, exported, new) == 1


@pytest.mark.parametrize(
    ("convert", "step"),
    [
        (np.float32, pre.StandardScaler()),
        (np.int64, pre.StandardScaler()),
        (sparse.csr_array, pre.MaxAbsScaler()),
        (lambda rows: rows.astype(str).astype(object), IGNORING()),
    ],
    ids=["float32", "int64", "sparse", "strings"],
)
def test_matrices(convert, step):
    rows = convert(X.round())
    assert_agrees(logistic(step).fit(rows, y), rows, convert(WIDER.round()), atol=1e-5)


@pytest.mark.parametrize(
    "labels",
    [y == 1, 3.0 * y, (y * 200).astype("u1"), np.array(["é", "b"])[y]],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(labels):
    assert_agrees(LogisticRegression().fit(X, labels), X, WIDER)


TREES = [
    DecisionTreeClassifier(random_state=0),
    RandomForestClassifier(4, random_state=0),
    HistGradientBoostingClassifier(max_iter=5),
    LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1),
    XGBClassifier(n_estimators=5),
]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "head",
    [
        LinearDiscriminantAnalysis(),
        LinearSVC(),
        OneVsRestClassifier(LogisticRegression()),
        OneVsRestClassifier(LinearSVC()),
        small_mlp(),
        GaussianNB(),
        GradientBoostingClassifier(n_estimators=5),
        VotingClassifier(
            [("a", logistic(PCA(2))), ("b", "drop"), ("c", TREES[0])],
            voting="soft",
            weights=[3, 2, 1],
        ),
        AdaBoostClassifier(n_estimators=4),
        BaggingClassifier(
            n_estimators=3, max_samples=3, max_features=2, random_state=0
        ),
        BaggingClassifier(LinearSVC(), n_estimators=3, random_state=0),
        StackingClassifier(
            [("a", TREES[1]), ("b", LinearSVC())], cv=2, passthrough=True
        ),
        pytest.param(
            OneVsRestClassifier(TREES[0]),
            marks=skip_in_sklearn_1_6("it gives NaN where every class scores 0"),
        ),
        CalibratedClassifierCV(logistic(pre.StandardScaler()), cv=2),
        CalibratedClassifierCV(TREES[1], method="isotonic", cv=2),
        CalibratedClassifierCV(TREES[2], method="isotonic", cv=2, ensemble=False),
    ],
    ids=lambda head: type(head).__name__,
)
def test_heads(head, n_classes):
    rows, labels = blobs(150, n_classes=n_classes)
    assert_agrees(fit_briefly(head, rows, labels), rows, WIDER)


@pytest.mark.filterwarnings("ignore:.*prob.* deprecated:FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("params", [{}, {"probability": True}], ids=str)
def test_a_kernel_machine_is_labelled_by_its_own_votes(params, n_classes):
    rows, labels = blobs(60, n_classes=n_classes)
    model = SVC(**params).fit(rows, np.array(list("abc"))[labels])
    assert_agrees(model, rows, WIDER, atol=1e-4)


@pytest.mark.parametrize("inner", [LogisticRegression(), GaussianNB()], ids=repr)
def test_temperature_scaling(inner):
    pytest.importorskip("sklearn", minversion="1.8")
    model = CalibratedClassifierCV(inner, method="temperature", cv=2)
    assert_agrees(model.fit(X, y), X, WIDER)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("head", TREES, ids=lambda head: type(head).__name__)
def test_the_children_of_a_root_never_share_a_number(head):
    """https://github.com/microsoft/onnxruntime/issues/24679"""
    rows, labels = blobs(150, n_classes=3)
    rows = with_missing(rows)
    nodes = to_onnx(clone(head).fit(rows, labels), rows).graph.node
    trees = next(node for node in nodes if node.op_type == "TreeEnsemble")
    lists = {each.name: each.ints for each in trees.attribute}
    for root in lists["tree_roots"]:
        if lists["nodes_trueleafs"][root] != lists["nodes_falseleafs"][root]:
            assert lists["nodes_truenodeids"][root] != lists["nodes_falsenodeids"][root]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("head", TREES, ids=lambda head: type(head).__name__)
def test_trees_route_missing_values_and_sparse_zeros(head):
    rows, labels = blobs(150, n_classes=3)
    rows = with_missing(rows)
    assert_agrees(clone(head).fit(rows, labels), rows, with_missing(WIDER))
    bagged = BaggingClassifier(head, n_estimators=2, random_state=0).fit(rows, labels)
    assert_agrees(bagged, X, with_missing(WIDER))
    if not isinstance(head, HistGradientBoostingClassifier):
        rows, new = (sparse.csr_matrix(rows.clip(min=0)) for rows in (X, WIDER))
        assert_agrees(clone(head).fit(rows, y), rows, new)


@pytest.mark.parametrize(
    "head",
    [
        HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=5),
        LGBMClassifier(n_estimators=8, min_data_per_group=5, n_jobs=1, verbose=-1),
        XGBClassifier(n_estimators=8, enable_categorical=True),
    ],
    ids=lambda head: type(head).__name__,
)
def test_trees_read_pandas_categories(head):
    kinds = {"country": pd.CategoricalDtype(["uk", "de", "fr"])}
    rows, new = (orders(400, seed)[0].astype(kinds) for seed in (0, 1))
    assert_agrees(head.fit(rows, orders(400)[1] == "fraud"), rows.head(1), new)


def test_a_level_that_xgboost_rejects_gets_no_label():
    rows = ORDERS[["country", "amount"]].astype({"country": "category"})
    model = XGBClassifier(n_estimators=3, enable_categorical=True).fit(
        rows, FRAUD == "fraud"
    )
    new = rows.head(2).assign(country=pd.Categorical(["never seen", None]))
    assert run(to_onnx(model, rows), new)[0].tolist()[0] == -1
    known = new.astype({"country": object}).assign(country=None).astype(rows.dtypes)
    assert_agrees(model, rows, known)


@pytest.mark.parametrize("head", [TREES[2], TREES[4]], ids=["histogram", "XGBoost"])
def test_boosting_after_a_float32_scaler_keeps_ties_on_their_side(head):
    rows, labels = blobs(700, spread=3)
    rows = np.float32(rows.round(2) + 7)
    model = make_pipeline(pre.StandardScaler(), clone(head)).fit(rows, labels)
    assert_agrees(model, rows[:5], rows)


def test_boosting_after_the_encoder_splits_at_the_training_rows_themselves():
    rows, labels = blobs(700, spread=3)
    steps = small_encoder(max_iter=1), HistGradientBoostingClassifier(max_iter=10)
    assert_agrees(make_pipeline(*steps).fit(rows, labels), rows, rows)


@pytest.mark.parametrize(
    ("head", "options"),
    [
        (LogisticRegression(), {"threshold": 0.9}),
        (LogisticRegression(), {"threshold": 0.9, "pos_label": 0}),
        (
            LogisticRegression(),
            {"threshold": 2, "response_method": "decision_function"},
        ),
        (LinearSVC(), {"threshold": 0.7, "pos_label": 0}),
        # Many rows get exactly this share of the votes.
        (RandomForestClassifier(10, random_state=0), {"threshold": 0.3}),
    ],
    ids=str,
)
def test_labels_follow_a_threshold(head, options):
    model = FixedThresholdClassifier(head, **options).fit(X, y)
    assert (model.predict(WIDER) != model.estimator_.predict(WIDER)).any()
    assert_agrees(model, X, WIDER)


def test_a_search_over_a_pipeline_with_a_sampler():
    steps = RandomUnderSampler(), pre.StandardScaler(), LogisticRegression()
    assert_agrees(
        GridSearchCV(make_sampling_pipeline(*steps), {}, cv=2).fit(X, y), X, WIDER
    )


class Capped(SimpleImputer):
    def transform(self, X):
        return super().transform(X).clip(max=1e6)


class Cautious(LogisticRegression):
    def predict_proba(self, X):
        return super().predict_proba(X.clip(max=1e6))


class Contrary(Pipeline):
    def predict(self, X):
        return 1 - super().predict(X)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (logistic(pre.SplineTransformer()), "SplineTransformer"),
        (logistic(pre.FunctionTransformer(np.cos)), "FunctionTransformer"),
        (logistic(pre.FunctionTransformer(np.arctan)), "FunctionTransformer"),
        (logistic(KNNImputer()), "KNNImputer"),
        (logistic(Capped()), "Capped"),
        (make_pipeline(PCA(), Cautious()), "Cautious"),
        (Contrary([("head", LogisticRegression())]), "Contrary"),
    ],
)
def test_a_step_that_cannot_be_exported_is_named(model, name):
    with pytest.raises(UnsupportedError, match=f"Cannot export {name} to ONNX"):
        to_onnx(model.fit(X, y), X)


def test_a_regressor_is_refused():
    with pytest.raises(UnsupportedError, match="Ridge has no classes_"):
        to_onnx(Ridge().fit(X, y), X)


def test_text_is_refused():
    model = logistic(make_column_transformer((TfidfVectorizer(), "country")))
    with pytest.raises(UnsupportedError, match=r"TfidfVectorizer .* 'country'"):
        to_onnx(model.fit(ORDERS, FRAUD), ORDERS)


def test_a_converter_that_is_wrong_only_beyond_the_sample_is_caught(monkeypatch):
    def ignoring_clip(step, **options):
        return skl2onnx.convert_sklearn(pre.MinMaxScaler().fit(X), **options)

    monkeypatch.setattr(
        "sklearn_acl._export.onnx_graph.converted.convert_sklearn", ignoring_clip
    )
    with pytest.raises(UnsupportedError, match=r"MinMaxScaler .* differs"):
        to_onnx(logistic(pre.MinMaxScaler(clip=True)).fit(X, y), X)


def test_an_export_that_differs_on_one_row_is_not_returned(monkeypatch):
    model, transform = logistic(SimpleImputer()).fit(X, y), SimpleImputer.transform
    monkeypatch.setattr(
        SimpleImputer, "transform", lambda *call: transform(*call) * (call[1] != X[7])
    )
    with pytest.raises(UnsupportedError, match=r"row 7 of X, .* SimpleImputer"):
        to_onnx(model, X)


def test_bad_arguments():
    with pytest.raises(NotFittedError):
        to_onnx(LogisticRegression(), X)
    model = LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="3 features"):
        to_onnx(model, X[:, :3])
    with pytest.raises(ValueError, match="non-empty 2D"):
        to_onnx(model, X[0])


def test_the_users_own_conversions_are_unchanged():
    model = logistic(pre.FunctionTransformer(np.log1p)).fit(X**2, y)
    supported = skl2onnx.supported_converters()
    to_onnx(model, X**2)
    assert skl2onnx.supported_converters() == supported
    with pytest.raises(RuntimeError, match="FunctionTransformer"):
        skl2onnx.to_onnx(model, X)


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    for name in [name for name in sys.modules if "_export.onnx_graph" in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"needs onnxruntime.*\[onnx\]"):
        to_onnx(LogisticRegression().fit(X, y), X)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "head", [Perceptron(), BalancedBaggingClassifier(n_estimators=3)], ids=type
)
def test_heads_that_skl2onnx_lacks(head, n_classes):
    rows, labels = blobs(150, n_classes=n_classes)
    assert_agrees(head.set_params(random_state=0).fit(rows, labels), rows, WIDER)
