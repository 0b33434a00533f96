"""Each row's worst edit so far, as the user's own estimator judges it."""

import numpy as np
import torch

from ..._search import ClassScore, Goal, Misclassify
from ..base import Model
from ..task import Chunk
from .front import Front


class WorstEdits:
    """The edits that best serve a goal, for the rows of one chunk.

    Attributes
    ----------
    delta : ndarray of shape (n_rows, n_coordinates)
    sums : ndarray of shape (n_rows, n_classes)
    value : ndarray of shape (n_rows,)
        The goal's.
    is_wrong : ndarray of shape (n_rows,)
        Where the goal is to misclassify, and the estimator does.
    is_trusted : ndarray of shape (n_rows,)
        False where the estimator has contradicted the trees, so nothing is proven.
    """

    def __init__(self, model: Model, front: Front, chunk: Chunk, goal: Goal):
        self._model, self._front, self._chunk, self._goal = model, front, chunk, goal
        n_rows = len(chunk.rows)
        self.delta: np.ndarray = np.zeros(chunk.coordinates.shape)
        self.sums = np.zeros((n_rows, len(front.ensemble.base)))
        self.value = np.full(n_rows, -np.inf)
        self.is_wrong, self.is_trusted = np.zeros(n_rows, bool), np.ones(n_rows, bool)
        self.offer(np.arange(n_rows), self.delta.copy())

    def offer(self, rows: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """Keep the edits that do better, and return each one's sums. Rows may repeat.

        An illegal edit is replaced by a legal one nearby, and its sums by NaN.
        """
        task, front, chunk = self._model.task, self._front, self._chunk
        share = None if chunk.budget_share is None else chunk.budget_share[rows]
        is_illegal = ~task.adversary.is_legal(chunk.rows[rows], delta, share)
        if is_illegal.any():
            region = chunk.region.take(torch.tensor(rows[is_illegal]))
            position = region.project(torch.tensor(delta[is_illegal]))
            delta[is_illegal] = region.snap(position).numpy()
        answers = self._model.query(chunk.rows[rows], delta)
        sums, goal = answers.call(front.sums), self._goal.take(torch.tensor(rows))
        if not front.unproven:
            self.is_trusted[rows[answers.call(lambda X: front.differs(X, sums))]] = (
                False
            )
        is_wrong = np.zeros(len(rows), dtype=bool)
        if isinstance(goal, Misclassify):
            is_wrong = ~answers.correct
        has_softmax = isinstance(goal, ClassScore) and goal.softmax
        value = goal(torch.tensor(sums * front.ensemble.scale if has_softmax else sums))
        self._keep(rows, delta, sums, value.numpy(), is_wrong)
        return np.where(is_illegal[:, None], np.nan, sums)

    def _keep(
        self,
        rows: np.ndarray,
        delta: np.ndarray,
        sums: np.ndarray,
        value: np.ndarray,
        is_wrong: np.ndarray,
    ) -> None:
        """Keep each row's best edit, if it beats the one held.

        `delta` has shape (n_edits, n_coordinates), `sums` (n_edits, n_classes), and the
        other arguments (n_edits,).
        """
        # In a tie only the estimator knows which edit changes the class, so it leads.
        order = np.lexsort((-value, ~is_wrong, rows))
        best = order[np.unique(rows[order], return_index=True)[1]]
        was_wrong, is_higher = self.is_wrong[rows[best]], value > self.value[rows]
        best = best[np.where(is_wrong[best] == was_wrong, is_higher[best], ~was_wrong)]
        at = rows[best]
        self.delta[at], self.sums[at] = delta[best], sums[best]
        self.value[at], self.is_wrong[at] = value[best], is_wrong[best]
