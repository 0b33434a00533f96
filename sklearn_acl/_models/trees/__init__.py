"""Decision trees, forests and boosted trees, attacked and certified exactly."""

from ..._translate.trees import thresholds

__all__ = ["thresholds"]
