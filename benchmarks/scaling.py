"""Measure how time and memory grow with the rows, and run a search on Dask.

    OMP_NUM_THREADS=1 python -m benchmarks.scaling

Run it on a quiet Linux machine. Each measurement has a new process to itself, and adds
a row to ``scaling.csv``; those already there are not repeated.

"Peak" is the most resident memory that this process held, with the data in it. That
includes the mapped pages that it read, and leaves out Dask's workers. "Added" is the
part beyond what the imports take.
"""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import normalize

from benchmarks.records import Records
from benchmarks.robustness import print_table
from sklearn_acl import (
    AdversarialContrastiveEncoder,
    ThreatModel,
    adversarial_examples,
    make_adversarial_scorer,
)

PARTS = ("dense", "memmap", "sparse", "cluster", "limit")
FIT, FIT_NONE, FIT_FEW = "fit, all labels", "fit, no labels", "fit, 100 labels"
TRANSFORM, SCORE, REFUSE = "transform", "score", "adversarial_examples"
SERIAL, DASK, DASK_STOPPED = "serial", "Dask", "Dask, one worker stopped"

DENSE_ATTACKER = {"epsilon": 0.1}
# Any word's weight may move, by about a hundredth of a stored cell, but not below 0.
TEXT_ATTACKER = {"epsilon": 0.001, "threat": ThreatModel(bounds=(0, None))}
DENSE_COLUMNS, N_CLUSTERS, WORDS_PER_ROW = 100, 8, 135
FEW_LABELS, HEAD_ROWS, HELD_OUT_ROWS, CHUNK_ROWS = 100, 10_000, 2_000, 10_000

Rows = np.ndarray | sparse.csr_matrix
Result = dict[str, object]


@dataclass(frozen=True)
class Sizes:
    """The larger size of each measurement. The smaller is a tenth of it."""

    dense_rows: int = 1_000_000
    sparse_rows: int = 50_000
    sparse_columns: int = 20_000
    sparse_scored_rows: int = 2_000
    search_rows: int = 3_000
    working_memory: int | None = None  # None keeps scikit-learn's default


QUICK = Sizes(5_000, 2_000, 1_000, 200, 600, working_memory=1)


@dataclass(frozen=True)
class Case:
    """What one process measures, and the key of its row in the records."""

    part: str
    operation: str
    rows: int
    columns: int = DENSE_COLUMNS

    @property
    def is_sparse(self) -> bool:
        return self.part in ("sparse", "limit")

    @property
    def attacker(self) -> dict[str, Any]:
        return TEXT_ATTACKER if self.is_sparse else DENSE_ATTACKER


