"""Any classifier that reads the encoder's embedding."""

from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from torch import Tensor

from ..._attacks import Attack, GradientAttack
from ..._data.containers import is_frame, take_rows, to_dense
from ..._exceptions import UnsupportedError
from ..._progress import Progress
from ..._search import TOLERANCE, Goal, LocalNetwork, check_network
from ..._translate import (
    Columns,
    Network,
    agree,
    lower,
    steps_of,
    why_wrappers_untrusted,
)
from ..._typing import TableLike
from ..base import Model
from ..encoders import encoders_in
from ..network.decision import network_outputs
from ..network.model import widest_layer
from ..network.output_map import split_output_map
from ..network.relaxation import Relaxation
from ..result import Result, is_own_class
from ..scores import Scores
from ..task import AttackTask, Chunk
from ..trees.reading import is_tree_model, thresholds
from .search import embedding_search

# Of 1 + |embedding|. It covers a cast to float32, which most trees make.
_MIN_ROUNDING = 1e-7
_SAFETY_FACTOR = 10
# Trees refuse what float32 cannot hold, and are constant long before that.
_LARGEST = 1e38
_NONE = (-_LARGEST,) * 3
_REMEDY = "Attack it instead, or put LogisticRegression after the encoder."


def front_length(estimator: BaseEstimator) -> int:
    """Count the steps up to the last that holds an encoder; 0 if none does."""
    *front, _ = steps_of(estimator)
    holds_one = [next(encoders_in(step), None) is not None for step in front]
    return max((i + 1 for i, holds in enumerate(holds_one) if holds), default=0)


