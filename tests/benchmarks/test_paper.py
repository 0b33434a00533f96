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
from benchmarks.paper.verdicts import judge_gaps, judge_rates

TINY = design.Size(max_iter=1, batch_size=30, n_train=30, n_test=30, n_epsilons=1)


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
    sizes = dict.fromkeys(design.QUICK.sizes, TINY)
    protocol = replace(design.QUICK, n_repeats=1, sizes=sizes)
    monkeypatch.setattr(command, "QUICK", protocol)
    monkeypatch.setitem(design.RECIPE, "hidden_layer_sizes", (16,))
    monkeypatch.setitem(rates.SWEEPS, "quick", rates.Sweep((1, 4), (16, 32), 200, 10))
    return protocol


def test_it_resumes_and_then_reports_on_every_data_set(tiny, data_dir, monkeypatch):
    out, measured, measure = data_dir / "out", [], gaps.GapRun.measure
    arguments = ["--quick", "--out", str(out), "--data-dir", str(data_dir)]

    def interrupt_the_seventh(run):
        measured.append(run)
        if len(measured) == 7:
            raise KeyboardInterrupt
        return measure(run)

    monkeypatch.setattr(gaps.GapRun, "measure", interrupt_the_seventh)
    with pytest.raises(KeyboardInterrupt):
        command.main(arguments)
    command.main([*arguments, "--report-only"])
    verdicts = (out / "gap_verdicts.txt").read_text()
    assert "wine" in verdicts
    assert "a9a" not in verdicts  # its repeat is half done

    command.main(arguments)
    runs = pd.read_csv(out / "gaps.csv")
    assert len(runs) == len(measured) - 1 == 6 * 4
    assert set(runs["dataset"]) == {*design.TABLES, *design.IMAGES}
    np.testing.assert_allclose(
        runs["gap"], abs(runs["train_auc"] - runs["test_auc"]), atol=1e-12
    )
    assert list(runs.loc[runs["dataset"] == "wine", "dimension"]) == [13, 3, 3, 13]
    assert list(runs["l1_lambda"] > 0) == list(runs["variant"] == "l1")
    assert len(pd.read_csv(out / "rates.csv")["gap"]) == 8
    assert len(list(out.glob("*.png"))) == 3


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
    split = data.make_split("mnist", data_dir, TINY, seed=0)
    low, high = np.array(split.threat.bounds)
    np.testing.assert_allclose(split.X_train.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(high - low, 1)
    assert ((low <= split.X_test) & (split.X_test <= high)).all()
    assert split.project(PCA(2)).threat.bounds is None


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
    ("gap", "noise", "auc", "verdict"),
    [
        (0.05, 0.01, 0.9, "reproduced"),
        (0.15, 0.01, 0.9, "not reproduced"),
        (0.099, 0.0001, 0.9, "not reproduced"),  # certain, but negligible
        (0.09, 0.05, 0.9, "inconclusive"),
        (0.0, 0.0, 0.5, "inconclusive"),  # a useless model has no gap
    ],
)
def test_gap_verdicts(gap, noise, auc, verdict):
    runs = pd.DataFrame(
        {"dataset": "wine", "epsilon": 0.1, "repeat": repeat, "variant": variant}
        | (
            {"gap": 0.1, "test_auc": 0.9}
            if variant == "original"
            else {"gap": gap + noise * (-1) ** repeat, "test_auc": auc}
        )
        for repeat, variant in product(range(10), design.VARIANTS)
    )
    assert set(judge_gaps(runs)["verdict"]) == {verdict}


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
