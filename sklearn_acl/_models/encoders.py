"""What the encoders inside a model say about the attacker that it is given."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator

from .._devices import CPU, choose_device
from .._estimators import AdversarialContrastiveEncoder, DefaultPreprocessor
from .._threat import Adversary, ThreatModel, check_threat
from .._translate import Columns, lower, steps_of
from .._translate.layers import Monotone

# Ratios of budgets: between columns, and of what a scaler may do to them all.
_MAX_SPREAD, _MAX_RESCALING = 10, 2


def encoders_in(item: Any) -> Iterator[AdversarialContrastiveEncoder]:
    """Yield the encoders among an estimator's steps, branches and members."""
    if isinstance(item, list | tuple):
        for part in item:
            yield from encoders_in(part)
    elif isinstance(item, BaseEstimator):
        for step in steps_of(item):
            if isinstance(step, AdversarialContrastiveEncoder):
                yield step
            elif isinstance(step, BaseEstimator):
                yield from encoders_in(list(vars(step).values()))


def check_threat_is_given(estimator: BaseEstimator, threat: ThreatModel | None) -> None:
    if threat is None and any(e.threat is not None for e in encoders_in(estimator)):
        raise ValueError(
            "The model's encoder was trained on a threat, and this call has none, so "
            "epsilon would be in other units. Pass that threat as threat=, or "
            "threat=ThreatModel() for an ℓ∞ ball in the units of X."
        )


def device_of(estimator: BaseEstimator) -> torch.device:
    """Attack on the encoder's GPU, unless the model has left that machine."""
    for encoder in encoders_in(estimator):
        with suppress(ValueError):
            if (device := choose_device(encoder.device)).type == "cuda":
                return device
    return CPU


def warn_on_mixed_units(estimator: BaseEstimator, adversary: Adversary) -> None:
    """Compare the attacker's budgets, as they reach the encoder, with its own."""
    steps = steps_of(estimator)
    is_encoder = [isinstance(step, AdversarialContrastiveEncoder) for step in steps]
    if not any(is_encoder):
        return
    *front, encoder = steps[: is_encoder.index(True) + 1]
    is_std = encoder.epsilon == "auto" or check_threat(encoder.threat).scale == "std"
    if is_std and adversary.threat.scale == "std":
        return
    columns, theirs = Columns.raw(adversary), encoder.epsilon_
    if isinstance(default := encoder.preprocessor_, DefaultPreprocessor):
        theirs = theirs * np.isin(default.kinds_, "number")  # it reads no identifier
    try:
        for step in front:
            columns = lower(step, columns)
        if columns.names and hasattr(encoder, "feature_names_in_"):
            order = [columns.names.index(name) for name in encoder.feature_names_in_]
            columns = columns.select(order)
        is_curved = bool(columns.circuit.stages)
        ours = _mean_reach(columns) if is_curved else columns.reach()
    except ValueError:  # such a model is attacked by queries, or refused later
        return
    if len(ours) != len(theirs) or not (both := (ours > 0) & (theirs > 0)).any():
        return
    ratios, stated = ours[both] / theirs[both], adversary.budget[adversary.budget > 0]
    # The budgets agree as numbers, and the steps in front take them apart.
    as_written = abs(np.log(stated).mean() - np.log(theirs[both]).mean())
    is_rescaled = abs(np.log(ratios).mean()) > as_written + np.log(_MAX_RESCALING)
    is_rescaled &= bool(front) and adversary.threat.scale != "std"
    # Through a curve, no budget in X's units matches the encoder's in every column.
    is_uneven = not is_curved and ratios.max() > _MAX_SPREAD * ratios.min()
    if not (is_rescaled or is_uneven):
        return
    names = ", ".join(type(step).__name__ for step in front)
    remedy = (
        f"The encoder's epsilon is in the units that come out of {names}, and this "
        "call's in those of X. Move those steps into the encoder's preprocessor=, or "
        'give both calls threat=ThreatModel(scale="std").'
        if front
        else "Pass the threat that the encoder trained with or, if it had none, "
        'threat=ThreatModel(scale="std").'
    )
    warnings.warn(
        f"The attacker's budgets run from {ratios.min():.2g} to {ratios.max():.2g} "
        f"times those that the encoder trained with, which suggests mixed units. "
        f"{remedy}",
        stacklevel=4,
    )


def _mean_reach(columns: Columns) -> np.ndarray:
    """Return how far each column that follows one raw column moves, on average."""
    circuit, adversary = columns.circuit, columns.circuit.adversary
    if not all(isinstance(stage.layer, Monotone) for stage in circuit.stages):
        return columns.reach()
    limits = adversary.limits(adversary.table.sample(64))
    network, ends = columns.compile_with_missing(), []
    for cells in (limits.least, limits.greatest):
        ends.append(network(adversary.categories.expand(cells))[:, : len(columns)])
    return abs(ends[1] - ends[0]).mean(axis=0) / 2 * columns.sources()[1]
