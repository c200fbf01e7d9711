"""The three files that ML-Agents writes on exit, and the settings text in its event files."""

import ast
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO, TypedDict

from registry.plugins import (
    EventLog,
    FormatError,
    RunFiles,
    path_parts,
    read_json,
    read_yaml,
    searchable,
)
from registry.plugins.fields import mapping, moment, real, sequence, whole, words

STATUS = "run_logs/training_status.json"
TIMERS = "run_logs/timers.json"
CONFIGURATION = "configuration.yaml"

_MENTION = re.compile(r'"(stats_format_version|final_checkpoint|auxillary_file_paths)"\s*:')
_LISTED = re.compile(r'"checkpoints"\s*:\s*\[\s*\{\s*"steps"')


class Listed(TypedDict):
    """One checkpoint in the status file."""

    step: int | None
    paths: list[str]
    reward: float | None
    created_at: float | None


@dataclass
class Metadata:
    """The contents of the three files. Each is None if it is absent or bad."""

    status: dict[str, Any] | None = None
    configuration: dict[str, Any] | None = None
    timers: dict[str, Any] | None = None

    @property
    def behaviors(self) -> dict[str, Any]:
        """Return each behavior's entry in the status file, by name."""
        return mapping((self.status or {}).get("behaviors"))

    @property
    def configured(self) -> dict[str, Any]:
        """Return each behavior's section of `configuration.yaml`, by name."""
        return mapping((self.configuration or {}).get("behaviors"))

    @property
    def options(self) -> dict[str, Any]:
        """Return the `checkpoint_settings` of `configuration.yaml`."""
        return mapping((self.configuration or {}).get("checkpoint_settings"))

    @property
    def command(self) -> str:
        """Return the command line in `timers.json`, or ""."""
        return words((self.timers or {}).get("command_line_arguments")) or ""

    @property
    def run_name(self) -> str | None:
        """Return the last part of the configured `run_id`, or None."""
        written = self.options.get("run_id")
        parts = path_parts(str(written)) if isinstance(written, str | int) else []
        return parts[-1] if parts else None

    @property
    def resumed(self) -> bool | None:
        """Return whether the launch that wrote these files was a resume."""
        if "resume" in self.options:
            return bool(self.options["resume"] or self.options.get("load_model"))
        return "--resume" in self.command.split() if self.command else None

    @cached_property
    def span(self) -> tuple[float, float] | None:
        """Return when the launch that wrote `timers.json` started and ended, in whole seconds."""
        start, end = (
            moment((self.timers or {}).get(f"{k}_time_seconds")) for k in ("start", "end")
        )
        return (start, end) if start and end and start <= end else None

    @cached_property
    def written_at(self) -> float | None:
        """Return the latest time that the status file or `timers.json` records."""
        times = [
            entry["created_at"]
            for behavior in self.behaviors.values()
            for entry in behavior["listed"]
            if entry["created_at"]
        ]
        return max([*times, *(self.span or ())], default=None)

    def covers(self, launched_at: float | None) -> bool:
        """Return whether the metadata files were written after a launch at this time."""
        if self.status is None and self.configuration is None and self.timers is None:
            return False
        if launched_at is None or self.written_at is None:
            return True
        # The timers cut their times to whole seconds. A checkpoint's time is exact.
        cut = self.span is not None and self.written_at == self.span[1]
        return launched_at < self.written_at + 1 if cut else launched_at <= self.written_at

    def run_settings(self) -> dict[str, Any]:
        """Return the settings that belong to no behavior, with the command line."""
        skipped = ("behaviors", "default_settings")
        settings = {k: v for k, v in (self.configuration or {}).items() if k not in skipped}
        return settings | ({"command_line": self.command} if self.command else {})

    def behavior_settings(self, name: str) -> dict[str, Any]:
        """Return a behavior's configured settings, or else the `default_settings`."""
        default = (self.configuration or {}).get("default_settings")
        return mapping(self.configured.get(name, default))

    def versions(self) -> dict[str, str]:
        """Return the version of each library that the files name."""
        found = {}
        for source in (self.timers or {}, mapping((self.status or {}).get("metadata"))):
            for key, version in source.items():
                # Some releases write -1 for a library that is not installed.
                if key.endswith("_version") and (text := words(version)) and text != "-1":
                    library = key.removesuffix("_version").replace("pytorch", "torch")
                    found[library] = text.split()[0] if text.split() else text
        found.pop("timer_format", None)
        return found


def read(files: RunFiles) -> Metadata:
    """Read a run's status, configuration and timers files, and report bad checkpoint entries."""
    found = Metadata(
        status=files.read(STATUS, parse_status),
        configuration=files.read(CONFIGURATION, _parse_configuration),
        timers=files.read(TIMERS, _parse_timers),
    )
    if found.status and found.status["skipped"]:
        files.problem(
            STATUS, f"skipped what is not a checkpoint entry in {found.status['skipped']}"
        )
    return found


