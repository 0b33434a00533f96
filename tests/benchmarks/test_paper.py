"""The command that repeats the paper's experiments, on made-up data."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.decomposition import PCA

from benchmarks.paper import __main__ as command
from benchmarks.paper import data, design, gaps, rates
from benchmarks.paper.network import differentiable
from benchmarks.paper.verdicts import judge_gaps, judge_rates

TINY = design.Setting(epsilon=0.1, max_iter=1, n_repeats=1, n_tuples=30, n_rows=30)


@pytest.fixture
def data_dir(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    for stem in ("a9a", "spambase", "waveform", "mnist", "cifar10_subset"):
        X = rng.uniform(size=(90, 8)) * 0.5 + np.eye(8)[y] * 0.5
        scale = 255 if stem in ("mnist", "cifar10_subset") else 1
        np.savez(tmp_path / f"{stem}.npz", X=X * scale, y=y)
    return tmp_path


@pytest.fixture
def tiny(monkeypatch):
    settings = dict.fromkeys(design.QUICK.settings, TINY)
    protocol = replace(design.QUICK, n_rate_repeats=1, settings=settings)
    monkeypatch.setattr(command, "QUICK", protocol)
    monkeypatch.setattr(design, "HIDDEN_LAYER_SIZES", (16,))
    monkeypatch.setitem(rates.SWEEPS, "quick", rates.Sweep((1, 4), (16, 32), 200, 10))
    return protocol


def test_it_resumes_and_then_reports_on_every_data_set(tiny, data_dir, monkeypatch):
    out, measured, measure = data_dir / "out", [], gaps.GapRun.measure
    arguments = ["--quick", "--out", str(out), "--data-dir", str(data_dir)]

    def interrupt_the_fourteenth(run):
        measured.append(run)
        if len(measured) == 14:
            raise KeyboardInterrupt
        return measure(run)

    monkeypatch.setattr(gaps.GapRun, "measure", interrupt_the_fourteenth)
    with pytest.raises(KeyboardInterrupt):
        command.main(arguments)
    command.main([*arguments, "--report-only"])
    verdicts = (out / "gap_verdicts.txt").read_text()
    assert "wine" in verdicts
    assert "a9a" not in verdicts  # its second half is not done

    command.main(arguments)
    runs = pd.read_csv(out / "gaps.csv")
    assert len(runs) == len(measured) - 1 == 6 * 2 * 4
    assert set(runs["dataset"]) == {*design.TABLES, *design.IMAGES}
    assert runs.filter(regex="_(risk|auc)").notna().all(axis=None)
    assert list(runs.loc[runs["dataset"] == "wine", "dimension"]) == [13, 3, 3, 13] * 2
    assert list(runs["l1_lambda"] > 0) == list(runs["variant"] == "l1")
    assert len(pd.read_csv(out / "rates.csv")["gap"]) == 8
    assert len(list(out.glob("*.png"))) == 2


def test_an_early_stop_favours_no_data_set():
    runs = gaps.gap_runs(design.FULL, None, list(design.FULL.settings))
    done = pd.Series(run.dataset for run in runs[: len(runs) * 2 // 5]).value_counts()
    planned = pd.Series(run.dataset for run in runs).value_counts()
    assert (done / planned).tolist() == [0.4] * 6


def test_a_repeat_scores_the_same_tuples_from_both_sides(tiny, data_dir):
    """So a model that learns nothing from its rows has gaps that cancel exactly."""
    first, second = (
        gaps.GapRun(tiny, data_dir, "a9a", 0, half, "original") for half in (0, 1)
    )
    split, encoder = first.fit()
    other = second.fit()[0]
    np.testing.assert_allclose(  # a lower limit is minus the mean that was taken off
        split.X_test - split.bounds[0], other.X_train - other.bounds[0], atol=1e-6
    )
    swapped = data.Split(
        split.X_test, split.y_test, split.X_train, split.y_train, split.bounds
    )
    one, two = first.score(split, encoder), second.score(swapped, encoder)
    assert (
        one["train_risk"] == two["test_risk"] != one["test_risk"] == two["train_risk"]
    )


@pytest.mark.parametrize("dataset", ["spambase", "mnist"])
@pytest.mark.parametrize("variant", ["original", "projected_raw"])
def test_the_function_attacked_is_the_encoder(tiny, data_dir, dataset, variant):
    split, encoder = gaps.GapRun(tiny, data_dir, dataset, 0, 0, variant).fit()
    embedded = differentiable(encoder)(torch.tensor(split.X_test))
    np.testing.assert_allclose(embedded, encoder.transform(split.X_test), atol=1e-5)


def test_the_network_learns_in_low_precision(tiny, data_dir):
    setting = replace(TINY, epsilon=0.01, max_iter=60)
    protocol = replace(tiny, settings={"mnist": setting})
    _, encoder = gaps.GapRun(protocol, data_dir, "mnist", 0, 0, "original").fit()
    assert encoder.loss_curve_[-1] < encoder.loss_curve_[0] - 0.5


def test_missing_data_and_missing_results_are_explained(tmp_path):
    with pytest.raises(SystemExit, match=r"a9a\.npz"):
        command.main(["--out", str(tmp_path), "--data-dir", str(tmp_path)])
    with pytest.raises(SystemExit, match="no finished repeat"):
        command.main(["--out", str(tmp_path), "--report-only"])


def test_without_a_directory_it_asks_openml(monkeypatch):
    def fetch_openml(name, **options):
        assert name == "waveform-5000"
        return sparse.csr_matrix(np.eye(40)), np.array(["b", "a"] * 20)

    monkeypatch.setattr(data, "fetch_openml", fetch_openml)
    X, y = data.load.__wrapped__("waveform", None)
    np.testing.assert_array_equal(X, np.eye(40, 21))
    assert list(y[:2]) == [1, 0]


def test_centred_pixels_keep_their_range_and_components_have_none(data_dir):
    split = data.make_split("mnist", data_dir, None, seed=0, half=0)
    low, high = np.array(split.bounds)
    np.testing.assert_allclose(split.X_train.mean(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(high - low, 1, atol=1e-6)
    assert ((low <= split.X_test) & (split.X_test <= high)).all()
    assert split.project(PCA(2)).bounds is None


@pytest.mark.parametrize(("loss", "k"), [("hinge", 3), ("logistic", 1)])
def test_the_rate_experiments_use_the_true_worst_case(loss, k):
    generator = torch.Generator().manual_seed(0)
    weight, anchors, differences = (
        torch.randn(shape, generator=generator) for shape in [(2, 3), (9, 3), (9, k, 3)]
    )
    corners = rates.EPSILON * torch.tensor(list(product([-1, 1], repeat=3)))
    margins = (anchors[:, None] + corners) @ weight.T @ (differences @ weight.T).mT
    losses = {
        "hinge": (1 - margins.amin(dim=2)).relu(),
        "logistic": (-margins).exp().sum(dim=2).log1p(),
    }
    found = rates.adversarial_risk(weight, rates.Tuples(anchors, differences), loss)
    assert found.item() == pytest.approx(losses[loss].amax(dim=1).mean().item())


@pytest.mark.parametrize(
    ("gap", "noise", "auc", "verdict", "test"),
    [
        (0.05, 0.01, 0.9, "reproduced", "better"),
        (0.05, 0.01, 0.7, "reproduced", "worse"),
        (0.15, 0.01, 0.9, "not reproduced", "better"),
        (0.099, 0.0001, 0.8, "not reproduced", "unclear"),  # certain, but negligible
        (0.09, 0.05, 0.8, "inconclusive", "unclear"),
        (0.0, 0.0, 0.5, "inconclusive", "worse"),  # a useless model has no gap
    ],
)
def test_gap_verdicts(gap, noise, auc, verdict, test):
    rows = []
    for repeat, half, variant in product(range(10), (0, 1), design.VARIANTS):
        own_gap, own_auc = gap + noise * (-1) ** repeat, auc
        if variant == "original":
            own_gap, own_auc = 0.1, 0.8
        train_auc = own_auc + own_gap + 0.3 * (-1) ** half  # one half is easier
        rows.append(
            {"dataset": "wine", "repeat": repeat, "variant": variant}
            | {"train_auc": train_auc, "test_auc": own_auc}
            | {"train_risk": 2 - train_auc, "test_risk": 2 - own_auc}
        )
    verdicts = judge_gaps(pd.DataFrame(rows))
    assert len(verdicts) == 2 * 3
    assert (set(verdicts["verdict"]), set(verdicts["test"])) == ({verdict}, {test})
    np.testing.assert_allclose(verdicts["gap_before"], 0.1)


@pytest.mark.parametrize(
    ("against", "dataset", "exponent", "verdict"),
    [
        ("k", "noisy", 0.1, "reproduced"),
        ("k", "noisy", 1, "not reproduced"),
        ("n", "noisy", -0.5, "reproduced"),
        ("n", "separable", -0.5, "not reproduced"),
        ("n", "separable", -1, "reproduced"),
    ],
)
def test_rate_verdicts(against, dataset, exponent, verdict):
    runs = pd.DataFrame(
        {"dataset": dataset, "against": against, "repeat": repeat, against: size}
        | {"gap": (1 + repeat) * size**exponent}
        for repeat, size in product(range(3), [1, 4, 16, 64])
    )
    (row,) = judge_rates(runs).itertuples()
    assert (row.exponent, row.verdict) == (pytest.approx(exponent), verdict)
