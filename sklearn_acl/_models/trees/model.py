"""A tree model behind its preprocessing, as a kind of `Model`."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from ..._attacks import Attack, TreeAttack
from ..._data.containers import take_rows
from ..._progress import Progress
from ..._search import ClassScore, Goal, Misclassify
from ..base import Model, Proof
from ..network.decision import refuse_certificate
from ..task import AttackTask, Chunk
from .decision_rule import DecisionRule
from .front import Front
from .grid import Grid
from .inexact import refine
from .search import Findings, Search
from .smoothed import ascend_smoothed


@dataclass
class _TaskCache:
    """The work done on one task, which its certificate need not repeat."""

    grid: Grid
    attack: TreeAttack = field(default_factory=TreeAttack)  # the latest
    findings: dict[tuple, Findings] = field(default_factory=dict)
    has_warned: bool = False


@dataclass
class _Translation:
    """What the copies of a model share, whatever task they are bound to."""

    front: Front
    rule: DecisionRule
    grid: Grid | None = None
    caches: WeakKeyDictionary[AttackTask, _TaskCache] = field(
        default_factory=WeakKeyDictionary
    )


class TreeModel(Model):
    """One search both attacks and certifies it.

    The trees are read on first use, so `QueryAttack` needs nothing of them.
    """

    def __init__(self, task: AttackTask) -> None:
        super().__init__(task)
        self._translations: list[_Translation] = []  # at most one

    def default_attack(self) -> Attack:
        return TreeAttack()

    def search(
        self, attack: Attack, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Tensor:
        if not isinstance(attack, TreeAttack):
            return super().search(attack, chunk, goal, progress)
        self._cache.attack = attack
        return torch.tensor(self._findings(chunk, goal, progress).delta.toarray())

    def perturbations(
        self, attack: Attack | None, goal: Goal | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield from super().perturbations(attack, goal)
        if isinstance(attack, TreeAttack | None) and goal is None:
            self._proven_rows()

    def certify(self) -> Proof:
        if unproven := self._unproven():
            refuse_certificate(
                self.estimator,
                "; ".join(unproven),
                "Attack it instead. A certificate needs a library's own trees, behind "
                "steps that treat each column that can change by itself.",
            )
        labels, n_classes = self._labels(), len(self.estimator.classes_)
        if n_classes == 2:
            scores = self._score_bounds(Misclassify(labels), 1)[:, None]
        elif np.isin(np.arange(n_classes), self.task.labels).all():
            softmax = self.scores.ranks_by_probability
            goals = [ClassScore(labels, index, softmax) for index in range(n_classes)]
            scores = np.column_stack([self._score_bounds(g, g.index) for g in goals])
        else:
            scores = None  # there is no AUC to bound
        return Proof(self._proven_rows(), scores)

    @property
    def _translation(self) -> _Translation:
        if not self._translations:
            front = Front(self.task)
            self._translations.append(
                _Translation(front, DecisionRule(self.estimator, front.ensemble))
            )
        return self._translations[0]

    @property
    def _cache(self) -> _TaskCache:
        translation, task = self._translation, self.task
        if task not in translation.caches:
            if translation.grid is None or not translation.grid.covers(task):
                translation.grid = Grid(task, translation.front)
            translation.caches[task] = _TaskCache(translation.grid)
        return translation.caches[task]

    def _unproven(self) -> list[str]:
        return self._translation.front.unproven + self._cache.grid.unproven

    def _findings(self, chunk: Chunk, goal: Goal, progress: Progress) -> Findings:
        """Search a chunk, unless that has been done."""
        translation, cache = self._translation, self._cache
        fields = chunk.rows, *vars(goal).values()
        key = cache.attack, *(tuple(np.ravel(each).tolist()) for each in fields)
        if key not in cache.findings:
            parts = translation.front, cache.grid, translation.rule
            found = Search(self.task, *parts, chunk, goal, cache.attack).run()
            if self._unproven():
                found = ascend_smoothed(self, translation.front, chunk, goal, found)
                found = refine(
                    self, translation.front.ensemble, found, chunk, goal, cache.attack
                )
            cache.findings[key] = found
        progress.advance(len(chunk.rows))
        return cache.findings[key]

    def _all_findings(self, goal: Goal) -> Iterator[tuple[np.ndarray, Findings]]:
        for chunk in self.task.chunks():
            part = goal.take(torch.tensor(chunk.rows))
            yield chunk.rows, self._findings(chunk, part, Progress())

    def _proven_rows(self) -> np.ndarray:
        """Return the rows that are safe, and warn once of those left open."""
        found = [each for _, each in self._all_findings(Misclassify(self._labels()))]
        is_safe = np.concatenate([each.is_safe for each in found])
        is_wrong = np.concatenate([each.is_wrong for each in found])
        n_open = np.count_nonzero(~is_safe & ~is_wrong & self.task.attacked)
        if n_open and not self._cache.has_warned:
            self._cache.has_warned = True
            advice = (
                f"It is not exact here: {'; '.join(unproven)}."
                if (unproven := self._unproven())
                else "Raise its n_steps, max_nodes and max_leaves to settle more."
            )
            warnings.warn(
                f"TreeAttack left {n_open} of {len(is_safe)} rows open: it neither "
                "broke them nor proved them safe, so they count as correct under "
                f"attack but not as certified. {advice}",
                stacklevel=2,
            )
        return np.where(self.task.attacked, is_safe, ~is_wrong) & (
            self.task.labels >= 0
        )

    def _score_bounds(self, goal: Goal, index: int) -> np.ndarray:
        """Bound one class's score: from below on its own rows, and else from above."""
        task, parts = self.task, []
        for rows, found in self._all_findings(goal):
            X = take_rows(task.adversary.apply(rows, found.delta.toarray()))
            attained = self.scores.for_auc(X)[
                :, index if isinstance(goal, ClassScore) else 0
            ]
            signs = np.where(goal.labels.numpy()[rows] == index, -1, 1)
            bound = signs * (found.bound + self._translation.front.ensemble.rounding)
            # Where the bound is attained, the estimator's own score keeps a tie a tie.
            is_exact = found.is_worst | ~task.attacked[rows]
            parts.append(
                np.where(is_exact, attained, self._as_score(bound, signs, goal))
            )
        return np.concatenate(parts)

    def _as_score(self, bound: np.ndarray, signs: np.ndarray, goal: Goal) -> np.ndarray:
        """Turn a bound on a margin, a class's sum or its log odds into `for_auc`."""
        rule, ensemble = self._translation.rule, self._translation.front.ensemble
        if not self.scores.auc_reads_probability:
            return bound
        if isinstance(goal, Misclassify):
            return rule.probability(bound, signs)
        if ensemble.link == "softmax":
            return rule.rounded(expit(bound), signs)
        return rule.rounded(ensemble.probabilities(bound), signs)
