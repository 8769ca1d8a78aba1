"""The files that releases have stored. Never rewrite those in stored/; add a folder."""

import tarfile
from pathlib import Path

STORED = Path(__file__).parents[1] / "stored"
SIX_TENSOR_MODEL = STORED / "format_3/model"  # detects well, on TransFusion's path


def unpack(name, folder):
    with tarfile.open(STORED / name) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)


def unpack_drive(folder):
    """Unpack `drive` and `drive.truth.jsonl`, from which formats 2 and 3 were made."""
    with tarfile.open(STORED / "format_2/training.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder, [m for m in archive if m.name.startswith("drive")])
    return folder / "drive"
