"""Finds a training's output folders while it runs, and keeps the manifest in each up to date."""

import getpass
import json
import math
import os
import posixpath
import re
import shlex
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from registry.base import caller, locations
from registry.base.masking import masked
from registry.errors import FormatError, RegistryError
from registry.ingest.reading import unread
from registry.ingest.reading.discover import survey
from registry.ingest.reading.probes import Probes
from registry.ingestors import catalog
from registry.plugins import layout, roles, run_manifest
from registry.plugins.printed import finding
from registry.wrapper import inputs, surroundings
from registry.wrapper.job import Job, warn
from registry.wrapper.journal import FileRead, Journal, Program

_PAUSE_SECONDS = 0.25
#: The recorder works for at most this share of the time, and waits as much for hashes at the end.
_SHARE = 0.005
_LEAST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 5, 45
#: A training cleans these up, and would fail on a file that it does not expect there.
_TEMPORARY = re.compile(
    r"tmp\w{8}|\.?te?mp[-_.]checkpoint.*|.*\.(tmp|incomplete)|\.cache|models--.*"
)
_SAVES_LISTED = 4


@dataclass
class Output:
    """A folder that an ingest takes for a run, and what the command wrote into it."""

    #: The files that belong to the run.
    files: set[str] = field(default_factory=set)
    #: The first and the last time that each was written.
    writes: dict[str, tuple[float, float]] = field(default_factory=dict)
    programs: dict[str, Program] = field(default_factory=dict)

    @property
    def last_write(self) -> float:
        return max((last for _, last in self.writes.values()), default=math.inf)

    @property
    def saves(self) -> list[str]:
        """Return the weight files that were written, the earliest first."""
        return sorted(filter(inputs.holds_weights, self.writes), key=self.writes.__getitem__)


