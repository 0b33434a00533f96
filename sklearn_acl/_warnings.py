"""Catch one thread's warnings. `warnings.catch_warnings` catches every thread's."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

_caught: ContextVar[list[Warning] | None] = ContextVar("caught", default=None)


@contextmanager
def caught_warnings() -> Iterator[list[Warning]]:
    """Collect this thread's warnings in a list, in place of showing them.

    Every UserWarning is collected. The filters still decide on other kinds.
    """
    caught: list[Warning] = []
    token = _caught.set(caught)
    try:
        with _HOOK:
            yield caught
    finally:
        _caught.reset(token)


class _OnlyWhileCatching(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _caught.get() is not None and issubclass(category, UserWarning)


class _CaughtHere(Warning, metaclass=_OnlyWhileCatching):
    """A filter on this category matches only in a thread that is catching."""


class _Hook:
    """Changes the process's warning state from the first entry to the last exit."""

    def __init__(self) -> None:
        self._lock, self._n_users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_users:
                self._undo.enter_context(warnings.catch_warnings())
            self._n_users += 1
            # On each entry, as another thread's catch_warnings may have undone these.
            warnings.simplefilter("always", _CaughtHere)
            if not isinstance(warnings.showwarning, _Router):
                warnings.showwarning = _Router()

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self._undo.close()


class _Router:
    """Sends a warning to its thread's list or, without one, where it went before."""

    def __init__(self) -> None:
        self._show = warnings.showwarning

    def __call__(self, message: Any, *where: Any, **options: Any) -> None:
        if (caught := _caught.get()) is None:
            self._show(message, *where, **options)
        else:
            caught.append(message)


_HOOK = _Hook()
