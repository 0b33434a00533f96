"""Try to knock down the figures that the package's default attack reports.

    python -m benchmarks.attack --data-dir DIR

art       ART's APGD under ℓ∞, against the default Pipeline and an MLPClassifier.
searches  Every single-column edit, random pairs and long PGD, in each norm.
exact     An integer program, against networks of one small hidden layer.
heads     1,000 queries, and rows made against a logistic head, against other heads.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from benchmarks import searches
from benchmarks.datasets import STANDARD_SETS, Task, make_task
from benchmarks.robustness import fit_pipeline, print_table
from sklearn_acl import QueryAttack, ThreatModel, adversarial_examples, to_torch

NORMS = {"ℓ∞": np.inf, "ℓ2": 2, "ℓ1": 1}
# In multiples of the ε that the encoder is trained for, under ℓ∞.
BUDGETS = {np.inf: 1, 2: 4, 1: 10}
SEARCHES = {
    "Single columns": searches.single_columns,
    "Random pairs": searches.random_pairs,
    "Long PGD": searches.long_pgd,
}
N_ROWS = 500
N_EXACT_ROWS = 150
N_EXACT_UNITS = 12

Rows = Iterator[tuple[str, dict[str, str]]]  # of a table, each with its title


@cache
def victims(name: str, data_dir: Path | None) -> tuple[Task, dict[str, Any]]:
    task = make_task(name, data_dir)
    plain = fit_mlp(task, (256, 128), max_iter=10)
    return task, {"encoder": fit_pipeline(task, seed=0), "MLPClassifier": plain}


def fit_mlp(task: Task, sizes: tuple[int, ...], max_iter: int) -> MLPClassifier:
    model = MLPClassifier(sizes, max_iter=max_iter, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(task.X_train, task.y_train)


def first_rows(task: Task, count: int) -> Task:
    return replace(task, X_test=task.X_test[:count], y_test=task.y_test[:count])


def apgd(model: Any, task: Task) -> np.ndarray:
    """Run 100 steps from one start, on all rows at once: ART at its fastest."""
    from art.attacks.evasion import AutoProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier

    np.random.seed(0)  # noqa: NPY002  (ART draws from numpy's global generator)
    classifier = PyTorchClassifier(
        to_torch(model).float(),
        loss=torch.nn.CrossEntropyLoss(),
        input_shape=task.X_test.shape[1:],
        nb_classes=task.n_classes,
        clip_values=task.bounds,
        device_type="cpu",
    )
    attack = AutoProjectedGradientDescent(
        classifier,
        eps=task.epsilon,
        eps_step=2 * task.epsilon,
        max_iter=100,
        nb_random_init=1,
        batch_size=len(task.y_test),
        loss_type="cross_entropy",
        verbose=False,
    )
    return attack.generate(task.X_test, np.eye(task.n_classes)[task.y_test])


def ours(
    model: Any, task: Task, norm: float = np.inf, attack: Any = None
) -> np.ndarray:
    return adversarial_examples(
        model,
        task.X_test,
        task.y_test,
        epsilon=BUDGETS[norm] * task.epsilon,
        threat=ThreatModel(norm=norm, bounds=task.bounds),
        attack=attack,
    )


def as_target(model: Any, task: Task, norm: float) -> searches.Target:
    X, y = torch.tensor(task.X_test), torch.tensor(task.y_test)
    epsilon, (low, high) = (
        BUDGETS[norm] * task.epsilon,
        task.bounds or (-np.inf, np.inf),
    )
    box = (low - X).clamp_min(-epsilon), (high - X).clamp_max(epsilon)
    return searches.Target(to_torch(model).float(), X, y, norm, epsilon, *box)


def points_lost(survives: np.ndarray, survives_other: np.ndarray) -> str:
    return f"{100 * (survives & ~survives_other).mean():.2f}"


def compare(
    model: Any, task: Task, target: searches.Target, found: dict[str, np.ndarray]
) -> dict[str, str]:
    """Give our figures, and the points that other searches' margins take off them."""
    start = time.process_time()
    moves = torch.tensor(ours(model, task, target.norm)) - target.X
    seconds = time.process_time() - start
    margins = target.margins(moves).numpy()
    row = {"Our accuracy": f"{(margins > 0).mean():.3f}"}
    row |= {name: points_lost(margins > 0, other > 0) for name, other in found.items()}
    row |= {"Our AUC": "", "All, off the AUC": "", "Our seconds": f"{seconds:.1f}"}
    if task.n_classes == 2:
        signs, lowest = 2 * task.y_test - 1, np.min([margins, *found.values()], axis=0)
        auc, least = (roc_auc_score(task.y_test, signs * m) for m in (margins, lowest))
        row |= {
            "Our AUC": f"{auc:.3f}",
            "All, off the AUC": f"{100 * (auc - least):.2f}",
        }
    return row


