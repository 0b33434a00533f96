"""Wherever time runs out, what is returned is sound and says that it is unfinished."""

from copy import deepcopy
from functools import cache
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression

from sklearn_acl import (
    EvasionDisplay,
    RobustnessCurveDisplay,
    ThreatModel,
    certify,
    evasion_cost,
    generalization_gap,
    make_adversarial_scorer,
    robustness_report,
)
from sklearn_acl._progress import out_of_time

from ..brute_force import legal_edits, worst_case
from ..helpers import blobs, fit_briefly, shrink_batches, small_mlp
from ..tree_libraries import make_trees

MODELS = {
    "linear": LogisticRegression(),
    "network": small_mlp(),
    "trees": make_trees("boosting"),
    "calibrated": CalibratedClassifierCV(make_trees("boosting"), cv=2),
}
X, y = blobs(24, 2)
X = (2 * X).round()
FIELDS = {"integer": [0, 1], "norm": 1}
THREAT = ThreatModel(**FIELDS)
LIMITS = [1, 4, 9, 20]

pytestmark = pytest.mark.filterwarnings("ignore:.*(time ran out|one class)")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A second passes whenever the time is read, and there are three chunks."""
    ticks = SimpleNamespace(monotonic=count().__next__)
    monkeypatch.setattr("sklearn_acl._progress.time", ticks)
    shrink_batches(monkeypatch, 16)


@cache
def fitted(name):
    model = fit_briefly(MODELS[name], X, y)
    edits = legal_edits(X, 2, FIELDS)
    return model, worst_case(model, edits, y, convert=np.asarray)[0]


@pytest.mark.parametrize("name", MODELS)
def test_a_certificate_is_sound_at_every_limit(name):
    model, _ = fitted(name)
    whole = certify(model, X, y, epsilon=2, threat=THREAT)
    parts = [
        certify(model, X, y, epsilon=2, threat=THREAT, time_limit=t)
        for t in (*LIMITS, 1e6)
    ]
    for part in parts:
        assert whole.certified[part.certified].all()
        assert whole.certified.sum() <= part.certified.sum() + part.n_open
        assert 0 <= part.auc <= whole.auc
    assert parts[0].n_open == (model.predict(X) == y).sum()
    assert (parts[-1].n_open, parts[-1].auc) == (0, whole.auc)


@pytest.mark.parametrize("name", MODELS)
def test_a_report_brackets_the_truth_at_every_limit(name):
    model, survives = fitted(name)
    for limit in LIMITS:
        options = {"threat": THREAT, "max_fpr": 0.1, "time_limit": 2 * limit}
        report = robustness_report({"m": model}, X, y, epsilons=[2], **options)
        frame = report.to_frame().set_index("metric").drop("false_positive_rate")
        assert (frame.certified <= frame.attacked).all()
        assert frame.certified.accuracy <= survives.mean() <= frame.attacked.accuracy
        if n_open := report.n_open["m", 2]:
            assert f"{n_open} of 24 rows open" in " ".join(report.warnings)
        else:
            assert frame.attacked.accuracy == survives.mean()


@pytest.mark.parametrize("name", ["linear", "network", "trees"])
def test_costs_bracket_the_truth_at_every_limit(name):
    model, survives = fitted(name)
    for limit in LIMITS:
        options = {"threat": THREAT, "time_limit": 2 * limit}
        result = evasion_cost(model, X, y, max_epsilon=2, **options)
        evades = np.isfinite(result.cost)
        np.testing.assert_array_equal(model.predict(result.examples) != y, evades)
        assert survives[result.certified == 2].all()
        assert 0 <= (~survives).sum() - evades.sum() <= result.n_open


def test_what_is_unfinished_says_so():
    model, drawn = fitted("network")[0], {"time_limit": 1, "ax": Figure().subplots()}
    with pytest.raises(TimeoutError, match="of 24 rows open"):
        generalization_gap(model, X, y, X, y, epsilon=2, time_limit=1)
    for measure in (
        lambda: certify(model, X, y, epsilon=2, time_limit=1),
        lambda: evasion_cost(model, X, y, max_epsilon=2, time_limit=1),
        lambda: robustness_report(model, X, y, epsilons=[2], time_limit=1),
        lambda: EvasionDisplay.from_estimator(model, X, y, max_epsilon=2, **drawn),
        lambda: RobustnessCurveDisplay.from_estimator(
            model, X, y, epsilons=[2], **drawn
        ),
    ):
        with pytest.warns(UserWarning, match=r"time ran out with \d+ of 24 rows open"):
            measure()


@pytest.mark.parametrize(
    "scoring", ["roc_auc", "accuracy", lambda model, X, y: 1.0], ids=type
)
def test_a_scorer_gives_the_finished_figure_or_none(scoring):
    model = deepcopy(fitted("network")[0])  # with no finished attack to share
    with pytest.raises(TimeoutError, match="of 24 rows open"):
        make_adversarial_scorer(scoring, epsilon=1, time_limit=2)(model, X, y)
    patient = make_adversarial_scorer(scoring, epsilon=1, time_limit=1e6)
    assert patient(model, X, y) == make_adversarial_scorer(scoring, epsilon=1)(
        model, X, y
    )


def test_an_interrupt_passes_through_and_leaves_no_deadline():
    class Interrupted(LogisticRegression):
        def decision_function(self, rows):
            if not np.isin(rows, X).all():
                raise KeyboardInterrupt
            return super().decision_function(rows)

    with pytest.raises(KeyboardInterrupt):
        robustness_report(Interrupted().fit(X, y), X, y, epsilons=[0.3], time_limit=9)
    assert not any(out_of_time() for _ in range(20))


def test_progress_is_shown_only_when_asked(capsys):
    model, _ = fitted("linear")
    certify(model, X, y, epsilon=1)
    assert not capsys.readouterr().err
    certify(model, X, y, epsilon=1, verbose=1)
    make_adversarial_scorer(epsilon=1, verbose=1)(model, X, y)
    shown = capsys.readouterr().err
    assert "Certifying: 100%" in shown
    assert "Attacking: 100%" in shown
