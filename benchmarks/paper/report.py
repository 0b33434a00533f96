"""Turn the runs on disk into figures and verdicts."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..records import Records
from .figures import gap_figure, rate_figure
from .runner import Run, key_of
from .verdicts import judge_gaps, judge_rates

_DPI = 110


def finished_repeats(runs: Sequence[Run], records: Records) -> pd.DataFrame:
    """Return the results of those repeats in which a data set has all its runs."""
    results = records.to_frame()
    if results.empty or not runs:
        return pd.DataFrame()
    plan = pd.DataFrame(map(key_of, runs))
    rows = plan.merge(results.drop_duplicates(list(plan)), how="left", indicator=True)
    finished = rows.groupby(["dataset", "repeat"]).filter(
        lambda repeat: (repeat["_merge"] == "both").all()
    )
    # The runs that were missing have turned the integer columns into floats.
    return finished[list(results)].astype(results.dtypes)


def report_gaps(results: pd.DataFrame, out: Path) -> None:
    gap_figure(results).savefig(out / "paper-gaps.png", dpi=_DPI)
    _publish(judge_gaps(results), out / "gap_verdicts.txt")


def report_rates(results: pd.DataFrame, out: Path) -> None:
    rate_figure(results).savefig(out / "paper-rates.png", dpi=_DPI)
    _publish(judge_rates(results), out / "rate_verdicts.txt")


def _publish(verdicts: pd.DataFrame, path: Path) -> None:
    table = verdicts.to_string(index=False, float_format="{:.5f}".format)
    path.write_text(f"{table}\n", encoding="utf-8")
    print(f"\n{table}")
