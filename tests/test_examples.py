"""The examples run, and show what they claim to."""

import io
import re
import runpy
from pathlib import Path

import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(capsys):
    def output_of(name):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return output_of


def figure_after(label, output):
    """Return the number that follows a pattern at the start of a line."""
    return float(re.search(rf"^{label} (-?\d+\.\d+)", output, re.MULTILINE)[1])


@pytest.mark.parametrize(
    ("name", "label", "low", "high"),
    [
        ("pipeline", "accuracy:", 0.95, 1),
        ("gap", "gap:", 0, 0.05),
        ("search", "adversarial AUC:", 0.95, 1),
        ("few_labels", "robust accuracy:", 0.7, 1),
    ],
)
def test_the_headline_figure(run, name, label, low, high):
    assert low <= figure_after(label, run(name)) <= high


def test_the_demos_choice_beats_both_baselines(run):
    output = run("demo")
    table = io.StringIO(output[output.index("Held-out rows") :])
    scores = pd.read_csv(table, sep=r"\s\s+", engine="python", index_col=0)
    auc = scores["adversarial AUC"]
    assert len(auc) == 3
    assert auc["encoder, chosen"] > auc.drop("encoder, chosen").max()


def test_the_encoder_holds_up_best_on_the_mixed_table(run):
    output = run("mixed_table")
    linear, trees, encoder = (
        figure_after(f"{name} .* under attack", output)
        for name in ("logistic regression", "gradient boosting", "encoder")
    )
    assert encoder > max(linear, trees)
