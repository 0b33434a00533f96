"""Compare the default encoder with robust rivals on everyday two-class tables.

    python -m benchmarks.tables --data-dir DIR

The measures are clean and adversarial AUC, since a constant model often wins accuracy
on such tables. The encoder and monotone boosting also face larger budgets than they
were told. Each run adds a row to ``tables.csv``; runs already there are not repeated.
The rival "groot" needs the packages groot-trees and numba.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from itertools import product

import pandas as pd

from benchmarks import rivals
from benchmarks.datasets import TABLES, make_table_task
from benchmarks.judge import judge_auc
from benchmarks.robustness import Trainer, leads, means_table, ours, print_table
from benchmarks.runner import Key, make_parser, run

MODELS: dict[str, dict[str, Trainer]] = {
    "all": {
        "plain-logistic": rivals.plain_logistic,
        "robust-logistic": rivals.robust_logistic,
        "madry": rivals.early_stopped_madry,
        "groot": rivals.groot,
        "monotone": rivals.monotone,
        "monotone-spread": partial(rivals.monotone, spread=True),
        "ours": ours,
    },
    "few": {
        "robust-logistic": rivals.robust_logistic,
        "self-monotone": rivals.self_monotone,
        "ours": ours,
    },
}
MODEL_NAMES = list(MODELS["all"] | MODELS["few"])
RIVALS = [model for model in MODEL_NAMES if model != "ours"]
MONOTONE = [model for model in RIVALS if "monotone" in model]
MULTIPLES = {"robust_1.5": 1.5, "robust_2": 2.0}  # of ε


def measure(key: Key, args: argparse.Namespace) -> dict[str, float]:
    """Train one model and judge it."""
    task = make_table_task(
        key["set"],
        args.data_dir,
        seed=key["seed"],
        few_labels=key["labels"] == "few",
        validation=args.validation,
    )
    start = time.process_time()
    model = MODELS[key["labels"]][key["model"]](task, key["seed"])
    seconds = time.process_time() - start
    figures = judge_auc(model, task, key["seed"]) | {"fit_seconds": seconds}
    for name, multiple in MULTIPLES.items():
        figures[name] = float("nan")
        if key["model"] in ("ours", *MONOTONE):
            larger = replace(task, epsilon=multiple * task.epsilon)
            figures[name] = judge_auc(model, larger, key["seed"])["robust"]
    return figures


def report(runs: pd.DataFrame, labels: str) -> None:
    """Print the table of one setting, and our lead."""
    print(f"\n## {labels.capitalize()} labels")
    with_mean = pd.concat([runs, runs.assign(set="Mean")])
    table = means_table(with_mean, ["clean", "robust"])
    print_table("Clean / adversarial AUC", "Table", table)
    lead = leads(runs, "ours", RIVALS)
    if not lead.empty:
        robust, clean = lead["robust"], lead["clean"]
        print(
            f"\nLead in points over the most robust rival on each of {len(lead)} "
            f"tables: adversarial AUC {robust.mean():+.1f}, at worst "
            f"{robust.min():+.1f} ({robust.idxmin()}); clean AUC {clean.mean():+.1f}."
        )
    curves = runs.dropna(subset=list(MULTIPLES))
    if curves["model"].nunique() > 1 and "ours" in set(curves["model"]):
        curve = curves.groupby("model")[["clean", "robust", *MULTIPLES]].mean()
        print_table("Mean AUC by budget", "Model", curve.map("{:.3f}".format))
        print_table("AUC at 2ε", "Table", means_table(curves, ["robust_2"]))
        far = leads(curves.assign(robust=curves["robust_2"]), "ours", MONOTONE)[
            "robust"
        ]
        print(
            f"\nLead at 2ε over the better monotone rival: {far.mean():+.1f}, at worst "
            f"{far.min():+.1f} ({far.idxmin()})."
        )


def main(argv: list[str] | None = None) -> None:
    """Run the benchmark and print its tables."""
    parser = make_parser(__doc__, TABLES, MODEL_NAMES)
    args = parser.parse_args(argv)
    if args.data_dir is None and not args.report_only:
        parser.error("Pass --data-dir, with a directory that holds tables/<set>.csv.")
    keys = [
        {"labels": labels, "set": name, "model": model, "seed": seed}
        for labels, seed, name in product(args.labels, args.seeds, args.sets)
        for model in MODELS[labels]
        if model in args.models
    ]
    for labels, runs in run("tables", keys, measure, args).items():
        report(runs, labels)


if __name__ == "__main__":
    main()
