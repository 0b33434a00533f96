"""Cross-validation when most rows have no label."""

from collections.abc import Hashable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator, StratifiedKFold
from sklearn.utils import check_consistent_length

from .._data.labels import check_one_marker, split_labels
from .._typing import RandomStateLike, TableLike
from .._validation import check_count, draw_seed


class LabeledKFold(BaseCrossValidator):
    """Stratified folds of the labelled rows; unlabelled rows always train.

    Parameters
    ----------
    n_splits : int, default=5
    unlabeled : object, default=-1
        The value in `y` that means "no label". NaN and None always do.
    n_repeats : int, default=1
        How many times to split. Repeats steady a score that rests on few labels, and
        always shuffle.
    shuffle : bool, default=False
    random_state : int, generator or None, default=None
        Giving one shuffles too.

    Examples
    --------
    >>> y = [0, 1, -1, 0, 1]
    >>> for train, test in LabeledKFold(2).split(np.zeros((5, 1)), y):
    ...     print(train, test)
    [2 3 4] [0 1]
    [0 1 2] [3 4]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        unlabeled: Hashable = -1,
        n_repeats: int = 1,
        shuffle: bool = False,
        random_state: RandomStateLike = None,
    ) -> None:
        check_count(n_splits, "n_splits", minimum=2)
        check_count(n_repeats, "n_repeats")
        self.n_splits = n_splits
        self.unlabeled = unlabeled
        self.n_repeats = n_repeats
        self.shuffle = shuffle
        self.random_state = random_state

    def split(
        self, X: TableLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the positions of each fold's training and test rows."""
        if y is None:
            raise ValueError("LabeledKFold needs y, to tell which rows have a label.")
        check_one_marker(y, self.unlabeled)
        labeled, labels = split_labels(y, self.unlabeled)
        check_consistent_length(X, labeled)
        if len(labels) < self.n_splits:
            raise ValueError(
                f"Only {len(labels)} rows have a label, too few for "
                f"n_splits={self.n_splits}."
            )
        rows, seed = np.flatnonzero(labeled), draw_seed(self.random_state)
        shuffle = self.shuffle or self.n_repeats > 1 or self.random_state is not None
        for repeat in range(self.n_repeats):
            folds = StratifiedKFold(
                self.n_splits,
                shuffle=shuffle,
                random_state=seed + repeat if shuffle else None,
            )
            for _, test in folds.split(rows, labels):
                yield np.setdiff1d(np.arange(len(labeled)), rows[test]), rows[test]

    def get_n_splits(
        self,
        X: TableLike | None = None,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> int:
        return self.n_splits * self.n_repeats
