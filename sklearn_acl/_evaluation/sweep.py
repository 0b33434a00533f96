"""Attack and certify one model over a range of budgets."""

import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._attacks import Attack, GradientAttack, QueryAttack
from .._exceptions import UnsupportedError
from .._models import AttackTask, Model, read_model
from .._table import take_rows
from .._threat import ThreatModel
from .._translate import steps_of
from .._validation import check_number
from .intervals import Estimate, estimate_auc, estimate_rate
from .setup import labeled_rows, make_model

METRICS = {
    "accuracy": "Accuracy",
    "roc_auc": "ROC AUC",
    "recall": "Recall",
    "false_positive_rate": "False-positive rate",
}
# Two searches always differ on a few rows; beyond this share the first one is at fault.
_MAX_SHARE_MISSED = 0.005
_NEARLY_ALL, _NEARLY_NONE = 0.9, 0.05


class Outcome(NamedTuple):
    """What became of each row. A part is None where it is not known."""

    correct: np.ndarray | None = None
    scores: np.ndarray | None = None


@dataclass
class Sweep:
    """One model's outcomes: clean, then attacked and certified by budget."""

    classes: list[Any]
    labels: np.ndarray
    positive: int
    clean: Outcome
    attack: Attack | None = None
    attacked: dict[float, Outcome] = field(default_factory=dict)
    certified: dict[float, Outcome] = field(default_factory=dict)
    why_uncertified: str | None = None

    @property
    def metrics(self) -> list[str]:
        return list(METRICS)[: 4 if len(self.classes) == 2 else 2]

    def estimate(self, metric: str, outcome: Outcome) -> Estimate:
        correct, scores = outcome
        if metric == "roc_auc":
            return Estimate() if scores is None else estimate_auc(self.labels, scores)
        if correct is None:
            return Estimate()
        if metric == "recall":
            return estimate_rate(correct[self.labels == self.positive])
        if metric == "false_positive_rate":
            return estimate_rate(~correct[self.labels != self.positive])
        return estimate_rate(correct)


def check_epsilons(epsilons: Any) -> list[float]:
    """Return distinct budgets in rising order."""
    if np.ndim(epsilons) != 1 or not len(epsilons):
        raise ValueError(f"epsilons must be a list of budgets; got {epsilons!r}.")
    for epsilon in epsilons:
        check_number(epsilon, "Each of epsilons")
    return sorted({float(epsilon) for epsilon in epsilons})


def sweep(
    estimator: Any,
    X: Any,
    y: Any,
    epsilons: list[float],
    threat: ThreatModel | None,
    attack: Attack | None,
    pos_label: Any,
    with_auc: bool = True,
) -> Sweep:
    """Measure a model at each budget, and warn where the figures could mislead."""
    X, y, _ = labeled_rows(estimator, X, y)
    result = _start(make_model(estimator, X, y, 0, threat), pos_label, with_auc)
    worst = result.clean
    for epsilon in epsilons:
        model = make_model(estimator, X, y, epsilon, threat)
        result.attack = chosen = attack or model.default_attack()
        if epsilon:
            worst = _worsen(worst, model, chosen)
        try:
            proven = Outcome(*model.certify())
        except UnsupportedError as refusal:
            proven, result.why_uncertified = Outcome(), refusal.problem.rstrip(".")
        if epsilon and isinstance(chosen, GradientAttack):
            worst = _second_opinion(worst, proven, model.task, epsilon, chosen.verbose)
        result.attacked[epsilon], result.certified[epsilon] = worst, proven
    _warn_if_one_class(result)
    return result


def _start(model: Model, pos_label: Any, with_auc: bool) -> Sweep:
    task, estimator = model.task, model.estimator
    ranks = with_auc and model.scores.exist
    scores = task.call_on_clean(model.scores.for_auc) if ranks else None
    classes = np.asarray(estimator.classes_).tolist()
    positive = _positive(estimator, classes, pos_label)
    correct = task.is_correct(task.call_on_clean(estimator.predict))
    return Sweep(classes, task.labels, positive, Outcome(correct, scores))


def _positive(estimator: Any, classes: list[Any], pos_label: Any) -> int:
    steps = steps_of(estimator, wrappers=True)
    wishes = [pos_label, *(getattr(step, "pos_label", None) for step in steps)]
    label = next((wish for wish in wishes if wish is not None), classes[-1])
    if label not in classes:
        raise ValueError(f"pos_label must be one of {classes}; got {label!r}.")
    return classes.index(label)


def _worsen(before: Outcome, model: Model, attack: Attack) -> Outcome:
    """Attack, and keep what smaller budgets achieved, since it is still legal."""
    correct, scores = _attack_once(model, attack, before)
    correct &= before.correct
    if before.scores is None:
        return Outcome(correct)
    scores = model.worst_scores(attack) if scores is None else scores
    return Outcome(correct, _worse_scores(model.task.labels, before.scores, scores))


def _attack_once(
    model: Model, attack: Attack, like: Outcome
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the rows that stay right, and the scores if one attack gives them too."""
    methods = [model.estimator.predict]
    if like.scores is not None and like.scores.shape[1] == 1:
        methods.append(model.scores.for_auc)
    predicted, *scores = model.call_on_attacked(attack, *methods)
    return model.task.is_correct(predicted), next(iter(scores), None)


def _worse_scores(labels: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    columns = np.arange(one.shape[1]) if one.shape[1] > 1 else 1
    is_own = labels[:, None] == columns
    return np.where(is_own, np.minimum(one, other), np.maximum(one, other))


def _second_opinion(
    worst: Outcome, proven: Outcome, task: AttackTask, epsilon: float, verbose: int
) -> Outcome:
    """Search without gradients among the rows that are neither broken nor proven."""
    assert worst.correct is not None
    unproven = True if proven.correct is None else ~proven.correct
    rows = np.flatnonzero(worst.correct & unproven & task.attacked)
    if not len(rows):
        return worst
    estimator, labels = task.estimator, task.labels[rows]
    X = take_rows(task.table.X, rows)
    part = read_model(AttackTask(estimator, X, labels, epsilon, task.adversary.threat))
    correct, scores = worst.correct.copy(), worst.scores
    correct[rows], found = _attack_once(part, QueryAttack(verbose=verbose), worst)
    if scores is not None and found is not None:
        scores = scores.copy()
        scores[rows] = _worse_scores(labels, scores[rows], found)
    if (n_missed := (~correct[rows]).sum()) > _MAX_SHARE_MISSED * len(correct):
        warnings.warn(
            f"At ε = {epsilon:g}, QueryAttack broke {n_missed} of {len(correct)} rows "
            "that the gradient attack had missed. They count as broken here, but "
            "gradients flatter this model: raise n_steps and n_restarts, and rely on "
            "the certified figures.",
            stacklevel=4,
        )
    return Outcome(correct, scores)


def _warn_if_one_class(result: Sweep) -> None:
    for epsilon, (correct, _) in result.attacked.items():
        assert correct is not None
        main = np.bincount(result.labels[correct], minlength=1).argmax()
        own, others = correct[result.labels == main], correct[result.labels != main]
        if not (len(own) and len(others)):
            continue
        if own.mean() >= _NEARLY_ALL and others.mean() <= _NEARLY_NONE:
            warnings.warn(
                f"At ε = {epsilon:g}, the accuracy of {correct.mean():.3f} comes from "
                f"predicting one class, {result.classes[main]!r}: {others.sum()} of "
                f"the {len(others)} other rows stay right. That is not "
                "robustness; read the AUC, and consider class weights or a threshold.",
                stacklevel=4,
            )
            return
