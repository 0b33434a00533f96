"""What became of each row under attack, and the figures that follow from it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score

from .intervals import (
    Estimate,
    clopper_pearson,
    effective_rows,
    estimate_auc,
    estimate_rate,
    estimate_recall_at_fpr,
)
from .metrics import (
    has_every_class,
    is_own_class,
    least_average_precision,
    one_vs_rest,
)

METRICS = {
    "accuracy": "Accuracy",
    "roc_auc": "ROC AUC",
    "recall": "Recall",
    "false_positive_rate": "False-positive rate",
    "average_precision": "Average precision",
    "recall_at_fpr": "Recall at {max_fpr} false positives",
}
RANKING_METRICS = ("roc_auc", "average_precision", "recall_at_fpr")
# A bound and an attack compute one score in two ways, perhaps in float32.
_SCORE_ROUNDING = 1e-4


class Outcome(NamedTuple):
    """What became of each row. A part is None where it is not known."""

    correct: np.ndarray | None = None  # (n_rows,)
    scores: np.ndarray | None = None  # like `Model.worst_scores`
    is_bound: bool = False  # whether the rows may do better than this


@dataclass(frozen=True)
class GroundTruth:
    """The labels that outcomes are scored against, and the operating point."""

    classes: list[Any]
    labels: np.ndarray  # (n_rows,): positions in `classes`, or -1
    weights: np.ndarray  # (n_rows,), all above 0
    positive: int
    max_fpr: float | None
    clean_scores: np.ndarray | None

    @property
    def metrics(self) -> list[str]:
        if len(self.classes) > 2:
            return list(METRICS)[:2]
        return list(METRICS)[: 4 if self.max_fpr is None else 6]

    def title(self, metric: str) -> str:
        return METRICS[metric].format(max_fpr=f"{100 * (self.max_fpr or 0):g}%")

    def estimate(self, metric: str, outcome: Outcome) -> Estimate:
        if metric in RANKING_METRICS:
            return self._estimate_ranking(metric, outcome)
        if outcome.correct is None:
            return Estimate()
        correct, is_positive = outcome.correct, self.labels == self.positive
        if metric == "recall":
            return estimate_rate(correct[is_positive], self.weights[is_positive])
        if metric == "false_positive_rate":
            return estimate_rate(~correct[~is_positive], self.weights[~is_positive])
        return estimate_rate(correct, self.weights)

    def _estimate_ranking(self, metric: str, outcome: Outcome) -> Estimate:
        if outcome.scores is None or not has_every_class(self.labels, outcome.scores):
            return Estimate()
        if metric == "roc_auc":
            return estimate_auc(self.labels, outcome.scores, self.weights)
        assert self.clean_scores is not None
        assert self.max_fpr is not None
        sign = 1 if self.positive else -1
        both = sign * np.hstack([outcome.scores, self.clean_scores])
        scores, clean = one_vs_rest(self.labels, both)[1].T
        is_positive, weights = self.labels == self.positive, self.weights
        if metric == "recall_at_fpr":
            return estimate_recall_at_fpr(
                is_positive, scores, clean, weights, self.max_fpr
            )
        value = average_precision_score(is_positive, scores, sample_weight=weights)
        if outcome.is_bound:
            value = min(value, least_average_precision(is_positive, scores, weights))
        return clopper_pearson(float(value), effective_rows(weights[is_positive]))


def worse_scores(labels: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Take the lower score for a row's own class, and the higher for any other."""
    is_own = is_own_class(labels, one)
    return np.where(is_own, np.minimum(one, other), np.maximum(one, other))


def check_proof(labels: np.ndarray, proven: Outcome, found: Outcome) -> Outcome:
    """Raise if an attack did what was proven impossible. Absorb mere rounding."""
    if proven.correct is None or found.correct is None:
        return proven
    refuted, scores = proven.correct & ~found.correct, None
    if proven.scores is not None and found.scores is not None:
        scores = worse_scores(labels, proven.scores, found.scores)
        agree = np.isclose(scores, proven.scores, _SCORE_ROUNDING, _SCORE_ROUNDING)
        refuted |= ~agree.all(axis=1) & (labels >= 0)
    check_unrefuted(np.flatnonzero(refuted))
    return proven._replace(scores=scores)


def check_unrefuted(rows: np.ndarray) -> None:
    if len(rows):
        raise ValueError(
            f"An attack did better than the certificate allows on {len(rows)} rows, "
            f"such as row {rows[0]}, so neither can be trusted. Check that the "
            "estimator gives a row the same answer on every call, whatever rows come "
            "with it. If it does, this is a bug in sklearn-acl."
        )
