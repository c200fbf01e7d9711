"""The manifest that `registry run` leaves in an output folder, whichever trainer wrote there.

It lists the launches that wrote into the folder, each with its command, inputs and exit status.
"""

import hashlib
import io
import posixpath
import re
import signal
from typing import Any, BinaryIO, TypeAlias

from registry.base import locations
from registry.errors import FormatError
from registry.formats.documents import read_json
from registry.plugins import layout
from registry.plugins.fields import flag, mapping, moment, sequence, whole, words
from registry.plugins.files import RunFiles, cache_of
from registry.plugins.records import Input, Run

#: With the underscore, Trainer's `push_to_hub` and Arrow's readers pass it over.
NAME = "_registry_run.json"
VERSION_KEY, VERSION = "registry_run", 1

Entry: TypeAlias = dict[str, Any]

_PIECES, _PIECE_BYTES = 16, 4096
_HELD_OUT = re.compile(r"(?<![a-z])(val|valid|validation|eval|test|dev)(?![a-z])")
_DATA_NAMED = 3


def parse_run_manifest(data: bytes) -> list[Entry]:
    """Return the launches in a manifest."""
    document = mapping(read_json(data))
    if VERSION_KEY not in document or not isinstance(document.get("launches"), list):
        raise FormatError(f"{NAME} is not a manifest of registry run")
    if whole(document[VERSION_KEY]) != VERSION:
        raise FormatError(f"{NAME} is from another release of the registry")
    return [mapping(each) for each in document["launches"]]


