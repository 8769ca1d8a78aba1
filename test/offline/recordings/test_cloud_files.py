import codecs
import struct

import numpy as np
import pytest
from support import twins
from support.clouds import scatter

from transfusion_py import Preprocessor
from transfusion_py.offline.recordings.cloud_files import read_cloud_file

TWO = [[1.5, 2, 0.25, 10, 0], [-3, 4, 1, 200, 0]]
HEAD = (
    "# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\n{}\nWIDTH 2\nHEIGHT "
    "1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 2\nDATA {}\n"
)
XYZI = "FIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1"
PADDED = "FIELDS x y z _ intensity _\nSIZE 4 4 4 1 4 1\nTYPE F F F U F U\nCOUNT 1 1 1 4 1 12"
ASCII = HEAD.format(XYZI, "ascii") + "1.5 2 0.25 10\n-3 4 1 200\n"
BINARY = HEAD.format(XYZI, "binary").encode() + np.array(TWO, "<f4")[:, :4].tobytes()

WRITTEN = {
    "pcl ascii": ASCII,
    "pcl ascii, padding without values": ASCII.replace(XYZI, PADDED),
    "pcl binary, padded to a page": HEAD.format(PADDED, "binary").encode()
    + b"".join(struct.pack("<3f4xf12x", *row[:4]) for row in TWO)
    + bytes(4000),
    "cloudcompare, scalar first": HEAD.format(
        "FIELDS Intensity rgb x y z _\nSIZE 4 4 4 4 4 1\nTYPE F F F F F U\nCOUNT 1 1 1 1 1 4",
        "binary",
    ).encode()
    + b"".join(struct.pack("<f4x3f4x", row[3], *row[:3]) for row in TWO),
    "cloudcompare, scalar_ prefix": ASCII.replace("intensity", "scalar_Intensity"),
    "open3d, doubles and packed colour": HEAD.format(
        "FIELDS x y z rgb intensity\nSIZE 8 8 8 4 1\nTYPE F F F U U\nCOUNT 1 1 1 1 1", "ascii"
    )
    + "1.5 2 0.25 4278190335 10 \n-3 4 1 4.2108e+06 200 \n",
    "labelling tool": (
        "VERSION .7\nFIELDS x y z intensity label object\nSIZE 4 4 4 4 4 4\nTYPE F F F F I "
        "I\nWIDTH 2\nHEIGHT 1\nDATA ascii\n1.5\t2\t0.25\t10\t0\t-1\n\n-3  4  1  200.0  3  7"
    ),
    "notepad": codecs.BOM_UTF8 + ASCII.replace("\n", "\r\n").encode() + b"\r\n",
    "powershell": ASCII.replace("\n", "\r\n").encode("utf-16"),
    "windows binary header": HEAD.format(XYZI, "binary").replace("\n", "\r\n").encode()
    + BINARY[-32:],
    "msvc nan": ASCII.replace(" 2\nH", " 4\nH").replace("POINTS 2", "POINTS 4")
    + "1.#QNAN 1.#QNAN -1.#IND00 0\n-nan(ind) nan NaN 0\n",
}


def rows_in(path):
    return Preprocessor()(read_cloud_file(path)).points


