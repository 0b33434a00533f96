"""The values and slopes of code that can only be called."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._data.containers import to_dense
from .._memory import slices
from .columns import Path
from .edits import Edits, Output, rebuild

_NEAR = 1 / 16  # of a cell's range
_MAX_LEVELS_TRIED = 32  # per column and gradient
_MAX_COLUMNS_TESTED = 128
_ROUNDING = 1e-5  # of a budget, as a move in float32 has it


class Differences:
    """Some outputs of the user's steps, as a function of the cells that can change.

    A gradient is zero wherever a step is flat, as between the edges of a bin, and so
    would hide from an attack what lies beyond. Each cell is therefore tried at both
    ends of its range, close by and at random, and its slope is that of the secant which
    climbs most steeply.

    Parameters
    ----------
    name : str
    path : callable
        Takes raw rows up to and through the step.
    edits : Edits
        Shows which columns matter to which outputs.
    columns : ndarray of int
        The raw columns that the step reads, and that can change.
    outputs : ndarray of int
        Positions in the step's output.
    """

    def __init__(
        self,
        name: str,
        path: Path,
        edits: Edits,
        columns: np.ndarray,
        outputs: np.ndarray,
    ) -> None:
        self.name, self.n_outputs = name, len(outputs)
        self._path, self._outputs = path, outputs
        self._adversary = adversary = edits.adversary
        self._rng = np.random.default_rng(0)
        appended = adversary.categories.appended
        self._numeric = np.setdiff1d(columns, list(appended)).astype(int)
        # For each column with levels: their cells, and their positions in an input.
        self._levels: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.coordinates = self._numeric
        for column in np.intersect1d(columns, list(appended)).astype(int).tolist():
            cells, block = appended[column]
            positions = 1 + len(self.coordinates) + np.arange(len(block))
            self._levels[column] = cells, positions
            self.coordinates = np.append(self.coordinates, block)
        # For each column to fill or blank: where present, missing and jump are.
        self._gaps: dict[int, np.ndarray] = {}
        for column, gap in adversary.categories.gaps.items():
            if column in columns:
                self._gaps[column] = 1 + len(self.coordinates) + np.arange(3)
                block = np.array([gap.present, gap.missing, gap.jump])
                self.coordinates = np.append(self.coordinates, block)
        self._is_whole = adversary.integer | adversary.categories.in_one_hot
        self._find_dependencies(edits)

    @property
    def n_tried_one_by_one(self) -> int:
        return len(self._searched) if self._owners is None else 0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Map a row's position and coordinates, (n_rows, 1 + n_inputs), to outputs."""
        return self._evaluate(*self._decode(x))

    def slopes(
        self, x: np.ndarray, weights: np.ndarray, room: np.ndarray | None
    ) -> np.ndarray:
        """Estimate the gradient of `weights` · outputs, for a search that ascends it.

        Parameters
        ----------
        x : ndarray of shape (n_rows, 1 + n_inputs)
        weights : ndarray of shape (n_rows, n_outputs)
        room : ndarray of shape (2, n_rows, n_inputs), or None
            How many units each coordinate may still fall and rise; by default, one.
        """
        rows, cells = self._decode(x)
        here, slopes = self._evaluate(rows, cells), np.zeros_like(x)
        trial = _Trial(self._evaluate, rows, cells, here, weights)
        if len(self._searched):
            columns = self._numeric[self._searched]
            moves = self._moves(cells[:, columns], room)
            if self._owners is None:
                gains = trial.one_by_one(columns, cells[:, columns] + moves)
            else:
                gains = trial.together(columns, cells[:, columns] + moves, self._owners)
            with np.errstate(all="ignore"):
                rates = np.where(moves != 0, gains / np.abs(moves), np.nan)
            best = np.where(np.isfinite(rates), rates, -np.inf).argmax(axis=0)[None]
            secants = np.take_along_axis(rates * np.sign(moves), best, axis=0)[0]
            slopes[:, 1 + self._searched] = secants
        for column in self._switched:
            levels, positions = self._levels[column]
            tried = self._rng.permutation(len(levels))[:_MAX_LEVELS_TRIED]
            targets = np.tile(levels[tried, None, None], (1, len(rows), 1))
            gains = trial.one_by_one(np.array([column]), targets)
            slopes[:, positions[tried]] = gains[..., 0].T
        for column, positions in self._gaps.items():
            slopes[:, positions] = self._gap_slopes(trial, column, x)
        return np.where(np.isfinite(slopes), slopes, 0)

    def _gap_slopes(self, trial: "_Trial", column: int, x: np.ndarray) -> np.ndarray:
        """Fit slopes to the gains of an empty cell, and of the ends of its values."""
        gap = self._adversary.categories.gaps[column]
        cell = x[:, 1 + self._numeric.searchsorted(column)]
        _, missing, jump = x[:, self._gaps[column]].T
        is_fill = ((missing > 0.5) == (jump == 0)) & ~np.isnan(gap.low)
        ends = np.where(is_fill, [[gap.low], [gap.high]], cell)
        targets = np.vstack([ends, np.full(len(x), gap.marker)])
        gains = trial.one_by_one(np.array([column]), targets[..., None])
        low, high, empty = gains[..., 0]
        slope = (high - low) / np.maximum(ends[1] - ends[0], np.finfo(float).tiny)
        return np.column_stack([low - slope * (ends[0] - cell), empty, slope])

    def _decode(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of some rows in the table, and their edited cells."""
        adversary, numeric = self._adversary, self._numeric
        rows = x[:, 0].round().astype(int)
        cells, moved = adversary.table.rows(rows), x[:, 1 : 1 + len(numeric)]
        moved = np.where(self._is_whole[numeric], moved.round(), moved)
        legal = moved.clip(*(bound[numeric] for bound in adversary.bounds))
        is_rounding = np.abs(legal - moved) <= _ROUNDING * adversary.unit[numeric]
        moved = np.where(is_rounding, legal, moved)
        before = cells[:, numeric]
        cells[:, numeric] = np.where(np.isfinite(before), moved, before)
        for column, positions in self._gaps.items():
            gap = adversary.categories.gaps[column]
            _, missing, jump = x[:, positions].T
            value = moved[:, numeric.searchsorted(column)] + jump
            value = value.round() if gap.is_whole else value
            cells[:, column] = np.where(missing > 0.5, gap.marker, value)
        for column, (levels, positions) in self._levels.items():
            cells[:, column] = levels[x[:, positions].argmax(axis=1)]
        return rows, cells

    def _evaluate(self, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.zeros((0, self.n_outputs))
        with np.errstate(all="ignore"):
            output = Output.read(self._path(rebuild(self._adversary, rows, cells)))
        return to_dense(output.cells[:, self._outputs])

    def _moves(self, cells: np.ndarray, room: np.ndarray | None) -> np.ndarray:
        """Return the moves to try, (n_moves, n_rows, n_searched), in input units."""
        columns = self._numeric[self._searched]
        unit = self._adversary.unit[columns]
        lower, upper = (bound[columns] for bound in self._adversary.bounds)
        if room is None:
            lower = np.where(self._adversary.categories.in_one_hot[columns], 0, lower)
            upper = np.where(self._adversary.categories.in_one_hot[columns], 1, upper)
            moves = np.stack([-unit, unit])[:, None]
        else:
            # The range of a derived ratio can be all but unbounded.
            limit = 16 * (unit + np.abs(cells))
            down, up = (room[..., self._searched] * unit).clip(-limit, limit)
            near = np.maximum(_NEAR * (up - down), self._is_whole[columns])
            far = down + (up - down) * self._rng.random(cells.shape)
            moves = np.stack([down, up, -near, near, far]).clip(down, up)
        with np.errstate(invalid="ignore"):  # an infinite cell does not move
            moves = moves.clip(np.fmin(lower - cells, 0), np.fmax(upper - cells, 0))
        moves = np.where(self._is_whole[columns], moves.round(), moves)
        is_there = np.isfinite(cells) & (
            cells != self._adversary.table.markers[columns]
        )
        is_move = is_there & (np.abs(moves) > _ROUNDING * unit)
        return np.where(is_move, moves, 0)

    def _find_dependencies(self, edits: Edits) -> None:
        """Find the columns that matter, and whether each output reads only one."""
        *others, inside = edits.versions
        rows, base = np.tile(edits.rows, 3), np.tile(inside, (3, 1))
        other, start = np.vstack(others), self._evaluate(rows, base)

        def affected(columns: np.ndarray | list[int]) -> np.ndarray:
            cells = base.copy()
            cells[:, columns] = other[:, columns]
            found = self._evaluate(rows, cells)
            return ~np.isclose(found, start, 1e-12, 0, equal_nan=True).all(axis=0)

        self._switched = [column for column in self._levels if affected([column]).any()]
        # Halve the columns by each bit of their position: an output that reads one of
        # them responds to one half each time, and so spells out that position.
        positions = np.arange(len(self._numeric))
        owners, responds = np.zeros(self.n_outputs, int), np.zeros(self.n_outputs, bool)
        for bit in range(len(positions).bit_length()):
            halves = (self._numeric[positions >> bit & 1 == side] for side in (0, 1))
            clear, set_ = map(affected, halves)
            if (clear & set_).any() or (bit and (responds != (clear | set_)).any()):
                self._owners = None
                if len(positions) <= _MAX_COLUMNS_TESTED:
                    matters = [affected([column]).any() for column in self._numeric]
                    positions = positions[matters]
                self._searched = positions
                return
            owners, responds = owners + (set_.astype(int) << bit), clear | set_
        self._searched = np.unique(owners[responds])
        self._owners = np.where(responds, self._searched.searchsorted(owners), -1)


class _Trial(NamedTuple):
    """How much other cells would add to `weights` · outputs, for a batch of rows."""

    evaluate: Callable[[np.ndarray, np.ndarray], np.ndarray]
    rows: np.ndarray
    cells: np.ndarray
    here: np.ndarray  # the outputs on those cells
    weights: np.ndarray

    def one_by_one(self, columns: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Try each target alone. Both it and the result are (n_moves, n_rows, k)."""
        gains, before = np.zeros(targets.shape), self.cells[:, columns]
        trials = np.argwhere(~np.isclose(targets, before, 0, 0, equal_nan=True))
        for part in slices(len(trials), self.cells.shape[1] + self.here.shape[1]):
            move, row, position = trials[part].T
            cells = self.cells[row]
            cells[np.arange(len(row)), columns[position]] = targets[move, row, position]
            gains[move, row, position] = self._gains(row, cells).sum(axis=1)
        return gains

    def together(
        self, columns: np.ndarray, targets: np.ndarray, owners: np.ndarray
    ) -> np.ndarray:
        """Move all columns at once; output j reads only `columns[owners[j]]`."""
        flat = targets.reshape(-1, len(columns))
        gains = np.zeros((1 + len(columns), len(flat)))  # the last is for owner -1
        for part in slices(len(flat), self.cells.shape[1] + self.here.shape[1]):
            row = np.arange(len(flat))[part] % len(self.rows)
            cells = self.cells[row]
            cells[:, columns] = flat[part]
            np.add.at(gains[:, part], owners, self._gains(row, cells).T)
        return gains[:-1].T.reshape(targets.shape)

    def _gains(self, row: np.ndarray, cells: np.ndarray) -> np.ndarray:
        there, here = self.evaluate(self.rows[row], cells), self.here[row]
        with np.errstate(all="ignore"):
            return np.where(np.isfinite(here), (there - here) * self.weights[row], 0)
