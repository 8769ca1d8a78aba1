"""Writes ONNX nodes as PyTorch's exporter does at opset 11, with seeded weights."""

import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from transfusion_py.network import spec

FLOAT, INT32, INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64


class GraphWriter:
    """Builds an ONNX graph. A method adds nodes, and returns the name of their output.

    As in an exported file, weights are initializers, and every other constant is a Constant node.
    """

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []

    def op(self, op_type: str, *operands: Any, **attributes: Any) -> str:
        """Add a node, and return its output's name. An operand is a name or a constant."""
        inputs = [item if isinstance(item, str) else self.add_constant(item) for item in operands]
        name = f"/{op_type}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def add_constant(self, value: Any) -> str:
        """Add a Constant node."""
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def draw_weights(self, *shape: int, fan: int) -> NDArray[np.float64]:
        """Return random weights that keep the variance through a ReLU."""
        return self._rng.normal(0, math.sqrt(2 / fan), shape)

    def add_weights(self, values: NDArray[Any], kind: Any = np.float32) -> str:
        """Add an initializer."""
        name = f"weights_{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(values.astype(kind), name))
        return name

    def _add_near(self, mean: float, count: int, spread: float = 0.02) -> str:
        return self.add_weights(self._rng.normal(mean, spread, count))

    def conv(
        self,
        maps: str,
        outputs: int,
        inputs: int,
        *kernel: int,
        stride: int = 1,
        gain: float = 1.0,
        bias: float = 0.0,
    ) -> str:
        """Add a convolution in one or two dimensions, with its batch norm folded in."""
        values = gain * self.draw_weights(outputs, inputs, *kernel, fan=inputs * math.prod(kernel))
        pads, strides = [(size - 1) // 2 for size in kernel] * 2, [stride] * len(kernel)
        parameters = self.add_weights(values), self._add_near(bias, outputs)
        return self.op("Conv", maps, *parameters, kernel_shape=kernel, pads=pads, strides=strides)

    def batch_norm(self, values: str, channels: int) -> str:
        """Add a batch norm whose statistics are near those of its input."""
        parameters = [self._add_near(mean, channels, 0.1) for mean in (1, 0, 0, 1)]
        return self.op("BatchNormalization", values, *parameters, epsilon=1e-3, momentum=0.99)

    def linear(self, tokens: str, inputs: int, outputs: int) -> str:
        """Add a linear layer. As in the published graph, the bias is the first input of its Add."""
        weights = self.add_weights(self.draw_weights(inputs, outputs, fan=2 * inputs))
        return self.op("Add", self._add_near(0, outputs), self.op("MatMul", tokens, weights))

    def gemm(self, rows: str, width: int) -> str:
        """Add a square linear layer on a matrix."""
        weights = self.add_weights(self.draw_weights(width, width, fan=2 * width))
        return self.op(
            "Gemm", rows, weights, self._add_near(0, width), alpha=1.0, beta=1.0, transB=1
        )

    def layer_norm(self, tokens: str, width: int) -> str:
        """Add a layer norm, in the nine nodes that opset 11 needs for it."""
        op = self.op
        centred = op("Sub", tokens, op("ReduceMean", tokens, axes=[-1], keepdims=1))
        variance = op("ReduceMean", op("Pow", centred, np.float32(2)), axes=[-1], keepdims=1)
        scaled = op("Div", centred, op("Sqrt", op("Add", variance, np.float32(1e-5))))
        return op("Add", op("Mul", scaled, self._add_near(1, width)), self._add_near(0, width))

    def swap_axes(self, values: str) -> str:
        """Swap the last two of three axes."""
        return self.op("Transpose", values, perm=[0, 2, 1])

    def ones(self, shape: Any) -> str:
        """Add an int64 tensor of ones."""
        return self.op(
            "ConstantOfShape", shape, value=numpy_helper.from_array(np.ones(1, np.int64))
        )

    def expand(self, values: str, shape: list[int]) -> str:
        """Add PyTorch's `expand`, in which -1 keeps a size."""
        ones = self.ones([len(shape)])
        keeps = self.op("Equal", shape, self.op("Mul", ones, np.int64(-1)))
        return self.op("Expand", values, self.op("Where", keeps, ones, shape))

    def top_k(self, values: str, count: int) -> str:
        """Add a TopK, and return the name of its indices."""
        name = self.op(
            "TopK", values, self.add_weights(np.array([count]), np.int64), axis=-1, largest=1
        )
        self._nodes[-1].output.append(f"{name}_indices")
        return f"{name}_indices"

    def finish(self, scores: str, boxes: str, directions: str, proposals: int) -> onnx.ModelProto:
        """Name the three outputs, and return the model with its nodes in breadth-first order."""
        depths: dict[str, int] = {}
        for node in self._nodes:
            depth = max((depths.get(name, 0) + 1 for name in node.input), default=0)
            depths.update(dict.fromkeys(node.output, depth))
        nodes = sorted(self._nodes, key=lambda node: depths[node.output[0]])
        names = dict(zip((scores, boxes, directions), spec.OUTPUTS, strict=True))
        for node in nodes:
            node.output[0] = names.get(node.output[0], node.output[0])
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), [spec.PILLAR_AXIS, *shape]
            )
            for name, (kind, shape) in spec.INPUTS.items()
        ]
        outputs = [
            helper.make_tensor_value_info(name, FLOAT, [1, rows, proposals])
            for name, rows in zip(
                spec.OUTPUTS, (5, spec.BOX_VALUES, spec.DIRECTION_VALUES), strict=True
            )
        ]
        graph = helper.make_graph(nodes, "transfusion", inputs, outputs, self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=10)
