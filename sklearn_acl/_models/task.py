"""A fitted classifier, labelled rows and an attacker, ready to be searched."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator

from .._data.containers import take_rows
from .._data.table import Table
from .._devices import CPU
from .._exceptions import UnsupportedError
from .._memory import ASSUMED_WIDTH, batches, check_fits
from .._search import Region
from .._threat import Adversary, ThreatModel
from .._translate import check_not_raw_text, missing_markers, steps_of
from .._typing import TableLike

_CELLS_PER_CHUNK = 2**20
_MAX_CHUNK_ROWS = 2048

# Such as `predict`, with an output for each row. It gets a copy of the rows, since
# a step may work in place.
Method = Callable[[Any], np.ndarray]


@dataclass(frozen=True)
class Chunk:
    """As many rows as are attacked at once."""

    rows: np.ndarray  # (n_rows,): positions in the task's table
    coordinates: np.ndarray  # (n_rows, n_coordinates)
    region: Region
    budget_share: np.ndarray | None = None  # (n_rows,), already part of `region`

    def take(self, at: np.ndarray) -> "Chunk":
        share = None if self.budget_share is None else self.budget_share[at]
        region = self.region.take(torch.tensor(at))
        return Chunk(self.rows[at], self.coordinates[at], region, share)


def _check_labels(estimator: BaseEstimator, predicted: np.ndarray) -> None:
    """Scores or a column, compared with the true labels, would give a wrong figure."""
    classes = np.asarray(estimator.classes_).tolist()
    if predicted.ndim != 1 or not set(predicted.tolist()) <= set(classes):
        raise UnsupportedError(
            f"The predict of {type(steps_of(estimator)[-1]).__name__} does not return "
            f"one of its classes_, {classes[:5]}, for each row.",
            "Wrap it in a classifier whose predict does, in shape (n_samples,).",
        )


class AttackTask:
    """What every attack and certificate starts from.

    Parameters
    ----------
    estimator : fitted classifier
    X : table of shape (n_rows, n_columns)
    labels : ndarray of shape (n_rows,)
        Positions in ``estimator.classes_``; -1 for a row that has none of those
        classes, which is left alone and is never correct.
    epsilon : float
    threat : ThreatModel or None
    device : torch.device
        Where gradients are taken.
    unseen_classes : list
        Classes that the rows have and the estimator lacks. The threat may list them.

    Attributes
    ----------
    attacked : ndarray of bool, shape (n_rows,)
        The rows that may move.
    budget_share : ndarray of shape (n_rows,), or None
        The share of `epsilon` that each row may spend; None for all of it.
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        X: TableLike,
        labels: np.ndarray,
        epsilon: float,
        threat: ThreatModel | None,
        device: torch.device = CPU,
        unseen_classes: Sequence[Any] = (),
    ) -> None:
        check_not_raw_text(estimator, X)
        self.estimator = estimator
        self.labels, self.device = labels, device
        self._X, self.table = X, Table(X)
        # The estimator gives the best errors about NaN, width and feature names.
        _check_labels(estimator, self.call_on_clean(estimator.predict))
        self.table.mark_missing(missing_markers(estimator, self.table))
        self.adversary = Adversary(threat, self.table, epsilon)
        classes = np.array(
            [*np.asarray(estimator.classes_).tolist(), *unseen_classes], dtype=object
        )
        self.attacked = (labels >= 0) & self.adversary.controls(classes)[labels]
        self.budget_share: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Self:
        """Return the task for some rows. A translation made for all of them holds."""
        part = copy.copy(self)
        part.adversary = self.adversary.take(rows)
        part.table = part.adversary.table
        part.labels, part.attacked = self.labels[rows], self.attacked[rows]
        part.budget_share = self._shares(rows)
        return part

    def with_budgets(self, share: float | np.ndarray) -> Self:
        """Give each row a share of ε, from 0 to 1. With 0, free switches remain."""
        part = copy.copy(self)
        shares = np.full(self.table.n_rows, share, dtype=np.float64)
        part.budget_share = None if (shares == 1).all() else shares
        return part

    def frozen(self) -> Self:
        """Return the task at ε = 0, where nothing moves, not even for free."""
        part = copy.copy(self)
        part.attacked = np.zeros_like(self.attacked)
        return part

    def chunk_rows(self) -> list[np.ndarray]:
        """Split the rows' positions into as many as are attacked at once."""
        n_rows = self.table.n_rows
        size = np.clip(_CELLS_PER_CHUNK // len(self.adversary.unit), 1, _MAX_CHUNK_ROWS)
        return np.array_split(np.arange(n_rows), -(-n_rows // size))

    def chunks(self) -> Iterator[Chunk]:
        return map(self.chunk, self.chunk_rows())

    def chunk(self, rows: np.ndarray, device: torch.device = CPU) -> Chunk:
        coordinates, share = self.adversary.coordinates(rows), self._shares(rows)
        region = Region.around(
            self.adversary,
            coordinates,
            self.attacked[rows],
            device=device,
            budget_share=share,
        )
        return Chunk(rows, coordinates, region, share)

    def call_on_clean(self, method: Method) -> np.ndarray:
        """Return a method's output on the clean rows."""
        parts = batches(self.table.cells, ASSUMED_WIDTH)
        return np.concatenate([method(take_rows(self.table.X, p)) for p in parts])

    def assemble(self, deltas: Iterable[tuple[np.ndarray, np.ndarray]]) -> TableLike:
        """Apply each chunk's (rows, δ), and join the rows in the container of X."""
        if self.table.names is not None:  # each column's dtype depends on all its rows
            rows, moves = zip(*deltas, strict=True)
            return self.adversary.apply(np.concatenate(rows), np.vstack(moves))
        parts = starmap(self.adversary.apply, deltas)
        if not sparse.issparse(self._X):
            return np.vstack(list(parts))
        self._check_fill_in()
        return sparse.vstack(list(parts), self._X.format)

    def _shares(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.budget_share is None else self.budget_share[rows]

    def _check_fill_in(self) -> None:
        """An attack fills every cell that can move, unless its norm is ℓ1."""
        if self.adversary.threat.norm != 1:
            check_fits(
                (
                    int(self.attacked.sum()),
                    int(np.count_nonzero(self.adversary.budget)),
                ),
                "The attacked cells of this sparse X",
                "Lower the number of rows per call, or the columns that can move (the "
                "threat's immutable). Reports, and scorers from a name or make_scorer, "
                "need no such matrix.",
            )
