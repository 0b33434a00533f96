"""The training rows of a pandas DataFrame, as formats 1 and 2 saved them."""

from typing import Any, NamedTuple

_ARROW_STREAM = "arrow stream"


class PackedFrame(NamedTuple):
    """The columns, each as (values, dtype). The index is left behind."""

    names: list[Any]
    columns: list[tuple[Any, Any]]

    def unpack(self) -> Any:
        import pandas as pd

        columns = [_unpack(*column) for column in self.columns]
        return pd.concat(columns, axis=1).set_axis(self.names, axis=1)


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
