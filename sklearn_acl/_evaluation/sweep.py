"""Attack and certify one model over a range of budgets."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._attacks import Attack, GradientAttack, QueryAttack
from .._data.containers import take_rows
from .._exceptions import UnsupportedError
from .._models.base import Model
from .._threat import Adversary, ThreatModel
from .._translate import steps_of
from .._typing import TableLike
from .._validation import check_number
from .outcomes import GroundTruth, Outcome, check_proof, worse_scores
from .setup import make_model, scored_rows

# Two searches always differ on a few rows; beyond this share the first one is at fault.
_MAX_SHARE_MISSED = 0.005
_NEARLY_ALL, _NEARLY_NONE = 0.9, 0.05


@dataclass
class Sweep:
    """One model's outcomes: clean, then attacked and certified by budget.

    `cautions` says where the figures could mislead. The caller warns of them.
    """

    truth: GroundTruth
    attack: Attack
    clean: Outcome
    attacked: dict[float, Outcome] = field(default_factory=dict)
    certified: dict[float, Outcome] = field(default_factory=dict)
    why_uncertified: str | None = None
    cautions: list[str] = field(default_factory=list)


def check_epsilons(epsilons: Sequence[float] | np.ndarray) -> list[float]:
    """Return distinct budgets in rising order."""
    if np.ndim(epsilons) != 1 or not len(epsilons):
        raise ValueError(f"epsilons must be a list of budgets; got {epsilons!r}.")
    for epsilon in epsilons:
        check_number(epsilon, "Each of epsilons")
    return sorted({float(epsilon) for epsilon in epsilons})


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
) -> Sweep:
    """Translate a model once, for the largest budget, and measure it at each."""
    X, y, weights = _weighted_rows(estimator, X, y, sample_weight)
    whole = make_model(estimator, X, y, epsilons[-1], threat)
    task, classes = whole.task, np.asarray(estimator.classes_).tolist()
    _check_max_fpr(max_fpr, classes)
    if (smallest := min(filter(None, epsilons), default=0)) < epsilons[-1]:
        # It warns of the columns in which a budget is too small to move anything.
        Adversary(threat, task.table, smallest).warn_if_too_coarse()
    positive = _positive_class(whole, classes, pos_label)
    worst = _clean_outcome(whole, with_scores)
    truth = GroundTruth(classes, task.labels, weights, positive, max_fpr, worst.scores)
    result = Sweep(truth, attack or whole.default_attack(), worst)
    for epsilon in epsilons:
        scaled = task.with_budgets(epsilon / epsilons[-1]) if epsilon else task.frozen()
        model = whole.bind(scaled)
        if epsilon:
            worst = _worsen(worst, model, result.attack)
        try:
            proven = Outcome(*model.certify(), is_bound=epsilon > 0)
        except UnsupportedError as refusal:
            proven, result.why_uncertified = Outcome(), refusal.problem.rstrip(".")
        if epsilon and isinstance(result.attack, GradientAttack):
            worst = _attack_by_queries(result, worst, proven, model, epsilon)
        result.attacked[epsilon] = worst
        result.certified[epsilon] = check_proof(task.labels, proven, worst)
    _note_if_one_class(result)
    return result


def _weighted_rows(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
) -> tuple[Any, np.ndarray, np.ndarray]:
    """Keep the rows that count: those with a label and some weight."""
    X, y, weights = scored_rows(estimator, X, y, sample_weight)
    if weights is None:
        return X, y, np.ones(len(y))
    if not len(rows := np.flatnonzero(weights)):
        raise ValueError("Every labelled row has a sample_weight of 0.")
    return (X if weights.all() else take_rows(X, rows)), y[rows], weights[rows]


def _check_max_fpr(max_fpr: float | None, classes: list[Any]) -> None:
    if max_fpr is None:
        return
    check_number(max_fpr, "max_fpr", positive=True)
    if max_fpr > 1:
        raise ValueError(f"max_fpr is a share, such as 0.01 for 1%; got {max_fpr!r}.")
    if len(classes) > 2:
        raise ValueError(
            f"max_fpr needs two classes, but the estimator has {len(classes)}."
        )


def _positive_class(model: Model, classes: list[Any], pos_label: Hashable) -> int:
    attacked = [c for c in model.task.adversary.threat.classes or () if c in classes]
    steps = steps_of(model.estimator, wrappers=True)
    wishes = [
        pos_label,
        attacked[0] if len(set(attacked)) == 1 else None,
        *(getattr(step, "pos_label", None) for step in steps),
    ]
    label = next((wish for wish in wishes if wish is not None), classes[-1])
    if label not in classes:
        raise ValueError(f"pos_label must be one of {classes}; got {label!r}.")
    return classes.index(label)


def _clean_outcome(model: Model, with_scores: bool) -> Outcome:
    task = model.task
    correct = task.is_correct(task.call_on_clean(model.estimator.predict))
    if not (with_scores and model.scores.exist):
        return Outcome(correct)
    return Outcome(correct, task.call_on_clean(model.scores.for_auc))


def _worsen(before: Outcome, model: Model, attack: Attack) -> Outcome:
    """Attack, and keep what smaller budgets achieved, since it is still legal."""
    correct, scores = _attack_once(model, attack, before)
    correct &= before.correct
    if before.scores is None:
        return Outcome(correct)
    scores = model.worst_scores(attack) if scores is None else scores
    return Outcome(correct, worse_scores(model.task.labels, before.scores, scores))


def _attack_once(
    model: Model, attack: Attack, like: Outcome
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the rows that stay right, and the scores if one attack gives them too."""
    methods = [model.estimator.predict]
    if like.scores is not None and like.scores.shape[1] == 1:
        methods.append(model.scores.for_auc)
    predicted, *scores = model.call_on_attacked(attack, *methods)
    return model.task.is_correct(predicted), next(iter(scores), None)