class Recorder:
    def __init__(self, job: Job) -> None:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the command has its environment by now
        self._job = job
        self._journal = Journal(job.journal)
        self._identifier = inputs.Identifier()
        self._ended_at: float | None = None
        self._named = [locations.resolved(folder) for folder in job.outputs]
        self._launch: dict[str, Any] = {
            "id": uuid.uuid4().hex,
            "command": masked(shlex.join(masked(list(job.command)))),
            "working_folder": locations.resolved("."),
            "host": caller.host_name(),
            "started_by": None,
            "started_at": job.started_at,
            **surroundings.checkout(job.command),
        }
        with suppress(OSError, KeyError):
            self._launch["started_by"] = getpass.getuser()
        #: By folder: the entry that its manifest has for this launch, or why it has none.
        self._written: dict[str, dict[str, Any]] = {}
        self._faults: dict[str, str] = {}

    def run(self) -> None:
        """Update the manifests whenever there is news, and once more when the job has ended."""
        job, identified, is_unsettled, next_update = self._job, 0, True, 0.0
        while not job.has_ended.wait(_PAUSE_SECONDS):
            is_unsettled |= self._journal.catch_up() or identified != self._identifier.done
            if is_unsettled and time.monotonic() >= next_update:
                began, identified = time.thread_time(), self._identifier.done
                # A file is noted when it is opened, and tells what it is only once it is written.
                with suppress(Exception):  # the last update says what is wrong, if it still is
                    is_unsettled = not self._update()
                pause = (time.thread_time() - began) / _SHARE
                next_update = time.monotonic() + min(pause, (time.time() - job.started_at) / 10)
        self._ended_at = time.time()
        self._journal.catch_up()
        identified = self._identifier.done
        self._update()
        patience = max(_LEAST_WAIT_SECONDS, _SHARE * (self._ended_at - job.started_at))
        deadline = self._ended_at + min(patience, _LONGEST_WAIT_SECONDS)
        while self._written and self._identifier.is_busy and time.time() < deadline:
            time.sleep(0.005)
        if identified != self._identifier.done:
            self._update()
        self._report()

    def _report(self) -> None:
        """Say where no manifest could be written, and why."""
        for folder, fault in self._faults.items():
            warn(f"no manifest was written into {folder}: {fault}")
        if not self._journal.programs:
            warn(
                "nothing that the command read was seen. That needs a Python on this machine "
                "that is not started with -I, -E or -S, and that still has what PYTHONPATH held."
            )
        if not self._written and not self._faults:
            warn("no checkpoint or log was seen, so there is no manifest. --output names a folder.")

    def _update(self) -> bool:
        """Write each manifest that has changed. Returns False if it should look again later."""
        # Where each rank has a wrapper of its own, only those with an output hash the inputs.
        if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
            for program in self._journal.programs.values():
                for path, read in inputs.models_read(program).items():
                    self._identifier.identify(path, read)
        outputs, is_settled = self._find_outputs()
        latest = max((output.last_write for output in outputs.values()), default=0)
        for folder, output in outputs.items():
            # A trainer may be deleting a single checkpoint's folder, or be looking for its last.
            if self._ended_at is None and layout.is_one_save(locations.leaf(folder)):
                continue
            is_last = output.last_write == latest or folder in self._named
            self._write(folder, self._entry(folder, output, is_last=is_last))
        for folder in self._written.keys() - outputs.keys():
            if any(locations.is_within(folder, other) for other in outputs):
                self._write(folder, None)  # it has turned out to be a part of that run
        return is_settled

    def _find_outputs(self) -> tuple[dict[str, Output], bool]:
        """Find the runs that the written files belong to, as an ingest would.

        Also returns whether each of those files is in one.
        """
        outputs = {folder: Output() for folder in self._named if os.path.isdir(folder)}
        for folder, output in outputs.items():
            output.programs = dict(self._journal.programs)
            output.files = _runs_at(folder).get(folder, set())
            # Only its time shows that a program which is not in Python wrote a file.
            for path in filter(_is_result, output.files):
                with suppress(OSError):
                    if (at := os.path.getmtime(path)) >= self._job.started_at:
                        output.writes[path] = at, at
        searched: set[str] = set()
        owners = {path: folder for folder, output in outputs.items() for path in output.files}
        written = [
            (path, name, times)
            for name, program in self._journal.programs.items()
            for path, times in program.writes.items()
            if _is_result(path)
        ]
        is_settled = len(outputs) == len(self._named)
        for path, _, _ in written:
            if path not in owners and locations.parent(path) not in searched:
                if not os.path.exists(path):
                    continue
                searched.add(locations.parent(path))
                for folder, files in _runs_at(path).items():
                    outputs.setdefault(folder, Output()).files |= files
                    owners |= dict.fromkeys(files, folder)
                is_settled &= path in owners
        for path, name, times in written:
            # A file that is gone was rotated away, or its folder was renamed into place.
            above = () if os.path.exists(path) else locations.upwards(path)
            if home := owners.get(path) or next(filter(outputs.__contains__, above), None):
                outputs[home].writes[path] = times
                outputs[home].programs[name] = self._journal.programs[name]
        return outputs, is_settled

    def _entry(self, folder: str, output: Output, *, is_last: bool) -> dict[str, Any]:
        """Describe this launch for the manifest of one output folder."""
        job, programs = self._job, output.programs.values()
        listed, read_own = self._inputs(folder, output)
        entry = self._launch | {
            "ended_at": self._ended_at,
            "versions": {k: v for p in programs for k, v in surroundings.versions(p).items()},
            "inputs": listed,
            "read_own_weights": read_own,
            "saved_weights": bool(output.saves),
            "last_saves": self._last_saves(folder, output),
        }
        if self._ended_at is None:
            return entry
        error = self._journal.cause_of_failure(self._ended_at) if job.exit_status else None
        return entry | {
            "exit_status": job.exit_status,
            "signals": list(dict.fromkeys(job.signals)),
            "error": masked(error),
            "is_last_output": is_last,
        }

    def _last_saves(self, folder: str, output: Output) -> dict[str, str]:
        """Return a quick hash of each of the last weight files, by which an ingest can tell if they
        were overwritten."""
        saves = [path for path in output.saves if path in output.files]
        if self._ended_at is None and saves:
            # The newest may be half written, and a file without a number may be written again.
            unfinished = (None, layout.save_folder(saves[-1]))
            saves = [path for path in saves if layout.save_folder(path) not in unfinished]
        samples = {}
        for path in saves[-_SAVES_LISTED:]:
            with suppress(OSError), open(path, "rb") as stream:
                samples[locations.relative(path, folder)] = run_manifest.sample_of(stream)
        return samples

    def _inputs(self, folder: str, output: Output) -> tuple[list[dict[str, Any]], bool]:
        """List the models and data that were read for one output.

        Also returns whether the run's own weights were read before any were saved: a resume.
        """
        first_save = min((output.writes[path][0] for path in output.saves), default=math.inf)
        models: dict[str, FileRead] = {}
        data: dict[str, FileRead] = {}
        names: dict[str, float] = {}
        resumed: set[str] = set()
        for program in output.programs.values():
            models = inputs.models_read(program) | models
            data = inputs.data_read(program) | data
            names |= program.datasets
            resumed.update(map(_checkpoint_folder, filter(roles.is_resume_state, program.reads)))

        def is_own(path: str) -> bool:
            """Return whether a file that was read is, or was, this run's own output."""
            is_gone = locations.is_within(path, folder) and not os.path.exists(path)
            return is_gone or path in output.files

        def describe(path: str, kind: str, read: FileRead | None) -> dict[str, Any]:
            """Build the manifest's entry for one input: its path, size and hashes."""
            known: dict[str, Any] = {
                "kind": kind,
                "path": path,
                "relative_path": locations.relative(path, folder),
            }
            if read is None or os.path.isdir(path):
                return known
            known |= {"size": read.size, "read_at": read.at} | self._identifier.identify(path, read)
            if "samples" in known:
                programs = list(output.programs.values())
                known["was_trained"] = inputs.was_trained(known.pop("samples"), programs)
            return known

        # What was read after the last write may have been for the command's next training.
        last_write = output.last_write if output.saves else math.inf
        listed = [
            describe(path, "model", read)
            | {
                "download": inputs.download_name(path),
                "before_first_save": read.at < first_save,
                "with_optimizer": _checkpoint_folder(path) in resumed,
            }
            for path, read in sorted(models.items(), key=lambda pair: pair[1].at)
            if read.at <= last_write and not is_own(path)
        ]
        beside_models = {locations.parent(path) for path in models if _is_model_folder(path)}
        paths = [
            path
            for path, read in data.items()
            if read.at <= last_write
            and (read.is_data or locations.parent(path) not in beside_models)
            and not (is_own(path) and _is_result(path))
        ]
        listed += [describe(path, "data", data.get(path)) for path in inputs.in_brief(paths)]
        listed += [
            {"kind": "data", "path": masked(name)} for name, at in names.items() if at <= last_write
        ]
        return listed, any(is_own(path) and read.at < first_save for path, read in models.items())

    def _write(self, folder: str, entry: dict[str, Any] | None) -> None:
        """Put this launch's entry into a folder's manifest, or with None take it out."""
        if self._written.get(folder) == entry:
            return
        try:
            _update_manifest(Path(folder), self._launch["id"], entry)
        except (OSError, FormatError) as error:
            self._faults[folder] = getattr(error, "strerror", None) or str(error)
            return
        self._faults.pop(folder, None)
        self._written.pop(folder, None)
        if entry is not None:
            self._written[folder] = entry


