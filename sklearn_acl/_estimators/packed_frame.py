"""A pandas DataFrame as plain arrays, which skops and any later pandas can read."""

from typing import Any, NamedTuple

import numpy as np

_ARROW_STREAM = "arrow stream"


class PackedFrame(NamedTuple):
    """The columns, each as (values, dtype). The index is left behind."""

    names: list[Any]
    columns: list[tuple[Any, Any]]

    @classmethod
    def pack(cls, frame: Any) -> "PackedFrame":
        return cls(list(frame.columns), [_pack(column) for _, column in frame.items()])

    def unpack(self) -> Any:
        import pandas as pd

        columns = [_unpack(*column) for column in self.columns]
        return pd.concat(columns, axis=1).set_axis(self.names, axis=1)


def _pack(column: Any) -> tuple[Any, Any]:
    import pandas as pd

    dtype, arrays = column.dtype, pd.arrays
    nullable = arrays.IntegerArray | arrays.FloatingArray | arrays.BooleanArray
    if isinstance(dtype, np.dtype):
        return column.to_numpy(), str(dtype)
    if isinstance(dtype, pd.CategoricalDtype):
        return column.array.codes, (_pack(dtype.categories), dtype.ordered)
    if isinstance(dtype, pd.ArrowDtype):
        return _to_arrow_stream(column.array), _ARROW_STREAM
    if isinstance(dtype, pd.StringDtype) or isinstance(column.array, nullable):
        return column.to_numpy(object, na_value=None), dtype.name
    return column.array, None  # a rarer dtype stays as pandas has it


def _to_arrow_stream(array: Any) -> np.ndarray:
    """skops cannot rebuild Arrow's objects, so they go as the bytes of its format."""
    import pyarrow as pa

    table, sink = pa.table({"values": pa.array(array)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue().to_pybytes(), dtype=np.uint8)


def _unpack(values: Any, dtype: Any) -> Any:
    import pandas as pd

    if dtype == _ARROW_STREAM:
        import pyarrow as pa

        array = pa.ipc.open_stream(values.tobytes()).read_all().column(0)
        return pd.Series(pd.arrays.ArrowExtensionArray(array))
    if not isinstance(dtype, tuple):
        return pd.Series(values, dtype=dtype)
    categories, ordered = dtype
    return pd.Series(pd.Categorical.from_codes(values, _unpack(*categories), ordered))
