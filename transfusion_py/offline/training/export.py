"""Writes a method of a PyTorch network as an ONNX graph."""

import hashlib
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass
from torch import Tensor, nn

from transfusion_py.network.files import replacing
from transfusion_py.network.small.graphs import WEIGHTS_KEY
from transfusion_py.network.spec import Tensors

_OPSET = 18  # the lowest that the exporter writes


class _Graph(nn.Module):
    """One method of a network, as a module of its own."""

    def __init__(self, network: nn.Module, method: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self._method = network, method

    def forward(self, *inputs: Tensor) -> Any:
        return self._method(*inputs)


def export_graph(
    network: nn.Module,
    method: Callable[..., Any],
    example: Tensors,
    outputs: Sequence[str],
    path: Path,
    axis: str | None = None,
) -> None:
    """Write a method of a network as ONNX. `example` has its inputs by name.

    Each input may have any number of rows. With `axis`, they share that number under this name.
    """
    with _silencing_exporter():
        program = torch.onnx.export(
            _Graph(network, method).eval(),
            tuple(map(torch.from_numpy, example.values())),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_shapes=(tuple({0: axis or f"{name}_rows"} for name in example),),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program
    model = program.model
    _gather_by_int32(model.graph)
    RemoveUnusedNodesPass()(model)
    ClearMetadataAndDocStringPass()(model)  # The nodes hold stack traces, with local paths.
    model.metadata_props[WEIGHTS_KEY] = _hash_weights(network)
    with replacing(path) as partial:
        partial.write_bytes(ir.to_proto(model).SerializeToString())


def _gather_by_int32(graph: ir.Graph) -> None:
    """Bypass the casts of indices to int64, which take up to a tenth of the backbone's time."""
    for node in graph:
        indices = node.inputs[1] if node.op_type == "Gather" else None
        if indices is None or (cast := indices.producer()) is None or cast.op_type != "Cast":
            continue
        if (source := cast.inputs[0]) is not None and source.dtype == ir.DataType.INT32:
            node.replace_input_with(1, source)


def _hash_weights(network: nn.Module) -> str:
    values = (tensor.numpy().tobytes() for tensor in network.state_dict().values())
    return hashlib.sha256(b"".join(values)).hexdigest()


@contextmanager
def _silencing_exporter() -> Iterator[None]:
    """Hide its remarks on PyTorch's own code, and on packages that it could use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
