"""An estimator's answers on attacked rows, which the scorers of one fold share."""

import hashlib
import pickle
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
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


# Each estimator's latest findings, which are freed with it.
_LATEST: WeakKeyDictionary[Any, _Findings] = WeakKeyDictionary()


class Responses:
    """Attacks a task's rows when an answer is first needed.

    Parameters
    ----------
    task : AttackTask
    attack : Attack or None
    reader : str or None
        Names the scorer that asks. Scorers of different names share what they find on
        the same estimator, rows and attacker. None shares nothing.
    """

    def __init__(
        self, task: AttackTask, attack: Attack | None, reader: str | None = None
    ) -> None:
        self.task, self.attack = task, attack
        self._is_shared = reader is not None
        self._found = _Findings() if reader is None else _shared(task, attack, reader)
        _repeat(self._found.warned)

    @cached_property
    def model(self) -> Model:
        return read_model(self.task)

    def output(self, method: str) -> np.ndarray:
        """Return a method's output on rows that were attacked to change `predict`."""
        if method not in self._found.outputs:
            self._misclassify(method)
        return self._found.outputs[method].copy()

    def worst_scores(self) -> np.ndarray:
        """See `Model.worst_scores`."""
        outputs = self._found.outputs
        if len(self.task.estimator.classes_) > 2 and _AUC_SCORES not in outputs:
            with self._keeping_warnings():
                outputs[_AUC_SCORES] = self.model.worst_scores(self.attack)
        return self.output(_AUC_SCORES)

    def _misclassify(self, wanted: str) -> None:
        estimator, scores = self.task.estimator, self.model.scores
        names = [wanted]
        if self._is_shared:
            names += [name for name in _USUAL_METHODS if hasattr(estimator, name)]
            if len(estimator.classes_) == 2 and scores.exist:
                names.append(_AUC_SCORES)
        methods: dict[str, Callable[[Any], np.ndarray]] = {
            name: scores.for_auc if name == _AUC_SCORES else getattr(estimator, name)
            for name in names
        }
        with self._keeping_warnings():
            outputs = self.model.call_on_attacked(self.attack, *methods.values())
        self._found.outputs.update(zip(methods, outputs, strict=True))

    @contextmanager
    def _keeping_warnings(self) -> Iterator[None]:
        """A warning about an attack concerns every scorer that reads its result."""
        with caught_warnings() as caught:
            yield
        self._found.warned += caught
        _repeat(caught)


def _repeat(caught: list[Warning]) -> None:
    for text, category in {str(warning): type(warning) for warning in caught}.items():
        warnings.warn(text, category, stacklevel=2)


def _shared(task: AttackTask, attack: Attack | None, reader: str) -> _Findings:
    """Return what other scorers found on this very task, or else a fresh record."""
    try:
        fingerprint, found = _fingerprint(task, attack), _LATEST.get(task.estimator)
    except Exception:  # whatever cannot be pickled or hashed is attacked each time
        return _Findings()
    # A fold calls each scorer once, so one that returns starts another round.
    if found is None or found.fingerprint != fingerprint or reader in found.readers:
        found = _LATEST[task.estimator] = _Findings(fingerprint)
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
