"""The attacks that score every model in the benchmarks.

They share no code with the package, so that a weakness in the package's own attack
cannot flatter the package. Each row counts at the worst of all the points tried.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from sklearn.metrics import log_loss, roc_auc_score
from torch import Tensor

from benchmarks.datasets import Task

PGD_STEPS = 40
N_TARGETS = 3
CORNER_TRIALS = 200
AUC_PGD_STEPS = 15
MAX_SWEEPS = 3

Model = Callable[[Tensor], Tensor]
# From row numbers and a point for each, to the true class's lead at those points.
Margins = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Verdict:
    """Accuracy without and with the attack; AUC and log loss on clean rows."""

    clean: float
    robust: float
    auc: float
    log_loss: float


def judge(model: Model, task: Task, seed: int = 0) -> Verdict:
    """Score a module from rows to logits on the test rows of a task."""
    X, y = torch.tensor(task.X_test), torch.tensor(task.y_test, dtype=torch.int64)
    with torch.no_grad():
        logits = model(X)
    if not logits.isfinite().all():
        raise ValueError("The model returned logits that are not finite.")
    correct = logits.argmax(dim=1) == y
    attack = _Attack(model, y, *box(X, task), correct, seed)
    attack.descend(start=X)
    n_targets = min(N_TARGETS, logits.shape[1] - 1)
    for targets in _wrong_logits(logits, y).topk(n_targets).indices.T:
        attack.descend(start=attack.random_points(), targets=targets)
    attack.search_corners()

    proba = logits.double().softmax(dim=1).numpy()
    return Verdict(
        clean=correct.double().mean().item(),
        robust=attack.standing.double().mean().item(),
        auc=_macro_auc(task.y_test, proba),
        log_loss=log_loss(task.y_test, proba, labels=np.arange(proba.shape[1])),
    )


def judge_auc(model: Model, task: Task, seed: int = 0) -> dict[str, float]:
    """Return the clean and the adversarial AUC of a model of two classes.

    The attacker lowers each positive row's score and raises each negative row's: by
    PGD if the model has gradients, then by moving each column in turn to its worse end.
    A model that is monotone in every movable column may give their `signs` instead.
    """
    X, signs = torch.tensor(task.X_test), torch.tensor(2 * task.y_test - 1)
    low, high = box(X, task)

    def margins(rows: Tensor, x: Tensor) -> Tensor:
        logits = model(x)
        if not logits.isfinite().all():
            raise ValueError("The model returned logits that are not finite.")
        return signs[rows] * (logits[:, 1] - logits[:, 0])

    rows = torch.arange(len(X))
    clean = margins(rows, X.clone().requires_grad_())
    points, worst = X.clone(), clean.detach().clone()
    if clean.requires_grad:
        slopes = _Slopes(margins, low, high, torch.Generator().manual_seed(seed))
        x = X
        for step in range(AUC_PGD_STEPS + 1):  # the extra pass scores the last point
            values, slope = slopes.at(rows, x)
            lower = values < worst
            points[lower], worst[lower] = x[lower], values[lower]
            x = _step(x, slope, low, high, step / AUC_PGD_STEPS)
    if hasattr(model, "signs"):
        helps = signs[:, None] * torch.tensor(model.signs) > 0
        worst = margins(rows, low.where(helps, high))
    else:
        _sweep_columns(margins, points, worst, low, high)
    return {
        "clean": roc_auc_score(task.y_test, signs * clean.detach()),
        "robust": roc_auc_score(task.y_test, signs * worst),
    }


def box(X: Tensor, task: Task) -> tuple[Tensor, Tensor]:
    """Return the lowest and the highest value that the attacker can give each cell."""
    budget = torch.from_numpy(task.budget)
    low, high = X - budget, X + budget
    if task.bounds is None:
        return low, high
    return low.clamp(*task.bounds), high.clamp(*task.bounds)


@torch.no_grad()
def _sweep_columns(
    margins: Margins, points: Tensor, worst: Tensor, low: Tensor, high: Tensor
) -> None:
    """Try both ends of each column in turn, and update `points` and `worst`."""
    active = torch.ones(len(points), dtype=torch.bool)
    columns = (low < high).any(dim=0).nonzero().flatten().tolist()
    for _ in range(MAX_SWEEPS):
        before = worst.clone()
        for column, end in product(columns, (low, high)):
            rows = (active & (points[:, column] != end[:, column])).nonzero().flatten()
            if len(rows) == 0:
                continue
            x = points[rows]
            x[:, column] = end[rows, column]
            values = margins(rows, x)
            lower = values < worst[rows]
            points[rows[lower]], worst[rows[lower]] = x[lower], values[lower]
        active = worst < before


def _step(
    x: Tensor, slope: Tensor, low: Tensor, high: Tensor, progress: float
) -> Tensor:
    # Long steps reach the box's corners, and short ones settle inside it.
    size = (high - low) * (1 + math.cos(math.pi * progress)) / 4
    return (x - size * slope.sign()).clamp(low, high)


class _Slopes:
    """Gradients of the margins that see past plateaus.

    A model that is flat in a column around the current point has no gradient there,
    though it may change elsewhere in the box. Such cells are probed at an end of their
    interval or inside it, and keep the last slope that any point has shown.
    """

    def __init__(
        self, margins: Margins, low: Tensor, high: Tensor, generator: torch.Generator
    ) -> None:
        self.margins, self.low, self.high = margins, low, high
        self.generator = generator
        self.last = torch.zeros_like(low)

    def at(self, rows: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the margins of these rows at `x`, and a slope for each cell."""
        low, high = self.low[rows], self.high[rows]
        values, slope = self._differentiate(rows, x)
        flat = (slope == 0) & (low < high)
        if flat.any():
            draws = torch.rand(x.shape, generator=self.generator, dtype=x.dtype)
            probe = low.lerp(high, (3 * draws - 1).clamp(0, 1))
            _, beyond = self._differentiate(rows, torch.where(flat, probe, x))
            beyond = torch.where(beyond == 0, self.last[rows], beyond)
            slope = torch.where(flat, beyond, slope)
        self.last[rows] = slope
        return values, slope

    def _differentiate(self, rows: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x.detach().requires_grad_()
        values = self.margins(rows, x)
        return values.detach(), torch.autograd.grad(values.sum(), x)[0]


class _Attack:
    """Searches the box around each row, and spends nothing on rows already fooled."""

    def __init__(
        self,
        model: Model,
        y: Tensor,
        low: Tensor,
        high: Tensor,
        standing: Tensor,
        seed: int,
    ) -> None:
        self.model, self.y, self.low, self.high = model, y, low, high
        self.standing = standing.clone()
        self.generator = torch.Generator().manual_seed(seed)

    def random_points(self) -> Tensor:
        """Draw one point from each row's box."""
        return self.low.lerp(self.high, self._uniform(*self.low.shape))

    def descend(self, start: Tensor, targets: Tensor | None = None) -> None:
        """Run PGD on the logit margin, towards ``targets`` or the nearest class."""

        def margins(rows: Tensor, x: Tensor) -> Tensor:
            return self._try(rows, x, None if targets is None else targets[rows])

        slopes = _Slopes(margins, self.low, self.high, self.generator)
        points = start.clone()
        for step in range(PGD_STEPS + 1):  # the extra pass scores the last point
            rows = self.standing.nonzero().flatten()
            if len(rows) == 0:
                return
            x, low, high = points[rows], self.low[rows], self.high[rows]
            _, slope = slopes.at(rows, x)
            points[rows] = _step(x, slope, low, high, step / PGD_STEPS)

    @torch.no_grad()
    def search_corners(self) -> None:
        """Hop between corners without gradients, in case those are misleading."""
        is_high = self._uniform(*self.low.shape) < 0.5
        best = torch.full((len(self.y),), math.inf, dtype=torch.float64)
        n_columns = self.low.shape[1]
        for trial in range(CORNER_TRIALS):
            rows = self.standing.nonzero().flatten()
            if len(rows) == 0:
                return
            n_flips = math.ceil(0.3 * n_columns * (1 - trial / CORNER_TRIALS) ** 2)
            columns = torch.randperm(n_columns, generator=self.generator)[:n_flips]
            corner = is_high[rows]
            corner[:, columns] = ~corner[:, columns]
            x = torch.where(corner, self.high[rows], self.low[rows])
            margins = self._try(rows, x).double()
            better = margins < best[rows]
            is_high[rows[better]], best[rows[better]] = corner[better], margins[better]

    def _try(self, rows: Tensor, x: Tensor, targets: Tensor | None = None) -> Tensor:
        """Strike out the rows that ``x`` fools, and return the true class's lead."""
        logits, y = self.model(x), self.y[rows]
        self.standing[rows] &= logits.argmax(dim=1) == y
        if targets is None:
            targets = _wrong_logits(logits.detach(), y).argmax(dim=1)
        pair = logits.gather(1, torch.stack([y, targets], dim=1))
        return pair[:, 0] - pair[:, 1]

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=self.low.dtype)


def _wrong_logits(logits: Tensor, y: Tensor) -> Tensor:
    return logits.scatter(1, y[:, None], -math.inf)


def _macro_auc(y: np.ndarray, proba: np.ndarray) -> float:
    """Average the one-vs-rest AUC over the classes that the test rows contain."""
    return float(np.mean([roc_auc_score(y == k, proba[:, k]) for k in np.unique(y)]))
