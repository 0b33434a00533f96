"""Decision trees, forests and boosted trees, attacked and certified exactly."""

from .readers import thresholds

__all__ = ["thresholds"]
