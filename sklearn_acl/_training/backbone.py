"""The networks that are trained, several at once along a leading model axis."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._translate import MIN_NORM
from .._translate.embedding import Layer
from .monotone import weight_signs
from .recipe import Recipe

_MUON_GAIN = 1.1


class InputLayer(nn.Module):
    """What a backbone's input goes through before its linear layers.

    It maps (n_models, n_rows, n_features) to (n_models, n_rows, width), and no model
    may read another's numbers.
    """

    def groups(self) -> list[dict[str, Any]]:
        """List the parameters to train, with their options for `Muon`."""
        return []

    def project(self) -> None:
        """Restore any constraint on the parameters, after an update."""


class Backbone(nn.Module):
    """Linear layers with ReLU between them, each model's drawn from its generator.

    Parameters
    ----------
    widths : sequence of int
        Of the front's output, the hidden layers and the output.
    """

    def __init__(
        self,
        recipe: Recipe,
        widths: Sequence[int],
        generators: Sequence[torch.Generator],
        front: InputLayer | None = None,
    ) -> None:
        super().__init__()
        gain = _MUON_GAIN if recipe.solver == "muon" else 1

        def draw(n_outputs: int, n_inputs: int, fan_in: int) -> nn.Parameter:
            limit, shape = gain * fan_in**-0.5, (len(generators), n_outputs, n_inputs)
            values = torch.empty(shape, dtype=torch.float32)
            for own, generator in zip(values, generators, strict=True):
                own.uniform_(-limit, limit, generator=generator)
            # Inputs first, so that the forward pass transposes nothing.
            return nn.Parameter(values.mT.contiguous().to(recipe.device))

        shapes = list(pairwise(widths))
        self.weights = nn.ParameterList(draw(m, n, fan_in=n) for n, m in shapes)
        self.biases = nn.ParameterList(
            draw(m, 1, fan_in=n) for n, m in shapes if recipe.fit_intercept
        )
        self.front, self.normalize = front, recipe.is_cosine
        # Indexing a ParameterList costs as much as a small matrix product.
        self._layers = list(zip_longest(self.weights, self.biases))
        self._limits: list[tuple[Tensor, Tensor, Tensor]] = []
        if recipe.feature_signs:
            self._constrain(weight_signs(recipe.feature_signs, widths))

    def forward(self, x: Tensor) -> Tensor:
        """Map (n_models, n_rows, n_features) to (n_models, n_rows, width)."""
        x = x if self.front is None else self.front(x)
        for depth, (weight, bias) in enumerate(self._layers):
            x = x.relu_() if depth else x
            x = x.bmm(weight) if bias is None else bias.baddbmm(x, weight)
        return nn.functional.normalize(x, dim=2, eps=MIN_NORM) if self.normalize else x

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Hold dropout and batch norm still, which only a front can have."""
        if self.front is not None:
            self.front.eval()
        yield
        if self.front is not None:
            self.front.train()

    def groups(self) -> list[dict[str, Any]]:
        """List the parameters to train, with their options for `Muon`."""
        groups = [] if self.front is None else self.front.groups()
        groups.append({"params": list(self.weights), "kind": "matrices"})
        groups.append({"params": list(self.biases), "kind": "vectors"})
        return [group for group in groups if group["params"]]

    @torch.no_grad()
    def project(self) -> None:
        """Restore every constraint on the parameters, after an update."""
        if self.front is not None:
            self.front.project()
        for weight, least, greatest in self._limits:
            weight.clamp_(least, greatest)

    def first_layer_norms(self) -> Tensor:
        """Return ‖W₁‖₁, of shape (n_models,). A user's module holds its own W₁."""
        if self._layers:
            return self._layers[0][0].abs().sum(dim=(1, 2))
        return self.groups()[0]["params"][0].abs().sum()[None]

    def to_numpy(self, model: int) -> list[Layer]:
        def export(tensor: Tensor) -> np.ndarray:
            return tensor[model].detach().cpu().double().numpy()

        return [
            (export(w).T.copy(), np.zeros(w.shape[2]) if b is None else export(b)[0])
            for w, b in self._layers
        ]

    @torch.no_grad()
    def _constrain(self, all_signs: list[np.ndarray]) -> None:
        for weight, array in zip(self.weights, all_signs, strict=True):
            signs = torch.as_tensor(array).to(weight)
            # Terms that agree in sign add up. At their usual size, the first loss is so
            # large that training silences every unit.
            shrunk = weight.abs() * signs / np.count_nonzero(array[:, 0]) ** 0.5
            weight.copy_(torch.where(signs == 0, weight, shrunk))
            free = torch.full_like(signs, torch.inf)
            limits = -free.masked_fill(signs > 0, 0), free.masked_fill(signs < 0, 0)
            self._limits.append((weight, *limits))
