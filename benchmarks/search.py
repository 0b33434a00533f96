"""See which λ and ε a search picks when the attacker is fixed, or time two searches.

python -m benchmarks.search --data-dir DIR
OMP_NUM_THREADS=1 python -m benchmarks.search --data-dir DIR --sets spambase --time
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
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
    """Time both searches in CPU seconds, with scoring and without the refit."""
    scorer = make_adversarial_scorer(epsilon=task.epsilon)
    X, y, scores = task.X_train, task.y_train, []
    scorer(pipeline().set_params(enc__max_iter=1).fit(X, y), X, y)  # lazy imports
    for kind in RobustGridSearchCV, GridSearchCV:
        options = {"cv": n_folds, "refit": False, "error_score": "raise"}
        start = time.process_time()
        results = (
            kind(pipeline(), TIMED_GRID, scoring=scorer, **options)
            .fit(X, y)
            .cv_results_
        )
        seconds, scoring = time.process_time() - start, results["mean_score_time"].sum()
        share = scoring / (scoring + results["mean_fit_time"].sum())
        print(f"{kind.__name__}: {seconds:.1f} s, of which {share:.0%} is scoring")
        scores.append(results["mean_test_score"])
    print(f"The mean scores differ by at most {np.ptp(scores, axis=0).max():.4f}")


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
