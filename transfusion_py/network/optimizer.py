"""Rewrites a graph for speed, if `optimize_graph` is on, and checks it on a synthetic street.

The result is cached on disk, so that only the first start takes that time.
"""

import hashlib
import logging
import os
import platform
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from llvmlite import binding
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from transfusion_py.config import Config
from transfusion_py.errors import OutputError, summarize_error
from transfusion_py.network import spec
from transfusion_py.network.files import hash_file, staging_folder
from transfusion_py.network.hardware import find_cache_folder
from transfusion_py.network.models import Model
from transfusion_py.network.providers import CPU, Graph, Provider, Target
from transfusion_py.network.runtime import onnxruntime
from transfusion_py.network.session import Session
from transfusion_py.network.spec import POINTS_PER_PILLAR, Tensors

log = logging.getLogger(__name__)

# How many files of each kind the cache keeps: those that were used last.
_MAX_CACHED = {".onnx": 4, ".json": 32}


# Rounding may swap the lowest-scoring proposals. Through attention, that moves the others a little.
_TOLERANCE = 0.01  # applies to every output value. For a box's centre, it is about 1 cm
_MIN_AGREEMENT = 0.98  # the share of the proposals that must be within the tolerance

_RINGS, _POINTS_PER_RING = 40, 900  # on the ground
_OBJECTS = 150  # cars, people and walls
_SIZES_M = np.array([(4.4, 1.8, 1.5), (0.6, 0.6, 1.7), (12.0, 0.3, 3.0)])


class CacheEntry(BaseModel, extra="forbid"):
    """The result of rewriting a model and checking it against the original.

    Errors are not stored, because they may be temporary.

    Attributes:
        rewrites: The names of the rewrites. If empty, no graph is stored and the original runs.
        sha256: The hash of the stored graph.
        mismatch: How the rewritten graph's outputs differed, if it was rejected for that reason.
    """

    rewrites: tuple[str, ...] = ()
    sha256: str = ""
    mismatch: str = ""


class GraphCache:
    """The cached entry and graph of one model, for the CPU or for a GPU."""

    def __init__(self, source_sha256: str, for_gpu: bool) -> None:
        machine = platform.machine(), binding.get_host_cpu_name()
        facts = _hash_sources(), onnxruntime.__version__, machine, for_gpu
        key = hashlib.sha256(repr(facts).encode()).hexdigest()
        stem = find_cache_folder() / "transfusion_py_graphs" / f"{source_sha256[:24]}-{key[:16]}"
        self.graph_path, self._entry_path = stem.with_suffix(".onnx"), stem.with_suffix(".json")

    def load(self) -> CacheEntry | None:
        """Return the entry, or None if it or its graph is missing or damaged."""
        with suppress(OSError, ValidationError):
            entry = CacheEntry.model_validate_json(self._entry_path.read_bytes())
            if not entry.rewrites or hash_file(self.graph_path) == entry.sha256:
                for path in (self._entry_path, self.graph_path):
                    with suppress(OSError):
                        os.utime(path)
                return entry
        return None

    def store(self, entry: CacheEntry, graph: bytes) -> None:
        """Write the graph, if there is one, and then its entry. Raise OutputError if that fails."""
        files = {self.graph_path: graph, self._entry_path: entry.model_dump_json().encode()}
        for path, content in files.items():
            if content:
                # Not `replacing`: two processes may store the same graph at once.
                with staging_folder(path.parent, path) as staging:
                    (staging / path.name).write_bytes(content)
                    (staging / path.name).replace(path)
        with suppress(OSError):
            for suffix, limit in _MAX_CACHED.items():
                by_use = sorted(self.graph_path.parent.glob(f"*{suffix}"), key=os.path.getmtime)
                for path in by_use[:-limit]:
                    path.unlink()


@cache
def _hash_sources() -> str:
    """Hash the code that rewrites and checks graphs, so that an edit to it renews the cache."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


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
    is_rewritten = config.optimize_graph and not model.is_small
    if is_rewritten and (result := _try_to_rewrite(original, Target.INT8, config)):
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


def make_street_pillars(config: Config) -> Tensors:
    """Return the network's inputs for a seeded synthetic street. Its pillars hold from 1 to 20 points."""
    rng, (low, high) = np.random.default_rng(0), np.reshape(config.point_cloud_range, (2, 3))
    reach = float(min(high[:2] - low[:2])) / 2
    points = np.concatenate(
        [_sample_ground(reach, rng), *(_sample_object(reach, rng) for _ in range(_OBJECTS))]
    )
    points[:, :2] += (low + high)[:2] / 2
    intensities, lags = rng.gamma(2, 10, len(points)).round(), rng.choice([0, 0.1], len(points))
    rows = rng.permutation(np.column_stack([points, intensities, lags]))

    xy = np.floor((rows[:, :2] - low[:2]) / config.voxel_size[:2]).astype(np.int64)
    on_grid = ((xy >= 0) & (xy < config.grid_size)).all(axis=1)
    cells = xy[on_grid] @ (1, config.grid_size[0])
    order = np.argsort(cells, kind="stable")
    occupied, firsts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    tensors = spec.make_pillars(occupied, config)
    tensors[spec.NUM_POINTS][:] = np.minimum(counts, POINTS_PER_PILLAR)
    is_used = np.arange(POINTS_PER_PILLAR) < counts[:, None]
    taken = (firsts[:, None] + np.arange(POINTS_PER_PILLAR))[is_used]
    tensors[spec.VOXELS][is_used] = rows[on_grid][order][taken]
    return {name: tensor[: spec.MAX_PILLARS] for name, tensor in tensors.items()}


def _sample_ground(reach: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return x, y and z of points on rings around the sensor."""
    radii = np.repeat(np.geomspace(0.04, 0.8, _RINGS) * reach, _POINTS_PER_RING)
    bearings = rng.uniform(0, 2 * np.pi, len(radii))
    heights = rng.normal(0, 0.03, len(radii))
    return np.column_stack([radii * np.cos(bearings), radii * np.sin(bearings), heights])


def _sample_object(reach: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return points on two sides of a random box. A box that is further away has fewer."""
    distance, bearing, yaw = rng.uniform((0.05, 0, 0), (0.9, 2 * np.pi, 2 * np.pi))
    size = rng.choice(_SIZES_M)
    points = rng.uniform(0, size, (int(8 * size[0] * size[2] / distance), 3))
    points[np.arange(len(points)), rng.choice(2, len(points), p=(0.3, 0.7))] = 0
    xy = (points[:, 0] + 1j * points[:, 1]) * np.exp(1j * yaw)
    xy += reach * distance * np.exp(1j * bearing)
    return np.column_stack([xy.real, xy.imag, points[:, 2]])
