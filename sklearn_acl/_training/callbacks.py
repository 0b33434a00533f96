"""The user's skorch callbacks, on a fit that holds no rows out for validation."""

from copy import copy
from typing import Any

from skorch.callbacks import Checkpoint


def read_callbacks(callbacks: object) -> list[Any]:
    """Return instances, without the names that skorch lets them be paired with."""
    if not isinstance(callbacks, list | tuple | None):
        raise ValueError(f"callbacks must be a list; got {callbacks!r}.")
    return [
        _watching_training(item[-1] if isinstance(item, tuple | list) else item)
        for item in callbacks or ()
    ]


def _watching_training(given: Any) -> Any:
    callback = given() if isinstance(given, type) else copy(given)
    monitor = getattr(callback, "monitor", None)
    if isinstance(monitor, str) and monitor.startswith("valid_"):
        callback.monitor = monitor.replace("valid_", "train_")
        # A class has no way to name its monitor, and a checkpoint stops nothing.
        if not isinstance(given, type | Checkpoint):
            raise ValueError(
                f"In callbacks, {type(callback).__name__} watches {monitor!r}, but "
                "the encoder holds no rows out for validation. Pass "
                f"monitor={callback.monitor!r}."
            )
    return callback
