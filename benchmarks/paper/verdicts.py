"""Turn runs into a verdict per claim and data set, by rules fixed in advance."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from .design import VARIANTS

# Each measure, and the sign that makes its gap positive if the test half is worse.
MEASURES = {"risk": 1, "auc": -1}
# A model near chance has no gap, so nothing is decided unless both models beat this.
MIN_USEFUL_AUC = 0.55
# A fall in the gap by less than this share of it is too small to call a finding.
NEGLIGIBLE_SHARE = 0.1
# How far a measured exponent may lie above the claimed one.
EXPONENT_TOLERANCE = 0.1

_N_RESAMPLES = 2000


def by_repeat(runs: pd.DataFrame, measure: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the gaps and the test scores of one data set, by repeat and variant.

    Each is the mean over the two halves. The gaps keep their sign, as in the theorems:
    an absolute value would count the luck of the split as a gap.
    """
    train, test = (
        runs.pivot_table(f"{side}_{measure}", "repeat", "variant")
        for side in ("train", "test")
    )
    return MEASURES[measure] * (test - train), test


def judge_gaps(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each measure, claim and data set."""
    return pd.DataFrame(
        {"measure": measure, "variant": variant, "dataset": dataset}
        | _compare(rows, measure, variant)
        for measure in MEASURES
        for variant in VARIANTS
        if variant != "original"
        for dataset, rows in runs.groupby("dataset", sort=False)
    )


def _compare(runs: pd.DataFrame, measure: str, variant: str) -> dict[str, Any]:
    """Pair the two models by repeat, which gave them the same rows and tuples."""
    gaps, scores = by_repeat(runs, measure)
    low, high = t_interval(gaps["original"] - gaps[variant])
    verdict = _gap_verdict(low, high, gaps["original"].mean())
    aucs = by_repeat(runs, "auc")[1][["original", variant]].mean()
    # A gap can also narrow because the model fits the training rows less well.
    gains = t_interval(MEASURES[measure] * (scores["original"] - scores[variant]))
    return {
        "repeats": len(gaps),
        "gap_before": gaps["original"].mean(),
        "gap_after": gaps[variant].mean(),
        "fall_low": low,
        "fall_high": high,
        "verdict": verdict if aucs.min() > MIN_USEFUL_AUC else "inconclusive",
        "test_before": scores["original"].mean(),
        "test_after": scores[variant].mean(),
        "test": "better" if gains[0] > 0 else "worse" if gains[1] < 0 else "unclear",
    }


def t_interval(values: pd.Series) -> tuple[float, float]:
    """Return the 95% interval of a mean; NaN for one value, which decides nothing."""
    half_width = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return values.mean() - half_width, values.mean() + half_width


def _gap_verdict(low: float, high: float, gap: float) -> str:
    if high < NEGLIGIBLE_SHARE * gap:
        return "not reproduced"
    return "reproduced" if low > 0 else "inconclusive"


def judge_rates(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each rate and data set. The claims are upper bounds."""
    return pd.DataFrame(_rates(runs))


def _rates(runs: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for (against, dataset), rows in runs.groupby(["against", "dataset"]):
        gaps = rows.pivot_table("gap", "repeat", against)
        claim, claimed = _claimed_rate(against, dataset, gaps.columns.to_numpy())
        low, high = _exponent_interval(gaps)
        yield {
            "claim": claim,
            "dataset": dataset,
            "repeats": len(gaps),
            "claimed_exponent": claimed,
            "exponent": _exponent(gaps.columns, gaps.mean()),
            "exponent_low": low,
            "exponent_high": high,
            "verdict": _rate_verdict(low, high, claimed + EXPONENT_TOLERANCE),
        }


def _claimed_rate(against: str, dataset: str, sizes: np.ndarray) -> tuple[str, float]:
    if against == "k":
        return "log k", _exponent(sizes, 1 + np.log(sizes))
    return ("1/n", -1.0) if dataset == "separable" else ("1/√n", -0.5)


def _exponent(sizes: Any, gaps: Any) -> float:
    """Return the b that best fits gap ∝ size^b; NaN unless every gap is positive."""
    if np.min(gaps) <= 0:
        return np.nan
    return float(np.polyfit(np.log(sizes), np.log(gaps), 1)[0])


def _exponent_interval(gaps: pd.DataFrame) -> tuple[float, float]:
    """Return a 95% interval, by resampling the repeats."""
    if len(gaps) < 2:
        return np.nan, np.nan
    samples = np.random.default_rng(0).choice(gaps, (_N_RESAMPLES, len(gaps)))
    sizes = gaps.columns.to_numpy()
    exponents = [_exponent(sizes, means) for means in samples.mean(axis=1)]
    low, high = np.quantile(exponents, [0.025, 0.975])
    return low, high


def _rate_verdict(low: float, high: float, limit: float) -> str:
    if high <= limit:
        return "reproduced"
    return "not reproduced" if low > limit else "inconclusive"
