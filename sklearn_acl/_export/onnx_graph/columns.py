"""The columns that one exported step hands to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, NoReturn

import numpy as np
from sklearn.base import BaseEstimator

from ..._exceptions import UnsupportedError
from ..._translate import call_quietly
from .graph import Graph, Tensor

_FLOAT32_MAX = float(np.finfo(np.float32).max)
# A cell of each kind that a step may raise on, and the graph's test for that kind.
_DOUBTFUL_CELLS: dict[float, Callable[[Graph, Tensor], Tensor]] = {
    np.nan: lambda graph, x: graph.add("IsNaN", x),
    np.inf: lambda graph, x: graph.add("IsInf", x),
    1e39: lambda graph, x: graph.add("Greater", graph.add("Abs", x), _FLOAT32_MAX),
    -1.0: lambda graph, x: graph.add("Less", x, 0.0),
    0.0: lambda graph, x: graph.add("Equal", x, 0.0),
}


class InputTypeError(UnsupportedError):
    """A step needs numbers where the input `name` has strings, or the reverse."""

    name: str | None = None


def refuse(step: BaseEstimator, reason: str) -> NoReturn:
    raise UnsupportedError(*_refusal(step, reason))


def _refusal(step: BaseEstimator, reason: str) -> tuple[str, str]:
    return (
        f"Cannot export {type(step).__name__} to ONNX: {reason}.",
        "Replace that step, or serve the saved Pipeline itself.",
    )


class GraphColumn(NamedTuple):
    """One column of a tensor of shape (n_rows, `tensor_width`).

    Attributes
    ----------
    aliases : dict of str to object, or None
        None if the tensor is of float64. Otherwise it holds strings, each of which
        stands for itself unless it is listed here: as a missing value, or as what an
        imputer has put in its place.
    input : str or None
        The input that it is, if no step has computed it. It then has no rounding error.
    """

    tensor: Tensor
    position: int
    tensor_width: int
    aliases: dict[str, Any] | None = None
    input: str | None = None


@dataclass(frozen=True)
class GraphColumns:
    """A table, whose columns may lie in different tensors."""

    graph: Graph
    items: list[GraphColumn]
    names: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.items)

    @classmethod
    def of(cls, graph: Graph, matrix: Tensor, width: int) -> "GraphColumns":
        """Return the columns of a float64 tensor of shape (n_rows, width)."""
        return cls(graph, [GraphColumn(matrix, i, width) for i in range(width)])

    @classmethod
    def side_by_side(cls, parts: list["GraphColumns"]) -> "GraphColumns":
        return cls(parts[0].graph, [item for part in parts for item in part.items])

    def select(self, positions: Sequence[int]) -> "GraphColumns":
        names = self.names and [self.names[i] for i in positions]
        return GraphColumns(self.graph, [self.items[i] for i in positions], names)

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
                self.select([position]).refuse_type(step, "is not numeric")
        return self.tensor()

    def refuse_type(self, step: BaseEstimator, fault: str) -> NoReturn:
        """Refuse a step for the type of this single column."""
        reason = f"its column {self.describe(0)} {fault}"
        error = InputTypeError(*_refusal(step, reason))
        error.name = self.items[0].input
        raise error

    def reject(self, cell: float) -> None:
        """Give no answer for the rows that have a number of that doubtful kind."""
        numbers = [i for i, item in enumerate(self.items) if item.aliases is None]
        if numbers:
            x = self.select(numbers).tensor()
            self.graph.rejected.append(_DOUBTFUL_CELLS[cell](self.graph, x))

    def reject_like(self, method: Callable[[np.ndarray], Any]) -> None:
        """Reject each kind of number that a step's method raises on.

        A step validates its whole input at once, so one row of each kind tells.
        """
        if all(item.aliases is None for item in self.items):
            for cell in _DOUBTFUL_CELLS:
                try:
                    with np.errstate(all="ignore"):
                        call_quietly(method, np.full((1, len(self)), cell))
                except Exception:  # libraries raise all kinds
                    self.reject(cell)
