"""Compare the default encoder with adversarial training, under one attack.

    python -m benchmarks.robustness --data-dir DIR

Each run adds a row to ``robustness.csv``; runs already there are not repeated.
After a change to the package, add ``--redo ours ours-linear``.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from itertools import product
from typing import Any

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline

from benchmarks import rivals
from benchmarks.datasets import STANDARD_SETS, UNLABELED, Task, make_task, spec_of
from benchmarks.judge import Model, judge
from benchmarks.runner import Key, make_parser, run
from sklearn_acl import (
    AdversarialContrastiveEncoder,
    LabeledOnly,
    ThreatModel,
    to_torch,
)

LINEAR_UPDATES = 2_500
METRICS = ["clean", "robust", "auc", "log_loss"]

Trainer = Callable[[Task, int], Model]


def default_encoder(
    task: Task, seed: int, **params: Any
) -> AdversarialContrastiveEncoder:
    """Return the unfitted default encoder, told only the threat."""
    return AdversarialContrastiveEncoder(
        epsilon=task.epsilon,
        threat=ThreatModel(bounds=task.bounds, immutable=list(task.immutable) or None),
        unlabeled=UNLABELED if UNLABELED in task.y_train else None,
        random_state=seed,
    ).set_params(**params)


def fit_pipeline(task: Task, seed: int, **params: Any) -> Pipeline:
    """Fit the default encoder and a default head."""
    few_labels = UNLABELED in task.y_train
    head = LabeledOnly(LogisticRegression()) if few_labels else LogisticRegression()
    model = make_pipeline(default_encoder(task, seed, **params), head)
    return model.fit(task.X_train, task.y_train)


def in_float64(pipeline: Pipeline) -> Model:
    """Return the logits as the Pipeline computes them; float32 would add ties."""
    module = to_torch(pipeline)
    return lambda x: module(x.double())


def ours(task: Task, seed: int, **params: Any) -> Model:
    return in_float64(fit_pipeline(task, seed, **params))


MODELS: dict[str, dict[str, Trainer]] = {
    "all": {
        "art": rivals.art,
        "madry": rivals.madry,
        "trades": rivals.trades,
        "ours": ours,
        "ours-nt-xent": partial(ours, loss="nt_xent"),
        "linear-madry": partial(rivals.linear_madry, updates=LINEAR_UPDATES),
        "ours-linear": partial(ours, backbone="linear"),
    },
    "few": {
        "art": partial(rivals.art, updates=300),
        "self-logistic": rivals.self_logistic,
        "self-spreading": rivals.self_spreading,
        "ours": ours,
        "linear-self": partial(rivals.linear_self_logistic, updates=LINEAR_UPDATES),
        "ours-linear": partial(ours, backbone="linear"),
    },
}
MODEL_NAMES = list(MODELS["all"] | MODELS["few"])

# Each line of the summary: one of our models, and the rivals it is measured against.
CONTESTS = {
    "Standard rivals": (
        "ours",
        ["art", "madry", "trades", "self-logistic", "self-spreading"],
    ),
    "Linear models": ("ours-linear", ["linear-madry", "linear-self"]),
}


def measure(key: Key, args: argparse.Namespace) -> dict[str, float]:
    """Train one model and judge it."""
    task = make_task(
        key["set"],
        args.data_dir,
        seed=key["seed"],
        few_labels=key["labels"] == "few",
        epsilon=key["epsilon"],
        validation=args.validation,
    )
    start = time.process_time()
    model = MODELS[key["labels"]][key["model"]](task, key["seed"])
    seconds = time.process_time() - start
    return asdict(judge(model, task, key["seed"])) | {"fit_seconds": seconds}


def leads(runs: pd.DataFrame, our_model: str, rival_models: list[str]) -> pd.DataFrame:
    """Return, per set, our lead in points over the most robust rival on that set."""
    runs = runs[runs["model"].isin([our_model, *rival_models])]
    # In an unfinished benchmark, compare only on splits that every model has seen.
    n_models = runs.groupby(["set", "seed"])["model"].transform("nunique")
    runs = runs[n_models == runs["model"].nunique()]
    metrics = runs.columns.intersection(METRICS)
    means = runs.groupby(["set", "model"], as_index=False)[metrics].mean()
    is_ours = means["model"] == our_model
    best = means[~is_ours].sort_values("robust").drop_duplicates("set", keep="last")
    lead = means[is_ours].set_index("set")[metrics] - best.set_index("set")[metrics]
    return 100 * lead.dropna()


def summary_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Average our leads over the sets, with a row per contest."""
    rows = {}
    for contest, (our_model, rival_models) in CONTESTS.items():
        lead = leads(runs, our_model, rival_models)
        if not lead.empty:
            rows[contest] = {
                "Sets": len(lead),
                "Robust": f"{lead['robust'].mean():+.1f}",
                "Worst set": f"{lead['robust'].min():+.1f} ({lead['robust'].idxmin()})",
                "Clean": f"{lead['clean'].mean():+.1f}",
                "AUC": f"{lead['auc'].mean():+.1f}",
            }
    return pd.DataFrame.from_dict(rows, orient="index")


def means_table(runs: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """Average over the seeds, with a row per set and a column per model."""
    means = runs.groupby(["set", "model"])[metrics].mean()
    cells = means.map("{:.3f}".format).agg(" / ".join, axis=1).unstack()
    return cells.loc[runs["set"].unique(), runs["model"].unique()].fillna("")


def print_table(title: str, corner: str, table: pd.DataFrame) -> None:
    """Print a table as Markdown, unless it is empty."""
    if table.empty:
        return
    header = [corner, *table.columns]
    print(f"\n### {title}\n")
    for cells in [header, ["---"] * len(header), *table.itertuples()]:
        print("|", " | ".join(map(str, cells)), "|")


def report(runs: pd.DataFrame, labels: str) -> None:
    """Print the tables of one setting."""
    print(f"\n## {labels.capitalize()} labels")
    accuracy = means_table(runs, ["clean", "robust"])
    print_table("Clean / robust accuracy", "Data", accuracy)
    print_table("AUC / log loss", "Data", means_table(runs, ["auc", "log_loss"]))
    title = "Lead in points over the most robust rival on each set"
    print_table(title, "Against", summary_table(runs))


def main(argv: list[str] | None = None) -> None:
    """Run the benchmark and print its tables."""
    parser = make_parser(__doc__, STANDARD_SETS, MODEL_NAMES)
    parser.add_argument("--epsilon", type=float, help="replaces each set's own budget")
    args = parser.parse_args(argv)
    keys = [
        {
            "labels": labels,
            "set": name,
            "epsilon": spec_of(name).epsilon if args.epsilon is None else args.epsilon,
            "model": model,
            "seed": seed,
        }
        for labels, seed, name in product(args.labels, args.seeds, args.sets)
        for model in MODELS[labels]
        if model in args.models
    ]
    for labels, runs in run("robustness", keys, measure, args).items():
        report(runs, labels)


if __name__ == "__main__":
    main()
