"""The figures that follow from what became of each row."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.metrics import average_precision_score

from .._models.result import Result, worse_scores
from .._models.task import AttackTask
from .._translate import steps_of
from .intervals import (
    Estimate,
    clopper_pearson,
    effective_rows,
    estimate_auc,
    estimate_rate,
    estimate_recall_at_fpr,
)
from .metrics import has_every_class, least_average_precision, one_vs_rest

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


@dataclass(frozen=True)
class GroundTruth:
    """The labels that outcomes are scored against, and the operating point."""

    classes: list[Any]
    labels: np.ndarray  # (n_rows,): positions in `classes`, or -1
    weights: np.ndarray  # (n_rows,), all above 0
    positive: int
    max_fpr: float | None
    clean_scores: np.ndarray | None

    @classmethod
    def of(
        cls,
        task: AttackTask,
        weights: np.ndarray | None,
        pos_label: Hashable,
        max_fpr: float | None,
        clean_scores: np.ndarray | None,
    ) -> Self:
        classes = np.asarray(task.estimator.classes_).tolist()
        if max_fpr is not None and len(classes) > 2:
            raise ValueError(
                f"max_fpr needs two classes, but the estimator has {len(classes)}."
            )
        attacked = [c for c in task.adversary.threat.classes or () if c in classes]
        steps = steps_of(task.estimator, wrappers=True)
        wishes = [
            pos_label,
            attacked[0] if len(set(attacked)) == 1 else None,
            *(getattr(step, "pos_label", None) for step in steps),
        ]
        label = next((wish for wish in wishes if wish is not None), classes[-1])
        if label not in classes:
            raise ValueError(f"pos_label must be one of {classes}; got {label!r}.")
        weights = np.ones(len(task.labels)) if weights is None else weights
        positive = classes.index(label)
        return cls(classes, task.labels, weights, positive, max_fpr, clean_scores)

    @property
    def metrics(self) -> list[str]:
        if len(self.classes) > 2:
            return list(METRICS)[:2]
        return list(METRICS)[: 4 if self.max_fpr is None else 6]

    def title(self, metric: str) -> str:
        return METRICS[metric].format(max_fpr=f"{100 * (self.max_fpr or 0):g}%")

    def estimate(
        self,
        metric: str,
        correct: np.ndarray | None,
        scores: np.ndarray | None,
        is_bound: bool = False,
    ) -> Estimate:
        """With `is_bound`, the rows may do better than `correct` and `scores` say."""
        if metric in RANKING_METRICS:
            if scores is None or not has_every_class(self.labels, scores):
                return Estimate()
            return self._estimate_ranking(metric, scores, is_bound)
        if correct is None:
            return Estimate()
        is_positive = self.labels == self.positive
        if metric == "recall":
            return estimate_rate(correct[is_positive], self.weights[is_positive])
        if metric == "false_positive_rate":
            return estimate_rate(~correct[~is_positive], self.weights[~is_positive])
        return estimate_rate(correct, self.weights)

    def _estimate_ranking(
        self, metric: str, scores: np.ndarray, is_bound: bool
    ) -> Estimate:
        if metric == "roc_auc":
            return estimate_auc(self.labels, scores, self.weights)
        assert self.clean_scores is not None
        assert self.max_fpr is not None
        sign = 1 if self.positive else -1
        both = sign * np.hstack([scores, self.clean_scores])
        scores, clean = one_vs_rest(self.labels, both)[1].T
        is_positive, weights = self.labels == self.positive, self.weights
        if metric == "recall_at_fpr":
            return estimate_recall_at_fpr(
                is_positive, scores, clean, weights, self.max_fpr
            )
        value = average_precision_score(is_positive, scores, sample_weight=weights)
        if is_bound:
            value = min(value, least_average_precision(is_positive, scores, weights))
        return clopper_pearson(float(value), effective_rows(weights[is_positive]))


def check_proof(labels: np.ndarray, result: Result) -> Result:
    """Raise if an attack did what was proven impossible. Absorb mere rounding."""
    if result.certified is None:
        return result
    refuted, bounds = result.certified & ~result.correct, None
    if result.bounds is not None and result.scores is not None:
        bounds = worse_scores(labels, result.bounds, result.scores)
        agree = np.isclose(bounds, result.bounds, _SCORE_ROUNDING, _SCORE_ROUNDING)
        refuted |= ~agree.all(axis=1) & (labels >= 0)
    check_unrefuted(np.flatnonzero(refuted))
    return result._replace(bounds=bounds)


def out_of_time_note(n_open: int, n_rows: int) -> str:
    return (
        f"time ran out with {n_open} of {n_rows} rows open, neither broken nor proven "
        "safe. What was proven holds, but an unfinished attack flatters the model. "
        "Raise time_limit, or pass fewer rows."
    )


def check_unrefuted(rows: np.ndarray) -> None:
    if len(rows):
        raise ValueError(
            f"An attack did better than the certificate allows on {len(rows)} rows, "
            f"such as row {rows[0]}, so neither can be trusted. Check that the "
            "estimator gives a row the same answer on every call, whatever rows come "
            "with it. If it does, this is a bug in sklearn-acl."
        )
