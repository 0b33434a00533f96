"""Attack and certify 100 trees of depth 6 on real tables, beside QueryAttack.

    python -m benchmarks.trees --data-dir DIR [--all] [--tables NAME] [--queries 5000]

DIR holds the files of ``benchmarks.threats``, and those of ``benchmarks.tables``.
By default each library, norm and table comes up at least once. ``--all`` runs every
combination. ``--queries`` adds QueryAttack, at one to four minutes a case.
Seconds are those of the CPU, on one thread.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

from benchmarks.robustness import print_table
from benchmarks.threats import Case, adult, nsl_kdd
from sklearn_acl import QueryAttack, ThreatModel, adversarial_examples, certify

N_ROWS = 1000
MAX_TRAINING_ROWS = 10_000
SHAPE = {"max_depth": 6, "random_state": 0}
MODELS = {
    "Random forest": RandomForestClassifier(100, **SHAPE),
    "HistGradientBoosting": HistGradientBoostingClassifier(
        max_iter=100, max_leaf_nodes=64, early_stopping=False, **SHAPE
    ),
    "XGBoost": XGBClassifier(n_estimators=100, n_jobs=1, **SHAPE),
    "LightGBM": LGBMClassifier(num_leaves=64, n_jobs=1, verbose=-1, **SHAPE),
}
# Each norm, and its ε. A threat's scale holds the budgets of ℓ∞.
NORMS = {"ℓ∞": (np.inf, 1.0), "ℓ2": (2, 1.5), "ℓ1": (1, 2.5)}


def table(name: str, data_dir: Path) -> Case:
    """Numbers move by 0.2 standard deviations, and one string may switch."""
    X = pd.read_csv(data_dir / "tables" / f"{name}.csv")
    y = X.pop("label").to_numpy()
    numbers = X.select_dtypes("number").columns
    strings = X.columns.drop(numbers)
    preprocessor = make_column_transformer(
        (StandardScaler(), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), strings),
    )
    threat = ThreatModel(
        scale=0.2 * X[numbers].std(),
        categories={name: X[name].dropna().unique() for name in strings},
    )
    return Case(X, y, preprocessor, threat)


TABLES: dict[str, Callable[[Path], Case]] = {
    "Adult": adult,
    "NSL-KDD": nsl_kdd,
    "Lending Club": partial(table, "lending_club"),
    "Telco churn": partial(table, "telco_churn"),
}
SAMPLE = [
    ("Adult", "Random forest", "ℓ1"),
    ("NSL-KDD", "HistGradientBoosting", "ℓ∞"),
    ("Lending Club", "XGBoost", "ℓ2"),
    ("Telco churn", "LightGBM", "ℓ∞"),
]


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, str]:
    start = time.process_time()
    return function(*args, **kwargs), f"{time.process_time() - start:.1f}"


def measure(case: Case, trees: Any, norm: str, n_queries: int) -> dict[str, str]:
    X_train, X, y_train, y = train_test_split(
        case.X,
        np.unique(case.y, return_inverse=True)[1],
        train_size=min(MAX_TRAINING_ROWS, len(case.y) - N_ROWS),
        test_size=N_ROWS,
        stratify=case.y,
        random_state=0,
    )
    model = make_pipeline(clone(case.preprocessor), clone(trees)).fit(X_train, y_train)
    power, epsilon = NORMS[norm]
    attacker = {"epsilon": epsilon, "threat": replace(case.threat, norm=power)}
    moved, seconds = timed(adversarial_examples, model, X, y, **attacker)
    certificate = certify(model, X, y, **attacker)
    figures = {
        "Clean": model.score(X, y),
        "Attacked": model.score(moved, y),
        "Certified": certificate.accuracy,
        "Attacked AUC": get_scorer("roc_auc")(model, moved, y),
        "Certified AUC": certificate.auc,
    }
    row = {name: f"{value:.3f}" for name, value in figures.items()}
    row["Seconds"] = seconds
    if n_queries:
        attack = QueryAttack(n_queries=n_queries)
        moved, seconds = timed(
            adversarial_examples, model, X, y, attack=attack, **attacker
        )
        row["Under queries"] = f"{model.score(moved, y):.3f}"
        row["Their seconds"] = seconds
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--queries", type=int, default=0)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    args = parser.parse_args()
    # The table shows the open rows, as the difference between two of its columns.
    warnings.filterwarnings("ignore", "TreeAttack left")
    rows = {}
    for name, model, norm in product(TABLES, MODELS, NORMS) if args.all else SAMPLE:
        if name not in args.tables:
            continue
        with threadpool_limits(1):
            case = TABLES[name](args.data_dir)
            rows[f"{name}, {model}, {norm}"] = measure(
                case, MODELS[model], norm, args.queries
            )
    print_table("Accuracy and AUC of trees", "Case", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
