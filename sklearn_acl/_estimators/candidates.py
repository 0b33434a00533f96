"""Lets the encoders of a search's fold share their rows and their training.

Each is still fitted by its own `fit`, inside whatever Pipeline holds it. The first of
them prepares the others' jobs too, and they find theirs waiting.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy, deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import joblib
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._training import Embedding, Job, Recipe, Trainer
from .._typing import TableLike
from .._validation import draw_seed
from .training_set import TrainingSet

Setting = dict[str, Any]  # the parameters in which the candidates differ


class PlannedFit(NamedTuple):
    """A fit whose input has passed every check."""

    data: TrainingSet
    job: Job
    train: Callable[[], tuple[Embedding, list[float]]]


@dataclass
class _Fold:
    settings: Sequence[Setting]
    first: str | None = None  # the setting that plans for the others
    plans: dict[tuple[str, str], PlannedFit] = field(default_factory=dict)


_FOLD: ContextVar[_Fold | None] = ContextVar("fold", default=None)


@contextmanager
def training_together(settings: Sequence[Setting]) -> Iterator[None]:
    """Expect fits of one encoder with each of these settings, on the same rows."""
    token = _FOLD.set(_Fold(settings))
    try:
        yield
    finally:
        _FOLD.reset(token)


def plan_fit(
    encoder: BaseEstimator,
    X: TableLike,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None,
) -> PlannedFit:
    arguments = X, y, sample_weight
    if (fold := _FOLD.get()) is None:
        return _plan(encoder, arguments, {})[""]
    # A plan serves only the very rows and parameters that it was made for.
    params = encoder.get_params()
    own = joblib.hash({name: params.pop(name) for name in fold.settings[0]})
    common = joblib.hash((arguments, repr(params)))
    if (common, own) in fold.plans:
        return fold.plans.pop((common, own))
    others = {}
    # If an earlier step gives each candidate other rows, each is trained alone.
    if fold.first in (None, own):
        others = {joblib.hash(setting): setting for setting in fold.settings}
        others.pop(own, None)
    plans = _plan(encoder, arguments, others)
    fold.first = fold.first or own
    fold.plans |= {(common, key): plan for key, plan in plans.items() if key}
    return plans[""]


def _plan(
    encoder: BaseEstimator, arguments: tuple[Any, Any, Any], others: dict[str, Setting]
) -> dict[str, PlannedFit]:
    """Plan an encoder's fit, under the key "", and those of its other settings."""
    recipe = Recipe.from_params(encoder.get_params(deep=False))
    seed = draw_seed(encoder.random_state)
    data = TrainingSet(encoder, *arguments)
    jobs = {"": Job(*data.prepare(encoder, recipe), seed)}
    for key, setting in others.items():
        with suppress(Exception):  # that candidate's own fit will raise it
            other = copy(encoder).set_params(**deepcopy(setting))
            recipe = Recipe.from_params(other.get_params(deep=False))
            # Candidates without a seed share one, and so their teacher.
            is_free = encoder.random_state is None and other.random_state is None
            own_seed = seed if is_free else draw_seed(other.random_state)
            jobs[key] = Job(*data.prepare(other, recipe), own_seed)
    trainer = Trainer(list(jobs.values()))
    return {
        key: PlannedFit(data, job, partial(trainer.train, position))
        for position, (key, job) in enumerate(jobs.items())
    }
