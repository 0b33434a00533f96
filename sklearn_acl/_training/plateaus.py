"""A last map of a two-class output, which leaves a head no label noise to memorise.

A forest or a neighbour vote draws a small region of the wrong class around each row on
the wrong side of the boundary, and an attacker need only reach one. So such a row
shares a plateau with enough rows of the right class to outvote it.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression

from .._translate.embedding import PLATEAU_SLOPE, OutputMap, output_function

_LEAD_IN_DEVIATIONS = 2.5  # of the right class on a plateau, over a fair coin's
# Where the classes stay mixed, a plateau ends at this share of them all the same, so
# that probabilities stay graded.
_MAX_SHARE, _MIN_ROWS = 0.06, 5
_MAX_BLOCKS = 1_000
_TINY = 1e-300  # a class_weight may be 0
_MIN_GAP = 1e-6  # of the scores' deviation; a steeper ramp would amplify rounding


def output_map(
    scores: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> OutputMap | None:
    """Return a rising map of the labelled rows' scores, or None if none would help."""
    order = np.argsort(scores, kind="stable")
    scores, codes, weights = scores[order], codes[order], weights[order]
    head = LogisticRegression().fit(scores[:, None], codes, weights)
    sides = head.predict(scores[:, None])
    starts = _block_starts(scores, sides)
    shares = weights / (2 * np.bincount(codes, weights)[codes])
    leads = np.where(codes == sides, weights, -weights)
    columns = leads, weights**2, shares, np.ones(len(scores)), codes != sides
    blocks = np.add.reduceat(np.column_stack(columns), starts)
    runs = []
    for side in (0, 1):
        outwards = 1 if side == (head.coef_.item() > 0) else -1
        own = np.flatnonzero(sides[starts] == side)[::outwards]
        runs += [sorted(own[[first, last]]) for first, last in _runs(blocks[own])]
    if not runs or len(starts) == 1:
        return None
    first, last = np.array(sorted(runs)).T
    low, high = starts[first], np.append(starts, len(scores))[last + 1]
    # A plateau reaches a third of the way to the next row.
    reach = np.pad(np.diff(scores) / 3, 1, constant_values=_MIN_GAP * scores.std())
    edges = np.c_[scores[low] - reach[low], scores[high - 1] + reach[high]]
    levels = np.array(
        [
            np.average(scores[rows], weights=weights[rows] + _TINY)
            for rows in map(slice, low, high)
        ]
    )
    values = levels[:, None] + PLATEAU_SLOPE * (edges - edges[:, 1:])
    found = edges.ravel(), values.ravel()
    # Where the classes hardly differ, levelling can turn a head around.
    before, after = (
        np.diff(np.bincount(codes, shares * each)).item()
        for each in (scores, output_function(found)(scores[:, None])[:, 0])
    )
    return found if after * before > before**2 / 2 else None


def _block_starts(scores: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Cut sorted rows into blocks of about equal size, and at the boundary."""
    gaps = 1 + np.flatnonzero(np.diff(scores) > _MIN_GAP * scores.std())
    blocks = gaps * _MAX_BLOCKS // len(scores) + _MAX_BLOCKS * sides[gaps]
    return np.append(0, gaps[np.diff(blocks, prepend=-1) != 0])


def _runs(blocks: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the first and the last block of each plateau on one side."""
    totals = np.vstack([np.zeros(blocks.shape[1]), blocks.cumsum(axis=0)])

    def is_enough(first: int, last: int) -> bool:
        lead, variance, share, n_rows, _ = totals[last + 1] - totals[first]
        is_clear = lead >= _LEAD_IN_DEVIATIONS * np.sqrt(variance)
        return bool(is_clear or (share > _MAX_SHARE and n_rows >= _MIN_ROWS))

    # The far end comes first: a wrong row there has neighbours on one side only.
    last = len(blocks) - 1
    while last >= 0:
        first = last
        if blocks[last, -1]:
            while first and not is_enough(first, last):
                first -= 1
            yield first, last
        last = first - 1
