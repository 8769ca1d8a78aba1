"""`optimize_graph`: gives a rewritten graph, once it has agreed with the original on this machine."""

import hashlib
import logging
from pathlib import Path

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import TransfusionError, summarize_error
from transfusion_py.network import spec
from transfusion_py.network.graph import Graph, Target
from transfusion_py.network.graph_cache import Entry, GraphCache
from transfusion_py.network.models import Model
from transfusion_py.network.providers import CPU, Provider
from transfusion_py.network.session import Session
from transfusion_py.network.spec import Tensors
from transfusion_py.network.street_pillars import street_pillars

log = logging.getLogger(__name__)

# Rounding may exchange the last of the proposals, and through attention that moves the others a little.
_TOLERANCE = 0.01  # in every output; a centre's unit is about a metre
_LEAST_AGREEING_SHARE = 0.98


def graph_for(model: Model, provider: Provider, config: Config) -> Graph:
    """The graph to open. The model's file is never changed."""
    original = Graph.as_it_is(model)
    if not config.optimize_graph:
        return original
    cache, content = GraphCache(model.sha256, provider.needs_gpu), b""
    if (entry := cache.load()) is None:
        target = Target.GPU if provider.needs_gpu else Target.CPU
        try:
            entry, content = _made(original, target, config)
        except TransfusionError:  # the model's own fault, which opening it will name
            return original
        except MemoryError:
            log.warning(
                "There is too little memory to rewrite %s, so it runs as it is.", model.name
            )
            return original
        _keep(cache, entry, content)
    return _chosen(original, entry, content or cache.graph_path)


def graph_to_quantize(model: Model, config: Config) -> Graph:
    """Rewritten and checked while it is in floats.

    In int8 no rewrite could pass the check: a change in a float's last bit can move its rounded
    value by a whole step.
    """
    original = Graph.as_it_is(model)
    if not config.optimize_graph:
        return original
    return _chosen(original, *_made(original, Target.INT8, config))


def _chosen(original: Graph, entry: Entry, content: Path | bytes) -> Graph:
    model = original.model
    if entry.refusal:
        log.warning("%s runs as it is, and so slower: %s.", model.onnx_path, entry.refusal)
    if not entry.rewrites:
        return original
    log.info("The graph of %s is rewritten: %s.", model.name, ", ".join(entry.rewrites))
    return Graph(model, content, entry.sha256, entry.rewrites)


def _made(original: Graph, target: Target, config: Config) -> tuple[Entry, bytes]:
    from transfusion_py.network.rewriting.rewrite import rewritten

    try:
        found = rewritten(original.model.onnx_path, target)
    except MemoryError:
        raise
    except Exception as error:  # of ONNX, protobuf or the runtime, which share no base class
        Session(original, CPU, config)  # raises if the file itself is at fault
        return Entry(refusal=f"its graph cannot be rewritten ({summarize_error(error)})"), b""
    if found is None:
        return Entry(), b""
    content, rewrites = found
    graph = Graph(original.model, content, hashlib.sha256(content).hexdigest(), rewrites)
    log.info("Checking the rewritten graph against the original, once.")
    if refusal := _disagreement(original, graph, config):
        return Entry(refusal=refusal), b""
    return Entry(rewrites=rewrites, sha256=graph.sha256), content


def _disagreement(original: Graph, graph: Graph, config: Config) -> str:
    """On the CPU whatever the provider: a second TensorRT engine would take minutes."""
    street = street_pillars(config)
    expected = Session(original, CPU, config).run(street)
    try:
        session = Session(graph, CPU, config)
        session.run(spec.trial_pillars(config))
        share = agreeing_share(expected, session.run(street))
    except TransfusionError as error:
        return f"its rewritten graph fails ({error})"
    if share < _LEAST_AGREEING_SHARE:
        return f"its rewritten graph agrees with it in only {share:.0%} of the proposals"
    return ""


def agreeing_share(expected: Tensors, found: Tensors) -> float:
    """The share of the expected proposals that have an equal among those found, in any order."""
    if any(found[name].shape != expected[name].shape for name in spec.OUTPUTS):
        return 0.0
    wanted, given = (
        np.concatenate([outputs[name][0] for name in spec.OUTPUTS]).T
        for outputs in (expected, found)
    )
    return float(np.mean([(abs(given - row) <= _TOLERANCE).all(axis=1).any() for row in wanted]))


def _keep(cache: GraphCache, entry: Entry, content: bytes) -> None:
    try:
        cache.store(entry, content)
    except OSError as error:
        if content:
            log.warning(
                "The rewritten graph cannot be kept in %s (%s), so every start makes it again. "
                "Set XDG_CACHE_HOME to a writable folder.",
                cache.graph_path.parent,
                error.strerror,
            )
