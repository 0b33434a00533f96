"""One search, run in this process or on a loopback Dask cluster that loses a worker."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any

import dask
import joblib
import numpy as np
from distributed import Client, LocalCluster, get_worker
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from skorch.callbacks import Callback

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    make_adversarial_scorer,
    make_gap_scorer,
)

N_WORKERS = 2
PATIENCE = 120  # seconds
Folds = list[tuple[np.ndarray, np.ndarray]]


@contextmanager
def local_cluster() -> Iterator[Client]:
    """Start worker processes that listen on loopback alone.

    Given a host, Dask does not look up its own address, which it would do by opening
    a socket towards a public one.
    """
    cluster = LocalCluster(
        n_workers=N_WORKERS,
        threads_per_worker=1,
        host="127.0.0.1",
        # The scheduler serves HTTP even without a dashboard, so say where.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    # A dead worker's replacement may need more than Dask's 15 seconds to import torch.
    patience = dask.config.set({"distributed.deploy.lost-worker-timeout": PATIENCE})
    with patience, cluster, Client(cluster) as client:
        yield client


@contextmanager
def on_workers(
    client: Client, X: np.ndarray, y: np.ndarray, folds: Folds
) -> Iterator[None]:
    """Send joblib's work to the cluster, such that it can spare any one worker."""
    # Left alone, joblib puts each array on one worker, and Dask drops spare copies.
    client.amm.stop()
    with joblib.parallel_config(backend="dask", scatter=[X, y, *chain(*folds)]):
        yield
    # A cluster that closes while it replaces a worker logs errors.
    client.wait_for_workers(N_WORKERS, timeout=PATIENCE)


class FitLog(Callback):
    """Number the fits that run on workers, and have one of them end its worker.

    The worker dies inside that fit, after the first epoch, so the search is certain
    to have unfinished work. Fits outside a worker are left alone.
    """

    def __init__(self, folder: Path, fatal_fit: int | None = None) -> None:
        self.folder = folder
        self.fatal_fit = fatal_fit

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if len(net.history) > 1:
            return
        try:
            address = get_worker().address
        except ValueError:
            return
        if self._sign(address) == self.fatal_fit:
            os._exit(1)  # as in a crash: no goodbye, and no data handed over

    def workers(self) -> list[str]:
        """Return the address of each fit's worker, in the order of the fits."""
        files = sorted(self.folder.glob("*.fit"), key=lambda file: int(file.stem))
        return [file.read_text() for file in files]

    def _sign(self, address: str) -> int:
        """Take the next number. Only one process can create each file."""
        for number in count():
            try:
                with (self.folder / f"{number}.fit").open("x") as file:
                    file.write(address)
            except FileExistsError:
                continue
            return number


def make_search(encoder: AdversarialContrastiveEncoder, folds: Folds) -> GridSearchCV:
    return GridSearchCV(
        Pipeline([("enc", encoder), ("clf", LogisticRegression())]),
        {"enc__l1_lambda": [0, 1e-3], "enc__epsilon": [0, 0.2]},
        scoring={
            "adv_auc": make_adversarial_scorer(epsilon=0.1),
            "neg_gap": make_gap_scorer(epsilon=0.1),
        },
        refit=False,
        cv=folds,
        error_score="raise",
    )


def fold_scores(search: GridSearchCV) -> np.ndarray:
    """Return each scorer's result on each fold, with a column per candidate."""
    results = search.cv_results_
    return np.array([results[key] for key in sorted(results) if key[:5] == "split"])
