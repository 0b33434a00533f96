"""Where torch computes, and in which mode."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

CPU = torch.device("cpu")


def choose_device(device: str | torch.device) -> torch.device:
    """Return the device that a `device` parameter means on this machine."""
    if isinstance(device, str) and device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        # Preprocessing and attacks compute in float64, which "mps" lacks.
        return torch.empty(0, dtype=torch.float64, device=torch.device(device)).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(
            f"device={device!r} is not available, or has no float64 ({error}). "
            'Use "cpu" or "auto".'
        ) from error


@contextmanager
def plain_autograd(device: torch.device = CPU) -> Iterator[None]:
    """Undo a caller's `no_grad`, `inference_mode`, autocast or default device."""
    with (
        # Only if need be, since a default device slows every operation.
        nullcontext() if torch.empty(0).device == CPU else CPU,
        torch.inference_mode(False),
        torch.enable_grad(),
        # Inside this block, a module's own autocast would keep its first weights.
        torch.autocast(device.type, enabled=False, cache_enabled=False),
    ):
        yield
