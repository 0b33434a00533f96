"""The user's own torch module as a backbone."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from threading import RLock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .backbone import InputLayer
from .recipe import Recipe

_GLOBAL_GENERATOR = RLock()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Borrow torch's global generator, which initial weights and dropout draw from."""
    on_cpu = device.type == "cpu"
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[] if on_cpu else None):
        (torch.default_generator if on_cpu else torch).manual_seed(seed)
        yield


class UserModule(InputLayer):
    """A batch of one model: a checked copy of the module, or a newly built one.

    Parameters
    ----------
    sample : ndarray of shape (2, n_features)
    """

    def __init__(self, recipe: Recipe, sample: np.ndarray) -> None:
        super().__init__()
        module = recipe.backbone
        if not isinstance(module, nn.Module):
            module = module(sample.shape[1], recipe.width)
        if not isinstance(module, nn.Module):
            raise ValueError(
                "backbone(n_features, n_components) must return a torch.nn.Module; "
                f"got {module!r}."
            )
        self.module = deepcopy(module).float().to(recipe.device).eval()
        rows = torch.tensor(sample, dtype=torch.float32, device=recipe.device)
        self.width = _output_width(self.module, rows, recipe.n_components)
        if not self.groups()[0]["params"]:
            raise ValueError("The backbone has no weight matrix or kernel to train.")
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        # A copy, since the module may write to its input.
        return self.module(x[0].clone())[None]

    def groups(self) -> list[dict[str, Any]]:
        trained = [p for p in self.parameters() if p.requires_grad]
        return [
            {"params": [p for p in trained if p.ndim > 1], "kind": "kernel"},
            {"params": [p for p in trained if p.ndim <= 1], "kind": "elements"},
        ]

    def export(self) -> nn.Module:
        return deepcopy(self.module).cpu().eval().requires_grad_(False)


def _output_width(module: nn.Module, rows: Tensor, n_components: int | str) -> int:
    needs = (
        f"The backbone must map float32 rows of shape (n_rows, {rows.shape[1]}) to one "
        "tensor of shape (n_rows, n_components)"
    )
    try:
        output = module(rows.requires_grad_().clone())
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise ValueError(
            f"{needs}, but it failed: {error}. Match its first layer to those features "
            "(nn.Unflatten makes images of them), or pass a callable that builds it "
            "from (n_features, n_components)."
        ) from error
    if not isinstance(output, Tensor):
        raise ValueError(f"{needs}, but it returned a {type(output).__name__}.")
    if output.shape[:-1] != (len(rows),) or n_components not in (
        "auto",
        output.shape[1],
    ):
        raise ValueError(
            f"{needs}, but {len(rows)} rows gave shape {tuple(output.shape)} with "
            f"n_components={n_components!r}. End it in nn.Flatten or a linear layer "
            "of that width."
        )
    if not output.requires_grad:
        raise ValueError("The backbone's output has no gradient. Do not detach it.")
    return output.shape[1]
