"""The report's figures, intervals, warnings and two renderings."""

import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    average_precision_score,
    recall_score,
    roc_auc_score,
    roc_curve,
)
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from sklearn_acl import (
    GradientAttack,
    LabeledOnly,
    QueryAttack,
    ThreatModel,
    certify,
    make_adversarial_scorer,
    robustness_report,
)
from sklearn_acl._evaluation.intervals import (
    estimate_auc,
    estimate_rate,
    estimate_recall_at_fpr,
)
from sklearn_acl._evaluation.metrics import least_average_precision
from sklearn_acl._models.linear.model import LinearModel

from ..helpers import blobs, fit_briefly, small_encoder, small_mlp

KINDS = ["clean", "attacked", "certified"]
FEW_QUERIES = QueryAttack(n_queries=20)


def figures(report):
    return report.to_frame().set_index(["metric", "epsilon"])


@pytest.fixture(scope="module")
def linear():
    X, y = blobs()
    return LogisticRegression().fit(X, y), X, y


@pytest.mark.parametrize("n_classes", [2, 3])
def test_figures_are_those_of_the_scorers_and_of_certify(n_classes):
    X, y = blobs(n_rows=60, n_classes=n_classes)
    model = make_pipeline(small_encoder(), LogisticRegression()).fit(X, y)
    attack = GradientAttack(n_steps=10, n_restarts=0)
    frame = figures(robustness_report(model, X, y, epsilons=[0.2, 0], attack=attack))
    certificate = certify(model, X, y, epsilon=0.2)
    for metric, proven in (
        ("accuracy", certificate.accuracy),
        ("roc_auc", certificate.auc),
    ):
        clean, attacked = (
            make_adversarial_scorer(metric, epsilon=epsilon, attack=attack)(model, X, y)
            for epsilon in (0, 0.2)
        )
        assert frame.loc[(metric, 0), KINDS].tolist() == pytest.approx([clean] * 3)
        assert frame.loc[(metric, 0.2), "attacked"] == pytest.approx(attacked, abs=2e-3)
        assert frame.loc[(metric, 0.2), "certified"] == proven
    assert ("recall" in frame.index) == (n_classes == 2)


def test_recall_and_false_positives_follow_the_deployed_threshold():
    X, y = blobs(spread=1.5)
    y = np.array(["fraud", "ok"])[y]
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.2)
    model.set_params(pos_label="fraud").fit(X, y)
    threat = ThreatModel(classes=["fraud"])
    report = robustness_report(model, X, y, epsilons=[0.5], threat=threat)
    edited = X + 0.5 * np.sign(model.estimator_.coef_)
    clean, attacked = (
        recall_score(y, model.predict(rows), pos_label="fraud") for rows in (X, edited)
    )
    frame = figures(report)
    assert frame.loc[("recall", 0.5), KINDS].tolist() == [clean, attacked, attacked]
    false_alarms = (model.predict(X[y == "ok"]) == "fraud").mean()
    assert frame.loc[("false_positive_rate", 0.5), KINDS].tolist() == [false_alarms] * 3
    assert "Recall for class 'fraud'" in str(report)
    other = figures(robustness_report(model, X, y, epsilons=[0], pos_label="ok"))
    assert other.loc[("recall", 0), "clean"] == pytest.approx(1 - false_alarms)


