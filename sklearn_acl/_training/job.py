"""One model to train, and which models can be trained as one batch."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._memory import slices
from .recipe import Recipe
from .rows import TrainingRows
from .sampling import Labels

_CELLS_PER_BATCH = 2**25
_MAX_CARRIED_CELLS = 2**26  # a quarter of a gigabyte; larger tables start at random


class Job(NamedTuple):
    """Jobs that are trained together differ only in λ, ε and the seed."""

    recipe: Recipe
    rows: TrainingRows
    labels: Labels
    seed: int

    @property
    def anchor_labels(self) -> Labels:
        """The labels of the real rows, and then of any synthetic ones."""
        if (synthetic := self.rows.synthetic) is None:
            return self.labels
        return synthetic.extend(self.labels, self.recipe.defaults.synthetic_weight)


def batch_jobs(jobs: Sequence[Job]) -> list[list[int]]:
    """Deal the jobs' positions into batches that bound the memory of an update."""
    alike = defaultdict(list)
    for position, job in enumerate(jobs):
        # Callbacks watch one loss, and a user's module has no model axis.
        is_alone = job.recipe.callbacks or job.recipe.has_module
        alike[position if is_alone else _kind(job)].append(position)
    return [
        group[part]
        for group in alike.values()
        for part in slices(len(group), _n_cells(jobs[group[0]]), _CELLS_PER_BATCH)
    ]


def n_carried_cells(recipe: Recipe, rows: TrainingRows) -> int:
    """Count the cells of the perturbations that a model keeps between epochs."""
    n_cells = rows.n_anchors * len(rows.adversary.unit)
    is_kept = recipe.attack_start == "carried" and n_cells <= _MAX_CARRIED_CELLS
    return n_cells if is_kept else 0


def _kind(job: Job) -> Hashable:
    """Jobs of one kind take the same steps, against multiples of one budget."""
    adversary = job.rows.adversary
    scales = adversary.budget / (adversary.epsilon or 1)
    return (
        repr(replace(job.recipe, l1_lambda=0, positives=None)),
        tuple(f"{scale:.9g}" for scale in scales),
        adversary.moves_anything,
        adversary.categories.switchable().tobytes(),
    )


def _n_cells(job: Job) -> int:
    """Estimate what one more model holds: activations, weights and its draws."""
    recipe, rows = job.recipe, job.rows
    size, widths = min(recipe.batch_size, rows.n_rows), recipe.hidden_widths
    n_keys = recipe.n_classes if recipe.contrasts_classes else size
    n_inputs = max(rows.n_features, len(rows.adversary.unit))
    n_units = sum(widths) + recipe.width
    activations = size * 4 * (4 * n_inputs + n_units + n_keys)
    weights = 6 * (n_inputs + n_units) * max((*widths, recipe.width))
    draws = rows.n_anchors * (16 + 2 * recipe.n_classes) + n_carried_cells(recipe, rows)
    return activations + weights + draws
