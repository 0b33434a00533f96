"""The attack and the certificate equal brute force, row by row."""

from dataclasses import replace
from itertools import cycle, product

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    QuantileTransformer,
    StandardScaler,
    TargetEncoder,
)

from sklearn_acl import (
    ThreatModel,
    TreeAttack,
    UnsupportedError,
    adversarial_examples,
    certify,
)
from sklearn_acl._models.trees import search
from sklearn_acl._models.trees.solver import stages
from tests.tree_libraries import (
    LIBRARIES,
    MORE_LIBRARIES,
    logistic_loss,
    make_trees,
    reloaded_booster,
)

from .brute_force import (
    COLOURS,
    NUMBERS,
    assert_equals_brute_force,
    list_edits,
    make_table,
)

EPSILON = {np.inf: 1, 2: 5**0.5, 1: 2}
N_TESTED = 30


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    """HiGHS settles programs this small, so a long relaxation would only cost time."""
    monkeypatch.setitem(TreeAttack.__init__.__kwdefaults__, "n_steps", 20)


@pytest.fixture
def no_listing(monkeypatch):
    """Leave all to the solver, whose faults listing would mend on so small a table."""
    monkeypatch.setattr(search, "_MAX_LISTED", 1)


def whole_steps(norm, **fields):
    return ThreatModel(
        norm=norm, integer=NUMBERS, categories={"colour": COLOURS[:3]}, **fields
    )


def encoded(library, numbers="passthrough", colours=None, **settings):
    """Give the categories to the trees that read them, and else encode them."""
    if library in ("histogram", "xgboost", "lightgbm") and colours is None:
        native = {"enable_categorical": True} if library == "xgboost" else {}
        return make_trees(library, **native, **settings)
    if library == "catboost":
        return make_trees(library, cat_features=["colour"], one_hot_max_size=9)
    if library in ("boosting", "adaboost", "rusboost", "easy ensemble"):
        numbers = SimpleImputer(add_indicator=True)
    front = make_column_transformer(
        (numbers, NUMBERS), (colours or OneHotEncoder(), ["colour"])
    )
    return make_pipeline(front, make_trees(library, **settings))


def fitted(estimator, n_classes=2, missing=True):
    X, y = make_table(n_classes, missing)
    return estimator.fit(X, y), X[:N_TESTED], y[:N_TESTED]


@pytest.mark.parametrize("norm", EPSILON)
@pytest.mark.parametrize("library", LIBRARIES)
def test_two_classes(library, norm, no_listing):
    estimator, X, y = fitted(encoded(library))
    edits = list_edits(X, EPSILON[norm], norm, colour_cost=1)
    threat = whole_steps(norm, category_cost={"colour": 1})
    moved = assert_equals_brute_force(estimator, X, y, edits, EPSILON[norm], threat)
    listed = edits.reset_index().drop_duplicates()
    assert len(moved.reset_index().merge(listed)) == len(X)


@pytest.mark.parametrize(
    ("library", "norm"), list(zip(LIBRARIES, [np.inf, 1, 2] * 3, strict=False))
)
def test_three_classes(library, norm):
    estimator, X, y = fitted(encoded(library), n_classes=3)
    edits = list_edits(X, 1.5, norm, colour_cost=1)
    threat = whole_steps(norm, category_cost={"colour": 1}, immutable=["c"])
    edits = edits[edits.c.fillna(0) == X.c.fillna(0).iloc[edits.index]]
    assert_equals_brute_force(estimator, X, y, edits, 1.5, threat)


@pytest.mark.parametrize(
    ("library", "norm", "n_classes"),
    [
        *zip([*MORE_LIBRARIES, "easy ensemble"], cycle(EPSILON), cycle([2])),
        ("catboost", 1, 3),
        ("adaboost", 2, 3),
    ],
)
def test_other_ensembles(library, norm, n_classes):
    estimator, X, y = fitted(encoded(library), n_classes, missing=False)
    edits = list_edits(X, EPSILON[norm], norm, colour_cost=1)
    threat = whole_steps(norm, category_cost={"colour": 1})
    assert_equals_brute_force(estimator, X, y, edits, EPSILON[norm], threat)


