"""Try categories' levels themselves, since a gradient misjudges so long a move."""

import math
from dataclasses import replace
from itertools import combinations

import torch
from torch import Tensor

from ..._memory import slices
from ..._search.pgd import Best
from ..._search.problem import LONG_STEP, Problem
from ..._search.region import Switches
from ..._search.secants import finish, front_depth

_MAX_COMBINATIONS = 128
_N_SHORTLISTED = 32
_STEPS_PER_LEVEL = 2
_CELLS_PER_BATCH = 2**18


def tries_all(switches: Switches, count: int) -> bool:
    """Whether there are few enough ways to make `count` switches to try each."""
    limit = _N_SHORTLISTED if count == 1 else _MAX_COMBINATIONS
    return math.comb(len(switches.targets), count) <= limit


def try_switches(problem: Problem, delta: Tensor, count: int) -> Best:
    """Improve on `delta`, (n_rows, n_coordinates), with `count` switches.

    The numbers move anew for each choice of levels. Where there are too many
    combinations to try, one level is added to the switches that `delta` has.
    """
    switches = problem.region.switches
    assert switches is not None
    groups, levels = switches.target_groups.tolist(), switches.targets
    is_full = tries_all(switches, count)
    start = delta.masked_fill(switches.mask, 0) if is_full or count == 1 else delta
    # `choices` holds coordinates, and has shape (n_choices, n_rows, n_switches).
    if is_full:
        chosen = [
            positions
            for positions in combinations(range(len(levels)), count)
            if len({groups[position] for position in positions}) == count
        ]
        index = torch.tensor(chosen, dtype=torch.int64).view(len(chosen), count)
        choices = levels[index][:, None].expand(-1, len(problem), -1)
    else:
        choices = _shortlist(problem, switches, start).T[..., None]
    best = Best.none(delta)
    for run, copies in problem.stacked(len(choices)):
        position = start.repeat(len(choices[run]), 1)
        position = switches.force_levels(position, choices[run].flatten(0, 1))
        found = copies.slide(position, _STEPS_PER_LEVEL, LONG_STEP)
        best.offer_stacked(found.delta, found.value)
    return best


def _shortlist(problem: Problem, switches: Switches, delta: Tensor) -> Tensor:
    """Return the coordinates of each row's most promising levels, (n_rows, n_kept).

    A level shifts the first hidden layer by a fixed vector. Scoring every level from
    there on costs the same per level, however many coordinates there are.
    """
    network, depth = problem.network, front_depth(problem.network)
    front = replace(network, layers=network.layers[:depth])
    hidden = front(delta)
    n_rows, n_units = hidden.shape
    # Copy i of the first row yields the gradient of unit i.
    moves = delta[:1].repeat(n_units, 1).requires_grad_()
    copies = front.take(switches.own.new_zeros(n_units))
    shifts = torch.autograd.grad(copies(moves).trace(), moves)[0].T.to(hidden)

    # What each row's levels in `delta` contribute now: (n_groups, n_rows, n_units).
    most, held = delta[:, switches.coordinates].max(dim=2)
    held = switches.coordinates.T.gather(0, held.where(most > 0, switches.own))
    groups, levels, current = switches.target_groups, switches.targets, shifts[held.T]
    rows = torch.arange(n_rows, device=delta.device)
    values = []
    for run in slices(len(levels), n_rows * n_units, _CELLS_PER_BATCH):
        x = hidden + shifts[levels[run], None] - current[groups[run]]
        goal = problem.goal.take(rows.repeat(len(x)))
        values.append(goal(finish(network, depth, x.flatten(0, 1))).view(-1, n_rows))
    is_open = switches.can_switch[:, groups] & (held[:, groups] != levels)
    value = torch.cat(values).T.masked_fill(~is_open, -torch.inf)
    return levels[value.topk(min(_N_SHORTLISTED, len(levels))).indices]