def test_rates_have_exact_binomial_intervals(linear):
    frame = figures(robustness_report(*linear, epsilons=[0.5]))
    for metric, n_rows in ("accuracy", 120), ("recall", 60):
        row = frame.loc[metric, 0.5]
        expected = binomtest(round(row["attacked"] * n_rows), n_rows).proportion_ci()
        assert (row["attacked_low"], row["attacked_high"]) == pytest.approx(expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_auc_intervals_cover_the_truth(n_classes):
    rng, labels = np.random.default_rng(0), np.arange(90) % n_classes
    shift = 1.5 * np.eye(n_classes)[labels][:, 1 if n_classes == 2 else 0 :]
    samples = [shift + rng.normal(size=shift.shape) for _ in range(60)]
    values, low, high = np.array([estimate_auc(labels, s) for s in samples]).T
    truth = norm.cdf(1.5 / np.sqrt(2))
    assert ((low <= truth) & (truth <= high)).mean() >= 0.9
    assert (high - low).mean() < 1.6 * 2 * 1.96 * values.std()


def test_a_perfect_auc_on_few_rows_is_still_uncertain():
    labels = np.arange(10) % 2
    assert estimate_auc(labels, labels[:, None] * 1.0).low < 0.6


def test_a_weak_attack_never_improves_with_the_budget():
    X, y = blobs()
    tree = DecisionTreeClassifier(random_state=0).fit(X, y)
    epsilons, attack = np.linspace(0.5, 0.6, 6), QueryAttack(n_queries=1)
    frame = figures(robustness_report(tree, X, y, epsilons=epsilons, attack=attack))
    for metric in "accuracy", "roc_auc":
        assert frame.loc[metric, "attacked"].is_monotonic_decreasing


def test_models_without_a_certificate_stand_beside_the_others(linear):
    model, X, y = linear
    models = {
        "linear": model,
        "bayes": GaussianNB().fit(X, y),
        "votes": VotingClassifier([("only", LogisticRegression())]).fit(X, y),
    }
    report = robustness_report(models, X, y, epsilons=[0.3], attack=FEW_QUERIES)
    frame = report.to_frame().set_index(["metric", "model"])
    accuracy = frame.loc["accuracy"]
    assert accuracy.index.tolist() == list(models)
    assert accuracy["certified"].isna().tolist() == [False, True, True]
    assert (accuracy["attacked"] < accuracy["clean"]).all()
    assert frame.loc["roc_auc", "clean"].isna().tolist() == [False, False, True]
    assert "bayes has no certificate" in str(report)
    assert "n/a" in report._repr_html_()
    with pytest.raises(ValueError, match=r"(?s)QueryAttack.*the model 'bayes'"):
        robustness_report(models, X, y, epsilons=[0.3])


def test_the_second_opinion_exposes_a_masked_gradient():
    # The logit slopes gently upwards, and falls off a cliff beyond x = 0.9.
    model = fit_briefly(small_mlp(hidden_layer_sizes=(2,)), [[0.0], [1.0]], [0, 1])
    model.coefs_ = [np.array([[1.0, 1]]), np.array([[0.01], [-100]])]
    model.intercepts_ = [np.array([5, -0.9]), np.array([1.0])]
    X, attack = np.zeros((4, 1)), GradientAttack(n_restarts=0)
    with pytest.warns(UserWarning, match="QueryAttack broke 4 of 4 rows") as caught:
        report = robustness_report(model, X, [1] * 4, epsilons=[1], attack=attack)
    assert report.warnings == [str(warning.message) for warning in caught]
    assert caught[0].filename == __file__
    assert figures(report).loc[("accuracy", 1), "attacked"] == 0
    assert "QueryAttack broke" in str(report)


@pytest.mark.parametrize("model", [DummyClassifier(), LogisticRegression(C=1e-6)])
def test_predicting_one_class_is_not_robustness(model):
    X, y = blobs(n_classes=3)
    y = np.where(y == 0, "rare", "usual")
    with pytest.warns(UserWarning, match="predicting one class, 'usual'") as caught:
        robustness_report(
            model.fit(X, y), X, y, epsilons=[0.1, 0.2], attack=FEW_QUERIES
        )
    assert len(caught) == 1


def test_unlabelled_rows_are_left_out():
    X, y = blobs()
    y[:40] = -1
    model = LabeledOnly(LogisticRegression()).fit(X, y)
    clean = figures(robustness_report(model, X, y, epsilons=[0])).loc[
        "roc_auc", "clean"
    ]
    assert clean.item() == roc_auc_score(y[40:], model.decision_function(X[40:]))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.elements, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_names_stay_text():
    X, y = blobs(n_columns=3, n_classes=3)
    X = pd.DataFrame(X, columns=["<u>a</u>", "b", "c"])
    y = np.where(y == 0, "<i>$1$", "<script>&amp;é")
    models = {"<b>$x$</b>": LogisticRegression(C=1e-6).fit(X, y)}
    threat = ThreatModel(immutable=["<u>a</u>"])
    with pytest.warns(UserWarning, match="one class"):
        report = robustness_report(models, X, y, epsilons=[0.1], threat=threat)
    page = Page(report.to_html())
    assert not page.tags & {"b", "i", "u", "script"}
    for name in "<b>$x$</b>", "<u>a</u>", "<script>&amp;é":
        assert name in page.text
        assert name in str(report)


def test_a_long_scale_does_not_hide_the_rest_of_the_threat(linear):
    threat = ThreatModel(scale=linear[1].std(axis=0) / 1e3, classes=[1])
    report = robustness_report(*linear, epsilons=[0], threat=threat)
    assert "ThreatModel(scale=..., classes=(1,))" in report._repr_html_()


def test_a_report_pickles_and_prints_without_pandas(linear, monkeypatch):
    report = pickle.loads(pickle.dumps(robustness_report(*linear, epsilons=[0.5])))
    accuracy = figures(report).loc[("accuracy", 0.5), "attacked"]
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert f"{accuracy:.3f} [" in str(report)
    with pytest.raises(ImportError, match="needs pandas"):
        report.to_frame()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilons": 0.1}, "epsilons must be a list"),
        ({"epsilons": []}, "epsilons must be a list"),
        ({"epsilons": [-1]}, "Each of epsilons"),
        ({"epsilons": [1], "pos_label": "spam"}, "pos_label must be one of"),
        ({"epsilons": [1], "max_fpr": 5}, "max_fpr is a share"),
        ({"epsilons": [1], "max_fpr": 0}, "max_fpr must be"),
        ({"epsilons": [1], "sample_weight": [1, 2]}, "sample_weight has shape"),
        ({"epsilons": [1], "sample_weight": -np.ones(120)}, "sample_weight must be"),
        ({"epsilons": [1], "attack": "pgd"}, "attack must be"),
    ],
)
def test_bad_options_are_named(linear, options, message):
    with pytest.raises(ValueError, match=message):
        robustness_report(*linear, **options)


