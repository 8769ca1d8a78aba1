"""The network at the published size: its time by stage, its memory, and the built-in one beside it."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.live import NODE, running
from benchmarks.measure import faster, medians_ms, memory_mb, peak_mb, run_python, within
from benchmarks.stages import two_sweeps
from transfusion_py.detector import Detector
from transfusion_py.network.providers import session_options
from transfusion_py.network.runtime import onnxruntime
from transfusion_py.offline.recordings.run_record import read_record
from transfusion_py.preprocess.densify import Stream

CONFIG = Path(__file__).parents[1] / "config"
_STAGES = {
    "encoder": "pillar encoder and scatter",
    "backbone": "backbone",
    "neck": "neck",
    "shared|heat": "heat map",
    "cross|key_place": "cross-attention",
}


def full_size(bag: Path, folder: Path) -> str:
    """Print its rows, and return its time by stage in words."""
    run_python("-m", "benchmarks.full_size", model := folder / "full_size")
    _memory(model, folder)
    sweeps, frames = two_sweeps(bag), []
    small, large = (Detector.load(name, reuse_buffers=True) for name in ("builtin", model))

    def frame(detector: Detector, i: int) -> Any:
        frames.append(i)
        return detector(sweeps[i % 2][0], stream=Stream(0, len(frames) * 10**8, sweeps[i % 2][1]))

    ours, theirs = medians_ms(
        lambda i: frame(small, i), lambda i: frame(large, i), rounds=2, repeats=4
    )
    faster("A whole frame, built-in model", ours, "the network at full size", theirs, 20)
    return _by_stage(model, frame(large, 0).prepared.onnx_inputs(), folder)


def _memory(model: Path, folder: Path) -> None:
    """Growing clouds up to an overflowing one, with Autoware's parameter files."""
    (clouds := folder / "crowded").mkdir()
    for i, count in enumerate((20_000, 50_000, 90_000, 90_000)):
        np.save(
            clouds / f"{i}.npy",
            np.random.default_rng(i).uniform((-92, -92, 0, 0), (92, 92, 2, 255), (count, 4)),
        )
    files = [str(file) for file in sorted(CONFIG.glob("*.yaml"))]
    options = [word for file in files for word in ("--params", file)]
    peak = peak_mb(
        "-m",
        "transfusion_py",
        "detect",
        clouds,
        "--model",
        model,
        "-o",
        folder / "full.jsonl",
        *options,
    )
    assert json.loads((folder / "full.jsonl").read_text().splitlines()[-1])["pillars"] == 65_536
    within("Peak memory at full size, 65,536 pillars, `detect`", peak, "the limit", 3000, 1, "MB")
    options = [word for file in files for word in ("--params-file", file)]
    options += [
        "-p",
        f"model:={model}",
        "-p",
        "densification_num_past_frames:=0",
        "-p",
        "input_reliability:=reliable",
    ]
    with running([*NODE, *options]) as node:
        run_python(
            "-m",
            "transfusion_py",
            "drive",
            clouds,
            "-o",
            folder / "full.jsonl",
            "--force",
            "--timeout",
            "60",
        )
        assert not read_record(folder / "full.jsonl")["skipped"]
        within("The same in the node", memory_mb(node.pid, "VmHWM"), "the limit", 3000, 1, "MB")


def _by_stage(model: Path, inputs: dict[str, Any], folder: Path) -> str:
    options = session_options(None)
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = onnxruntime.InferenceSession(
        model / "transfusion.onnx", options, ["CPUExecutionProvider"]
    )
    for _ in range(3):
        session.run(None, inputs)
    events = json.loads(Path(session.end_profiling()).read_text())
    last_run = [event for event in events if event["name"] == "model_run"][-1]["ts"]
    times: Counter[str] = Counter()
    for event in events:
        if event["name"].endswith("_kernel_time") and event["ts"] >= last_run:
            stage = next(
                (
                    words
                    for names, words in _STAGES.items()
                    if re.search(f"/({names})", event["name"])
                ),
                "the rest",
            )
            times[stage] += event["dur"]
    return ", ".join(f"{stage} {time / 1e3:.0f} ms" for stage, time in times.most_common())
