"""Measure how time and memory grow with the rows, columns, classes and levels.

    OMP_NUM_THREADS=1 python -m benchmarks.scaling [--only WORD] [--shrink 20]

The default Pipeline is fitted on a made-up table, and then scored and certified on a
tenth as many new rows. Each table has a process to itself. Seconds are those of the
CPU. Megabytes are the process's peak during that step, imports and data included,
which only Linux reports.
"""

import argparse
import multiprocessing
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.robustness import print_table
from sklearn_acl import (
    AdversarialContrastiveEncoder,
    ThreatModel,
    certify,
    make_adversarial_scorer,
)

EPSILON = 0.1
CLUSTERS_PER_CLASS = 4
INFORMATIVE_COLUMNS = 50
MISSING_SHARE = 0.02


class Shape(NamedTuple):
    """With levels, it is a DataFrame with gaps, and every tenth column is strings."""

    rows: int = 10_000
    columns: int = 50
    classes: int = 2
    levels: int = 0


SHAPES = {
    "Array": Shape(),
    "Array, 100,000 rows": Shape(rows=100_000),
    "Array, 1,000,000 rows": Shape(rows=1_000_000),
    "Array, 500 columns": Shape(columns=500),
    "Array, 3 classes": Shape(classes=3),
    "Array, 30 classes": Shape(classes=30),
    "Frame": Shape(levels=10),
    "Frame, 100,000 rows": Shape(rows=100_000, levels=10),
    "Frame, 500 columns": Shape(columns=500, levels=10),
    "Frame, 100 levels": Shape(levels=100),
}


def draw(shape: Shape, n_rows: int, seed: int) -> tuple[Any, np.ndarray]:
    """Draw from overlapping Gaussian clusters. Any further columns are noise."""
    rng, n_clusters = np.random.default_rng(seed), CLUSTERS_PER_CLASS * shape.classes
    centres = np.random.default_rng(0).normal(0, 0.5, (n_clusters, shape.columns))
    centres[:, INFORMATIVE_COLUMNS:] = 0
    cluster = rng.permutation(n_rows) % n_clusters
    X = rng.standard_normal((n_rows, shape.columns), np.float32)
    X += centres.astype(np.float32)[cluster]
    if shape.levels:
        X = pd.DataFrame(X).add_prefix("column")
        names = [f"level{number}" for number in range(shape.levels)]
        for column in X.columns[::10]:
            X[column] = pd.qcut(X[column], shape.levels, labels=names).astype(str)
        X = X.mask(rng.random(X.shape) < MISSING_SHARE)
    return X, cluster % shape.classes


def cost(work: Callable[[], Any]) -> str:
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    start = time.process_time()
    work()
    seconds = time.process_time() - start
    kibibytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return f"{seconds:.2f} s, {int(kibibytes) * 1024 / 1e6:,.0f} MB"


def measure(shape: Shape) -> dict[str, str]:
    X, y = draw(shape, shape.rows, seed=1)
    X_new, y_new = draw(shape, shape.rows // 10, seed=2)
    # Numbers slide, and every string may switch.
    strings = X.columns[::10] if shape.levels else []
    threat = ThreatModel(
        categories={c: sorted(X[c].dropna().unique()) for c in strings}
    )
    attacker = {"epsilon": EPSILON, "threat": threat}
    encoder = AdversarialContrastiveEncoder(**attacker, random_state=0)
    model = make_pipeline(encoder, LogisticRegression())
    scorer = make_adversarial_scorer(**attacker)
    row = {
        "`fit`": cost(lambda: model.fit(X, y)),
        "Adversarial AUC": cost(lambda: scorer(model, X_new, y_new)),
        "`certify`": cost(lambda: certify(model, X_new, y_new, **attacker)),
    }
    one = X_new[:1]
    runs = timeit.repeat(lambda: model.predict(one), timer=time.process_time, number=10)
    return row | {
        "`predict`, one row": f"{100 * np.median(runs):.1f} ms",
        "Clean accuracy": f"{model.score(X_new, y_new):.3f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", help="a part of the tables' titles")
    parser.add_argument("--shrink", type=int, default=1, help="divides the rows")
    args = parser.parse_args()
    warm_up, table = Shape(rows=200, columns=10, levels=2), {}
    for title, shape in SHAPES.items():
        if args.only in title:
            spawn = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(1, spawn, measure, [warm_up]) as process:
                smaller = shape._replace(rows=shape.rows // args.shrink)
                table[title] = process.submit(measure, smaller).result()
    print_table("Time and peak memory", "Table", pd.DataFrame(table).T)


if __name__ == "__main__":
    main()
