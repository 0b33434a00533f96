"""Bounds on a classifier's logits, with or without a unit-length embedding."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._attacks import AttackTask
from .._threat import Region
from .._translate import LocalNetwork, Normalize, steps_of
from .relaxation import Relaxation, dense
from .sphere import Sphere


def check_boundable(task: AttackTask) -> None:
    """Refuse a network in which a normalisation is not the last word but one."""
    layers: list[Any] = [task.network.first, *task.network.rest]
    for depth, layer in enumerate(layers):
        if isinstance(layer, Normalize) and (
            depth != len(layers) - 2 or layer.width != len(layers[depth - 1].bias)
        ):
            *steps, head = (type(step).__name__ for step in steps_of(task.estimator))
            raise ValueError(
                f"Cannot certify {head} after {', '.join(steps)}: the encoder's "
                "embedding has unit length, which can be bounded only if affine steps "
                "and a linear classifier read it, and read nothing else. Use a linear "
                'classifier on the embedding alone, or backbone="linear".'
            )


class LogitBounds:
    """Lower bounds on linear functions of the logits, for one chunk of rows."""

    def __init__(self, response: LocalNetwork, region: Region) -> None:
        self._sphere = None
        if len(response.layers) and isinstance(response.layers[-2], Normalize):
            head: Any = response.layers[-1]
            self._weight, self._bias = dense(head.weight), head.bias
            body = Relaxation(replace(response, layers=response.layers[:-2]), region)
            main_axis = torch.linalg.svd(self._weight, full_matrices=False).Vh[0]
            self._sphere = Sphere(body, main_axis)
        else:
            self._relaxation = Relaxation(response, region)

    def lowest(
        self, rows: Tensor, weights: Tensor, needed: Tensor, *, tune: bool = False
    ) -> Tensor:
        """Bound `weights` · logits on each of `rows`, hoping to pass `needed`."""
        if self._sphere is None:
            return self._relaxation.lowest(rows, weights, tune=tune)
        shift = weights @ self._bias
        weights, needed = weights @ self._weight, needed - shift
        return shift + self._sphere.lowest(rows, weights, needed, tune=tune)
