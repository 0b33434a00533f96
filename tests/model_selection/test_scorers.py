import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from packaging.version import Version
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer, roc_auc_score, top_k_accuracy_score
from sklearn.model_selection import (
    GridSearchCV,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler
from sklearn.svm import LinearSVC

from sklearn_acl import (
    ThreatModel,
    TrainingRecorder,
    UnsupportedError,
    adversarial_examples,
    certify,
    evasion_cost,
    forget_training_rows,
    generalization_gap,
    make_adversarial_scorer,
    make_gap_scorer,
    robust_refit,
    robustness_report,
)

from ..brute_force import legal_edits
from ..helpers import (
    blobs,
    fit_briefly,
    orders,
    orders_preprocessor,
    small_encoder,
    small_mlp,
)

X, y = blobs(240)
AUC, GAP = make_adversarial_scorer(epsilon=0.3), make_gap_scorer(epsilon=0.3)


def linear_pipeline(*first, **params):
    encoder = small_encoder(backbone="linear", **params)
    return make_pipeline(*first, encoder, LogisticRegression())


def closed_form_auc(model, X, y, budget, dual):
    """Reads the weights off the Pipeline's own scores, and compares every pair."""
    origin = np.zeros((1, X.shape[1]))
    weights = model.decision_function(np.eye(X.shape[1])) - model.decision_function(
        origin
    )
    scores = model.decision_function(X)
    lead = (
        scores[y == 1, None]
        - scores[y == 0]
        - 2 * np.linalg.norm(weights * budget, dual)
    )
    return np.heaviside(lead, 0.5).mean()


@pytest.mark.parametrize(("norm", "dual"), [(np.inf, 1), (2, 2), (1, np.inf)])
@pytest.mark.parametrize(
    ("first", "cv"),
    [
        ([], StratifiedKFold(2)),
        ([], ShuffleSplit(2, train_size=0.4, test_size=0.4, random_state=0)),
        ([MinMaxScaler(), StandardScaler()], StratifiedKFold(2)),
        (
            [TrainingRecorder(), StandardScaler(), PCA(3)],
            ShuffleSplit(2, test_size=0.4),
        ),
    ],
    ids=["bare", "partial splits", "scalers", "recorder"],
)
def test_binary_linear_auc_and_gap_equal_their_closed_forms(first, cv, norm, dual):
    rows = X * [1, 100, 0.01, 5] + [0, 50, -3, 0]
    threat = ThreatModel(norm=norm, scale=rows.std(axis=0))
    scoring = {
        "auc": make_adversarial_scorer(epsilon=0.3, threat=threat),
        "neg_gap": make_gap_scorer(epsilon=0.3, threat=threat),
    }
    folds = list(cv.split(rows, y))
    result = cross_validate(
        linear_pipeline(*first),
        rows,
        y,
        cv=folds,
        scoring=scoring,
        return_estimator=True,
        error_score="raise",
    )
    for fold, model in enumerate(result["estimator"]):
        train, test = (
            closed_form_auc(model, rows[part], y[part], 0.3 * rows.std(axis=0), dual)
            for part in folds[fold]
        )
        assert result["test_auc"][fold] == pytest.approx(test, abs=1e-9)
        assert result["test_neg_gap"][fold] == pytest.approx(
            -abs(train - test), abs=1e-9
        )


@pytest.mark.parametrize(
    ("slopes", "x", "epsilon", "clean", "classwise"),
    [
        ([-1, 0, 1], [-2, 0.5, -1], 1.3, 5 / 6, 0),
        ([-1, 0, 2], [0.75, -2.5, 3], 1.1, 2 / 3, 2 / 3),
        ([-1, 0, 1], [-1, 0, 1], 0.5, 1, 2 / 3),
    ],
)
def test_multiclass_auc_matches_worked_examples(slopes, x, epsilon, clean, classwise):
    rows, labels = np.array(x, dtype=float)[:, None], [0, 1, 2]
    model = LogisticRegression().fit(rows, labels)
    model.coef_, model.intercept_ = np.array(slopes, dtype=float)[:, None], np.zeros(3)
    assert make_adversarial_scorer(epsilon=0)(model, rows, labels) == pytest.approx(
        clean
    )
    auc = make_adversarial_scorer(epsilon=epsilon)(model, rows, labels)
    assert auc == pytest.approx(classwise)


def test_multiclass_auc_starts_at_scikit_learns_and_falls():
    rows, labels = blobs(n_classes=3)
    model = make_pipeline(small_encoder(), LogisticRegression()).fit(rows, labels)
    aucs = [
        make_adversarial_scorer(epsilon=e)(model, rows, labels) for e in (0, 0.2, 0.5)
    ]
    clean = roc_auc_score(labels, model.predict_proba(rows), multi_class="ovr")
    assert aucs[0] == pytest.approx(clean)
    assert aucs[0] > aucs[1] > aucs[2]


def test_multiclass_auc_of_decision_scores_equals_its_closed_form():
    rows, labels = blobs(n_classes=3)
    model = LinearSVC().fit(rows, labels)
    is_own = np.eye(3)[labels]
    worst = model.decision_function(rows) + (1 - 2 * is_own) * 0.3 * np.abs(
        model.coef_
    ).sum(1)
    assert AUC(model, rows, labels) == pytest.approx(roc_auc_score(is_own, worst))


@pytest.mark.parametrize(
    "scoring", ["f1", make_scorer(f1_score)], ids=["name", "object"]
)
def test_any_scorer_is_applied_to_the_adversarial_rows(scoring):
    model = LogisticRegression().fit(X, y)
    scorer = pickle.loads(pickle.dumps(make_adversarial_scorer(scoring, epsilon=0.3)))
    moved = adversarial_examples(model, X, y, epsilon=0.3)
    assert (
        scorer(model, X, y)
        == f1_score(y, model.predict(moved))
        < f1_score(y, model.predict(X))
    )


def test_sample_weight_is_routed_to_the_scorer():
    weights = np.arange(len(y)) % 3 + 0.1
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=False)
        scorer = make_adversarial_scorer(epsilon=0).set_score_request(
            sample_weight=True
        )
        everything = [(np.arange(len(y)),) * 2]
        (score,) = cross_val_score(
            model,
            X,
            y,
            cv=everything,
            scoring=scorer,
            params={"sample_weight": weights},
        )
    scores = model.fit(X, y).decision_function(X)
    assert score == pytest.approx(roc_auc_score(y, scores, sample_weight=weights))


