"""What each row is trained towards: its label, softened, or the teacher's guess."""

from typing import Protocol

import numpy as np
from sklearn import config_context

from .pools import pools
from .teacher import class_probabilities, one_hot
from .teacher_features import Matrix

_ENOUGH_LABELS = 5_000  # in every class, and the network cannot memorise them
_MAX_SOFTENED_CLASSES = 50  # more are beyond so small a teacher
_MAX_EXAMPLES = 4_000
_MIN_EXAMPLES_PER_CLASS = 20


class Rows(Protocol):
    """Gives rows by their numbers, in comparable units."""

    def geometry(self, rows: np.ndarray) -> Matrix: ...


def class_targets(
    inputs: Rows,
    labels: np.ndarray,
    seed: int,
    verbose: int,
    sample_weight: np.ndarray | None = None,
    *,
    teacher_share: float = 0.0,
    noise_power: float = 1.0,
    has_synthetic: bool = False,
) -> np.ndarray:
    """Return class probabilities to train on, of shape (n_rows, n_classes).

    `labels` are class codes from 0, and -1 for no label. A row of weight zero has no
    effect on the others' targets. `teacher_share` is the most that the teacher
    contributes to a labelled row's target: see `soften`. Synthetic rows are unlabelled,
    but unlike real ones they tell nothing about where the classes lie.
    """
    weights = np.ones(len(labels)) if sample_weight is None else sample_weight
    targets, labeled = one_hot(labels), labels >= 0
    totals = weights @ targets
    targets[~labeled] = totals / totals.sum()
    classes = np.flatnonzero(totals)
    by_class = [np.flatnonzero((labels == label) & (weights > 0)) for label in classes]
    softens = (
        teacher_share > 0
        and min(map(len, by_class)) < _ENOUGH_LABELS
        and len(classes) <= _MAX_SOFTENED_CLASSES
    )
    due = np.flatnonzero((weights > 0) & (softens | ~labeled))
    if len(classes) < 2 or not len(due):
        return targets

    examples = _examples(by_class, np.random.default_rng(seed))
    with config_context(transform_output="default"):
        for pool in pools(due, seed, "Guessing labels", verbose):
            rows = np.union1d(examples, pool)
            codes = np.where(labeled[rows], np.searchsorted(classes, labels[rows]), -1)
            pool_weights = _restore_shares(weights[rows], codes, totals[classes])
            proba = class_probabilities(
                inputs.geometry(rows), codes, seed, pool_weights, not has_synthetic
            )
            mixed = soften(codes, proba, pool_weights, teacher_share, noise_power)
            targets[np.ix_(pool, classes)] = mixed[np.searchsorted(rows, pool)]
    return targets


def soften(
    labels: np.ndarray,
    proba: np.ndarray,
    weights: np.ndarray,
    teacher_share: float,
    noise_power: float = 1.0,
) -> np.ndarray:
    """Mix each label with the teacher's probabilities, as far as labels are noisy.

    Noise is the teacher's root mean squared error over that of always predicting the
    classes' shares. Where that is near zero, the few errors are more likely the
    teacher's than the labels'. The higher `noise_power`, the more noise it takes.
    """
    labeled, hard = labels >= 0, one_hot(labels)
    shares = weights @ hard / weights[labeled].sum()
    error, baseline = (
        (weights * labeled) @ ((hard - guess) ** 2).sum(axis=1)
        for guess in (proba, shares)
    )
    noise = np.sqrt(min(error / baseline, 1))
    # The teacher cannot learn a class of a row or two, and would erase it.
    counts = hard.sum(axis=0)
    trust = teacher_share * noise**noise_power * (counts - 1) / (counts + 1)
    share = np.where(labeled, trust[labels], 1)[:, None]
    return (1 - share) * hard + share * proba


def _examples(by_class: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Choose the labelled rows that join every pool. A rare class joins whole."""
    size = max(_MAX_EXAMPLES // len(by_class), _MIN_EXAMPLES_PER_CLASS)
    return np.concatenate([rng.permutation(rows)[:size] for rows in by_class])


def _restore_shares(
    weights: np.ndarray, labels: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """Reweigh a pool's labelled rows, so that its classes have the table's shares."""
    own = weights @ one_hot(labels)
    factors = (totals / totals.sum()) / (own / own.sum())
    return weights * np.where(labels >= 0, factors[labels], 1)