def test_an_empty_dict_is_refused(linear):
    with pytest.raises(ValueError, match="distinct names"):
        robustness_report({}, *linear[1:], epsilons=[1])


@pytest.fixture(scope="module")
def lopsided():
    """The rare class sorts first, so its scores are the estimator's, negated."""
    rng = np.random.default_rng(0)
    is_fraud = np.arange(400) < 40
    X = rng.normal(size=(400, 3)) + 1.4 * is_fraud[:, None]
    y = np.where(is_fraud, "fraud", "honest")
    return LogisticRegression().fit(X, y), X, y


FRAUD = {"epsilons": [0.2], "threat": ThreatModel(classes=["fraud"])}


@pytest.mark.parametrize("weights", [None, np.arange(400) % 4])
def test_the_operating_point_is_set_on_clean_rows(lopsided, weights):
    model, X, y = lopsided
    report = robustness_report(*lopsided, **FRAUD, max_fpr=0.05, sample_weight=weights)
    frame, is_fraud = figures(report), y == "fraud"
    clean = -model.decision_function(X)
    attacked = clean - 0.2 * np.abs(model.coef_).sum() * is_fraud
    for kind, scores in ("clean", clean), ("attacked", attacked):
        fpr, tpr, _ = roc_curve(
            is_fraud, scores, sample_weight=weights, drop_intermediate=False
        )
        expected = {
            "recall_at_fpr": tpr[fpr <= 0.05 + 1e-12].max(),
            "average_precision": average_precision_score(
                is_fraud, scores, sample_weight=weights
            ),
            "roc_auc": roc_auc_score(is_fraud, scores, sample_weight=weights),
            "recall": recall_score(is_fraud, scores > 0, sample_weight=weights),
        }
        for metric, value in expected.items():
            assert frame.loc[(metric, 0.2), kind] == pytest.approx(value)
    assert frame["certified"].tolist() == pytest.approx(frame["attacked"], abs=0.01)


