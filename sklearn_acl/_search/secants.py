"""What moving one column alone would gain, by secants across that move.

A plateau, a clipped column or a word of no weight has no gradient, which hides what
lies beyond it. A secant across the whole move sees that.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from .local_network import LocalNetwork, is_preprocessing
from .network import Affine, Monotone, Normalize, Opaque
from .pgd import value_and_gradient
from .problem import Problem


def front_depth(network: LocalNetwork) -> int:
    """Count the layers before the first hidden units that follow all preprocessing."""
    depth = len(network.layers)
    for position, layer in reversed(list(enumerate(network.layers))):
        if is_preprocessing(layer):
            break
        if isinstance(layer, Monotone | Opaque):
            depth = position
    return depth


def finish(network: LocalNetwork, depth: int, x: Tensor) -> Tensor:
    """Take the output of the first `depth` layers, for any rows, through the rest."""
    for layer in network.layers[depth:]:
        x = layer(x.to(layer.bias.dtype) if isinstance(layer, Affine) else x)
    return x


def edit_gains(problem: Problem, delta: Tensor, ends: Tensor) -> Tensor:
    """Estimate what the goal gains if one coordinate alone goes from `delta` to `ends`.

    All three have shape (n_rows, n_coordinates). Column-wise maps and a normalisation
    of the columns are followed exactly, and the hidden layers by their gradient.
    """
    depth = front_depth(problem.network)
    network = problem.network.with_secants(delta.minimum(ends), delta.maximum(ends))
    layers = list(network.layers)
    for position, layer in enumerate(layers[:depth]):
        if isinstance(layer, Normalize):
            before = replace(network, layers=layers[:position])
            layers[position] = _SecantNormalize(layer, before(ends) - before(delta))
            break
    problem = replace(problem, network=replace(network, layers=layers))
    gradient = value_and_gradient(problem.loss, delta)[1]
    return problem.region.pull_back(delta, gradient) * (ends - delta)


class _SecantNormalize(nn.Module):
    """A normalisation whose gradient is its secant over a move of each input alone.

    An added word with no weight has no gradient, and yet dilutes all the others.
    """

    def __init__(self, layer: Normalize, moves: Tensor) -> None:
        super().__init__()
        self.layer, self.moves = layer, moves[:, : layer.width]

    def forward(self, x: Tensor) -> Tensor:
        width, norm = self.layer.width, self.layer.norm
        before, change = x.detach()[:, :width], (x - x.detach())[:, :width]
        size, moved = before.abs(), (before + self.moves).abs()
        length = size.norm(norm, dim=1, keepdim=True)
        if norm == torch.inf:  # too long only where the largest entry shrinks
            lengths = moved.maximum(length)
        else:
            lengths = (length**norm - size**norm + moved**norm).clamp_min(0) ** (
                1 / norm
            )
        shrinkage = torch.where(lengths > 0, 1 / lengths, 0)
        unit = self.layer.function(before)
        dilution = torch.where(
            self.moves != 0, (length * shrinkage - 1) / self.moves, 0
        )
        diluted = unit * (1 + (dilution * change).sum(dim=1, keepdim=True))
        return torch.cat([diluted + shrinkage * change, x[:, width:]], dim=1)
