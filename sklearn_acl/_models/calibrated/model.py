"""`CalibratedClassifierCV`: the mean of several models' calibrated probabilities."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from scipy.special import logit, softmax
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import make_pipeline
from torch import Tensor

from ..._attacks import Attack, GradientAttack, QueryAttack
from ..._devices import CPU
from ..._exceptions import UnsupportedError
from ..._progress import Progress
from ..._search import Best, Goal
from ..._translate import (
    Columns,
    classifier_logits,
    overridden,
    steps_of,
    why_wrappers_untrusted,
)
from ..._translate.threshold import Threshold
from ..base import Model, Proof
from ..network.decision import refuse_certificate
from ..network.model import NetworkModel
from ..scores import Scores
from ..task import AttackTask, Chunk

_N_RIVALS = 3
_N_CROSSOVERS = 60
_ROUNDING = 1e-9


def _task_of(estimator: BaseEstimator, task: AttackTask) -> AttackTask:
    part = copy.copy(task)
    part.estimator, part.device = estimator, CPU
    return part


class Member:
    """One of the fitted classifiers, behind the Pipeline's front, and its calibrators.

    Attributes
    ----------
    slope, shift : ndarray of shape (n_classes,)
        The line from the classifier's scores to calibrated logits: exact for a sigmoid
        or a temperature, and a fit to isotonic steps. It guides the attack.
    """

    def __init__(self, model: Model, pair: Any) -> None:
        self.model, self._pair = model, pair
        model.scores = Scores(model.estimator, prefer_margins=True)
        self.n_classes = len(model.estimator.classes_)
        lines = np.array([self._line(each) for each in pair.calibrators])
        self.slope, self.shift = np.broadcast_to(lines, (self.n_classes, 2)).T

    def bind(self, task: AttackTask) -> Self:
        """Return this member on the rows and budgets of the whole model's task."""
        part = _task_of(self.model.estimator, task)
        if self.n_classes == 2 and self.slope[1] < 0:
            # The calibrator reverses the ranking, and so the attacker's aim.
            part.labels = np.where(task.labels < 0, -1, 1 - task.labels)
        member = copy.copy(self)
        member.model = self.model.bind(part)
        return member

    def calibrate(self, scores: np.ndarray) -> np.ndarray:
        """Map the columns of `Scores.for_auc` to probabilities, not yet normalised."""
        calibrators = self._pair.calibrators
        if self._pair.method != "temperature":
            pairs = zip(calibrators, scores.T, strict=True)
            return np.column_stack([each.predict(column) for each, column in pairs])
        if self.model.scores.auc_reads_probability:
            scores = np.hstack([1 - scores, scores]) if self.n_classes == 2 else scores
            scores = np.log(scores + 1e-12)
        elif self.n_classes == 2:
            scores = np.hstack([-scores, scores])
        proba = softmax(self.slope * scores, axis=1)
        return proba[:, 1:] if self.n_classes == 2 else proba

    def _line(self, calibrator: BaseEstimator) -> tuple[float, float]:
        if self._pair.method == "temperature":
            return float(calibrator.beta_), 0
        if self._pair.method == "sigmoid":
            return -calibrator.a_, -calibrator.b_
        x, y = (
            calibrator.X_thresholds_,
            logit(calibrator.y_thresholds_.clip(0.02, 0.98)),
        )
        slope = y.std() / x.std() if x.std() else 0.0
        return slope, y.mean() - slope * x.mean()


