"""A fitted classifier, labelled rows and an attacker, ready to be searched."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from .._devices import CPU
from .._memory import batches, check_fits
from .._solvers import Region
from .._table import Table, take_rows
from .._threat import Adversary, ThreatModel

_CELLS_PER_CHUNK = 2**20
_MAX_CHUNK_ROWS = 2048
_ASSUMED_WIDTH = 256  # of a row inside the estimator

# Such as `predict`, with an output for each row. It gets a copy of the rows, since
# a step may work in place.
Method = Callable[[Any], np.ndarray]


@dataclass(frozen=True)
class Chunk:
    """As many rows as are attacked at once."""

    rows: np.ndarray
    coordinates: np.ndarray
    region: Region


class AttackTask:
    """What every attack and certificate starts from.

    Parameters
    ----------
    estimator : fitted classifier
    X : table of shape (n_rows, n_columns)
    labels : ndarray of shape (n_rows,)
        Positions in ``estimator.classes_``; -1 for a row to leave alone.
    epsilon : float
    threat : ThreatModel or None
    device : torch.device
        Where gradients are taken.
    """

    def __init__(
        self,
        estimator: Any,
        X: Any,
        labels: np.ndarray,
        epsilon: float,
        threat: ThreatModel | None,
        device: torch.device = CPU,
    ) -> None:
        check_is_fitted(estimator)
        self.estimator = estimator
        self.labels, self.device = labels, device
        self._X, self.table = X, Table(X)
        # The estimator words its own complaints about NaN, width and names best.
        self.call_on_clean(estimator.predict)
        self.adversary = Adversary(threat, self.table, epsilon)
        classes = np.asarray(estimator.classes_)
        self.attacked = (labels >= 0) & self.adversary.controls(classes)[labels]

    def chunks(self, device: torch.device = CPU) -> Iterator[Chunk]:
        n_rows = self.table.n_rows
        size = np.clip(_CELLS_PER_CHUNK // len(self.adversary.unit), 1, _MAX_CHUNK_ROWS)
        for rows in np.array_split(np.arange(n_rows), -(-n_rows // size)):
            coordinates = self.adversary.coordinates(rows)
            region = Region.around(
                self.adversary, coordinates, self.attacked[rows], device=device
            )
            yield Chunk(rows, coordinates, region)

    def call_on_clean(self, method: Method) -> np.ndarray:
        """Return a method's output on the clean rows."""
        parts = batches(self.table.cells, _ASSUMED_WIDTH)
        return np.concatenate([method(take_rows(self.table.X, p)) for p in parts])

    def is_correct(self, predicted: np.ndarray) -> np.ndarray:
        classes = np.asarray(self.estimator.classes_)
        return (self.labels >= 0) & (predicted == classes[self.labels])

    def assemble(self, deltas: Iterable[tuple[np.ndarray, np.ndarray]]) -> Any:
        """Apply each chunk's (rows, δ), and join the rows in the container of X."""
        if self.table.names is not None:  # each column's dtype depends on all its rows
            rows, moves = zip(*deltas, strict=True)
            return self.adversary.apply(np.concatenate(rows), np.vstack(moves))
        parts = starmap(self.adversary.apply, deltas)
        if not sparse.issparse(self._X):
            return np.vstack(list(parts))
        self._check_fill_in()
        return sparse.vstack(list(parts), self._X.format)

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
