"""Time attacks beside those of an earlier release, on one thread.

    python -m benchmarks.attack_speed --release CHECKOUT

Each job runs in a fresh process, on made-up rows. Fitting is not timed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import sklearn_acl as acl

# A fitted model, the rows to attack, their labels, and the attack's options.
Job = tuple[Any, Any, np.ndarray, dict[str, Any]]


def numbers(n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n_rows)
    shift = rng.normal(size=n_columns) * 3 / np.sqrt(n_columns)
    return rng.normal(size=(n_rows, n_columns)) + np.outer(y, shift), y


def wide_frame() -> Job:
    X, y = numbers(2000, 500)
    frame = pd.DataFrame(X).add_prefix("column")
    model = LogisticRegression(C=0.01).fit(frame, y)
    return (
        model,
        frame[:50],
        y[:50],
        {"epsilon": 0.1, "attack": acl.QueryAttack(n_queries=200)},
    )


def many_levels() -> Job:
    X, y = numbers(12_000, 4)
    levels = [f"shop{number}" for number in range(6000)]
    frame = pd.DataFrame(X).add_prefix("column").assign(shop=2 * levels)
    front = make_column_transformer(
        (OneHotEncoder(), ["shop"]), remainder="passthrough"
    )
    model = make_pipeline(front, MLPClassifier((32,), max_iter=3, random_state=0))
    threat = acl.ThreatModel(categories={"shop": levels})
    return model.fit(frame, y), frame[:10], y[:10], {"epsilon": 0.1, "threat": threat}


def plain_network() -> Job:
    X, y = numbers(3000, 57)
    model = MLPClassifier((256, 128), max_iter=10, random_state=0).fit(X, y)
    return model, X, y, {"epsilon": 0.2}


def default_pipeline() -> Job:
    X, y = numbers(3000, 57)
    encoder = acl.AdversarialContrastiveEncoder(epsilon=0.2, random_state=0)
    return (
        make_pipeline(encoder, LogisticRegression()).fit(X, y),
        X,
        y,
        {"epsilon": 0.2},
    )


def under_norm(job: Callable[[], Job], norm: int, epsilon: float) -> Job:
    model, X, y, _ = job()
    options = {"epsilon": epsilon, "threat": acl.ThreatModel(norm=norm)}
    return model, X[:1500], y[:1500], options


JOBS = {
    "200 queries, 50 rows of a 500-column DataFrame": wide_frame,
    "Switching among 6,000 levels, 10 rows": many_levels,
    "ℓ∞, 3,000 rows, MLPClassifier": plain_network,
    "ℓ∞, 3,000 rows, each release's default Pipeline": default_pipeline,
    "ℓ2, 1,500 rows, MLPClassifier": partial(under_norm, plain_network, 2, 0.8),
    "ℓ1, 1,500 rows, MLPClassifier": partial(under_norm, plain_network, 1, 2),
}


def time_here(job: str) -> dict[str, float]:
    """Return the attack's seconds, and the AUC that it leaves."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model, X, y, options = JOBS[job]()
    warm_up = MLPClassifier((2,), solver="lbfgs", tol=1).fit(*numbers(9, 2))
    acl.adversarial_examples(warm_up, *numbers(9, 2), epsilon=0.1)  # pays for imports
    start = time.process_time()
    attacked = acl.adversarial_examples(model, X, y, **options)
    seconds = time.process_time() - start
    return {
        "seconds": seconds,
        "auc": roc_auc_score(y, model.predict_proba(attacked)[:, 1]),
    }


def time_in(checkout: Path, job: str) -> dict[str, float]:
    threads = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
    output = subprocess.check_output(
        [sys.executable, __file__, "--job", job],
        env=os.environ | threads | {"PYTHONPATH": str(checkout.resolve())},
    )
    return json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True).add_argument
    mode("--release", type=Path, help="a checkout of the release to compare with")
    mode("--job", choices=JOBS, help="time one job in this process")
    args = parser.parse_args()
    if args.job:
        print(json.dumps(time_here(args.job)))
        return
    print(
        "| Job | Release, seconds | Now | Times faster | Release, attacked AUC | Now |"
    )
    print("| --- " * 6 + "|")
    for job in JOBS:
        old, new = (
            time_in(path, job) for path in (args.release, Path(__file__).parents[1])
        )
        print(
            f"| {job} | {old['seconds']:.2f} | {new['seconds']:.2f} "
            f"| {old['seconds'] / new['seconds']:.1f} "
            f"| {old['auc']:.3f} | {new['auc']:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
