"""Share an ℓ1 or ℓ2 budget between columns that each pass through a monotone map.

A map may be flat for a while and then steep, so a column pays off only from some
length of move on, which no local step can find. Instead:

1. Cut the budget, Σ |δ|ᵖ ≤ 1, into equal parts.
2. Tabulate what each number of parts, spent on a column, does to that column's map.
3. Weigh those changes by the gradient of the later layers, which makes them gains.
4. Choose each column's parts. That is a multiple-choice knapsack problem.
"""

from dataclasses import replace

import torch
from torch import Tensor

from .._memory import slices
from .local_network import LocalNetwork
from .network import Affine, Monotone
from .problem import Problem
from .region import Region
from .secants import finish, front_depth
from .weights import affine

_N_PARTS = 32
_MAX_COLUMNS = 24  # that share the budget
_CELLS_PER_BATCH = 2**22


def knapsack_starts(
    problem: Problem, delta: Tensor, generator: torch.Generator
) -> list[Tensor]:
    """Solve it for the gradients at `delta`, halfway there and at a random point.

    `delta` and each of the positions returned have shape (n_rows, n_coordinates).
    """
    if not (depth := _map_depth(problem.network)):
        return []
    others = delta / 2, problem.region.sample(generator)
    rows, starts = torch.arange(len(problem), device=delta.device), []
    width = max(delta.shape[1], problem.network.base.shape[1])
    for batch in slices(len(problem), 2 * _N_PARTS * width, _CELLS_PER_BATCH):
        solve = _Knapsack(problem.take(rows[batch]), depth).solve
        # The gradient at a solution says more than one from far away.
        twice = [solve(solve(point[batch])) for point in others]
        starts.append(torch.stack([solve(delta[batch]), *twice]))
    return list(torch.cat(starts, dim=1))


def _map_depth(network: LocalNetwork) -> int:
    """Count the layers up to the last of the column-wise maps that come first."""
    depth = 0
    for position, layer in enumerate(network.layers[: front_depth(network)]):
        if isinstance(layer, Monotone):
            depth = position + 1
        elif not isinstance(layer, Affine):
            break
    return depth


class _Knapsack:
    """The tables of some rows, whose maps are the first `depth` layers.

    Attributes
    ----------
    moves : Tensor of shape (2, n_parts + 1, n_rows, n_coordinates)
        How far each number of parts takes each coordinate down, and up.
    changes : Tensor of shape (2, n_parts + 1, n_rows, n_outputs)
        What those moves add to the maps' outputs.
    """

    def __init__(self, problem: Problem, depth: int) -> None:
        network, region = problem.network, problem.region
        self.problem, self.moves = problem, _moves(region)
        self.maps = replace(network, layers=network.layers[:depth])
        self.sources, self.has_one_source = _sources(self.maps, region)
        # An output with one source does not notice that all coordinates move at once.
        clean = self.maps(region.zeros())
        changes = [(self.maps(m) - clean).float() for m in self.moves.flatten(0, 1)]
        self.changes = torch.stack(changes).unflatten(0, (2, -1))

    def solve(self, point: Tensor) -> Tensor:
        """Return the best moves, (n_rows, n_coordinates), by a point's gradient."""
        outputs = self.maps(point).requires_grad_()
        logits = finish(self.problem.network, len(self.maps.layers), outputs)
        (gradient,) = torch.autograd.grad(self.problem.goal(logits).sum(), outputs)
        by_output = self.changes * (gradient * self.has_one_source).float()
        gains = by_output.new_zeros(self.moves.shape)
        gain_down, gain_up = gains.index_add_(3, self.sources, by_output)
        parts = _best_parts(gain_down.maximum(gain_up))[None]
        down, up = (moves.gather(0, parts) for moves in self.moves)
        return up.where((gain_up > gain_down).gather(0, parts), down)[0]


def _moves(region: Region) -> Tensor:
    shares = torch.linspace(0, 1, _N_PARTS + 1).to(region.low)[:, None, None]
    lengths = shares ** (1 / region.norm.order)
    if region.radius is not None:
        lengths = lengths * region.radius
    if region.grid is not None:
        whole = (lengths * region.grid + 1e-9).floor() / region.grid
        lengths = torch.where(region.grid > 0, whole, lengths)
    return torch.stack([(-lengths).maximum(region.low), lengths.minimum(region.high)])


def _sources(maps: LocalNetwork, region: Region) -> tuple[Tensor, Tensor]:
    """Return the coordinate that moves each output, and whether one alone does so."""
    slides = (region.high > region.low).any(dim=0).to(maps.base)
    # Count the coordinates that lead to each unit, and add up their positions.
    totals = torch.stack([slides, slides * torch.arange(len(slides)).to(slides)])
    later = [layer.weight for layer in maps.layers if isinstance(layer, Affine)]
    for weight in (maps.weight, *later):
        totals = affine(totals, weight.abs().sign().to(totals), totals.new_zeros(()))
    counts, positions = totals
    return positions.where(counts == 1, 0).long(), counts == 1


def _best_parts(gains: Tensor) -> Tensor:
    """Solve the knapsack by dynamic programming, over the most promising columns.

    `gains`, (n_parts + 1, n_rows, n_columns), is what a column yields for each number
    of parts. Return the parts that each column gets, (n_rows, n_columns).
    """
    _, n_rows, n_columns = gains.shape
    # Between the gain and the gain per part, either of which can earn a place.
    spent = torch.arange(1, _N_PARTS + 1).to(gains)[:, None, None]
    promise = (gains[1:] / spent.sqrt()).amax(dim=0)
    columns = promise.topk(min(_MAX_COLUMNS, n_columns)).indices
    shortlist = gains.gather(2, columns.expand(_N_PARTS + 1, -1, -1)).permute(2, 1, 0)

    # totals[row, b] is the most that the columns so far gain with b parts.
    totals, choices = torch.zeros_like(shortlist[0]), []
    for gain in shortlist.flip(2).contiguous():  # gain[row, i] is for n_parts - i parts
        padded = torch.nn.functional.pad(totals, (_N_PARTS, 0), value=-torch.inf)
        # rest[row, b, i] is the earlier columns' total with what that leaves of b.
        rest = padded.unfold(1, _N_PARTS + 1, 1)
        totals, i = (rest + gain[:, None]).max(dim=2)
        choices.append(_N_PARTS - i)

    # Walk back from the last column, with the whole budget.
    parts = columns.new_zeros(n_rows, n_columns)
    left = columns.new_full((n_rows, 1), _N_PARTS)
    for column, choice in zip(columns.T.flip(0), reversed(choices), strict=True):
        taken = choice.gather(1, left)
        parts.scatter_(1, column[:, None], taken)
        left = left - taken
    return parts
