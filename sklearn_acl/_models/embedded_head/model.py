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
from ..._devices import plain_autograd
from ..._estimators import AdversarialContrastiveEncoder
from ..._exceptions import UnsupportedError
from ..._memory import slices
from ..._progress import Progress
from ..._search import TOLERANCE, Goal, LocalNetwork, check_network
from ..._translate import Columns, agree, lower, steps_of, why_wrappers_untrusted
from ..._translate.layers import Affine
from ..._translate.threshold import Threshold
from ..._typing import TableLike
from ..base import Model, Proof
from ..network.decision import check_finite, refuse_certificate
from ..network.relaxation import Relaxation
from ..scores import Scores
from ..task import AttackTask, Chunk
from ..trees.reading import is_tree_model, thresholds
from .search import embedding_search

# Of 1 + |embedding|. It covers a cast to float32, which most trees make.
_MIN_ROUNDING = 1e-7
_SAFETY_FACTOR = 10
_UNITS_PER_BATCH = 2**19
_REMEDY = "Attack it instead, or put LogisticRegression after the encoder."


def front_length(estimator: BaseEstimator) -> int:
    """Count the steps up to the last that holds an encoder; 0 if none does."""
    *front, _ = steps_of(estimator)
    return max(
        (i + 1 for i, step in enumerate(front) if _holds_encoder(step)), default=0
    )


def _holds_encoder(step: BaseEstimator) -> bool:
    inner = step.get_params().values() if hasattr(step, "get_params") else ()
    return any(
        isinstance(part, AdversarialContrastiveEncoder) for part in (step, *inner)
    )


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
    ) -> Tensor:
        if not isinstance(attack, GradientAttack):
            return super().search(attack, chunk, goal, progress)
        delta = embedding_search(
            self._around(chunk), self.head, chunk.region, goal, attack
        )
        progress.advance(len(chunk.rows))
        return delta

    def certify(self) -> Proof:
        """Bound the embedding, and ask the head at every piece of that interval."""
        task, points = self.task, _around_cuts(self._proven_cuts())
        # Rows that cannot move keep the estimator's own answers.
        correct = task.is_correct(task.call_on_clean(self.estimator.predict))
        scores = task.call_on_clean(self.scores.for_auc)
        rows, low, high = self._intervals()
        if not len(rows):
            return Proof(correct, scores)
        points = np.unique([*points, *low, *high])
        predicted, answers = self._decide(points), self.head.scores_for_auc(points)
        classes = np.arange(len(self.estimator.classes_))[-answers.shape[1] :]
        firsts, lasts = points.searchsorted(low), points.searchsorted(high) + 1
        for row, piece in zip(rows, map(slice, firsts, lasts), strict=True):
            label, reached = task.labels[row], answers[piece]
            correct[row] &= (predicted[piece] == label).all()
            scores[row] = np.where(classes == label, reached.min(0), reached.max(0))
        return Proof(correct, scores)

    def _split(self, steps: list[Any], length: int) -> None:
        task, self._front = self.task, steps[:length]
        columns = Columns.raw(task.adversary)
        self.network = reduce(
            lambda c, step: lower(step, c), self._front, columns
        ).compile()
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

    def _around(self, chunk: Chunk) -> LocalNetwork:
        return LocalNetwork.around(
            self.network, chunk.coordinates, self.task.adversary.unit
        )

    def _proven_cuts(self) -> np.ndarray:
        """Return the thresholds between which the head is proven to be constant."""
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
        if reasons:
            refuse_certificate(self.estimator, reasons[0], _REMEDY)
        return thresholds(head)

    def _intervals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows that can move, and the least and most that each embeds to."""
        task = self.task
        ours = np.vstack([self.network(chunk.coordinates) for chunk in task.chunks()])
        check_finite(ours, "embeddings")
        theirs = task.call_on_clean(lambda X: to_dense(self._embed(X)))
        rounding = max(
            _MIN_ROUNDING, (np.abs(ours - theirs) / (1 + np.abs(ours))).max()
        )
        if not rounding <= TOLERANCE:
            refuse_certificate(
                self.estimator, "the embedding differs from its translation's", _REMEDY
            )
        rows, ends = [np.empty(0, np.int64)], [np.empty((0, 2))]
        layers = self.network.first, *self.network.rest
        width = max(len(layer.bias) for layer in layers if isinstance(layer, Affine))
        with plain_autograd():
            for chunk in task.chunks():
                network, movable = (
                    self._around(chunk),
                    chunk.region.movable().nonzero().ravel(),
                )
                for batch in slices(len(movable), width, _UNITS_PER_BATCH):
                    at = movable[batch]
                    rows.append(chunk.rows[at.numpy()])
                    ends.append(
                        _range(
                            Relaxation(network.take(at), chunk.region.take(at)), len(at)
                        )
                    )
        low, high = np.vstack(ends).T
        check_finite(np.vstack(ends), "bounds")
        # Trees refuse what float32 cannot hold, and are constant long before that.
        low, high = (
            (end + side * _SAFETY_FACTOR * rounding * (1 + np.abs(end))).clip(
                -1e38, 1e38
            )
            for end, side in ((low, -1), (high, 1))
        )
        return np.concatenate(rows), low, high

    def _decide(self, points: np.ndarray) -> np.ndarray:
        """Return the position of the class that is predicted at each embedding."""
        if (threshold := Threshold.of(self.estimator)) is None:
            return self.head.classes(torch.tensor(points[:, None])).numpy()
        X, head = self.head.container(points[:, None]), self.head.estimator
        scores = (
            head.predict_proba(X)[:, 1]
            if threshold.on_probability
            else head.decision_function(X)
        )
        return threshold.predicts_second(scores).astype(np.int64)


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


def _range(relaxation: Relaxation, n_rows: int) -> np.ndarray:
    """Return the least and the most of a network's one output, (n_rows, 2)."""
    rows, ones = torch.arange(n_rows), torch.ones(n_rows, 1, dtype=torch.float64)
    low, high = (
        side * relaxation.lowest(rows, side * ones, tune=True) for side in (1, -1)
    )
    return torch.stack([low.minimum(high), low.maximum(high)], dim=1).numpy()


def _around_cuts(cuts: np.ndarray) -> np.ndarray:
    """Return points on both sides of each cut, whichever float the trees compare in."""
    points = [
        np.nextafter(cuts.astype(dtype), towards, dtype=dtype)
        for dtype in (np.float32, np.float64)
        for towards in (-np.inf, cuts.astype(dtype), np.inf)
    ]
    return np.concatenate(points, dtype=np.float64).clip(-1e38, 1e38)
