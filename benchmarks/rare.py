"""Check that a class of 1% is ranked as well as logistic regression ranks it.

    python -m benchmarks.rare --data-dir DIR

Positives are dropped from the larger two-class tables until they are 1% of the training
rows, and weighted down to 1% of the test rows. The encoder trains at a small ε.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from benchmarks.datasets import Task, make_table_task
from benchmarks.robustness import fit_pipeline, print_table

TABLES = ["magic", "phoneme", "lending_club", "caravan", "telco_churn"]
ODDS, EPSILON, SEEDS = 1 / 99, 0.02, (0, 1, 2)


def thinned(task: Task, seed: int) -> Task:
    negatives, positives = (np.flatnonzero(task.y_train == label) for label in (0, 1))
    kept = np.random.default_rng(seed).permutation(positives)
    rows = np.sort(np.r_[negatives, kept[: round(ODDS * len(negatives))]])
    X, y = task.X_train[rows], task.y_train[rows]
    return replace(task, X_train=X, y_train=y, epsilon=EPSILON)


def measure(task: Task, seed: int) -> dict[str, float]:
    """Return each model's clean average precision."""
    y = task.y_test
    weights = np.where(y == 1, ODDS * np.sum(y == 0) / np.sum(y == 1), 1)
    plain = LogisticRegression(max_iter=1000).fit(task.X_train, task.y_train)
    models = {"Logistic regression": plain, "Ours": fit_pipeline(task, seed)}
    return {
        name: average_precision_score(
            y, model.decision_function(task.X_test), sample_weight=weights
        )
        for name, model in models.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    data_dir = parser.parse_args().data_dir
    means = {
        name: pd.DataFrame(
            measure(thinned(make_table_task(name, data_dir, seed=seed), seed), seed)
            for seed in SEEDS
        ).mean()
        for name in TABLES
    }
    table = pd.DataFrame(means).T.map("{:.3f}".format)
    print_table("Clean average precision with 1% positives", "Table", table)


if __name__ == "__main__":
    main()
