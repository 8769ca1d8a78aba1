"""Decides what a command may replace, and locks it.

There is one rule: a file may be replaced only if its hash is on record, and it still has that hash.
The record is in one of three places:

- The run record beside it, for detections, labels, tables and Rerun's recordings.
- The manifest in its folder, for models, exports and simulated drives.
- Its own last bytes, for reports, pictures and thresholds.
"""

import hashlib
import json
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from transfusion_py.errors import InputError, OutputError
from transfusion_py.network.files import (
    describe_write_error,
    hash_output,
    list_contents,
    replacing,
    set_aside,
    staging_folder,
    try_lock,
)
from transfusion_py.offline.recordings.bags.reader import is_bag
from transfusion_py.offline.recordings.inputs import list_input_files
from transfusion_py.offline.recordings.jsonl import is_jsonl
from transfusion_py.offline.recordings.results import Output
from transfusion_py.offline.recordings.run_record import (
    get_record_path,
    is_run_record,
    read_recorded_hashes,
)

MANIFEST_FILE = ".transfusion-files.json"

_MANIFEST = TypeAdapter(dict[str, list[str]])
_ENGINE_CACHE = "transfusion_py_engines"  # appears in a model's folder when TensorRT runs it
_MAX_SEALED_BYTES = 1 << 30
_CHECKSUM = b"This checksum keeps `%s` from replacing the file once you have edited it: %08x"
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


