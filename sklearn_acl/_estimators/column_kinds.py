"""Decide which columns of a raw table are numbers, categories or neither."""

import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable
from datetime import date, time, timedelta
from typing import Any

import numpy as np

from .._data.containers import extremes
from .._data.labels import is_missing, is_number
from .._data.table import Table
from .._threat import ThreatModel
from .._threat.columns import find_column, find_columns, reject

_FEW_LEVELS = 50
_MIN_ROWS = 10  # of a level among many, which may be one person's name
_MIN_SHARE = 0.002  # so a column has at most 500 levels
_MIN_SHARE_AMONG_RARE = 0.05
_MAX_DATES_READ = 1000
_ID_NAME = re.compile(r"(?i:(^|[\W_])id|^index|^row.?number|^)$|[a-z]I[Dd]$|^Unnamed: ")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""( \d{{4}} ([-/.]) \d\d? \2 \d\d?            # 2024-01-31
         | \d\d? ([-/.]) \d\d? \3 (19|20)\d\d     # 31.01.2024
         | \d\d? / \d\d? / \d\d                    # 1/31/24
         | (\d\d? [-\s] {_MONTH} | {_MONTH} \s \d\d?) ,? [-\s] (\d\d){{1,2}}
         ) (,? [\sT] \d\d?:\d\d .*)?""",
    re.VERBOSE | re.IGNORECASE,
)
_TIMES = np.datetime64 | np.timedelta64 | date | time | timedelta


def sort_columns(table: Table, threat: ThreatModel) -> tuple[list[str], list[list]]:
    """Return the kind of each column, and the levels to encode of each "category".

    The other kinds are "number", and three that are not used: "empty", "date", whose
    later values would all lie outside the training range, and "identifier or text".
    """
    names = table.names or range(table.n_columns)
    counts = Counter(names)
    is_repeated = np.array([counts[name] > 1 for name in names])
    reject(table, is_repeated, "X repeats the names of {}. Rename or drop them.")
    listed: dict[int, list[Any]] = defaultdict(list)
    for field in ("categories", "fill"):
        for key, values in (getattr(threat, field) or {}).items():
            listed[find_column(table, key, field)] += values
    blank = find_columns(table, threat.blank, "blank")
    kinds, levels = [], []
    for column, is_empty in enumerate(np.isnan(extremes(table.cells)[0])):
        wanted = listed[column] + [np.nan] * int(blank[column])
        if column in table.levels:
            kind, kept = _sort_levels(table, column, wanted)
            levels += [kept] if kind == "category" else []
        elif _ID_NAME.search(str(names[column])) and _counts_rows(table, column):
            kind = "identifier or text"
        else:
            kind = "empty" if is_empty else "number"
        kinds.append(kind)
    if not {"number", "category"} & set(kinds):
        table.check_numbers_as_text()
        raise ValueError(
            "X has no column of numbers or of categories to learn from: "
            f"{dict(zip(names[:8], kinds, strict=False))}. If it comes from a file, "
            "check the separator and the header row. Text needs a vectorizer."
        )
    return kinds, levels


def read_level(value: Any, as_text: bool = False) -> Any:
    """Return a cell as NaN for any kind of gap, else as a string or a number."""
    if _is_gap(value):
        return np.nan
    if type(value) is str or (is_number(value) and not as_text):
        return value
    # Whether 1 arrives as 1.0 depends on the other rows of its batch.
    return str(float(value)).removesuffix(".0") if is_number(value) else str(value)


def spelling(level: Any) -> str:
    """Return what stays of a level when it is typed again, or passes for a number."""
    text = " ".join(unicodedata.normalize("NFKC", str(level)).casefold().split())
    text = text.removesuffix(".0").rstrip(".").lstrip("0")
    return {"true": "1", "false": ""}.get(text, text)


def _counts_rows(table: Table, column: int) -> bool:
    """Whether each row has a whole number of its own."""
    cells = table.column(column)
    return len(np.unique(cells[cells == cells.round()])) == len(cells)


def _sort_levels(table: Table, column: int, wanted: list[Any]) -> tuple[str, list]:
    values = table.levels[column]
    present = [value for value in values if not _is_gap(value)]
    listed = [value for value in wanted if not _is_gap(value)]
    if not present:
        return "empty", []
    if any(isinstance(value, complex) for value in present):
        raise ValueError(f"Complex data in column {table.describe(column)}. Drop it.")
    if not all(isinstance(value, Hashable) for value in present):  # such as lists
        return "identifier or text", []
    sample = present[:: 1 + len(present) // _MAX_DATES_READ]
    if not listed and 2 * sum(map(_is_date, sample)) > len(sample):
        return "date", []
    as_text = not all(map(is_number, present + listed))
    counts: Counter[Any] = Counter()
    codes = table.column(column).astype(int)
    for value, count in zip(values, np.bincount(codes).tolist(), strict=True):
        counts[read_level(value, as_text)] += count
    has_gaps = counts.pop(np.nan, 0) > 0 or len(listed) < len(wanted)
    kept = sorted(_frequent(counts) | {read_level(v, as_text) for v in listed})
    if not kept:
        return "identifier or text", []
    _warn_if_alike(table.describe(column), kept)
    return "category", kept + [np.nan] * has_gaps


def _is_gap(value: Any) -> bool:
    return not value if isinstance(value, str) else is_missing(value)


def _is_date(value: Any) -> bool:
    return isinstance(value, _TIMES) or bool(_DATE.fullmatch(str(value).strip()))


def _frequent(counts: Counter[Any]) -> set[Any]:
    """Return the levels that enough rows share for them to be more than a name."""
    total = counts.total()
    least = 2 if len(counts) <= _FEW_LEVELS else max(_MIN_ROWS, _MIN_SHARE * total)
    if 2 * sum(count for count in counts.values() if count >= least) < total:
        least = max(_MIN_ROWS, _MIN_SHARE_AMONG_RARE * total)
    return {level for level, count in counts.items() if count >= least}


def _warn_if_alike(column: str, levels: list[Any]) -> None:
    first: dict[str, Any] = {}
    for level in levels:
        if (other := first.setdefault(spelling(level), level)) != level:
            warnings.warn(
                f"Column {column} holds {other!r} and {level!r}, which are read as two "
                "levels. If they are the same, spell them alike.",
                stacklevel=2,
            )
            return
