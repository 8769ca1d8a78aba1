"""Tools to search an ONNX graph for a pattern, and to replace that pattern with new nodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

Array = NDArray[Any]
Operand = str | Array | np.generic | list[int]  # a tensor's name, or a constant

_AXES_AS_INPUT_SINCE = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13, "ReduceMax": 18}


class MismatchError(Exception):
    """This part of the graph is not the pattern that a rewrite looks for, so it stays as it is."""


def require(condition: object) -> None:
    """Raise MismatchError unless the condition holds."""
    if not condition:
        raise MismatchError


def get_attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """Return a node's attribute as a Python value."""
    values = (helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name)
    return next(values, default)


class GraphEditor:
    """An editable ONNX graph, in which tensors are referred to by name.

    A rewrite adds nodes with `add`, and then calls `replace` to put their output in an old tensor's
    place. Nodes that no output needs any more are dropped. The `require_` methods raise
    MismatchError.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self.opsets = {entry.domain: entry.version for entry in model.opset_import}
        self._ir_version = model.ir_version
        self.constants = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        self.inputs = [
            _copy_message(value) for value in graph.input if value.name not in self.constants
        ]
        self.outputs = [_copy_message(value) for value in graph.output]
        self.shapes: dict[str, tuple[int | None, ...]] = {}
        self._producers: dict[str, NodeProto] = {}
        self._numbers = count()
        for node in graph.node:
            if node.op_type == "Constant" and (value := get_attribute(node, "value")) is not None:
                self.constants[node.output[0]] = numpy_helper.to_array(value)
            else:
                self._producers.update(
                    dict.fromkeys(filter(None, node.output), _copy_message(node))
                )

    def list_nodes(self, op_type: str | None = None) -> list[NodeProto]:
        """Return the nodes that the outputs need, or those of one type, in topological order."""
        ordered: dict[str, NodeProto] = {}
        waiting, opened = [value.name for value in self.outputs], set()
        while waiting:
            node = self._producers.get(waiting[-1])
            if node is None or node.output[0] in ordered:
                waiting.pop()
                continue
            sources = (self._producers.get(name) for name in reversed(node.input))
            if missing := [s.output[0] for s in sources if s and s.output[0] not in ordered]:
                if node.output[0] in opened:
                    raise ValueError(f"its tensor {node.output[0]} depends on itself")
                opened.add(node.output[0])
                waiting += missing
            else:
                ordered[node.output[0]] = node
        return [node for node in ordered.values() if op_type in (None, node.op_type)]

    def is_made_by(self, name: str, *op_types: str) -> bool:
        """Return whether a standard node of one of these types produces the tensor."""
        node = self._producers.get(name)
        return node is not None and node.op_type in op_types and not node.domain

    def require_producer(self, name: str, *op_types: str) -> NodeProto:
        """Return the node that produces a tensor, which must be of one of these types."""
        require(self.is_made_by(name, *op_types))
        return self._producers[name]

    def trace_back(self, name: str, *op_types: str) -> str:
        """Follow first inputs back through nodes of these types, and return the tensor reached."""
        while self.is_made_by(name, *op_types):
            name = self._producers[name].input[0]
        return name

    def find_consumers(self) -> dict[str, list[NodeProto]]:
        """Return the nodes that read each tensor, by the tensor's name."""
        readers = defaultdict(list)
        for node in self.list_nodes():
            for name in node.input:
                readers[name].append(node)
        return readers

    def find_ancestors(self, name: str) -> Iterator[str]:
        """Yield a tensor, and every tensor whose values it depends on."""
        seen, waiting = set(), [name]
        while waiting:
            if (current := waiting.pop()) not in seen:
                seen.add(current)
                yield current
                if (node := self._producers.get(current)) and node.op_type != "Shape":
                    waiting += node.input

    def require_constant(self, name: str) -> Array:
        """Return the value of a tensor, which must be a constant."""
        require(name in self.constants)
        return self.constants[name]

    def require_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of a tensor, which must be known and fixed."""
        shape = self.shapes.get(name)
        require(shape is not None and None not in shape)
        return tuple(size or 0 for size in shape or ())

    def get_axes(self, node: NodeProto) -> list[int]:
        """Return a node's axes: an attribute in early opsets, and an input in later ones."""
        if len(node.input) > 1:
            return list(self.require_constant(node.input[1]).tolist())
        return list(get_attribute(node, "axes", []))

    def add(self, op_type: str, *operands: Operand, domain: str = "", **attributes: Any) -> str:
        """Add a node, and return its output's name."""
        if "axes" in attributes and self.opsets[""] >= _AXES_AS_INPUT_SINCE.get(op_type, 99):
            operands = (*operands, attributes.pop("axes"))
        if domain:
            self.opsets.setdefault(domain, 1)
        name, inputs = self._make_name(op_type), list(map(self.add_operand, operands))
        self._producers[name] = helper.make_node(
            op_type, inputs, [name], name, domain=domain or None, **attributes
        )
        return name

    def add_range(self, values: str) -> str:
        """Add the tensor 0, 1, ..., n - 1 for a tensor of n values, and return its name."""
        return self.add("Range", np.int64(0), self.add("Size", values), np.int64(1))

    def add_operand(self, operand: Operand) -> str:
        """Return the operand's tensor name. An array or an int64 list is added as a constant."""
        if isinstance(operand, str):
            return operand
        name = self._make_name("constant")
        self.constants[name] = np.asarray(operand, np.int64 if isinstance(operand, list) else None)
        return name

    def replace(self, old: str, new: str) -> None:
        """Make every node that reads the tensor `old` read `new` instead."""
        for node in self.find_consumers()[old]:
            node.input[:] = [new if name == old else name for name in node.input]
        if old in self.shapes:
            self.shapes[new] = self.shapes[old]
        if any(value.name == old for value in self.outputs):
            self._producers[old] = helper.make_node("Identity", [new], [old])

    def set_constant(self, name: str, value: Array) -> None:
        """Turn a node's output into a constant."""
        self.constants[name] = value
        del self._producers[name]

    def build_model(self, max_values: float = np.inf) -> onnx.ModelProto:
        """Return the edited graph. Constants with more than `max_values` values become inputs."""
        return self.build_submodel(self.list_nodes(), self.inputs, self.outputs, max_values)

    def build_submodel(
        self,
        nodes: Sequence[NodeProto],
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        max_values: float = np.inf,
    ) -> onnx.ModelProto:
        """Return a graph of the given nodes, with the constants that they need."""
        used = [name for node in nodes for name in node.input] + [value.name for value in outputs]
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        graph = helper.make_graph(nodes, "transfusion", inputs, outputs)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=max(self._ir_version, 4))
        for name in dict.fromkeys(used):
            if (value := self.constants.get(name)) is None:
                continue
            if value.size > max_values:
                kind = helper.np_dtype_to_tensor_dtype(value.dtype)
                model.graph.input.append(helper.make_tensor_value_info(name, kind, value.shape))
            else:
                model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model

    def _make_name(self, kind: str) -> str:
        while True:
            name = f"{kind}.{next(self._numbers)}"
            if name not in self._producers and name not in self.constants:
                return name


def _copy_message(message: Any) -> Any:
    """Copy part of a protobuf message. A reference would keep all the weights in memory."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
