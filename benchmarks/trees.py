"""Attack and certify 100 trees on real tables, beside QueryAttack.

    python -m benchmarks.trees --data-dir DIR [--all] [--only WORD] [--queries 5000]

DIR holds the files of ``benchmarks.threats`` and ``benchmarks.tables``, and Spambase.
The trees have depth 6, but for the default forest, which is grown in full.
By default each library, norm and table comes up at least once. ``--all`` runs every
combination. ``--queries`` adds QueryAttack.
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

from benchmarks.datasets import load
from benchmarks.robustness import print_table
from benchmarks.threats import Case, adult, nsl_kdd
from sklearn_acl import (
    QueryAttack,
    ThreatModel,
    adversarial_examples,
    robustness_report,
)

MAX_TRAINING_ROWS = 10_000
SHAPE = {"max_depth": 6, "random_state": 0}
MODELS = {
    "Default forest": RandomForestClassifier(random_state=0),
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
        max_category_changes=1,
    )
    return Case(X, y, preprocessor, threat)


def spambase(data_dir: Path) -> Case:
    X, y = load("spambase", data_dir)
    threat = ThreatModel(scale=0.2 * X.std(axis=0))
    return Case(pd.DataFrame(X), y, StandardScaler(), threat)


TABLES: dict[str, Callable[[Path], Case]] = {
    "Adult": adult,
    "NSL-KDD": nsl_kdd,
    "Lending Club": partial(table, "lending_club"),
    "Telco churn": partial(table, "telco_churn"),
    "Spambase": spambase,
}
SAMPLE = [
    ("Adult", "Random forest", "ℓ1"),
    ("NSL-KDD", "HistGradientBoosting", "ℓ∞"),
    ("Lending Club", "XGBoost", "ℓ2"),
    ("Telco churn", "LightGBM", "ℓ∞"),
    *product(["Spambase"], ["Default forest"], NORMS),
]


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, str]:
    start = time.process_time()
    return function(*args, **kwargs), f"{time.process_time() - start:.1f}"


def measure(
    case: Case, trees: Any, norm: str, n_rows: int, n_queries: int
) -> dict[str, str]:
    X_train, X, y_train, y = train_test_split(
        case.X,
        np.unique(case.y, return_inverse=True)[1],
        train_size=min(MAX_TRAINING_ROWS, len(case.y) - n_rows),
        test_size=n_rows,
        stratify=case.y,
        random_state=0,
    )
    model = make_pipeline(clone(case.preprocessor), clone(trees)).fit(X_train, y_train)
    power, epsilon = NORMS[norm]
    threat = replace(case.threat, norm=power)
    report, seconds = timed(
        robustness_report, model, X, y, epsilons=[epsilon], threat=threat
    )
    figures = report.to_frame().set_index("metric")[["clean", "attacked", "certified"]]
    row = {
        "Accuracy": " / ".join(map("{:.3f}".format, figures.loc["accuracy"])),
        "AUC": " / ".join(map("{:.3f}".format, figures.loc["roc_auc"])),
        "Seconds": seconds,
    }
    if n_queries:
        attack = QueryAttack(n_queries=n_queries)
        moved, seconds = timed(
            adversarial_examples,
            model,
            X,
            y,
            epsilon=epsilon,
            threat=threat,
            attack=attack,
        )
        auc = get_scorer("roc_auc")(model, moved, y)
        row["Queries: accuracy / AUC"] = f"{model.score(moved, y):.3f} / {auc:.3f}"
        row["Their seconds"] = seconds
    return row


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--only", default="", help="a part of the cases' titles")
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--queries", type=int, default=0)
    args = parser.parse_args()
    # The table shows the open rows, as the difference between two of its figures.
    warnings.filterwarnings("ignore", ".*TreeAttack left")
    rows = {}
    for name, model, norm in product(TABLES, MODELS, NORMS) if args.all else SAMPLE:
        if args.only in (title := f"{name}, {model}, {norm}"):
            with threadpool_limits(1):
                case = TABLES[name](args.data_dir)
                rows[title] = measure(
                    case, MODELS[model], norm, args.rows, args.queries
                )
    print_table("Clean / attacked / certified", "Case", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
