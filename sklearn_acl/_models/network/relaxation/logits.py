"""Bounds on a classifier's logits, with or without a unit-length embedding."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from ...._search.local_network import LocalNetwork, is_preprocessing
from ...._search.network import Affine, Normalize
from ...._search.region import Region
from ...._search.weights import dense
from .crown import Relaxation
from .sphere import Sphere


def _ends_in_unit_embedding(network: LocalNetwork) -> bool:
    """Whether a linear head reads hidden units scaled to unit length, and no more."""
    if len(network.layers) < 4:
        return False
    *body, last, scaling, _ = network.layers
    return (
        isinstance(scaling, Normalize)
        and scaling.norm == 2
        and scaling.width == len(cast(Affine, last).bias)
        and not is_preprocessing(body[-1])
    )


class LogitBounds:
    """Lower bounds on linear functions of the logits, for one chunk of rows."""

    def __init__(self, network: LocalNetwork, region: Region) -> None:
        self._sphere = None
        if _ends_in_unit_embedding(network):
            head = cast(Affine, network.layers[-1])
            self._weight, self._bias = dense(head.weight), head.bias
            self._relaxation = Relaxation(
                replace(network, layers=network.layers[:-2]), region
            )
            main_axis = torch.linalg.svd(self._weight, full_matrices=False).Vh[0]
            self._sphere = Sphere(self._relaxation, main_axis)
        else:
            self._relaxation = Relaxation(network, region)

    def is_constant(self) -> Tensor:
        """Return the mask of the rows whose logits no perturbation changes."""
        return (self._relaxation.last_low == self._relaxation.last_high).all(dim=1)

    def lowest(
        self, rows: Tensor, weights: Tensor, needed: Tensor, *, tune: bool = False
    ) -> Tensor:
        """Bound `weights` · logits on each of `rows`, hoping to pass `needed`."""
        if self._sphere is None:
            return self._relaxation.lowest(rows, weights, tune=tune)
        shift = weights @ self._bias
        weights, needed = weights @ self._weight, needed - shift
        return shift + self._sphere.lowest(rows, weights, needed, tune=tune)
