"""Feeds each of our own parsers damaged input. It may read it or refuse it, and nothing else.

For a long run: cd test && python -m support.fuzzing pcd 600
"""

import json
import logging
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from random import Random

import lzf
import numpy as np

from support import bags, data_sets, scenes
from support.clouds import XYZ, cloud_bytes, message, scatter
from transfusion_py import Config, Preprocessor
from transfusion_py.config.files import read_parameters
from transfusion_py.errors import TransfusionError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.messages import cdr
from transfusion_py.offline.evaluation.evaluation import EvaluationOptions, evaluate
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.labelling.export_job import ExportJob
from transfusion_py.offline.recordings.cloud_files import read_cloud_file
from transfusion_py.offline.recordings.inputs import open_data_set, open_source
from transfusion_py.offline.recordings.label_tools.tool_folder import TOOLS
from transfusion_py.offline.recordings.labels import LabelTable
from transfusion_py.offline.recordings.source import ReadOptions
from transfusion_py.offline.reports.text import build_tables
from transfusion_py.offline.simulation.scan import Scan

_NASTY = [
    b"",
    b"0",
    b"-1",
    b"1e999",
    b"nan",
    b"99999999999999999999",
    b"null",
    b"true",
    b"[]",
    b"{}",
    b'"x"',
    b"1.5",
]
_WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\1\0\0\0", b"\0\0\x80\x7f"]
_FEW = scatter(count=12, reach=9)
_preprocess = Preprocessor(Config(point_cloud_range=[-8, -8, -3, 8, 8, 7], voxel_size=[1, 1, 10]))


