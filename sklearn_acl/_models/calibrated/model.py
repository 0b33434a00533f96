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
from ..._progress import Progress, out_of_time
from ..._search import Best, Goal
from ..._translate import (
    Columns,
    classifier_logits,
    steps_of,
    why_untrusted,
    why_wrappers_untrusted,
)
from ..base import Model
from ..network.model import NetworkModel
from ..result import Result, is_own_class
from ..scores import Scores
from ..task import AttackTask, Chunk

_N_RIVALS = 3
_N_CROSSOVERS = 60
_ROUNDING = 1e-9
_HUGE = 1e30  # calibrators refuse an infinite bound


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
        calibrators, scores = self._pair.calibrators, scores.clip(-_HUGE, _HUGE)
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
        self.width = max(member.model.width for member in self.members)

    def default_attack(self) -> Attack:
        return self.members[0].model.default_attack()

    def bind(self, task: AttackTask) -> Self:
        model = super().bind(task)
        model.members = [member.bind(task) for member in self.members]
        model._mean = self._mean and self._mean.bind(model.members[0].model.task)
        return model

    def search(
        self, attack: Attack, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Result:
        """Pick among the members' worst cases, and mixtures of them, by queries."""
        if isinstance(attack, QueryAttack):
            return super().search(attack, chunk, goal, progress)
        region = chunk.region

        def logits(delta: Tensor) -> Tensor:
            return self.query(chunk.rows, delta).logits

        clean = logits(region.zeros())
        best = Best(region.zeros(), goal(clean))
        results = list(self._candidates(attack, chunk, goal, clean))
        found = [torch.tensor(result.edit) for result in results]
        for delta in found:
            best.offer(delta, goal(logits(delta)))
        generator = torch.Generator().manual_seed(0)
        for turn in range(_N_CROSSOVERS if len(found) > 1 else 0):
            if out_of_time():
                break
            other = found[turn % len(found)]
            draws = torch.rand(other.shape, generator=generator, dtype=other.dtype)
            mixed = other.where(draws < 0.3, best.delta.lerp(other, 0.25 * (turn % 2)))
            delta = region.snap(region.project(mixed))
            best.offer(delta, goal(logits(delta)))
        progress.advance(len(chunk.rows))
        proven = Result()
        if clean.shape[1] == 2 and all(each.bounds is not None for each in results):
            proven = self._bound_two_classes(chunk, results)
        return proven._replace(edit=best.delta.numpy())

    def check_provable(self) -> None:
        reasons = why_wrappers_untrusted(self.estimator)
        reasons += why_untrusted(self._head, CalibratedClassifierCV)
        if len(self._head.classes_) > 2 and self._mean is None:
            reasons.append(
                "with three classes or more, it must hold a linear model or network"
            )
        if reasons:
            self.refuse_certificate(reasons[0])
        for member in self.members:
            member.model.check_provable()

    def bound(self, chunk: Chunk) -> Result:
        proofs = [member.model.bound(chunk) for member in self.members]
        if any(proof.bounds is None for proof in proofs):
            reason = "the scores of the classifier inside it cannot be bounded"
            self.refuse_certificate(reason)
        if len(self._head.classes_) == 2:
            return self._bound_two_classes(chunk, proofs)
        return self._bound_many_classes(chunk, proofs)

    def _candidates(
        self, attack: Attack, chunk: Chunk, goal: Goal, clean_logits: Tensor
    ) -> Iterator[Result]:
        if self._mean is not None and isinstance(attack, GradientAttack):
            rivals = islice(goal.targeted(clean_logits), _N_RIVALS)
            for aim in (goal, *(targeted for targeted, _ in rivals)):
                yield self._mean.search(attack, chunk, aim, Progress())
            if len(self.members) == 1 and clean_logits.shape[1] == 2:
                return
        for member in self.members:
            aim = replace(goal, labels=member.model.goal(chunk).labels)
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

    def _bound_two_classes(self, chunk: Chunk, proofs: list[Result]) -> Result:
        pairs = zip(self.members, proofs, strict=True)
        worst = np.mean([m.calibrate(proof.bounds) for m, proof in pairs], axis=0)
        is_second, proba = self.task.labels[chunk.rows] == 1, worst[:, 0]
        # One member's bound is attained, and its calibrator is the estimator's own.
        is_exact = len(self.members) == 1 and self.members[0].slope[1] >= 0
        rounding = 0 if is_exact else max(_ROUNDING, 8 * np.finfo(worst.dtype).eps)
        proba = (proba + np.where(is_second, -rounding, rounding)).clip(0, 1)
        holds = self.rule.predicts_second(proba) == is_second
        return Result(certified=holds, bounds=proba[:, None])

    def _bound_many_classes(self, chunk: Chunk, proofs: list[Result]) -> Result:
        """Each member's own class is at its lowest, and the others at their highest."""
        is_own = is_own_class(self.task.labels[chunk.rows], proofs[0].bounds)
        margins, bounds = [], []
        for member, proof in zip(self.members, proofs, strict=True):
            worst = member.calibrate(proof.bounds)
            worst = np.where(member.slope >= 0, worst, ~is_own)
            own = (worst * is_own).sum(axis=1, keepdims=True)
            total, pair = worst.sum(axis=1, keepdims=True), worst + own
            with np.errstate(invalid="ignore"):  # where all are 0, nothing is known
                lead = (own - worst) / np.where(own > worst, total, pair)
                bound = np.where(is_own, own / total, worst / pair)
            margins.append(np.nan_to_num(lead, nan=-1))
            bounds.append(np.where(np.isnan(bound), ~is_own, bound))
        holds = ((np.mean(margins, axis=0) > _ROUNDING) | is_own).all(axis=1)
        if self._head.method == "temperature":  # it keeps each member's prediction
            holds |= np.all([proof.certified for proof in proofs], axis=0)
        rounding = np.where(is_own, -_ROUNDING, _ROUNDING)
        worst = (np.mean(bounds, axis=0) + rounding).clip(0, 1)
        return Result(certified=holds, bounds=worst)