class OutputGuard(ExitStack):
    """Checks the outputs of one command, and keeps them locked until its `with` block ends.

    `reads` are all files and folders that the command reads. `force` is its `--force`, and a
    method's `redo` allows the same. The methods return the output's path without links. They raise
    OutputError if it is an input, may hold someone's work, needs --force, or is being written by
    another command. The system drops the locks of a process that is killed.
    """

    def __init__(self, reads: Iterable[Path], force: bool = False) -> None:
        super().__init__()
        self._reads = {_resolve(path) for path in reads}
        self._force = force
        self._outputs: set[Path] = set()
        self._output_parents: set[Path] = set()
        self._locked: set[Path] = set()

    def check_results(self, output: Output, *, redo: bool = False) -> Output:
        """Check JSON Lines or a bag of detections, and the run record."""
        if output.with_input and output.is_jsonl:
            raise OutputError(
                f"--with-input writes a bag, but {output.path} is JSON Lines. Name a folder."
            )
        path = self.check_recorded(output.path, redo=redo)
        if is_jsonl(path) != output.is_jsonl:
            raise OutputError(
                f"{output.path} is a link to {path}, but only one of the two ends in .jsonl. Give "
                f"-o {path}, or another name."
            )
        return replace(output, path=path)

    def check_recorded(self, path: Path, *, redo: bool = False) -> Path:
        """Check an output that is written with `writing_record`, and its run record."""

        def check_hash(target: Path) -> None:
            _require_hash(target, read_recorded_hashes(target))

        def check_record(record: Path) -> None:
            if not is_run_record(record):
                raise _describe_foreign_file(record)

        target = self._check(path, check_hash, redo)
        self._check(get_record_path(target), check_record, redo=True)
        return target

    def check_sealed(self, path: Path) -> Path:
        """Check a file that is written with `write_sealed`. It needs no --force."""
        return self._check(path, _require_seal, redo=True)

    def check_listed(
        self, path: Path, folder: Path, *, redo: bool = False, keep_unlisted: bool = False
    ) -> Path:
        """Check a file that the manifest of `folder` lists.

        With `keep_unlisted`, one without a hash passes too, for the writer to set aside.
        """
        hashes = _read_manifest(folder).get(os.path.relpath(path, folder), [])

        def check_hash(target: Path) -> None:
            if hashes or not keep_unlisted:
                _require_hash(target, hashes)

        return self._check(path, check_hash, redo)

    def check_folder(self, path: Path, main_file: str, *, redo: bool = False) -> Path:
        """Check a folder that has a manifest, and is replaced whole.

        The manifest must list `main_file`, so that an export never takes the place of a model.
        """
        return self._check(path, partial(_require_listed_folder, main_file=main_file), redo)

    def lock_folder(self, path: Path) -> Path:
        """Lock a folder that will be filled in place. Each file in it must still be checked."""
        target = _resolve(path)
        self._refuse_changing_an_input(path, target / "any new file")
        if os.path.lexists(target) and not target.is_dir():
            raise OutputError(
                f"{path} is a file, but this output is a folder. Choose another name."
            )
        self._lock(target, target)
        return target

    def _check(self, path: Path, check_hash: Callable[[Path], None], redo: bool) -> Path:
        target = _resolve(path)
        self._refuse_changing_an_input(path, target)
        if target in self._output_parents or not self._outputs.isdisjoint(target.parents):
            raise OutputError(
                f"{path} and another output of this run lie inside each other. Put them side by side."
            )
        if self._locked.isdisjoint(target.parents):
            digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()
            self._lock(target, target.with_name(f".transfusion-{digest[:12]}.lock"))
        if os.path.lexists(target):
            if not _is_empty(target):
                check_hash(target)
            if not (self._force or redo):
                raise OutputError(
                    f"{path} exists. Choose another name, or replace it with --force."
                )
        self._outputs.add(target)
        self._output_parents.update(target.parents)
        return target

    def _lock(self, target: Path, holder: Path) -> None:
        """Lock `target` through `holder`, which is a hidden file or the folder `target` itself."""
        if target in self._locked:
            return
        is_folder = holder == target
        flags = os.O_DIRECTORY if is_folder else os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
        try:
            for folder in reversed((holder / "file" if is_folder else holder).parents):
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    self.callback(_remove_if_unused, folder)
            descriptor = os.open(holder, flags, 0o666)
        except OSError as error:
            raise describe_write_error(target, error) from error
        self.callback(os.close, descriptor)
        # The last owner may have removed the file between our opening and our locking it.
        if not (try_lock(descriptor) and os.fstat(descriptor).st_nlink):
            raise OutputError(
                f"Another transfusion command is writing {target}. Wait until it has ended, or "
                "choose another place."
            )
        if not is_folder:
            self.callback(holder.unlink, missing_ok=True)
        self._locked.add(target)

    def _refuse_changing_an_input(self, path: Path, target: Path) -> None:
        """Refuse to replace an input or to add to a bag. A folder of clouds may take outputs."""
        read = self._inputs_by_identity.get(_identify(target)) if target.exists() else None
        bags = (parent for parent in target.parents if parent in self._reads and is_bag(parent))
        if read := read or next(bags, None):
            raise OutputError(
                f"Writing {path} would change the input {read}, which this run reads. "
                "Choose another place."
            )

    @cached_property
    def _inputs_by_identity(self) -> dict[object, Path]:
        """Map the identity of each input, link target and parent folder to that input."""
        files = set(self._reads)
        for path in self._reads:
            with suppress(InputError):  # the command reports an unreadable input when it opens it
                resolved = {file: _resolve(file) for file in list_input_files(path)}
                files.update(real for file, real in resolved.items() if real != file)
        places = {place: file for file in files for place in (file, *file.parents)}
        return {_identify(place): file for place, file in places.items()}


def record_files(folder: Path, files: Iterable[Path]) -> None:
    """Add these files to the manifest of `folder`, and create it if there is none."""
    _update_manifest(folder, {os.path.relpath(file, folder): [hash_output(file)] for file in files})


def is_listed(file: Path, folder: Path) -> bool:
    """Tell whether a file has the hash that the manifest of `folder` holds for it."""
    return hash_output(file) in _read_manifest(folder).get(os.path.relpath(file, folder), [])


def is_listed_folder(folder: Path, main_file: str) -> bool:
    """Tell whether a folder holds only what its manifest lists, so that it may be removed."""
    with suppress(OutputError):
        _require_listed_folder(folder, main_file)
        return True
    return False


