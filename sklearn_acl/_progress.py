"""The one progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

_LAYOUT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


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
