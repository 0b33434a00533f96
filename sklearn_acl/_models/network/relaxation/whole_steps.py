"""Bounds on w · x / ‖x‖ when x takes a few whole steps, such as added words.

Each entry of x then has a short list of values. N = w · x and Q = ‖x‖ᵖ are both sums
over the entries, so a knapsack bounds N + λQ from below for any λ. That is a line under
N as a function of Q, and a few such lines bound N / ‖x‖.
"""

import torch
from torch import Tensor

from ...._search.local_network import LocalNetwork
from ...._search.region import Region
from ...._translate import MIN_NORM

_MAX_MOVES = 16
_N_INTERVALS = 48  # into which the range of ‖x‖ is cut


def can_list_steps(network: LocalNetwork, region: Region) -> bool:
    """Whether the moves are few and whole, and rounding cannot take one over a jump."""
    has_jumps = any(isinstance(getattr(f, "blur", 0), Tensor) for f in network.layers)
    is_plain = region.switches is region.related is region.held is None
    return is_plain and not has_jumps and 0 < (region.max_moves or 0) <= _MAX_MOVES


class WholeSteps:
    """Every value of the first `width` outputs, which each read their own column.

    Attributes
    ----------
    shortest, longest : Tensor of shape (n_rows,)
        Bounds on those outputs' ℓp length, for a `power` p of 1 or 2.
    """

    def __init__(
        self, network: LocalNetwork, region: Region, width: int, power: int
    ) -> None:
        assert region.grid is not None
        assert region.max_moves is not None
        low, high, self._power = region.low, region.high, power
        step = torch.where(region.grid > 0, 1 / region.grid, 0)
        counts = [
            sign * count
            for sign, end in ((1, high), (-1, low))
            if sign > 0 or end.any()
            for count in range(1, region.max_moves + 1)
        ]
        self._clean = clean = network(region.zeros())[:, :width]
        moved = torch.stack(
            [network((n * step).clamp(low, high))[:, :width] for n in counts], dim=1
        )
        # What each count adds, (n_rows, n_counts, width), and what it costs.
        self._changes = moved - clean[:, None]
        self._growth = moved.abs() ** power - clean[:, None].abs() ** power
        self._costs = low.new_tensor(counts).abs()[:, None]
        radius = 1 if region.radius is None else region.radius
        self._budget = (radius * region.grid * (high > low)).amax(dim=1).round()
        self._n_candidates = min(region.max_moves + 1, width)
        self._size = (clean.abs() ** power).sum(dim=1)
        least, most = (
            self._size + sign * self._least_sum(sign * self._growth, self._budget)
            for sign in (1, -1)
        )
        # The subtraction can leave a rounding error where the length is 0.
        least = (least - 1e-12 * self._size).clamp_min(0)
        self.shortest, self.longest = least ** (1 / power), most ** (1 / power)

    def lowest_ratio(self, rows: Tensor, weights: Tensor, n_lines: int) -> Tensor:
        """Bound `weights` · x / ‖x‖ from below, on rows that stay away from 0."""
        power, growth, size = self._power, self._growth[rows], self._size[rows]
        changes = self._changes[rows] * weights[:, None]
        product = (self._clean[rows] * weights).sum(dim=1)
        shortest, longest = (
            end[rows, None].clamp_min(MIN_NORM) for end in (self.shortest, self.longest)
        )
        shares = torch.linspace(0, 1, _N_INTERVALS + 1).to(shortest)
        edges = shortest * (longest / shortest) ** shares
        left, right = edges[:, :-1], edges[:, 1:]
        bounds, tilt = torch.full_like(left, -torch.inf), torch.zeros_like(product)
        for _ in range(n_lines):
            tilted = changes.addcmul(growth, tilt[:, None, None])
            least = product + tilt * size + self._least_sum(tilted, self._budget[rows])
            level, slope = least[:, None], tilt[:, None]
            # (level - slope sᵖ) / s is least at an end, or where its derivative is 0.
            turn = (-level.detach() / slope).nan_to_num().clamp_min(0).sqrt()
            lengths = torch.stack([left, right, turn.clamp(left, right)])
            ratios = (level - slope * lengths**power) / lengths
            bounds = bounds.maximum(ratios.amin(dim=0))
            # The next line is a tangent of N = ratio × ‖x‖, where the bound is weakest.
            ratio, weakest = bounds.detach().min(dim=1)
            length = ((left + right) / 2).gather(1, weakest[:, None])[:, 0]
            tilt = -ratio / (power * length ** (power - 1))
        return bounds.amin(dim=1)

    def _least_sum(self, terms: Tensor, budget: Tensor) -> Tensor:
        """Bound a sum of at most one term for each entry, within a budget of steps.

        `terms` has shape (n_queries, n_counts, width). At any price for a step, each
        entry has its own best count, and that gives a bound (Lagrangian relaxation).
        """
        rates = (terms.detach() / self._costs).amin(dim=1)
        rates, best = rates.topk(self._n_candidates, dim=1, largest=False)
        # At this price or more, no other entry is worth a step.
        floor = (-rates[:, -1:]).clamp_min(0) * (self._n_candidates < terms.shape[2])
        terms = terms.gather(2, best[:, None].expand(-1, terms.shape[1], -1))
        prices = -torch.cat([terms / self._costs, terms.diff(dim=1)], dim=1).flatten(1)
        prices = torch.cat([prices.detach().maximum(floor), floor], dim=1)
        priced = terms[:, None] + prices[..., None, None] * self._costs
        sums = priced.amin(dim=2).clamp_max(0).sum(dim=2)
        return (sums - prices * budget[:, None]).amax(dim=1)
