"""Reads MMEngine's work folders, which have checkpoints and a `<date>_<time>/` for each start.

- Settings come from the Python config, which is parsed and never run. A value that is not a literal
  is kept as its text.
- Curves come from `scalars.json`, else from the text log. The status compares the iteration with
  `train_cfg` or `runner`.
- Checkpoints are the `.pth` files, and the last and the best even when they are gone. The score is
  `save_best`, else the task's usual metric.
- The parent is `load_from` or `resume_from`, else the backbone's `init_cfg`.

Of MMCV 1.x, `tf_logs/` is not read. Only its text log tells an epoch's length, so without that log
a run by epochs counts epochs, with the last point of each.
"""

import re
from collections.abc import Collection
from typing import Any

from registry.curves.metrics import direction_of
from registry.ingestors.mmengine.logs import (
    MMCV_LOG,
    Session,
    parse_python_config,
    read_mmcv_sessions,
    read_session,
)
from registry.plugins import (
    Behavior,
    Direction,
    Folder,
    Mark,
    Model,
    Provenance,
    Reference,
    Run,
    RunFiles,
    Status,
    Traits,
    decode,
    layout,
    path_parts,
)
from registry.plugins.fields import mapping, sequence, whole, words
from registry.plugins.launches import (
    LoggedLaunch,
    add_rows,
    first_curve,
    logged_metrics,
    split_rows,
)
from registry.plugins.saves import add_absent, gather, read_models
from registry.plugins.signatures import signature

_LOG_SIGNATURE = signature(" - mmengine - ", within=256)
_STAMP = re.compile(r"\d{8}_\d{6}")
#: A URL, `torchvision://resnet50`, or a download, whose name ends with the start of its hash.
_FROM_ZOO = re.compile(r".+://.*|.*-[0-9a-f]{8}\.pth|.*_\d{8}_[0-9a-f]{8}\.pth")
#: What marks a launch beside its folder's time, rounded so that either of its logs gives the same.
_AS_PRINTED = (("lr", ".4e"), ("loss", ".4f"), ("time", ".4f"), ("data_time", ".4f"))
_SAVED = re.compile(r"(?:best_(?P<metric>.+)_)?(?P<unit>epoch|iter)_(?P<number>\d{1,12})\.pth")
_HEADLINES = (
    *("accuracy/top1", "coco/bbox_mAP", "mIoU", "mDice", "coco/AP", "pascal_voc/mAP", "dota/mAP"),
    *("acc/top1", "icdar/hmean", "PSNR"),
    *("bbox_mAP", "accuracy_top-1", "top1_acc", "mAP", "AP"),  # MMCV 1.x
)


def _is_launch_folder(folder: Folder) -> bool:
    """Return whether a folder is the timestamped one that MMEngine makes for each launch."""
    log = f"{folder.name}.log"
    return bool(_STAMP.fullmatch(folder.name)) and (
        "vis_data" in folder.folders
        or (log in folder.files and bool(folder.peek(log, _LOG_SIGNATURE)))
    )


def _is_cut_from_name(folder: Folder) -> bool:
    """Return whether a folder exists only because a checkpoint's name has a slash, as
    `best_coco/mAP_epoch_3.pth` does."""
    paths = [f"{folder.name}/{name}" for name in folder.files]
    return bool(paths) and not folder.folders and all(map(_SAVED.fullmatch, paths))


