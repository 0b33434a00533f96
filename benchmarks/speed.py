"""Time fits beside another release, and beside tuned Madry.

    OMP_NUM_THREADS=1 python -m benchmarks.speed --data-dir DIR --baseline CHECKOUT

CHECKOUT is a directory that holds the other release's ``sklearn_acl``. Each release
runs in a process of its own, the two take turns, and times are CPU seconds.
"""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean
from skorch.callbacks import Callback

import sklearn_acl
from benchmarks import rivals
from benchmarks.datasets import TABLES, Task, make_table_task, make_task
from benchmarks.robustness import fit_pipeline, print_table
from sklearn_acl import AdversarialContrastiveEncoder, ThreatModel

PARTS = ["tables", "classes", "update"]
MANY_CLASSES = ["digits", "letter", "mnist"]
PAPER_WIDTHS = (784, 1024, 512, 256, 128, 64)
PAPER_BATCH, PAPER_STEPS = 256, 10


def seconds(function: Callable[..., Any], *args: Any) -> float:
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def warm_up() -> str:
    """Pay for every lazy import before a clock is read. Return the package's path."""
    torch.set_num_threads(1)
    fit_pipeline(make_task("wine"), 0, max_iter=1)
    return sklearn_acl.__file__


@contextmanager
def worker_for(checkout: Path) -> Iterator[Executor]:
    """Start a process that imports these benchmarks, and the package of a checkout."""
    package = (checkout / "sklearn_acl").resolve(strict=True)
    context = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as directory, ProcessPoolExecutor(1, context) as worker:
        Path(directory, "sklearn_acl").symlink_to(package)
        sys.path.insert(0, directory)  # a spawned process inherits the path
        imported = Path(worker.submit(warm_up).result()).resolve().parent
        sys.path.remove(directory)
        if imported != package:
            raise RuntimeError(f"The worker imported {imported}, and not {package}.")
        yield worker


def time_both(workers: dict[str, Executor], *job: Any) -> dict[str, float]:
    return {
        name: worker.submit(seconds, *job).result() for name, worker in workers.items()
    }


def compare_fits(
    title: str, tasks: dict[str, Task], workers: dict[str, Executor]
) -> None:
    """Time the default Pipeline, teacher and head included."""
    rows = {}
    for name, task in tasks.items():
        rows[name] = time_both(workers, fit_pipeline, task, 0)
        rows[name]["Madry"] = seconds(rivals.madry, task, 0)
    table = pd.DataFrame(rows).T
    table.loc["Geometric mean"] = gmean(table)
    print_times(title, table)


def print_times(title: str, table: pd.DataFrame) -> None:
    for rival in table.columns.drop("Ours"):
        table[f"{rival} / ours"] = table[rival] / table["Ours"]
    print_table(f"{title}, in seconds", "Data", table.map("{:.2f}".format))


def matrix_products() -> Callable[[], None]:
    """Return the products that one update of the paper's network cannot avoid."""
    layers = [
        (torch.randn(PAPER_BATCH, n), torch.randn(m, n), torch.randn(PAPER_BATCH, m))
        for n, m in pairwise(PAPER_WIDTHS)
    ]

    def run() -> None:
        for _ in range(PAPER_STEPS):  # the attack needs input gradients only
            for x, weight, gradient in layers:
                x @ weight.T, gradient @ weight
        for _ in ("positives", "attacked anchors"):
            for depth, (x, weight, gradient) in enumerate(layers):
                x @ weight.T, gradient.T @ x, depth and gradient @ weight

    return run


def compare_with_floor(n_updates: int = 24) -> None:
    """Time updates and bare products in turns, so that drift hits both alike."""
    products, ends, floors, starts = matrix_products(), [], [], []

    class Stopwatch(Callback):
        def on_batch_end(self, net: object, **kwargs: object) -> None:
            ends.append(time.process_time())
            floors.append(seconds(products))
            starts.append(time.process_time())

    rng = np.random.default_rng(0)
    X = rng.random((n_updates * PAPER_BATCH, PAPER_WIDTHS[0]))
    AdversarialContrastiveEncoder(
        hidden_layer_sizes=PAPER_WIDTHS[1:-1],
        n_components=PAPER_WIDTHS[-1],
        epsilon=0.1,
        threat=ThreatModel(bounds=(0, 1)),
        loss="nt_xent",
        fit_intercept=False,
        attack_steps=PAPER_STEPS,
        attack_step_size=0.2,
        attack_start="random",
        learning_rate=1e-3,
        schedule="constant",
        batch_size=PAPER_BATCH,
        max_iter=1,
        callbacks=[Stopwatch()],
    ).fit(X, rng.integers(10, size=len(X)))
    update, floor = np.median(np.subtract(ends[1:], starts[:-1])), np.median(floors)
    print(
        f"\nAn update of the paper's network takes {1000 * update:.0f} ms, and its "
        f"matrix products {1000 * floor:.0f} ms: {update / floor:.2f} times as long."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--baseline", type=Path, help="a checkout of another release")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    warm_up()
    checkouts = {
        "Baseline": args.baseline,
        "Ours": Path(sklearn_acl.__file__).parents[1],
    }
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(worker_for(checkout))
            for name, checkout in checkouts.items()
            if checkout is not None
        }
        if "tables" in args.parts:
            tasks = {name: make_table_task(name, args.data_dir) for name in TABLES}
            compare_fits("A default fit on two classes", tasks, workers)
        if "classes" in args.parts:
            tasks = {name: make_task(name, args.data_dir) for name in MANY_CLASSES}
            compare_fits("A default fit on many classes", tasks, workers)
    if "update" in args.parts:
        compare_with_floor()


if __name__ == "__main__":
    main()
