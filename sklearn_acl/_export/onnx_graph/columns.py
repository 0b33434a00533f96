"""The columns that one exported step hands to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, NoReturn

from sklearn.base import BaseEstimator

from ..._exceptions import UnsupportedError
from .graph import Graph, Tensor


def refuse(step: BaseEstimator, reason: str) -> NoReturn:
    raise UnsupportedError(
        f"Cannot export {type(step).__name__} to ONNX: {reason}.",
        "Replace that step, or serve the saved Pipeline itself, which needs no torch.",
    )


class Column(NamedTuple):
    """One column of a tensor of shape (n_rows, `tensor_width`).

    Attributes
    ----------
    aliases : dict of str to object, or None
        None if the tensor is of float64. Otherwise it holds strings, each of which
        stands for itself unless it is listed here: as a missing value, or as what an
        imputer has put in its place.
    is_input : bool
        Whether no step has computed it, so that it has no rounding error.
    """

    tensor: Tensor
    position: int
    tensor_width: int
    aliases: dict[str, Any] | None = None
    is_input: bool = False


@dataclass(frozen=True)
class Columns:
    """A table, whose columns may lie in different tensors."""

    graph: Graph
    items: list[Column]
    names: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.items)

    @classmethod
    def of(cls, graph: Graph, matrix: Tensor, width: int) -> "Columns":
        """Return the columns of a float64 tensor of shape (n_rows, width)."""
        return cls(graph, [Column(matrix, i, width) for i in range(width)])

    @classmethod
    def side_by_side(cls, parts: list["Columns"]) -> "Columns":
        return cls(parts[0].graph, [item for part in parts for item in part.items])

    def select(self, positions: Sequence[int]) -> "Columns":
        names = self.names and [self.names[i] for i in positions]
        return Columns(self.graph, [self.items[i] for i in positions], names)

    def describe(self, position: int) -> str:
        """Name a column for a message."""
        return repr(self.names[position]) if self.names else str(position)

    def tensor(self) -> Tensor:
        """Gather columns of one type into a tensor of shape (n_rows, len(self))."""
        parts = []
        for (tensor, width), run in groupby(
            self.items, lambda item: (item.tensor, item.tensor_width)
        ):
            positions = [item.position for item in run]
            is_whole = positions == list(range(width))
            parts.append(
                tensor if is_whole else self.graph.take_columns(tensor, positions)
            )
        return self.graph.concatenate(parts)

    def numbers(self, step: BaseEstimator) -> Tensor:
        """Return the float64 tensor that a step needs, or refuse the step."""
        for position, item in enumerate(self.items):
            if item.aliases is not None:
                refuse(step, f"its column {self.describe(position)} is not numeric")
        return self.tensor()
