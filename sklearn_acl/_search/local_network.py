"""A translated network around fixed rows, as a function of their perturbations."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from .._devices import CPU
from .._translate import layers as numpy_layers
from .._translate import maps
from .network import Affine, Called, Monotone, Normalize, Opaque, as_module
from .weights import affine, as_tensor, interval


def is_preprocessing(layer: nn.Module) -> bool:
    """Whether a layer is a monotone map of input columns, and not of hidden units."""
    name = getattr(layer, "name", None)
    return isinstance(layer, Monotone) and name not in maps.HIDDEN_ACTIVATIONS


def _preprocessing_depth(modules: Sequence[nn.Module]) -> int:
    """Count the layers up to the `Affine` that follows the last preprocessing one."""
    depth, is_hidden = 0, False
    for position, module in enumerate(modules):
        is_hidden |= isinstance(module, Monotone) and not is_preprocessing(module)
        scales_inputs = isinstance(module, Normalize) and not is_hidden
        if scales_inputs or is_preprocessing(module) or isinstance(module, Called):
            depth = position + 2
    return depth


def _inside_domain(layer: Monotone, low: Tensor, high: Tensor) -> Tensor:
    """A box around switches holds values that no edit gives, such as no level."""
    edges = layer.edges()
    if max(edges) == -np.inf:
        return low
    edge = low.new_tensor(edges + [-np.inf] * (low.shape[1] - layer.width))
    return low.where(low > edge, edge.lerp(high, 1 / 16))


@dataclass(frozen=True)
class LocalNetwork:
    """A network around fixed rows: a function from perturbations to outputs.

    The rows pass through the first layer once, in float64, so a column near 1e9 keeps
    its precision and each call pays only for the perturbation.
    """

    base: Tensor  # (n_rows, n_units): the first layer's output on the rows
    weight: Tensor  # the first layer's weight, per unit of perturbation
    layers: Sequence[nn.Module]  # the rest: a nonlinearity and an Affine, in turns
    # By position in `layers`: slopes, (n_rows, n_units), that replace the gradient.
    secants: dict[int, Tensor] = field(default_factory=dict)
    # (2, n_rows, n_coordinates): the range of δ that a called step is explored over.
    box: Tensor | None = None
    offset: Tensor | None = None  # (n_rows, n_outputs), added last
    has_switches: bool = False

    @classmethod
    def around(
        cls,
        network: numpy_layers.Network,
        coordinates: np.ndarray,
        unit: np.ndarray,
        dtype: torch.dtype = torch.float64,
        device: torch.device = CPU,
    ) -> "LocalNetwork":
        """Fix rows of shape (n_rows, n_coordinates); δ = 1 then moves by `unit`."""
        modules = [as_module(layer) for layer in network.rest]
        # Until preprocessing ends, columns may not be centred, and need float64.
        depth = _preprocessing_depth(modules)
        for position, module in enumerate(modules):
            if not isinstance(module, Opaque):  # which may need its own dtype
                module.to(device, torch.float64 if position < depth else dtype)
        base = torch.from_numpy(network.first_layer(coordinates))
        weight = network.slopes
        per_unit = sparse.diags_array(unit, dtype=np.float64)
        slopes = weight @ per_unit if sparse.issparse(weight) else weight * unit
        dtype = torch.float64 if depth else dtype
        first = base.to(device, dtype), as_tensor(slopes).to(device, dtype)
        return cls(*first, modules, has_switches=network.has_switches)

    @property
    def calls_steps(self) -> bool:
        """Whether some of its slopes come from differences, and it may jump."""
        return any(isinstance(layer, Called) for layer in self.layers)

    def __call__(self, delta: Tensor) -> Tensor:
        x = affine(delta.to(self.base), self.weight, self.base)
        for position, layer in enumerate(self.layers):
            if position in self.secants and x.requires_grad:
                x = layer(x.detach()).addcmul(self.secants[position], x - x.detach())
            elif isinstance(layer, Called) and self.box is not None:
                x = layer(x, self.box - delta.detach())
            else:
                x = layer(x.to(layer.bias.dtype) if isinstance(layer, Affine) else x)
        return x if self.offset is None else x + self.offset

    def take(self, rows: Tensor) -> "LocalNetwork":
        base = self.base.index_select(0, rows)
        secants = {at: each.index_select(0, rows) for at, each in self.secants.items()}
        box = None if self.box is None else self.box[:, rows]
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, base=base, secants=secants, box=box, offset=offset)

    def within(self, low: Tensor, high: Tensor) -> "LocalNetwork":
        """Tell the called steps, if there are any, the box that δ stays in."""
        return replace(self, box=torch.stack([low, high])) if self.calls_steps else self

    def first_interval(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Return the range of the first layer's outputs over a box of δ."""
        return interval(low.to(self.base), high.to(self.base), self.weight, self.base)

    def with_secants(
        self, low: Tensor, high: Tensor, *, hidden: bool = False
    ) -> "LocalNetwork":
        """Keep the values, but give each preprocessing map its mean slope over a box.

        A plateau has no gradient, which would hide from PGD what lies beyond it. Nor
        has a dead ReLU; `hidden` gives the hidden units their mean slopes too.
        """
        network, secants = self.within(low, high), {}
        depth = len(self.layers) if hidden else _preprocessing_depth(self.layers)
        if depth:
            low, high = self.first_interval(low, high)
        for position, layer in enumerate(self.layers[: max(depth - 1, 0)]):
            if isinstance(layer, Affine):
                low, high = (end.to(layer.bias.dtype) for end in (low, high))
                low, high = layer.interval(low, high)
            elif isinstance(layer, Monotone):
                if self.has_switches and is_preprocessing(layer):
                    low = _inside_domain(layer, low, high)
                run, low, high = high - low, layer(low), layer(high)
                if hidden or is_preprocessing(layer):
                    slope = ((high - low) / run).nan_to_num(0, 0, 0)
                    slope[:, layer.width :] = 1
                    secants[position] = slope
            elif isinstance(layer, Normalize):  # an estimate, from the box's two ends
                low, high = torch.stack([layer(low), layer(high)]).aminmax(dim=0)
            else:
                break
        return replace(network, secants=secants)