def test_a_bad_scorer_fails_when_it_is_made():
    with pytest.raises(TypeError, match="epsilon"):
        make_adversarial_scorer()
    with pytest.raises(ValueError, match="epsilon must be"):
        make_gap_scorer(epsilon="auto")
    with pytest.raises(ValueError, match="not a valid scoring"):
        make_adversarial_scorer("aucc", epsilon=0.1)
    for options, message in [
        ({"epsilon": []}, "list of budgets"),
        ({"epsilon": [0.1, -1]}, "Each of epsilon"),
        ({"scoring": "recall_at_fpr"}, "needs max_fpr"),
        ({"scoring": "recall_at_fpr", "max_fpr": 5}, "is a share"),
        ({"max_fpr": 0.1}, "are for scoring="),
        ({"time_limit": -1}, "time_limit must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            make_adversarial_scorer(**{"epsilon": 0.1} | options)


def test_auc_needs_every_class():
    rows, labels = blobs(n_classes=3)
    with pytest.raises(ValueError, match="only 2 of 3"):
        AUC(
            LogisticRegression().fit(rows, labels), rows[labels < 2], labels[labels < 2]
        )


def test_a_search_is_the_same_in_parallel_on_a_memory_map_and_can_be_scored(tmp_path):
    """https://github.com/aigamedev/scikit-neuralnetwork/issues/181"""

    def search(rows, labels, n_jobs):
        return GridSearchCV(
            Pipeline([("enc", small_encoder()), ("clf", LogisticRegression())]),
            {"enc__epsilon": [0, 0.3], "enc__l1_lambda": [1e-3]},
            scoring={"adv_auc": AUC, "neg_gap": GAP},
            refit=robust_refit(max_gap=0.5),
            cv=2,
            n_jobs=n_jobs,
            error_score="raise",
        ).fit(rows, labels)

    for name, values in zip("Xy", (X, y), strict=True):
        np.save(tmp_path / name, values)
    mapped = [np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in "Xy"]
    serial, parallel = search(X, y, n_jobs=1), search(*mapped, n_jobs=2)
    for key in ("mean_test_adv_auc", "mean_test_neg_gap"):
        np.testing.assert_array_equal(
            serial.cv_results_[key], parallel.cv_results_[key]
        )
    test = blobs(200, seed=1)
    result = generalization_gap(serial, X, y, *test, epsilon=0.3)
    assert (
        GAP(serial, *test)
        == -result.gap
        == -abs(result.train_auc - result.test_auc)
        < 0
    )


def test_robust_refit():
    results = {
        "mean_test_auc": [0.9, np.nan, 0.8, 0.5],
        "mean_test_gap": [-0.2, 0, -0.05, -0.01],
    }
    assert robust_refit(0.05, score="auc", gap="gap")(results) == 2
    results["mean_test_gap"][1] = -1
    with pytest.warns(UserWarning, match="No candidate .* smallest, 0.01"):
        assert robust_refit(0.001, score="auc", gap="gap")(results) == 3
    with pytest.raises(
        ValueError, match=r"'adv_auc', but the search has \['auc', 'gap'\]"
    ):
        robust_refit(0.05)(results)


@pytest.mark.parametrize("case", ["frame", "sparse", "preprocessor", "recorder"])
def test_the_gap_scorer_recovers_raw_training_rows(case):
    rows, labels, threat = (X * 3).round(), y, ThreatModel(integer=[0, 1])
    if case == "frame":
        rows = pd.DataFrame(rows, columns=list("abcd")).astype(np.float32)
        model, threat = linear_pipeline(StandardScaler()), ThreatModel(integer=["a"])
    elif case == "sparse":
        rows, model = sparse.csr_array(rows), linear_pipeline(MaxAbsScaler())
    else:
        rows, labels = orders(240)
        threat = ThreatModel(
            integer=["items"], categories={"country": ["fr"]}, immutable=[0, 5]
        )
        steps = orders_preprocessor()
        model = linear_pipeline(preprocessor=steps, max_iter=60)
        if case == "recorder":
            model = make_pipeline(TrainingRecorder(), steps, LogisticRegression())
    train, test = (rows[:120], labels[:120]), (rows[120:], labels[120:])
    expected = generalization_gap(
        model.fit(*train), *train, *test, epsilon=1, threat=threat
    )
    score = make_gap_scorer(epsilon=1, threat=threat)(model, *test)
    assert score == pytest.approx(-expected.gap, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: linear_pipeline(StandardScaler(), PCA(2)), "behind PCA"),
        (lambda: make_pipeline(LogisticRegression()), "behind LogisticRegression"),
        (lambda: linear_pipeline(max_reference_rows=0), "holds no training rows"),
        (
            lambda: make_pipeline(
                FrozenEstimator(small_encoder().fit(X, y)), LogisticRegression()
            ),
            "inside a FrozenEstimator",
        ),
    ],
)
def test_the_gap_scorer_never_guesses(model, message):
    with pytest.raises(ValueError, match=f"{message}.*generalization_gap"):
        GAP(model().fit(X, y), X, y)