class MMEngine:
    name = "mmengine"
    version = 2
    traits = Traits(
        bookkeeping=(
            *("/load_from", "/launcher", "/log_level", "/log_processor.*", "/default_hooks.*"),
            *("/vis_backends", "/visualizer.*", "/env_cfg.*", "num_workers", "persistent_workers"),
        )
    )

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Claim a work folder that has MMEngine's or MMCV's logs, or its `last_checkpoint`."""
        launches = [name for name, child in folder.folders.items() if _is_launch_folder(child)]
        shown = folder.folders.get("vis_data")
        is_mmcv = any(map(MMCV_LOG.fullmatch, folder.files))
        if launches or is_mmcv or (shown and "scalars.json" in shown.files):
            halves = (name for name in folder.folders if _is_cut_from_name(folder.folders[name]))
            return [*launches, "vis_data", *halves, *(["tf_logs"] if is_mmcv else [])]
        has_saves = "last_checkpoint" in folder.files and any(map(_SAVED.fullmatch, folder.files))
        return [] if has_saves and not layout.has_events(folder) else None

    def read(self, files: RunFiles) -> Run:
        """Read a work folder as one run, with a launch for each start of training."""
        tops = {path.partition("/")[0] for path in files.paths if "/" in path}
        tops = {top for top in tops if not top.startswith(("best_", "tf_logs"))}
        folders = ["" if top == "vis_data" else f"{top}/" for top in tops]
        sessions = read_mmcv_sessions(files)
        sessions += [read_session(files, folder) for folder in sorted(folders)]
        # A test, or a start that failed, says nothing of how the curves and weights came about.
        trainings = [s for s in sessions if s.rows] or [s for s in sessions if s.began_training]
        last = (trainings or sessions or [read_session(files, "")])[-1]
        settings = last.settings or _top_config(files)
        launches = [launch for session in trainings for launch in _launches(files, session)]
        behavior = Behavior(
            settings=settings,
            launches=[*launches],
            references=_parent(trainings, launches, files.name),
        )
        _add_checkpoints(files, behavior, trainings, launches)
        status = _status(behavior, last)
        return Run(
            framework=self.name,
            behaviors=[behavior],
            status=status,
            exited=status == "finished",
            versions={
                name: last.facts[name] for name in ("mmengine", "torch") if name in last.facts
            },
            marks=[Mark(key=launch.key, at=launch.started_at) for launch in launches],
            provenance=Provenance(dataset=_dataset(settings)),
        )


def _top_config(files: RunFiles) -> dict[str, Any]:
    """Read the config in the work folder itself, which every training or test overwrites."""
    sources = [path for path in files.paths if path.endswith(".py") and "/" not in path]
    found = (files.read(path, parse_python_config) or {} for path in reversed(sources))
    return next(
        (settings for settings in found if settings.keys() & {"train_dataloader", "data"}), {}
    )


def _launches(files: RunFiles, session: Session) -> list[LoggedLaunch]:
    """Build launches from one session's log, and date them by its event files.

    The text log cannot date them, since it has no time zone.
    """
    launches: list[LoggedLaunch] = []
    add_rows(launches, session.rows)
    events = files.event_logs(p for p in files.paths if p.startswith(f"{session.folder}vis_data/"))
    for number, (launch, part) in enumerate(zip(launches, split_rows(session.rows), strict=True)):
        first = ",".join(format(part[0].values.get(name, 0), how) for name, how in _AS_PRINTED)
        launch.key = f"{session.folder}{first} {number}"
        launch.settings = session.settings
    if launches and events:
        launches[0].started_at = events[0].started_at
        launches[-1].ended_at = events[-1].ended_at
    if launches and session.began_training:
        launches[0].start_step = int(session.facts.get("resumed", 0))
        launches[0].resumed = "resumed" in session.facts
    return launches


def _parent(trainings: list[Session], launches: list[LoggedLaunch], folder: str) -> list[Reference]:
    """Return a reference to the model that the last training loaded, ignoring its own resumes."""
    for session in reversed(trainings):
        settings, facts, reason = session.settings, session.facts, "load_from"
        text = facts.get("loaded") or words(settings.get("load_from"))
        resumes = "resumed" in facts if session.began_training else settings.get("resume") is True
        if earlier := words(settings.get("resume_from")):
            text, reason, resumes = earlier, "resume_from", True
        homes = [folder, *path_parts(words(settings.get("work_dir")) or "")[-1:]]
        if resumes and (not text or "".join(path_parts(text)[-2:-1]) in homes):
            continue
        if not text:
            initial = mapping(
                mapping(mapping(settings.get("model")).get("backbone")).get("init_cfg")
            )
            text, reason = words(initial.get("checkpoint")), "model.backbone.init_cfg.checkpoint"
        if not text:
            break
        launch = next((s for s in launches if s.key.startswith(session.folder)), None)
        reference = Reference(
            text=text,
            source=session.source,
            reason=reason,
            kind="resumed" if resumes else "initialized",
            launch=launch.key if launch else None,
            at=launch.started_at if launch else None,
            step=whole(facts.get("resumed")),
            continues=resumes,
            maybe_external=bool(_FROM_ZOO.fullmatch(text)),
        )
        return [reference]
    return []


def _status(behavior: Behavior, last: Session) -> Status:
    """Tell whether training reached its last iteration, and if so mark that checkpoint final."""
    plan = mapping(behavior.settings.get("train_cfg"))
    if last.epoch_length != 1:  # else the log may be anywhere within its last epoch
        plan = plan | mapping(behavior.settings.get("runner"))
    epochs = whole(plan.get("max_epochs")) or 0
    goal = whole(plan.get("max_iters")) or epochs * (last.epoch_length or 0)
    if not goal or not last.rows:
        return "unknown"
    reached = last.rows[-1].step
    final = [c for c in behavior.checkpoints if c.step == goal]
    # One from an earlier training in this folder does not count.
    if reached >= goal or (final and reached >= 0.9 * goal):
        for checkpoint in final[-1:]:
            checkpoint.is_final = True
        return "finished"
    return "stopped" if behavior.launches[-1].ended_at else "unknown"


def _dataset(settings: dict[str, Any]) -> str | None:
    """Return the path or the type of the training set."""
    dataset = mapping(mapping(settings.get("train_dataloader")).get("dataset"))
    while "dataset" in dataset:  # a wrapper, such as RepeatDataset
        dataset = mapping(dataset["dataset"])
    places = (dataset.get("data_root"), dataset.get("data_prefix"), settings.get("data_root"))
    return next(filter(None, map(words, (*places, dataset.get("type")))), None)


def parse_last_checkpoint(data: bytes) -> str:
    """Return the file name that `last_checkpoint` points to."""
    return "".join(path_parts(decode(data).strip())[-1:])


def _add_checkpoints(
    files: RunFiles, behavior: Behavior, trainings: list[Session], launches: list[LoggedLaunch]
) -> None:
    """Give a behavior its checkpoints and its scoring curve.

    The last and the best are added even if their files are gone.
    """
    length = next((s.epoch_length for s in reversed(trainings) if s.epoch_length), None)

    def step_of(model: Model) -> int | None:
        return _named_step(model.file.path, length) or model.step

    saves = gather(read_models(files, files.paths), step_of)
    announced = [name for session in trainings for name in session.best_files]
    hook = mapping(mapping(behavior.settings.get("default_hooks")).get("checkpoint"))
    score = _score_metric(launches, hook, [*announced, *files.paths])
    if score:
        behavior.score_curve, behavior.score_direction = score, _direction(score, hook)

    def is_best(name: str) -> bool:
        named = _SAVED.fullmatch(name)
        return bool(score and named and named["metric"] in (score, score.replace("/", "_")))

    kept = list(filter(is_best, files.paths))
    best = next(filter(is_best, reversed(announced)), kept[0] if len(kept) == 1 else None)
    for name in filter(None, (files.read("last_checkpoint", parse_last_checkpoint), best)):
        if name not in files:
            add_absent(saves, name, _named_step(name, length))
    for save in saves:
        save.checkpoint.declared_best = best in save.paths
    behavior.checkpoints = [save.checkpoint for save in saves]


def _named_step(name: str, epoch_length: int | None) -> int | None:
    """Return the iteration that a name such as `epoch_3.pth` or `iter_500.pth` stands for."""
    named = _SAVED.fullmatch(name)
    each = named and (1 if named["unit"] == "iter" else epoch_length)
    return int(named["number"]) * each if named and each else None


def _score_metric(
    launches: list[LoggedLaunch], hook: dict[str, Any], names: list[str]
) -> str | None:
    """Return the metric that `save_best` names or chose, or else the task's usual one."""
    asked = filter(None, map(words, sequence(hook.get("save_best")) or [hook.get("save_best")]))
    chosen = (m["metric"] for name in names if (m := _SAVED.fullmatch(name)) and m["metric"])
    # Training logs its own accuracy as `decode.acc_seg` or `acc`, and validation has a prefix.
    others = (n for n in logged_metrics(launches) if "/" in n and direction_of(n) == "max")
    return first_curve(launches, [*asked, *chosen, *_HEADLINES, *others, "val/loss"])


def _direction(score: str, hook: dict[str, Any]) -> Direction | None:
    """Return which way the score is better, by the checkpoint hook's rule or else by its name."""
    rule = next(iter(sequence(hook.get("rule"))), hook.get("rule"))
    if rule in ("greater", "less") and hook.get("save_best"):
        return "max" if rule == "greater" else "min"
    return "max" if score in _HEADLINES else direction_of(score)