def setting(settings: dict[str, Any], key: str) -> int | None:
    """Return a setting that is a positive whole number, or else None."""
    value = whole(settings.get(key))
    return value if value and value > 0 else None


def probe_status(stream: BinaryIO) -> str | None:
    """Return "status" for a status file, why one cannot be read, or else None."""
    data = stream.read()
    text = searchable(data)
    if not (_MENTION.search(text) or _LISTED.search(text) or '"creation_time"' in text):
        return None
    try:
        document = mapping(read_json(data))
    except FormatError as error:
        return str(error) if _MENTION.search(text) or _LISTED.search(text) else None
    entries = [
        mapping(entry)
        for state in map(mapping, document.values())
        for entry in [*sequence(state.get("checkpoints")), state.get("final_checkpoint")]
    ]
    versioned = "stats_format_version" in mapping(document.get("metadata"))
    lists = any("steps" in entry and "file_path" in entry for entry in entries)
    return "status" if versioned or lists else None


def parse_status(data: bytes) -> dict[str, Any]:
    """Parse a status file, whose top level mixes behaviors, lessons and `metadata`."""
    document = read_json(data)
    if not isinstance(document, dict):
        raise FormatError("not a training status: its top level is not a JSON object")
    behaviors, lessons, skipped = {}, {}, []
    for name, state in document.items():
        state = mapping(state)
        if (lesson := whole(state.get("lesson_num"))) is not None:
            lessons[name] = lesson
        if not {"checkpoints", "final_checkpoint", "elo"}.isdisjoint(state):
            entries = state.get("checkpoints") or []
            listed = [_listed(entry) for entry in sequence(entries)]
            if None in listed or not isinstance(entries, list):
                skipped.append(name)
            behaviors[name] = {
                "listed": [entry for entry in listed if entry is not None],
                "final": _listed(state.get("final_checkpoint")),
                "elo": real(state.get("elo")),
            }
    return {
        "behaviors": behaviors,
        "lessons": lessons,
        "metadata": mapping(document.get("metadata")),
        "skipped": ", ".join(skipped),
    }


def _listed(entry: object) -> Listed | None:
    """Parse one checkpoint's entry in the status file. Returns None if it has no step or path."""
    fields = mapping(entry)
    written = [fields.get("file_path"), *sequence(fields.get("auxillary_file_paths"))]
    paths = [path for path in written if isinstance(path, str) and path_parts(path)]
    step = whole(fields.get("steps"))
    if step is None and not paths:
        return None
    created_at = moment(fields.get("creation_time"))
    return Listed(step=step, paths=paths, reward=real(fields.get("reward")), created_at=created_at)


def _parse_configuration(data: bytes) -> dict[str, Any]:
    """Parse `configuration.yaml`, and refuse one that was cut off."""
    document = read_yaml(data)
    if not isinstance(document, dict):
        raise FormatError("not a configuration: its top level is not a mapping")
    # The trainer writes `checkpoint_settings` after `env_settings`, and always both.
    if "env_settings" in document and not document.get("checkpoint_settings"):
        if "engine_settings" in document and not data.rstrip(b"\0").endswith(b"\n"):
            raise FormatError("cut off before its checkpoint_settings")
    return document


def _parse_timers(data: bytes) -> dict[str, Any]:
    """Parse `timers.json` for its `metadata` section."""
    document = read_json(data)
    if not isinstance(document, dict):
        raise FormatError("not a timers file: its top level is not a JSON object")
    return mapping(document.get("metadata"))


def launch_settings(log: EventLog) -> dict[str, Any]:
    """Return the settings that a launch logged, as indented text or as rows of a table."""
    text = log.texts.get("Hyperparameters/text_summary") or log.texts.get("Hyperparameters")
    if isinstance(text, list):
        return {row[0]: _literal(row[1]) for row in text if len(row) == 2}
    settings: dict[str, Any] = {}
    open_levels = [settings]
    for line in (text or "").splitlines():
        key, colon, value = line.lstrip("\t").partition(":\t")
        if not colon:
            continue
        depth = (len(key) - len(key.lstrip(" "))) // 2
        del open_levels[depth + 1 :]
        key = key.strip()
        if not value:
            open_levels[-1][key] = {}
            open_levels.append(open_levels[-1][key])
        elif key == "init_path" and value != "None":
            open_levels[-1][key] = value
        else:
            open_levels[-1][key] = _literal(value)
    return settings


def _literal(text: str) -> Any:
    """Return the value that Python's `str` wrote as this text."""
    if text in ("None", "True", "False"):
        return {"None": None, "True": True, "False": False}[text]
    if text[:1] in "{[(" and len(text) < 10_000:
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return text
    if re.fullmatch(r"-?\d{1,19}", text):
        return int(text)
    number = real(text) if re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", text) else None
    return text if number is None else number