def test_a_sample_keeps_rare_classes_whole():
    labels = np.where(np.arange(len(y)) < 60, y, 0)
    model = linear_pipeline(max_reference_rows=130).fit(X, labels)
    assert np.bincount(model[0].reference_rows_.y).tolist() == [100, 30]
    rows = model[0].reference_rows_
    attacker = {"epsilon": 0.1, "sample_weight_train": rows.weights}
    expected = generalization_gap(model, rows.X, rows.y, X, y, **attacker)
    assert make_gap_scorer(epsilon=0.1)(model, X, y) == -expected.gap


def test_a_meaningless_gap_warns():
    model = linear_pipeline().fit(X, y)
    with pytest.warns(UserWarning, match="no better than chance"):
        make_gap_scorer(epsilon=5)(model, X, y)
    with pytest.warns(UserWarning, match="mostly noise"):
        GAP(model, X[:20], y[:20])


def test_mixed_units_warn():
    rows = X * [1, 1000, 1, 1]
    for first in ([], [StandardScaler()]):
        model = linear_pipeline(*first).fit(rows, y)
        with pytest.warns(UserWarning, match="mixed units"):
            AUC(model, rows, y)


@pytest.mark.parametrize("factor", [0.05, 20])
def test_a_scaler_that_changes_every_budget_alike_is_named(factor):
    rows, std = X * factor, ThreatModel(scale="std")
    model = linear_pipeline(StandardScaler(), epsilon=0.3).fit(rows, y)
    with pytest.warns(UserWarning, match="out of StandardScaler.*preprocessor="):
        AUC(model, rows, y)
    for agreed in ({"epsilon": 0.3 * factor}, {"epsilon": 0.3, "threat": std}):
        assert make_adversarial_scorer(**agreed)(model, rows, y) > 0.8


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: GridSearchCV(model, {}, cv=2),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: make_pipeline(make_union(model[0]), model[1]),
        lambda model: FrozenEstimator(model.fit(X, y)),
    ],
    ids=["pipeline", "search", "calibrated", "branch", "frozen"],
)
def test_the_encoders_threat_is_not_forgotten(wrap):
    model = wrap(linear_pipeline(epsilon=0.3, threat=ThreatModel(norm=2))).fit(X, y)
    for measure in (
        AUC,
        partial(certify, epsilon=0.3),
        partial(robustness_report, epsilons=[0.3]),
        partial(evasion_cost, max_epsilon=0.3),
        lambda model, *rows: generalization_gap(model, *rows, *rows, epsilon=0.3),
    ):
        with pytest.raises(ValueError, match=r"Pass that threat.*ThreatModel\(\)"):
            measure(model, X, y)
    assert make_adversarial_scorer(epsilon=0.3, threat=ThreatModel())(model, X, y) > 0.8


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_both_sides_of_a_gap_face_one_scale(convert):
    model, wide = LogisticRegression().fit(X, y), 3 * X[:100]
    sides = convert(X), y, convert(wide), y[:100]
    gap = generalization_gap(
        model, *sides, epsilon=0.1, threat=ThreatModel(scale="std")
    )
    budget = 0.1 * wide.std(axis=0)
    assert gap.train_auc == pytest.approx(closed_form_auc(model, X, y, budget, 1))
    assert gap.test_auc == pytest.approx(
        closed_form_auc(model, wide, y[:100], budget, 1)
    )