def sample_of(stream: BinaryIO) -> str:
    """Hash a file's size and a few pieces of it. That tells quickly if it was overwritten."""
    size = stream.seek(0, io.SEEK_END)
    digest = hashlib.sha256(str(size).encode())
    for piece in range(_PIECES):
        stream.seek(size * piece // _PIECES)
        digest.update(stream.read(_PIECE_BYTES))
    return digest.hexdigest()[:16]


def add_run_manifest(run: Run, files: RunFiles) -> None:
    """Give a run the command, code, versions, inputs and ending that its manifest states."""
    # One run can have several folders, each with a manifest that lists the same launch.
    paths = sorted((p for p in files.paths if layout.base_name(p) == NAME), key=len, reverse=True)
    found = [(path, each) for path in paths for each in files.read(path, parse_run_manifest) or ()]
    by_id = {}
    for path, each in sorted(found, key=lambda pair: bool(pair[1].get("saved_weights"))):
        if not _is_evaluation(each):
            by_id[words(each.get("id"))] = path, each
    launches = _of_this_training(sorted(by_id.values(), key=lambda pair: _start(pair[1])))
    if not launches:
        return
    path, last = launches[-1]
    are_intact = _are_saves_intact(last, path, files)
    ended_at = moment(last.get("ended_at"))
    starts = [s.started_at for b in run.behaviors for s in b.launches if s.started_at]
    # Whether each trace of training is from this launch or before it.
    are_covered = are_intact + [start <= ended_at + 2 for start in starts if ended_at]
    if are_covered and not any(are_covered):
        files.problem(path, "it is of an earlier training, which was overwritten without it")
        return
    inputs: dict[object, Input] = {}
    dataset = None
    for path, launch in launches:
        read = _inputs(launch, path)
        dataset = _dataset(read, launch) or dataset
        for one in read:
            # The tree may have moved between two launches.
            key = one.relative_path or one.location, one.size, one.weights or one.sha256
            if key not in inputs or one.may_be_parent:
                inputs[key] = one
    run.inputs = list(inputs.values())
    run.provenance.dataset = run.provenance.dataset or dataset
    if all(are_covered):
        _add_surroundings(run, last)
        _add_ending(run, last)
        own = [launch for behavior in run.behaviors for launch in behavior.launches]
        if len(launches) == len(own) == 1 and not starts and last.get("is_last_output"):
            own[0].started_at, own[0].ended_at = _start(last) or None, ended_at


def _start(launch: Entry) -> float:
    return moment(launch.get("started_at")) or 0


def _is_evaluation(launch: Entry) -> bool:
    """Return whether a launch only loaded the run's weights, and wrote a log beside them."""
    is_done = whole(launch.get("exit_status")) == 0 and not launch.get("signals")
    return is_done and bool(launch.get("read_own_weights")) and not launch.get("saved_weights")


def _of_this_training(launches: list[tuple[str, Entry]]) -> list[tuple[str, Entry]]:
    """Return the launches of the latest training, without those that it overwrote."""
    fresh = (e for _, e in launches if e.get("saved_weights") and not e.get("read_own_weights"))
    began = max(map(_start, fresh), default=0)
    # The launches of one job's nodes overlap.
    return [
        pair for pair in launches if (moment(pair[1].get("ended_at")) or _start(pair[1])) >= began
    ]


def _are_saves_intact(launch: Entry, manifest: str, files: RunFiles) -> list[bool]:
    """Return whether each of a launch's last weight files is unchanged, skipping deleted ones."""
    found = []
    for name, then in mapping(launch.get("last_saves")).items():
        path = layout.folder_of(manifest) + name
        if path in files:
            note = cache_of(files).note("sample", path, lambda f, _: {"sample": sample_of(f)})
            if "sample" in note:
                found.append(note["sample"] == then)
    return found


def _inputs(launch: Entry, manifest: str) -> list[Input]:
    """Make the records of what one launch read."""
    is_start = bool(launch.get("saved_weights")) and not launch.get("read_own_weights")
    found = []
    for each in map(mapping, sequence(launch.get("inputs"))):
        location, relative = words(each.get("path")), words(each.get("relative_path"))
        if location is None:
            continue
        is_model = each.get("kind") == "model"
        found.append(
            Input(
                location=locations.stored(location),
                kind="model" if is_model else "data",
                source=manifest,
                relative_path=relative
                and posixpath.normpath(layout.folder_of(manifest) + relative),
                size=whole(each.get("size")),
                sha256=words(each.get("sha256")),
                weights=words(each.get("weights")),
                sketch=words(each.get("sketch")),
                download=words(each.get("download")),
                read_at=moment(each.get("read_at")),
                may_be_parent=is_model
                and is_start
                and bool(each.get("before_first_save"))
                and each.get("was_trained") is not False,
                resumes=bool(each.get("with_optimizer")),
            )
        )
    return found


def _dataset(inputs: list[Input], launch: Entry) -> str | None:
    """Name the data that was trained on, by paths from the working folder."""
    folder = f"{words(launch.get('working_folder'))}/"
    names = sorted({each.location.removeprefix(folder) for each in inputs if each.kind == "data"})
    names = [n for n in names if not _HELD_OUT.search(locations.leaf(n).lower())] or names
    more = f" and {len(names) - _DATA_NAMED} more" if len(names) > _DATA_NAMED else ""
    return ", ".join(names[:_DATA_NAMED]) + more or None


def _add_surroundings(run: Run, launch: Entry) -> None:
    """Set a run's command, commit, user and versions."""
    for name in ("command", "git_commit", "git_remote", "started_by"):
        setattr(run.provenance, name, words(launch.get(name)) or getattr(run.provenance, name))
    run.git_clean = flag(launch.get("git_clean"))
    stated = mapping(launch.get("versions")).items()
    run.versions |= {name: text for name, version in stated if (text := words(version))}


def _add_ending(run: Run, launch: Entry) -> None:
    """Set a run's status by how the command ended, unless that may be another training's end."""
    status, error = whole(launch.get("exit_status")), words(launch.get("error"))
    if status is None or abs(status) >= 2**32:
        return
    signals = list(filter(None, map(words, sequence(launch.get("signals")))))
    run.exit_status, run.exited = status, True
    if status == 0:
        # A trainer that is told to stop may save, and leave without an error.
        if run.status == "unknown":
            run.status = "stopped" if signals and launch.get("is_last_output") else "finished"
    elif not launch.get("is_last_output"):
        return
    elif status == -signal.SIGINT or "SIGINT" in signals or error == "KeyboardInterrupt":
        run.status = "stopped"
    else:
        names = {-each.value: each.name for each in signal.Signals}
        ending = f"killed by {names[status]}" if status in names else f"exit status {status}"
        if signals and status > 0:
            ending += f" after {signals[0]}"
        run.status, run.failure = "failed", error or run.failure or ending