def put(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", WRITTEN)
def test_pcd_as_tools_write_it(name, tmp_path):
    assert rows_in(put(tmp_path / "a.PCD", WRITTEN[name])).tolist() == TWO


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
@pytest.mark.parametrize("count", [1, 500])
def test_pcd_from_pypcd4(encoding, count, tmp_path):
    pypcd4, points = pytest.importorskip("pypcd4"), (scatter(count=count) * 8).round() / 8
    pypcd4.PointCloud.from_xyzi_points(points).save(tmp_path / "a.pcd", pypcd4.Encoding(encoding))
    twins.assert_same_bits(rows_in(tmp_path / "a.pcd"), twins.rows(points))


def test_the_real_pcd_files_read_as_pypcd4_reads_them(shared, detect):
    pypcd4, files = pytest.importorskip("pypcd4"), sorted((shared / "pcd").iterdir())
    for file in files:
        theirs = pypcd4.PointCloud.from_path(file)
        columns = [name for name in ("x", "y", "z", "intensity") if name in theirs.fields]
        twins.assert_same_bits(rows_in(file), twins.rows(theirs.numpy(columns)))
    assert [(line["file"], line["status"]) for line in detect(shared / "pcd")] == [
        (f.name, "ok") for f in files
    ]


def test_each_format_gets_its_intensity_scale(tmp_path):
    points = scatter()
    np.column_stack([points[:, :3], points[:, 3] / np.float32(255)]).tofile(tmp_path / "kitti.bin")
    np.column_stack([points, np.arange(len(points), dtype="f4") % 32]).tofile(
        tmp_path / "nuscenes.pcd.bin"
    )
    np.save(tmp_path / "array.npy", points.astype(float))
    for file in tmp_path.iterdir():
        twins.assert_same_bits(rows_in(file), twins.rows(points))


def test_a_folder_goes_in_natural_order_and_a_bad_file_costs_one_line(detect, tmp_path):
    folder = tmp_path / "点群 files"
    folder.mkdir()
    for name in ("scan10.pcd", "scan2.pcd", "scan1.pcd", "._scan1.pcd", "notes.txt"):
        put(folder / name, ASCII[:-9] if name == "scan2.pcd" else ASCII)
    lines = [
        (line["stamp_ns"], line["file"], line["status"], line["points"]) for line in detect(folder)
    ]
    assert lines == [
        (0, "scan1.pcd", "ok", 2),
        (10**8, "scan2.pcd", "bad_cloud", 0),
        (2 * 10**8, "scan10.pcd", "ok", 2),
    ]


PACKED = HEAD.format(XYZI, "binary_compressed").encode()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.pcd", BINARY[:-1], "promises 2 points, but 1"),
        ("a.pcd", ASCII + "1 2 3 4", "promises 2 points, but 3"),
        ("a.pcd", BINARY.replace(b"POINTS 2", b"POINTS 1000000000"), "claims 1000000000 points"),
        ("a.pcd", BINARY.replace(b"COUNT 1", b"COUNT 999999999"), "65536 bytes"),
        ("a.pcd", ASCII.replace("SIZE 4 ", "SIZE "), "4 FIELDS, 3 SIZE"),
        ("a.pcd", ASCII.replace("1.5", "1,5"), "1,5"),
        ("a.pcd", ASCII.replace("FIELDS x", "FIELDS u"), "no field 'x'"),
        ("a.pcd", PACKED + struct.pack("<II", 3, 4 * 10**9) + b"abc", "take 32 bytes"),
        ("a.pcd", PACKED + struct.pack("<II", 3, 32) + b"\xff\xff\xff", "Export or copy"),
        ("a.pcd", "ply\nformat ascii 1.0\n", "no PCD header"),
        ("a.bin", bytes(20), ".pcd.bin has 5"),
        ("a.npy", b"junk", "not a whole array"),
        ("a.las", b"", "is not an input"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_file_is_refused(refusal, probe, tmp_path, name, content, words):
    assert words in refusal(
        "detect", put(tmp_path / name, content), "--model", probe, "-o", "out.jsonl"
    )
    assert [file.name for file in tmp_path.iterdir()] == [name]


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_an_npy_file_can_neither_run_code_nor_claim_memory(refusal, probe, tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([Trap()]), allow_pickle=True)
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (4 * 10**7, 4)}
        )
    for name in ("pickle.npy", "huge.npy"):
        assert "not a whole array" in refusal("detect", name, "--model", probe, "-o", "out.jsonl")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("fields", [3, 4])
def test_an_array_may_have_a_row_for_each_field(tmp_path, fields):
    np.save(tmp_path / "a.npy", scatter()[:, :fields].T)
    assert np.array_equal(read_cloud_file(tmp_path / "a.npy"), scatter()[:, :fields])


def test_no_error_grows_with_its_input(tmp_path, refusal, probe):
    np.save(tmp_path / "wide.npy", np.zeros((20, 50_000), "f4"))
    np.save(tmp_path / "fields.npy", np.zeros(3, [(f"field_{i:03}", "f4") for i in range(400)]))
    (tmp_path / "name.pcd").write_text(f"FIELDS {'x' * 60_000}\nSIZE 3\nPOINTS 1\nDATA ascii\n")
    for name in ("wide.npy", "fields.npy", "name.pcd"):
        assert len(refusal("detect", name, "--model", probe, "-o", "a.jsonl")) < 1600
