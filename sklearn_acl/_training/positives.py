"""Ways to find, for each anchor, one row that should be embedded near it."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from .._data.containers import take_rows
from .._memory import small_chunks
from .._typing import Matrix
from .job import Job
from .pools import pools
from .rows import TrainingRows

Positives = Callable[[np.ndarray], np.ndarray]  # from row numbers to features

_N_NEIGHBORS = 10
_CORRUPTED_SHARE = 0.3


def make_positives(
    job: Job, labels: np.ndarray | None, nearest: np.ndarray | None
) -> Positives:
    """Draw from a row's class or its `nearest_others` if given, else make views."""
    kind, rng = job.recipe.positives, np.random.default_rng(job.seed)
    if labels is not None:
        return _same_class(labels, job.rows, rng)
    if nearest is not None:
        return _one_of(nearest, job.rows, rng)
    if callable(kind):
        return _views(checked_view(kind, rng), job.rows)
    return _corruption(job.rows, rng)


def n_neighbors(n_rows: int) -> int:
    return min(_N_NEIGHBORS, max(n_rows // 10, 1))


def nearest_neighbors(
    pool: Matrix, count: int, queries: Matrix | None = None
) -> np.ndarray:
    """Return positions in a pool of rows, of shape (n_queries, count).

    By default the queries are the pool's own rows, and none finds itself.
    """
    index = NearestNeighbors(n_neighbors=count).fit(pool)
    with small_chunks():
        return index.kneighbors(queries, return_distance=False)


def corrupt(
    rows: np.ndarray, replacements: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Take a random share of the cells from `replacements`, of the same shape."""
    return np.where(rng.random(rows.shape) < _CORRUPTED_SHARE, replacements, rows)


def checked_view(
    positives: Callable[..., Any], rng: np.random.Generator
) -> Callable[[Any], Any]:
    """Wrap a user's `positives` callable, which gets `rng` if it asks for it."""
    options = {"rng": rng} if "rng" in inspect.signature(positives).parameters else {}

    def view(batch: Any) -> Any:
        shape, result = batch.shape, positives(batch, **options)
        if np.shape(result) != shape:
            raise ValueError(
                f"The positives callable got a batch of shape {shape} and returned "
                f"shape {np.shape(result)}. It must return one view of each row."
            )
        return result

    return view


def _same_class(
    labels: np.ndarray, inputs: TrainingRows, rng: np.random.Generator
) -> Positives:
    by_class, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    starts = np.cumsum(counts) - counts

    def draw(rows: np.ndarray) -> np.ndarray:
        own = labels[rows]
        return inputs.clean(by_class[starts[own] + rng.integers(counts[own])])

    return draw


def nearest_others(job: Job) -> np.ndarray:
    """List each row's nearest others in its pool."""
    inputs, seed, verbose = job.rows, job.seed, job.recipe.verbose
    count = n_neighbors(inputs.n_rows)
    nearest = np.empty((inputs.n_rows, count), dtype=np.intp)
    for pool in pools(np.arange(inputs.n_rows), seed, "Finding neighbours", verbose):
        nearest[pool] = pool[nearest_neighbors(inputs.geometry(pool), count)]
    return nearest


def _one_of(
    choices: np.ndarray, inputs: TrainingRows, rng: np.random.Generator
) -> Positives:
    count = choices.shape[1]
    return lambda rows: inputs.clean(choices[rows, rng.integers(count, size=len(rows))])


def _corruption(inputs: TrainingRows, rng: np.random.Generator) -> Positives:
    """Redraw some cells from their column's other values, as SCARF does."""

    def draw(rows: np.ndarray) -> np.ndarray:
        own = inputs.clean(rows)
        others = rng.permuted(
            inputs.clean(rng.integers(inputs.n_rows, size=len(rows))), axis=0
        )
        return corrupt(own, others, rng)

    return draw


def _views(view: Callable[[Any], Any], inputs: TrainingRows) -> Positives:
    def draw(rows: np.ndarray) -> np.ndarray:
        batch = take_rows(inputs.adversary.table.X, rows)
        if inputs.preprocessor is None:
            batch = batch.astype(np.float64)
        features = inputs.of(view(batch))
        if not np.isfinite(features).all():
            raise ValueError("The positives callable must not return NaN or infinity.")
        return features

    return draw
