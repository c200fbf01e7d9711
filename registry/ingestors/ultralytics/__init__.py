"""Ultralytics YOLO: `args.yaml` from version 8 on, `opt.yaml` and `hyp.yaml` in YOLOv5.

- Curves come from `results.csv` or `results.txt`, else from a checkpoint's copy, else from event
  files. `fitness` is added. A tuner's folder is one run, whose steps are its trials.
- Checkpoints are `best.pt` and `last.pt`, even when they are gone, `epochN.pt` and exports. The
  score is mAP50-95, top-1 accuracy, mIoU or delta1.
- A run is finished if `last.pt` is stripped of its optimizer. Without that file, `epochs`,
  `patience` or `results.png` tell.
- `model`, `weights` and `pretrained` name the parent, even one that was renamed. The edge is only
  `inferred` if another run may have had that name by then. Stock weights are external.

Limits:
- A resume in place erases the first parent, unless an earlier ingest saw it or an older checkpoint
  names it.
- Checkpoint dates without a time zone only tell which run came first.
- With neither weights nor event files, a later run under a deleted parent's name cannot be told
  from it. Of two such runs that were written under one name, neither is the parent.
- Without weights, the release, and so the formula for `fitness`, is inferred from the settings.
- A malformed row of the table is left out, with a warning.
- A lone copy of `best.pt` is a `torch` run.
"""

import re
from collections.abc import Collection
from typing import Any, BinaryIO

from registry.ingestors.ultralytics import results, weights
from registry.plugins import (
    Behavior,
    Folder,
    Model,
    Provenance,
    Reference,
    Run,
    RunFiles,
    Traits,
    configs,
    layout,
    path_parts,
    read_csv,
    read_head,
    read_json_lines,
)
from registry.plugins.fields import flag, mapping, real, whole, words
from registry.plugins.launches import Row, first_curve, launches_from_rows
from registry.plugins.saves import add_absent, gather, read_models

_USUAL_NAME = re.compile(r"(train|exp)[\d.-]*")
_SIGNS = re.compile(
    r"^mode: train\s.*^imgsz:|^(imgsz|img_size):.*^exist_ok:|^lr0:.*^mosaic:"
    r"|\A[^\n]*metrics/(mAP50-95\(B\)|mAP_0\.5:0\.95|accuracy_top1)",
    re.MULTILINE | re.DOTALL,
)
#: What the trainers download by name. `yolov8n_helmets.pt` and `yolov8.pt` are somebody's own.
_STOCK = re.compile(
    r"(?!(yolo(v[^37]|\d+)?|rtdetr)\.pt)"
    r"(yolo(v?\d+|e-v?\d+|_nas_)[ntsmblxce]?6?u?|rtdetr|fastsam|gelan|sam[\d.]*_[blst])"
    r"(-(cls|seg|sem|pose|obb|depth|oiv7|world(v2)?|pf|p6|tiny|spp|grayscale|distill|ade20k"
    r"|objv1|150|converted|[a-z]|[wed]6e?)|_training)*(\.pt)?",
    re.IGNORECASE,
)
TABLE, LINES = "tune_results.csv", "tune_results.ndjson"


def _probe_text(stream: BinaryIO) -> str | None:
    """Return "yes" if a settings or results file has words that mark it as YOLO's."""
    return "yes" if _SIGNS.search(read_head(stream, 8192)) else None


def _probe_weights(stream: BinaryIO) -> str | None:
    """Return "yes" if a checkpoint names a class of Ultralytics or YOLOv5."""
    return "yes" if re.search(rb"ultralytics\.nn\.|models\.yolo\s", stream.read(4096)) else None


def _is_tuner(names: Collection[str]) -> bool:
    """Return whether these files are from hyperparameter tuning, and not from one training."""
    return (TABLE in names or LINES in names) and "results.csv" not in names