@pytest.mark.parametrize("threshold", [0.5, 0.4])
def test_a_mean_of_boosted_models(threshold, request):
    if threshold == 0.5:  # at the other, its bound leaves a row to the listing
        request.getfixturevalue("no_listing")
    bagging = make_trees("bagging", estimator=make_trees("histogram"), n_estimators=3)
    X, y = make_table()
    estimator = FixedThresholdClassifier(bagging, threshold=threshold).fit(
        X[NUMBERS], y
    )
    X, y = X[NUMBERS][:N_TESTED], y[:N_TESTED]
    threat = ThreatModel(norm=1, integer=NUMBERS)
    assert_equals_brute_force(estimator, X, y, list_edits(X, 2, 1), 2, threat)


@pytest.mark.parametrize("library", [xgboost, lightgbm])
def test_a_native_booster_with_a_custom_objective(library, tmp_path, no_listing):
    X, y = make_table()
    booster = reloaded_booster(library, logistic_loss, X, y, tmp_path)
    X, y = X[:N_TESTED], y[:N_TESTED]
    edits = list_edits(X, 2, 1, colour_cost=0)
    assert_equals_brute_force(booster, X, y, edits, 2, whole_steps(1))


@pytest.mark.parametrize(
    ("estimator", "empty", "norm", "limit"),
    [
        (make_trees("histogram"), np.nan, np.inf, 1),
        (make_trees("lightgbm"), np.nan, 1, None),
        (make_trees("forest"), np.nan, 2, None),
        (make_trees("catboost"), np.nan, 1, 1),
        (make_trees("xgboost", missing=-999), -999, 2, None),
        (
            make_pipeline(SimpleImputer(add_indicator=True), make_trees("tree")),
            np.nan,
            1,
            2,
        ),
    ],
)
def test_fills_and_blanks(estimator, empty, norm, limit, no_listing):
    X, y = make_table()
    X = X[NUMBERS].mask(
        np.outer(y, [1, 0.5, 1]) > np.random.default_rng(0).random((160, 3)) * 3
    )
    estimator.fit(X.fillna(empty), y)
    X, y, fills, edits = X[:N_TESTED], y[:N_TESTED], {"a": (-2, 1), "b": (3, 4)}, {}
    for row, cells in X.iterrows():
        options = []  # each cell's values, with their sizes and switches
        for name, cell in cells.items():
            low, high = fills.get(name, (1, 0))
            if np.isnan(cell):
                own = [(empty, 0, 0), *((v, 1, 1) for v in range(low, high + 1))]
            else:
                own = [
                    (cell + move, move, 0)
                    for move in range(-2, 3)
                    if name != "c" or not move
                ]
                own += [(empty, 1, 1)] * (name != "b")
            options.append(own)
        values, sizes, switches = np.transpose(list(product(*options)), (2, 0, 1))
        fits = np.linalg.norm(sizes, norm, axis=1) <= 2
        edits[row] = pd.DataFrame(
            values[fits & (switches.sum(axis=1) <= (limit or 3))], columns=NUMBERS
        )
    threat = ThreatModel(
        norm=norm,
        integer=NUMBERS,
        scale={"a": 1, "b": 1, "c": 0},
        fill=fills,
        blank=["a", "c"],
        category_cost=1,
        max_category_changes=limit,
    )
    edits = pd.concat(edits).droplevel(1)
    assert_equals_brute_force(estimator, X.fillna(empty), y, edits, 2, threat)


@pytest.mark.parametrize("integer", [[0], []])
def test_xgboost_tells_a_stored_zero_from_an_absent_cell(integer, no_listing):
    def rows(*values):
        is_stored = ~np.isnan(values)
        at = is_stored.nonzero()[0], np.zeros(is_stored.sum(), int)
        return sparse.csr_matrix((np.array(values)[is_stored], at), (len(values), 1))

    # Only an absent cell is of class 1, and a cell that moves to 0 becomes absent.
    trees = make_trees("xgboost").fit(rows(*[np.nan, -1, 0, 1] * 20), [1, 0, 0, 0] * 20)
    X, y = rows(0, np.nan, 1, -1), [0, 1, 0, 0]
    attacker = {"epsilon": 1, "threat": ThreatModel(integer=integer)}
    is_safe = [True, False, False, False]
    assert (
        list(trees.predict(adversarial_examples(trees, X, y, **attacker)) == y)
        == is_safe
    )
    assert list(certify(trees, X, y, **attacker).certified) == is_safe


def test_lightgbm_rounds_an_array_of_timestamps():
    y = np.arange(40) % 2
    trees = make_trees("lightgbm").fit(1_700_000_000 + 1536 * y[:, None], y)
    X = 1_700_000_000 + np.arange(600, 1000, 20)[:, None]
    y = trees.predict(X)
    is_safe = (trees.predict(X - 50) == y) & (trees.predict(X + 50) == y)
    found = certify(trees, X, y, epsilon=50, threat=ThreatModel(integer=[0]))
    np.testing.assert_array_equal(found.certified, is_safe)
    with pytest.raises(UnsupportedError, match="convert X to float64"):
        certify(trees, X, y, epsilon=50)