def test_a_list_of_budgets_gives_the_mean():
    model, budgets = LogisticRegression().fit(X, y), [0.8, 0, 0.3]
    expected = np.mean([closed_form_auc(model, X, y, budget, 1) for budget in budgets])
    assert make_adversarial_scorer(epsilon=budgets)(model, X, y) == pytest.approx(
        expected
    )


def test_a_larger_budget_never_scores_better():
    def distance(model, moved, y):
        return np.abs(moved - X).max()

    scorer = make_adversarial_scorer(distance, epsilon=[0.5, 0.1])
    assert scorer(LogisticRegression().fit(X, y), X, y) == pytest.approx(0.1)


@pytest.mark.parametrize("positive", [0, 1])
def test_recall_at_fpr_keeps_the_threshold_of_the_clean_negatives(positive):
    model, threat = LogisticRegression().fit(X, y), ThreatModel(classes=[positive])
    scores = (2 * positive - 1) * model.decision_function(X)
    threshold = np.sort(scores[y != positive])[-7]  # 5% of 120 rows lie above it
    expected = (scores[y == positive] - 0.3 * abs(model.coef_).sum() > threshold).mean()
    options = {"threat": threat, "max_fpr": 0.05}
    scorer = make_adversarial_scorer("recall_at_fpr", epsilon=0.3, **options)
    assert pickle.loads(pickle.dumps(scorer))(model, X, y) == pytest.approx(expected)
    frame = robustness_report(model, X, y, epsilons=[0.3], **options).to_frame()
    assert frame.set_index("metric").attacked["recall_at_fpr"] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    "scoring",
    [
        "top_k_accuracy",
        make_scorer(top_k_accuracy_score, k=3, response_method="predict_proba"),
    ],
    ids=["name", "object"],
)
def test_top_k_accuracy_is_refused(scoring):
    rows, labels = blobs(n_classes=4)
    model = LogisticRegression().fit(rows, labels)
    with pytest.raises(UnsupportedError, match="top-k"):
        make_adversarial_scorer(scoring, epsilon=0.3)(model, rows, labels)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score"])
def test_a_multiclass_loss_is_attacked_past_the_boundary(scoring):
    rows, labels = blobs(60, 2, n_classes=3)
    if scoring == "neg_brier_score" and Version(sklearn.__version__) < Version("1.7"):
        pytest.skip("its Brier score is for two classes")
    model = fit_briefly(small_mlp(activation="tanh", alpha=1), rows, labels)
    edits = legal_edits(rows, 0.7, {})
    proba, own = model.predict_proba(edits.to_numpy()), np.eye(3)[labels[edits.index]]
    losses = -np.log(proba) * own if scoring == "neg_log_loss" else (proba - own) ** 2
    worst = pd.Series(losses.sum(axis=1)).groupby(edits.index).max().mean()
    score = make_adversarial_scorer(scoring, epsilon=0.7)(model, rows, labels)
    assert -score == pytest.approx(worst, rel=0.01)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: GridSearchCV(model, {}, cv=2),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: FrozenEstimator(model.fit(X, y)),
    ],
    ids=["pipeline", "search", "calibrated", "frozen"],
)
def test_forgetting_rows_changes_no_prediction(wrap):
    model = wrap(linear_pipeline(TrainingRecorder())).fit(X, y)
    before, cell = model.predict_proba(X), X[7, 2].tobytes()
    assert forget_training_rows(model) is model
    assert cell not in pickle.dumps(model)
    np.testing.assert_array_equal(model.predict_proba(X), before)