class Ultralytics:
    name = "ultralytics"
    version = 3
    traits = Traits(
        bookkeeping=(
            *("/project", "/exist_ok", "/weights", "/pretrained", "/mode", "/workers"),
            *("/save", "/nosave", "/save_period", "/plots", "/noplots", "/cache", "/entity"),
            *("/bucket", "/upload_dataset", "/bbox_interval", "/artifact_alias"),
        ),
        lengths=("/time", "/patience"),
        folder_settings=("save_dir", "name"),
    )

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of the YOLO run in a folder, or None if it holds none."""

        def has_yolo_text(*names: str) -> bool:
            return any(name in folder.files and folder.peek(name, _probe_text) for name in names)

        def has_yolo_weights(name: str) -> bool:
            saved = folder.folders.get("weights")
            return bool(saved and name in saved.files and saved.peek(name, _probe_weights))

        is_run = {"opt.yaml", "hyp.yaml"} <= folder.files.keys()
        is_run = is_run or has_yolo_text("args.yaml", "opt.yaml", "results.csv")
        if not is_run and _USUAL_NAME.fullmatch(folder.name):
            is_run = (
                has_yolo_text("hyp.yaml")
                or has_yolo_weights("best.pt")
                or has_yolo_weights("last.pt")
            )
        # People copy best.pt into a project's own `weights/`, but seldom last.pt too.
        is_run = is_run or (has_yolo_weights("last.pt") and has_yolo_weights("best.pt"))
        return ["weights", ".hydra"] if is_run or _is_tuner(folder.files) else None

    def read(self, files: RunFiles) -> Run:
        """Read a YOLO training's settings, results and weights, or else a tuner's trials."""
        if _is_tuner(files.paths):
            return Run(framework=self.name, behaviors=[read_tuning(files)])
        own = (path for path in files.paths if not is_stock(layout.base_name(path)))
        models = read_models(files, [path for path in own if not weights.EXPORT.fullmatch(path)])
        stated = _stated_settings(files, models)
        settings = next(iter(stated.values()), {})
        version = words(_saved(models, "version"))
        release = results.release_of(version, settings)
        skips = flag(settings.get("val")) is False or bool(flag(settings.get("noval")))
        log = results.read_log(
            files, release, _saved(models, "train_results"), skips_validation=skips
        )
        launches = log.launches
        score = first_curve(launches, results.SCORES)
        is_finished = _is_finished(files, models, log, settings)
        saves = flag(settings.get("save")) is not False and not flag(settings.get("nosave"))
        behavior = Behavior(
            settings=settings,
            launches=[*launches],
            checkpoints=weights.checkpoints(files, models, log, score, saves, is_finished),
            references=find_parent(files, stated, log),
            score_curve=score,
            score_direction="max" if score else None,
        )
        behavior.origin.local_start = weights.local_start(models, log)
        if launches:
            launches[-1].settings = settings
            weights.date_launch(launches[-1], models, log)
        # Without a time, an unfinished training may still be running.
        is_dated = launches and launches[-1].started_at
        git = mapping(_saved(models, "git"))
        return Run(
            framework=self.name,
            behaviors=[behavior],
            status="finished" if is_finished else "stopped" if is_dated else "unknown",
            exited=is_finished,
            versions={"ultralytics": version} if version else {},
            marks=log.marks,
            provenance=Provenance(
                git_commit=words(git.get("commit")),
                git_remote=words(git.get("origin") or git.get("remote")),
                dataset=words(settings.get("data")),
            ),
        )


def _saved(models: list[Model], key: str) -> object:
    """Return a value in the newest checkpoint that has it."""
    newest_first = sorted(models, key=lambda model: str(model.values.get("date")), reverse=True)
    return next((model.values[key] for model in newest_first if model.values.get(key)), None)


def _stated_settings(files: RunFiles, models: list[Model]) -> dict[str, dict[str, Any]]:
    """Return the settings by the file that holds them, those of the last launch first."""
    stated = {name: configs.read_config(files, name) for name in ("args.yaml", "opt.yaml")}
    for model in models:
        stated[model.file.path] = mapping(model.values.get("train_args") or model.values.get("opt"))
    stated = {path: settings for path, settings in stated.items() if settings}
    hyp = configs.read_config(files, "hyp.yaml")
    # YOLOv5 keeps `lr0` and the like apart. Without a prefix they compare with later versions'.
    for path, settings in stated.items():
        if isinstance(settings.get("hyp"), dict):
            stated[path] = settings = settings["hyp"] | settings
            del settings["hyp"]
        stated[path] = settings | hyp
    return stated or {"hyp.yaml": hyp}


def _is_finished(
    files: RunFiles, models: list[Model], log: results.Log, settings: dict[str, Any]
) -> bool:
    """Return whether training ended. The trainer then strips `last.pt` and plots its results."""
    last = next((model for model in models if weights.role(model.file.path) == "last"), None)
    # YOLOv5 never strips a classifier.
    is_kept_whole = "task" not in settings and results.is_classifier(log.all_rows)
    if last is not None and "epoch" in last.values and not is_kept_whole:
        return weights.is_stripped(last)
    if log.last is None:
        return False
    planned, patience = whole(settings.get("epochs")), whole(settings.get("patience"))
    return (
        (planned is not None and log.last + 1 - log.first_epoch >= planned)
        or bool(patience and log.best is not None and log.last - log.best >= patience)
        or ("results.png" in files and len(log.launches) == 1)
    )


def is_stock(name: str) -> bool:
    """Return whether a file is named like the pretrained weights that Ultralytics downloads."""
    return bool(_STOCK.fullmatch(name))


def find_parent(
    files: RunFiles, stated: dict[str, dict[str, Any]], log: results.Log
) -> list[Reference]:
    """Return the weights that training began with, as the first launch's settings name them.

    A resume in place overwrites the settings, but an older checkpoint may have the first ones.
    """
    logged = [s for s in log.launches if s.first_logged_step is not None]
    began = [launch for launch in logged if (launch.first_logged_step or 0) <= log.first_epoch]
    goes_on = bool(logged) and not began
    launch = next(iter(began[-1:] or logged or log.launches[-1:]), None)
    for source, settings in stated.items():
        key = _loaded_setting(settings)
        text = words(settings.get(key)) or ""
        parts = path_parts(text)
        if not parts or parts[-1].endswith((".yaml", ".yml")):
            return []
        is_home = _leads_home(parts, settings, files.name)
        # Early releases of version 8 did not write down that they resumed.
        if is_home and not goes_on and (settings.get("resume") or parts[-1] == "last.pt"):
            continue
        resumes = goes_on or (not logged and bool(settings.get("resume")))
        # A bare name is that of a torchvision model, which YOLOv5's classifier takes too.
        is_external = is_stock(parts[-1]) or "://" in text or "." not in text
        reference = Reference(
            text=text,
            source=source,
            reason=key,
            kind="resumed" if resumes else "initialized",
            # A path starts at the working folder, so `weights/best.pt` is not the run's own.
            path=parts[-1] if is_stock(parts[-1]) else text,
            launch=launch.key if launch else None,
            at=launch.started_at if launch else None,
            continues=resumes,
            # The folder was new, so these weights are of an earlier run with its name.
            sibling=is_home and not resumes and not settings.get("exist_ok"),
            maybe_external=is_external,
        )
        if goes_on and launch and launch.first_logged_step:
            reference.step = launch.first_logged_step - 1
        return [reference]
    return []


def _loaded_setting(settings: dict[str, Any]) -> str:
    """Return the setting that names the loaded weights, or "" if they were drawn afresh."""
    pretrained = settings.get("pretrained")
    if "weights" in settings:
        return "weights"
    if settings.get("resume"):
        return "model"
    if isinstance(pretrained, str):
        return "pretrained"
    # Until about the release that added `distill_model`, a .pt was loaded whatever this said.
    is_obeyed = "distill_model" in settings or "task" not in settings
    return "" if pretrained is False and is_obeyed else "model"


def _leads_home(parts: list[str], settings: dict[str, Any], folder: str) -> bool:
    """Return whether a path points into the run's own `weights/`."""
    if len(parts) < 3 or parts[-2] != "weights":
        return False
    home = path_parts(words(settings.get("save_dir") or settings.get("name")) or folder)
    shared = min(len(home), len(parts) - 2, 2)
    is_moved_resume = bool(settings.get("resume")) and parts[-3] in (folder, *home[-1:])
    return is_moved_resume or parts[:-2][-shared:] == home[-shared:]


def parse_tuning_table(data: bytes) -> list[float | None]:
    """Parse a tuner's CSV file for the fitness of each trial."""
    return [real(row.get("fitness")) for row in read_csv(data)] if data else []


def parse_tuning_lines(data: bytes) -> list[float | None]:
    """Parse a tuner's JSON Lines file for the fitness of each trial."""
    return [real(row.get("fitness")) for row in read_json_lines(data)[0]] if data else []


def read_tuning(files: RunFiles) -> Behavior:
    """Read a tuner's folder as one behavior, whose steps are its trials."""
    trials = files.read(LINES, parse_tuning_lines) or files.read(TABLE, parse_tuning_table) or []
    rows = [Row(n, {"fitness": each}) for n, each in enumerate(trials, 1) if each is not None]
    saves = gather(read_models(files, files.paths), lambda model: None)
    if trials and not saves:
        add_absent(saves, "weights/best.pt", None)
    best = [save for save in saves if "best" in map(weights.role, save.paths)]
    if len(best) == 1:
        best[0].checkpoint.declared_best = True
    return Behavior(
        settings=configs.read_config(files, "best_hyperparameters.yaml"),
        launches=launches_from_rows(rows),
        checkpoints=[save.checkpoint for save in saves],
    )
