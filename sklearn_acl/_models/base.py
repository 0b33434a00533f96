"""The interface of every kind of model, and the loops over rows that they share."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import takewhile
from typing import NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from .._attacks import Attack, QueryAttack
from .._data.containers import take_rows
from .._devices import CPU, plain_autograd
from .._exceptions import UnsupportedError
from .._memory import slices
from .._progress import Progress, out_of_time, progress_bar, time_left
from .._search import ClassScore, Goal, Misclassify
from .._search.random_search import random_search
from .._translate import steps_of
from .._typing import TableLike
from .result import Result, is_own_class
from .rule import DecisionRule
from .scores import Answers, Scores
from .task import AttackTask, Chunk

# A bound cannot stop halfway, so before a deadline it gets fewer rows at once.
_UNITS_PER_BOUND, _UNITS_PER_TIMED_BOUND = 2**19, 2**15


class Model(ABC):
    """A fitted classifier, read for one task.

    A kind of model supplies `default_attack`, `search` and `bound`, each for one chunk
    of rows. Callers use `query`, `attack`, `perturbations` and `prove`. Whatever a
    search finds, the final predictions and scores are the estimator's own.

    Attributes
    ----------
    rule : DecisionRule
    scores : Scores
    has_closed_form : bool
        Whether the default attack finds the worst case in one step.
    is_relaxed : bool
        Whether `bound` stays short of the worst case even with time to spare.
    stops_at_boundary : bool
        Whether a search for labels alone is quicker, and leaves no worst scores.
    width : int
        How many numbers `bound` holds at once for each row.
    """

    has_closed_form = is_relaxed = stops_at_boundary = False
    width = 1

    def __init__(self, task: AttackTask) -> None:
        self.task, self.estimator = task, task.estimator
        self.rule, self.scores = DecisionRule(self.estimator), Scores(self.estimator)

    @abstractmethod
    def default_attack(self) -> Attack:
        """Return the attack that `attack=None` means."""

    def search(
        self, attack: Attack, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Result:
        """Return the legal `edit` that best serves the goal, and any proof.

        Any model can be queried. Subclasses add the attacks that read their weights.
        """
        if not isinstance(attack, QueryAttack):
            default = self.default_attack()
            raise UnsupportedError(
                f"{type(attack).__name__} cannot attack {self._name}.",
                f"Pass attack=None, which picks {type(default).__name__}.",
            )
        delta = random_search(self.logits(chunk), chunk.region, goal, attack, progress)
        return Result(delta.numpy())

    def check_provable(self) -> None:  # noqa: B027
        """Raise `UnsupportedError` if `bound` would prove nothing."""

    @abstractmethod
    def bound(self, chunk: Chunk) -> Result:
        """Return `certified` and, if it can, `bounds`, for rows that can all move."""

    def bind(self, task: AttackTask) -> Self:
        """Reuse this translation for a task derived from its own, as by `take`."""
        model = copy.copy(self)
        model.task = task
        vars(model).pop("clean", None)
        return model

    def query(self, rows: np.ndarray, delta: np.ndarray | Tensor) -> Answers:
        """Ask the estimator about some rows, which may repeat, each moved by its δ."""
        moves = delta.numpy() if isinstance(delta, Tensor) else delta
        X = self.task.adversary.apply(rows, moves)
        labels = self.task.labels[rows]
        return Answers(self.scores, labels, lambda f: np.asarray(f(take_rows(X))))

    @cached_property
    def clean(self) -> Answers:
        """The estimator's answers on all the rows, unmoved."""
        return Answers(self.scores, self.task.labels, self.task.call_on_clean)

    def logits(self, chunk: Chunk) -> Callable[[Tensor, Tensor], Tensor]:
        """Return the function from positions in a chunk, and their δ, to logits."""
        return lambda at, delta: self.query(chunk.rows[at.numpy()], delta).logits

    def goal(
        self, chunk: Chunk, index: int | None = None, labels_only: bool = False
    ) -> Goal:
        """Return the goal of changing `predict` or, given its index, a class's AUC."""
        # Unlabelled rows cannot move, so any class will do for them.
        labels = self.task.labels[chunk.rows].clip(min=0)
        on_device = torch.tensor(labels, device=chunk.region.low.device)
        if index is None:
            return Misclassify(
                on_device, labels_only=labels_only and self.stops_at_boundary
            )
        return ClassScore(on_device, index, self.scores.ranks_by_probability)

    def perturbations(
        self, attack: Attack | None, index: int | None = None, labels_only: bool = False
    ) -> Iterator[tuple[np.ndarray, Result]]:
        """Yield each chunk's row numbers, and what a search for a `goal` found."""
        attack, task = attack or self.default_attack(), self.task
        device, n_open, advice = self._device(attack), 0, ""
        with progress_bar("Attacking", len(task.labels), attack.verbose) as bar:
            for rows in task.chunk_rows():
                if out_of_time():
                    unmoved = np.zeros((len(rows), len(task.adversary.unit)))
                    yield rows, Result(unmoved, timed_out=task.attacked[rows])
                    continue
                with plain_autograd(device):
                    chunk = task.chunk(rows, device)
                    goal = self.goal(chunk, index, labels_only)
                    found = self.search(attack, chunk, goal, bar)
                found = found._replace(timed_out=task.attacked[rows] & out_of_time())
                if found.advice and index is None:
                    moves = chunk.region.movable().cpu().numpy() & ~found.timed_out
                    n_open += (found.is_open & moves).sum()
                    advice = found.advice
                yield rows, found
        self._warn_if_open(attack, n_open, advice)

    def adversarial_rows(self, attack: Attack | None) -> TableLike:
        """Return rows attacked to change `predict`, in the container of X."""
        parts = self.perturbations(attack)
        return self.task.assemble((rows, found.edit) for rows, found in parts)

    def attack(
        self, attack: Attack | None, *, labels: bool = True, scores: bool = True
    ) -> Result:
        """Attack every row's label, its scores, or both.

        With three classes or more, no one edit is the worst for every class's score,
        so each gets a search of its own.
        """
        n_classes = len(self.estimator.classes_)
        indices: list[int | None] = [None] if labels or n_classes == 2 else []
        indices += range(n_classes) if scores and n_classes > 2 else []
        total, has_proof = self._nothing_known(), False
        for index in indices:
            columns = slice(None) if index is None else slice(index, index + 1)
            has_scores = scores and (n_classes == 2 or index is not None)
            for rows, found in self.perturbations(attack, index, not scores):
                answers = self.query(rows, found.edit)
                total.timed_out[rows] |= found.timed_out
                if labels and index is None:
                    total.correct[rows] = answers.correct
                if has_scores:
                    total.scores[rows, columns] = answers.scores[:, columns]
                if found.certified is not None and index is None:
                    total.certified[rows], has_proof = found.certified, True
                if found.bounds is not None and has_scores:
                    total.bounds[rows, columns] = found.bounds
        total = total if scores else total._replace(scores=None, bounds=None)
        return total if has_proof else total._replace(certified=None, bounds=None)

    def worst_scores(self, attack: Attack | None) -> np.ndarray:
        """Return `Result.scores`, without a separate attack on the labels."""
        return self.attack(attack, labels=False).scores

    def prove(self, found: Result | None = None, verbose: int = 0) -> Result:
        """Prove what no edit can do, or raise `UnsupportedError`.

        `found` is what `attack` returned, which may hold the proof already.
        """
        self.check_provable()
        is_fixed = ~self.task.attacked
        if found is None or found.certified is None:
            found, is_fixed = self._bound_each_chunk(verbose)
        elif not out_of_time():
            is_fixed = ~np.hstack([c.region.movable() for c in self.task.chunks()])
        # Rows that cannot move keep the estimator's own answers, ties and all.
        certified, bounds = (found.certified | is_fixed) & self.clean.correct, None
        if found.bounds is not None:
            # A bound that overflowed on the way proves nothing.
            bounds = np.where(np.isnan(found.bounds), self._unbounded(), found.bounds)
            bounds[is_fixed] = self.clean.scores[is_fixed]
        correct = found.correct & self.clean.correct
        return found._replace(correct=correct, certified=certified, bounds=bounds)

    def refuse_certificate(
        self, reason: str, remedy: str = "Attack it instead."
    ) -> NoReturn:
        raise UnsupportedError(f"Cannot certify {self._name}: {reason}.", remedy)

    @property
    def _name(self) -> str:
        return type(steps_of(self.estimator)[-1]).__name__

    def _device(self, attack: Attack) -> torch.device:
        return CPU

    def _bound_each_chunk(self, verbose: int) -> tuple[Result, np.ndarray]:
        """Return the proof, and the mask of the rows that cannot move."""
        task, total = self.task, self._nothing_known()._replace(scores=None)
        is_fixed, advice = ~task.attacked, ""
        total.timed_out[:] = task.attacked
        n_units = _UNITS_PER_TIMED_BOUND if time_left() < np.inf else _UNITS_PER_BOUND
        with (
            progress_bar("Certifying", len(is_fixed), verbose) as bar,
            plain_autograd(),
        ):
            for chunk in takewhile(lambda _: not out_of_time(), task.chunks()):
                is_fixed[chunk.rows] = ~chunk.region.movable().numpy()
                moves = np.flatnonzero(~is_fixed[chunk.rows])
                bar.advance(len(chunk.rows) - len(moves))
                parts = slices(len(moves), self.width, n_units)
                for part in takewhile(lambda _: not out_of_time(), parts):
                    proven = self.bound(chunk.take(moves[part]))
                    rows, advice = chunk.rows[moves[part]], proven.advice
                    total.certified[rows] = proven.certified
                    total.timed_out[rows] = out_of_time()
                    if proven.correct is not None:
                        total.correct[rows] = proven.correct
                    if proven.bounds is None or total.bounds is None:
                        total = total._replace(bounds=None)
                    else:
                        total.bounds[rows] = proven.bounds
                    bar.advance(len(rows))
        n_open = (total.is_open & ~total.timed_out & ~is_fixed).sum()
        self._warn_if_open(self.default_attack(), n_open, advice)
        return total._replace(timed_out=total.timed_out & ~is_fixed), is_fixed

    def _nothing_known(self) -> Result:
        """Return a record to fill in, in which no row is broken and none is proven."""
        bounds, no = self._unbounded(), np.zeros(len(self.task.labels), dtype=bool)
        return Result(None, ~no, np.empty_like(bounds), no.copy(), bounds, no)

    def _unbounded(self) -> np.ndarray:
        n_classes, labels = len(self.estimator.classes_), self.task.labels
        shape = len(labels), n_classes if n_classes > 2 else 1
        low, high = (
            (0.0, 1.0) if self.scores.auc_reads_probability else (-np.inf, np.inf)
        )
        return np.where(is_own_class(labels, np.empty(shape)), low, high)

    def _warn_if_open(self, attack: Attack, n_open: int, advice: str) -> None:
        if n_open and advice:
            warnings.warn(
                f"{type(attack).__name__} left {n_open} of {len(self.task.labels)} "
                "rows open: it neither broke them nor proved them safe, so they count "
                f"as correct under attack but not as certified. {advice}",
                stacklevel=2,
            )
