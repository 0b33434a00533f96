"""A CSV file that grows by one row per run, so that a benchmark can resume."""

import csv
from collections.abc import Mapping
from pathlib import Path

import pandas as pd


class Records:
    """Results on disk. Delete a row, or the file, to have it measured again."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def has(self, key: Mapping[str, object]) -> bool:
        """Tell whether some row holds all the values in ``key``."""
        return any(_matches(row, key) for row in self._rows())

    def remove(self, key: Mapping[str, object]) -> None:
        """Delete the rows that hold all the values in ``key``."""
        if self.has(key):
            rows = self._rows()
            kept = [row for row in rows if not _matches(row, key)]
            pd.DataFrame(kept, columns=list(rows[0])).to_csv(self.path, index=False)

    def append(self, row: Mapping[str, object]) -> None:
        """Write a row at once, so that an interruption loses one run at most."""
        rows = self._rows()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a" if rows else "w", newline="") as file:
            columns = list(rows[0] if rows else row)
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            if not rows:
                writer.writeheader()
            writer.writerow(row)

    def to_frame(self) -> pd.DataFrame:
        """Return every row written so far."""
        return pd.read_csv(self.path) if self._rows() else pd.DataFrame()

    def _rows(self) -> list[dict[str, str]]:
        if not self.path.exists():
            return []
        with self.path.open(newline="") as file:
            return list(csv.DictReader(file))


def _matches(row: Mapping[str, str], key: Mapping[str, object]) -> bool:
    return all(row.get(column) == str(value) for column, value in key.items())