class CalibratedModel(Model):
    """Each member is attacked and bounded as its own kind of model."""

    def __init__(self, task: AttackTask, read: Callable[[AttackTask], Model]) -> None:
        super().__init__(task)
        *front, self._head = steps_of(self.estimator)
        self.members = []
        for pair in self._head.calibrated_classifiers_:
            if len(pair.estimator.classes_) < len(self._head.classes_):
                raise UnsupportedError(
                    "A fold of CalibratedClassifierCV lacked a class.",
                    "Use fewer folds, or pass attack=QueryAttack().",
                )
            part = _task_of(make_pipeline(*front, pair.estimator), task)
            self.members.append(Member(read(part), pair).bind(task))
        self._mean = self._mean_of_logits()

    def default_attack(self) -> Attack:
        return self.members[0].model.default_attack()

    def bind(self, task: AttackTask) -> Self:
        model = super().bind(task)
        model.members = [member.bind(task) for member in self.members]
        model._mean = self._mean and self._mean.bind(model.members[0].model.task)
        return model

    def search(
        self, attack: Attack, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Tensor:
        """Pick among the members' worst cases, and mixtures of them, by queries."""
        if isinstance(attack, QueryAttack):
            return super().search(attack, chunk, goal, progress)
        region = chunk.region

        def logits(delta: Tensor) -> Tensor:
            X = self.task.adversary.apply(chunk.rows, delta.numpy())
            return torch.tensor(self.scores.as_logits(X))

        clean = logits(region.zeros())
        best = Best(region.zeros(), goal(clean))
        found = torch.stack(list(self._candidates(attack, chunk, goal, clean)))
        for delta in found:
            best.offer(delta, goal(logits(delta)))
        generator = torch.Generator().manual_seed(0)
        for turn in range(_N_CROSSOVERS if len(found) > 1 else 0):
            other = found[turn % len(found)]
            draws = torch.rand(other.shape, generator=generator, dtype=other.dtype)
            mixed = other.where(draws < 0.3, best.delta.lerp(other, 0.25 * (turn % 2)))
            delta = region.snap(region.project(mixed))
            best.offer(delta, goal(logits(delta)))
        progress.advance(len(chunk.rows))
        return best.delta

    def certify(self) -> Proof:
        self._check_known()
        task, n_classes = self.task, len(self._head.classes_)
        correct = task.is_correct(task.call_on_clean(self.estimator.predict))
        scores = task.call_on_clean(self.scores.for_auc).astype(np.float64)
        moves = np.concatenate([chunk.region.movable() for chunk in task.chunks()])
        if n_classes == 2:
            holds, worst = self._bound_two_classes()
        else:
            holds, worst = self._bound_many_classes()
        scores[moves] = worst[moves]
        return Proof(correct & (holds | ~moves), scores)

    def _candidates(
        self, attack: Attack, chunk: Chunk, goal: Goal, clean_logits: Tensor
    ) -> Iterator[Tensor]:
        if self._mean is not None and isinstance(attack, GradientAttack):
            rivals = islice(goal.targeted(clean_logits), _N_RIVALS)
            for aim in (goal, *(targeted for targeted, _ in rivals)):
                yield self._mean.search(attack, chunk, aim, Progress())
            if len(self.members) == 1 and clean_logits.shape[1] == 2:
                return
        for member in self.members:
            labels = torch.tensor(member.model.task.labels[chunk.rows].clip(min=0))
            aim = replace(goal, labels=labels)
            yield member.model.search(attack, chunk, aim, Progress())

    def _mean_of_logits(self) -> NetworkModel | None:
        """Near the boundary, the mean of probabilities moves as that of logits does."""
        if not all(isinstance(member.model, NetworkModel) for member in self.members):
            return None
        raw = Columns.raw(self.task.adversary)
        logits = [
            classifier_logits(m.model.estimator, raw).rescale(m.slope, m.shift)
            for m in self.members
        ]
        mean = np.tile(np.eye(len(logits[0])), len(logits)) / len(logits)
        if len(mean) == 2:
            mean[0] = 0
        return NetworkModel(
            self.members[0].model.task,
            Columns.side_by_side(logits).affine(mean).compile(),
        )

    def _check_known(self) -> None:
        reasons = why_wrappers_untrusted(self.estimator)
        if overridden(self._head, CalibratedClassifierCV, "predict", "predict_proba"):
            reasons.append("it does not predict as CalibratedClassifierCV does")
        if reasons:
            refuse_certificate(self.estimator, reasons[0], "Attack it instead.")

    def _worst_scores(self, member: Member) -> tuple[np.ndarray, np.ndarray]:
        """Return a member's proven rows, and its worst scores, calibrated."""
        correct, scores = member.model.certify()
        if scores is None:
            reason = "the scores of the classifier inside it cannot be bounded"
            refuse_certificate(self.estimator, reason, "Attack it instead.")
        return correct, member.calibrate(scores)

    def _bound_two_classes(self) -> tuple[np.ndarray, np.ndarray]:
        worst = np.mean([self._worst_scores(m)[1] for m in self.members], axis=0)
        is_second, proba = self.task.labels == 1, worst[:, 0]
        # One member's bound is attained, and its calibrator is the estimator's own.
        is_exact = len(self.members) == 1 and self.members[0].slope[1] >= 0
        rounding = 0 if is_exact else max(_ROUNDING, 8 * np.finfo(worst.dtype).eps)
        proba = (proba + np.where(is_second, -rounding, rounding)).clip(0, 1)
        threshold = Threshold.of(self.estimator)
        second = threshold.predicts_second(proba) if threshold else proba > 1 - proba
        return second == is_second, proba[:, None]

    def _bound_many_classes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each member's own class is at its lowest, and the others at their highest."""
        if not all(isinstance(member.model, NetworkModel) for member in self.members):
            reason = (
                "with three classes or more, it must hold a linear model or network"
            )
            refuse_certificate(self.estimator, reason, "Attack it instead.")
        is_own = self.task.labels[:, None] == np.arange(len(self._head.classes_))
        margins, bounds, all_correct = [], [], True
        for member in self.members:
            correct, worst = self._worst_scores(member)
            worst = np.where(member.slope >= 0, worst, ~is_own)
            own = (worst * is_own).sum(axis=1, keepdims=True)
            total, pair = worst.sum(axis=1, keepdims=True), worst + own
            with np.errstate(invalid="ignore"):  # where all are 0, nothing is known
                lead = (own - worst) / np.where(own > worst, total, pair)
                bound = np.where(is_own, own / total, worst / pair)
            margins.append(np.nan_to_num(lead, nan=-1))
            bounds.append(np.where(np.isnan(bound), ~is_own, bound))
            all_correct = all_correct & correct
        holds = ((np.mean(margins, axis=0) > _ROUNDING) | is_own).all(axis=1)
        if self._head.method == "temperature":  # it keeps each member's prediction
            holds |= all_correct
        rounding = np.where(is_own, -_ROUNDING, _ROUNDING)
        return holds, (np.mean(bounds, axis=0) + rounding).clip(0, 1)
