"""The input of a linear probe: a trained embedding, frozen and whitened."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .._translate.embedding import Layer
from .backbone import Backbone, InputLayer

_RIDGE = 0.01  # of the mean variance, so that an unused direction is not blown up


class FrozenEmbedding(InputLayer):
    """It leaves out any normalisation, so that the probe folds into the last layer.

    Parameters
    ----------
    embedded : iterable of ndarray of shape (n_rows, width)
        Each model's output on the training rows, before any normalisation.
    """

    def __init__(
        self, backbone: Backbone, embedded: Iterable[np.ndarray], device: torch.device
    ) -> None:
        super().__init__()
        backbone.normalize = False
        self.backbone = backbone.requires_grad_(False).eval()
        backbone.zero_grad()
        self.whitenings = [_whitening(rows) for rows in embedded]
        self._weight, self._bias = (
            torch.tensor(np.stack(arrays), dtype=torch.float32, device=device)
            for arrays in zip(*self.whitenings, strict=True)
        )
        self.width = self._bias.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        return self._bias[:, None].baddbmm(self.backbone(x), self._weight.mT)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, which freezes batch norm's statistics too."""
        return self

    def fold_into(self, layer: Layer, model: int) -> Layer:
        """Rewrite a layer that reads this module, so that it reads the embedding."""
        weight, bias = self.whitenings[model]
        return layer[0] @ weight, layer[0] @ bias + layer[1]


def _whitening(embedded: np.ndarray) -> Layer:
    if not np.isfinite(embedded).all():  # this model has diverged; the others go on
        embedded = np.zeros_like(embedded)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(embedded.T)))
    ridge = _RIDGE * variances.mean() + 1e-12
    weight = (axes / np.sqrt(variances + ridge)) @ axes.T
    return weight, -weight @ embedded.mean(axis=0)
