"""The state in which an estimator is saved."""

import sys
from typing import Any

from sklearn.base import BaseEstimator

from .packed_frame import PackedFrame

FORMAT_VERSION = 2


class Versioned(BaseEstimator):
    """Stamps its state when it is saved, and refuses that of a later release."""

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_format_version": FORMAT_VERSION}
        torch = sys.modules.get("torch")  # without it, no device can have been made
        if torch and isinstance(state.get("device"), torch.device):
            state["device"] = str(state["device"])
        if (rows := state.get("reference_rows_")) and hasattr(rows.X, "iloc"):
            state["reference_rows_"] = rows._replace(X=PackedFrame.pack(rows.X))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_format_version", 1)) > FORMAT_VERSION:
            raise ValueError(
                f"A newer sklearn-acl saved this {type(self).__name__}, in format "
                f"{version}; this one reads formats up to {FORMAT_VERSION}. Upgrade "
                "sklearn-acl to load it."
            )
        if (rows := state.get("reference_rows_")) and isinstance(rows.X, PackedFrame):
            state["reference_rows_"] = rows._replace(X=rows.X.unpack())
        super().__setstate__(self._migrate(state, version))

    def _migrate(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Bring a state that was saved in some format up to the present one."""
        return state
