"""The networks that are trained."""

from collections.abc import Sequence
from itertools import pairwise, zip_longest

import numpy as np
import torch
from torch import Tensor, nn

from .._translate import MIN_NORM
from .._translate.embedding import Layer
from .recipe import Recipe

_MUON_GAIN = 1.1


class Backbone(nn.Module):
    """Linear layers with ReLU between them, drawn from a private generator.

    Parameters
    ----------
    widths : sequence of int
        Of the input, the hidden layers and the output.
    front : Module or None
        What the input goes through first.
    """

    def __init__(
        self,
        recipe: Recipe,
        widths: Sequence[int],
        generator: torch.Generator,
        front: nn.Module | None = None,
    ) -> None:
        super().__init__()
        gain = _MUON_GAIN if recipe.solver == "muon" else 1

        def draw(*shape: int, fan_in: int) -> nn.Parameter:
            limit = gain * fan_in**-0.5
            values = torch.empty(shape, dtype=torch.float32)
            values.uniform_(-limit, limit, generator=generator)
            return nn.Parameter(values.to(recipe.device))

        shapes = list(pairwise(widths))
        self.weights = nn.ParameterList(draw(m, n, fan_in=n) for n, m in shapes)
        self.biases = nn.ParameterList(
            draw(m, fan_in=n) for n, m in shapes if recipe.fit_intercept
        )
        self.front, self.normalize = front, recipe.is_cosine
        # Indexing a ParameterList costs as much as a small matrix product.
        self._layers = list(zip_longest(self.weights, self.biases))

    def forward(self, x: Tensor) -> Tensor:
        x = x.float() if self.front is None else self.front(x.float())
        for depth, (weight, bias) in enumerate(self._layers):
            x = nn.functional.linear(x.relu_() if depth else x, weight, bias)
        return nn.functional.normalize(x, eps=MIN_NORM) if self.normalize else x

    def first_layer_norm(self) -> Tensor:
        return self._layers[0][0].abs().sum()

    def to_numpy(self) -> list[Layer]:
        def export(tensor: Tensor) -> np.ndarray:
            return tensor.detach().cpu().double().numpy()

        return [
            (export(weight), np.zeros(len(weight)) if bias is None else export(bias))
            for weight, bias in self._layers
        ]
