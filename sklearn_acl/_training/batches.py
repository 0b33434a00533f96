"""Batches as tensors on the device, so that an update needs nothing else."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .._memory import slices
from .._search import LocalNetwork, Region
from .job import Job
from .positives import Positives
from .recipe import Recipe
from .sampling import Draws, Sampler

# A larger table is read a block of batches at a time. That costs each model of a batch
# anew, so up to four of them pool their allowances.
_RESIDENT_CELLS_PER_MODEL = 2**22
_CELLS_PER_BLOCK = 2**20


class Batch(NamedTuple):
    """The fields of `Draws`, and what the attack and the loss need of those rows.

    Those fields have shape (n_models, n_rows). To the attack, the models' rows are one
    table, with one model's after another's.
    """

    rows: Tensor
    classes: Tensor
    weights: Tensor
    attacked: Tensor
    carries: Tensor
    features: LocalNetwork  # from perturbations to standardised features
    region: Region
    rescale: Tensor | None  # (n_models, 1, n_features): to each model's own standard
    positives: Tensor | None  # (n_models, n_rows, n_features), for the pairwise losses

    def anchors(self, delta: Tensor) -> Tensor:
        """Return the moved rows' features, of shape (n_models, n_rows, n_features)."""
        features = self.features(delta).float().view(*self.rows.shape, -1)
        return features if self.rescale is None else features * self.rescale

    def take(self, rows: Tensor) -> "Batch":
        """Return some anchors of a single model."""
        fields = {name: getattr(self, name)[:, rows] for name in Draws._fields}
        return self._replace(
            **fields, features=self.features.take(rows), region=self.region.take(rows)
        )


class Batches:
    """Iterating over it draws one epoch for every model, in batches of even size.

    All face the attacker of the largest ε, and each gets its share of that budget,
    times a multiple that is drawn for each anchor.
    """

    def __init__(
        self,
        recipe: Recipe,
        jobs: Sequence[Job],
        samplers: Sequence[Sampler],
        positives: Sequence[Positives] = (),
    ) -> None:
        self.recipe, self.samplers, self.positives = recipe, samplers, positives
        epsilons = np.array([job.rows.adversary.epsilon or 1 for job in jobs])
        self.rows = rows = jobs[int(epsilons.argmax())].rows
        # (n_models, n_multiples)
        self.shares = np.outer(epsilons / epsilons.max(), recipe.budget_multiples)
        rescale = np.stack([rows.scale / job.rows.scale for job in jobs])
        self.rescale = self._tensor(rescale[:, None]) if (rescale != 1).any() else None
        self.rngs = [np.random.default_rng([job.seed, 1]) for job in jobs]
        n_rows, n_batches = rows.n_rows, recipe.n_batches(rows.n_rows)
        sizes = n_rows // n_batches + (np.arange(n_batches) < n_rows % n_batches)
        self.ends = np.cumsum([0, *sizes])
        width = max(rows.n_features, len(rows.adversary.unit))
        is_sparse = sparse.issparse(rows.adversary.table.cells)
        # Sparse rows are made dense, and views of rows are made, batch by batch.
        has_views = positives and recipe.positives not in ("labels", "neighbors")
        n_cells = 1 if is_sparse or has_views else _CELLS_PER_BLOCK
        self.blocks = slices(n_batches, len(jobs) * int(sizes[0]) * width, n_cells)
        # The table stays on the device, in one copy for each share.
        shares, copy = np.unique(self.shares, return_inverse=True)
        self.resident = None
        self.starts = rows.n_anchors * copy.reshape(self.shares.shape)
        allowance = _RESIDENT_CELLS_PER_MODEL * min(len(jobs), 4)
        is_small = len(shares) * rows.n_anchors * width <= allowance
        if is_small and not is_sparse and not recipe.noise:
            every_row = np.tile(np.arange(rows.n_anchors), (len(shares), 1))
            self.resident = self._attackable(every_row, shares[:, None])

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __iter__(self) -> Iterator[Batch]:
        draws = [sampler() for sampler in self.samplers]
        fields = [np.stack(field) for field in zip(*draws, strict=True)]
        n_multiples, n_draws = self.shares.shape[1], self.ends[-1]
        picks = np.stack([rng.integers(n_multiples, size=n_draws) for rng in self.rngs])
        for block in self.blocks:
            ends = self.ends[block.start : block.stop + 1]
            part = slice(ends[0], ends[-1])
            own = Draws(*(field[:, part] for field in fields))
            yield from self._split(own, picks[:, part], np.diff(ends).tolist())

    def _split(
        self, draws: Draws, picks: np.ndarray, sizes: list[int]
    ) -> Iterator[Batch]:
        """Move a block of draws to the device, and cut it into batches.

        `picks` says which of its model's `shares` each draw gets.
        """

        def split(array: np.ndarray) -> tuple[Tensor, ...]:
            return self._tensor(array).split_with_sizes(sizes, dim=1)

        fields, positives = [split(field) for field in draws], None
        if self.resident:
            features, region = self.resident
            positions = draws.rows + np.take_along_axis(self.starts, picks, axis=1)
        else:
            shares = np.take_along_axis(self.shares, picks, axis=1)
            features, region = self._attackable(draws.rows, shares)
            positions = np.arange(draws.rows.size).reshape(draws.rows.shape)
        if self.positives:
            pairs = zip(self.positives, draws.rows, strict=True)
            positives = split(np.stack([draw(rows) for draw, rows in pairs]))
        for i, rows in enumerate(map(torch.ravel, split(positions))):
            yield Batch._make(
                [
                    *(field[i] for field in fields),
                    features.take(rows),
                    region.take(rows),
                    self.rescale,
                    positives[i] if positives else None,
                ]
            )

    def _attackable(
        self, rows: np.ndarray, shares: np.ndarray
    ) -> tuple[LocalNetwork, Region]:
        """`shares` of the budget broadcast to `rows`, of shape (n_copies, n_rows)."""
        shares, noise = np.broadcast_to(shares, rows.shape).ravel(), None
        if self.recipe.noise:
            shape = rows.shape[1], self.rows.adversary.table.n_columns
            noise = np.vstack([r.standard_normal(shape, np.float32) for r in self.rngs])
            noise *= self.recipe.noise * shares[:, None]
        # Whether a row is attacked depends on the class that it is drawn as.
        attacked = np.ones(rows.size, dtype=bool)
        return self.rows.attackable(
            rows.ravel(),
            attacked,
            self.recipe.device,
            noise,
            shares if (shares != 1).any() else None,
        )

    def _tensor(self, array: np.ndarray) -> Tensor:
        dtype = torch.float32 if array.dtype.kind == "f" else None
        return torch.as_tensor(array, dtype=dtype, device=self.recipe.device)
