"""The public description of an attacker."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .._validation import check_count, check_option

COLUMN_FIELDS = ("immutable", "integer", "increase_only", "decrease_only")


@dataclass(frozen=True, kw_only=True, repr=False)
class ThreatModel:
    """The shape of an attack; `epsilon`, passed beside it, is its size.

    A threat is an immutable value that learns nothing, so every fold, candidate and
    baseline faces the same attacker. Columns are named by index, mask or name.
    Per-column values are a scalar, an array, or a dict or Series by name.

    Parameters
    ----------
    norm : {np.inf, 2, 1}, default=np.inf
        The norm of the ball, after each column's move is divided by its `scale`.
    scale : per-column values, default=None
        One multiplier of `epsilon` per numeric column, such as ``X.std(axis=0)``.
        Given by name, it must cover every column that can move. A column's budget is
        the same on every row.
    bounds : (low, high), default=None
        Per-column values, or None for no limit. Training rows must respect them. In
        scoring, a cell that is already outside may only move inwards.
    immutable : columns, default=None
        Columns that cannot move. It wins over every other field.
    integer : columns, default=None
        Columns that move by whole numbers. It needs ``norm=np.inf``.
    increase_only, decrease_only : columns, default=None
        Columns that move in one direction.
    categories : dict, default=None
        ``{column: values it may switch to}``, for strings, flags and integer codes.
        A string column that is not listed cannot move.
    one_hot : list of columns, default=None
        Groups of 0/1 columns, each of which is one categorical variable.
    max_category_changes : int, default=1
        How many of the variables in `categories` and `one_hot` may switch per row.
    classes : list, default=None
        The classes whose rows the attacker controls; by default all.

    Examples
    --------
    >>> ThreatModel(bounds=(0, None), increase_only=["n_links"], classes=["spam"])
    ThreatModel(bounds=(0, None), increase_only=('n_links',), classes=('spam',))
    """

    norm: float = np.inf
    scale: Any = None
    bounds: Any = None
    immutable: Any = None
    integer: Any = None
    increase_only: Any = None
    decrease_only: Any = None
    categories: Any = None
    one_hot: Any = None
    max_category_changes: int = 1
    classes: Any = None

    def __post_init__(self) -> None:
        for name in ("scale", "bounds", "categories"):
            object.__setattr__(self, name, _freeze(getattr(self, name)))
        for name in (*COLUMN_FIELDS, "one_hot", "classes"):
            object.__setattr__(self, name, _freeze_list(getattr(self, name)))
        self._check_shapes()

    def _check_shapes(self) -> None:
        check_option(self.norm, "norm", (np.inf, 2, 1))
        check_count(self.max_category_changes, "max_category_changes", minimum=0)
        if self.bounds is not None and not (
            isinstance(self.bounds, tuple) and len(self.bounds) == 2
        ):
            raise ValueError(f"bounds must be a pair (low, high); got {self.bounds!r}.")
        if self.integer and self.norm != np.inf:
            raise ValueError(f"integer needs norm=np.inf; got norm={self.norm!r}.")
        if self.categories is not None and not (
            isinstance(self.categories, Mapping)
            and all(isinstance(levels, tuple) for levels in self.categories.values())
        ):
            raise ValueError(
                "categories must be a dict from a column to a list of the values that "
                f"it may switch to; got {self.categories!r}."
            )
        if not all(isinstance(group, tuple) for group in self.one_hot or ()):
            raise ValueError(
                "one_hot must be a list of groups of columns, such as [[0, 1, 2]]; "
                f"got {self.one_hot!r}."
            )
        if self.classes == ():
            raise ValueError("classes is empty. List a class, or pass None for all.")

    def __repr__(self) -> str:
        changed = (
            f"{field.name}={getattr(self, field.name)!r}"
            for field in fields(self)
            if getattr(self, field.name) != field.default
        )
        return f"ThreatModel({', '.join(changed)})"


def check_threat(threat: Any) -> ThreatModel:
    if not isinstance(threat, ThreatModel | None):
        raise ValueError(f"threat must be a ThreatModel or None; got {threat!r}.")
    return threat or ThreatModel()


class FrozenDict(Mapping):
    """A mapping that can be hashed and pickled, and not changed."""

    def __init__(self, items: Mapping) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Any:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def _freeze(value: Any) -> Any:
    """Copy a value as plain Python data that cannot change."""
    if hasattr(value, "items"):  # a dict or a Series
        return FrozenDict({_freeze(key): _freeze(item) for key, item in value.items()})
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if hasattr(value, "__iter__") and not isinstance(value, str | bytes):
        return tuple(_freeze(item) for item in value)
    return value


def _freeze_list(value: Any) -> Any:
    """Like `_freeze`, where one item or a Series can stand for a list."""
    if value is None:
        return None
    frozen = _freeze(value)
    if isinstance(frozen, Mapping):
        if all(isinstance(item, bool) for item in frozen.values()):  # a mask by name
            return tuple(name for name, chosen in frozen.items() if chosen)
        return tuple(frozen.values())
    return frozen if isinstance(frozen, tuple) else (frozen,)
