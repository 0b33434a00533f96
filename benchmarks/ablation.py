"""Take each part out of the default recipe in turn.

    python -m benchmarks.ablation --data-dir DIR

It scores validation rows cut from the training rows, so it is safe to tune on. The
measure is AUC on the two-class tables, and accuracy on the other sets.
"""

import argparse
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.datasets import TABLES, make_table_task, make_task
from benchmarks.judge import judge, judge_auc
from benchmarks.robustness import ours, print_table
from sklearn_acl._training.defaults import DEFAULTS

TRAINING = "sklearn_acl._training"
SETS = ["german", "sonar", "pc1", "caravan", "digits"]


def defaults_with(**changes: Any) -> dict[str, Any]:
    table = {kind: row._replace(**changes) for kind, row in DEFAULTS.items()}
    return {f"{TRAINING}.recipe.DEFAULTS": table}


# Parameters of the encoder, or else private names to replace.
VARIANTS: dict[str, dict[str, Any]] = {
    "Default": {},
    "Labels as they are": {f"{TRAINING}.stages._TEACHER_SHARE": 0.0},
    "No column maps": {"column_maps": False},
    "Column maps without plateaus": {f"{TRAINING}.knots._plateaus": lambda *_: []},
    "Classes in their own shares": defaults_with(balance=0),
    "No synthetic rows": defaults_with(synthetic_weight=0.0),
    "One budget": defaults_with(budget_multiples=(1.0,)),
    "No label smoothing": {
        f"{TRAINING}.block_loss._SMOOTHING_OF_{n}": 0.0 for n in ("TWO", "MANY")
    },
    "λ = 0": {"l1_lambda": 0},
    "ε = 0": {"epsilon": 0},
    "Adam": {"solver": "adam"},
    "No weight decay": {f"{TRAINING}.muon._DECAY_PER_RATE": 0.0},
    "Pairwise NT-Xent": {"loss": "nt_xent"},
}


def measure(
    changes: dict[str, Any], name: str, data_dir: Path, seed: int
) -> list[float]:
    """Return the clean and the attacked figure of one fit."""
    make = make_table_task if name in TABLES else make_task
    task = make(name, data_dir, seed=seed, validation=True)
    params = {key: value for key, value in changes.items() if "." not in key}
    with ExitStack() as patches:
        for key in changes.keys() - params.keys():
            patches.enter_context(patch(key, changes[key]))
        model = ours(task, seed, **params)
    figures = judge_auc(model, task) if name in TABLES else asdict(judge(model, task))
    return [figures["clean"], figures["robust"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    rows = {}
    for variant, changes in VARIANTS.items():
        figures = [
            np.mean([measure(changes, name, args.data_dir, s) for s in args.seeds], 0)
            for name in args.sets
        ]
        cells = [
            f"{clean:.3f} / {robust:.3f}"
            for clean, robust in (*figures, np.mean(figures, axis=0))
        ]
        rows[variant] = dict(zip([*args.sets, "Mean"], cells, strict=True))
        print(variant, *cells, sep="; ", flush=True)
    print_table("Clean / under attack", "Change", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
