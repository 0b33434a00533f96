"""An estimator's answers on attacked rows, which the scorers of one fold share."""

import hashlib
import pickle
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap
from types import FunctionType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._attacks import Attack
from .._models.base import Model
from .._models.read import read_model
from .._models.scores import Scores
from .._models.task import AttackTask
from .._warnings import caught_warnings

# What other scorers are likely to ask for. Each costs little beside an attack.
_USUAL_METHODS = ("predict", "predict_proba", "decision_function")
_AUC_SCORES = "worst_scores"


@dataclass
class _Findings:
    """What attacks on one task found. It holds outputs, but no rows and no model."""

    fingerprint: bytes = b""
    readers: set[str] = field(default_factory=set)
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    warned: list[Warning] = field(default_factory=list)


# Each estimator's latest findings at each turn, which are freed with it.
_LATEST: WeakKeyDictionary[Any, dict[int, _Findings]] = WeakKeyDictionary()


class Responses:
    """Attacks a task's rows when an answer is first needed.

    A search that the deadline cuts short raises `TimeoutError`, since one number
    cannot say that it is unfinished.

    Parameters
    ----------
    task : AttackTask
    attack : Attack or None
    reader : str or None
        Names the scorer that asks. Scorers of different names share what they find on
        the same estimator, rows and attacker. None shares nothing.
    turn : int
        The position of the task's budget among the scorer's.
    verbose : int
    """

    def __init__(
        self,
        task: AttackTask,
        attack: Attack | None,
        reader: str | None = None,
        turn: int = 0,
        verbose: int = 0,
    ) -> None:
        self.task, self._attack, self._verbose = task, attack, verbose
        self._is_shared = reader is not None
        self._found = _shared(task, attack, reader, turn) if reader else _Findings()
        _repeat(self._found.warned)

    @cached_property
    def model(self) -> Model:
        return read_model(self.task)

    def edits(
        self, index: int | None = None, labels_only: bool = False
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield each chunk's rows and δ, as `Model.perturbations` finds them."""
        attack = self._attack or self.model.default_attack()
        attack = replace(attack, verbose=self._verbose or attack.verbose)
        for rows, found in self.model.perturbations(attack, index, labels_only):
            if found.timed_out.any():
                n_open = (
                    found.timed_out.sum() + self.task.attacked[rows[-1] + 1 :].sum()
                )
                raise TimeoutError(
                    f"Time ran out with {n_open} of {len(self.task.labels)} rows open, "
                    "and an unfinished attack would flatter the model. Raise "
                    "time_limit, or pass fewer rows. robustness_report gives partial "
                    "figures."
                )
            yield rows, found.edit

    def outputs(self, names: list[str], index: int | None = None) -> list[np.ndarray]:
        """Call methods on the attacked rows, which are never all held at once."""
        model = self.model
        methods = [
            model.scores.for_auc
            if name == _AUC_SCORES
            else getattr(model.estimator, name)
            for name in names
        ]
        # A warning about an attack concerns every scorer that reads its result.
        with caught_warnings() as caught:
            answers = starmap(model.query, self.edits(index, names == ["predict"]))
            parts = [[each.call(method) for method in methods] for each in answers]
        self._found.warned += caught
        _repeat(caught)
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

    def output(self, method: str) -> np.ndarray:
        """Return a method's output on rows that were attacked to change `predict`."""
        estimator, found = self.task.estimator, self._found.outputs
        if method not in found:
            # Labels then get their own search, whichever scorer comes first.
            apart = {"predict"} if self.model.stops_at_boundary else set()
            names = {method}
            if self._is_shared and method not in apart:
                names |= {name for name in _USUAL_METHODS if hasattr(estimator, name)}
                if len(estimator.classes_) == 2 and self.model.scores.exist:
                    names.add(_AUC_SCORES)
                names -= apart
            found.update(zip(names, self.outputs(list(names)), strict=True))
        return found[method].copy()

    def worst_scores(self) -> np.ndarray:
        """See `Result.scores`."""
        n_classes, found = len(self.task.estimator.classes_), self._found.outputs
        if n_classes > 2 and _AUC_SCORES not in found:
            found[_AUC_SCORES] = np.column_stack(
                [
                    self.outputs([_AUC_SCORES], k)[0][:, k].copy()
                    for k in range(n_classes)
                ]
            )
        return self.output(_AUC_SCORES)


def _repeat(caught: list[Warning]) -> None:
    for text, category in {str(warning): type(warning) for warning in caught}.items():
        warnings.warn(text, category, stacklevel=2)


def _shared(
    task: AttackTask, attack: Attack | None, reader: str, turn: int
) -> _Findings:
    """Return what other scorers found on this very task, or else a fresh record."""
    try:
        fingerprint = _fingerprint(task, attack)
        latest = _LATEST.setdefault(task.estimator, {})
    except Exception:  # whatever cannot be pickled or hashed is attacked each time
        return _Findings()
    # A fold calls each scorer once, so one that returns starts another round.
    found = latest.get(turn)
    if found is None or found.fingerprint != fingerprint or reader in found.readers:
        found = latest[turn] = _Findings(fingerprint)
    found.readers.add(reader)
    return found


def _fingerprint(task: AttackTask, attack: Attack | None) -> bytes:
    """Digest the content of all that an attack depends on, so that any edit shows.

    The clean scores stand in for state that a pickle lacks, such as a global variable
    that a `FunctionTransformer` reads.
    """
    with caught_warnings():
        clean = task.call_on_clean(Scores(task.estimator).as_logits)
    attacker = task.adversary.epsilon, task.adversary.threat, attack
    digest = hashlib.sha256()
    pickler = _CodeByIdentity(SimpleNamespace(write=digest.update), protocol=5)
    pickler.dump((task.estimator, task.table.X, task.labels, attacker, clean))
    return digest.digest()


class _CodeByIdentity(pickle.Pickler):
    """Also accepts lambdas and local classes. Its output is never loaded."""

    def persistent_id(self, item: object) -> int | None:
        return id(item) if isinstance(item, type | FunctionType) else None
