"""Measures a stand-in for the published graph: as it is, rewritten, and in int8."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.frames import make_frame_task
from benchmarks.live import NODE, run_in_background
from benchmarks.measure import (
    measure_peak_mb,
    print_ratio,
    print_speedup,
    read_memory_mb,
    run_python,
    run_transfusion,
    time_in_turns,
)
from transfusion_py.detector import Detector
from transfusion_py.network import spec
from transfusion_py.network.hardware import count_usable_cores
from transfusion_py.network.published import ONNX_FILE
from transfusion_py.network.runtime import onnxruntime
from transfusion_py.offline.evaluation.differences import measure_nearest_distances
from transfusion_py.offline.recordings.run_record import read_record

_PLAIN = "a plain session on the original file"
_NO_REWRITES = "-p", "optimize_graph:=false"


def measure_full_size(bag: Path, folder: Path) -> list[str]:
    """Print the table's rows, and return the findings that do not fit in a row."""
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    model, int8 = folder / "full_size", folder / "int8"
    run_python("-m", "benchmarks.full_size", model)
    run_transfusion("model", "optimize", model, "-o", int8, "--calibrate", bag, "--no-verify")
    (first_ms,) = time_in_turns(
        lambda _: run_transfusion("model", "info", model), rounds=1, repeats=1, warm_ups=0
    )
    _measure_start_and_memory(model, bag, folder)
    _measure_memory_when_crowded(model, folder)
    share = _time_frames(model, int8, bag)
    return [
        f"{share:.1%} of the rewritten graph's boxes lie within 1 cm of the original's.",
        f"Its first start, which rewrites and checks, takes {first_ms / 1e3:.0f} s.",
    ]


def _time_frames(model: Path, int8: Path, bag: Path) -> float:
    """Time a whole frame with each network. Return the share of boxes that the rewrites leave alone."""
    small, exact, quantized = (
        Detector.load(name, reuse_buffers=True, execution_provider="cpu")
        for name in ("builtin", model, int8)
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count_usable_cores()
    plain = onnxruntime.InferenceSession(model / ONNX_FILE, options, ["CPUExecutionProvider"])
    tasks = [
        make_frame_task(exact, bag, lambda inputs: plain.run(spec.OUTPUTS, inputs)),
        *(make_frame_task(detector, bag) for detector in (exact, quantized, small)),
        make_frame_task(exact, bag, _load_with_openvino(model)),
    ]
    plain_ms, exact_ms, int8_ms, small_ms, openvino_ms = time_in_turns(*tasks, rounds=4, repeats=4)
    print_speedup("A whole frame at the published size, rewritten", exact_ms, _PLAIN, plain_ms)
    print_speedup("The same", exact_ms, "OpenVINO in float32 on the original file", openvino_ms)
    print_speedup("The same in int8", int8_ms, _PLAIN, plain_ms)
    print_speedup("A whole frame of the built-in model", small_ms, _PLAIN, plain_ms)
    pairs: list[Any] = [[task(i) for task in tasks[:2]] for i in range(2)]
    return float(
        np.mean(np.concatenate([measure_nearest_distances(a, b) for a, b in pairs]) < 0.01)
    )


def _load_with_openvino(model: Path) -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": count_usable_cores()}
    compiled = openvino.Core().compile_model(model / ONNX_FILE, "CPU", options)

    def run(inputs: spec.Tensors) -> list[Any]:
        outputs = compiled(inputs)
        return [outputs[name] for name in spec.OUTPUTS]

    return run


def _measure_start_and_memory(model: Path, bag: Path, folder: Path) -> None:
    detect = "detect", str(bag), "--model", str(model), "-o", str(folder / "full.jsonl"), "--force"
    ours, theirs = (
        measure_peak_mb("-m", "transfusion_py", *detect, *more) for more in ((), _NO_REWRITES)
    )
    print_ratio("Peak memory of `detect`, rewritten", ours, "`optimize_graph: false`", theirs, "MB")
    ours, theirs = time_in_turns(
        lambda _: run_transfusion(*detect, "--duration", 0.05),
        lambda _: run_transfusion(*detect, "--duration", 0.05, *_NO_REWRITES),
        rounds=3,
        repeats=1,
        warm_ups=0,
    )
    print_ratio("Start to first result, rewritten", ours, "`optimize_graph: false`", theirs)


def _measure_memory_when_crowded(model: Path, folder: Path) -> None:
    """Measure the node's peak memory on growing clouds, up to one with too many pillars."""
    (clouds := folder / "crowded").mkdir()
    for i, points in enumerate((20_000, 50_000, 90_000, 90_000)):
        rows = np.random.default_rng(i).uniform((-92, -92, 0, 0), (92, 92, 2, 255), (points, 4))
        np.save(clouds / f"{i}.npy", rows)
    out, peaks = folder / "full.jsonl", []
    run_transfusion("detect", clouds, "--model", model, "-o", out, "--force")
    assert json.loads(out.read_text().splitlines()[-1])["pillars"] == spec.MAX_PILLARS
    options = "-p", f"model:={model}", "-p", "densification_num_past_frames:=0"
    for more in ((), _NO_REWRITES):
        with run_in_background([*NODE, *options, *more]) as node:
            run_transfusion("drive", clouds, "-o", out, "--force", "--timeout", 60)
            assert not read_record(out)["skipped"]
            peaks.append(read_memory_mb(node.pid, "VmHWM"))
    print_ratio(
        "The node's peak memory at 65,536 pillars",
        peaks[0],
        "`optimize_graph: false`",
        peaks[1],
        "MB",
    )