@pytest.mark.parametrize("norm", EPSILON)
def test_highs_alone(norm, no_listing, monkeypatch):
    for name in ("ascend", "exchange"):
        monkeypatch.setattr(stages, name, lambda program, start, *_: start)
    estimator, X, y = fitted(encoded("histogram"))
    edits = list_edits(X, EPSILON[norm], norm, colour_cost=0)
    attack = TreeAttack(n_steps=0)
    moved = adversarial_examples(
        estimator, X, y, epsilon=EPSILON[norm], threat=whole_steps(norm), attack=attack
    )
    signs = 2 * y - 1
    leads = pd.Series(signs[edits.index] * estimator.decision_function(edits))
    np.testing.assert_allclose(
        signs * estimator.decision_function(moved), leads.groupby(edits.index).min()
    )


@pytest.mark.parametrize(
    ("numbers", "colours"),
    [
        (StandardScaler(), OneHotEncoder(drop="first")),
        (MinMaxScaler(clip=True), OrdinalEncoder()),
        (QuantileTransformer(n_quantiles=20), TargetEncoder()),
        (
            make_pipeline(
                SimpleImputer(),
                MinMaxScaler((1, 2)),
                FunctionTransformer(np.log1p),
                SelectKBest(k=2),
            ),
            make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()),
        ),
    ],
)
def test_preprocessing(numbers, colours, no_listing):
    # XGBoost's thresholds are training values, so the last bit decides the side.
    estimator, X, y = fitted(encoded("xgboost", numbers, colours))
    edits = list_edits(X, 2, 1, colour_cost=0)
    assert_equals_brute_force(estimator, X, y, edits, 2, whole_steps(1))


def test_a_step_that_reverses_a_column(no_listing):
    front = make_column_transformer((StandardScaler(), NUMBERS))
    front.set_params(transformer_weights={"standardscaler": -3})
    estimator, X, y = fitted(make_pipeline(front, make_trees("xgboost")))
    edits = list_edits(X, 1, np.inf)
    assert_equals_brute_force(estimator, X, y, edits, 1, ThreatModel(integer=NUMBERS))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("library", ["forest", "histogram", "xgboost", "lightgbm"])
def test_edits_that_end_on_a_threshold(library, dtype, no_listing):
    (X, y), epsilon = make_table(), 0.5
    estimator = make_trees(library).fit(X[NUMBERS], y)
    X, y = X[NUMBERS][:N_TESTED], y[:N_TESTED]
    edits = list_edits(X, epsilon, np.inf, step=0.25)
    moved = assert_equals_brute_force(
        estimator, X, y, edits, epsilon, None, lambda frame: frame.astype(dtype)
    )
    assert (moved.dtypes == dtype).all()
    assert (moved - X).abs().max().max() <= epsilon


@pytest.mark.parametrize(
    ("library", "settings", "convert"),
    [
        ("forest", {}, sparse.csr_matrix),
        ("xgboost", {}, sparse.csr_matrix),  # a cell that reaches 0 becomes missing
        ("xgboost", {"missing": -1}, np.asarray),
        ("lightgbm", {"zero_as_missing": True}, sparse.csr_matrix),
    ],
)
def test_numbers_that_count_as_missing(library, settings, convert, no_listing):
    X, y = make_table(missing=False)
    estimator = make_trees(library, **settings).fit(convert(X[NUMBERS]), y)
    X, y = X[NUMBERS][:N_TESTED], y[:N_TESTED]
    threat = ThreatModel(norm=1, integer=[0, 1, 2])
    edits = list_edits(X, 2, 1, radii=settings.get("missing") != X)  # a gap stays put
    assert_equals_brute_force(estimator, X, y, edits, 2, threat, convert)


