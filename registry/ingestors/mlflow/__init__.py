"""Reads MLflow runs: a run's folder in `mlruns/`, or its rows in `mlflow.db`.

- A run is named `experiment/name`. One in a database has the location `<file>#<id>`.
- Parameters are settings, and so are tags, under `mlflow.`. Metrics under `system/` are left out.
- Checkpoints are the logged models and the models among the artifacts, also in `mlartifacts/`.
- `FAILED` and `KILLED` runs have failed. Deleted runs are listed as not read.
- A usual setting names a parent, also as `runs:/` or `models:/m-`. Nesting never does.

Limits:
- Registered versions, their aliases and tracking servers are not read.
- After `mlflow gc`, nothing shows that a purged run wrote to another's output folder.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from operator import itemgetter
from posixpath import splitext
from typing import Any

from registry.ingestors.mlflow import database, file_store
from registry.ingestors.mlflow.record import MODEL_URI, LoggedModel, RunRecord
from registry.plugins import (
    Behavior,
    Checkpoint,
    Folder,
    Launch,
    Mark,
    Provenance,
    Reference,
    Run,
    RunFiles,
    Status,
    Traits,
    configs,
    logs,
    masked,
    read_yaml,
    tracking,
)
from registry.plugins.fields import mapping, moments, utc_time, words
from registry.plugins.files import cache_of
from registry.plugins.launches import launches_of, make_points
from registry.plugins.layout import base_name, folder_of
from registry.plugins.logs import LaunchLog, LogChunk
from registry.plugins.saves import Save, has_weights, read_models, stated_step
from registry.plugins.scoring import choose_score

#: Each saved model, with what the store says of it.
_Models = dict[Save, LoggedModel | None]
_STATUSES: dict[str | None, Status] = {
    "FINISHED": "finished",
    "FAILED": "failed",
    "KILLED": "failed",
}
#: Documents that MLflow keeps in tags, and the artifacts repeat.
_BULKY_TAGS = ("mlflow.log-model.history", "mlflow.loggedArtifacts", "mlflow.source.git.diff")
_NOTEBOOK = re.compile(r"(ipykernel|colab_kernel)_launcher\.py$|ipykernel[\\/]__main__\.py$")
_DESCRIPTION = "MLmodel"
#: What MLflow adds to a model in order to run it.
_WRAPPING = re.compile(
    r"(code|metadata|extra_files)/.*|MLmodel|registered_model_meta|.*input_example.*"
    r"|.*\.(txt|ya?ml|md|toml|lock|py)|(.*/)?\..*"
)


class MLflow:
    name = "mlflow"
    version = 4
    stores = ("mlruns", "mlartifacts")
    traits = Traits(bookkeeping=("/mlflow.*", "report_to", "default_root_dir", "/ckpt_path"))
    ties = staticmethod(file_store.ties_of)
    claim_rows = staticmethod(database.list_runs)

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of the MLflow run in a folder, or None if it holds none."""
        return file_store.PARTS if file_store.is_run(folder) else None

    def read(self, files: RunFiles) -> Run:
        """Read a run from either kind of store, with the models among its artifacts."""
        if files.is_loose:
            record = files.query(database.read_record)
        else:
            record = file_store.read_record(files)
        params, tags = masked(record.params), masked(record.tags)
        name = masked(tags.get("mlflow.runName") or record.name or record.id)
        settings = params | {"mlflow": _bookkeeping(record, tags)}
        folder = None if files.is_loose else record.id
        mark = Mark(key=f"mlflow {record.id}", at=record.started_at, run_name=folder)
        whole = Launch(
            key=mark.key, started_at=record.started_at, ended_at=record.ended_at, settings=settings
        )
        parts, single_values = _follow_metrics(files, record)
        models, versions = _read_models(files, record)
        behavior = Behavior(
            settings=settings,
            launches=[*launches_of(whole, parts)],
            checkpoints=[save.checkpoint for save in models],
            references=_references(files, record, params, mark.key),
        )
        choose_score(behavior)
        _score_models(behavior, models, record, single_values)
        status = _STATUSES.get(record.status, "unknown")
        return Run(
            framework="mlflow",
            # An experiment can be named like a path, but such a run could not be asked for.
            name=f"{record.experiment}/{name}".lstrip("/") if record.experiment else name,
            behaviors=[behavior],
            status=status,
            failure=f"MLflow marked it {record.status}" if status == "failed" else None,
            exited=record.status in _STATUSES,
            versions=versions,
            marks=[mark],
            provenance=_provenance(record, params, tags),
        )


