"""An ONNX graph that can be searched along its edges, and added to."""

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
    """This part of the graph is not what a rewrite looks for, and stays as it is."""


def require(condition: object) -> None:
    """Give up on a part unless this holds."""
    if not condition:
        raise MismatchError


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """A node's attribute as a Python value."""
    values = (helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name)
    return next(values, default)


class Editor:
    """A rewrite adds nodes, and then lets them stand for a tensor. What is left unused is dropped."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self.opsets = {entry.domain: entry.version for entry in model.opset_import}
        self._ir_version = model.ir_version
        self.constants = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        self.inputs = [_copy(value) for value in graph.input if value.name not in self.constants]
        self.outputs = [_copy(value) for value in graph.output]
        self.shapes: dict[str, tuple[int | None, ...]] = {}
        self._producers: dict[str, NodeProto] = {}
        self._numbers = count()
        for node in graph.node:
            if node.op_type == "Constant" and (value := attribute(node, "value")) is not None:
                self.constants[node.output[0]] = numpy_helper.to_array(value)
            else:
                self._producers.update(dict.fromkeys(filter(None, node.output), _copy(node)))

    def nodes(self, op_type: str | None = None) -> list[NodeProto]:
        """Those that the outputs need, each after its inputs."""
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

    def producer(self, name: str) -> NodeProto | None:
        """The node that gives a tensor. An input and a constant have none."""
        return self._producers.get(name)

    def is_made_by(self, name: str, *op_types: str) -> bool:
        """Whether a standard node of one of these types gives the tensor."""
        node = self._producers.get(name)
        return node is not None and node.op_type in op_types and not node.domain

    def made_by(self, name: str, *op_types: str) -> NodeProto:
        """That node, which must be there."""
        require(self.is_made_by(name, *op_types))
        return self._producers[name]

    def before(self, name: str, *op_types: str) -> str:
        """The tensor that a chain of nodes of these types starts from."""
        while self.is_made_by(name, *op_types):
            name = self._producers[name].input[0]
        return name

    def consumers(self) -> dict[str, list[NodeProto]]:
        """By a tensor's name, the nodes that read it."""
        readers = defaultdict(list)
        for node in self.nodes():
            for name in node.input:
                readers[name].append(node)
        return readers

    def ancestors(self, name: str) -> Iterator[str]:
        """The tensors whose values a tensor depends on."""
        seen, waiting = set(), [name]
        while waiting:
            if (current := waiting.pop()) not in seen:
                seen.add(current)
                yield current
                if (node := self._producers.get(current)) and node.op_type != "Shape":
                    waiting += node.input

    def constant(self, name: str) -> Array:
        """A tensor's value, which must be fixed."""
        require(name in self.constants)
        return self.constants[name]

    def shape(self, name: str) -> tuple[int, ...]:
        """A tensor's shape, which must be known and fixed."""
        shape = self.shapes.get(name)
        require(shape is not None and None not in shape)
        return tuple(size or 0 for size in shape or ())

    def axes(self, node: NodeProto) -> list[int]:
        """A node's axes, which later opsets give as an input."""
        if len(node.input) > 1:
            return list(self.constant(node.input[1]).tolist())
        return list(attribute(node, "axes", []))

    def add(self, op_type: str, *operands: Operand, domain: str = "", **attributes: Any) -> str:
        """Add a node, and return its output's name."""
        if "axes" in attributes and self.opsets[""] >= _AXES_AS_INPUT_SINCE.get(op_type, 99):
            operands = (*operands, attributes.pop("axes"))
        if domain:
            self.opsets.setdefault(domain, 1)
        name, inputs = self._new_name(op_type), list(map(self.named, operands))
        self._producers[name] = helper.make_node(
            op_type, inputs, [name], name, domain=domain or None, **attributes
        )
        return name

    def counting(self, values: str) -> str:
        """Add the numbers from 0, one for each of a vector's values."""
        return self.add("Range", np.int64(0), self.add("Size", values), np.int64(1))

    def named(self, operand: Operand) -> str:
        """The name of a tensor, or of a new constant. A list is of int64."""
        if isinstance(operand, str):
            return operand
        name = self._new_name("constant")
        self.constants[name] = np.asarray(operand, np.int64 if isinstance(operand, list) else None)
        return name

    def replace(self, old: str, new: str) -> None:
        """Let every reader of one tensor read another."""
        for node in self.consumers()[old]:
            node.input[:] = [new if name == old else name for name in node.input]
        if old in self.shapes:
            self.shapes[new] = self.shapes[old]
        if any(value.name == old for value in self.outputs):
            self._producers[old] = helper.make_node("Identity", [new], [old])

    def fix(self, name: str, value: Array) -> None:
        """Turn a node's output into a constant."""
        self.constants[name] = value
        del self._producers[name]

    def model(self, most_values: float = np.inf) -> onnx.ModelProto:
        """The graph as it stands. Constants with more than `most_values` become inputs."""
        return self.model_of(self.nodes(), self.inputs, self.outputs, most_values)

    def model_of(
        self,
        nodes: Sequence[NodeProto],
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        most_values: float = np.inf,
    ) -> onnx.ModelProto:
        """A graph of some nodes, with the constants that they need."""
        used = [name for node in nodes for name in node.input] + [value.name for value in outputs]
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        graph = helper.make_graph(nodes, "transfusion", inputs, outputs)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=max(self._ir_version, 4))
        for name in dict.fromkeys(used):
            if (value := self.constants.get(name)) is None:
                continue
            if value.size > most_values:
                kind = helper.np_dtype_to_tensor_dtype(value.dtype)
                model.graph.input.append(helper.make_tensor_value_info(name, kind, value.shape))
            else:
                model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model

    def _new_name(self, kind: str) -> str:
        while True:
            name = f"{kind}.{next(self._numbers)}"
            if name not in self._producers and name not in self.constants:
                return name


def _copy(message: Any) -> Any:
    """A part of a message would keep the whole alive, with its weights."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