def test_bounds_directions_classes_and_relative_budgets(no_listing):
    estimator, X, y = fitted(encoded("lightgbm"))
    threat = whole_steps(
        2,
        scale={"a": 1, "b": 1},
        relative={"c": 0.25},
        bounds=({"a": 0}, {"c": 4}),
        increase_only=["b"],
        classes=[1],
    )
    radii = np.column_stack([np.ones((len(X), 2)), X.c.abs() / 4])
    edits = list_edits(X, 2, 2, colour_cost=0, radii=radii)
    clean = X.iloc[edits.index]
    moves = (edits[NUMBERS] - clean[NUMBERS].to_numpy()).fillna(0)
    stays = (moves == 0).all(axis=1) & (
        edits.colour.cat.codes == clean.colour.cat.codes
    )
    is_illegal = (moves.a < 0) & (edits.a < 0) | (moves.c > 0) & (edits.c > 4)
    is_illegal |= (moves.b < 0) | (y[edits.index] == 0) & ~stays
    assert_equals_brute_force(estimator, X, y, edits[~is_illegal], 2, threat)


@pytest.mark.parametrize("norm", EPSILON)
def test_linear_constraints(norm, no_listing):
    # The trees never see b, which must move all the same to make room for a.
    front = make_column_transformer(("passthrough", ["a", "c"]))
    estimator, X, y = fitted(make_pipeline(front, make_trees("histogram")))
    threat = ThreatModel(
        norm=norm, integer=NUMBERS, constraints=["a <= b", "a + c >= 1"]
    )
    edits = list_edits(X, EPSILON[norm], norm)
    clean = X.iloc[edits.index]
    is_illegal = edits.a - edits.b > (clean.a - clean.b).clip(lower=0)
    is_illegal |= edits.a + edits.c < (clean.a + clean.c).clip(upper=1)
    assert_equals_brute_force(
        estimator, X, y, edits[~is_illegal], EPSILON[norm], threat
    )


@pytest.mark.parametrize(("b", "epsilon"), [(2, 2), (1, 5**0.5)])
def test_whole_steps_that_leave_no_budget_for_a_tied_number(b, epsilon, no_listing):
    tree = make_trees("tree").fit([[1.0, 0, 0], [2.0, 0, 0]], [0, 1])
    threat = ThreatModel(
        norm=2, integer=[0, 1], constraints=["x0 <= x1", "x2 <= x0 + 1"]
    )
    X = np.array([[0.0, b, 0.5]])
    moved = adversarial_examples(tree, X, [0], epsilon=epsilon, threat=threat)
    assert moved.tolist() == [[2, 2, 0.5]]


def test_one_hot_columns_and_a_limit_on_switches(no_listing):
    def one_hot(X):
        return pd.get_dummies(X, dtype=float)

    X, y = make_table(missing=False)
    estimator = make_trees("forest").fit(one_hot(X), y)
    X, y = X[:N_TESTED], y[:N_TESTED]
    threat = ThreatModel(
        one_hot=[[f"colour_{colour}" for colour in COLOURS]],
        categories={"a": [0, 4]},
        immutable=["b", "c"],
    )
    recoloured = [
        X.assign(colour=pd.Categorical([c] * len(X), COLOURS)) for c in COLOURS
    ]
    for limit, bases in ((1, [X]), (2, recoloured)):
        edits = [*recoloured, *(base.assign(a=a) for base in bases for a in (0.0, 4.0))]
        threat = replace(threat, max_category_changes=limit)
        assert_equals_brute_force(estimator, X, y, pd.concat(edits), 1, threat, one_hot)


@pytest.mark.parametrize(("depth", "n_classes"), [(None, 2), (None, 3), (5, 2)])
def test_tied_votes(depth, n_classes, monkeypatch):
    forest = encoded("forest", n_estimators=4, max_depth=depth)
    X, y = make_table(n_classes, missing=False)
    if depth is None:  # pure leaves add up without rounding, and need no listing
        monkeypatch.setattr(search, "_MAX_LISTED", 1)
        X, y = X[~X.duplicated()].reset_index(drop=True), y[~X.duplicated()]
    forest.fit(X, y)
    edits = list_edits(X, 1, 1)
    best_two = np.sort(forest.predict_proba(edits))[:, -2:]
    assert np.isclose(*best_two.T).any()
    assert_equals_brute_force(
        forest, X, y, edits, 1, ThreatModel(norm=1, integer=NUMBERS)
    )


@pytest.mark.parametrize(
    ("library", "settings"),
    [
        ("forest", {"threshold": 0.3}),
        ("xgboost", {"threshold": 0.7, "pos_label": 0}),
        ("histogram", {"threshold": 0.8, "response_method": "decision_function"}),
    ],
)
def test_a_decision_threshold(library, settings, no_listing):
    estimator, X, y = fitted(FixedThresholdClassifier(encoded(library), **settings))
    edits = list_edits(X, 1, np.inf, colour_cost=0)
    assert_equals_brute_force(estimator, X, y, edits, 1, whole_steps(np.inf))
