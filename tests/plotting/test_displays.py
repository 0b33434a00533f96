"""The displays draw the numbers that they claim to."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline

from sklearn_acl import (
    EvasionDisplay,
    GapDisplay,
    QueryAttack,
    RobustnessCurveDisplay,
    ThreatModel,
    TrainingRecorder,
    evasion_cost,
    make_gap_scorer,
)

from ..helpers import blobs

X, y = blobs(n_rows=240, spread=2)
LINEAR = LogisticRegression().fit(X, y)


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def drawn(figure):
    """Render to SVG, in which text stays text unless it was read as a formula."""
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
def test_the_curve_of_a_linear_model(ax, scoring):
    display = RobustnessCurveDisplay.from_estimator(
        LINEAR, X, y, epsilons=[0.5, 0, 1], scoring=scoring, ax=ax
    )
    loss = (2 * y - 1) * np.abs(LINEAR.coef_).sum()
    scores = [LINEAR.decision_function(X) - epsilon * loss for epsilon in (0, 0.5, 1)]
    expected = [
        roc_auc_score(y, s) if scoring == "roc_auc" else ((s > 0) == y).mean()
        for s in scores
    ]
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    assert legend(ax) == ["Attacked", "Certified"]
    for line in display.lines_:
        np.testing.assert_allclose(line.get_xydata().T, [[0, 0.5, 1], expected])


def test_models_share_axes_and_a_black_box_has_no_certified_curve(ax):
    bayes = GaussianNB().fit(X, y)
    options = {"epsilons": [0, 0.2], "attack": QueryAttack(n_queries=5), "ax": ax}
    for name, model in {"linear": LINEAR, "bayes": bayes}.items():
        RobustnessCurveDisplay.from_estimator(model, X, y, name=name, **options)
    assert legend(ax) == ["linear, attacked", "linear, certified", "bayes, attacked"]
    first, second, third = (line.get_color() for line in ax.lines)
    assert first == second != third


def test_a_display_makes_its_own_figure():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    display = RobustnessCurveDisplay(epsilons=[0, 1], attacked=[1, 0]).plot(color="red")
    assert display.lines_[0].get_color() == "red"
    pyplot.close(display.figure_)


def test_a_score_that_does_not_exist_is_refused(ax):
    three = blobs(n_classes=3)
    options = {"epsilons": [0], "ax": ax}
    draw = RobustnessCurveDisplay.from_estimator
    with pytest.raises(ValueError, match="scoring must be one of"):
        draw(LINEAR, X, y, scoring="f1", **options)
    with pytest.raises(ValueError, match="needs two classes"):
        draw(LogisticRegression().fit(*three), *three, scoring="recall", **options)
    with pytest.raises(ValueError, match="y lacks a class"):
        draw(LINEAR, X[::2], y[::2], scoring="roc_auc", **options)


def test_a_missing_matplotlib_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="needs matplotlib"):
        RobustnessCurveDisplay.from_estimator(LINEAR, X, y, epsilons=[0])


def search_over(grid, scoring):
    pipe = Pipeline([("rec", TrainingRecorder()), ("clf", LogisticRegression())])
    search = GridSearchCV(pipe, grid, scoring=scoring, refit=False, cv=2)
    return search.fit(X, y)


@pytest.fixture(scope="module")
def search():
    grid = {"clf__C": [1, 1e-4, 1e-2], "clf__class_weight": [None, {0: 9, 1: 1}]}
    return search_over(
        grid, {"neg_gap": make_gap_scorer(epsilon=0.2), "auc": "roc_auc"}
    )


def test_a_line_per_value_of_the_second_parameter(search, ax):
    display = GapDisplay.from_search(
        search, "clf__C", line_param="clf__class_weight", ax=ax
    )
    gaps = -search.cv_results_["mean_test_neg_gap"].reshape(3, 2)[[1, 2, 0]].T
    stds = search.cv_results_["std_test_neg_gap"].reshape(3, 2)[[1, 2, 0]].T
    for line, expected in zip(display.lines_, gaps, strict=True):
        np.testing.assert_allclose(line.get_xydata().T, [[1e-4, 1e-2, 1], expected])
    np.testing.assert_allclose(display.gaps_std, stds)
    assert legend(ax) == [
        "clf__class_weight = None",
        "clf__class_weight = {0: 9, 1: 1}",
    ]
    assert ax.get_xscale() == "log"


def test_other_parameters_are_pooled(search, ax):
    display = GapDisplay.from_search(search, "clf__class_weight", ax=ax)
    gaps = -search.cv_results_["mean_test_neg_gap"].reshape(3, 2).mean(axis=0)
    np.testing.assert_allclose(display.lines_[0].get_ydata(), gaps)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [
        "None",
        "{0: 9, 1: 1}",
    ]


def test_a_search_on_the_gap_alone_with_a_zero_and_a_stray_candidate(ax):
    grid = [{"clf__tol": [0, 1e-4, 1e-2]}, {"clf__C": [2]}]
    search = search_over(grid, make_gap_scorer(epsilon=0.2))
    display = GapDisplay.from_search(search, "clf__tol", ax=ax)
    np.testing.assert_allclose(
        display.gaps[0], -search.cv_results_["mean_test_score"][:3]
    )
    assert ax.get_xscale() == "symlog"


def test_a_search_that_cannot_be_plotted_says_why(search, ax):
    with pytest.raises(ValueError, match=r"no parameter 'C'; it has \['clf__C'"):
        GapDisplay.from_search(search, "C", ax=ax)
    with pytest.raises(ValueError, match="no scorer called 'gap'"):
        GapDisplay.from_search(search, "clf__C", gap="gap", ax=ax)
    with pytest.raises(ValueError, match="'auc' has positive scores"):
        GapDisplay.from_search(search, "clf__C", gap="auc", ax=ax)
    with pytest.raises(NotFittedError):
        GapDisplay.from_search(GridSearchCV(LINEAR, {}), "C", ax=ax)


def test_gaps_from_lists_and_names_from_an_array(ax):
    gaps = [[0.1, 0.2], [0.3, 0.4]]
    display = GapDisplay(
        param_name="C",
        param_range=np.arange(2),
        gaps=gaps,
        gaps_std=gaps,
        line_names=np.array(["a", "b"]),
    ).plot(ax=ax)
    assert [line.get_ydata().tolist() for line in display.lines_] == gaps
    assert legend(ax) == ["a", "b"]


def test_names_stay_text():
    left, right = (figure := Figure()).subplots(1, 2)
    curve = RobustnessCurveDisplay(epsilons=[0], attacked=[1], name=r"_$\oops{$ <b>")
    curve.plot(ax=left)
    zeros = np.zeros((1, 2))
    GapDisplay(
        param_name="$a$",
        param_range=["$b$", r"\$c$"],
        gaps=zeros,
        gaps_std=zeros,
        line_names=["$d^$"],
    ).plot(ax=right)
    svg = drawn(figure)
    for name in r"_$\oops{$ &lt;b&gt;", ">$a$<", ">$b$<", r">\$c$<", ">$d^$<":
        assert name in svg


def test_the_curve_at_an_operating_point(ax):
    options = {"epsilons": [0], "scoring": "recall_at_fpr", "ax": ax}
    display = RobustnessCurveDisplay.from_estimator(
        LINEAR, X, y, max_fpr=0.1, **options
    )
    scores = LINEAR.decision_function(X)
    assert display.attacked == [np.mean(scores[y == 1] > np.sort(scores[y == 0])[-13])]
    assert ax.get_ylabel() == "Recall at 10% false positives"
    with pytest.raises(ValueError, match="needs max_fpr"):
        RobustnessCurveDisplay.from_estimator(LINEAR, X, y, **options)


def test_evasion_is_drawn_for_the_attackers_rows():
    axes, threat = Figure().subplots(ncols=2), ThreatModel(norm=2, classes=[1])
    display = EvasionDisplay.from_estimator(
        LINEAR, X, y, max_epsilon=2, threat=threat, ax=axes, max_features=2
    )
    weights = np.abs(LINEAR.coef_[0])
    distances = LINEAR.decision_function(X[y == 1]) / np.linalg.norm(weights)
    budgets = np.linspace(0, 2, 9)
    assert legend(axes[0]) == ["Found", "Certified"]
    for line in display.lines_:
        x, share = line.get_data()
        drawn_shares = share[x.searchsorted(budgets, "right") - 1]
        assert drawn_shares.tolist() == [np.mean(distances <= e) for e in budgets]
    top = np.argsort(-weights)[:2]
    assert [t.get_text() for t in axes[1].get_yticklabels()] == [f"x{j}" for j in top]
    assert display.bars_.datavalues == pytest.approx(weights[top] / weights.sum())


def test_evasion_displays_share_axes_and_keep_names_as_text(ax):
    rows = pd.DataFrame(X, columns=["$a$", "<b>", "two\nlines", "_d"])
    result = evasion_cost(LogisticRegression().fit(rows, y), rows, y, max_epsilon=1)
    first = EvasionDisplay.from_result(result, name="$x^$", ax=ax)
    second = EvasionDisplay.from_result(result, name="_other", ax=first.ax_)
    assert len({bar.get_y() for bar in second.ax_[1].patches}) == 8
    svg = drawn(ax.figure)
    for name in "$a$", "&lt;b&gt;", r"two\nlines", "_d":
        assert svg.count(f"{name}</text>") == 2
    assert "$x^$, found" in svg
    assert "_other, found" in svg
