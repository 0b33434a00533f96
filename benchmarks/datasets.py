"""The benchmark's data sets, and how each is split, scaled and attacked."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml, load_digits, load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import LabelEncoder, StandardScaler

MAX_ROWS = 10_000
MAX_TEST_ROWS = 1_500
UNLABELED = -1

Bounds = tuple[float, float] | None


@dataclass(frozen=True)
class Spec:
    """How to treat one data set. The defaults suit a table of mixed units."""

    epsilon: float = 0.2
    # The budget of the few-label setting. Many classes raise it: see hide_labels.
    n_labels: int = 50
    # If known, columns are divided by it and bounded by [0, 1], not standardised.
    max_value: float | None = None
    max_rows: int = MAX_ROWS


SPECS = {
    "digits": Spec(epsilon=0.15, max_value=16),
    "spambase": Spec(),
    "waveform": Spec(),
    "a9a": Spec(epsilon=0.1, n_labels=100, max_value=1),
    "mnist": Spec(epsilon=0.1, n_labels=100, max_value=255),
    "phishing_url": Spec(),
    "nsl_kdd": Spec(),
}
STANDARD_SETS = list(SPECS)
SPECS |= {
    "cifar10": Spec(epsilon=8 / 255, n_labels=100, max_value=255),
    # Small, clean tables of ten classes or more.
    "digits-small": replace(SPECS["digits"], max_rows=900),
    "letter-small": Spec(max_rows=900),
    "texture-small": Spec(max_rows=900),
}

# Two-class tables with strings and missing values, read from CSV files.
TABLES = [
    "german",
    "australian",
    "pima",
    "sonar",
    "magic",
    "phoneme",
    "yeast3",
    "pc1",
    "lending_club",
    "caravan",
    "attrition",
    "telco_churn",
    "credit_data",
    "mlc_churn",
    "email",
    "cells",
    "hmda",
    "ad_data",
    "juice",
    "kc1",
    "grid",
    "ionosphere",
]
TABLE_EPSILON = 0.2
TABLE_LABELS = 100
MIN_RARE_LABELS = 5

_FILE_STEMS = {"cifar10": "cifar10_subset"}
_BUNDLED = {"digits": load_digits, "wine": load_wine}
_OPENML_NAMES = {"mnist": "mnist_784", "spambase": "spambase"}


@dataclass(frozen=True)
class Task:
    """Scaled float32 rows, and the ℓ∞ attacker that every model must face."""

    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    epsilon: float
    bounds: Bounds
    immutable: tuple[int, ...] = ()

    @property
    def budget(self) -> np.ndarray:
        """How far each column may move, of shape (n_features,)."""
        budget = np.full(self.X_train.shape[1], self.epsilon, dtype=np.float32)
        budget[list(self.immutable)] = 0
        return budget

    @property
    def n_classes(self) -> int:
        return int(self.y_train.max()) + 1


def spec_of(name: str) -> Spec:
    """Return the settings of a data set; an unknown name is a plain table."""
    return SPECS.get(name, Spec())


def load(name: str, data_dir: Path | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return a data set's unscaled rows, and its labels as integers from 0."""
    X, y = _read(name.removesuffix("-small"), data_dir)
    return X, LabelEncoder().fit_transform(y)


def _read(name: str, data_dir: Path | None) -> tuple[np.ndarray, np.ndarray]:
    path = Path(data_dir or "", f"{_FILE_STEMS.get(name, name)}.npz")
    if data_dir is not None and path.exists():
        with np.load(path, allow_pickle=False) as arrays:
            return arrays["X"], arrays["y"]
    if name in _BUNDLED:
        return _BUNDLED[name](return_X_y=True)
    if data_dir is None and name in _OPENML_NAMES:
        openml_name = _OPENML_NAMES[name]
        return fetch_openml(openml_name, version=1, return_X_y=True, as_frame=False)
    raise FileNotFoundError(
        f"Cannot find the data set {name!r}. Pass --data-dir with a directory that "
        f"holds {path.name}, an archive of the arrays X and y."
    )


