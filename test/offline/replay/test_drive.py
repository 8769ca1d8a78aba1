import json
import sys

from support import bags, models, scenes
from support.clouds import cloud_bytes


def drive(bench, *arguments):
    process = bench.run(sys.executable, "-m", "transfusion_py", "drive", *arguments)
    return process.popen.wait(300), process.log


def boxes(lines):
    return [(line["stamp_ns"], line["frame_id"], line["objects"]) for line in lines]


def test_over_a_hundred_frames_the_node_equals_detect(bench, cli, detect, tmp_path):
    bench.spawn(model="builtin")
    cli("simulate", "-o", "street", "--frames", 100, "--beams", 16)
    assert drive(bench, "street", "-o", "live.jsonl")[0] == 0
    replayed = detect("street", model="builtin")
    assert sum(len(line["objects"]) for line in replayed) > 1000
    assert boxes(scenes.read(tmp_path / "live.jsonl")) == boxes(replayed)
    timings = json.loads((tmp_path / "live.jsonl.run.json").read_text())["timings"]
    assert (
        timings["round_trip_ms"]["median"]
        > timings["total_ms"]["median"]
        > timings["inference_ms"]["median"]
        > 0
    )


def test_the_real_street_reaches_a_best_effort_node_whole(bench, shared, detect, tmp_path):
    bench.spawn(model="builtin", input_reliability=None)
    assert drive(bench, shared / "bags/street_av2", "-o", "live.jsonl")[0] == 0
    assert boxes(scenes.read(tmp_path / "live.jsonl")) == boxes(
        detect(shared / "bags/street_av2", model="builtin")
    )


def test_two_nodes_in_one_pass_and_silence_as_a_skip(bench, cli, detect, tmp_path):
    messages = [bags.mounting(), *bags.drive(4, "lidar")]
    third = [i for i, m in enumerate(messages) if m[0] == "/points"][2]
    messages[third] = (
        *messages[third][:3],
        cloud_bytes(bags.START_NS + 2 * bags.PERIOD_NS, [], "lidar"),
    )
    bag = bags.write(tmp_path / "bag", messages)
    first = bench.spawn(output="/a")
    bench.spawn(
        "-r", "__node:=second", output="/b", message_package="autoware_auto_perception_msgs"
    )
    topics = "--output-topic", "/a", "--output-topic", "/b", "--timeout", 1.5
    assert drive(bench, bag, *topics, "-o", "a.jsonl", "-o", "b.jsonl")[0] == 0
    bench.status(frames_received=4)
    lines = scenes.read(tmp_path / "b.jsonl")
    assert [line["status"] for line in lines] == ["ok", "ok", "no_answer", "ok"]
    assert boxes(lines) == boxes(scenes.read(tmp_path / "a.jsonl")) == boxes(detect(bag))

    assert drive(bench, bag, *topics, "-o", "both", "--resend", 1)[0] == 0
    bench.status(frames_received=9)
    figures = cli("compare", "both:/a", "both:/b", "--json").json
    assert (figures["agree"], figures["frames"]["paired"]) == (True, 3)
    assert figures["latency"]["a"]["round_trip_ms"] != figures["latency"]["b"]["round_trip_ms"]
    assert first.end() == 0


def test_drive_scores_as_detect_does_or_warns(bench, cli, detect, tmp_path):
    bag = bags.write(tmp_path / "bag", bags.drive(2))
    beyond_the_grid = scenes.box(120)
    truth = [{**line, "objects": [*line["objects"], beyond_the_grid]} for line in detect(bag)]
    scenes.write(tmp_path / "truth.jsonl", truth)
    bench.spawn()
    assert drive(bench, bag, "-o", "live.jsonl")[0] == 0
    live, replayed = (
        cli("evaluate", x, "truth.jsonl", "--json").json for x in ("live.jsonl", "out.jsonl")
    )
    assert (live["mAP"], live["region"]) == (replayed["mAP"], replayed["region"])
    assert live["region"]["truth_left_out"] == 2

    bench.spawn("-r", "__node:=mute", "-r", "/mute/list_parameters:=/elsewhere", output="/b")
    status, log = drive(bench, bag, "--output-topic", "/b", "-o", "b.jsonl")
    assert (status, "did not tell its point_cloud_range" in log) == (0, True)


def test_a_full_disk_keeps_the_earlier_recording(bench, tmp_path):
    bench.spawn()
    arguments = bags.write(tmp_path / "bag", bags.drive(8)), "-o", tmp_path / "x.jsonl", "--force"
    assert drive(bench, *arguments)[0] == 0
    before = {path: path.read_bytes() for path in tmp_path.glob("x.*")}
    # The limit comes late, because DDS keeps its shared memory in larger files.
    fill_disk_and_drive = """
import resource
from transfusion_py.cli.main import main
from transfusion_py.offline.replay import playback
def open_output(*arguments, opener=playback.open_output):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    return opener(*arguments)
playback.open_output = open_output
main()
"""
    process = bench.run(sys.executable, "-c", fill_disk_and_drive, "drive", *arguments)
    assert (process.popen.wait(300), "Error: Cannot write" in process.log) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.glob("x.*")} == before


def test_without_a_node_it_says_so(bench, tmp_path):
    status, log = drive(
        bench,
        bags.write(tmp_path / "bag", bags.drive(1)),
        "-o",
        tmp_path / "x.jsonl",
        "--wait",
        0.5,
    )
    assert (status, "No node publishes objects on /objects" in log) == (2, True)
    assert not (tmp_path / "x.jsonl").exists()


def test_runs_with_the_cpp_nodes_shuffle_agree_by_their_baseline(bench, cli, tmp_path):
    cli("simulate", "-o", "street", "--frames", 12, "--beams", 16)
    options = []
    for name, offset in (("a", 0), ("a2", 30_011), ("b", 61_000)):
        mode = {
            "sampling_mode": "autoware_compat",
            "sampling_offset": offset,
            "cloud_capacity": 90_000,
        }
        limits = models.write_parameters(tmp_path / "limits.yaml", voxels_num=[1, 1, 60000])
        bench.spawn(
            "-r",
            f"__node:={name}",
            "--params-file",
            limits,
            output=f"/{name}",
            model="builtin",
            **mode,
        )
        options += ["--output-topic", f"/{name}", "-o", f"{name}.jsonl"]
    assert drive(bench, "street", *options, "--timeout", 30)[0] == 0
    moved = [
        {**line, "objects": [{**o, "x": o["x"] + 1} for o in line["objects"]]}
        for line in scenes.read(tmp_path / "b.jsonl")
    ]
    scenes.write(tmp_path / "moved.jsonl", moved)

    def verdict(*arguments):
        return cli("compare", "a.jsonl", *arguments, "--json", check=False).json["verdict"]

    assert verdict("b.jsonl") == "differ"
    assert verdict("b.jsonl", "--baseline", "a2.jsonl") == "agree"
    assert verdict("moved.jsonl", "--baseline", "a2.jsonl") == "differ"


def test_a_window_of_the_recording_is_played(bench, tmp_path):
    bench.spawn()
    bag = bags.write(tmp_path / "bag", bags.drive(8))
    window = "--start", "0.1", "--duration", "0.5", "--stride", "2"
    assert drive(bench, bag, *window, "-o", tmp_path / "live.jsonl")[0] == 0
    stamps = [line["stamp_ns"] for line in scenes.read(tmp_path / "live.jsonl")]
    assert stamps == [bags.START_NS + i * bags.PERIOD_NS for i in (1, 3, 5)]
