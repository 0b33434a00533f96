"""The paper's network, and a fitted encoder as a function that has a gradient."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from sklearn_acl import AdversarialContrastiveEncoder

from . import design

# It trains three times as fast on a CPU that has instructions for it, and more slowly
# on one that has not.
USES_BFLOAT16 = True

Embed = Callable[[Tensor], Tensor]


class Network(nn.Sequential):
    """ReLU layers without biases. Only passes that seek a gradient use bfloat16."""

    def __init__(self, n_features: int, n_components: int) -> None:
        widths = n_features, *design.HIDDEN_LAYER_SIZES, n_components
        layers: list[nn.Module] = []
        for n_inputs, n_outputs in pairwise(widths):
            layers += [
                nn.Linear(n_inputs, n_outputs, bias=False),
                nn.ReLU(inplace=True),
            ]
        super().__init__(*layers[:-1])

    def forward(self, x: Tensor) -> Tensor:
        is_fast = USES_BFLOAT16 and (self.training or x.requires_grad)
        with torch.autocast("cpu", torch.bfloat16, enabled=is_fast):
            return super().forward(x).float()


def differentiable(encoder: AdversarialContrastiveEncoder) -> Embed:
    """Return `transform` on tensors, for a linear map or a `Network`, after any PCA."""
    pca, is_linear = encoder.preprocessor_, encoder.backbone == "linear"
    steps: list[Embed] = []
    if pca is not None:
        mean, axes = (torch.tensor(a).float() for a in (pca.mean_, pca.components_))
        steps.append(lambda x: (x - mean) @ axes.T)
    if is_linear:
        weight = torch.tensor(encoder.components_).float()
        steps.append(lambda x: x @ weight.T)
    else:
        steps += [encoder._module_[0], nn.functional.normalize]

    def embed(x: Tensor) -> Tensor:
        for step in steps:
            x = step(x)
        return x

    return embed
