"""Share an ℓ1 or ℓ2 budget between columns that each pass through a monotone map.

A map may be flat for a while and then steep, so a column pays off only from some
length of move on. With the later layers replaced by their gradient, the best lengths
solve a multiple-choice knapsack problem, which no local step can do.
"""

from dataclasses import replace

import torch
from torch import Tensor

from .._memory import slices
from .local_network import LocalNetwork
from .network import Affine, Monotone
from .problem import Problem
from .secants import finish, front_depth

_N_PARTS = 32  # into which the budget is cut
_MAX_COLUMNS = 24  # that share it
_CELLS_PER_BATCH = 2**22


def _map_depth(network: LocalNetwork) -> int:
    """Count the layers up to the last of the column-wise maps that come first."""
    depth = 0
    for position, layer in enumerate(network.layers[: front_depth(network)]):
        if isinstance(layer, Monotone):
            depth = position + 1
        elif not isinstance(layer, Affine):
            break
    return depth


def knapsack_starts(
    problem: Problem, delta: Tensor, generator: torch.Generator
) -> list[Tensor]:
    """Solve it for the gradients at `delta`, halfway there and at a random point.

    `delta` and each of the positions returned have shape (n_rows, n_coordinates).
    """
    if not _map_depth(problem.network):
        return []
    points = torch.stack([delta, delta / 2, problem.region.sample(generator)])
    rows = torch.arange(len(problem), device=delta.device)
    width = max(delta.shape[1], problem.network.base.shape[1])
    for batch in slices(len(problem), 2 * _N_PARTS * width, _CELLS_PER_BATCH):
        knapsack = _Knapsack(problem.take(rows[batch]))
        for position, point in enumerate(points[:, batch]):
            moves = knapsack.solve(point)
            # The gradient at the solution says more than one from far away.
            points[position, batch] = knapsack.solve(moves) if position else moves
    return list(points)


class _Knapsack:
    """What each length of move makes of each map's output, for some rows.

    Tables have shape (2, n_parts + 1, n_rows, width): down or up, by parts spent.
    """

    def __init__(self, problem: Problem) -> None:
        network, region = problem.network, problem.region
        self.problem = problem
        self.maps = replace(network, layers=network.layers[: _map_depth(network)])
        self.owners, self.is_owned = _owners(self.maps, region.high > region.low)
        shares = torch.linspace(0, 1, _N_PARTS + 1).to(region.low)[:, None, None]
        lengths = shares ** (1 / region.norm.order)
        if region.radius is not None:
            lengths = lengths * region.radius
        if region.grid is not None:
            whole = (lengths * region.grid + 1e-9).floor() / region.grid
            lengths = torch.where(region.grid > 0, whole, lengths)
        self.moves = torch.stack(
            [(-lengths).maximum(region.low), lengths.minimum(region.high)]
        )
        clean = self.maps(region.zeros())
        changes = [
            (self.maps(move) - clean).float() for move in self.moves.flatten(0, 1)
        ]
        self.changes = torch.stack(changes).unflatten(0, (2, -1))

    def solve(self, point: Tensor) -> Tensor:
        """Return the best moves, (n_rows, n_coordinates), by a point's gradient."""
        features = self.maps(point).requires_grad_()
        logits = finish(self.problem.network, len(self.maps.layers), features)
        (gradient,) = torch.autograd.grad(self.problem.goal(logits).sum(), features)
        gains = self.changes.new_zeros(self.moves.shape).index_add_(
            3, self.owners, self.changes * (gradient * self.is_owned).float()
        )
        goes_up = gains[1] > gains[0]
        parts = _best_parts(gains.amax(dim=0))[None]
        down, up = (moves.gather(0, parts)[0] for moves in self.moves)
        return torch.where(goes_up.gather(0, parts)[0], up, down)


def _owners(maps: LocalNetwork, slides: Tensor) -> tuple[Tensor, Tensor]:
    """Return the coordinate that moves each output, and whether one alone does so.

    Without the maps the layers are linear. An output of one coordinate then takes the
    probes 1, j and j² to a geometric sequence, whose ratio is that coordinate's j.
    """
    affine = [layer for layer in maps.layers if isinstance(layer, Affine)]
    linear = replace(maps, base=torch.zeros_like(maps.base[:1]), layers=affine)
    j = torch.arange(slides.shape[1]).to(maps.base)
    probes = torch.stack([0 * j, j**0, j, j**2]) * slides.any(dim=0)
    zero, *outputs = linear(probes)
    first, second, third = (output - zero for output in outputs)
    owners = (second / first).nan_to_num().round().clamp(0, len(j) - 1)
    is_owned = torch.isclose(third / first, owners**2, rtol=1e-6, atol=1e-6)
    return owners.long(), is_owned


def _best_parts(gains: Tensor) -> Tensor:
    """Solve the knapsack by dynamic programming over the most promising columns.

    `gains`, (n_parts + 1, n_rows, n_columns), is what a column yields for each number
    of parts. Return the parts that each column gets, (n_rows, n_columns).
    """
    size, n_rows, n_columns = gains.shape
    # Between the gain and the gain per part, either of which can earn a place.
    promise = (gains[1:] / torch.arange(1, size).to(gains).sqrt()[:, None, None]).amax(
        0
    )
    columns = promise.topk(min(_MAX_COLUMNS, n_columns)).indices
    gains = gains.gather(2, columns.expand(size, -1, -1)).permute(2, 1, 0)
    totals, choices = torch.zeros_like(gains[0]), []
    for gain in gains.flip(2).contiguous():
        # Window b holds the totals of b - n_parts to b parts.
        padded = torch.nn.functional.pad(totals, (size - 1, 0), value=-torch.inf)
        totals, choice = (padded.unfold(1, size, 1) + gain[:, None]).max(dim=2)
        choices.append(size - 1 - choice)
    parts = columns.new_zeros(n_rows, n_columns)
    left = columns.new_full((n_rows, 1), size - 1)
    for column, choice in zip(columns.T.flip(0), choices[::-1], strict=True):
        taken = choice.gather(1, left)
        parts.scatter_(1, column[:, None], taken)
        left = left - taken
    return parts
