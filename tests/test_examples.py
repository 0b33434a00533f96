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


def test_fifty_labels_give_a_robust_model(run):
    assert figure_after("robust accuracy:", run("few_labels")) >= 0.7


def test_the_demos_choice_beats_the_undefended_model(run):
    output = run("demo")
    table = io.StringIO(output[output.index("Held-out rows") :])
    scores = pd.read_csv(table, sep=r"\s\s+", engine="python", index_col=0)
    auc = scores["adversarial AUC"]
    assert auc["chosen"] > max(auc["trained at epsilon 0"], 0.9)


def test_one_embedding_serves_two_tasks(run):
    output = run("pretrain")
    for task in ("which digit", "odd or even"):
        pixels, embedding = (
            figure_after(f"{task}, {front}: .* under attack", output)
            for front in ("pixels", "embedding")
        )
        assert embedding > max(pixels, 0.7)


def test_the_payments_are_those_that_their_script_draws(run):
    drawn = pd.read_csv(io.StringIO(run("make_payments")))
    pd.testing.assert_frame_equal(drawn, pd.read_csv(EXAMPLES / "payments.csv"))
