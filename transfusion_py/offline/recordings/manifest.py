"""A hidden list of the files that a command wrote into a folder, with their hashes.

The list proves that a file may be replaced: a file that is not listed, or that has another hash,
is the user's own work.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from transfusion_py.network.published import hash_file
from transfusion_py.offline.recordings.atomic import replacing

MANIFEST_FILE = ".transfusion-files.json"

_HASHES_BY_NAME = TypeAdapter(dict[str, list[str]])


def record_files(folder: Path, files: Iterable[Path], root: Path | None = None) -> None:
    """Add files to the manifest of `folder`, and create the manifest if there is none.

    The files may still lie in a temporary folder `root`, from which they will be moved. Earlier
    hashes are kept, so that the old and the new files are both known if the move is interrupted.
    """
    manifest = _read_manifest(folder)
    for file in files:
        hashes = manifest.setdefault(file.relative_to(root or folder).as_posix(), [])
        hashes[:] = sorted({*hashes, hash_file(file)})
    with replacing(folder / MANIFEST_FILE) as partial:
        partial.write_text(json.dumps(manifest, indent=1, sort_keys=True) + "\n")


def find_foreign_files(folder: Path, files: Iterable[Path] | None = None) -> list[Path]:
    """Return those files that the manifest lacks, or that were changed. The default is all files."""
    manifest = _read_manifest(folder)
    if files is None:
        entries = (path for path in sorted(folder.rglob("*")) if path != folder / MANIFEST_FILE)
        files = [path for path in entries if path.is_symlink() or not path.is_dir()]

    def is_listed(file: Path) -> bool:
        hashes = manifest.get(file.relative_to(folder).as_posix())
        return bool(
            hashes and file.is_file() and not file.is_symlink() and hash_file(file) in hashes
        )

    return [file for file in files if not is_listed(file)]


def _read_manifest(folder: Path) -> dict[str, list[str]]:
    try:
        return _HASHES_BY_NAME.validate_json((folder / MANIFEST_FILE).read_bytes())
    except (OSError, ValidationError):
        return {}