def _is_result(path: str) -> bool:
    """Return whether a file is named like a checkpoint or a log."""
    folder, name = posixpath.split(path)
    if any(map(_TEMPORARY.fullmatch, folder.split("/")[-4:])):
        return False
    is_log = name in catalog.listed("log_files") or finding.may_be_log(name)
    return is_log or inputs.holds_weights(path) or unread.kind_of(name) == unread.LOG


def _runs_at(path: str) -> dict[str, set[str]]:
    """Return the files of the run that a path belongs to, by the run's folder."""
    try:
        found = survey(path, Probes())
    except RegistryError:
        return {}
    return {
        locations.on_disk(at): {locations.on_disk(locations.join(at, p)) for p in found.entries[at]}
        for at, run in found.runs.items()
        if not run.is_loose and locations.is_within(locations.stored(path), at)
    }


def _checkpoint_folder(path: str) -> str:
    return (layout.save_folder(path) or layout.folder_of(path)).rstrip("/")


def _is_model_folder(path: str) -> bool:
    """Return whether a model has a folder to itself, in which no other file is data."""
    return bool(layout.save_folder(path)) or path.endswith((".safetensors", ".index.json"))


def _update_manifest(folder: Path, launch: str, entry: dict[str, Any] | None) -> None:
    """Replace one launch's entry in a manifest. A file that is no manifest is left alone."""
    path, draft = folder / run_manifest.NAME, folder / f"._{launch}"
    lock = None
    try:
        # The wrappers of a job's other nodes write here too. Not every file system has locks.
        with suppress(ImportError, OSError):
            import fcntl

            lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_EX)
        earlier = run_manifest.parse_run_manifest(path.read_bytes()) if path.exists() else []
        launches = [each for each in earlier if each.get("id") != launch] + (
            [entry] if entry else []
        )
        if not launches:
            path.unlink(missing_ok=True)
            return
        document = {run_manifest.VERSION_KEY: run_manifest.VERSION, "launches": launches}
        draft.write_text(json.dumps(document, indent=1) + "\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
        if lock is not None:
            os.close(lock)
