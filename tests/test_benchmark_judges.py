"""The benchmarks' judges, rivals and records, against answers known in closed form."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from benchmarks import judge, rivals, tables
from benchmarks.datasets import Task, make_table_task

EPSILON = 0.2
WEIGHTS = torch.linspace(-1, 1, 60)


def flatten(x):
    """Zero within 0.15 of zero, so that most clean cells have no gradient."""
    return torch.nn.functional.softshrink(x, 0.15)


def plateau_model(x):
    score = flatten(x) @ WEIGHTS
    return torch.stack([torch.zeros_like(score), score], dim=1)


def plateau_task(immutable=()):
    """Return a task, and each row's worst score, which is at a corner of its box."""
    rng = np.random.default_rng(0)
    X = torch.tensor(rng.normal(size=(200, 60)) * (rng.random((200, 60)) < 0.2)).float()
    y = (plateau_model(X)[:, 1] > 0).long()
    task = Task(X.numpy(), y.numpy(), X.numpy(), y.numpy(), EPSILON, None, immutable)
    push = (1 - 2 * y[:, None]) * WEIGHTS.sign() * torch.tensor(task.budget)
    return task, plateau_model(X + push)[:, 1].numpy()


def test_pgd_alone_finds_the_worst_case_behind_plateaus(monkeypatch):
    monkeypatch.setattr(judge, "CORNER_TRIALS", 0)
    monkeypatch.setattr(judge, "N_TARGETS", 0)
    task, worst = plateau_task()
    expected = ((worst > 0) == task.y_test).mean()
    assert 0.05 < expected < 0.7
    assert judge.judge(plateau_model, task).robust == pytest.approx(expected)


@pytest.mark.parametrize("has_gradients", [True, False])
def test_adversarial_auc_is_exact_behind_plateaus(has_gradients):
    task, worst = plateau_task(immutable=(0, 1, 59))
    with torch.set_grad_enabled(has_gradients):
        verdict = judge.judge_auc(plateau_model, task)
    assert verdict["clean"] == 1
    assert verdict["robust"] == pytest.approx(roc_auc_score(task.y_test, worst))


def test_robust_logistic_regression_without_a_budget_is_the_plain_one():
    task, _ = plateau_task(immutable=tuple(range(60)))
    robust, plain = rivals.robust_logistic(task, 0), rivals.plain_logistic(task, 0)
    np.testing.assert_allclose(robust.weight, plain.weight, atol=0.01)


@pytest.fixture
def data_dir(tmp_path):
    rows = np.arange(400)
    table = {
        "row": rows,
        "amount": np.where(rows % 7, rows % 11, np.nan),
        "kind": np.array(["a", "b", "c"])[rows % 3],
        "label": (rows % 20 == 0).astype(int),
    }
    (tmp_path / "tables").mkdir()
    pd.DataFrame(table).to_csv(tmp_path / "tables" / "toy.csv", index=False)
    return tmp_path


def test_a_table_task_follows_the_protocol(data_dir):
    task = make_table_task("toy", data_dir, few_labels=True)
    assert task.immutable == (2, 3, 4)
    np.testing.assert_allclose(task.X_train[:, :2].std(axis=0), 1, rtol=1e-5)
    assert np.bincount(task.y_train + 1).tolist() == [210, 65, 5]


def test_validation_rows_are_cut_from_the_training_rows(data_dir):
    def spacings(*parts):  # of the row numbers, whatever their scaling
        gaps = np.diff(np.sort(np.concatenate(parts)[:, 0]))
        return np.round(gaps / gaps.min())

    task = make_table_task("toy", data_dir, validation=True)
    np.testing.assert_array_equal(
        spacings(task.X_train, task.X_test),
        spacings(make_table_task("toy", data_dir).X_train),
    )


def test_redo_measures_one_model_again_and_keeps_the_others(data_dir):
    models = ["plain-logistic", "robust-logistic"]
    argv = ["--data-dir", str(data_dir), "--out", str(data_dir), "--sets", "toy"]
    argv += ["--seeds", "0", "--labels", "all", "--models", *models]
    tables.main(argv)
    path = data_dir / "tables.csv"
    first = pd.read_csv(path)
    first.assign(robust=-1).to_csv(path, index=False)
    tables.main([*argv, "--redo", "robust-logistic"])
    assert pd.read_csv(path)["robust"].tolist() == [-1, first["robust"][1]]
