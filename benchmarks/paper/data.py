"""Fetch, split and scale the paper's six data sets."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import fetch_openml
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import LabelEncoder, StandardScaler

from .. import datasets

# OpenML's name for each set that `datasets.load` does not fetch, and its width.
# OpenML's Waveform appends 19 columns of pure noise to the paper's 21.
_OPENML = {
    "a9a": ("a9a", 123),
    "waveform": ("waveform-5000", 21),
    "cifar10": ("CIFAR_10", 3072),
}


@dataclass(frozen=True)
class Split:
    """Centred float32 rows, and the limits of each column in their units, if any."""

    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray] | None

    def project(self, pca: PCA) -> "Split":
        """Hand the attacker the principal components, which have no bounds."""
        pca.fit(self.X_train)
        return replace(
            self,
            X_train=pca.transform(self.X_train),
            X_test=pca.transform(self.X_test),
            bounds=None,
        )


@cache
def load(name: str, data_dir: Path | None) -> tuple[np.ndarray, np.ndarray]:
    if data_dir is not None or name not in _OPENML:
        return datasets.load(name, data_dir)
    openml_name, width = _OPENML[name]
    X, y = fetch_openml(openml_name, version=1, return_X_y=True, as_frame=False)
    X = X.toarray() if sparse.issparse(X) else X
    return X[:, :width].astype(np.float32), LabelEncoder().fit_transform(y)


@lru_cache(maxsize=1)  # the variants follow one another
def make_split(
    name: str, data_dir: Path | None, n_rows: int | None, seed: int, half: int
) -> Split:
    """Cut the rows in two by `seed`, and train on the first or the second `half`.

    A table of mixed units is standardised; pixels and flags get a range of 1. Both are
    centred, or else PCA would differ from the original by its centring too.
    """
    X, y = load(name, data_dir)
    size = n_rows or len(y) // 2
    halves = train_test_split(
        np.arange(len(y)),
        train_size=size,
        test_size=size,
        stratify=y,
        random_state=seed,
    )
    train, test = halves[half], halves[1 - half]
    max_value = datasets.spec_of(name).max_value
    X_train, X_test = (
        X[rows].astype(np.float32) / (max_value or 1) for rows in (train, test)
    )
    scaler = StandardScaler(with_std=max_value is None).fit(X_train)
    # The limits take the rows' own rounding, so that no row lies beyond them.
    limits = np.float32([[0], [1]]).repeat(X.shape[1], axis=1)
    return Split(
        scaler.transform(X_train),
        y[train],
        scaler.transform(X_test),
        y[test],
        None if max_value is None else tuple(scaler.transform(limits)),
    )
