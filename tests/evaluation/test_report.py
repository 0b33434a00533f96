"""The report's figures, intervals, warnings and two renderings."""

import pickle
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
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
from sklearn_acl._evaluation.intervals import estimate_auc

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
    unit = small_encoder(loss="nt_xent", n_components=4)
    models = {
        "linear": model,
        "tree": DecisionTreeClassifier(random_state=0).fit(X, y),
        "deep": fit_briefly(make_pipeline(unit, small_mlp()), X, y),
        "votes": VotingClassifier([("only", LogisticRegression())]).fit(X, y),
    }
    report = robustness_report(models, X, y, epsilons=[0.3], attack=FEW_QUERIES)
    frame = report.to_frame().set_index(["metric", "model"])
    accuracy = frame.loc["accuracy"]
    assert accuracy.index.tolist() == list(models)
    assert accuracy["certified"].isna().tolist() == [False, True, True, True]
    assert (accuracy["attacked"] < accuracy["clean"]).all()
    assert frame.loc["roc_auc", "clean"].isna().tolist() == [False, False, False, True]
    assert "tree has no certificate" in str(report)
    assert "n/a" in report._repr_html_()
    with pytest.raises(ValueError, match=r"(?s)QueryAttack.*the model 'tree'"):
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
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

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
    page = Page(report._repr_html_())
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
        ({"epsilons": [1], "attack": "pgd"}, "attack must be"),
    ],
)
def test_bad_options_are_named(linear, options, message):
    with pytest.raises(ValueError, match=message):
        robustness_report(*linear, **options)


def test_an_empty_dict_is_refused(linear):
    with pytest.raises(ValueError, match="distinct names"):
        robustness_report({}, *linear[1:], epsilons=[1])
