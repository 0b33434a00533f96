"""See which λ and ε a search picks when the attacker is fixed, or time two searches.

python -m benchmarks.search --data-dir DIR
OMP_NUM_THREADS=1 python -m benchmarks.search --data-dir DIR --sets spambase --time
"""

import argparse
import resource
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline

from benchmarks.datasets import Task, make_task
from benchmarks.robustness import print_table
from sklearn_acl import (
    AdversarialContrastiveEncoder,
    RobustGridSearchCV,
    make_adversarial_scorer,
    make_gap_scorer,
)

GRID = {"enc__l1_lambda": [0, 1e-3], "enc__epsilon": [0, 0.1, 0.2]}
TIMED_GRID = {
    "enc__l1_lambda": [0, 1e-4, 3e-4, 1e-3],
    "enc__epsilon": [0.05, 0.1, 0.15, 0.2],
}


def pipeline() -> Pipeline:
    encoder = AdversarialContrastiveEncoder(random_state=0)
    return Pipeline([("enc", encoder), ("clf", LogisticRegression())])


def compare(task: Task, n_folds: int) -> None:
    """Time both searches in CPU seconds, with scoring and without the refit.

    They take the folds in turns, so that a change in the machine's load hits both.
    """
    scorer = make_adversarial_scorer(epsilon=task.epsilon)
    X, y = task.X_train, task.y_train
    scorer(pipeline().set_params(enc__max_iter=1).fit(X, y), X, y)  # lazy imports
    searches = {
        "GridSearchCV": (GridSearchCV, 0),
        "RobustGridSearchCV": (RobustGridSearchCV, 0),
        "The same, with another seed": (RobustGridSearchCV, 1),
    }
    runs = []
    for split, name in product(StratifiedKFold(n_folds).split(X, y), searches):
        kind, seed = searches[name]
        model, start = (
            pipeline().set_params(enc__random_state=seed),
            time.process_time(),
        )
        options = {"cv": [split], "refit": False, "error_score": "raise"}
        results = (
            kind(model, TIMED_GRID, scoring=scorer, **options).fit(X, y).cv_results_
        )
        seconds, scoring = time.process_time() - start, results["mean_score_time"].sum()
        share = scoring / (scoring + results["mean_fit_time"].sum())
        runs.append([seconds, share * seconds, *results["mean_test_score"]])
    totals = np.reshape(runs, (n_folds, len(searches), -1)).sum(axis=0)
    differences = np.abs(totals[:, 2:] - totals[0, 2:]) / n_folds
    table = {
        "Seconds": totals[:, 0].round(1),
        "Of which scoring": totals[:, 1].round(1),
        "Median difference in AUC": np.median(differences, axis=1).round(4),
        "Largest": differences.max(axis=1).round(4),
    }
    print_table("A 4 × 4 grid", "Search", pd.DataFrame(table, index=list(searches)))
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # on Linux
    print(f"\nThe process peaked at {kibibytes * 1024 / 1e6:,.0f} MB.")


def search(task: Task) -> RobustGridSearchCV:
    return RobustGridSearchCV(
        pipeline(),
        GRID,
        scoring={
            "adv_auc": make_adversarial_scorer(epsilon=task.epsilon),
            "neg_gap": make_gap_scorer(epsilon=task.epsilon),
        },
        refit="adv_auc",
        cv=2,
        error_score="raise",
    ).fit(task.X_train, task.y_train)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--sets", nargs="+", default=["spambase", "phishing_url"])
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--folds", type=int, default=5, help="of the timed searches")
    args = parser.parse_args()
    for name in args.sets:
        task = make_task(name, args.data_dir)
        if args.time:
            compare(task, args.folds)
            continue
        fitted = search(task)
        results = fitted.cv_results_
        table = pd.DataFrame(
            {
                "Adversarial AUC": results["mean_test_adv_auc"],
                "Gap": -results["mean_test_neg_gap"],
            },
            index=[
                f"{p['enc__epsilon']}, {p['enc__l1_lambda']}" for p in results["params"]
            ],
        )
        print_table(name, "ε, λ", table.map("{:.3f}".format))
        held_out = fitted.score(task.X_test, task.y_test)
        print(
            f"\nChosen: {fitted.best_params_}; held-out adversarial AUC {held_out:.3f}"
        )


if __name__ == "__main__":
    main()
