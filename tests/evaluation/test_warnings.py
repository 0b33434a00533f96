"""Warnings are caught by thread."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from sklearn_acl._warnings import caught_warnings


def test_each_thread_catches_its_own_warnings_and_leaves_no_trace():
    barrier, before = (
        Barrier(2, timeout=30),
        (warnings.showwarning, warnings.filters[:]),
    )

    def catch(name):
        with caught_warnings() as caught:
            for _ in range(2):
                barrier.wait()
                warnings.warn(name, stacklevel=1)
            barrier.wait()
        return [str(warning) for warning in caught]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(catch, "ab")) == [["a", "a"], ["b", "b"]]
    assert (warnings.showwarning, warnings.filters) == before


def test_other_threads_keep_their_filters():
    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(record=True) as shown:
        warnings.filterwarnings("error", "raised")
        warnings.filterwarnings("always", "shown")
        with caught_warnings() as caught:
            pool.submit(warnings.warn, "shown").result()
            with pytest.raises(UserWarning, match="raised"):
                pool.submit(warnings.warn, "raised").result()
    assert not caught
    assert [str(warning.message) for warning in shown] == ["shown"]


def test_the_innermost_block_catches():
    with caught_warnings() as outer:
        with caught_warnings() as inner:
            warnings.warn("inner", stacklevel=1)
        warnings.warn("outer", stacklevel=1)
    assert list(map(str, inner + outer)) == ["inner", "outer"]