def make_task(
    name: str,
    data_dir: Path | None = None,
    *,
    seed: int = 0,
    few_labels: bool = False,
    epsilon: float | None = None,
    validation: bool = False,
) -> Task:
    """Subsample, split 70/30 and scale a data set; optionally hide most labels."""
    spec = spec_of(name)
    X, y = load(name, data_dir)
    train, test = _split(y, seed, validation, spec.max_rows)
    X_train, X_test = X[train].astype(np.float64), X[test].astype(np.float64)
    y_train, y_test = y[train], y[test]
    if spec.max_value is None:
        scaler = StandardScaler().fit(X_train)
        X_train, X_test = scaler.transform(X_train), scaler.transform(X_test)
    else:
        X_train, X_test = X_train / spec.max_value, X_test / spec.max_value
    task = Task(
        X_train=X_train.astype(np.float32),
        y_train=y_train,
        X_test=X_test[:MAX_TEST_ROWS].astype(np.float32),
        y_test=y_test[:MAX_TEST_ROWS],
        epsilon=spec.epsilon if epsilon is None else epsilon,
        bounds=None if spec.max_value is None else (0.0, 1.0),
    )
    if few_labels:
        return replace(task, y_train=hide_labels(y_train, spec.n_labels, seed))
    return task


def make_table_task(
    name: str,
    data_dir: Path,
    *,
    seed: int = 0,
    few_labels: bool = False,
    validation: bool = False,
) -> Task:
    """Split and encode ``tables/NAME.csv``, whose column "label" is 1 if rare.

    Strings are one-hot encoded, and missing values take the training median. Columns
    of more than two values are standardised and may move; the others are immutable.
    """
    table = pd.read_csv(data_dir / "tables" / f"{name}.csv")
    y = table.pop("label").to_numpy()
    train, test = _split(y, seed, validation)
    table = pd.get_dummies(table).astype(np.float64)
    X = table.fillna(table.iloc[train].median()).to_numpy(copy=True)
    movable = (table.iloc[train].nunique() > 2).to_numpy()
    X[:, movable] = StandardScaler().fit(X[train][:, movable]).transform(X[:, movable])
    return Task(
        X_train=X[train].astype(np.float32),
        y_train=_hide_table_labels(y[train], seed) if few_labels else y[train],
        X_test=X[test].astype(np.float32),
        y_test=y[test],
        epsilon=TABLE_EPSILON,
        bounds=None,
        immutable=tuple(np.flatnonzero(~movable).tolist()),
    )


def hide_labels(y: np.ndarray, n_labels: int, seed: int) -> np.ndarray:
    """Keep a stratified sample of the labels, and mark the rest as unlabelled.

    The sample averages at least five rows per class, and misses no class.
    """
    classes = np.unique(y)
    kept = _stratified_sample(y, max(n_labels, 5 * len(classes)), seed)
    hidden = np.full_like(y, UNLABELED)
    hidden[kept] = y[kept]
    for missed in np.setdiff1d(classes, y[kept]):
        hidden[np.flatnonzero(y == missed)[0]] = missed
    return hidden


def _hide_table_labels(y: np.ndarray, seed: int) -> np.ndarray:
    """Keep 100 labels, or a quarter, in proportion but with five of the rare class."""
    size = min(TABLE_LABELS, len(y) // 4)
    n_rare = max(round(size * y.mean()), MIN_RARE_LABELS)
    rng = np.random.default_rng(seed)
    hidden = np.full_like(y, UNLABELED)
    for label, count in enumerate([size - n_rare, n_rare]):
        hidden[rng.choice(np.flatnonzero(y == label), count, replace=False)] = label
    return hidden


def _split(
    y: np.ndarray, seed: int, validation: bool, max_rows: int = MAX_ROWS
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of the rows to train on, and of those to score.

    With `validation`, both are cut from the training rows, and the test rows go unused.
    """
    rows = np.arange(len(y))
    if len(y) > max_rows:
        rows = _stratified_sample(y, max_rows, seed)
    for _ in range(2 if validation else 1):
        rows, scored = train_test_split(
            rows, test_size=0.3, stratify=y[rows], random_state=seed
        )
    return rows, scored


def _stratified_sample(y: np.ndarray, size: int, seed: int) -> np.ndarray:
    rows = np.arange(len(y))
    return train_test_split(rows, train_size=size, stratify=y, random_state=seed)[0]
