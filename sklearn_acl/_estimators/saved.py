"""The state in which an estimator is saved."""

import sys
import traceback
from typing import Any

from sklearn.base import BaseEstimator

from .packed_frame import PackedFrame

FORMAT_VERSION = 3
ROW_ATTRIBUTES = {"reference_rows_", "reference_sample_weight_", "_seen_rows_"}


class Versioned(BaseEstimator):
    """Saves no training row, stamps its state, and refuses that of a later release."""

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_format_version": FORMAT_VERSION}
        torch = sys.modules.get("torch")  # without it, no device can have been made
        if torch and isinstance(state.get("device"), torch.device):
            state["device"] = str(state["device"])
        if (held := state.keys() & ROW_ATTRIBUTES) and not _is_cached_by_pipeline():
            state |= dict.fromkeys(held)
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


def _is_cached_by_pipeline() -> bool:
    """Whether it is ``Pipeline(memory=)`` that is pickling a step.

    That cache stands in for `fit`, so the gap scorer needs the rows back from it, and
    it holds them anyway, transformed. No hook says who pickles; only the stack does.
    """
    callers = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)
    )
    is_cache = False
    for caller in callers:
        if caller.partition(".")[0] not in ("sklearn_acl", "pickle", "joblib"):
            return is_cache and caller in ("sklearn.pipeline", "imblearn.pipeline")
        is_cache |= caller == "joblib.memory"
    return False
