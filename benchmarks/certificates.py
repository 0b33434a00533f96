"""Measure how tight and how costly `certify` is on the default Pipeline.

    OMP_NUM_THREADS=1 python -m benchmarks.certificates --data-dir DIR

It prints a Markdown table. Times are CPU seconds.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.datasets import STANDARD_SETS, Task, make_task
from benchmarks.robustness import fit_pipeline, print_table
from sklearn_acl import ThreatModel, adversarial_examples, certify


def timed(function: Callable[..., Any], model: Any, task: Task) -> tuple[Any, float]:
    """Call an attack or a certificate on the test rows."""
    attacker = {"epsilon": task.epsilon, "threat": ThreatModel(bounds=task.bounds)}
    start = time.process_time()
    result = function(model, task.X_test, task.y_test, **attacker)
    return result, time.process_time() - start


def measure(model: Any, task: Task) -> dict[str, str]:
    """Return one line of the table."""
    X_attacked, attack_seconds = timed(adversarial_examples, model, task)
    certificate, certify_seconds = timed(certify, model, task)
    survives = model.predict(X_attacked) == task.y_test
    if (certificate.certified & ~survives).any():
        raise AssertionError("The attack broke a certified row.")
    return {
        "ε": f"{task.epsilon:g}",
        "Rows": f"{len(survives):,}",
        "Attacked accuracy": f"{survives.mean():.3f}",
        "Certified accuracy": f"{certificate.accuracy:.3f}",
        "Share certified": f"{certificate.certified[survives].mean():.1%}",
        "Certified AUC": f"{certificate.auc:.3f}",
        "Attack (s)": f"{attack_seconds:.2f}",
        "Certify (s)": f"{certify_seconds:.2f}",
        "Cost in attacks": f"{certify_seconds / attack_seconds:.1f}",
    }


def main(argv: list[str] | None = None) -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data-dir", type=Path, help="holds <set>.npz files of the arrays X and y")
    add("--sets", nargs="+", default=STANDARD_SETS)
    add("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    lines = {}
    for name in args.sets:
        task = make_task(name, args.data_dir, seed=args.seed)
        lines[name] = measure(fit_pipeline(task, args.seed), task)
    print_table("Tightness and cost", "Data", pd.DataFrame(lines).T)


if __name__ == "__main__":
    main()