def test_attacked_negatives_do_not_move_the_threshold(linear):
    model, X, y = linear
    frame = figures(robustness_report(*linear, epsilons=[0.3], max_fpr=0.1))
    scores = model.decision_function(X)
    threshold = np.sort(scores[y == 0])[-7]  # 6 of the 60 negatives lie above it
    expected = np.mean(scores[y == 1] - 0.3 * np.abs(model.coef_).sum() > threshold)
    assert frame.loc[("recall_at_fpr", 0.3), "attacked"] == expected


def test_whole_weights_act_as_repeated_rows_but_widen_the_intervals(lopsided):
    model, X, y = lopsided
    counts = np.arange(400) % 4
    options = FRAUD | {"max_fpr": 0.05}
    weighted, rescaled = (
        figures(robustness_report(*lopsided, **options, sample_weight=weights))
        for weights in (counts, counts / 1000)
    )
    rows = X.repeat(counts, axis=0), y.repeat(counts)
    repeated = figures(robustness_report(model, *rows, **options))
    np.testing.assert_allclose(weighted[KINDS], repeated[KINDS])
    np.testing.assert_allclose(weighted.iloc[:, 1:], rescaled.iloc[:, 1:])
    assert (weighted["clean_low"] < repeated["clean_low"]).all()


def test_weighted_intervals_cover_the_truth():
    rng, labels, covered = np.random.default_rng(0), np.arange(400) % 2, []
    truths = norm.cdf([1.5, 1.5 / np.sqrt(2), 1.5 - norm.isf(0.03)])
    for _ in range(60):
        scores, weights = rng.normal(1.5 * labels), rng.lognormal(size=400)
        is_positive = labels == 1
        _, low, high = np.transpose(
            [
                estimate_rate(scores[is_positive] > 0, weights[is_positive]),
                estimate_auc(labels, scores[:, None], weights),
                estimate_recall_at_fpr(is_positive, scores, scores, weights, 0.03),
            ]
        )
        covered.append((low <= truths) & (truths <= high))
    assert (np.mean(covered, axis=0) >= 0.9).all()


def test_certified_average_precision_holds_for_every_better_ranking():
    rng = np.random.default_rng(0)
    for _ in range(100):
        is_positive, scores = np.arange(6) < 3, rng.integers(0, 3, 6).astype(float)
        weights = rng.choice([0.3, 1, 4], 6)
        better = scores + (2 * is_positive - 1) * rng.choice([0, 0.1, 1], 6)
        actual = average_precision_score(is_positive, better, sample_weight=weights)
        assert least_average_precision(is_positive, scores, weights) <= actual + 1e-12


def test_a_lopsided_report_leads_with_recall_but_keeps_its_frame(lopsided, linear):
    report = robustness_report(*lopsided, **FRAUD)
    for text in str(report), report.to_html():
        assert text.index("Recall for class") < text.index("Accuracy")
        assert "max_fpr=0.01" in text
    assert report.to_frame()["metric"][0] == "accuracy"
    assert "pos_label='fraud'" in str(robustness_report(*lopsided, epsilons=[0]))
    balanced = str(robustness_report(*linear, epsilons=[0]))
    assert balanced.index("Accuracy") < balanced.index("Recall")
    assert "max_fpr" not in balanced


def test_max_fpr_needs_two_classes():
    X, y = blobs(n_classes=3)
    with pytest.raises(ValueError, match="max_fpr needs two classes"):
        robustness_report(LogisticRegression().fit(X, y), X, y, epsilons=[0], max_fpr=1)


