"""The training losses, as functions of a tuple's margins."""

from math import log

import numpy as np
import torch

from .._training.contrast import Contrast


def tuple_losses(loss: str, margins: np.ndarray) -> np.ndarray:
    """Map margins of shape (n, k) to n losses. NT-Xent is the logistic formula too."""
    # The positive scores 0, and each negative minus its margin. Against keys that are
    # the axes, those scores are the anchors themselves.
    scores = torch.tensor(np.pad(-margins, ((0, 0), (1, 0))), dtype=torch.float64)
    axes = torch.eye(scores.shape[1], dtype=torch.float64)
    contrast = Contrast(axes, scores.new_zeros(1), axes[:1], hinge=loss == "hinge")
    return contrast.loss(scores).numpy()


def loss_at(loss: str, margin: float, n_negatives: int) -> float:
    """Return the loss of a tuple whose margins are all the same."""
    if loss != "hinge":  # in a sum of exponentials, k equal terms are one larger term
        margin -= log(n_negatives)
    return float(tuple_losses(loss, np.array([[margin]]))[0])
