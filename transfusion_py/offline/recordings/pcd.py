"""Reads PCD files in their three encodings, and writes binary ones.

Every size in a header is checked before memory is allocated for it.
"""

import io
import re
import struct
import warnings
from pathlib import Path
from typing import Any, TextIO

import lzf
import numpy as np
from numpy.typing import NDArray

from transfusion_py.config.files import open_text
from transfusion_py.config.parameters import MAX_POINTS

_MAX_HEADER_LINES = 1000
_MAX_POINT_BYTES = 65_536
_LZF_MAX_RATIO = 90  # three bytes stand for 264 at most
_KINDS = {("F", 4), ("F", 8)} | {(sign, size) for sign in "IU" for size in (1, 2, 4, 8)}
# Microsoft's C library prints NaN and infinity in these forms.
_WINDOWS_NAN = re.compile(r"1\.#(QNAN|SNAN|IND|INF)\d*|nan\(\w*\)", re.IGNORECASE)


def read_pcd(path: Path) -> NDArray[Any]:
    """Read the points as a structured array. Raises ValueError with the cause."""
    with open_text(path) as text:
        header = _read_header(text)
        point, count = _build_point_type(header), _parse_point_count(header)
        encoding = "".join(header["DATA"][:1]).lower()
        if encoding not in ("ascii", "binary", "binary_compressed"):
            raise ValueError(
                f"its DATA is '{encoding:.40}', not ascii, binary or binary_compressed"
            )
        if count == 0:
            return np.zeros(0, point)
        if encoding == "ascii":
            return _parse_ascii(text.read(), point, count)
    body = _read_binary_body(path)
    if encoding == "binary_compressed":
        return _decompress(body, point, count)
    if len(body) < count * point.itemsize:
        raise ValueError(
            f"its header promises {count} points, but {len(body) // point.itemsize} follow"
        )
    return np.frombuffer(body, point, count)


def write_pcd(path: Path, points: NDArray[np.float32]) -> None:
    """Write rows of x, y, z and intensity as a binary PCD file."""
    header = (
        "# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\nFIELDS x y z intensity\n"
        f"SIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nWIDTH {len(points)}\nHEIGHT 1\n"
        f"VIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(points)}\nDATA binary\n"
    )
    path.write_bytes(header.encode() + points.astype("<f4").tobytes())


def _read_binary_body(path: Path) -> bytes:
    with path.open("rb") as file:
        for line in file:
            if line.upper().split(maxsplit=1)[:1] == [b"DATA"]:
                break
        return file.read()


def _read_header(stream: TextIO) -> dict[str, list[str]]:
    header = {}
    for _ in range(_MAX_HEADER_LINES):
        words = stream.readline(1 << 16).partition("#")[0].split()
        if words:
            header[words[0].upper().replace("COLUMNS", "FIELDS")] = words[1:]
        if "DATA" in header:
            return header
    raise ValueError("it has no PCD header that ends in a DATA line")


def _parse_integers(header: dict[str, list[str]], key: str, default: list[int]) -> list[int]:
    words = header.get(key) or []
    if not all(word.isascii() and word.isdigit() for word in words):
        raise ValueError(f"its {key} is '{' '.join(words):.60}', not whole numbers")
    return [int(word) for word in words] or default


def _build_point_type(header: dict[str, list[str]]) -> np.dtype[Any]:
    names = header.get("FIELDS") or []
    sizes, counts = (
        _parse_integers(header, "SIZE", [4] * len(names)),
        _parse_integers(header, "COUNT", [1] * len(names)),
    )
    kinds = [kind.upper() for kind in header.get("TYPE") or ["F"] * len(names)]
    if not 0 < len(names) == len(sizes) == len(kinds) == len(counts):
        raise ValueError(
            f"it has {len(names)} FIELDS, {len(sizes)} SIZE, {len(kinds)} TYPE and {len(counts)} COUNT"
        )
    if not 0 < sum(map(int.__mul__, sizes, counts)) <= _MAX_POINT_BYTES:
        raise ValueError(f"one of its points must take 1 to {_MAX_POINT_BYTES} bytes")
    fields: list[Any] = []
    for i, (name, size, kind, count) in enumerate(zip(names, sizes, kinds, counts, strict=True)):
        if (kind, size) not in _KINDS:
            raise ValueError(f"its field {name} has the TYPE {kind} with the SIZE {size}")
        if count:  # PCL calls all padding "_"
            unique = f"{name} {i}" if name in names[:i] else name
            fields.append((unique, f"<{kind.lower()}{size}", (count,) if count > 1 else ()))
    return np.dtype(fields)


def _parse_point_count(header: dict[str, list[str]]) -> int:
    if not (header.get("POINTS") or header.get("WIDTH")):
        raise ValueError("it gives neither POINTS nor WIDTH")
    grid = _parse_integers(header, "WIDTH", [0])[0] * _parse_integers(header, "HEIGHT", [1])[0]
    count = _parse_integers(header, "POINTS", [grid])[0]
    if count > MAX_POINTS:
        raise ValueError(f"its header claims {count} points, and the limit is {MAX_POINTS}")
    return count


def _parse_ascii(body: str, point: np.dtype[Any], count: int) -> NDArray[Any]:
    body = body.rstrip("\x00\x1a")
    if "#" in body or "(" in body:
        body = _WINDOWS_NAN.sub("nan", body)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # numpy warns of an empty body
        try:
            table = np.loadtxt(io.StringIO(body), ndmin=2)
        except ValueError as error:
            raise ValueError(f"after its header, {str(error).partition(';')[0]:.120}") from error
    if len(table) != count:
        raise ValueError(f"its header promises {count} points, but {len(table)} follow")
    names = point.names or ()
    # PCL writes no values for padding; others do.
    for kept in (names, [name for name in names if name.split()[0] != "_"]):
        row = np.dtype([(name, "<f8", point[name].shape) for name in kept])
        if row.itemsize == 8 * table.shape[1]:
            return table.view(row).reshape(-1)
    raise ValueError(
        f"its lines hold {table.shape[1]} values, which does not fit its FIELDS and COUNT"
    )


def _decompress(body: bytes, point: np.dtype[Any], count: int) -> NDArray[Any]:
    packed, plain = struct.unpack("<II", body[:8].ljust(8, b"\0"))
    if plain != count * point.itemsize:
        raise ValueError(
            f"{count} points take {count * point.itemsize} bytes, but it holds {plain}"
        )
    if len(body) - 8 < packed or plain > packed * _LZF_MAX_RATIO:
        raise ValueError(f"its {len(body) - 8} packed bytes are cut short (it promises {packed})")
    columns = lzf.decompress(body[8 : 8 + packed], plain)
    if columns is None or len(columns) != plain:
        raise ValueError("its packed bytes are damaged")
    points, start = np.empty(count, point), 0
    for name in point.names or ():  # one whole field after the other
        points[name] = np.frombuffer(columns, point[name], count, start)
        start += count * point[name].itemsize
    return points
