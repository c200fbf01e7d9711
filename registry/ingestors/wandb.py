"""Reads Weights & Biases runs: `wandb/run-<date>_<time>-<id>/`, online or offline.

- A run is named `project/name`, or by its id. Folders with one id are launches of one run.
- Settings come from the `.wandb` log and `config.yaml`. The group, tags and the like go under
  `wandb.`.
- Curves come from the `.wandb` log, each over its declared step. The `wandb-history.jsonl` of old
  versions is not read.
- Checkpoints are the models in `files/`. The score is a metric with a declared goal, else chosen by
  name. `fork_from` or a usual setting names the parent.
- An exit code other than 0 is a failure, whose cause is the last exception in `output.log`.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator
from typing import Any, BinaryIO

from registry.plugins import (
    Behavior,
    Folder,
    Launch,
    Mark,
    Provenance,
    Reference,
    Run,
    RunFiles,
    Status,
    Ties,
    Traits,
    WandbLog,
    configs,
    decode,
    masked,
    path_parts,
    read_json,
    read_wandb_log,
)
from registry.plugins.failures import last_exception, read_tail
from registry.plugins.fields import mapping, moment, sequence, utc_time, words
from registry.plugins.launches import launches_of
from registry.plugins.scoring import choose_score
from registry.plugins.tracking import located, names_output, saved_models
from registry.plugins.wandb_curves import follow_wandb_log

_FOLDER = re.compile(r"(?:offline-)?run-(?P<stamp>\d{8}_\d{6})-(?P<id>.+)")
_LOG_FILE = re.compile(r"run-(?P<id>[^/]+)\.wandb")
_METADATA = "wandb-metadata.json"
_LATEST = "latest-run"
#: A trainer has logged its settings, and opened its event files, by this row.
_OPENING_ROWS = 20
_CONFIG, _SUMMARY = "files/config.yaml", "files/wandb-summary.json"
_LIBRARIES = re.compile(
    r"^(wandb|torch|tensorflow|keras|jax|(?:pytorch.)?lightning|transformers|peft|trl|ultralytics"
    r"|stable.baselines3|scikit.learn|xgboost|lightgbm)==(\S+)",
    re.MULTILINE,
)
#: The entries of the metadata that say where and when the program started.
_START = ("root", "program", "codePathLocal", "started_at")
_NOT_SETTINGS = ("_wandb", "wandb_version", "id2label", "label2id")
#: By exit code. Any other is a failure.
_STATUSES: dict[int | None, Status] = {None: "unknown", 0: "finished"}
#: Copies of the program, and what is only there to be looked at.
_NO_MODELS = ("files/code/", "files/media/")


class WandB:
    name = "wandb"
    version = 3
    stores = ("wandb",)
    traits = Traits(bookkeeping=("report_to", "default_root_dir", "/ckpt_path"))

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of the W&B run in a folder, or None if it holds none."""
        return folder.folders.keys() if _is_run(folder) else None

    def ties(self, folder: Folder) -> Ties:
        """Return the run's id, and the other folders that the same training wrote to."""
        said: dict[str, Any] = {}
        if (kept := folder.folders.get("files")) and _METADATA in kept.files:
            said |= json.loads(kept.peek(_METADATA, _probe_metadata) or "{}")
        names = sorted(folder.files)
        if log := next(filter(_LOG_FILE.fullmatch, names), None):
            said |= json.loads(folder.peek(log, _probe_log) or "{}")
        home = posixpath.dirname(posixpath.dirname(folder.location))
        identity = _run_id(folder.name, names)
        return Ties(
            id=identity,
            scope=said.get("project"),
            name=said.get("name"),
            started_at=said.get("started_at"),
            has_points=said.get("has_points", False),
            home=home if _is_in_wandb_folder(folder) else None,
            outputs=tuple(_located_outputs(said, home)) if _is_in_wandb_folder(folder) else (),
            aliases=(posixpath.join(posixpath.dirname(folder.location), identity),),
            is_copy=folder.name == _LATEST,
        )

    def read(self, files: RunFiles) -> Run:
        """Read one folder of a run. The files beside the log stand in for what it lacks."""
        identity = _run_id(files.name, files.paths)
        path = f"run-{identity}.wandb"
        log, parts, other_units = follow_wandb_log(files, path)
        if log.damage:
            files.problem(path, "; ".join(log.damage))
        environment = (files.read(f"files/{_METADATA}", _parse_metadata) or {}) | log.environment
        source, config = _config(files, path, log)
        settings = config | {"wandb": _bookkeeping(files, identity, log)}
        started_at = moment(log.run.get("started_at") or environment.get("started_at"))
        marks = _marks(files.name, identity, log, started_at)
        whole = Launch(
            key=marks[0].key if marks else identity,
            started_at=started_at,
            ended_at=started_at and log.runtime and started_at + log.runtime,
            resumed=log.run.get("resumed"),
            may_resume="may_resume" in log.run,
            settings=settings,
        )
        kept = [p for p in files.paths if p.startswith("files/") and not p.startswith(_NO_MODELS)]
        behavior = Behavior(
            settings=settings,
            launches=[*launches_of(whole, parts, other_units)],
            # `wandb.save` leaves links, which break when the project is moved.
            checkpoints=saved_models(files, [p for p in kept if files.size(p) >= 0]),
            references=[*configs.named_parents(files, source, config), *_fork_reference(path, log)],
        )
        for reference in behavior.references:
            reference.launch, reference.at = whole.key, started_at
        choose_score(behavior, log.goals)
        names = masked([log.run.get("project"), log.run.get("name", identity)])
        return Run(
            framework="wandb",
            name="/".join(filter(None, names)),
            behaviors=[behavior],
            status=_STATUSES.get(log.exit_code, "failed"),
            failure=_failure(files, log.exit_code) if log.exit_code else None,
            exited=log.exit_code is not None,
            versions=_versions(files, log, environment),
            marks=marks,
            provenance=_provenance(environment, config),
        )


