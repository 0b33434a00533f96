"""More rows for a small table, each made of the cells of two neighbours.

A network can keep a few hundred rows out of the attacker's reach by fitting around
each of them, which does nothing for new rows. Synthetic rows (MUNGE, Buciluă et al.
2006) fill the space between them, and the teacher labels them.
"""

from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from .._data.containers import to_dense
from .._threat import Adversary
from .._typing import Matrix
from .sampling import Labels

_ENOUGH_ROWS = 3_000
_MAX_PER_ROW, _MAX_CELLS = 10, 2**20
_MIN_LABELS_PER_CLASS = 10  # with fewer, the teacher hardly knows the class
_N_NEIGHBORS = 10
_GRID = 64  # steps in a standard deviation


class SyntheticRows(NamedTuple):
    """They are numbered after the real rows."""

    parents: np.ndarray  # (n_synthetic,): the real row that each starts from
    coordinates: np.ndarray  # (n_synthetic, n_coordinates)

    @classmethod
    def of(cls, adversary: Adversary, features: Matrix, count: int) -> "SyntheticRows":
        """They depend on neither ε nor the seed, so a batch of models shares them."""
        rng, features = np.random.default_rng(0), to_dense(features).astype(np.float64)
        # By its deviation alone, a nearly constant column would decide who is near.
        scale = np.maximum(features.std(axis=0), np.ptp(features, axis=0) / 8)
        points = (features - features.mean(axis=0)) / np.where(scale > 0, scale, 1)
        # On a grid, equal distances stay equal whatever the columns' units and layout.
        points = (_GRID * points).round()
        index = NearestNeighbors(n_neighbors=_N_NEIGHBORS).fit(points)
        nearest = index.kneighbors(return_distance=False)
        parents = np.resize(rng.permutation(len(points)), count)
        partners = nearest[parents, rng.integers(_N_NEIGHBORS, size=count)]
        swapped = rng.random((count, adversary.table.n_columns)) < 0.5
        # Columns that constrain each other come from the same row.
        related = adversary.table.mask(adversary.relations.columns)
        for columns in (*adversary.categories.variables, related):
            swapped[:, columns] = swapped[:, [columns.argmax()]]
        cells = adversary.table.rows(np.arange(len(points)))
        mixed = np.where(swapped, cells[partners], cells[parents])
        return cls(parents, adversary.categories.expand(mixed))

    def extend(self, labels: Labels, weight: float) -> Labels:
        """Append these rows unlabelled, with up to `weight` times the real weight."""
        share = min(weight * len(labels.codes) / len(self.parents), 1)
        return Labels(
            np.r_[labels.codes, np.full(len(self.parents), -1)],
            np.r_[labels.sample_weight, share * labels.sample_weight[self.parents]],
            labels.class_weight,
            labels.attacked_classes,
        )


def count_synthetic(codes: np.ndarray, width: int) -> int:
    """Decide how many rows to make. Real unlabelled rows already do their job."""
    n_labels = np.bincount(codes[codes >= 0], minlength=1)
    if 2 * n_labels.sum() <= len(codes) or n_labels.min() < _MIN_LABELS_PER_CLASS:
        return 0
    # The real rows are then held dense too.
    most = min(_MAX_PER_ROW * len(codes), max(_MAX_CELLS // width - len(codes), 0))
    return int(np.clip(_ENOUGH_ROWS - len(codes), 0, most))
