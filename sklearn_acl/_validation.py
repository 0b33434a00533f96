"""Checks of single parameters."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ._typing import RandomStateLike


def check_number(value: object, name: str, *, positive: bool = False) -> None:
    """Require a finite number that is at least, or above, zero."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not 0 <= float(value) < np.inf
        or (positive and value == 0)
    ):
        limit = "> 0" if positive else ">= 0"
        raise ValueError(f"{name} must be a finite number {limit}; got {value!r}.")


def check_count(value: Any, name: str, *, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
        raise ValueError(f"{name} must be an integer >= {minimum}; got {value!r}.")


def check_verbose(verbose: object) -> None:
    if not isinstance(verbose, bool):
        check_count(verbose, "verbose", minimum=0)


def check_option(value: Any, name: str, options: Collection[Any]) -> None:
    if not np.isscalar(value) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}; got {value!r}.")


def draw_seed(random_state: RandomStateLike) -> int:
    """Turn any `random_state` into a seed, leaving numpy's global state alone."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except ValueError as error:
        raise ValueError(
            "random_state must be None, an integer >= 0 or a numpy generator; "
            f"got {random_state!r}."
        ) from error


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
