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
