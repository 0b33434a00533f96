"""Go on by queries where the exact search had to hold some features fixed."""

from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._attacks import QueryAttack, TreeAttack
from ..._memory import slices
from ..._progress import Progress, out_of_time
from ..._search import Best, Goal
from ..._search.goals import check_scores
from ..._search.random_search import random_search
from ..base import Model
from ..task import Chunk
from .beam import beam_search, is_few_steps
from .front import Front
from .reading import Ensemble
from .smoothed import ascend_smoothed


def refine(
    model: Model,
    front: Front,
    edit: np.ndarray,
    chunk: Chunk,
    goal: Goal,
    attack: TreeAttack,
) -> np.ndarray:
    """Improve the edits on the estimator's own scores."""

    def value(delta: Tensor) -> Tensor:
        return goal(model.query(chunk.rows, delta).logits)

    start = torch.tensor(edit)
    best = Best(start, value(start))
    if front.network is not None:
        ascend_smoothed(front, front.network, chunk, goal, best, value)
    if is_few_steps(chunk.region):
        columns = _most_split(front.ensemble, edit.shape[1], attack.n_queries)
        steps = _best_steps(model, chunk, goal, columns)
        best.offer(steps, value(steps))
    else:
        # Half of the queries start afresh, and half polish the best edit so far.
        half = QueryAttack(n_queries=-(-attack.n_queries // 2))
        logits = model.logits(chunk)
        for origin in (None, best.delta):
            edits = random_search(logits, chunk.region, goal, half, Progress(), origin)
            best.offer(edits, value(edits))
    return best.delta.numpy()


def _most_split(ensemble: Ensemble, n_columns: int, count: int) -> np.ndarray:
    """List the columns to try, by how often the trees split on that position.

    TF-IDF keeps each word in its place. After steps that do not, this is a mere guess.
    """
    tested = ensemble.columns[ensemble.nodes.feature[ensemble.nodes.feature >= 0]]
    n_splits = np.bincount(tested, minlength=n_columns)[:n_columns]
    return np.argsort(-n_splits, kind="stable")[:count]


def _best_steps(model: Model, chunk: Chunk, goal: Goal, columns: np.ndarray) -> Tensor:
    """Run a beam search on each row, over `columns` and those that the row holds."""
    adversary, region = model.task.adversary, chunk.region
    cells, unit = adversary.table.cells, adversary.unit

    def logits(row: int, moves: sparse.csr_array) -> np.ndarray:
        rows = np.full(moves.shape[0], chunk.rows[row])
        if sparse.issparse(cells):
            return model.scores.as_logits(cells[rows] + moves)
        parts = slices(len(rows), len(unit))
        answers = (model.query(rows[p], moves[p].toarray() / unit) for p in parts)
        return np.vstack([each.logits for each in answers])

    def value(row: int, moves: sparse.csr_array) -> np.ndarray:
        copies = goal.take(torch.full((moves.shape[0],), row))
        return check_scores(copies(torch.tensor(logits(row, moves)))).numpy()

    low, high = ((end.numpy() * unit).round() for end in (region.low, region.high))
    radius = np.ones_like(low) if region.radius is None else region.radius.numpy()
    budgets = (radius * unit).max(axis=1, where=high > low, initial=0).round()
    delta = np.zeros_like(low)
    for row in np.flatnonzero(budgets).tolist():
        if out_of_time():
            break
        tried = np.union1d(columns, chunk.coordinates[row].nonzero())
        delta[row] = beam_search(
            partial(value, row), low[row], high[row], int(budgets[row]), tried
        )
    return torch.tensor(delta / unit)
