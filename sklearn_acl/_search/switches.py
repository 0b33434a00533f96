"""Category switches, as perturbations of one-hot coordinates."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .._threat import Limits, Plan
from .norms import rounding_error


@dataclass(frozen=True)
class Switches:
    """Categorical variables, each a group of one-hot coordinates.

    A switch is a perturbation of -1 on a row's own level and +1 on another.
    """

    coordinates: Tensor  # (n_groups, n_levels), padded with levels that none can enter
    own: Tensor  # (n_rows, n_groups): the position of each row's own level
    can_switch: Tensor  # (n_rows, n_groups)
    mask: Tensor  # (n_coordinates,): true on every coordinate of a group or a jump
    # The levels that can be entered, without the padding: coordinates, and groups.
    targets: Tensor
    target_groups: Tensor
    limit: int
    # (n_rows, n_groups): the part of ‖δ‖ᵖ ≤ 1 that a switch takes, if any does.
    prices: Tensor | None = None
    plans: tuple[Plan, ...] = ()

    @classmethod
    def around(cls, limits: Limits, like: Tensor) -> "Switches | None":
        """Return None if no level can be entered."""
        categories = limits.adversary.categories
        if not categories.can_enter.any():
            return None
        mask = np.isin(np.arange(categories.n_coordinates), categories.coordinates)
        mask[[gap.jump for gap in categories.gaps.values()]] = True
        arrays = (
            categories.coordinates,
            limits.own,
            limits.can_switch,
            mask,
            categories.coordinates[categories.can_enter],
            categories.can_enter.nonzero()[0],
        )
        prices = None
        if categories.plans:
            sizes = limits.switch_sizes.clip(max=2) ** limits.adversary.threat.norm
            prices = torch.as_tensor(sizes).to(like).expand(len(like), -1)
        tensors = (torch.as_tensor(array, device=like.device) for array in arrays)
        return cls(*tensors, categories.limit, prices, categories.plans)  # type: ignore[call-arg, arg-type]

    @property
    def own_coordinates(self) -> Tensor:
        """The coordinate of each row's own level, (n_rows, n_groups)."""
        return self.coordinates.T.gather(0, self.own)

    def choose(self, scores: Tensor) -> Tensor:
        """Return the legal switches that gain the most score, the best ones first."""
        own, offered = self.own_coordinates, scores[:, self.targets]
        groups = self.target_groups.expand_as(offered)
        best = offered.new_full(own.shape, -torch.inf)
        best = best.scatter_reduce(1, groups, offered, "amax")
        last = scores.shape[1] - 1
        winners = torch.where(offered == best.gather(1, groups), self.targets, last)
        level = torch.full_like(own, last).scatter_reduce(1, groups, winners, "amin")
        gain = torch.where(self.can_switch, best - scores.gather(1, own), 0)
        gain, top = gain.topk(min(self.limit, gain.shape[1]), dim=1)
        taken = (gain > 0).to(scores)
        if self.prices is not None:
            spent = (self.prices.gather(1, top) * taken).cumsum(dim=1)
            taken = taken * (spent <= 1 + rounding_error(spent))
        delta = torch.zeros_like(scores).scatter_add_(1, level.gather(1, top), taken)
        return delta.scatter_add_(1, own.gather(1, top), -taken)

    def spent(self, chosen: Tensor) -> Tensor:
        """Return the part of the budget that some switches take, (n_rows, 1)."""
        if self.prices is None:
            return torch.zeros_like(chosen[:, :1])
        made = chosen.gather(1, self.own_coordinates) < 0
        return (self.prices * made).sum(dim=1, keepdim=True)

    def within(self, plan: Plan) -> "Switches":
        """Allow only the switches of a plan."""
        groups = torch.as_tensor(plan.groups, device=self.own.device)
        return replace(self, can_switch=self.can_switch & groups, limit=plan.limit)

    def force_levels(self, position: Tensor, coordinates: Tensor) -> Tensor:
        """Make each row prefer the levels at some coordinates to any other switch."""
        return position.scatter(1, coordinates, 8.0)

    def movable(self) -> Tensor:
        """Return the mask of the rows that can make a switch."""
        return self.can_switch.any(dim=1)

    def hull(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Widen a box, (n_rows, n_coordinates) at each end, to hold every switch."""
        return (
            low.scatter_add(1, self.own_coordinates, -self.can_switch.to(low)),
            high.index_add(1, self.targets, self._open_targets().to(high)),
        )

    def take(self, rows: Tensor) -> "Switches":
        return replace(
            self,
            own=self.own[rows],
            can_switch=self.can_switch[rows],
            prices=None if self.prices is None else self.prices[rows],
        )

    def _open_targets(self) -> Tensor:
        is_other = self.own_coordinates[:, self.target_groups] != self.targets
        return self.can_switch[:, self.target_groups] & is_other
