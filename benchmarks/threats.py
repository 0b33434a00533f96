"""Train against a realistic threat on Adult and NSL-KDD, beside boosted trees.

    python -m benchmarks.threats --data-dir DIR

DIR holds ``adult.csv``, with a header and ``?`` for missing values, and
``nsl_kdd.npz``, whose one-hot columns are named ``variable=level`` in
``feature_names``. Every model faces its default attack, which for trees is exact.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, get_scorer, make_scorer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from benchmarks.datasets import MAX_TEST_ROWS
from benchmarks.monotone import fit_monotone
from benchmarks.robustness import print_table
from sklearn_acl import (
    AdversarialContrastiveEncoder,
    QueryAttack,
    ThreatModel,
    adversarial_examples,
)

EPSILON = 1  # each threat's scale holds its budgets
N_ROUNDS = 5
MAX_ROWS_PER_ROUND = 4000


@dataclass(frozen=True)
class Case:
    X: pd.DataFrame
    y: np.ndarray
    preprocessor: Any
    threat: ThreatModel
    n_test_rows: int = MAX_TEST_ROWS


def logged() -> Any:
    return make_pipeline(FunctionTransformer(np.log1p), StandardScaler())


def adult(data_dir: Path) -> Case:
    """People on either side of the income line shade their answers."""
    X = pd.read_csv(data_dir / "adult.csv", na_values="?")
    y = X.pop("income").to_numpy()
    # "education" repeats "education-num", and "fnlwgt" is a survey weight.
    strings = X.select_dtypes(exclude="number").columns.drop("education")
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    preprocessor = make_column_transformer(
        (StandardScaler(), ["age", "education-num", "hours-per-week"]),
        (logged(), ["capital-gain", "capital-loss"]),
        (make_pipeline(SimpleImputer(strategy="constant"), one_hot), strings),
    )
    budgets = {
        "education-num": 1,
        "hours-per-week": 5,
        "capital-gain": 1000,
        "capital-loss": 200,
    }
    threat = ThreatModel(
        scale=budgets,
        integer=list(budgets),
        bounds=(
            {"hours-per-week": 1, "capital-gain": 0, "capital-loss": 0},
            {"education-num": 16, "hours-per-week": 99},
        ),
        increase_only=["education-num"],
        immutable=["age", "fnlwgt"],
        categories={
            name: X[name].dropna().unique() for name in ("workclass", "occupation")
        },
        max_category_changes=1,
    )
    return Case(X, y, preprocessor, threat)


def nsl_kdd(data_dir: Path) -> Case:
    """An intruder pads and paces connections, and disguises one of three labels."""
    with np.load(data_dir / "nsl_kdd.npz") as arrays:
        X = pd.DataFrame(arrays["X"], columns=arrays["feature_names"], dtype=float)
        y = arrays["y"]
    groups = [
        X.filter(like=f"{name}=").columns
        for name in ("protocol_type", "service", "flag")
    ]
    rates = X.filter(like="_rate").columns.tolist()
    padding = {"duration": 10, "src_bytes": 1000}
    pacing = dict.fromkeys(
        ["count", "srv_count", "dst_host_count", "dst_host_srv_count"], 20
    )
    budgets = padding | pacing | dict.fromkeys(rates, 0.1)
    numbers = [name for name in X if "=" not in name]
    threat = ThreatModel(
        classes=[1],
        scale=budgets,
        integer=[*padding, *pacing],
        increase_only=list(padding),
        bounds=(0, dict.fromkeys(rates, 1)),
        immutable=[name for name in numbers if name not in budgets],
        one_hot=groups,
        max_category_changes=1,
    )
    counts = [name for name in numbers if name not in rates]
    preprocessor = make_column_transformer((logged(), counts), remainder="passthrough")
    return Case(X, y, preprocessor, threat)


def rare_intrusions(data_dir: Path) -> Case:
    """NSL-KDD with all its normal traffic, and intrusions thinned to 5% of the rows."""
    case = nsl_kdd(data_dir)
    normal, intrusions = (np.flatnonzero(case.y == label) for label in (0, 1))
    kept = np.random.default_rng(0).choice(intrusions, len(normal) // 19, replace=False)
    rows = np.sort(np.concatenate([normal, kept]))
    # As many rows as it takes to score about 250 intrusions.
    return replace(case, X=case.X.iloc[rows], y=case.y[rows], n_test_rows=5000)


CASES = {"adult": adult, "nsl_kdd": nsl_kdd, "rare_intrusions": rare_intrusions}


def retrain(
    model: Any, X: pd.DataFrame, y: np.ndarray, threat: ThreatModel, seed: int
) -> Any:
    """Fit, add the model's own adversarial rows to its data, and fit again.

    The rows come from queries, which go to the ends of each range. Exact edits stop
    just past a threshold, and on validation rows gave a weaker rival.
    """
    rng, tables, labels = np.random.default_rng(seed), [X], [y]
    editable = np.flatnonzero(np.isin(y, threat.classes or y))
    model.fit(X, y)
    for _ in range(N_ROUNDS):
        rows = rng.permutation(editable)[:MAX_ROWS_PER_ROUND]
        attacker = {
            "epsilon": EPSILON,
            "threat": threat,
            "attack": QueryAttack(n_queries=200),
        }
        tables.append(adversarial_examples(model, X.iloc[rows], y[rows], **attacker))
        labels.append(y[rows])
        model.fit(pd.concat(tables), np.concatenate(labels))
    return model


def models(
    case: Case, X: pd.DataFrame, y: np.ndarray, seed: int
) -> Iterator[tuple[str, Any]]:
    """Yield each model's name, and its fitted Pipeline."""

    def after_preprocessor(head: Any) -> Any:
        return make_pipeline(clone(case.preprocessor), clone(head))

    logistic = LogisticRegression(max_iter=1000)
    trees = HistGradientBoostingClassifier(random_state=seed)
    yield "Logistic regression", after_preprocessor(logistic).fit(X, y)
    yield "HistGradientBoosting", after_preprocessor(trees).fit(X, y)
    yield (
        f"HistGradientBoosting, retrained {N_ROUNDS} times",
        retrain(after_preprocessor(trees), X, y, case.threat, seed),
    )
    yield "Monotone boosting", fit_monotone(X, y, EPSILON, case.threat, seed)
    encoder = AdversarialContrastiveEncoder(
        preprocessor=case.preprocessor,
        threat=case.threat,
        epsilon=EPSILON,
        random_state=seed,
    )
    yield "Encoder", make_pipeline(encoder, LogisticRegression()).fit(X, y)


