"""Rewrites a graph for speed, and checks it against the original, if `optimize_graph` is on."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import OutputError, summarize_error
from transfusion_py.network import spec
from transfusion_py.network.graph import Graph, Target
from transfusion_py.network.graph_cache import CacheEntry, GraphCache
from transfusion_py.network.models import Model
from transfusion_py.network.providers import CPU, Provider
from transfusion_py.network.session import Session
from transfusion_py.network.spec import Tensors
from transfusion_py.network.street_pillars import make_street_pillars

log = logging.getLogger(__name__)

# Rounding may swap the lowest-scoring proposals. Through attention, that moves the others a little.
_TOLERANCE = 0.01  # applies to every output value. For a box's centre, it is about 1 cm
_MIN_AGREEMENT = 0.98  # the share of the proposals that must be within the tolerance


def select_graph(model: Model, provider: Provider, config: Config) -> Graph:
    """Return the graph to run on a provider: a rewritten one if possible, else the model's own.

    The model's file is never changed. A finished check is cached, whether it passed or not. An
    error is not, because it may be temporary, such as a lack of memory.
    """
    original = Graph.from_model(model)
    if not config.optimize_graph:
        return original
    cache = GraphCache(model.sha256, provider.needs_gpu)
    content: Path | bytes = cache.graph_path
    if (entry := cache.load()) is None:
        target = Target.GPU if provider.needs_gpu else Target.CPU
        if (result := _try_to_rewrite(original, target, config)) is None:
            return original
        entry, new_content = result
        if not _try_to_store(cache, entry, new_content):
            content = new_content
    graph = _apply_entry(original, entry, content)
    if provider.needs_gpu and graph.rewrites and isinstance(content, Path):
        # TensorRT names its engine after the graph's file. A graph that always comes as bytes finds
        # its engine again, whether or not the cache could be written.
        return replace(graph, content=content.read_bytes())
    return graph


def select_graph_to_quantize(model: Model, config: Config) -> Graph:
    """Return the graph to quantize, rewritten and checked while it is still in floats.

    In int8 no rewrite could pass the check: a change in a float's last bit can move its rounded
    value by a whole step.
    """
    original = Graph.from_model(model)
    if config.optimize_graph and (result := _try_to_rewrite(original, Target.INT8, config)):
        return _apply_entry(original, *result)
    return original


def measure_agreement(expected: Tensors, found: Tensors) -> float:
    """Return the share of the expected proposals that are among those found, in any order."""
    if any(found[name].shape != expected[name].shape for name in spec.OUTPUTS):
        return 0.0
    wanted, given = (
        np.concatenate([outputs[name][0] for name in spec.OUTPUTS]).T
        for outputs in (expected, found)
    )
    return float(np.mean([(abs(given - row) <= _TOLERANCE).all(axis=1).any() for row in wanted]))


def _apply_entry(original: Graph, entry: CacheEntry, content: Path | bytes) -> Graph:
    """Return the rewritten graph if the cache entry has one, else the original. Log the choice."""
    model = original.model
    if entry.mismatch:
        log.warning("%s runs as it is, and so slower: %s.", model.onnx_path, entry.mismatch)
    if not entry.rewrites:
        return original
    log.info("The graph of %s is rewritten: %s.", model.name, ", ".join(entry.rewrites))
    return Graph(model, content, entry.sha256, entry.rewrites)


def _try_to_rewrite(
    original: Graph, target: Target, config: Config
) -> tuple[CacheEntry, bytes] | None:
    """Rewrite and check a graph. If that ends in an error, warn and return None."""
    try:
        return _rewrite_and_check(original, target, config)
    except Exception as error:  # ONNX, protobuf and the runtime share no base class
        cause = summarize_error(error)
    # If the model itself does not load or run, that is the error to report.
    Session(original, CPU, config).run(spec.make_trial_pillars(config))
    log.warning(
        "Rewriting %s failed, so it runs as it is, and slower (%s). The next start tries again, "
        "unless optimize_graph is set to false.",
        original.model.onnx_path,
        cause,
    )
    return None


def _rewrite_and_check(original: Graph, target: Target, config: Config) -> tuple[CacheEntry, bytes]:
    """Return the entry and the rewritten graph, which is empty if the original should run."""
    from transfusion_py.network.rewriting.rewrite import rewrite_graph

    if (result := rewrite_graph(original.model.onnx_path, target)) is None:
        return CacheEntry(), b""
    content, rewrites = result
    graph = Graph(original.model, content, hashlib.sha256(content).hexdigest(), rewrites)
    log.info("Checking the rewritten graph against the original, once.")
    if (share := _compare_graphs(original, graph, config)) < _MIN_AGREEMENT:
        mismatch = f"its rewritten graph agrees with it in only {share:.0%} of the proposals"
        return CacheEntry(mismatch=mismatch), b""
    return CacheEntry(rewrites=rewrites, sha256=graph.sha256), content


def _compare_graphs(original: Graph, rewritten: Graph, config: Config) -> float:
    """Run both graphs on a synthetic street, and return the share of the proposals that agree.

    This runs on the CPU whatever the provider, because a second TensorRT engine would take minutes.
    """
    street = make_street_pillars(config)
    expected = Session(original, CPU, config).run(street)
    session = Session(rewritten, CPU, config)
    session.run(spec.make_trial_pillars(config))
    return measure_agreement(expected, session.run(street))


def _try_to_store(cache: GraphCache, entry: CacheEntry, content: bytes) -> bool:
    """Write to the cache, and return whether that worked."""
    try:
        cache.store(entry, content)
    except OutputError as error:
        if content:
            log.warning(
                "The rewritten graph cannot be kept in %s (%s), so every start makes it again. "
                "Set XDG_CACHE_HOME to a writable folder.",
                cache.graph_path.parent,
                getattr(error.__cause__, "strerror", error),
            )
        return False
    return True