class EmbeddedHeadModel(Model):
    """The front is translated, and the steps after it are only called.

    It is attacked through the front's gradient and the head's answers. It is certified
    if the embedding is one number, and the head is constant between known thresholds.
    """

    def __init__(self, task: AttackTask) -> None:
        super().__init__(task)
        steps, length = steps_of(self.estimator), front_length(self.estimator)
        if is_tree_model(steps[-1]) and length < len(steps) - 1:
            try:  # a proof needs the very number that the trees read
                self._split(steps, len(steps) - 1)
                return
            except UnsupportedError:
                pass
        self._split(steps, length)

    def default_attack(self) -> Attack:
        return GradientAttack()

    def search(
        self, attack: Attack, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Result:
        if not isinstance(attack, GradientAttack):
            return super().search(attack, chunk, goal, progress)
        front = self._around(self.network, chunk)
        delta = embedding_search(front, self.head, chunk.region, goal, attack)
        progress.advance(len(chunk.rows))
        return Result(delta.numpy())

    def check_provable(self) -> None:
        *between, head = self.head.steps
        reasons = [*self.network.unproven, *why_wrappers_untrusted(self.estimator)]
        if self.head.n_components > 1:
            reasons.append(
                f"it reads {self.head.n_components} numbers, and such a head is "
                "certified only on one, which the encoder gives for two classes"
            )
        if not is_tree_model(head):
            reasons.append(
                "its decision on an interval of embeddings cannot be proven, as that "
                "of trees can"
            )
        if between:
            reasons.append(
                f"{type(between[0]).__name__} after the encoder has no bound"
            )
        if not (reasons or self._rounding <= TOLERANCE):
            reasons.append("the embedding differs from its translation's")
        if reasons:
            self.refuse_certificate(reasons[0], _REMEDY)
        _ = self._cuts

    def bound(self, chunk: Chunk) -> Result:
        """Bound the embedding, and ask the head at every piece of that interval."""
        low, high = self._intervals(chunk)
        points, labels = np.unique([*self._cuts, *low, *high]), self.task.labels
        predicted, answers = self._decide(points), self.head.scores_for_auc(points)
        firsts, lasts = points.searchsorted(low), points.searchsorted(high) + 1
        certified, bounds = [], []
        is_own = is_own_class(labels[chunk.rows], answers)
        for at, piece in enumerate(map(slice, firsts, lasts)):
            reached = answers[piece]
            certified.append((predicted[piece] == labels[chunk.rows[at]]).all())
            bounds.append(np.where(is_own[at], reached.min(0), reached.max(0)))
        return Result(certified=np.array(certified), bounds=np.array(bounds))

    def _split(self, steps: list[Any], length: int) -> None:
        task, self._front = self.task, steps[:length]
        columns = Columns.raw(task.adversary)
        self.network = reduce(
            lambda c, step: lower(step, c), self._front, columns
        ).compile()
        self.width = widest_layer(self.network)
        check_network(
            self.network,
            task.adversary,
            self.estimator,
            lambda X, ours: agree(ours, to_dense(self._embed(X)), TOLERANCE),
            task.attacked,
        )
        self.head = _Head(
            steps[length:], self._embed(take_rows(task.table.X, slice(1)))
        )

    def _embed(self, X: TableLike) -> TableLike:
        return reduce(lambda X, step: step.transform(X), self._front, X)

    def _around(self, network: Network, chunk: Chunk) -> LocalNetwork:
        return LocalNetwork.around(network, chunk.coordinates, self.task.adversary.unit)

    @cached_property
    def _cuts(self) -> np.ndarray:
        """Points on both sides of each threshold, whichever float the trees use."""
        cuts = thresholds(self.head.steps[-1])
        points = [
            np.nextafter(cuts.astype(dtype), towards, dtype=dtype)
            for dtype in (np.float32, np.float64)
            for towards in (-np.inf, cuts.astype(dtype), np.inf)
        ]
        return np.concatenate(points, dtype=np.float64).clip(-_LARGEST, _LARGEST)

    @cached_property
    def _rounding(self) -> float:
        """How far the estimator's embeddings are from ours, over 1 + their size."""
        ours = network_outputs(self.task, self.network, "embeddings")
        theirs = self.clean.call(lambda X: to_dense(self._embed(X)))
        return np.max([_MIN_ROUNDING, *(abs(ours - theirs) / (1 + abs(ours))).ravel()])

    def _intervals(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the most that each row can embed to."""
        network, output_map = split_output_map(self.network)
        relaxation = Relaxation(self._around(network, chunk), chunk.region)
        rows = torch.arange(len(chunk.rows))
        ones = torch.ones(len(rows), 1, dtype=torch.float64)
        # A bound that overflowed on the way proves nothing.
        found = torch.stack(
            [
                side
                * relaxation.lowest(rows, side * ones, tune=True).nan_to_num(*_NONE)
                for side in (1, -1)
            ]
        )
        ends, sides = np.sort(found.numpy(), axis=0), np.array([[-1], [1]])
        slack = sides * _SAFETY_FACTOR * self._rounding
        if output_map is not None:  # whose ramps would amplify the rounding before it
            ends += slack * (1 + np.abs(ends))
            ends = output_map(ends.ravel()).reshape(2, -1)
        ends += slack * (1 + np.abs(ends))
        low, high = ends.clip(-_LARGEST, _LARGEST)
        return low, high

    def _decide(self, points: np.ndarray) -> np.ndarray:
        """Return the position of the class that is predicted at each embedding."""
        if not self.rule.has_threshold:
            return self.head.classes(torch.tensor(points[:, None])).numpy()
        X, head = self.head.container(points[:, None]), self.head.estimator
        scores = (
            head.predict_proba(X)[:, 1]
            if self.rule.on_probability
            else head.decision_function(X)
        )
        return self.rule.predicts_second(scores).astype(np.int64)


class _Head:
    """The steps after the front, called on embeddings of shape (n_rows, n_components).

    `sample` is an output of the front, whose container those steps were fitted on.
    """

    def __init__(self, steps: list[Any], sample: TableLike) -> None:
        self.steps, self._sample, self.n_components = steps, sample, sample.shape[1]
        self.estimator = make_pipeline(*steps) if len(steps) > 1 else steps[0]
        self._scores = Scores(self.estimator)

    @cached_property
    def cuts(self) -> np.ndarray:
        try:
            is_known = len(self.steps) == 1 and is_tree_model(self.estimator)
            return thresholds(self.estimator) if is_known else np.empty(0)
        except UnsupportedError:
            return np.empty(0)

    def logits(self, embedded: Tensor) -> Tensor:
        return torch.tensor(self._scores.as_logits(self.container(embedded.numpy())))

    def classes(self, embedded: Tensor) -> Tensor:
        predicted = np.ravel(self.estimator.predict(self.container(embedded.numpy())))
        return torch.tensor(
            (predicted[:, None] == self.estimator.classes_).argmax(axis=1)
        )

    def scores_for_auc(self, points: np.ndarray) -> np.ndarray:
        return self._scores.for_auc(self.container(points[:, None]))

    def container(self, embedded: np.ndarray) -> TableLike:
        kind = type(self._sample)
        if is_frame(self._sample):
            return kind(dict(zip(self._sample.columns, embedded.T, strict=True)))
        return kind(embedded) if sparse.issparse(self._sample) else embedded.copy()
