"""Gradient ascent on smoothed trees, for features that mix columns, as PCA's do."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..._progress import out_of_time
from ..._search import Best, Goal, LocalNetwork
from ..._search.pgd import value_and_gradient
from ..._translate import Network
from ..task import Chunk
from .front import Front
from .reading import Ensemble

_N_STEPS = 25
_N_SAMPLES = 4
# The smoothing that each run starts with, in units of a feature's random change.
_WIDTHS = 4.0, 2.0, 1.0


def ascend_smoothed(
    front: Front,
    network: Network,
    chunk: Chunk,
    goal: Goal,
    best: Best,
    value: Callable[[Tensor], Tensor],
) -> None:
    """Offer `best` the edits on the way, each with its `value`."""
    adversary, ensemble, region = front.adversary, front.ensemble, chunk.region
    local = LocalNetwork.around(network, chunk.coordinates, adversary.unit)
    local = local.with_secants(*region.hull())

    def pull(slopes: np.ndarray, delta: Tensor) -> Tensor:
        return local(delta)[:, ensemble.columns] * torch.tensor(slopes)

    def features(delta: Tensor) -> np.ndarray:
        return front.features(adversary.apply(chunk.rows, delta.numpy()))

    generator, clean = torch.Generator().manual_seed(0), features(region.zeros())
    samples = [
        features(region.snap(region.sample(generator))) for _ in range(_N_SAMPLES)
    ]
    spread = np.nan_to_num(np.abs(np.array(samples) - clean).mean(axis=0))
    for run, width in enumerate(_WIDTHS):
        position = best.delta.clone() if run else region.zeros()
        for left in np.linspace(1, 1 / _N_STEPS, _N_STEPS):
            if out_of_time():
                return
            delta = region.snap(position)
            found = features(delta)
            sums = ensemble.sums(found)
            best.offer(delta, value(delta))
            _, weights = value_and_gradient(goal, torch.tensor(sums * ensemble.scale))
            slopes = _slopes(ensemble, found, weights.numpy(), width * left * spread)
            _, gradient = value_and_gradient(partial(pull, slopes), delta)
            position = region.step(position, gradient, 0.15 * width * left)


def _slopes(
    ensemble: Ensemble, features: np.ndarray, weights: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Return the slope of `weights` · sums, with the jump at each split spread out.

    `features`, `widths` and the result have shape (n_rows, n_features).
    """
    nodes, slopes = ensemble.nodes, np.zeros(features.shape)
    rows = np.repeat(np.arange(len(features)), len(nodes.roots))
    node = leaf = ensemble.leaves(features, rows, np.tile(nodes.roots, len(features)))
    while (goes_on := nodes.parent[node] >= 0).any():
        rows, node, leaf = rows[goes_on], node[goes_on], leaf[goes_on]
        split = nodes.parent[node]
        at = rows, nodes.feature[split]
        with np.errstate(all="ignore"):
            distance = np.abs(features[at] - nodes.threshold[split]) / widths[at]
        near = np.flatnonzero((distance < 4) & ~nodes.is_categorical[split])
        is_left = nodes.children[split[near], 0] == node[near]
        other = nodes.children[split[near], is_left.astype(int)]
        other = ensemble.leaves(features, rows[near], other)
        change = nodes.values[other] - nodes.values[leaf[near]]
        jump = np.einsum("ij,ij->i", change, weights[rows[near]]) * (2 * is_left - 1)
        at = at[0][near], at[1][near]
        np.add.at(slopes, at, jump * np.exp(-distance[near]) / widths[at])
        node = split
    return slopes