def cases_of(part: str, sizes: Sizes) -> list[Case]:
    """List a part's measurements, with each fit before those that use its model."""
    if part == "cluster":
        return [Case(part, w, sizes.search_rows) for w in (SERIAL, DASK, DASK_STOPPED)]
    if part == "limit":
        return [Case(part, REFUSE, sizes.sparse_rows, sizes.sparse_columns)]
    columns, larger = DENSE_COLUMNS, dict.fromkeys([FIT, TRANSFORM], sizes.dense_rows)
    if part == "memmap":
        return [Case(part, operation, rows) for operation, rows in larger.items()]
    if part == "dense":
        operations = [FIT, FIT_NONE, FIT_FEW, TRANSFORM, SCORE]
        larger = dict.fromkeys(operations, sizes.dense_rows)
    else:
        columns = sizes.sparse_columns
        larger = dict.fromkeys([FIT, FIT_NONE, TRANSFORM], sizes.sparse_rows)
        larger[SCORE] = sizes.sparse_scored_rows
    return [
        Case(part, operation, size, columns)
        for operation, rows in larger.items()
        for size in (rows // 10, rows)
    ]


def dense_rows(n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw from overlapping Gaussian clusters, half of them in each class."""
    centres = np.random.default_rng(0).normal(0, 0.35, (N_CLUSTERS, DENSE_COLUMNS))
    cluster = rng.integers(N_CLUSTERS, size=n_rows)
    X = centres[cluster] + rng.normal(size=(n_rows, DENSE_COLUMNS))
    return X.astype(np.float32), cluster % 2


def text_rows(
    n_rows: int, n_words: int, rng: np.random.Generator
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Draw TF-IDF rows. Words follow Zipf's law, but each class has its own topic."""
    ranks = np.arange(1, n_words + 1)
    is_topical = (ranks > 100) & (ranks <= 200)
    topics = normalize([is_topical & (ranks % 2 == label) for label in (0, 1)], "l1")
    frequencies = 0.8 * normalize([1 / ranks], "l1") + 0.2 * topics
    y = rng.integers(2, size=n_rows)
    words = np.empty((n_rows, WORDS_PER_ROW), np.int32)
    for label, shares in enumerate(frequencies):
        words[y == label] = rng.choice(n_words, words[y == label].shape, p=shares)
    # From the true frequencies, so that every chunk gets the same weights.
    idf = 1 - np.log(1 - (1 - frequencies.mean(axis=0)) ** WORDS_PER_ROW)
    cells = np.repeat(np.arange(n_rows), WORDS_PER_ROW), words.ravel()
    X = sparse.csr_matrix((idf[words.ravel()], cells), shape=(n_rows, n_words))
    return normalize(X), y


def draw(case: Case, n_rows: int, rng: np.random.Generator) -> tuple[Rows, np.ndarray]:
    if case.is_sparse:
        return text_rows(n_rows, case.columns, rng)
    return dense_rows(n_rows, rng)


def chunks(case: Case) -> Iterator[tuple[slice, Rows, np.ndarray]]:
    rng = np.random.default_rng(case.rows)
    for start in range(0, case.rows, CHUNK_ROWS):
        stop = min(start + CHUNK_ROWS, case.rows)
        yield slice(start, stop), *draw(case, stop - start, rng)


@dataclass(frozen=True)
class Files:
    """What the processes hand each other. Models outlast the run, so it can resume."""

    scratch: Path
    models: Path

    def write_data(self, case: Case) -> None:
        X_path, y_path = self._data_paths(case)
        if y_path.exists():
            return
        y = np.empty(case.rows, np.int64)
        if case.is_sparse:
            _, blocks, labels = zip(*chunks(case), strict=True)
            sparse.save_npz(X_path, sparse.vstack(blocks), compressed=False)
            np.concatenate(labels, out=y)
        else:
            shape = case.rows, case.columns
            X = np.lib.format.open_memmap(X_path, "w+", np.float32, shape)
            for rows, block, labels in chunks(case):
                X[rows], y[rows] = block, labels
            X.flush()
        np.save(y_path, y)

    def read_data(self, case: Case) -> tuple[Rows, np.ndarray]:
        X_path, y_path = self._data_paths(case)
        if case.is_sparse:
            return sparse.load_npz(X_path), np.load(y_path)
        return np.load(X_path, "r" if case.part == "memmap" else None), np.load(y_path)

    def model(self, case: Case) -> Path:
        return self.models / f"{case.part}-{case.rows}x{case.columns}.joblib"

    def _data_paths(self, case: Case) -> tuple[Path, Path]:
        suffix = "npz" if case.is_sparse else "npy"
        stem = f"{case.rows}x{case.columns}-{suffix}"
        return self.scratch / f"{stem}-X.{suffix}", self.scratch / f"{stem}-y.npy"


def make_encoder(case: Case, **params: Any) -> AdversarialContrastiveEncoder:
    return AdversarialContrastiveEncoder(
        **case.attacker, max_iter=1, random_state=0
    ).set_params(**params)


def small_model(case: Case) -> Pipeline:
    model = make_pipeline(make_encoder(case), LogisticRegression())
    return model.fit(*draw(case, 64, np.random.default_rng(0)))


def warm_up() -> None:
    """Pay for the imports that the first fit and the first attack set off."""
    case = Case("dense", FIT, 64)
    X, y = draw(case, case.rows, np.random.default_rng(0))
    make_adversarial_scorer(**case.attacker)(small_model(case), X, y)


def peak_megabytes() -> float:
    """Read VmHWM, since getrusage would report the parent's peak if that is higher."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measured(work: Callable[[], Any]) -> tuple[Any, Result]:
    start = time.perf_counter()
    outcome = work()
    seconds = time.perf_counter() - start
    return outcome, {
        "seconds": round(seconds, 4),
        "peak_mb": round(peak_megabytes(), 1),
    }


def measure_fit(case: Case, files: Files) -> Result:
    X, y = files.read_data(case)
    encoder, labels, head_rows = make_encoder(case), y, slice(HEAD_ROWS)
    if case.operation == FIT_NONE:
        labels = None
    elif case.operation == FIT_FEW:
        encoder.set_params(unlabeled=-1)
        labels, head_rows = y.copy(), slice(FEW_LABELS)
        labels[FEW_LABELS:] = -1
    _, result = measured(lambda: encoder.fit(X, labels))
    head = LogisticRegression().fit(encoder.transform(X[head_rows]), y[head_rows])
    model = make_pipeline(encoder, head)
    if case.operation == FIT:
        joblib.dump(model, files.model(case))
    held_out = draw(case, HELD_OUT_ROWS, np.random.default_rng(1))
    return {**result, "quality": round(model.score(*held_out), 4)}


def measure_use(case: Case, files: Files, sizes: Sizes) -> Result:
    model = joblib.load(files.model(source_of_model(case, sizes)))
    X, y = files.read_data(case)
    if case.operation == TRANSFORM:
        return measured(lambda: model[0].transform(X))[1]
    scorer = make_adversarial_scorer(**case.attacker)
    auc, result = measured(lambda: scorer(model, X, y))
    return {**result, "quality": round(auc, 4)}


def source_of_model(case: Case, sizes: Sizes) -> Case:
    """Both sizes use the larger fit's model, so that only the rows differ."""
    rows = sizes.sparse_rows if case.is_sparse else sizes.dense_rows
    return replace(case, operation=FIT, rows=rows)


def refusal(case: Case, model: Pipeline, X: Rows, y: np.ndarray) -> str | None:
    try:
        adversarial_examples(model, X, y, **case.attacker)
    except ValueError as error:
        return str(error)
    return None


def measure_limit(case: Case, files: Files, sizes: Sizes) -> Result:
    model, (X, y) = small_model(case), files.read_data(case)
    # A few megabytes first: without the limit, the whole request could fill memory.
    few = slice(2**19 // case.columns)
    with config_context(working_memory=1):
        if refusal(case, model, X[few], y[few]) is None:
            return {"note": "Not refused on a sample, so not tried on all rows."}
    with config_context(working_memory=sizes.working_memory):
        message, result = measured(lambda: refusal(case, model, X, y))
    return {**result, "note": message or "Not refused."}


def measure_search(case: Case, files: Files) -> Result:
    from benchmarks import cluster  # the other parts do not need Dask

    X, y = files.read_data(case)
    folds = list(StratifiedKFold(3).split(X, y))
    with TemporaryDirectory() as folder, ExitStack() as stack:
        fatal_fit = 4 if case.operation == DASK_STOPPED else None
        log = cluster.FitLog(Path(folder), fatal_fit)
        encoder = make_encoder(case, max_iter=2, callbacks=[log])
        if case.operation != SERIAL:
            client = stack.enter_context(cluster.local_cluster())
            client.run(warm_up)
            stack.enter_context(cluster.on_workers(client, X, y, folds))
        search, result = measured(lambda: cluster.make_search(encoder, folds).fit(X, y))
        workers = log.workers()
    return {
        **result,
        "note": f"{len(workers)} on {len(set(workers))} workers",
        "scores": json.dumps(cluster.fold_scores(search).tolist()),
    }


def measure(case: Case, files: Files, sizes: Sizes) -> Result:
    """Return a case's row of the records. Call it in a new process."""
    warm_up()
    imports = round(peak_megabytes(), 1)
    if case.part == "cluster":
        result = measure_search(case, files)
    elif case.part == "limit":
        result = measure_limit(case, files, sizes)
    elif case.operation in (TRANSFORM, SCORE):
        result = measure_use(case, files, sizes)
    else:
        result = measure_fit(case, files)
    blank = dict.fromkeys(["seconds", "peak_mb", "quality", "note", "scores"])
    return {**asdict(case), "imports_mb": imports, **blank, **result}


def in_own_process(case: Case, files: Files, sizes: Sizes) -> Result:
    if case.operation in (TRANSFORM, SCORE):
        source = source_of_model(case, sizes)
        if not files.model(source).exists():
            in_own_process(source, files, sizes)
    files.write_data(case)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, case, files, sizes).result()


def cost_cells(run: Any) -> dict[str, str]:
    return {
        "Rows": f"{run.rows:,} × {run.columns:,}",
        "Seconds": f"{run.seconds:.2f}",
        "Peak MB": f"{run.peak_mb:,.0f}",
        "Added MB": f"{run.added_mb:,.0f}",
    }


def growth_cells(run: Any, smaller: Any) -> dict[str, str]:
    quality = "adversarial AUC" if run.operation == SCORE else "held-out accuracy"
    cells = {**cost_cells(run), "Time ratio": "", "Added ratio": ""}
    if smaller is not None:
        cells["Time ratio"] = f"{run.seconds / smaller.seconds:.1f}"
        if smaller.added_mb > 0:
            cells["Added ratio"] = f"{run.added_mb / smaller.added_mb:.1f}"
    cells["Quality"] = "" if pd.isna(run.quality) else f"{quality} {run.quality:.3f}"
    return cells


def growth_table(runs: list[Any]) -> list[dict[str, str]]:
    by_size = {(run.operation, run.rows): run for run in runs}
    return [
        growth_cells(run, by_size.get((run.operation, run.rows // 10))) for run in runs
    ]


def search_table(runs: list[Any]) -> list[dict[str, str]]:
    scores = {run.operation: np.array(json.loads(run.scores)) for run in runs}
    gaps = {way: np.abs(each - scores[SERIAL]).max() for way, each in scores.items()}
    return [
        {
            **cost_cells(run),
            "Fits begun": "" if run.operation == SERIAL else run.note,
            "Largest difference in scores": f"{gaps[run.operation]:.2g}",
        }
        for run in runs
    ]


def limit_table(runs: list[Any]) -> list[dict[str, str]]:
    return [
        {**(cost_cells(run) if pd.notna(run.seconds) else {}), "Message": run.note}
        for run in runs
    ]


TABLES = {
    "dense": ("Dense float32 rows in memory", growth_table),
    "memmap": ("Memory-mapped float32 rows", growth_table),
    "sparse": ("Sparse TF-IDF rows", growth_table),
    "cluster": ("A search of 4 candidates on 3 folds", search_table),
    "limit": ("A request past the limit", limit_table),
}


def report(part: str, cases: list[Case], records: Records) -> None:
    frame = records.to_frame()
    frame["added_mb"] = frame["peak_mb"] - frame["imports_mb"]
    on_record = {
        Case(run.part, run.operation, run.rows, run.columns): run
        for run in frame.itertuples()
    }
    runs = [on_record[case] for case in cases if case.part == part]
    title, table = TABLES[part]
    index = [run.operation for run in runs]
    print_table(title, "Operation", pd.DataFrame(table(runs), index))


def parse_args(argv: list[str] | None) -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--quick", action="store_true", help="tiny sizes, in scaling-quick.csv")
    add("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    add("--skip", nargs="+", default=[], help="operations, as the tables name them")
    add("--out", type=Path, default=Path("results"), help="for the CSV and the models")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    """Run the benchmark and print its tables."""
    args = parse_args(argv)
    sizes, name = (QUICK, "scaling-quick") if args.quick else (Sizes(), "scaling")
    records, models = Records(args.out / f"{name}.csv"), args.out / f"{name}-models"
    models.mkdir(parents=True, exist_ok=True)
    cases = [case for part in args.only for case in cases_of(part, sizes)]
    cases = [case for case in cases if case.operation not in args.skip]
    with TemporaryDirectory() as scratch:
        for case in cases:
            if not records.has(asdict(case)):
                print(f"{case.part}: {case.operation}, {case.rows:,} rows", flush=True)
                records.append(
                    in_own_process(case, Files(Path(scratch), models), sizes)
                )
    for part in args.only:
        report(part, cases, records)


if __name__ == "__main__":
    main()
