"""Fit the encoder without labels, and then a plain head on the frozen embedding.

    python -m benchmarks.unlabeled --data-dir DIR

The head gets all the labels, or 100 of them. Its rivals are the same head on the raw
columns, on 32 principal components and on the paper's loss without column maps, and a
linear layer trained on attacked rows.
"""

import argparse
from dataclasses import asdict, replace

import pandas as pd
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks import rivals
from benchmarks.datasets import STANDARD_SETS, UNLABELED, hide_labels, make_task
from benchmarks.judge import judge
from benchmarks.robustness import (
    LINEAR_UPDATES,
    default_encoder,
    in_float64,
    means_table,
    print_table,
)
from benchmarks.runner import one_seed_parser

N_COMPONENTS, N_LABELS = 32, 100


def measure(name: str, args: argparse.Namespace) -> list[dict[str, object]]:
    task, seed = make_task(name, args.data_dir, seed=args.seed), args.seed
    task = replace(
        task, X_test=task.X_test[: args.rows], y_test=task.y_test[: args.rows]
    )
    fronts = {
        "PCA": PCA(min(N_COMPONENTS, task.X_train.shape[1]), random_state=seed),
        "paper's loss": default_encoder(task, seed, column_maps=False),
        "ours": default_encoder(task, seed),
    }
    steps = {"raw": []} | {
        front: [FrozenEstimator(step.fit(task.X_train))]
        for front, step in fronts.items()
    }
    rows = []
    for labels, y in {
        "All": task.y_train,
        str(N_LABELS): hide_labels(task.y_train, N_LABELS, seed),
    }.items():
        labeled = task.X_train[y != UNLABELED], y[y != UNLABELED]
        linear = rivals.linear_madry(replace(task, y_train=y), seed, LINEAR_UPDATES)
        models = {"robust linear": linear}
        for front, first in steps.items():
            head = LogisticRegression(max_iter=1000)
            models[front] = in_float64(make_pipeline(*first, head).fit(*labeled))
        for model, logits in models.items():
            key = {"labels": labels, "set": name, "model": model}
            rows.append(key | asdict(judge(logits, task, seed)))
    return rows


def main() -> None:
    args = one_seed_parser(__doc__, STANDARD_SETS, n_rows=500).parse_args()
    runs = pd.DataFrame(row for name in args.sets for row in measure(name, args))
    for labels, own in runs.groupby("labels", sort=False):
        table = means_table(
            pd.concat([own, own.assign(set="Mean")]), ["clean", "robust"]
        )
        print_table(f"{labels} labels: clean / robust accuracy", "Data", table)


if __name__ == "__main__":
    main()
