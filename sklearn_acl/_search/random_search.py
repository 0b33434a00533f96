"""A search that only calls the model."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._attacks import GradientAttack, QueryAttack
from .._devices import CPU
from .._progress import Progress, out_of_time
from .goals import Goal, check_scores
from .pgd import Best
from .problem import Problem
from .region import Region, Switches

# From positions of rows, which may repeat, and a δ for each, to the class scores.
Logits = Callable[[Tensor, Tensor], Tensor]

# A call to a model has a fixed cost, so few rows send several candidates each.
_ROWS_PER_CALL = 1024
_CELLS_PER_CALL = 2**19
_MIN_ROUNDS = 50
_MAX_CROSSOVERS = 60
_QUERIES_PER_STEP = 40  # of a gradient attack that ends in a random search
_SWEEP_SHARE = 0.4  # of the queries, at most, goes to edits of one column


def random_search(
    logits: Logits,
    region: Region,
    goal: Goal,
    attack: QueryAttack,
    progress: Progress,
    *given: Tensor | None,
) -> Tensor:
    """Return the best legal δ found, (n_rows, n_coordinates), from 0 or `given` δs."""
    starts = [start for start in given if start is not None]
    everyone = torch.arange(len(region.low), device=region.low.device)
    best = Best.none(region.zeros())
    for start in starts or [region.zeros()]:
        best.offer(start, check_scores(goal(logits(everyone, start))))
    result, value = best.delta, best.value
    rows = region.movable().nonzero().ravel()
    progress.advance(len(result) - len(rows))
    if len(rows):
        search = _RandomSearch(
            lambda positions, delta: logits(rows[positions], delta),
            region.take(rows),
            goal.take(rows),
            Best(result[rows], value[rows]),
            attack,
            progress,
        )
        if region.norm.order < math.inf and not starts:
            search.sweep_columns()
        if region.switches is not None and not starts:
            search.sweep_levels(region.switches)
        if len(starts) > 1:
            search.cross([start[rows] for start in starts])
        search.climb()
        result[rows] = search.best.delta
    return result


def finish_by_queries(
    problem: Problem,
    delta: Tensor,
    attack: GradientAttack,
    head: Callable[[Tensor], Tensor] = lambda logits: logits,
) -> Tensor:
    """Go on from a gradient attack's δ, scoring the network's outputs by `head`."""
    return random_search(
        lambda rows, moves: head(problem.network.take(rows)(moves)),
        problem.region,
        problem.goal,
        QueryAttack(
            n_queries=_QUERIES_PER_STEP * attack.n_steps,
            random_state=attack.random_state,
        ),
        Progress(),
        delta,
    )


class _RandomSearch:
    """Spends the queries of rows that can all move.

    Candidates come in stacks of shape (n_candidates, n_rows, n_coordinates).
    """

    def __init__(
        self,
        logits: Logits,
        region: Region,
        goal: Goal,
        best: Best,
        attack: QueryAttack,
        progress: Progress,
    ) -> None:
        self.logits, self.region, self.goal, self.best = logits, region, goal, best
        self.n_queries = self.n_left = attack.n_queries
        self._progress = progress
        self._generator = torch.Generator().manual_seed(int(attack.random_state))
        n_rows, width = best.delta.shape
        most = min(_ROWS_PER_CALL, _CELLS_PER_CALL // width) // n_rows
        self._stack_size = max(min(most, attack.n_queries // _MIN_ROUNDS), 1)
        self._rows = torch.arange(n_rows, device=best.delta.device).repeat(
            self._stack_size
        )
        self._copies = region.take(self._rows)
        self._shares_budget = region.norm.order < math.inf
        self._slides = region.high > region.low

    def sweep_columns(self) -> None:
        """Take each column alone to its ends, then combine the edits that helped."""
        region, clean = self.region, self.best.value.clone()
        ends = torch.cat([region.low, region.high], dim=1)
        n_edits = int((ends != 0).sum(dim=1).max())
        n_edits = min(n_edits, int(_SWEEP_SHARE * self.n_queries))
        if not n_edits:
            return
        order = self._uniform(*ends.shape).masked_fill(ends == 0, -1).topk(n_edits)
        slopes = torch.zeros_like(ends)
        for edits in order.indices.split(self._stack_size, dim=1):
            if out_of_time():
                return
            moves, columns = ends.gather(1, edits), edits % region.low.shape[1]
            positions = region.zeros().repeat(edits.shape[1], 1, 1)
            positions.scatter_(2, columns.T[..., None], moves.T[..., None])
            gains = (self._query(positions)[1] - clean).T.clamp_min(0)
            slopes.scatter_(1, edits, torch.where(moves != 0, gains / moves, 0))
        down, up = slopes.nan_to_num().chunk(2, dim=1)
        slopes = torch.where(up > -down, up, down)
        ranks = slopes.abs().argsort(dim=1, descending=True).argsort(dim=1)
        for power in range(1, min(n_edits.bit_length() + 1, self.n_left)):
            self._query(region.maximize(slopes * (ranks < 2**power))[None])

    def sweep_levels(self, switches: Switches) -> None:
        """Try each level in turn, if there are few: random draws could miss one."""
        if not 0 < len(switches.targets) <= _SWEEP_SHARE * self.n_left:
            return
        for levels in switches.targets.split(self._stack_size):
            if out_of_time():
                return
            positions = self.best.delta.repeat(len(levels), 1)
            forced = levels.repeat_interleave(len(self.best.delta))[:, None]
            positions = switches.force_levels(positions, forced)
            self._query(positions.view(len(levels), *self.best.delta.shape))

    def cross(self, starts: list[Tensor]) -> None:
        """Give the best δ some moves of each start in turn, or a blend of the two."""
        for turn in range(min(_MAX_CROSSOVERS, self.n_left)):
            if out_of_time():
                return
            other = starts[turn % len(starts)]
            blend = self.best.delta.lerp(other, 0.25 * (turn % 2))
            draws = torch.rand(
                other.shape, generator=self._generator, dtype=other.dtype
            )
            self._query(other.where(draws.to(other.device) < 0.3, blend)[None])

    def climb(self) -> None:
        """Mutate the best δ, and keep what the model does no better on."""
        merged = None
        while self.n_left and not out_of_time():
            delta, value = self.best.delta.clone(), self.best.value.clone()
            positions = self._mutate(delta, min(self._stack_size, self.n_left))
            if merged is not None:
                positions[0] = torch.where(merged[1], merged[0], positions[0])
            candidates, values = self._query(positions)
            if len(candidates) > 1:
                merged = _merge(delta, candidates, values - value)

    def _query(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return a stack of positions made legal, and their values."""
        count, n_rows, _ = positions.shape
        rows = self._rows[: count * n_rows]
        copies = self._copies if count == self._stack_size else self.region.take(rows)
        delta = copies.snap(copies.project(positions.flatten(0, 1)))
        values = check_scores(self.goal.take(rows)(self.logits(rows, delta)))
        self.best.offer_stacked(delta, values)
        self.n_left -= count
        self._progress.advance(len(rows) / self.n_queries)
        return delta.view_as(positions), values.view(count, n_rows)

    def _mutate(self, delta: Tensor, count: int) -> Tensor:
        """Redraw between one and all of a row's moves; fewer as queries are spent."""
        switches, positions = self.region.switches, delta.repeat(count, 1, 1)
        n_groups = 0 if switches is None else len(switches.coordinates)
        n_moves = self._slides.sum(dim=1, keepdim=True) + n_groups
        spent = 1 - self.n_left / self.n_queries
        share = n_moves ** (self._uniform(count, len(delta), 1) ** (1 + 5 * spent) - 1)
        if self._shares_budget:
            self._free_budget(positions)
        redrawn = (self._uniform(*positions.shape) < share) & self._slides
        cells = redrawn.nonzero(as_tuple=True)
        positions[cells] = self._redraw(positions[cells], cells[1:])
        if switches is not None:
            self._redraw_levels(switches, positions, share * n_groups)
        if (jumps := self.region.jumps) is not None:
            positions = jumps.redraw(positions, self._uniform(count, *jumps.low.shape))
        return positions

    def _redraw(self, moves: Tensor, cells: tuple[Tensor, ...]) -> Tensor:
        """Return new moves, (n_cells,), for the cells at some rows and columns."""
        low, high = self.region.low[cells], self.region.high[cells]
        side, kind, length = self._uniform(3, len(moves)).to(moves)
        ends = torch.where(side < 0.5, low, high)
        ends = torch.where(ends == moves, low + high - ends, ends)
        if not self._shares_budget:
            # The worst case of a tree can lie inside the range, so a fifth of draws do.
            return torch.where(kind < 0.8, ends, low.lerp(high, length))
        # A shared budget calls for short moves too, which leave the others in place.
        return torch.where(kind < 0.2, ends, moves.lerp(ends, length**2))

    def _free_budget(self, positions: Tensor) -> None:
        """In half of the candidates, undo or shorten one move, and stretch the rest."""
        shape = (*positions.shape[:2], 1)
        has_moved = (positions != 0) & self._slides
        column = (self._uniform(*positions.shape) * has_moved).argmax(2, keepdim=True)
        kept = (4 * self._uniform(*shape) - 1).clamp(0, 1)
        positions.scatter_(2, column, positions.gather(2, column) * kept)
        positions *= (2 * self._uniform(*shape)).clamp_min(1)

    def _redraw_levels(
        self, switches: Switches, positions: Tensor, share: Tensor
    ) -> None:
        """Ask for random levels; `share`, (n_candidates, n_rows, 1), is how many."""
        levels = switches.targets
        n_changes = min(switches.limit, len(switches.coordinates))
        flat, chance = positions.flatten(0, 1), (share / n_changes).clamp_max(0.5)
        # A row that redraws most of its moves gives up its switches too.
        forgets = self._uniform(*chance.shape) < share / len(switches.coordinates) - 0.5
        positions.masked_fill_(forgets & switches.mask, 0)
        for _ in range(n_changes):
            rows = (self._uniform(*chance.shape) < chance).ravel().nonzero().ravel()
            drawn = (self._uniform(len(rows), 1).double() * len(levels)).long()
            flat[rows] = switches.force_levels(flat[rows], levels[drawn])

    def _uniform(self, *shape: int) -> Tensor:
        draws = torch.rand(
            shape, generator=self._generator, dtype=torch.float32, device=CPU
        )
        return draws.to(self.best.delta.device)


def _merge(delta: Tensor, candidates: Tensor, gains: Tensor) -> tuple[Tensor, Tensor]:
    """Apply to `delta` the changes of all the candidates that gained.

    Return the result, and the mask, (n_rows, 1), of the rows where several did.
    """
    helped, merged = gains > 0, delta.clone()
    rows = torch.arange(len(delta), device=delta.device)
    for ranked in gains.argsort(dim=0)[-int(helped.sum(dim=0).max()) :]:
        candidate = candidates[ranked, rows]
        changed = (candidate != delta) & helped[ranked, rows, None]
        merged = torch.where(changed, candidate, merged)
    return merged, helped.sum(dim=0)[:, None] > 1