def _bookkeeping(record: RunRecord, tags: dict[str, str]) -> dict[str, Any]:
    """Return a run's id, experiment, status and tags, to store as settings under `mlflow.`."""
    found = {"run_id": record.id, "experiment": record.experiment, "status": record.status}
    for key, value in tags.items():
        if key not in _BULKY_TAGS:
            name = key.removeprefix("mlflow.") if key.startswith("mlflow.") else f"tags.{key}"
            found[name] = value
    return {key: value for key, value in found.items() if value is not None}


def _follow_metrics(files: RunFiles, record: RunRecord) -> tuple[list[LaunchLog], dict[str, float]]:
    """Read a run's new points. Returns its launches, and the metrics that were logged only once."""
    cache, read = cache_of(files), partial(_read_chunk, files, bool(record.models))
    followed = logs.follow(read, cache.earlier_run_log(record.id))
    if followed is None:
        return [], {}
    cache.keep_run_log(record.id, followed[0])
    return logs.training_logs(*followed), followed[0]["bookmark"]["single_values"]


def _read_chunk(files: RunFiles, has_models: bool, then: dict[str, Any] | None) -> LogChunk | None:
    """Read a run's curves, sorted by time, from the top or from the bookmark `then`.

    Gives None if a new point belongs before a known one.
    """
    then = then or {"position": None, "has_models": has_models, "last": {}, "single_values": {}}
    if files.is_loose:
        found = files.query(partial(database.read_points, then["position"]))
    else:
        found = file_store.read_points(files, then["position"])
    if found is None or has_models != then["has_models"]:
        return None
    new, position = found
    curves, last, single_values = {}, dict(then["last"]), dict(then["single_values"])
    latest = max((time for time, _ in last.values()), default=None)
    for name in sorted(name for name in new if new[name]):
        # Points can arrive late, and logging a model repeats those of its step.
        points = sorted(dict.fromkeys(new[name]) if has_models else new[name], key=itemgetter(0, 1))
        times, steps, values = zip(*points, strict=True)
        is_late = latest is not None and times[0] < latest
        if is_late or (name in last and [times[0], steps[0]] <= last[name]):
            return None
        single_values.pop(name, None)
        if name not in last and all(point == points[0] for point in points):
            single_values[name] = values[0]
        last[name] = [times[-1], steps[-1]]
        curves[name] = make_points(steps, values, moments(times), times)
    bookmark = then | {"position": position, "last": last, "single_values": single_values}
    return LogChunk(curves, bookmark)


def _score_models(
    behavior: Behavior, models: _Models, record: RunRecord, single_values: dict[str, float]
) -> None:
    """Score each model by what was logged for it, or else by a run's only measurement."""
    name = behavior.score_curve
    if name is None:
        return
    only = single_values.get(name) if len(models) == 1 else None
    for save, logged in models.items():
        # A model that is given no step is linked to whatever was logged at step 0.
        linked = logged.metrics if logged and logged.step else []
        own = [each for each in linked if each.name == name]
        trained_on = _training_sets(record)
        held_out = [each for each in own if each.dataset not in trained_on] or own
        if len({each.dataset for each in held_out}) > 1:
            save.checkpoint.place_on_curve(None)  # nothing says which dataset counts
        elif (score := max(each.point for each in held_out)[2] if own else only) is not None:
            save.checkpoint.set_score(name, score, behavior.score_direction)


def _training_sets(record: RunRecord) -> set[str]:
    """Return the names of the datasets that are marked as used for training."""
    return {name for name, purpose in record.datasets if (purpose or "").startswith("train")}


def _references(
    files: RunFiles, record: RunRecord, params: dict[str, str], launch: str
) -> list[Reference]:
    """Return the models that the parameters name as loaded. A parent run only groups runs."""
    references = []
    for key, value in params.items():
        source = record.source + key if record.source.endswith("/") else record.source
        settings: dict[str, Any] = {re.split(r"[./]", key)[-1]: value}
        for section in reversed(re.split(r"[./]", key)[:-1]):
            settings = {section: settings}
        for reference in configs.named_parents(files, source, settings):
            reference.launch, reference.at = launch, record.started_at
            if named := MODEL_URI.fullmatch(value):
                reference.path = _artifact_path(record, *named.groups())
                reference.maybe_external = False
            references.append(reference)
    return configs.distinct(references)