def _failure(files: RunFiles, exit_code: int) -> str:
    """Return the exception that the program printed last, or else its exit code."""
    printed = files.stream("files/output.log", read_tail) or ""
    return last_exception(printed) or f"W&B recorded exit code {exit_code}"


def _is_run(folder: Folder) -> bool:
    """Return whether a folder is named like a run of W&B, or holds its log."""
    is_named = _FOLDER.fullmatch(folder.name)
    if is_named and "files" in folder.folders:
        return True
    if (is_named or folder.name == _LATEST) and _is_in_wandb_folder(folder):
        return True
    return any(name.endswith(".wandb") and _LOG_FILE.fullmatch(name) for name in folder.files)


def _is_in_wandb_folder(folder: Folder) -> bool:
    return posixpath.dirname(folder.location).endswith("/wandb")


def _run_id(folder_name: str, paths: list[str]) -> str:
    """Return the run's id, from the name of its log or else of its folder."""
    matches = (*map(_LOG_FILE.fullmatch, paths), _FOLDER.fullmatch(folder_name))
    return next((match["id"] for match in matches if match), folder_name)


def _parse_metadata(data: bytes) -> dict[str, Any]:
    """Parse `wandb-metadata.json` for the program, its arguments, the user and the start time."""
    wanted = ("program", "codePath", "codePathLocal", "args", "git", "root", "python")
    document = mapping(read_json(data))
    kept = {key: document[key] for key in (*wanted, "email", "username") if document.get(key)}
    return kept | {"started_at": utc_time(document.get("startedAt"))}


def _probe_metadata(stream: BinaryIO) -> str:
    """Return where and when `wandb-metadata.json` says the run started, as JSON."""
    metadata = _parse_metadata(stream.read(1024 * 1024))
    return json.dumps({key: metadata[key] for key in _START if key in metadata})


def _probe_log(stream: BinaryIO) -> str:
    """Return the run's names, start and output folders from the opening of its log, as JSON."""
    log = read_wandb_log(stream, _OPENING_ROWS)
    return json.dumps(
        {key: log.run[key] for key in ("project", "name", "started_at") if key in log.run}
        | {key: log.environment[key] for key in _START if key in log.environment}
        | {"outputs": [*log.synced, *_output_settings(log.config)], "has_points": log.rows > 0}
    )