def count_illegal_rows(
    X: pd.DataFrame, moved: pd.DataFrame, y: np.ndarray, threat: ThreatModel
) -> int:
    """Check the attack's output against the threat with pandas alone."""
    pd.testing.assert_index_equal(moved.index, X.index)
    pd.testing.assert_series_equal(moved.dtypes, X.dtypes)
    changed = (moved != X) & (moved.notna() | X.notna())
    budgets, categories = pd.Series(dict(threat.scale)), threat.categories or {}
    groups = [list(group) for group in threat.one_hot or ()]
    delta = moved[budgets.index] - X[budgets.index]
    low, high = (
        pd.Series(dict(b) if hasattr(b, "items") else b, budgets.index)
        for b in threat.bounds
    )
    movable = [
        *budgets.index,
        *categories,
        *(name for group in groups for name in group),
    ]
    switches = changed[list(categories)].sum(axis=1) + sum(
        changed[g].any(axis=1) for g in groups
    )
    faults = [
        delta.abs() > EPSILON * budgets + 1e-9,
        delta[list(threat.integer)] % 1 != 0,
        delta[list(threat.increase_only)] < 0,
        (moved[budgets.index] < low) | (moved[budgets.index] > high),
        changed.drop(columns=movable),
        changed & X.isna(),
        changed.any(axis=1) & ~np.isin(y, threat.classes or y),
        switches > threat.max_category_changes,
        *(
            changed[name] & ~moved[name].isin(levels)
            for name, levels in categories.items()
        ),
        *(moved[group].sum(axis=1) != X[group].sum(axis=1) for group in groups),
        *(~moved[group].isin([0, 1]) for group in groups),
    ]
    return int(pd.concat(faults, axis=1).any(axis=1).sum())


def measure(case: Case, seed: int) -> Iterator[dict[str, Any]]:
    X_train, X_test, y_train, y_test = train_test_split(
        case.X,
        case.y,
        train_size=0.7,
        test_size=case.n_test_rows,
        stratify=case.y,
        random_state=seed,
    )
    attacker = {"epsilon": EPSILON, "threat": case.threat}
    auc = get_scorer("roc_auc")
    precision = make_scorer(
        average_precision_score,
        response_method=("decision_function", "predict_proba"),
        pos_label=np.unique(case.y)[-1],
    )
    for name, model in models(case, X_train, y_train, seed):
        moved = adversarial_examples(model, X_test, y_test, **attacker)
        yield {
            "Model": name,
            "Clean accuracy": model.score(X_test, y_test),
            "Robust accuracy": model.score(moved, y_test),
            "Clean AUC": auc(model, X_test, y_test),
            "Adversarial AUC": auc(model, moved, y_test),
            "Clean average precision": precision(model, X_test, y_test),
            "Attacked average precision": precision(model, moved, y_test),
            "Illegal rows": count_illegal_rows(X_test, moved, y_test, case.threat),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    for name in args.cases:
        case = CASES[name](args.data_dir)
        runs = pd.DataFrame(row for seed in args.seeds for row in measure(case, seed))
        by_model = runs.groupby("Model", sort=False)
        table = by_model.mean().map("{:.3f}".format)
        table["Illegal rows"] = by_model["Illegal rows"].sum()
        print_table(name, "Model", table)


if __name__ == "__main__":
    main()
