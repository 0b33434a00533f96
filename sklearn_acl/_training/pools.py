"""Work that compares every row with every other is done in pools of bounded size."""

from collections.abc import Iterator

import numpy as np

from .._progress import progress_bar

_POOL_SIZE = 10_000


def pools(
    rows: np.ndarray, seed: int, title: str, verbose: int
) -> Iterator[np.ndarray]:
    """Deal rows at random into pools of even size, each in rising order."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    with progress_bar(title, len(rows), verbose) as progress:
        for pool in np.array_split(shuffled, -(-len(rows) // _POOL_SIZE)):
            yield np.sort(pool)
            progress.advance(len(pool))
