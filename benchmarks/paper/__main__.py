"""Test the claims of the paper's Figures 1 and 2, and measure its two rates."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..records import Records
from .data import load
from .design import FULL, IMAGES, QUICK, TABLES
from .gaps import gap_runs
from .rates import rate_runs
from .report import finished_repeats, report_gaps, report_rates
from .runner import complete

_PARTS = ("rates", *TABLES, *IMAGES)


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    protocol = QUICK if options.quick else FULL
    out = options.out or Path("results", f"paper-{protocol.name}")
    gaps, rates = Records(out / "gaps.csv"), Records(out / "rates.csv")
    datasets = [name for name in protocol.settings if name in options.only]
    fits = gap_runs(protocol, options.data_dir, datasets)
    sweeps = rate_runs(protocol) if "rates" in options.only else []
    if not options.report_only:
        _check_data(datasets, options.data_dir)
        complete(sweeps, rates, "rates")
        complete(fits, gaps, "gaps")
    gap_results = finished_repeats(fits, gaps)
    rate_results = finished_repeats(sweeps, rates)
    if gap_results.empty and rate_results.empty:
        raise SystemExit(
            f"{out} holds no finished repeat of the {protocol.name} protocol. Check "
            "--out and --quick, or drop --report-only."
        )
    if not gap_results.empty:
        report_gaps(gap_results, out)
    if not rate_results.empty:
        report_rates(rate_results, out)
    print(f"\nThe runs, figures and verdicts are in {out}.")


def _check_data(datasets: Sequence[str], data_dir: Path | None) -> None:
    """Miss a data set now, and not half an hour into the runs."""
    for name in datasets:
        try:
            load(name, data_dir)
        except OSError as error:
            advice = "" if data_dir else " Without OpenML, pass --data-dir."
            raise SystemExit(f"Cannot load {name}: {error}{advice}") from error


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.paper", description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="try every step on a few rows"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="where to write, and resume from (default: results/paper-full or -quick)",
    )
    parser.add_argument(
        "--data-dir",
        type=Path,
        metavar="DIR",
        help="a directory of .npz files (default: fetch from OpenML)",
    )
    parser.add_argument(
        "--only", nargs="+", choices=_PARTS, default=_PARTS, help="run these parts"
    )
    parser.add_argument(
        "--report-only", action="store_true", help="draw and judge what has finished"
    )
    return parser.parse_args(argv)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. The same command resumes from here.") from None
