"""Time `evasion_cost` in attacks, and check its costs against attacks at fixed budgets.

    OMP_NUM_THREADS=1 python -m benchmarks.evasion --data-dir DIR

One attack is `adversarial_examples` on the same rows at `max_epsilon`.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from benchmarks.datasets import make_task
from benchmarks.robustness import print_table
from sklearn_acl import (
    AdversarialContrastiveEncoder,
    QueryAttack,
    ThreatModel,
    adversarial_examples,
    evasion_cost,
)

MODELS: dict[str, Callable[[float], Any]] = {
    "linear": lambda epsilon: LogisticRegression(max_iter=1_000),
    "encoder": lambda epsilon: make_pipeline(
        AdversarialContrastiveEncoder(epsilon=epsilon, random_state=0),
        LogisticRegression(),
    ),
    "boosted": lambda epsilon: HistGradientBoostingClassifier(
        max_iter=50, max_depth=4, random_state=0
    ),
    "queries": lambda epsilon: GaussianNB(),
}
# The largest budget under each norm, as a multiple of the data set's ℓ∞ budget.
MAX_EPSILONS = {"inf": 4, "2": 10, "1": 20}


def least_seconds(work: Callable[[], Any]) -> tuple[Any, float]:
    """Repeat quick work, whose first run pays for imports and cold caches."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return result, min(times)


def measure(model: Any, X: Any, y: Any, budget: float, **attacker: Any) -> dict:
    attack = partial(adversarial_examples, model, X, y, **attacker)
    _, one_attack = least_seconds(partial(attack, epsilon=budget))
    result, seconds = least_seconds(
        partial(evasion_cost, model, X, y, max_epsilon=budget, **attacker)
    )
    is_edited = np.isfinite(result.cost) & (result.cost > 0)
    cost, certified = result.cost[is_edited], result.certified[is_edited]
    median = np.median(cost)
    broken = model.predict(attack(epsilon=median)) != y
    return {
        "Seconds": f"{seconds:.2f}",
        "In attacks": f"{seconds / one_attack:.1f}",
        "Evaded at the median cost": f"{np.mean(result.cost <= median):.1%}",
        "By an attack with that budget": f"{broken.mean():.1%}",
        "Certified / cost": f"{np.mean(certified / cost):.2f}",
        "Columns edited": f"{(result.examples != X)[is_edited].sum(axis=1).mean():.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--set", default="spambase")
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument(
        "--norms", nargs="+", choices=MAX_EPSILONS, default=["inf", "1"]
    )
    args = parser.parse_args()
    task = make_task(args.set, args.data_dir)
    chosen = np.random.default_rng(0).permutation(len(task.y_test))[: args.rows]
    X, y = task.X_test[chosen].astype(np.float64), task.y_test[chosen]
    rows = {}
    for name in args.models:
        model = MODELS[name](task.epsilon)
        model.fit(task.X_train.astype(np.float64), task.y_train)
        for norm in args.norms:
            rows[f"{name}, ℓ{norm.replace('inf', '∞')}"] = measure(
                model,
                X,
                y,
                MAX_EPSILONS[norm] * task.epsilon,
                threat=ThreatModel(norm=float(norm)),
                attack=QueryAttack() if name == "queries" else None,
            )
    print_table(f"{args.set}, {len(y)} rows", "Model", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
