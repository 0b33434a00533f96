"""Find the steps inside an estimator, translate each, and check the translation."""

import warnings
from collections.abc import Callable
from functools import singledispatch, wraps
from inspect import getattr_static
from typing import Any, NoReturn

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.semi_supervised import SelfTrainingClassifier

from .._exceptions import UnsupportedError
from .._labels import is_number
from .._table import Table, to_dense
from .._threat import Adversary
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
    return [step for _, step in pipeline.steps]


@unwrap.register(FrozenEstimator)
@unwrap.register(FixedThresholdClassifier)
@unwrap.register(TunedThresholdClassifierCV)
@unwrap.register(SelfTrainingClassifier)
def _wrapper(wrapper: Any) -> list[Any]:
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
def translate(step: Any, columns: Columns) -> Columns:
    """Return what a plain fitted transformer makes of symbolic columns."""
    refuse(step, "it has no known gradient")


def lower(transformer: Any, columns: Columns) -> Columns:
    """Translate a fitted transformer, or a Pipeline of them."""
    for step in steps_of(transformer):
        columns = translate(step, columns)
    return columns


def refuse(step: Any, reason: str) -> NoReturn:
    raise UnsupportedError(
        f"Cannot take a gradient through {type(step).__name__}: {reason}.",
        "Replace that step, or pass attack=QueryAttack(), which needs no gradient.",
    )


def overridden(step: object, known: type, *methods: str) -> list[str]:
    """List the methods that a step, or its class, does not take from a known class."""
    return [
        name
        for name in methods
        if name in vars(step)
        or getattr_static(type(step), name, None)
        is not getattr_static(known, name, None)
    ]


def numeric_columns(width: int) -> Columns:
    """Start a translation of numeric rows that nobody attacks."""
    return Columns.raw(Adversary(None, Table(np.zeros((1, width))), epsilon=0))


def call_quietly(method: Callable[[Any], Any], probe: np.ndarray) -> Any:
    """Call a step on made-up rows, whose lack of names is no news to the user."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return method(probe.copy())


def agree(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> bool:
    scale = np.abs(theirs).max(axis=0)
    return ours.shape == theirs.shape and np.allclose(
        ours, theirs, rtol=0, atol=tolerance * (1 + scale)
    )


def probe(
    step: Any, translation: Translation, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return made-up rows, and what the translation of a step makes of them."""
    rows = np.random.default_rng(0).uniform(0.1, 3, size=(8, width))
    if hasattr(step, "missing_values"):
        rows[0] = step.missing_values if is_number(step.missing_values) else np.nan
    network = translation(step, numeric_columns(width)).compile()
    return rows, network(rows)


def checked(translation: Translation) -> Translation:
    """Trust the translation of a numeric step only if it matches `transform`."""

    @wraps(translation)
    def translate_and_check(step: Any, columns: Columns) -> Columns:
        rows, ours = probe(step, translation, len(columns))
        if not agree(ours, to_dense(call_quietly(step.transform, rows)), 1e-5):
            refuse(step, "its output differs from that of the class it derives from")
        return translation(step, columns)

    return translate_and_check