def _output_settings(settings: dict[str, Any]) -> Iterator[str]:
    """Yield the local paths that the settings name as output folders."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _output_settings(value)
        elif isinstance(value, str) and names_output(key) and "://" not in value:
            yield value


def _located_outputs(said: dict[str, Any], home: str) -> Iterator[str]:
    """Yield the present location of each output folder that a run's settings name. `home` is the
    folder that holds its `wandb/`.

    `root` is what `home` was called then: the working folder, unless another was chosen.
    """
    root, program = words(said.get("root")) or ".", words(said.get("program")) or ""
    local = path_parts(words(said.get("codePathLocal")) or "")
    began_in = "/" + "/".join(path_parts(program)[: -len(local)]) if local else None
    if located(root, home) is None:
        working = (began_in and located(began_in, home, root)) or home
        anchor = home, root
    else:
        working = located("../" * len(path_parts(root)), home) or home
        anchor = working, began_in or ""
    if working != home:
        yield home
    for written in said.get("outputs", ()):
        place = located(written, working) or located(written, *anchor)
        if place is not None and place != working:
            yield place


def _config(files: RunFiles, path: str, log: WandbLog) -> tuple[str, dict[str, Any]]:
    """Return the settings' source file, and the settings. A killed run's log may lack some."""
    entries = configs.read_config(files, _CONFIG).items()
    saved = {key: entry["value"] for key, entry in entries if "value" in mapping(entry)}
    config = saved | log.config
    source = _CONFIG if saved else path
    return source, {key: value for key, value in config.items() if key not in _NOT_SETTINGS}


def _parse_summary(data: bytes) -> dict[str, Any]:
    """Parse `wandb-summary.json` for its single values."""
    entries = mapping(read_json(data)).items()
    return {key: value for key, value in entries if not isinstance(value, dict | list)}


def _bookkeeping(files: RunFiles, identity: str, log: WandbLog) -> dict[str, Any]:
    """Return a run's id, names, tags and summary results, to store as settings under `wandb.`."""
    summary = (files.read(_SUMMARY, _parse_summary) or {}) | log.summary
    if "_step" in summary and not any(map(_LOG_FILE.fullmatch, files.paths)):
        cause = f"run-{identity}.wandb is missing, so there are last values but no curves"
        files.problem(_SUMMARY, cause)
    results = {
        key: value
        for key, value in summary.items()
        if not key.startswith("_") and key not in log.columns and not isinstance(value, dict | list)
    }
    found = {key: log.run.get(key) for key in ("project", "name", "group", "job_type", "sweep")}
    found |= {"tags": log.run.get("tags"), "exit_code": log.exit_code, "summary": results or None}
    kept: dict[str, Any] = masked({k: v for k, v in found.items() if v is not None})
    return {"id": identity} | kept


def _marks(folder: str, identity: str, log: WandbLog, started_at: float | None) -> list[Mark]:
    """Return the run's fingerprints: its id, which can be reused, with a start time."""
    named = _FOLDER.fullmatch(folder)
    times = (named and named["stamp"], log.run.get("started_at"))
    return [Mark(key=f"wandb {identity} {time}", at=started_at) for time in times if time]


def _fork_reference(path: str, log: WandbLog) -> list[Reference]:
    """Return a reference to the run that this one forked from. A rewound run names itself."""
    parent = log.run.get("fork")
    if parent is None or parent == log.run.get("id"):
        return []
    reference = Reference(text=parent, source=path, reason="fork_from", kind="resumed")
    reference.sibling = reference.continues = True
    return [reference]


def _parse_requirements(data: bytes) -> dict[str, str]:
    """Parse `requirements.txt` for the versions of the main ML libraries."""
    return dict(_LIBRARIES.findall(decode(data).lower())) if data.strip() else {}


def _versions(files: RunFiles, log: WandbLog, environment: dict[str, Any]) -> dict[str, str]:
    """Return the versions of Python, wandb and the main ML libraries."""
    python = (words(environment.get("python")) or "").rpartition(" ")[2]
    found = {"python": python, "wandb": log.run.get("version", "")}
    found |= files.read("files/requirements.txt", _parse_requirements) or {}
    return {library: version for library, version in found.items() if version}


def _provenance(environment: dict[str, Any], config: dict[str, Any]) -> Provenance:
    """Return the Git commit, command, data set and user that started the run."""
    git = mapping(environment.get("git"))
    program = words(environment.get("codePath") or environment.get("program")) or ""
    # "<python with no main file>" is a prompt or a notebook, and "-m train" a module.
    is_known = bool(path_parts(program)) and not program.startswith("<")
    arguments = shlex.join(map(str, sequence(environment.get("args"))))
    return Provenance(
        git_commit=words(git.get("commit")),
        git_remote=words(git.get("remote")),
        command=f"{program} {arguments}".strip() if is_known else None,
        dataset=configs.stated_provenance(config).dataset,
        started_by=words(environment.get("username") or environment.get("email")),
    )
