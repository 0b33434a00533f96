"""The numpy layers of `_translate`, as ONNX operators."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from ..._exceptions import UnsupportedError
from ..._translate import MIN_NORM, lower, numeric_columns
from ..._translate.layers import Affine, Monotone, Nonlinearity, Normalize
from .columns import GraphColumns, refuse
from .graph import Graph, Tensor
from .maps import apply_map, scale_and_shift


def apply_translation(step: BaseEstimator, columns: GraphColumns) -> GraphColumns:
    """Export a step of numbers without missing values, by way of its layers."""
    graph, x = columns.graph, columns.numbers(step)
    try:
        network = lower(step, numeric_columns(len(columns))).compile()
    except UnsupportedError as error:
        refuse(step, error.reason)
    if network.unproven:
        refuse(step, "; ".join(network.unproven))
    width = len(columns)
    for layer in (Affine(network.slopes, network.first.bias), *network.rest):
        if isinstance(layer, Affine):
            x, width = _affine(layer, graph, x), len(layer.bias)
            continue
        try:
            x = _nonlinearity(layer, GraphColumns.of(graph, x, width))
        except NotImplementedError as error:
            refuse(step, f"onnxruntime cannot compute {error} in float64")
    return GraphColumns.of(graph, x, width)


def _affine(layer: Affine, graph: Graph, x: Tensor) -> Tensor:
    if layer.weight.ndim == 1:
        return scale_and_shift(graph, x, layer.weight, layer.bias)
    weight = sparse.csr_array(layer.weight)
    if (np.diff(weight.indptr) == 1).all():  # it only picks and rescales columns
        x = graph.take_columns(x, weight.indices)
        return scale_and_shift(graph, x, weight.data, layer.bias)
    return graph.add("Add", graph.add("MatMul", x, weight.toarray().T), layer.bias)


def _nonlinearity(layer: Nonlinearity, columns: GraphColumns) -> Tensor:
    graph, x = columns.graph, columns.select(range(layer.width)).tensor()
    if isinstance(layer, Monotone):
        x = apply_map(layer.function, graph, x)
    elif isinstance(layer, Normalize):
        norms = graph.add("Max", _norms(graph, x, layer.norm), MIN_NORM)
        x = graph.add("Div", x, norms)
    else:
        raise NotImplementedError(type(layer).__name__)
    carried = columns.select(range(layer.width, len(columns)))
    return GraphColumns.side_by_side(
        [GraphColumns.of(graph, x, layer.width), carried]
    ).tensor()


def _norms(graph: Graph, x: Tensor, norm: float) -> Tensor:
    if norm == 2:
        return graph.add("Sqrt", graph.add("ReduceSum", graph.add("Mul", x, x), [1]))
    reduction = "ReduceSum" if norm == 1 else "ReduceMax"
    return graph.add(reduction, graph.add("Abs", x), [1])
