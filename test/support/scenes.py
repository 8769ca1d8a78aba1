"""Random truth and detections, as the lines of JSON Lines files."""

import copy
import json

import numpy as np

SIZES = {
    "CAR": (4.4, 1.9, 1.6),
    "TRUCK": (8, 2.5, 3),
    "BICYCLE": (1.8, 0.6, 1.5),
    "PEDESTRIAN": (0.7, 0.6, 1.7),
}


def box(x=10.0, y=0.0, label="CAR", **rest):
    length, width, height = SIZES.get(label, SIZES["CAR"])
    return {
        "label": label,
        "x": x,
        "y": y,
        "z": 1.0,
        "length": length,
        "width": width,
        "height": height,
        "yaw": 0.0,
        **rest,
    }


def frame(objects, i=0, **rest):
    return {"stamp_ns": 10**9 + i * 10**8, "frame_id": "base_link", "objects": objects, **rest}


def _random_box(rng, **rest):
    x, y = rng.uniform(-45, 45, 2).tolist()
    return box(x, y, str(rng.choice(list(SIZES))), yaw=float(rng.uniform(-3.1, 3.1)), **rest)


def scene(seed, frames=8, objects=25):
    """Detections and truth: most objects are found, not quite where they are, among false alarms."""
    rng = np.random.default_rng(seed)
    found, truth = [], []
    for i in range(frames):
        true = [_random_box(rng) for _ in range(objects)]
        seen = [_random_box(rng, score=float(rng.uniform(0.1, 0.6))) for _ in range(objects // 5)]
        for item in copy.deepcopy(true[: objects * 4 // 5]):
            for key, sigma in {"x": 0.5, "y": 0.5, "z": 0.2, "yaw": 0.5}.items():
                item[key] += float(rng.normal(0, sigma))
            for key in ("length", "width", "height"):
                item[key] *= float(rng.uniform(0.8, 1.2))
            seen.append({**item, "score": float(rng.uniform(0.2, 1))})
        found.append(frame(seen, i))
        truth.append(frame(true, i))
    return found, truth


def write(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in frames))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
