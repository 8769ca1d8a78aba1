"""Autoware's published model: its usual folders, its hashes and its download."""

import errno
import os
from pathlib import Path

from transfusion_py.errors import ModelError, summarize_error
from transfusion_py.network.files import hash_file, staging_folder

ONNX_FILE = "transfusion.onnx"
REFINER_FILE = "refiner.onnx"  # A small model has this second graph, and its backbone in ONNX_FILE.
ML_PACKAGE_FILE = "transfusion_ml_package.param.yaml"
REMAPPER_FILE = "detection_class_remapper.param.yaml"

REPOSITORY, TAG = "AutowareFoundation/lidar_transfusion", "v2.1"
# Files are put in place in this order, so a folder that has the ONNX file is complete.
SHA256 = {
    ML_PACKAGE_FILE: "476f7727adc17a823962f2e09ba23d40f3116c50be48361d98179d054cd131b6",
    REMAPPER_FILE: "c711f8875ece9b527dfe31ffc75f8c0de2e77945ef67860a959a4e04c36772d5",
    ONNX_FILE: "1d8f0ee6d59ccc3cca914f9892f6ac8f0a9e35082abb91da183c00e3e2c2718a",
}
RELEASES = {
    SHA256[ONNX_FILE]: TAG,
    "ad66a061d61449af671bd0d14c2c407f0d749753f17f3165287857f686c4fd1a": "v2",
    "8938999cf03770ffd3301027300ea2cbcf471c180450e0434121d7294c42aa0b": "v1",
}
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def list_usual_folders() -> list[Path]:
    """Return the folder where Autoware keeps the model, and the one it used before May 2026."""
    data = Path(os.path.expanduser("~/autoware_data"))
    return [data / "ml_models" / "lidar_transfusion", data / "lidar_transfusion"]


def find_folder_on_disk() -> Path | None:
    """Return the first usual folder that holds the ONNX file, or None."""
    return next(
        (folder for folder in list_usual_folders() if os.path.isfile(folder / ONNX_FILE)), None
    )


def download(folder: Path) -> None:
    """Download the model's files that `folder` lacks.

    No file appears there until all have the right hashes. Raise ModelError if the download fails,
    or if the folder holds another file under one of their names, and OutputError if it cannot be
    written.
    """
    missing = [name for name in SHA256 if not (folder / name).exists()]
    try:
        for name in SHA256:
            if name not in missing and hash_file(folder / name) != SHA256[name]:
                raise ModelError(
                    f"{folder / name} is not the file of {TAG}, and is left as it is. "
                    "Move it away, or download into another folder."
                )
    except OSError as error:
        raise ModelError(
            f"Cannot read {folder}: {error.strerror}. Check its permissions."
        ) from error
    if missing:
        with staging_folder(folder, folder) as staging:
            for name, path in [(name, _download_file(name, staging, folder)) for name in missing]:
                path.replace(folder / name)


def _download_file(name: str, staging: Path, folder: Path) -> Path:
    """Download one file into `staging`, check its hash, and return its path."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    advice = f"Try again, or copy the three files of {REPOSITORY} {TAG} into {folder}."
    try:
        path = Path(hf_hub_download(REPOSITORY, name, revision=TAG, local_dir=staging))
    except Exception as error:  # huggingface_hub lets the errors of its HTTP library through
        if isinstance(error, OSError) and error.errno in _DISK_IS_FULL:
            raise
        cause = summarize_error(error.__cause__ or error, 200)
        raise ModelError(f"Cannot download {name} from Hugging Face ({cause}). {advice}") from error
    if (found := hash_file(path)) != SHA256[name]:
        raise ModelError(
            f"The downloaded {name} has the SHA-256 {found}, not {SHA256[name]}. {advice}"
        )
    return path
