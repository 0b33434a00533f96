"""Compare the default encoder with robust rivals on everyday two-class tables.

    python -m benchmarks.tables --data-dir DIR

The measures are clean and adversarial AUC, since a constant model often wins accuracy
on such tables. Each run adds a row to ``tables.csv``; runs already there are not
repeated. The rival "groot" needs the packages groot-trees and numba.
"""

import argparse
import time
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
        "ours": ours,
    },
    "few": {
        "robust-logistic": rivals.robust_logistic,
        "self-madry": rivals.self_madry,
        "ours": ours,
    },
}
MODEL_NAMES = list(MODELS["all"] | MODELS["few"])
RIVALS = [model for model in MODEL_NAMES if model != "ours"]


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
    return judge_auc(model, task, key["seed"]) | {"fit_seconds": seconds}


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
