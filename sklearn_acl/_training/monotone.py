"""Signs on a network's weights that make it monotone in some of its features.

Weights that are all positive would allow only convex functions. So the hidden units
alternate: half rise with the constrained features, and half fall. A weight is positive
between units that go the same way, and negative otherwise. Every output rises.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .._translate.embedding import Layer


def weight_signs(
    feature_signs: Sequence[int], widths: Sequence[int]
) -> list[np.ndarray]:
    """Return each layer's signs, of shape (n_inputs, n_outputs); 0 leaves it free."""
    hidden = [1 - 2 * (np.arange(width) % 2) for width in widths[1:-1]]
    directions = [np.array(feature_signs), *hidden, np.ones(widths[-1])]
    return [np.outer(before, after) for before, after in pairwise(directions)]


def check_direction(
    embedded: np.ndarray, codes: np.ndarray, weights: np.ndarray, rule: Layer
) -> None:
    """Refuse a score that is lower in the second class: a head would reverse it."""
    scores = embedded @ (rule[0][1] - rule[0][0])
    means = np.bincount(codes, weights * scores) / np.bincount(codes, weights)
    if means[1] <= means[0]:
        raise ValueError(
            "No model that keeps monotonic_cst tells the classes apart. 1 means that "
            "the probability of the second class, in sorted order, rises with the "
            "column, and -1 that it falls. Check the signs, or train for longer."
        )
