"""The one progress bar, and the one deadline."""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_LAYOUT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class Progress:
    """Counts work done, on a bar if it has one."""

    def __init__(self, bar: tqdm | None = None) -> None:
        self._bar = bar

    def advance(self, amount: float = 1, note: str = "") -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            # Fractions can add up to slightly over the total, which tqdm warns of.
            self._bar.update(min(amount, self._bar.total - self._bar.n))


@contextmanager
def progress_bar(title: str, total: int, verbose: int) -> Iterator[Progress]:
    if not verbose:  # even a disabled tqdm starts a thread and takes a semaphore
        yield Progress()
        return
    with tqdm(desc=title, total=total, bar_format=_LAYOUT) as bar:
        yield Progress(bar)


def deadline(seconds: float | None) -> AbstractContextManager[None]:
    """Ask this thread's work to end within some time, or by any earlier deadline.

    Nothing is interrupted: each long loop tests `out_of_time`, and returns what it has.
    """
    end = math.inf if seconds is None else time.monotonic() + seconds
    return _ending_at(min(end, _deadline.get()))


def no_deadline() -> AbstractContextManager[None]:
    return _ending_at(math.inf)


@contextmanager
def _ending_at(end: float) -> Iterator[None]:
    token = _deadline.set(end)
    try:
        yield
    finally:
        _deadline.reset(token)


def time_left() -> float:
    """Return the seconds until the deadline; infinite without one."""
    return max(_deadline.get() - time.monotonic(), 0.0)


def out_of_time() -> bool:
    return not time_left()
