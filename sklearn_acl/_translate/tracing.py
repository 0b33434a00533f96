"""Follow the user's code on a stand-in for a DataFrame, which holds no values.

The stand-in offers only operations that take each cell by itself. Code that runs to
its end on it can thus neither mix columns nor look at one that it hands on, whatever
the rows. Any other operation raises an exception.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from sklearn.preprocessing import FunctionTransformer

from .._data.containers import column_names
from .._typing import TableLike
from .trust import why_untrusted

_CELLWISE = {"astype", "fillna", "map", "applymap", "replace"}
_OF_STRINGS = {"lower", "upper", "casefold", "title", "capitalize", "normalize"}
_OF_STRINGS |= {"strip", "lstrip", "rstrip", "removeprefix", "removesuffix"}
_OF_STRINGS |= {"replace", "translate", "slice", "zfill", "encode", "decode"}


def trace(step: Any, X: TableLike) -> list[tuple[int, bool]]:
    """Return the input that each output comes from, and whether its cells changed."""
    names = column_names(X) or []
    columns = map(_Column, range(len(names)), X.dtypes)
    frame = _Frame(dict(zip(names, columns, strict=True)), X)
    if isinstance(step, FunctionTransformer) and not why_untrusted(step):
        output = step.func(frame, **step.kw_args or {})
    else:
        output = step.transform(frame)
    return [(column.source, column.is_changed) for column in output.by_name.values()]


def _cellwise(result: Any) -> Callable[..., Any]:
    """Return a method that gives `result`, unless its arguments bring in a column."""

    def holds_column(value: Any) -> bool:
        if isinstance(value, dict | list | tuple):
            parts = value.values() if isinstance(value, dict) else value
            return any(map(holds_column, parts))
        return isinstance(value, _Column | _Frame)

    def method(*args: Any, **options: Any) -> Any:
        if options.get("inplace") or holds_column([args, options]):
            raise TypeError("This may mix columns.")
        return result

    return method


@dataclass(frozen=True, eq=False)
class _Column:
    source: int
    dtype: Any
    is_changed: bool = False
    methods: frozenset[str] = frozenset({*_CELLWISE, "apply"})

    def __getattr__(self, name: str) -> Any:
        if name == "str":
            return replace(self, methods=frozenset(_OF_STRINGS))
        if name not in self.methods:
            raise TypeError(f"{name} may not take each cell by itself.")
        return _cellwise(_Column(self.source, self.dtype, is_changed=True))


class _Frame:
    """`like` is the real frame, which answers for the type and the dtypes."""

    def __init__(self, by_name: dict[Hashable, _Column], like: TableLike) -> None:
        self.by_name, self._like = by_name, like
        self.loc = self

    @property
    def columns(self) -> list[Hashable]:
        return list(self.by_name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._like)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.columns)

    def __getattr__(self, name: str) -> Any:
        if name in _CELLWISE:
            return _cellwise(self.apply(lambda column: column.map()))
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        key = _column_key(key)
        if isinstance(key, str | int):
            return self.by_name[key]
        return _Frame({name: self.by_name[name] for name in key}, self._like)

    def __setitem__(self, key: Any, value: Any) -> None:
        key = _column_key(key)
        if isinstance(key, str | int):
            self.by_name[key] = value
        else:
            self.by_name.update(zip(key, value.by_name.values(), strict=True))

    def copy(self) -> "_Frame":
        return _Frame(dict(self.by_name), self._like)

    def assign(self, **columns: Any) -> "_Frame":
        frame = self.copy()
        for name, value in columns.items():
            frame[name] = value(frame) if callable(value) else value
        return frame

    def apply(self, function: Callable[[_Column], _Column]) -> "_Frame":
        columns = {name: function(column) for name, column in self.by_name.items()}
        return _Frame(columns, self._like)

    def drop(self, *, columns: Any) -> "_Frame":
        dropped = [columns] if isinstance(columns, str) else list(columns)
        return self[[name for name in self if name not in dropped]]

    def select_dtypes(self, *args: Any, **options: Any) -> "_Frame":
        return self[self._like[list(self)].select_dtypes(*args, **options)]

    def with_columns(self, *expressions: Any) -> "_Frame":
        """Follow expressions of polars that each read one column."""
        frame = self.copy()
        for part in expressions:
            for expression in part if isinstance(part, Iterable) else [part]:
                (source,) = set(expression.meta.root_names())
                frame[expression.meta.output_name()] = self[source].map()
        return frame


def _column_key(key: Any) -> Any:
    """Read the key of `loc`, which must take every row."""
    if not isinstance(key, tuple):
        return key
    if key[0] != slice(None):
        raise TypeError("This takes some rows only.")
    return key[1]
