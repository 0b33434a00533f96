"""Each row's class probabilities: its label, or else the teacher's guess."""

import numpy as np
from sklearn import config_context

from .inputs import Inputs
from .pools import pools
from .teacher import spread_labels

_MAX_EXAMPLES = 5_000
_MIN_EXAMPLES_PER_CLASS = 20


def class_targets(
    inputs: Inputs,
    labels: np.ndarray,
    seed: int,
    verbose: int,
    sample_weight: np.ndarray | None = None,
) -> np.ndarray:
    """Return an array of shape (n_rows, n_classes). A label of -1 means none."""
    targets = (labels[:, None] == np.arange(labels.max() + 1)).astype(np.float64)
    unlabeled = np.flatnonzero(labels < 0)
    if not len(unlabeled):
        return targets
    examples = _examples(labels, np.random.default_rng(seed))
    with config_context(transform_output="default"):
        for pool in pools(unlabeled, seed, "Guessing labels", verbose):
            rows = np.union1d(examples, pool)
            guesses = spread_labels(inputs.geometry(rows), labels[rows], seed)
            targets[pool] = guesses[labels[rows] < 0]
    return targets


def _examples(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Choose the labelled rows that join every pool, in the classes' proportions."""
    share = _MAX_EXAMPLES / np.count_nonzero(labels >= 0)
    by_class = (np.flatnonzero(labels == label) for label in range(labels.max() + 1))
    return np.concatenate(
        [
            rng.permutation(rows)[
                : max(int(share * len(rows)), _MIN_EXAMPLES_PER_CLASS)
            ]
            for rows in by_class
        ]
    )
