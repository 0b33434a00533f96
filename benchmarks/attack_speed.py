"""Time attacks on Spambase beside those of an earlier release, on one thread.

    python -m benchmarks.attack_speed --data-dir DIR --release CHECKOUT [--only WORD]

The earlier release fits each model, and both attack that same one. Each side runs in a
process of its own. Seconds are those of the CPU.
"""

import argparse
import pickle
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from benchmarks.datasets import make_task
from benchmarks.robustness import print_table
from benchmarks.speed import worker_for
from sklearn_acl import (
    AdversarialContrastiveEncoder,
    ThreatModel,
    make_adversarial_scorer,
    robustness_report,
)

N_TREE_ROWS = 300
# Each norm, with its ε for networks and for trees, in standard deviations.
NORMS = {"ℓ∞": (np.inf, 0.2, 0.05), "ℓ2": (2, 0.8, 0.1), "ℓ1": (1, 2.0, 0.2)}
NETWORKS = "MLPClassifier", "Default Pipeline"
JOBS = [
    *product(NETWORKS, NORMS, ["accuracy", "roc_auc"]),
    *product(["LightGBM"], NORMS, ["report"]),
]

Rows = tuple[np.ndarray, np.ndarray]


def prepare() -> None:
    threadpool_limits(1)
    warnings.simplefilter("ignore")


def fit(name: str, rows: Rows) -> bytes:
    """Return a pickle, so that each side opens the model with its own code."""
    encoder = AdversarialContrastiveEncoder(epsilon=0.2, random_state=0)
    models = {
        "MLPClassifier": MLPClassifier((256, 128), max_iter=10, random_state=0),
        "Default Pipeline": make_pipeline(encoder, LogisticRegression()),
        "LightGBM": LGBMClassifier(n_jobs=1, verbose=-1, random_state=0),
    }
    return pickle.dumps(models[name].fit(*rows))


def measure(saved: bytes, norm: str, metric: str, rows: Rows) -> tuple[float, str]:
    """Return the seconds, and the attacked figure. A report adds the certified one."""
    (X, y), (power, epsilon, tree_epsilon) = rows, NORMS[norm]
    model, threat = pickle.loads(saved), ThreatModel(norm=power)
    if metric == "report":
        work = partial(robustness_report, epsilons=[tree_epsilon], threat=threat)
        X, y = X[:N_TREE_ROWS], y[:N_TREE_ROWS]
    else:
        work = make_adversarial_scorer(metric, epsilon=epsilon, threat=threat)
    one_of_each = np.unique(y, return_index=True)[1]
    work(model, X[one_of_each], y[one_of_each])  # pays for imports
    start = time.process_time()
    result = work(model, X, y)
    seconds = time.process_time() - start
    if metric != "report":
        return seconds, f"{result:.4f}"
    auc = result.to_frame().set_index("metric").loc["roc_auc"]
    return seconds, f"{auc.attacked:.4f} / {auc.certified:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--release", type=Path, required=True, help="its checkout")
    parser.add_argument("--only", default="", help="a part of the jobs' titles")
    args = parser.parse_args()
    task = make_task("spambase", args.data_dir)
    test, models, table = (task.X_test, task.y_test), {}, {}
    here = Path(__file__).parents[1]
    with worker_for(args.release) as release, worker_for(here) as now:
        for side in (release, now):
            side.submit(prepare).result()
        for name, norm, metric in JOBS:
            if args.only not in (title := f"{name}, {norm}, {metric}"):
                continue
            if name not in models:
                train = task.X_train, task.y_train
                models[name] = release.submit(fit, name, train).result()
            (old, old_figure), (new, new_figure) = (
                side.submit(measure, models[name], norm, metric, test).result()
                for side in (release, now)
            )
            table[title] = {
                "Release, seconds": f"{old:.2f}",
                "Now, seconds": f"{new:.2f}",
                "Times as fast": f"{old / new:.1f}",
                "Release, figure": old_figure,
                "Now, figure": new_figure,
            }
    print_table("Attacks beside an earlier release", "Job", pd.DataFrame(table).T)


if __name__ == "__main__":
    main()
