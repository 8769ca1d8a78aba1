"""Applies each rewrite wherever it fits. Rewrites match a graph's structure, not its names."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import NodeProto
from onnx.external_data_helper import uses_external_data

from transfusion_py.network.providers import Target
from transfusion_py.network.rewriting import attention, canvas, encoder, folding
from transfusion_py.network.rewriting.editor import GraphEditor, MismatchError
from transfusion_py.network.rewriting.winograd import Winograd

_MIN_OPSET = 11


class _Rewrite(NamedTuple):
    """One rewrite, and where it is tried.

    Attributes:
        name: Its name in the log and in run records.
        op_type: The type of the nodes that it is tried on.
        apply: Rewrites the graph at one node, or raises MismatchError.
        targets: The hardware and precisions that it is used for.
    """

    name: str
    op_type: str
    apply: Callable[[GraphEditor, NodeProto], None]
    targets: tuple[Target, ...]


def _list_rewrites() -> list[_Rewrite]:
    # On a GPU dense work is cheap, and shapes should not depend on values.
    on_cpu = Target.CPU, Target.INT8
    return [
        _Rewrite("encoder on real points", "ReduceMax", encoder.rewrite, on_cpu),
        _Rewrite("sparse first convolution", "Conv", canvas.convolve_sparsely, on_cpu),
        _Rewrite("no stored canvas", "Reshape", canvas.replace_scatter, tuple(Target)),
        _Rewrite("attention in blocks", "MatMul", attention.rewrite, on_cpu),
        _Rewrite("Winograd convolutions", "Conv", Winograd(), (Target.CPU,)),
    ]


def rewrite_graph(path: Path, target: Target) -> tuple[bytes, tuple[str, ...]] | None:
    """Return a rewritten ONNX file's bytes and the rewrites' names, or None if none applies."""
    if (graph := _load_editor(path)) is None:
        return None
    folded = folding.fold_constants(graph)
    folding.infer_tensor_shapes(graph)
    applied = []
    for rewrite in _list_rewrites():
        if target not in rewrite.targets:
            continue
        for node in graph.list_nodes(rewrite.op_type):
            with suppress(MismatchError):
                rewrite.apply(graph, node)
                applied.append(rewrite.name)
    if not applied:
        return None
    if folded:
        applied.insert(0, "constants folded")
    return graph.build_model().SerializeToString(), tuple(dict.fromkeys(applied))


def _load_editor(path: Path) -> GraphEditor | None:
    """Load an ONNX file. Return None if it has subgraphs, external data or too old an opset."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    has_subgraphs = any(a.HasField("g") or a.graphs for node in graph.node for a in node.attribute)
    if has_subgraphs or model.functions or graph.sparse_initializer:
        return None
    if any(map(uses_external_data, graph.initializer)):
        return None
    editor = GraphEditor(model)
    return editor if editor.opsets.get("", 0) >= _MIN_OPSET else None
