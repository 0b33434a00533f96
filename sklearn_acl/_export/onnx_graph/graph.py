"""An ONNX graph under construction, which can be run at any stage."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, DTypeLike
from onnx import ModelProto, compose, helper, numpy_helper

Tensor: TypeAlias = str  # its name in the graph
Feeds: TypeAlias = dict[str, np.ndarray]

OPSETS = {"": 18, "ai.onnx.ml": 3}
# TreeEnsemble needs these, which in turn lack the tree operators that skl2onnx writes.
_OPSETS_FOR_TREES = OPSETS | {"ai.onnx.ml": 5}
_FATAL_ONLY = 4


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def start_session(model: ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # errors are raised as well as logged
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


class Graph:
    """Nodes in the order of their execution.

    Parameters
    ----------
    sample : dict of str to ndarray of shape (n_rows, width)
        Rows for each input, which also give its name, type and width.

    Attributes
    ----------
    rejected : list of Tensor
        Masks of shape (n_rows, any width), of the cells that some step raises on.
    """

    def __init__(self, sample: Feeds) -> None:
        self.sample = sample
        self.rejected: list[Tensor] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._names = set(sample)

    def add(self, operator: str, *operands: Any, **attributes: Any) -> Tensor:
        """Append a node, whose operands are tensors or else constant arrays."""
        inputs = [x if isinstance(x, Tensor) else self.constant(x) for x in operands]
        output = self._unused_name(f"{operator}_{len(self._nodes)}")
        attributes.setdefault("name", output)  # some runtimes need unique names
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, values: ArrayLike) -> Tensor:
        name = self._unused_name(f"constant_{len(self._constants)}")
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        return self.add("Cast", x, to=element_type(dtype))

    def take_columns(self, x: Tensor, positions: ArrayLike) -> Tensor:
        return self.add("Gather", x, np.asarray(positions, dtype=np.int64), axis=1)

    def concatenate(self, parts: list[Tensor]) -> Tensor:
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=1)

    def inline(self, model: ModelProto, x: Tensor, output: int) -> Tensor:
        """Apply a model of one input to `x`, and return one of its outputs."""
        inner = compose.add_prefix(model, f"step_{len(self._nodes)}/").graph
        self._nodes += [helper.make_node("Identity", [x], [inner.input[0].name])]
        self._nodes += inner.node
        self._constants += inner.initializer
        return inner.output[output].name

    def rename(self, x: Tensor, name: str) -> Tensor:
        """Give a tensor a name, with underscores after it if an input has that name."""
        name = self._unused_name(name)
        self._nodes.append(helper.make_node("Identity", [x], [name], name))
        return name

    def evaluate(self, x: Tensor) -> np.ndarray:
        """Return the value of a tensor on the sample."""
        model = self.to_model([onnx.ValueInfoProto(name=x)])
        return start_session(model).run(None, self.sample)[0]

    def to_model(self, outputs: list[onnx.ValueInfoProto]) -> ModelProto:
        """Return a model with every input, and what is needed for the outputs."""
        needed = {output.name for output in outputs}
        nodes = list(self._nodes_for(needed))[::-1]
        inputs = [
            describe(name, rows.dtype, rows.shape) for name, rows in self.sample.items()
        ]
        constants = [c for c in self._constants if c.name in needed]
        has_trees = any(node.op_type == "TreeEnsemble" for node in nodes)
        opsets = _OPSETS_FOR_TREES if has_trees else OPSETS
        return helper.make_model_gen_version(
            helper.make_graph(nodes, "classifier", inputs, outputs, constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
            producer_name="sklearn-acl",
        )

    def _nodes_for(self, needed: set[str]) -> Iterator[onnx.NodeProto]:
        """Yield the nodes that compute `needed`, last first, and add their inputs."""
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                yield node

    def _unused_name(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def describe(
    name: str, dtype: DTypeLike, shape: tuple[int, ...]
) -> onnx.ValueInfoProto:
    """Declare an input or output of this shape, but with any number of rows."""
    return helper.make_tensor_value_info(name, element_type(dtype), ["n", *shape[1:]])