@contextmanager
def replacing_listed(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield a temporary folder for these files. If the block succeeds, they move into `folder`.

    They appear in this order, and its manifest lists them. An earlier file of one of these names
    is removed even if the block wrote no new one, and is set aside if it is not listed.
    """
    with staging_folder(folder, folder) as staging:
        yield staging
        hashes = {}
        for name in names:
            if os.path.lexists(folder / name) and not is_listed(folder / name, folder):
                set_aside(folder / name)
            # Both versions are listed, in case the move is interrupted.
            versions = folder / name, staging / name
            hashes[name] = [hash_output(file) for file in versions if file.exists()]
        _update_manifest(folder, hashes)
        for name in hashes:
            if (staging / name).exists():
                (staging / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)


def write_sealed(path: Path, content: bytes) -> None:
    """Write HTML, a PNG, a GIF or YAML, with a last comment that holds the checksum of the rest."""
    ending = {".png": _PNG_END, ".gif": b";"}.get(path.suffix.lower(), b"")
    body = content.removesuffix(ending)
    with replacing(path) as file:
        file.write_bytes(body + _build_seal(body, path.suffix))


def _build_seal(body: bytes, suffix: str) -> bytes:
    """Return the bytes that end a sealed file. Their number depends only on the suffix."""
    text = _CHECKSUM % (b"transfusion", zlib.crc32(body))
    match suffix.lower():
        case ".html":
            return b"<!-- %s -->\n" % text
        case ".gif":
            return b"\x21\xfe%c%s\0;" % (len(text), text)
        case ".png":
            chunk = b"tEXtComment\0" + text
            size, checksum = struct.pack(">I", len(chunk) - 4), struct.pack(">I", zlib.crc32(chunk))
            return size + chunk + checksum + _PNG_END
    return b"# %s\n" % (_CHECKSUM % (b"evaluate", zlib.crc32(body)))


def _require_seal(path: Path) -> None:
    is_plausible = path.is_file() and path.stat().st_size < _MAX_SEALED_BYTES
    content = path.read_bytes() if is_plausible else b""
    body = content[: -len(_build_seal(b"", path.suffix))]
    if content != body + _build_seal(body, path.suffix):
        raise _describe_foreign_file(path, was_edited=b"This checksum keeps" in content)


def _require_hash(path: Path, hashes: list[str]) -> None:
    if not hashes or hash_output(path) not in hashes:
        raise _describe_foreign_file(path, was_edited=bool(hashes))


def _require_listed_folder(folder: Path, main_file: str) -> None:
    manifest = _read_manifest(folder)
    if main_file not in manifest:
        raise _describe_foreign_file(folder)
    for file in list_contents(folder):
        name = file.relative_to(folder)
        if name.parts[0] not in (MANIFEST_FILE, _ENGINE_CACHE):
            _require_hash(file, manifest.get(str(name), []))


def _describe_foreign_file(path: Path, was_edited: bool = False) -> OutputError:
    found = (
        "was edited after it was written"
        if was_edited
        else "exists, and has no hash on record, so it may hold other things than an earlier output"
    )
    return OutputError(
        f"{path} {found}. Not even --force replaces that: choose another name, or move it yourself."
    )


def _read_manifest(folder: Path) -> dict[str, list[str]]:
    try:
        return _MANIFEST.validate_json((folder / MANIFEST_FILE).read_bytes())
    except (OSError, ValidationError):
        return {}


def _update_manifest(folder: Path, hashes: dict[str, list[str]]) -> None:
    manifest = {name: known for name, known in (_read_manifest(folder) | hashes).items() if known}
    with replacing(folder / MANIFEST_FILE) as file:
        file.write_text(json.dumps(manifest, indent=1, sort_keys=True) + "\n")


def _resolve(path: Path) -> Path:
    """Return the path without links and `..`, whether it exists or not."""
    return Path(os.path.realpath(path))


def _identify(path: Path) -> object:
    """Return a value that is equal for all paths to one file or folder, even across mounts.

    A file is known by its folder and name: replacing one hard link leaves the others whole.
    """
    try:
        is_folder = path.is_dir()
        status = (path if is_folder else path.parent).stat()
    except OSError:
        return path
    return status.st_dev, status.st_ino, "" if is_folder else path.name


def _is_empty(path: Path) -> bool:
    if path.is_dir():
        return not any(path.iterdir())
    return path.is_file() and path.stat().st_size == 0


def _remove_if_unused(folder: Path) -> None:
    """Remove a folder if it is empty, and no other command has locked it meanwhile."""
    with suppress(OSError), ExitStack() as stack:
        descriptor = os.open(folder, os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        if try_lock(descriptor):
            folder.rmdir()
