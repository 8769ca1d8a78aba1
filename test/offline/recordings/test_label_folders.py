"""The folders of labelling tools as data sets. Each file is built here, by its format's rules."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from pypcd4 import PointCloud
from scipy.spatial.transform import Rotation
from support.clouds import scatter

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import NO_ID, Label
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.inputs import is_data_set, open_data_set
from transfusion_py.offline.recordings.labels import LabelTable
from transfusion_py.offline.training.recorded.labels import LabelledAreaFinder

# A class, the centre, length, width and height, and the yaw.
BOXES = [("Car", 9, -2, 0.8, 4.4, 1.8, 1.6, 2.5), ("Pedestrian", -5, 7, 0.9, 0.6, 0.7, 1.8, -1.0)]
NAMES = ("scan_2", "scan_10")


def xyz(*values):
    return dict(zip("xyz", values, strict=True))


def as_sustech(boxes):
    objects = [
        {
            "obj_id": str(i + 5),
            "obj_type": name,
            "psr": {"position": xyz(*b[:3]), "scale": xyz(*b[3:6]), "rotation": xyz(0, 0, b[6])},
        }
        for i, (name, *b) in enumerate(boxes)
    ]
    return json.dumps(objects)


def as_openpcdet(boxes):
    return "".join(" ".join(map(str, (*numbers, name))) + "\n" for name, *numbers in boxes)


def as_centroids(boxes, convert=lambda yaw: math.degrees(yaw) % 360):
    objects = [
        {
            "name": name,
            "centroid": xyz(*b[:3]),
            "dimensions": dict(zip(("length", "width", "height"), b[3:6], strict=True)),
            "rotations": xyz(0, 0, convert(b[6])),
        }
        for name, *b in boxes
    ]
    return json.dumps({"folder": "pointclouds", "objects": objects})


def as_radians(boxes):
    return as_centroids(boxes, float)


def as_vertices(boxes):
    signs = [(x, y, z) for z in (-1, 1) for x, y in ((-1, -1), (-1, 1), (1, 1), (1, -1))]
    corners = [
        Rotation.from_euler("z", b[6]).apply(np.multiply(signs, b[3:6]) / 2) + b[:3]
        for _, *b in boxes
    ]
    objects = [{"name": b[0], "vertices": c.tolist()} for b, c in zip(boxes, corners, strict=True)]
    return json.dumps({"objects": objects})


def as_kitti_lines(boxes):
    return "".join(
        f"{name} 0 0 0 0 0 0 0 {height} {width} {length} {x} {y} {z} {yaw}\n"
        for name, x, y, z, length, width, height, yaw in boxes
    )


FORMS = {
    "sustech": ("lidar", "label", ".json", as_sustech),
    "openpcdet": ("points", "labels", ".txt", as_openpcdet),
    "centroid_abs": ("pointclouds", "labels", ".json", as_centroids),
    "centroid_rel": ("pointclouds", "labels", ".json", as_radians),
    "vertices": ("pointclouds", "labels", ".json", as_vertices),
    "kitti_untransformed": ("pointclouds", "labels", ".txt", as_kitti_lines),
}


def write_folder(root, form, boxes=BOXES, names=NAMES):
    """Write the same boxes for each name, and return the folders of the clouds and the labels."""
    clouds, labels, suffix, format_boxes = FORMS[form]
    clouds, labels = root / clouds, root / labels
    clouds.mkdir(parents=True)
    labels.mkdir()
    for name in names:
        if form == "openpcdet":
            np.save(clouds / f"{name}.npy", scatter()[:, :4])
        else:
            PointCloud.from_xyzi_points(scatter()[:, :4]).save(clouds / f"{name}.pcd")
        (labels / f"{name}{suffix}").write_text(format_boxes(boxes))
    if clouds.name == "pointclouds":
        (labels / "_classes.json").write_text(json.dumps({"format": form}))
    return clouds, labels


def read_truth(path):
    return list(open_data_set(Path(path)).truth(LabelTable()))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read_from_its_root_and_from_its_labels_alone(form, tmp_path):
    _, labels = write_folder(tmp_path, form)
    for path in (tmp_path, labels):
        frames = read_truth(path)
        assert [(frame.file, frame.labelled_by) for frame in frames] == [(n, None) for n in NAMES]
        boxes = frames[1].boxes
        assert boxes.geometry == pytest.approx(np.array([box[1:] for box in BOXES]), abs=1e-9)
        assert boxes.labels.tolist() == [Label.CAR, Label.PEDESTRIAN]
        assert boxes.ids.tolist() == ([5, 6] if form == "sustech" else [NO_ID] * 2)


@pytest.mark.parametrize(("form", "order"), [("sustech", "XYZ"), ("centroid_rel", "xyz")])
def test_a_tilted_box_follows_its_tools_order_of_rotations(form, order, tmp_path):
    _, labels = write_folder(tmp_path, form, BOXES[:1], NAMES[:1])
    file = labels / f"{NAMES[0]}.json"
    file.write_text(file.read_text().replace('"x": 0, "y": 0', '"x": 0.2, "y": -0.3'))
    found = Rotation.from_quat(read_truth(labels)[0].boxes.quaternions[0])
    assert (found * Rotation.from_euler(order, [0.2, -0.3, 2.5]).inv()).magnitude() < 1e-9


def test_without_its_classes_file_the_angles_show_their_unit_or_are_refused(tmp_path):
    for form in ("centroid_abs", "centroid_rel"):
        _, labels = write_folder(tmp_path / form, form)
        (labels / "_classes.json").unlink()
        assert read_truth(labels)[0].boxes.yaws == pytest.approx([2.5, -1.0])
    _, labels = write_folder(tmp_path / "unclear", "centroid_rel", BOXES[:1])
    (labels / "_classes.json").unlink()
    with pytest.raises(InputError, match="may be degrees or radians"):
        read_truth(labels)


def test_a_cloud_without_a_label_file_is_unlabelled_and_an_empty_file_is_an_empty_road(tmp_path):
    _, labels = write_folder(tmp_path, "openpcdet", names=("a", "b", "c"))
    (labels / "a.txt").unlink()
    (labels / "b.txt").write_text("")
    assert [(frame.file, len(frame.boxes)) for frame in read_truth(tmp_path)] == [
        ("b", 0),
        ("c", 2),
    ]


def test_names_that_are_stamps_pair_with_a_bags_detections(tmp_path):
    _, labels = write_folder(tmp_path, "sustech", names=("1700000000.100", "1700000000.600"))
    expected = [1_700_000_000_100_000_000, 1_700_000_000_600_000_000]
    assert [frame.stamp_ns for frame in read_truth(labels)] == expected
    assert [cloud.stamp_ns for cloud in open_data_set(tmp_path).clouds()] == expected


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--mount", "3,0,1,0,0,90"],
        ["--mount", "3,0,1,0,0,90", "-p", "model_frame_id:=base_link"],
    ],
)
def test_labels_are_in_the_clouds_frame_wherever_the_detections_are(options, tmp_path, detect, cli):
    clouds, labels = write_folder(tmp_path / "set", "openpcdet")
    (box,) = detect(clouds, *options[:2])[0]["objects"]
    geometry = [box[key] for key in ("x", "y", "z", "length", "width", "height", "yaw")]
    for name in NAMES:
        (labels / f"{name}.txt").write_text(as_openpcdet([(box["label"], *geometry)]))
    for source, truth in ((clouds, labels), ("set", "set")):
        detect(source, *options)
        run = cli("evaluate", "out.jsonl", truth, "--json")
        assert run.json["classes"][box["label"]]["AP"] == pytest.approx(1)
        assert "names no frame" not in run.err


@pytest.mark.parametrize(
    ("form", "text", "cause"),
    [
        ("openpcdet", "1 2 3 4 5 6 Car\n", "line 1, is '1 2 3 4 5 6 Car'"),
        ("openpcdet", "1 2 3 4 5 6 0 0.9 Car\n", "x y z length width height yaw class"),
        ("openpcdet", "1 2 nan 4 5 6 0 Car\n", "line 1"),
        ("openpcdet", "1 2 3 -4 5 6 0 Car\n", "line 1"),
        ("openpcdet", as_kitti_lines(BOXES), "KITTI's form"),
        ("sustech", '[{"obj_type": "Car"}]', "Object 1 of .* 'psr' is missing"),
        ("sustech", as_sustech(BOXES).replace("4.4", "null"), "Object 1"),
        ("sustech", as_sustech(BOXES).replace('"Car"', "null"), "its class is empty"),
        ("sustech", "[{", "is not JSON"),
        ("centroid_abs", "[]", "no list of objects"),
        ("centroid_rel", as_centroids(BOXES), "If the labels are in degrees"),
        ("kitti_untransformed", "Car 1 2 3\n", "14 numbers"),
    ],
)
def test_a_wrong_label_file_is_refused_with_its_place(form, text, cause, tmp_path):
    _, labels = write_folder(tmp_path, form)
    (labels / f"{NAMES[1]}{FORMS[form][2]}").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_truth(tmp_path)


def test_training_takes_no_unlabelled_half_of_the_circle_for_background(tmp_path):
    write_folder(tmp_path, "openpcdet", BOXES[:1])
    truth = read_detection_set(str(tmp_path), LabelTable())
    finder = LabelledAreaFinder(truth)
    finder.add(truth.frames[0].boxes.centres[:, :2])
    assert finder.find_area()(np.array([[9.0, -2], [-9, 2]])).tolist() == [True, False]


def test_what_is_no_input_is_explained(tmp_path, refusal):
    _, labels = write_folder(tmp_path / "data/scene", "sustech")
    assert "Name the clouds as the input" in refusal("detect", labels, "-o", "a.jsonl")
    assert "such as data/scene" in refusal("detect", "data", "-o", "a.jsonl")


def test_a_folder_of_results_with_notes_in_it_is_no_folder_of_labels(tmp_path):
    for name in ("a.jsonl", "a.jsonl.run.json", "scores.json", "more.json", "notes.txt"):
        (tmp_path / name).write_text("{}")
    assert not is_data_set(tmp_path)
