"""Pairs the recordings of two folders by name."""

import logging
from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import InputError
from transfusion_py.offline.recordings.bags.reader import get_bag_name, is_bag
from transfusion_py.offline.recordings.detection_sets import split_topic
from transfusion_py.offline.recordings.files import list_entries
from transfusion_py.offline.recordings.inputs import is_data_set

log = logging.getLogger(__name__)

_TRUTH_SUFFIX = ".truth.jsonl"


class PairedRecordings(NamedTuple):
    """The recordings of two inputs, paired by name.

    Attributes:
        pairs: The two paths of each recording that both inputs have.
        alone: The path of each recording that only one folder has, keyed by its name.
    """

    pairs: list[tuple[str, str]]
    alone: dict[str, str]


def pair_recordings(first: str, second: str, *, second_is_truth: bool) -> PairedRecordings:
    """Pair the entries of two folders by name. Two single recordings are one pair.

    Raises InputError if the folders share no name, or if a file would be its own ground truth.
    """
    if is_folder_of_results(first) != is_folder_of_results(second):
        folder = first if is_folder_of_results(first) else second
        raise InputError(
            f"{folder} is a folder, but no bag, data set or folder of labels. Name one file in it. To "
            "score several recordings at once, both sides must be folders of X.jsonl files or bags."
        )
    if not is_folder_of_results(first):
        return PairedRecordings([(first, second)], {})
    ours, theirs = (
        _index_entries(first, as_truth=False),
        _index_entries(second, as_truth=second_is_truth),
    )
    if not ours.keys() & theirs.keys():
        raise InputError(
            f"No name is in both {first} ({', '.join(ours) or 'no detections':.200}) and {second} "
            f"({', '.join(theirs) or 'nothing':.200}). Detections are X.jsonl or a bag X. "
            f"X{_TRUTH_SUFFIX} and data sets count only as ground truth."
        )
    pairs = [(ours[name], theirs[name]) for name in ours if name in theirs]
    for found, true in pairs if second_is_truth else ():
        if _resolve_name(found) == _resolve_name(true):
            raise InputError(
                f"{found} would be scored against itself. Put its ground truth beside it as "
                f"X{_TRUTH_SUFFIX}, or name another folder."
            )
    alone = {name: ours.get(name) or theirs[name] for name in sorted(ours.keys() ^ theirs.keys())}
    if alone:
        log.warning("Only one of the folders has %s, which is left out.", ", ".join(alone))
    return PairedRecordings(pairs, alone)


def list_result_paths(text: str) -> list[Path]:
    """Return the files and bags that reading this input may open."""
    path, _ = split_topic(text)
    if not is_folder_of_results(text):
        return [path]
    return [entry for entry in list_entries(path) if _is_jsonl(entry) or is_bag(entry)]


def find_truth(recording: Path, text: str) -> str:
    """Return the path of a recording's ground truth.

    That is `text`, or if `text` is a folder, its entry with the recording's name. Raises InputError
    if the folder has no such entry.
    """
    if not is_folder_of_results(text):
        return text
    entries, name = _index_entries(text, as_truth=True), get_bag_name(recording)
    if name not in entries or _resolve_name(entries[name]) == (recording.resolve(), None):
        raise InputError(f"{text} holds no ground truth for {name}. Add {name}{_TRUTH_SUFFIX}.")
    return entries[name]


def is_folder_of_results(text: str) -> bool:
    """Return whether this names a folder that holds the boxes of several recordings."""
    path, _ = split_topic(text)
    return path.is_dir() and not is_bag(path) and not is_data_set(path)


def _is_jsonl(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl"


def _resolve_name(text: str) -> tuple[Path, str | None]:
    path, topic = split_topic(text)
    return path.resolve(), topic


def _index_entries(text: str, as_truth: bool) -> dict[str, str]:
    """Return a folder's entries by name. JSON Lines wins over a bag, and a truth file over both."""
    folder, topic = split_topic(text)
    bags, lines, truth = {}, {}, {}
    for path in list_entries(folder):
        if path.name.lower().endswith(_TRUTH_SUFFIX):
            truth[path.name[: -len(_TRUTH_SUFFIX)]] = str(path)
        elif _is_jsonl(path):
            lines[path.stem] = str(path)
        elif is_bag(path) or (as_truth and is_data_set(path)):
            bags[get_bag_name(path)] = f"{path}:{topic}" if topic else str(path)
    if topic:
        return bags
    return {**bags, **lines, **(truth if as_truth else {})}
