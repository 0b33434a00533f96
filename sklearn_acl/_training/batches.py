"""Batches as tensors on the device, so that an update needs nothing else."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .._memory import slices
from .._search import LocalNetwork, Region
from .positives import Positives
from .recipe import Recipe
from .rows import TrainingRows
from .sampling import Draws, Sampler

_MAX_RESIDENT_CELLS = 2**24  # a larger table is read a block of batches at a time
_CELLS_PER_BLOCK = 2**20


class Batch(NamedTuple):
    """The fields of `Draws`, and what the attack and the loss need of those rows."""

    rows: Tensor
    classes: Tensor
    weights: Tensor
    attacked: Tensor
    carries: Tensor
    features: LocalNetwork  # from perturbations to standardised features
    region: Region
    positives: Tensor | None  # (n_rows, n_features), for the pairwise losses

    def take(self, rows: Tensor) -> "Batch":
        *fields, features, region, positives = self
        return Batch._make(
            [
                *(field[rows] for field in fields),  # type: ignore[index]
                features.take(rows),
                region.take(rows),
                None if positives is None else positives[rows],
            ]
        )


class Batches:
    """Iterating over it draws one epoch, in batches of even size."""

    def __init__(
        self,
        recipe: Recipe,
        inputs: TrainingRows,
        sampler: Sampler,
        positives: Positives | None,
        seed: int,
    ) -> None:
        self.recipe, self.inputs = recipe, inputs
        self.sampler, self.positives = sampler, positives
        self.rng = np.random.default_rng([seed, 1])
        n_rows, n_batches = inputs.n_rows, recipe.n_batches(inputs.n_rows)
        sizes = n_rows // n_batches + (np.arange(n_batches) < n_rows % n_batches)
        self.ends = np.cumsum([0, *sizes])
        width = max(inputs.n_features, len(inputs.adversary.unit))
        is_sparse = sparse.issparse(inputs.adversary.table.cells)
        # Sparse rows are made dense, and views of rows are made, batch by batch.
        has_views = positives and recipe.positives not in ("labels", "neighbors")
        n_cells = 1 if is_sparse or has_views else _CELLS_PER_BLOCK
        self.blocks = slices(n_batches, int(sizes[0]) * width, n_cells)
        self.resident = None
        if n_rows * width <= _MAX_RESIDENT_CELLS and not is_sparse and not recipe.noise:
            self.resident = self._attackable(np.arange(n_rows))

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __iter__(self) -> Iterator[Batch]:
        draws = self.sampler()
        for block in self.blocks:
            ends = self.ends[block.start : block.stop + 1]
            part = Draws(*(field[ends[0] : ends[-1]] for field in draws))
            yield from self._split(part, np.diff(ends).tolist())

    def _split(self, draws: Draws, sizes: list[int]) -> Iterator[Batch]:
        """Move a block of draws to the device, and cut it into batches."""

        def split(array: np.ndarray) -> tuple[Tensor, ...]:
            dtype = torch.float32 if array.dtype.kind == "f" else None
            tensor = torch.as_tensor(array, dtype=dtype, device=self.recipe.device)
            return tensor.split_with_sizes(sizes)

        fields = [split(field) for field in draws]
        features, region = self.resident or self._attackable(draws.rows)
        positions = fields[0] if self.resident else split(np.arange(len(draws.rows)))
        positives = split(self.positives(draws.rows)) if self.positives else None
        for i, rows in enumerate(positions):
            yield Batch._make(
                [
                    *(field[i] for field in fields),
                    features.take(rows),
                    region.take(rows),
                    positives[i] if positives else None,
                ]
            )

    def _attackable(self, rows: np.ndarray) -> tuple[LocalNetwork, Region]:
        noise = None
        if self.recipe.noise:
            shape = len(rows), self.inputs.adversary.table.n_columns
            noise = self.recipe.noise * self.rng.standard_normal(shape, np.float32)
        # Whether a row is attacked depends on the class that it is drawn as.
        attacked = np.ones(len(rows), dtype=bool)
        return self.inputs.attackable(rows, attacked, self.recipe.device, noise)
