"""Checks of the arguments that scorers, reports and certificates share."""

from typing import Any

import numpy as np

from ._validation import check_number, check_verbose


def check_epsilons(epsilons: Any, name: str) -> list[float]:
    """Return distinct budgets in rising order."""
    if np.ndim(epsilons) != 1 or not len(epsilons):
        raise ValueError(f"{name} must be a list of budgets; got {epsilons!r}.")
    for epsilon in epsilons:
        check_number(epsilon, f"Each of {name}")
    return sorted({float(epsilon) for epsilon in epsilons})


def check_max_fpr(max_fpr: float | None) -> None:
    if max_fpr is not None:
        check_number(max_fpr, "max_fpr", positive=True)
        if max_fpr > 1:
            raise ValueError(
                f"max_fpr is a share, such as 0.01 for 1%; got {max_fpr!r}."
            )


def check_effort(time_limit: float | None, verbose: int) -> None:
    check_verbose(verbose)
    if time_limit is not None:
        check_number(time_limit, "time_limit", positive=True)
