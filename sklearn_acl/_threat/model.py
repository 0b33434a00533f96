"""The public description of an attacker."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._data.containers import is_frame
from .._validation import check_count, check_option
from .expressions import parse_constraint, parse_formula

COLUMN_FIELDS = ("immutable", "integer", "increase_only", "decrease_only")
_VALUE_FIELDS = (
    "scale",
    "relative",
    "bounds",
    "categories",
    "fill",
    "category_cost",
    "derived",
)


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
    scale : per-column values or "std", default=None
        One multiplier of `epsilon` per numeric column. "std" is the standard deviation
        of each column of more than two values, over the rows handed to that call, and
        0 for the rest. Given by name, `scale` and `relative` must between them cover
        every column that can slide.
    relative : per-column values, default=None
        ``{column: share}``. A cell's scale is that share of its own clean magnitude,
        plus its `scale` if it has one: ``{"amount": 0.2}`` at ε = 1 is ±20%.
    bounds : (low, high), default=None
        Per-column values, or None for no limit. Training rows must respect them. In
        scoring, a cell that is already outside may only move inwards.
    immutable : columns, default=None
        Columns that cannot move.
    others : {None, "immutable"}, default=None
        With "immutable", a column that no field names cannot move. One that only
        `fill` or `blank` names does not slide.
    integer : columns, default=None
        Columns that move by whole numbers.
    increase_only, decrease_only : columns, default=None
        Columns that move in one direction.
    categories : dict, default=None
        ``{column: values it may switch to}``, for strings, flags and integer codes.
        Text, dates and columns of dtype bool stay unless they are listed. NaN among
        the values means the same as `blank`.
    one_hot : list of columns, default=None
        Groups of 0/1 columns, each of which is one categorical variable. All zeros is
        a level if some row shows it, as with ``drop_first``, or if the group lists
        None beside its columns.
    fill : dict, default=None
        ``{column: (low, high)}``: any value of that range may go into a missing cell.
        A column of text takes a list of values. A marker that the model reads as
        missing, such as ``missing=-999``, is a missing cell.
    blank : columns, default=None
        Columns whose cells may be left empty. Filling and blanking are switches.
    category_cost : dict or float, default=None
        ``{column: cost}``, in the units of `epsilon`. A switch counts in the norm as
        one move of that size; by default it is free. Any column of a `one_hot` group
        names the group.
    max_category_changes : int, default=None
        How many variables may switch per row; by default all at once.
    derived : dict, default=None
        ``{column: expression}``, such as ``{"ratio": "amount / income"}``. The column
        never moves by itself, and is recomputed from the moved row. Expressions are
        parsed, never run. They hold numbers, column names (in backticks if odd; ``x0``,
        ``x1`` for an array), ``+ - * / **``, and ``abs``, ``exp``, ``log``, ``log1p``,
        ``log2``, ``log10``, ``sqrt``, ``min`` and ``max``.
    constraints : list of str, default=None
        Linear inequalities, such as ``["loan <= price", "a + b <= 1"]``. A row that
        already breaks one may not break it further.
    classes : list, default=None
        The classes whose rows the attacker controls; by default all.

    Examples
    --------
    >>> ThreatModel(bounds=(0, None), increase_only=["n_links"], classes=["spam"])
    ThreatModel(bounds=(0, None), increase_only=('n_links',), classes=('spam',))
    """

    # A threat that was pickled without a field reads the default from the class.
    norm: float = np.inf
    scale: Any = None
    relative: Any = None
    bounds: Any = None
    immutable: Any = None
    others: str | None = None
    integer: Any = None
    increase_only: Any = None
    decrease_only: Any = None
    categories: Any = None
    one_hot: Any = None
    fill: Any = None
    blank: Any = None
    category_cost: Any = None
    max_category_changes: int | None = None
    derived: Any = None
    constraints: Any = None
    classes: Any = None

    def __post_init__(self) -> None:
        for name in _VALUE_FIELDS:
            object.__setattr__(self, name, _freeze(getattr(self, name)))
        for name in (*COLUMN_FIELDS, "one_hot", "blank", "constraints", "classes"):
            object.__setattr__(self, name, _freeze_list(getattr(self, name)))
        self._check_shapes()
        for formula in (self.derived or {}).values():
            parse_formula(formula)
        for constraint in self.constraints or ():
            parse_constraint(constraint)

    def _check_shapes(self) -> None:
        check_option(self.norm, "norm", (np.inf, 2, 1))
        if self.others is not None:
            check_option(self.others, "others", ("immutable", None))
        if self.max_category_changes is not None:
            check_count(self.max_category_changes, "max_category_changes", minimum=0)
        if self.bounds is not None and not (
            isinstance(self.bounds, tuple) and len(self.bounds) == 2
        ):
            raise ValueError(f"bounds must be a pair (low, high); got {self.bounds!r}.")
        if not isinstance(self.derived, Mapping | None):
            raise ValueError(
                "derived must be a dict from a column to its formula, such as "
                f"{{'ratio': 'amount / income'}}; got {self.derived!r}."
            )
        for name, what in (
            ("categories", "a list of the values that it may switch to"),
            ("fill", "the (low, high) that a missing cell may take"),
        ):
            if (given := getattr(self, name)) is not None and not (
                isinstance(given, Mapping)
                and all(isinstance(values, tuple) for values in given.values())
            ):
                raise ValueError(
                    f"{name} must be a dict from a column to {what}; got {given!r}."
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


def check_threat(threat: object) -> ThreatModel:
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
    if is_frame(value) and value.shape[0] == 1:  # such as the `std()` of a polars frame
        (value,) = nw.from_native(value, eager_only=True).rows(named=True)
    if hasattr(value, "items"):  # a dict or a Series
        return FrozenDict({_freeze(key): _freeze(item) for key, item in value.items()})
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
        return tuple(value.flat) if value.ndim else value  # `tolist` may give integers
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
