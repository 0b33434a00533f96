"""Searches on a Dask cluster, which these tests start on loopback."""

import runpy
from itertools import chain
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

pytest.importorskip("distributed")

import dask
import distributed
import psutil

from sklearn_acl import make_adversarial_scorer

from ..helpers import blobs, small_encoder
from .cluster import (
    N_WORKERS,
    FitLog,
    fold_scores,
    local_cluster,
    make_search,
    on_workers,
)

# Enough rows that joblib stores even the folds' indices on workers, as in real use.
X, y = blobs(n_rows=600, spread=1.5)
FOLDS = list(StratifiedKFold(2).split(X, y))
N_FITS = 4 * len(FOLDS)

# get_ip and get_ipv6 both open their socket in _get_ip.
WORKER_GUARD = """
from unittest import mock
import distributed.utils
distributed.utils._get_ip = mock.Mock(side_effect=AssertionError("address look-up"))
"""


@pytest.fixture(scope="module", autouse=True)
def forbid_address_lookup():
    """Raise in place of Dask's search for its own address, here and in workers."""
    refusal = AssertionError("address look-up")
    with (
        mock.patch("distributed.utils._get_ip", side_effect=refusal) as lookup,
        dask.config.set({"distributed.worker.preload": [WORKER_GUARD]}),
    ):
        yield
    lookup.assert_not_called()


@pytest.fixture(scope="module", autouse=True)
def import_once_for_all_workers():
    """Fork the workers from one server: importing torch is most of what each costs."""
    forkserver.set_forkserver_preload(
        [
            "distributed",
            "sklearn_acl._evaluation",
            "sklearn_acl._training",
            "torch._dynamo",
        ]
    )
    forkserver.ensure_running()
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        yield


@pytest.fixture(scope="module")
def client():
    with local_cluster() as client:
        # Dask names arrays by content. Unless they are held here, one test's garbage
        # could release them just as the next test sends them.
        held = client.scatter([X, y, *chain(*FOLDS)])
        yield client
        del held


@pytest.fixture(scope="module")
def serial_scores():
    return search_scores()


def search_scores(*callbacks):
    encoder = small_encoder(max_iter=2, callbacks=list(callbacks))
    return fold_scores(make_search(encoder, FOLDS).fit(X, y))


def cross_validated_scores(*callbacks):
    encoder = small_encoder(max_iter=2, callbacks=list(callbacks))
    return cross_val_score(
        make_pipeline(encoder, LogisticRegression()),
        X,
        y,
        scoring=make_adversarial_scorer(epsilon=0.1),
        cv=FOLDS,
        error_score="raise",
    )


def listening_hosts():
    """Of this process, which holds the scheduler and the nannies, and its workers."""
    here = psutil.Process()
    return {
        connection.laddr.ip
        for process in [here, *here.children(recursive=True)]
        if process.status() != psutil.STATUS_ZOMBIE
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }


def assert_keeps_to_loopback(client):
    assert listening_hosts() == {"127.0.0.1"}
    lookups = client.run(lambda: distributed.utils._get_ip.call_count)
    assert list(lookups.values()) == [0] * N_WORKERS


def test_the_example_runs_on_its_workers_and_keeps_to_loopback(capsys, monkeypatch):
    n_tasks = []

    class InspectedClient(distributed.Client):
        def __exit__(self, *error):
            try:
                assert_keeps_to_loopback(self)
                counts = self.run(lambda dask_worker: dask_worker.state.executed_count)
                n_tasks.extend(counts.values())
            finally:
                super().__exit__(*error)

    monkeypatch.setattr("dask.distributed.Client", InspectedClient)
    example = Path(__file__).parents[2] / "examples" / "cluster.py"
    runpy.run_path(str(example), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.95
    assert sum(n_tasks) > 0


def test_the_cluster_keeps_to_loopback(client):
    assert_keeps_to_loopback(client)


def test_a_search_gives_the_serial_scores(client, serial_scores, tmp_path):
    log = FitLog(tmp_path)
    with on_workers(client, X, y, FOLDS):
        scores = search_scores(log)
    # Equal scores would say little if the candidates all scored alike.
    assert np.ptp(serial_scores, axis=1).min() > 1e-6
    assert_allclose(scores, serial_scores, rtol=0, atol=1e-9)
    assert len(log.workers()) == N_FITS
    assert set(log.workers()) <= set(client.nthreads())


def test_cross_validation_gives_the_serial_scores(client, tmp_path):
    log = FitLog(tmp_path)
    with on_workers(client, X, y, FOLDS):
        scores = cross_validated_scores(log)
    assert_allclose(scores, cross_validated_scores(), rtol=0, atol=1e-9)
    assert len(log.workers()) == len(FOLDS)
    assert set(log.workers()) <= set(client.nthreads())


def test_a_search_outlives_a_worker_that_dies_in_a_fit(client, serial_scores, tmp_path):
    log = FitLog(tmp_path, fatal_fit=2)
    with on_workers(client, X, y, FOLDS):
        scores = search_scores(log)
    assert_allclose(scores, serial_scores, rtol=0, atol=1e-9)
    assert log.workers()[log.fatal_fit] not in client.nthreads()
    assert len(log.workers()) > N_FITS  # the lost fit ran again
    assert_keeps_to_loopback(client)  # and so does the worker's replacement


def test_a_fit_outside_a_worker_is_neither_logged_nor_ended(tmp_path):
    log = FitLog(tmp_path, fatal_fit=0)
    small_encoder(max_iter=1, callbacks=[log]).fit(X, y)
    assert log.workers() == []
