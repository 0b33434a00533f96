"""Run a search on a Dask cluster. It needs ``pip install "sklearn-acl[dask]"``."""

from itertools import chain

import joblib
from dask.distributed import Client, LocalCluster
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    ThreatModel,
    make_adversarial_scorer,
    make_gap_scorer,
)

X, y = load_breast_cancer(return_X_y=True)
folds = list(StratifiedKFold(3).split(X, y))
threat = ThreatModel(scale="std")
encoder = AdversarialContrastiveEncoder(threat=threat, max_iter=10, random_state=0)

search = GridSearchCV(
    Pipeline([("enc", encoder), ("clf", LogisticRegression())]),
    {"enc__epsilon": [0, 0.1, 0.2]},
    scoring={
        "adv_auc": make_adversarial_scorer(epsilon=0.1, threat=threat),
        "neg_gap": make_gap_scorer(epsilon=0.1, threat=threat),
    },
    refit="adv_auc",
    cv=folds,
    error_score="raise",
)

if __name__ == "__main__":  # each local worker imports this file
    # For many machines, drop this and give Client your scheduler's address.
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        # The scheduler serves HTTP even without a dashboard, so say where.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster) as client:
        # joblib sends each array to one worker, and it is lost if that worker dies.
        # So give every worker a copy, and stop Dask from dropping the spare ones.
        client.amm.stop()
        with joblib.parallel_config(backend="dask", scatter=[X, y, *chain(*folds)]):
            search.fit(X, y)
    print(search.best_params_)
    print(f"adversarial AUC: {search.best_score_:.3f}")