def _artifact_path(record: RunRecord, owner: str, inside: str | None) -> str:
    """Return the path that a `runs:/` or `models:/` URI stands for."""
    address = record.addresses.get(owner, f"models/{owner}" if owner.startswith("m-") else owner)
    folder = address.replace("mlflow-artifacts:", "mlartifacts").removesuffix("/artifacts")
    return f"{folder}/artifacts{inside}" if inside else folder


def _provenance(record: RunRecord, params: dict[str, str], tags: dict[str, str]) -> Provenance:
    """Return the Git commit, command, data set and user that started the run."""
    program = tags.get("mlflow.source.name", "")
    command = None if _NOTEBOOK.search(program) else program or None
    if entry_point := tags.get("mlflow.project.entryPoint"):
        command = f"mlflow run {program} -e {entry_point}"
    unmarked = {name for name, purpose in record.datasets if not purpose}
    # "dataset" is what MLflow calls one that was given no name.
    names = sorted((_training_sets(record) or unmarked) - {"dataset"})
    return Provenance(
        git_commit=tags.get("mlflow.source.git.commit"),
        git_remote=tags.get("mlflow.source.git.repoURL") or tags.get("mlflow.gitRepoURL"),
        command=command,
        dataset=", ".join(names) or configs.stated_provenance(params).dataset,
        started_by=tags.get("mlflow.user") or (record.user if record.user != "unknown" else None),
    )


def _read_models(files: RunFiles, record: RunRecord) -> tuple[_Models, dict[str, str]]:
    """Read the models among a run's artifacts, and the library versions that they name.

    A model is a folder with an `MLmodel` file, or a loose file.
    """
    paths = [path for path in files.paths if "/artifacts/" in f"/{path}"]
    deleted = [f"/{name}/" for name, model in record.models.items() if model.is_deleted]
    paths = [path for path in paths if not any(name in path for name in deleted)]
    folders = [folder_of(path) for path in paths if base_name(path) == _DESCRIPTION]
    models: _Models = {}
    versions: dict[str, str] = {}
    for folder in folders:
        description = files.read(folder + _DESCRIPTION, _parse_description) or {}
        versions |= description.get("versions", {})
        if save := _read_model_folder(files, folder, [p for p in paths if p.startswith(folder)]):
            logged = next((m for name, m in record.models.items() if f"/{name}/" in folder), None)
            save.checkpoint.created_at = description.get("created_at")
            if logged and logged.step:
                save.checkpoint.step = logged.step
            models[save] = logged
    described, loose = list(models), [path for path in paths if not path.startswith(tuple(folders))]
    for checkpoint in tracking.saved_models(files, loose):
        twin = next((s.checkpoint for s in described if s.holds(checkpoint.files[0])), None)
        if twin is None or twin.step not in (None, checkpoint.step):
            models[Save(checkpoint)] = None
        else:
            twin.step, twin.groups = checkpoint.step, checkpoint.groups
            twin.files += [replace(file, is_copy=True) for file in checkpoint.files]
    return models, versions


def _read_model_folder(files: RunFiles, folder: str, paths: list[str]) -> Save | None:
    """Read a folder with an `MLmodel` file as a checkpoint, or return None without weights."""
    whole = [path for path in paths if not base_name(path).startswith(".")]
    paths = [path for path in paths if not _WRAPPING.fullmatch(path.removeprefix(folder))]
    if all(p.endswith(".json") and base_name(p) != "model.json" for p in paths):
        return None
    save = Save(Checkpoint())
    for model in filter(has_weights, read_models(files, paths)):
        save.add(model)
        save.checkpoint.step = save.checkpoint.step or stated_step(model)
    rest = [path for path in dict.fromkeys(paths + whole) if path not in save.paths]
    save.checkpoint.files += [files.plain_file(p, splitext(p)[1][1:] or None) for p in rest]
    return save


def _parse_description(data: bytes) -> dict[str, Any]:
    """Parse an `MLmodel` file for library versions and the time of saving."""
    document = mapping(read_yaml(data))
    flavors = map(mapping, mapping(document.get("flavors")).values())
    versions = {
        key.removesuffix("_version").replace("pytorch", "torch"): words(value)
        for each in (*flavors, document)
        for key, value in each.items()
        if key.endswith("_version") and words(value)
    }
    return {"versions": versions, "created_at": utc_time(document.get("utc_time_created"))}
