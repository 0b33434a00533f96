"""Attack and certify one model over a range of budgets."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._attacks import Attack, GradientAttack, QueryAttack
from .._data.containers import take_rows
from .._exceptions import UnsupportedError
from .._models.base import Model
from .._models.result import Result, worse_scores
from .._progress import deadline, time_left
from .._threat import Adversary, ThreatModel
from .._typing import TableLike
from .intervals import Estimate
from .outcomes import GroundTruth, check_proof, out_of_time_note
from .setup import make_model, scored_rows

# Two searches always differ on a few rows; beyond this share the first one is at fault.
_MAX_SHARE_MISSED = 0.005
_NEARLY_ALL, _NEARLY_NONE = 0.9, 0.05


@dataclass
class Sweep:
    """One model's results: clean, and by budget.

    `cautions` says where the figures could mislead. The caller warns of them.
    """

    truth: GroundTruth
    attack: Attack
    clean: Result
    results: dict[float, Result] = field(default_factory=dict)
    why_uncertified: str | None = None
    cautions: list[str] = field(default_factory=list)

    def estimates(self, metric: str, epsilon: float) -> tuple[Estimate, ...]:
        """Return a metric clean, attacked and certified."""
        estimate, clean, found = self.truth.estimate, self.clean, self.results[epsilon]
        return (
            estimate(metric, clean.correct, clean.scores),
            estimate(metric, found.correct, found.scores),
            estimate(metric, found.certified, found.bounds, is_bound=epsilon > 0),
        )


def sweep(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    epsilons: list[float],
    *,
    threat: ThreatModel | None,
    attack: Attack | None,
    pos_label: Hashable,
    max_fpr: float | None,
    sample_weight: ArrayLike | None,
    with_scores: bool = True,
    verbose: int = 0,
) -> Sweep:
    """Translate a model once, for the largest budget, and measure it at each."""
    X, y, weights = scored_rows(estimator, X, y, sample_weight)
    if weights is not None and not weights.all():  # rows of no weight do not count
        if not len(rows := np.flatnonzero(weights)):
            raise ValueError("Every labelled row has a sample_weight of 0.")
        X, y, weights = take_rows(X, rows), y[rows], weights[rows]
    whole = make_model(estimator, X, y, epsilons[-1], threat)
    task, with_scores = whole.task, with_scores and whole.scores.exist
    if (smallest := min(filter(None, epsilons), default=0)) < epsilons[-1]:
        # It warns of the columns in which a budget is too small to move anything.
        Adversary(task.adversary.pinned, task.table, smallest).warn_if_too_coarse()
    scores = whole.clean.scores if with_scores else None
    worst = Result(correct=whole.clean.correct, scores=scores)
    truth = GroundTruth.of(task, weights, pos_label, max_fpr, scores)
    attack = attack or whole.default_attack()
    result = Sweep(truth, replace(attack, verbose=verbose or attack.verbose), worst)
    for turn, epsilon in enumerate(epsilons):
        scaled = task.with_budgets(epsilon / epsilons[-1]) if epsilon else task.frozen()
        with deadline(time_left() / (len(epsilons) - turn)):
            worst = _measure(result, whole.bind(scaled), worst, epsilon)
        result.results[epsilon] = worst
        if worst.timed_out.any():
            note = out_of_time_note(worst.n_open, len(y))
            result.cautions.append(f"At ε = {epsilon:g}, {note}")
    _note_if_one_class(result)
    return result


def _measure(result: Sweep, model: Model, before: Result, epsilon: float) -> Result:
    """Attack and certify. What smaller budgets achieved is still legal, and is kept."""
    labels, found, in_time = model.task.labels, None, np.zeros_like(before.correct)
    worst = Result(correct=before.correct, scores=before.scores, timed_out=in_time)
    if epsilon:
        found = model.attack(result.attack, scores=before.scores is not None)
        worst = _worsen(worst, slice(None), found, labels)
    try:
        proven = model.prove(found, result.attack.verbose)
    except UnsupportedError as refusal:
        result.why_uncertified = refusal.problem.rstrip(".")
    else:
        worst = worst._replace(
            certified=proven.certified,
            bounds=proven.bounds,
            timed_out=worst.timed_out | proven.timed_out,
        )
    if epsilon and isinstance(result.attack, GradientAttack):
        worst = _attack_by_queries(result, model, worst, epsilon)
    return check_proof(labels, worst)


def _worsen(
    before: Result, rows: np.ndarray | slice, found: Result, labels: np.ndarray
) -> Result:
    """Add what an attack on some of the rows found."""
    correct, timed_out = before.correct.copy(), before.timed_out.copy()
    correct[rows] &= found.correct
    timed_out[rows] |= found.timed_out
    scores = before.scores
    if found.scores is not None:
        scores = scores.astype(np.float64)
        scores[rows] = worse_scores(labels[rows], scores[rows], found.scores)
    return before._replace(correct=correct, scores=scores, timed_out=timed_out)


def _attack_by_queries(
    result: Sweep, model: Model, before: Result, epsilon: float
) -> Result:
    """Search without gradients among the rows that are neither broken nor proven."""
    task = model.task
    if not len(rows := np.flatnonzero(before.is_open & task.attacked)):
        return before
    found = model.bind(task.take(rows)).attack(
        QueryAttack(verbose=result.attack.verbose),
        scores=before.scores is not None and before.scores.shape[1] == 1,
    )
    n_missed, n_rows = np.count_nonzero(~found.correct), len(task.labels)
    if n_missed > _MAX_SHARE_MISSED * n_rows:
        result.cautions.append(
            f"At ε = {epsilon:g}, QueryAttack broke {n_missed} of {n_rows} rows "
            "that the gradient attack had missed. They count as broken here, but "
            "gradients flatter this model: raise n_steps and n_restarts, and rely on "
            "the certified figures."
        )
    return _worsen(before, rows, found, task.labels)


def _note_if_one_class(result: Sweep) -> None:
    truth = result.truth
    for epsilon, found in result.results.items():
        correct = found.correct
        main = np.bincount(truth.labels[correct], minlength=1).argmax()
        own = correct[truth.labels == main]
        others = correct[(truth.labels != main) & (truth.labels >= 0)]
        if not (len(own) and len(others)):
            continue
        if own.mean() >= _NEARLY_ALL and others.mean() <= _NEARLY_NONE:
            accuracy = truth.estimate("accuracy", correct, None).value
            result.cautions.append(
                f"At ε = {epsilon:g}, the accuracy of {accuracy:.3f} comes from "
                f"predicting one class, {truth.classes[main]!r}: {others.sum()} of "
                f"the {len(others)} other rows stay right. That is not "
                "robustness; read the AUC, and consider class weights or a threshold."
            )
            return
