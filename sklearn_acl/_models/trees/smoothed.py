"""Gradient ascent on smoothed trees, for features that mix columns, as PCA's do."""

from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._search import Best, Goal, LocalNetwork
from ..._search.pgd import value_and_gradient
from ..base import Model
from ..task import Chunk
from .front import Front
from .reading import Ensemble
from .search import Findings

_N_STEPS = 25
_N_SAMPLES = 4
# The smoothing that each run starts with, in units of a feature's random change.
_WIDTHS = 4.0, 2.0, 1.0


def ascend_smoothed(
    model: Model, front: Front, chunk: Chunk, goal: Goal, start: Findings
) -> Findings:
    """Replace the edits of `start` where these do better."""
    adversary, ensemble = model.task.adversary, front.ensemble
    moves = chunk.region.movable().nonzero().ravel()
    if front.network is None or not len(moves):
        return start
    rows, region, goal = (
        chunk.rows[moves.numpy()],
        chunk.region.take(moves),
        goal.take(moves),
    )
    local = LocalNetwork.around(
        front.network, adversary.coordinates(rows), adversary.unit
    )
    local = local.with_secants(*region.hull())

    def value(delta: Tensor) -> Tensor:
        X = adversary.apply(rows, delta.numpy())
        return goal(torch.tensor(model.scores.as_logits(X)))

    def pull(slopes: np.ndarray, delta: Tensor) -> Tensor:
        return local(delta)[:, ensemble.columns] * torch.tensor(slopes)

    result = torch.tensor(start.delta.toarray())
    best = Best(result[moves], value(result[moves]))

    def features(delta: Tensor) -> np.ndarray:
        return front.features(adversary.apply(rows, delta.numpy()))

    generator, clean = torch.Generator().manual_seed(0), features(region.zeros())
    samples = [
        features(region.snap(region.sample(generator))) for _ in range(_N_SAMPLES)
    ]
    spread = np.nan_to_num(np.abs(np.array(samples) - clean).mean(axis=0))
    for run, width in enumerate(_WIDTHS):
        position = best.delta.clone() if run else region.zeros()
        for left in np.linspace(1, 1 / _N_STEPS, _N_STEPS):
            delta = region.snap(position)
            found = features(delta)
            sums = ensemble.sums(found)
            best.offer(delta, value(delta))
            _, weights = value_and_gradient(goal, torch.tensor(sums * ensemble.scale))
            slopes = _slopes(ensemble, found, weights.numpy(), width * left * spread)
            _, gradient = value_and_gradient(partial(pull, slopes), delta)
            position = region.step(position, gradient, 0.15 * width * left)
    result[moves] = best.delta
    return start._replace(delta=sparse.csr_array(result.numpy()))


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