def against_art(name: str, data_dir: Path | None) -> Rows:
    task, models = victims(name, data_dir)
    for kind, model in models.items():
        survives, seconds = [], []
        for attack in (ours, apgd):
            attack(model, first_rows(task, 2))  # pay for imports before the clock runs
            start = time.process_time()
            rows = attack(model, task)
            seconds.append(time.process_time() - start)
            survives.append(model.predict(rows) == task.y_test)
        row = {
            "Ours": f"{survives[0].mean():.3f}",
            "APGD": f"{survives[1].mean():.3f}",
            "Points that APGD takes off ours": points_lost(*survives),
            "Our seconds": f"{seconds[0]:.2f}",
            "APGD / ours": f"{seconds[1] / seconds[0]:.1f}",
        }
        yield kind, row


def against_searches(name: str, data_dir: Path | None) -> Rows:
    task, models = victims(name, data_dir)
    task = first_rows(task, N_ROWS)
    for (kind, model), (title, norm) in product(models.items(), NORMS.items()):
        target = as_target(model, task, norm)
        found = {key: searches.lowest_margins(s, target) for key, s in SEARCHES.items()}
        found["All"] = np.min(list(found.values()), axis=0)
        yield f"{kind}, {title}", compare(model, task, target, found)


def against_exact(name: str, data_dir: Path | None) -> Rows:
    task = first_rows(make_task(name, data_dir), N_EXACT_ROWS)
    if task.n_classes > 2:
        return
    # Column maps would add a layer, and so would the plateaus of a single output.
    one_layer = {"column_maps": False, "n_components": 2}
    pipeline = fit_pipeline(task, 0, hidden_layer_sizes=(N_EXACT_UNITS,), **one_layer)
    (hidden, (weight, bias)), head = pipeline[0].layers_, pipeline[1]
    plain = fit_mlp(task, (N_EXACT_UNITS,), max_iter=50)
    layers = [(w.T, b) for w, b in zip(plain.coefs_, plain.intercepts_, strict=True)]
    networks = {
        "encoder": (
            pipeline,
            [hidden, (head.coef_ @ weight, head.coef_ @ bias + head.intercept_)],
        ),
        "MLPClassifier": (plain, layers),
    }
    for (kind, (model, layers)), title in product(networks.items(), ("ℓ∞", "ℓ1")):
        target = as_target(model, task, NORMS[title])
        found = {"Integer program": searches.exact_margins(*layers, target)}
        yield f"{kind}, {title}", compare(model, task, target, found)


def against_queries(name: str, data_dir: Path | None) -> Rows:
    task, models = victims(name, data_dir)
    task, encoder = first_rows(task, N_ROWS), models["encoder"][0]
    heads = [
        SVC(),
        KNeighborsClassifier(),
        RandomForestClassifier(50, random_state=0),
        HistGradientBoostingClassifier(max_iter=30, random_state=0),
    ]
    transferred = ours(models["encoder"], task)
    for head in heads:
        head.fit(encoder.transform(task.X_train), task.y_train)
        model, start = make_pipeline(encoder, head), time.process_time()
        attacked = [ours(model, task)]
        seconds = time.process_time() - start
        attacked += [ours(model, task, attack=QueryAttack(n_queries=1000)), transferred]
        own, queried, borrowed = (model.predict(X) == task.y_test for X in attacked)
        row = {
            "Our accuracy": f"{own.mean():.3f}",
            "1,000 queries": points_lost(own, queried),
            "Rows against a logistic head": points_lost(own, borrowed),
            "Our seconds": f"{seconds:.1f}",
        }
        yield type(head).__name__, row


# Each part's title, its rows for one set, and its default sets.
PARTS = {
    "art": ("Robust accuracy", against_art, STANDARD_SETS),
    "searches": (
        "Points lost to other searches",
        against_searches,
        ["spambase", "digits", "phishing_url"],
    ),
    "exact": ("Points lost to the exact worst case", against_exact, ["spambase"]),
    "heads": ("Points lost by other heads", against_queries, ["spambase", "digits"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--sets", nargs="+", help="in place of each part's own")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    for title, measure, sets in (PARTS[part] for part in args.parts):
        rows = {
            f"{name}, {victim}": row
            for name in args.sets or sets
            for victim, row in measure(name, args.data_dir)
        }
        print_table(title, "Victim", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
