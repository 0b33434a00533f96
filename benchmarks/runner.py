"""The command line and the resumable loop of the benchmarks against rivals."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.records import Records

Key = dict[str, Any]  # what identifies a run: its labels, set, model and seed


def make_parser(
    description: str, sets: list[str], models: list[str]
) -> argparse.ArgumentParser:
    """Return the options that choose the runs."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data-dir", type=Path, help="holds <set>.npz and tables/<set>.csv")
    add("--out", type=Path, default=Path("results"), help="for the CSV file")
    add("--sets", nargs="+", default=sets)
    add("--seeds", nargs="+", type=int, default=[0, 1, 2])
    add("--models", nargs="+", choices=models, default=models)
    add("--labels", nargs="+", choices=["all", "few"], default=["all", "few"])
    add(
        "--validation",
        action="store_true",
        help="score rows cut from the training rows; choose defaults only on these",
    )
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--report-only", action="store_true", help="print what is on record and stop")
    mode(
        "--redo",
        nargs="+",
        choices=models,
        help="measure these models afresh, and take the others from the record",
    )
    return parser


def one_seed_parser(
    description: str, sets: list[str], n_rows: int
) -> argparse.ArgumentParser:
    """Return the options of a benchmark that runs once, and keeps no record."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=sets)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=n_rows, help="how many to attack")
    return parser


def run(
    name: str,
    keys: list[Key],
    measure: Callable[[Key, argparse.Namespace], dict[str, float]],
    args: argparse.Namespace,
) -> dict[str, pd.DataFrame]:
    """Make the runs that are due, and return those on record by setting of labels."""
    records = Records(args.out / f"{name}{'-validation' * args.validation}.csv")
    if args.redo:
        due = [key for key in keys if key["model"] in args.redo]
    else:
        due = [] if args.report_only else [key for key in keys if not records.has(key)]
    for count, key in enumerate(due):
        row = key | {k: round(value, 5) for k, value in measure(key, args).items()}
        if count == 0:
            # All at once, so that an interruption never mixes old runs with new ones,
            # but only after a run has worked, so that a wrong path loses nothing.
            for outdated in due:
                records.remove(outdated)
        records.append(row)
        print(*(f"{column}={value}" for column, value in row.items()), flush=True)
    found = [key for key in keys if records.has(key)]
    if not found:
        return {}
    runs = pd.DataFrame(found).merge(records.to_frame())
    return dict(list(runs.groupby("labels")))
