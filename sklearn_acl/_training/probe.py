"""The input of a linear probe: a trained embedding, frozen and whitened."""

import numpy as np
import torch
from torch import Tensor, nn

from .._translate.embedding import Layer
from .backbone import Backbone

_RIDGE = 0.01  # of the mean variance, so that an unused direction is not blown up


class FrozenEmbedding(nn.Module):
    """It leaves out any normalisation, so that the probe folds into the last layer.

    Parameters
    ----------
    embedded : ndarray of shape (n_rows, width)
        The backbone's output on the training rows, before any normalisation.
    """

    def __init__(
        self, backbone: Backbone, embedded: np.ndarray, device: torch.device
    ) -> None:
        super().__init__()
        backbone.normalize = False
        self.backbone = backbone.requires_grad_(False)
        backbone.zero_grad()
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(embedded.T)))
        ridge = _RIDGE * variances.mean() + 1e-12
        weight = (axes / np.sqrt(variances + ridge)) @ axes.T
        self.whitening = weight, -weight @ embedded.mean(axis=0)
        self._weight, self._bias = (
            torch.tensor(array, dtype=torch.float32, device=device)
            for array in self.whitening
        )

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(self.backbone(x), self._weight, self._bias)

    def fold_into(self, layer: Layer) -> Layer:
        """Rewrite a layer that reads this module, so that it reads the embedding."""
        weight, bias = self.whitening
        return layer[0] @ weight, layer[0] @ bias + layer[1]