def _attack_by_queries(
    result: Sweep, worst: Outcome, proven: Outcome, model: Model, epsilon: float
) -> Outcome:
    """Search without gradients among the rows that are neither broken nor proven."""
    assert worst.correct is not None
    unproven = True if proven.correct is None else ~proven.correct
    rows = np.flatnonzero(worst.correct & unproven & model.task.attacked)
    if not len(rows):
        return worst
    part = model.bind(model.task.take(rows))
    queries = QueryAttack(verbose=result.attack.verbose)
    correct, scores = worst.correct.copy(), worst.scores
    correct[rows], found = _attack_once(part, queries, worst)
    if scores is not None and found is not None:
        scores = scores.copy()
        scores[rows] = worse_scores(part.task.labels, scores[rows], found)
    if (n_missed := (~correct[rows]).sum()) > _MAX_SHARE_MISSED * len(correct):
        result.cautions.append(
            f"At ε = {epsilon:g}, QueryAttack broke {n_missed} of {len(correct)} rows "
            "that the gradient attack had missed. They count as broken here, but "
            "gradients flatter this model: raise n_steps and n_restarts, and rely on "
            "the certified figures."
        )
    return Outcome(correct, scores)


def _note_if_one_class(result: Sweep) -> None:
    truth = result.truth
    for epsilon, outcome in result.attacked.items():
        correct = outcome.correct
        assert correct is not None
        main = np.bincount(truth.labels[correct], minlength=1).argmax()
        own = correct[truth.labels == main]
        others = correct[(truth.labels != main) & (truth.labels >= 0)]
        if not (len(own) and len(others)):
            continue
        if own.mean() >= _NEARLY_ALL and others.mean() <= _NEARLY_NONE:
            accuracy = truth.estimate("accuracy", outcome).value
            result.cautions.append(
                f"At ε = {epsilon:g}, the accuracy of {accuracy:.3f} comes from "
                f"predicting one class, {truth.classes[main]!r}: {others.sum()} of "
                f"the {len(others)} other rows stay right. That is not "
                "robustness; read the AUC, and consider class weights or a threshold."
            )
            return
