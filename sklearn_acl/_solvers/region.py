"""The legal perturbations of a batch of rows."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .._devices import CPU
from .._threat import Adversary
from .norms import NORMS, LInf, Norm


@dataclass(frozen=True)
class Switches:
    """Categorical variables, each a group of one-hot coordinates.

    A switch is a perturbation of -1 on a row's own level and +1 on another.
    """

    coordinates: Tensor  # (n_groups, n_levels), padded with levels that are not allowed
    own: Tensor  # (n_rows, n_groups): the position of each row's own level
    allowed: Tensor  # (n_rows, n_groups, n_levels)
    mask: Tensor  # (n_coordinates,): true on every coordinate of a group
    limit: int

    def choose(self, scores: Tensor) -> Tensor:
        """Return the legal switches that gain the most score."""
        levels = scores[:, self.coordinates]
        gains = (levels - levels.gather(2, self.own[..., None])) * self.allowed
        gain, level = gains.max(dim=2)
        top = gain.topk(min(self.limit, gain.shape[1]), dim=1).indices
        taken = (torch.zeros_like(gain).scatter(1, top, 1.0) * (gain > 0)).to(scores)
        groups = torch.arange(len(self.coordinates), device=scores.device)
        delta = torch.zeros_like(scores)
        delta.scatter_add_(1, self.coordinates[groups, level], taken)
        return delta.scatter_add_(1, self.coordinates[groups, self.own], -taken)

    def force_levels(self, position: Tensor, coordinates: Tensor) -> Tensor:
        """Make each row prefer the levels at some coordinates to any other switch."""
        return position.scatter(1, coordinates, 8.0)

    def open_levels(self) -> list[tuple[int, int]]:
        """List each (group, level) that some row may switch to."""
        pairs = self.allowed.any(dim=0).nonzero().tolist()
        return [(group, level) for group, level in pairs]

    def take(self, rows: Tensor) -> "Switches":
        return replace(self, own=self.own[rows], allowed=self.allowed[rows])


@dataclass(frozen=True)
class Region:
    """A threat bound to rows. Perturbations count budgets, so the ball has radius 1.

    A search moves a *position*, which is continuous: integers may be fractional in
    it, and a category's coordinates hold a preference for each level. `snap` turns a
    position into the legal perturbation that it stands for.
    """

    norm: Norm
    low: Tensor  # (n_rows, n_coordinates); like `high`, 0 where nothing slides
    high: Tensor
    grid: Tensor | None = None  # whole numbers per budget; 0 for a continuous column
    switches: Switches | None = None

    @classmethod
    def around(
        cls,
        adversary: Adversary,
        coordinates: np.ndarray,
        attacked: np.ndarray,
        dtype: torch.dtype = torch.float64,
        device: torch.device = CPU,
    ) -> "Region":
        """Bind an adversary to rows, of which only those in `attacked` may move."""
        unit, cells = adversary.unit, coordinates[:, : adversary.table.n_columns]
        n_appended = coordinates.shape[1] - cells.shape[1]
        low, high = adversary.box(cells, attacked)

        def in_budgets(moves: np.ndarray) -> Tensor:
            padded = np.zeros((len(moves), len(unit)))
            padded[:, : cells.shape[1]] = moves / unit[: cells.shape[1]]
            tensor = torch.as_tensor(padded, dtype=dtype, device=device)
            return tensor.expand(len(cells), -1)

        grid = switches = None
        if adversary.integer.any():
            steps = np.pad(adversary.budget * adversary.integer, (0, n_appended))
            grid = torch.as_tensor(steps, dtype=dtype, device=device)
        if arrays := adversary.categories.switches(coordinates, attacked):
            groups, own, allowed, mask = (
                torch.as_tensor(array, device=device) for array in arrays
            )
            switches = Switches(groups, own, allowed, mask, adversary.categories.limit)
        norm = NORMS[adversary.threat.norm]
        return cls(norm, in_budgets(low), in_budgets(high), grid, switches)

    @property
    def is_box(self) -> bool:
        """Whether the coordinates that slide are independent of all the others."""
        return isinstance(self.norm, LInf)

    def zeros(self) -> Tensor:
        return torch.zeros_like(self.low)

    def movable(self) -> Tensor:
        """Return the mask of the rows that can move at all."""
        movable = (self.high > self.low).any(dim=1)
        if self.switches is None:
            return movable
        return movable | self.switches.allowed.flatten(1).any(dim=1)

    def take(self, rows: Tensor) -> "Region":
        switches = None if self.switches is None else self.switches.take(rows)
        return replace(
            self, low=self.low[rows], high=self.high[rows], switches=switches
        )

    def without_switches(self) -> "Region":
        return replace(self, switches=None)

    def sample(self, generator: torch.Generator) -> Tensor:
        """Draw a random position."""
        uniform = torch.rand(self.low.shape, generator=generator, dtype=self.low.dtype)
        uniform = uniform.to(self.low.device)
        position = self.project(torch.lerp(self.low, self.high, uniform))
        if self.switches is None:
            return position
        return torch.where(self.switches.mask, uniform, position)

    def project(self, position: Tensor) -> Tensor:
        """Return the nearest position inside the ball and the box."""
        projected = self.norm.project(position, self.low, self.high)
        if self.switches is None:
            return projected
        return torch.where(self.switches.mask, position, projected)

    def step(self, position: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """Ascend by `size` budgets, and project."""
        direction = self.norm.direction(gradient, position, self.low, self.high)
        stepped = self.norm.project(position + size * direction, self.low, self.high)
        if self.switches is None:
            return stepped
        # A long step takes the gradient's favourite levels; a short one hesitates.
        pull = gradient * self.switches.mask
        pull = pull / pull.abs().amax(dim=1, keepdim=True).clamp_min(1e-30)
        rate = torch.as_tensor(2 * size).to(position).clamp_max(1)
        return torch.where(self.switches.mask, position.lerp(pull, rate), stepped)

    def snap(self, position: Tensor) -> Tensor:
        """Return the legal perturbation that a position stands for."""
        delta = position
        if self.grid is not None:
            whole = (position * self.grid).round() / self.grid
            delta = torch.where(self.grid > 0, whole, position)
        if self.switches is None:
            return delta
        return torch.where(self.switches.mask, self.switches.choose(position), delta)

    def maximize(self, weights: Tensor) -> Tensor:
        """Return, per row, the legal perturbation with the largest `weights` · δ."""
        delta = self.norm.maximize(weights, self.low, self.high)
        if self.switches is None:
            return delta
        return delta + self.switches.choose(weights)

    def upper_bound(self, weights: Tensor) -> Tensor:
        """Return, per row, a value that `weights` · δ exceeds for no legal δ.

        It is differentiable in `weights`.
        """
        return (weights * self.maximize(weights.detach())).sum(dim=1)

    def hull(self) -> tuple[Tensor, Tensor]:
        """Return the ends of a box that holds every legal δ, switches included."""
        if (switches := self.switches) is None:
            return self.low, self.high
        levels = switches.coordinates
        groups = torch.arange(len(levels), device=levels.device)
        entered = switches.allowed.flatten(1).to(self.high)
        left = switches.allowed.any(dim=2).to(self.low)
        return (
            self.low.scatter_add(1, levels[groups, switches.own], -left),
            self.high.index_add(1, levels.flatten(), entered),
        )
