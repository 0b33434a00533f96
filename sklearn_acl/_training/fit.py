"""From jobs to trained encoders. A single fit is a batch of one."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .._translate.embedding import Embedding, Layer
from .job import Job, batch_jobs
from .monotone import check_direction
from .plateaus import output_map
from .readout import SHRINKAGES, class_readout
from .readout_penalty import SHRINKAGE, needs_penalty
from .stages import Outcome, Stages

# Undoes most of the label smoothing of many classes, which would leave probabilities
# under-confident. With few labels that caution is warranted.
_SHARPENING = 1.3


class Trainer:
    """Trains a job when it is asked for, together with the rest of its batch."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs, self._batches = jobs, batch_jobs(jobs)
        self._shared: dict[Hashable, Any] = {}
        self._waiting: dict[int, Outcome] = {}

    def train(self, position: int) -> tuple[Embedding, list[float]]:
        """Return a job's encoder, in the features' own units, and its loss curve."""
        if position not in self._waiting:
            batch = next(batch for batch in self._batches if position in batch)
            outcomes = Stages([self.jobs[i] for i in batch], self._shared).run()
            self._waiting.update(zip(batch, outcomes, strict=True))
        job, (embedding, curve, rule) = self.jobs[position], self._waiting.pop(position)
        _check_curve(curve)
        embedded = embedding(job.rows.features)
        _check_result(embedded)
        if rule is not None:
            embedding = _shape_for_head(job, embedding, embedded, rule)
        return embedding, curve.tolist()


def _shape_for_head(
    job: Job, embedding: Embedding, embedded: np.ndarray, rule: Layer
) -> Embedding:
    """Add the readout, and any plateaus, for a head fitted on the labelled rows."""
    recipe, labels = job.recipe, job.labels
    known = labels.codes >= 0 if labels.codes.min() < 0 else slice(None)  # a view
    codes = labels.codes[known]
    weights = labels.sample_weight[known] * labels.class_weight[codes]
    if recipe.feature_signs:
        check_direction(embedded[known], codes, weights, rule)
    n_outputs = min(recipe.n_outputs, embedded.shape[1])
    options: dict[str, Any] = {}
    if needs_penalty(recipe, labels):
        options = {"shrinkages": [SHRINKAGE], "min_eigenvalue": 0.02}
    elif recipe.sharpens and 2 * len(codes) > len(labels.codes):
        options = {"shrinkages": (_SHARPENING, *SHRINKAGES)}
    weight, bias = class_readout(
        embedded[known], codes, weights, rule, n_outputs, **options
    )
    embedding = embedding.with_readout((weight, bias * recipe.fit_intercept))
    if recipe.has_plateaus:
        scores = embedded[known] @ weight[0] + bias[0]
        return embedding._replace(output_map=output_map(scores, codes, weights))
    return embedding


def _check_curve(losses: np.ndarray) -> None:
    if len(failed := np.flatnonzero(~np.isfinite(losses))):
        raise ValueError(
            f"Training diverged in epoch {failed[0] + 1}: the loss is "
            f"{losses[failed[0]]}. Lower learning_rate or, with standardize=False, "
            "scale X."
        )


def _check_result(embedded: np.ndarray) -> None:
    size = max(embedded.max(), -embedded.min())
    if not np.isfinite(size):
        raise ValueError("Training diverged in its last update. Lower learning_rate.")
    if max(column.std() for column in embedded.T) < 1e-2 * max(size, 0.1):
        warnings.warn(
            "The embedding has collapsed: every row maps to almost the same point. "
            "Lower l1_lambda, epsilon or learning_rate, or raise n_components.",
            stacklevel=4,
        )
