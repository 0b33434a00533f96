"""Threats with related columns: loan applications, and TabularBench's URL task.

    python -m benchmarks.relations --data-dir DIR

DIR holds ``tables/lending_club.csv``, and ``phishing_url.npz`` with its
``feature_names``. The encoder has its default settings, and is told only the threat.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from benchmarks.monotone import fit_monotone
from benchmarks.robustness import print_table
from sklearn_acl import (
    AdversarialContrastiveEncoder,
    ThreatModel,
    adversarial_examples,
    certify,
)

Row = dict[str, object]

LOAN_EPSILON = 1
LOAN_TEST_ROWS = 3000
COUNTS = ["open_il_12m", "open_il_24m", "inq_last_6mths"]
URL_EPSILON = 0.5


def loans(data_dir: Path, seed: int) -> Iterator[Row]:
    """An applicant who will default shades the income, the amount and the history."""
    X = pd.read_csv(data_dir / "tables" / "lending_club.csv").query("annual_inc > 0")
    y = X.pop("label").to_numpy()
    X = X.drop(columns=["int_rate", "sub_grade"])  # the lender's answer, not its input
    X["loan_to_income"] = X["funded_amnt"] / X["annual_inc"]
    shares = {"annual_inc": 0.3, "funded_amnt": 0.2}
    edited = [*shares, *COUNTS, "emp_length", "loan_to_income"]
    threat = ThreatModel(
        norm=2,
        classes=[1],
        relative=shares,
        scale=dict.fromkeys(COUNTS, 2),
        integer=COUNTS,
        bounds=(0, {"funded_amnt": 40_000}),
        categories={"emp_length": X["emp_length"].unique()},
        category_cost={"emp_length": 0.5},
        derived={"loan_to_income": "funded_amnt / annual_inc"},
        constraints=["open_il_12m <= open_il_24m", "loan_to_income <= 0.5"],
        immutable=X.columns.difference(edited),
    )
    frozen = (*threat.immutable, "loan_to_income")
    naive = replace(threat, derived=None, immutable=frozen)
    X, X_test, y, y_test = train_test_split(
        X, y, test_size=LOAN_TEST_ROWS, stratify=y, random_state=seed
    )
    columns = make_column_transformer(
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            X.select_dtypes(exclude="number").columns,
        ),
        remainder=StandardScaler(),
    )

    def defended(against: ThreatModel) -> Pipeline:
        encoder = AdversarialContrastiveEncoder(
            preprocessor=columns,
            epsilon=LOAN_EPSILON,
            threat=against,
            random_state=seed,
        )
        return make_pipeline(encoder, LogisticRegression())

    models = {
        "Logistic regression": make_pipeline(clone(columns), LogisticRegression()),
        "Encoder, told the ratio is immutable": defended(naive),
        "Encoder, told the formula": defended(threat),
    }
    models = {name: model.fit(X, y) for name, model in models.items()}
    models["Monotone boosting"] = fit_monotone(X, y, LOAN_EPSILON, threat, seed)
    for name, model in models.items():
        scoring = {"X": X_test, "y": y_test, "epsilon": LOAN_EPSILON}
        moved = adversarial_examples(model, **scoring, threat=threat)
        yield {
            "Model": name,
            "Clean AUC": roc_auc_score(y_test, model.decision_function(X_test)),
            "Attacked": roc_auc_score(y_test, model.decision_function(moved)),
            "Certified": certify(model, **scoring, threat=threat).auc,
            "Certified with the ratio frozen": certify(
                model, **scoring, threat=naive
            ).auc,
            "Illegal rows": illegal_rows(X_test, moved, y_test, threat, LOAN_EPSILON),
        }


def urls(data_dir: Path, seed: int, related: bool = True) -> Iterator[Row]:
    """Rebuild the URL task of TabularBench (Simonetto et al. 2024).

    Its metadata file is not at hand, so ranges and integer columns come from the data.
    Of its 14 relations, the eight linear ones are kept. Its score is the mean of clean
    accuracy and attacked recall.
    """
    with np.load(data_dir / "phishing_url.npz") as arrays:
        X = pd.DataFrame(arrays["X"], columns=arrays["feature_names"], dtype=float)
        X, y = X.iloc[:, np.r_[:56, -7:0]], arrays["y"]
    span, is_whole = X.max() - X.min(), (X % 1 == 0).all()
    signs = " + ".join(X.loc[:, "nb_dots":"nb_semicolumn"].columns)
    threat = ThreatModel(
        norm=2,
        classes=[1],
        scale=span,
        bounds=(X.min(), X.max()),
        integer=is_whole,
        immutable=is_whole & (span * URL_EPSILON < 1),  # one step is over the budget
        constraints=[
            "length_hostname <= length_url",
            f"{signs} + 3 * nb_space <= length_url",
            "3 * nb_www + 4 * nb_com + 2 * http_in_path <= length_url",
            "nb_external_redirection <= nb_redirection",
            "3 * nb_www <= length_url + 1",
            "4 * nb_com <= length_url + 1",
            "4 * ip <= length_url + 1",
            "2 * http_in_path <= length_url + 1",
        ],
    )
    threat = threat if related else replace(threat, constraints=[])
    split = {"test_size": 0.2, "random_state": 42}
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, **split)
    X, _, y, _ = train_test_split(X, y, stratify=y, **split)  # its validation rows
    encoder = AdversarialContrastiveEncoder(
        epsilon=URL_EPSILON, threat=threat, random_state=seed
    )
    models = {
        "Logistic regression": make_pipeline(
            MinMaxScaler(), LogisticRegression(max_iter=1000)
        ),
        "Encoder": make_pipeline(encoder, LogisticRegression()),
    }
    models = {name: model.fit(X, y) for name, model in models.items()}
    models["Monotone boosting"] = fit_monotone(X, y, URL_EPSILON, threat, seed)
    for name, model in models.items():
        clean = model.score(X_test, y_test)
        scoring = {"X": X_test, "y": y_test, "epsilon": URL_EPSILON, "threat": threat}
        moved = adversarial_examples(model, **scoring)
        attacked = model.predict(moved)[y_test == 1].mean()
        certified = certify(model, **scoring).certified[y_test == 1].mean()
        yield {
            "Model": name,
            "Clean accuracy": clean,
            "Attacked recall": attacked,
            "Certified recall": certified,
            "Score": (clean + attacked) / 2,
            "Certified score": (clean + certified) / 2,
            "Illegal rows": illegal_rows(X_test, moved, y_test, threat, URL_EPSILON),
        }


def illegal_rows(
    clean: pd.DataFrame,
    moved: pd.DataFrame,
    y: np.ndarray,
    threat: ThreatModel,
    epsilon: float,
) -> int:
    """Count the rows that break a threat whose fields go by name, in pandas alone."""
    changed = moved != clean
    legal = ~changed[list(threat.immutable)].any(axis=1)
    legal &= np.isin(y, threat.classes) | ~changed.any(axis=1)
    legal &= (moved[list(threat.integer)] % 1 == 0).all(axis=1)
    numbers = moved.select_dtypes("number")
    low, high = (
        pd.Series(end if np.isscalar(end) else dict(end), numbers.columns)
        for end in threat.bounds
    )
    legal &= ~((numbers < low) | (numbers > high)).any(axis=1)
    scales = pd.DataFrame(dict(threat.scale), clean.index)
    for column, share in (threat.relative or {}).items():
        scales[column] = share * clean[column].abs()
    sizes = (moved[scales.columns] - clean[scales.columns]) / scales
    for column, cost in (threat.category_cost or {}).items():
        sizes[column] = cost * changed[column]
    legal &= np.linalg.norm(sizes.fillna(0), threat.norm, axis=1) <= epsilon + 1e-9
    for column, formula in (threat.derived or {}).items():
        legal &= np.isclose(moved[column], moved.eval(formula))
    for constraint in threat.constraints or ():
        excess = "({}) - ({})".format(*constraint.split("<="))
        legal &= moved.eval(excess) <= clean.eval(excess).clip(lower=0)
    return int((~legal).sum())


def main() -> None:
    cases = {
        "loans": loans,
        "urls": urls,
        "urls_unrelated": partial(urls, related=False),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    for name in args.cases:
        rows = (row for seed in args.seeds for row in cases[name](args.data_dir, seed))
        by_model = pd.DataFrame(rows).groupby("Model", sort=False)
        table = by_model.mean().map("{:.3f}".format)
        table["Illegal rows"] = by_model["Illegal rows"].sum()
        print_table(name, "Model", table)


if __name__ == "__main__":
    main()
