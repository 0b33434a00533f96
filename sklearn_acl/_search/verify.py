"""Check a translation against its estimator, on perturbed rows of the table."""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from .._data.containers import take_rows
from .._data.table import Table
from .._threat import Adversary
from .._translate import Network, refuse, steps_of
from .local_network import LocalNetwork
from .region import Region

# Loose enough for an estimator that computes in float32.
TOLERANCE = 5e-3


def check_network(
    network: Network,
    adversary: Adversary,
    estimator: BaseEstimator,
    is_right: Callable[[object, np.ndarray], bool],
    attacked: np.ndarray | None = None,
) -> None:
    """Perturb some rows at random, and ask `is_right(X, the network's output)`.

    `attacked` is the mask of the rows that may move; by default, all of them.
    """
    rows = adversary.table.sample(128)
    coordinates = adversary.coordinates(rows)
    moves_row = np.ones(len(rows), dtype=bool) if attacked is None else attacked[rows]
    region = Region.around(adversary, coordinates, moves_row)
    delta = region.snap(region.sample(torch.Generator().manual_seed(0)))
    moved = adversary.apply(rows, delta.numpy())
    # A narrow float rounds a move off, so read back what the estimator will see.
    slides = np.flatnonzero(adversary.budget)
    with np.errstate(invalid="ignore"):  # an infinite cell stays where it is
        moves = Table(moved).rows()[:, slides] - coordinates[:, slides]
    slid = delta.numpy()[:, slides] != 0  # a fill or a blank is no slide
    delta.numpy()[:, slides] = np.where(slid, moves, 0) / adversary.unit[slides]
    local = LocalNetwork.around(network, coordinates, adversary.unit)
    agrees = is_right(moved, local(delta).numpy())
    if not agrees and any(
        isinstance(getattr(m, "blur", 0), Tensor) for m in local.layers
    ):
        # A move may have ended on a jump, where rounding picks the side.
        agrees = is_right(take_rows(adversary.table.X, rows), network(coordinates))
    if not agrees:
        names = ", ".join(type(step).__name__ for step in steps_of(estimator))
        hint = (
            "If X holds numbers as strings, dates or narrow floats, first convert them "
            "to float64"
        )
        refuse(
            estimator,
            f"the translation of its steps ({names}) gives other output. "
            + ("; ".join(network.unproven) or hint),
        )
