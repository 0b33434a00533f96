"""Find the steps inside an estimator, and the translation of each.

A class is *known* once it is registered with `unwrap` or `translate`.
"""

import sys
from collections.abc import Callable
from functools import singledispatch
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import Pipeline
from sklearn.semi_supervised import SelfTrainingClassifier

from .._data.labels import is_number
from .._data.table import Table
from .._exceptions import UnsupportedError
from .._threat import Adversary
from .._warnings import caught_warnings
from .columns import Columns

Translation = Callable[[Any, Columns], Columns]


@singledispatch
def unwrap(estimator: Any) -> list[Any] | None:
    """Return the steps that a wrapper runs in turn, or None for a plain step."""
    if hasattr(estimator, "best_estimator_"):  # searches share no public base class
        return [estimator.best_estimator_]
    return None


@unwrap.register(Pipeline)
def _pipeline(pipeline: Pipeline) -> list[Any]:
    steps = [step for _, step in pipeline.steps]
    if isinstance(pipeline, sampling_pipelines()):  # samplers only run in `fit`
        return [step for step in steps if not hasattr(step, "fit_resample")]
    return steps


def sampling_pipelines() -> tuple[type, ...]:
    """Return imbalanced-learn's Pipeline, which is loaded if there is an instance."""
    module = sys.modules.get("imblearn.pipeline")
    return (module.Pipeline,) if module else ()


@unwrap.register(FrozenEstimator)
@unwrap.register(FixedThresholdClassifier)
@unwrap.register(TunedThresholdClassifierCV)
@unwrap.register(SelfTrainingClassifier)
def _wrapper(wrapper: BaseEstimator) -> list[Any]:
    # Not getattr: a FrozenEstimator would answer for the estimator inside it.
    return [vars(wrapper).get("estimator_", wrapper.estimator)]


@unwrap.register(str)
@unwrap.register(type(None))
def _passthrough(step: str | None) -> list[Any]:
    return []


def steps_of(estimator: Any, *, wrappers: bool = False) -> list[Any]:
    """List the plain steps of an estimator in order, optionally with their wrappers."""
    inner = unwrap(estimator)
    if inner is None:
        return [estimator]
    steps = [step for part in inner for step in steps_of(part, wrappers=wrappers)]
    return [estimator, *steps] if wrappers else steps


@singledispatch
def translate(step: BaseEstimator, columns: Columns) -> Columns:
    """Return what a known class of transformer makes of symbolic columns.

    Register classes here, and call `lower`, which also checks that a step is trusted.
    """
    refuse(step, "it has no known gradient")


def refuse(
    step: object, reason: str, error: type[UnsupportedError] = UnsupportedError
) -> NoReturn:
    raise error(
        f"Cannot take a gradient through {type(step).__name__}: {reason}.",
        "Replace that step, or pass attack=QueryAttack(), which needs no gradient.",
        reason,
    )


def numeric_columns(width: int) -> Columns:
    """Start a translation that holds for any numeric rows."""
    adversary = Adversary(None, Table(np.zeros((1, width))), epsilon=0)
    return Columns.raw(adversary, any_rows=True)


def call_quietly(method: Callable[[Any], Any], probe: np.ndarray) -> Any:
    """Call a step on made-up rows, without warnings about missing feature names."""
    with caught_warnings():
        return method(probe.copy())


def agree(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> bool:
    scale = np.abs(theirs).max(axis=0)
    return ours.shape == theirs.shape and np.allclose(
        ours, theirs, rtol=0, atol=tolerance * (1 + scale)
    )


def probe(
    step: BaseEstimator, translation: Translation, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return made-up rows, and what the translation of a step makes of them."""
    rows = np.random.default_rng(0).uniform(0.1, 3, size=(8, width))
    if hasattr(step, "missing_values"):
        rows[0] = step.missing_values if is_number(step.missing_values) else np.nan
    network = translation(step, numeric_columns(width)).compile()
    return rows, network(rows)