def damaged(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, kind = rng.randrange(len(data) + 1), rng.randrange(6)
        if kind == 0:
            data[at : at + 1] = rng.randbytes(1)
        elif kind == 1:
            data[at & ~3 : (at & ~3) + 4] = rng.choice(_WORDS)
        elif kind == 2:
            del data[at : at + rng.choice([1, 8, len(data)])]
        elif kind == 3:
            data[at:at] = data[rng.randrange(len(data) + 1) :][: rng.randrange(40)]
        elif token := re.compile(rb'-?\d[\d.]*|"[^"]*"|\[[^][]*\]').search(bytes(data), at):
            data[token.start() : token.end()] = rng.choice(_NASTY)
    return bytes(data)


def _files(folder, **contents):
    for name, content in contents.items():
        (folder / name.replace("_", ".")).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
    return sorted(folder.iterdir())


def pcd(folder):
    head = (
        "FIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\n"
        "WIDTH 12\nHEIGHT 1\nPOINTS 12\nDATA {}\n"
    )
    packed = lzf.compress(_FEW.T.tobytes(), 999)
    files = _files(
        folder,
        a_pcd=head.format("ascii") + "\n".join(" ".join(map(str, row)) for row in _FEW.round(1)),
        b_pcd=head.format("binary").encode() + _FEW.tobytes(),
        c_pcd=head.format("binary_compressed").encode()
        + np.uint32([len(packed), _FEW.nbytes]).tobytes()
        + packed,
    )
    np.save(folder / "d.npy", _FEW)
    return [*files, folder / "d.npy"], lambda file: _preprocess(read_cloud_file(file))


def pointcloud2(folder):
    organised = message(_FEW, [*XYZ, ("i", "u2", 13)], 19, height=3, gap=2, order=">")
    files = _files(folder, a=cloud_bytes(5, _FEW), b=cdr.serialize(organised))

    def read(file):
        cdr.read_header(file.read_bytes())
        _preprocess(cdr.read_cloud(file.read_bytes()))

    return files, read


def _replay(path):
    with open_source([path]) as source:
        for cloud in source.clouds():
            with suppress(TransfusionError):
                _preprocess(cloud.load())
                source.poses.lookup("map", cloud.frame_id, cloud.stamp_ns)


def _short_drive():
    return [(*m[:3], cloud_bytes(m[2], _FEW)) if m[0] == "/points" else m for m in bags.drive(3)]


def rosbag2(folder):
    for name, form in {
        "a": ("mcap",),
        "b": ("sqlite3",),
        "c": ("mcap", "storage"),
        "d": ("mcap", "file"),
    }.items():
        bags.write(folder / name, _short_drive(), *form)
    return [file for file in sorted(folder.glob("*/*")) if file.suffix != ".yaml"], _replay


def ros1(folder):
    return [
        bags.write_ros1(folder / f"{kind}.bag", _short_drive(), kind)
        for kind in (None, "bz2", "lz4")
    ], _replay


def json_lines(folder):
    found, truth = scenes.scene(0, frames=2, objects=3)
    record = {
        "format_version": 1,
        "parameters": {"score_threshold": 0.1, "mount": []},
        "input": {"paths": []},
    }
    record |= {
        "skipped_frames": [[1, "no_pose"]],
        "timings": {"total_ms": {"median": 1, "p95": 2, "max": 3}},
    }
    _files(folder, a_jsonl_run_json=json.dumps(record))
    sides = [
        str(scenes.write(folder / f"{name}.jsonl", side))
        for name, side in (("a", found), ("b", truth))
    ]

    def read(_):
        figures = evaluate(*sides, EvaluationOptions(METRICS["nuscenes"])).figures
        json.dumps(figures, allow_nan=False)
        build_tables(figures)

    return sorted(folder.iterdir()), read


def parameters(folder):
    shipped = (Path(__file__).parents[2] / "config").glob("trans*.yaml")
    return _files(folder, **{f.name: f.read_bytes() for f in sorted(shipped)}), lambda file: Config(
        **read_parameters(file)
    )


def labelled_sets(folder):
    scans = [
        Scan(_FEW, Boxes.from_arrays([(9, 1, 1, 4, 2, 1.5, 0)], [1], points=99), np.eye(4))
    ] * 2
    roots = (
        data_sets.write_nuscenes(folder / "n", scans, t4=False),
        data_sets.write_kitti(folder / "k", scans[:1]),
    )

    def read(file):
        root = roots[file.suffix == ".txt"]
        _replay(root)
        assert all(
            np.isfinite(frame.boxes.geometry).all()
            for frame in open_data_set(root).truth(LabelTable())
        )

    return sorted([*folder.rglob("*.json"), *folder.rglob("*.txt")]), read


def tool_folders(folder):
    np.save(folder / "a.npy", np.c_[_FEW[:, :4], np.arange(len(_FEW)) % 2 / 10])
    boxes = scenes.write(folder / "a.jsonl", [scenes.frame([scenes.box(id=3)], file="a.npy")])
    for name, tool in TOOLS.items():
        job = ExportJob(str(boxes), clouds=str(folder / "a.npy"))
        job.write_folder(folder / name, tool, lambda *_: None)

    def read(file):
        root = folder / file.relative_to(folder).parts[0]
        with open_source([root]) as source:
            source.adapt_to(Config())
            _preprocess(next(source.clouds()).load())
            assert all(np.isfinite(f.boxes.geometry).all() for f in source.truth(LabelTable()))

    return sorted([*folder.glob("*/*.txt"), *folder.glob("*/[lt]*/**/*.*")]), read


def stamps_and_poses(folder):
    np.save(cloud := folder / "a.npy", _FEW)
    texts = {
        "stamps_txt": "0.5\n1970-01-01 00:00:00.6\n",
        "tum_txt": "0.5 1 2 3 0 0 0 1\n0.6 2 2 3 0 0 0.6 0.8\n",
        "kitti_txt": "1 0 0 1 0 1 0 2 0 0 1 3\n" * 2,
    }

    def read(file):
        poses = folder / "tum.txt" if file.stem == "stamps" else file
        reading = ReadOptions(stamps=str(folder / "stamps.txt"), poses=str(poses))
        with open_source([cloud, cloud], reading) as source:
            source.adapt_to(Config())
            for one in source.clouds():
                assert np.isfinite(
                    source.get_tf(one).lookup("map", "base_link", one.stamp_ns)
                ).all()

    return [file for file in _files(folder, **texts) if file != cloud], read


TARGETS = {
    f.__name__: f
    for f in (
        pcd,
        pointcloud2,
        rosbag2,
        ros1,
        json_lines,
        parameters,
        labelled_sets,
        tool_folders,
        stamps_and_poses,
    )
}


def fuzz(name, folder, seeds):
    """Give True for each input that is read, and False for each that is refused."""
    files, read = TARGETS[name](folder)
    for seed in seeds:
        rng = Random(seed)
        whole = (file := rng.choice(files)).read_bytes()
        file.write_bytes(damaged(whole, rng))
        try:
            read(file)
            yield True
        except TransfusionError:
            yield False
        except Exception as error:
            raise AssertionError(f"{name} with the seed {seed}") from error
        finally:
            file.write_bytes(whole)


if __name__ == "__main__":
    logging.disable()
    end, count = time.monotonic() + float(sys.argv[2]), 0
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = fuzz(sys.argv[1], Path(scratch), range(1000, 10**9))
        while time.monotonic() < end:
            next(outcomes)
            count += 1
        outcomes.close()
    print(f"{sys.argv[1]}: {count} inputs")