def test_the_page_is_self_contained_and_draws_the_figures(linear, tmp_path):
    report = robustness_report(*linear, epsilons=[0.5, 1])
    assert report.to_html(tmp_path / "report.html") is None
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert html == report.to_html()
    page = Page(html)
    assert not any({"src", "href"} & set(attrs) for _, attrs in page.elements)
    dots = [attrs for tag, attrs in page.elements if tag == "circle"]
    x, y = np.array([(dot["cx"], dot["cy"]) for dot in dots], dtype=float).T
    rows = figures(report).loc["accuracy"]
    drops = rows["clean"] - rows["attacked"]
    assert x[1] == pytest.approx((x[0] + x[2]) / 2)
    assert (y[1] - y[0]) / (y[2] - y[0]) == pytest.approx(drops[0.5] / drops[1], 0.01)


def test_control_characters_in_a_name_are_spelled_out(linear):
    name = "two\nlines\x1b[2J\u202e"
    with pytest.warns(UserWarning, match=r"two\\nlines"):
        report = robustness_report(
            {name: DummyClassifier().fit(*linear[1:])},
            *linear[1:],
            epsilons=[0.1],
            attack=FEW_QUERIES,
        )
    for text in str(report), Page(report.to_html()).text:
        assert r"two\nlines\x1b[2J\u202e" in text
        assert not {"\x1b", "\u202e"} & set(text)
    assert set(report.to_frame()["model"]) == {name}


def test_a_class_met_only_in_the_test_rows_counts_as_an_error(linear):
    model, X, y = linear
    y = np.where(np.arange(120) < 30, 2, y)
    with pytest.warns(UserWarning, match=r"y holds \[2\]"):
        frame = figures(robustness_report(model, X, y, epsilons=[0], max_fpr=0.5))
    expected = np.mean(model.predict(X) == y)
    assert frame.loc[("accuracy", 0), KINDS].tolist() == [expected] * 3


def test_reports_in_threads_keep_their_own_warnings(linear):
    barrier, (_, X, y) = Barrier(2, timeout=30), linear

    class Noisy(DummyClassifier):
        def predict(self, X):
            if not hasattr(self, "has_met_"):
                self.has_met_ = barrier.wait()
                warnings.warn(f"seed {self.random_state}", stacklevel=1)
                barrier.wait()
            return (X[:, 1] > X[:, 0]).astype(int)

    def warned(seed):
        model = Noisy(random_state=seed).fit(X, y)
        report = robustness_report(model, X, y, epsilons=[0], attack=FEW_QUERIES)
        return report.warnings

    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(2) as pool:
        assert list(pool.map(warned, [0, 1])) == [["Noisy: seed 0"], ["Noisy: seed 1"]]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda proof: proof._replace(certified=proof.certified | True),
            "did better than",
        ),
        (lambda proof: proof._replace(bounds=proof.bounds + 0.1), "did better than"),
        (lambda proof: int("a bug"), "a bug"),
    ],
    ids=["rows", "scores", "no refusal"],
)
def test_a_faulty_certificate_is_an_error_and_never_a_figure(
    linear, monkeypatch, spoil, message
):
    sound = LinearModel.bound
    monkeypatch.setattr(LinearModel, "bound", lambda *args: spoil(sound(*args)))
    with pytest.raises(ValueError, match=message):
        robustness_report(*linear, epsilons=[0.5])


def test_a_budget_of_zero_forbids_free_switches():
    X, y = np.array([[0.0], [1.0]] * 10), np.array([0, 1] * 10)
    model, threat = LogisticRegression().fit(X, y), ThreatModel(categories={0: [0, 1]})
    frame = figures(robustness_report(model, X, y, epsilons=[0, 1], threat=threat))
    assert frame.loc["accuracy", KINDS].to_numpy().tolist() == [[1, 1, 1], [1, 0, 0]]


def test_a_bound_left_open_ranks_last():
    labels, bounds = np.array([0, 0, 1, 1]), np.c_[[0.0, np.inf, 1.0, -np.inf]]
    assert estimate_auc(labels, bounds).value == 0.25
