"""Reads the config, text log and scalars of one start of MMEngine, in `<date>_<time>/`.

MMCV 1.x, which came before it, wrote `<date>_<time>.log.json` and `.log` instead.
"""

import ast
import re
import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypedDict

from registry.curves.metrics import is_evaluation
from registry.plugins import FormatError, RunFiles, decode, read_json_lines
from registry.plugins.fields import mapping, whole, words
from registry.plugins.launches import Row, numbers

_SCALARS = "vis_data/scalars.json"
_ENTRY = re.compile(r"^\d{4}/\d\d/\d\d [\d:]{8} - \S+ - (?:\S+ - \d+ - )?[A-Z]+ - ", re.MULTILINE)
_PROGRESS = re.compile(r"(Epoch|Iter)\((\w+)\) *(?:\[(\d{1,9})\])?\[ *(\d{1,12})/(\d{1,12})\](.*)")
_BEST = re.compile(r"The best checkpoint with .* is saved to (.+)\.")
_FACTS = {
    "loaded": r"Load checkpoint from (.+)",
    "resumed": r"resumed epoch: \d+, iter: (\d{1,18})",
    "saves_to": r"Checkpoints will be saved to (.+)\.",
    "torch": r"(?s:.*?)\n +PyTorch: (\S+)",
    "mmengine": r"(?s:.*?)\n +MMEngine: (\S+)",
}
#: Training and validation both log these, and they measure the same.
_CLOCKS = ("time", "data_time")
MMCV_LOG = re.compile(r"(\d{8}_\d{6}|None)\.log\.json")
_MMCV_FACTS = {
    "epoch_length": r"Epoch(?:\(train\))? \[\d+\]\[\d+/(\d{1,12})\]",
    "resumed": r"resumed (?:from )?epoch:? \d+, iter (\d{1,18})",
    "saves_to": r"Start running, .* work_dir: (.+)",
}
_LONGEST_CONFIG = 1024 * 1024
_LARGEST_NUMBER = 2**128


class _TextLog(TypedDict):
    settings: dict[str, Any]
    #: By the names in `_FACTS`, as last stated.
    facts: dict[str, str]
    #: The iterations in an epoch.
    epoch_length: int | None
    #: The files that it saved as the best so far.
    best_files: list[str]
    #: As in scalars.json, but rounded.
    scalars: list[dict[str, float]]
    damage: str | None


@dataclass
class Session:
    """One start, of a training or of a test."""

    #: What the keys of its launches begin with: its folder, or else its log.
    folder: str
    #: The file that says what it loaded.
    source: str
    settings: dict[str, Any]
    facts: dict[str, str]
    epoch_length: int | None
    best_files: list[str]
    rows: list[Row]

    @property
    def began_training(self) -> bool:
        """Return whether the log got as far as saying where checkpoints will be saved."""
        return "saves_to" in self.facts


def parse_mmengine_log(data: bytes) -> _TextLog:
    """Parse a text log for its config, its progress lines, and what it loaded and saved."""
    log = _TextLog(settings={}, facts={}, epoch_length=None, best_files=[], scalars=[], damage=None)
    lines = decode(data).split("\n") if data else []
    entries = _ENTRY.split("\n".join(map(str.rstrip, lines)))[1:]
    for number, entry in enumerate(entries, 1):
        # The first row marks the run, so it has to be whole.
        is_cut = entry.startswith("Config:") or not (entry.endswith("\n") or log["scalars"])
        if number == len(entries) and is_cut:
            break
        if progress := _PROGRESS.match(entry):
            _add_progress(log, progress)
        elif best := _BEST.match(entry):
            log["best_files"].append(best[1])
        elif entry.startswith("Config:\n"):
            try:
                log["settings"] = settings_in(entry.removeprefix("Config:\n"))
            except FormatError as error:
                log["damage"] = str(error)
        else:
            found = ((name, re.match(pattern, entry)) for name, pattern in _FACTS.items())
            log["facts"] |= {name: match[1] for name, match in found if match}
    return log


def _add_progress(log: _TextLog, progress: re.Match[str]) -> None:
    """Add a progress line of training or validation to the log's scalars."""
    unit, mode, epoch, done, length, rest = progress.groups()
    values = numbers(dict(re.findall(r"  (\S+): (\S+)", f" {rest}")))
    if mode == "train" and unit == "Epoch" and epoch:
        log["epoch_length"] = int(length)
        step = (int(epoch) - 1) * int(length) + int(done)
        log["scalars"].append(values | {"epoch": int(epoch), "iter": step, "step": step})
    elif mode == "train":
        log["scalars"].append(values | {"iter": int(done), "step": int(done)})
    elif mode == "val" and done == length and "eta:" not in rest:
        log["scalars"].append(values | {"step": int(epoch or 0)})


def parse_scalars(data: bytes) -> tuple[list[dict[str, float]], list[str]]:
    """Parse `scalars.json` into the numbers of each line, and the first few faults."""
    rows, damage = read_json_lines(data) if data else ([], [])
    return list(map(numbers, rows)), damage[:3]


def read_session(files: RunFiles, folder: str) -> Session:
    """Read the logs and config of one launch of MMEngine. `folder` ends with "/", or is empty."""
    own = (p for p in files.paths if re.fullmatch(rf"{re.escape(folder)}\d{{8}}_\d{{6}}\.log", p))
    path = next(own, "")
    log = files.read(path, parse_mmengine_log) or parse_mmengine_log(b"")
    scalars, damage = files.read(folder + _SCALARS, parse_scalars) or ([], [])
    if damage:
        files.problem(folder + _SCALARS, "; ".join(damage))
    config = f"{folder}vis_data/config.py"
    settings = files.read(config, parse_python_config)
    if log["damage"] and not settings:
        files.problem(path, log["damage"])
    scalars = scalars or log["scalars"]
    length = log["epoch_length"] or _epoch_length(scalars)
    return Session(
        folder=folder,
        source=path or config,
        settings=settings or log["settings"],
        facts=log["facts"],
        epoch_length=length,
        best_files=log["best_files"],
        rows=_as_rows(scalars, length),
    )


def _is_training(values: dict[str, float]) -> bool:
    """Return whether a line's values are from a training step, and not from a validation."""
    return "iter" in values or any(name.endswith("lr") for name in values)


def _epoch_length(scalars: list[dict[str, float]]) -> int | None:
    """Infer the iterations in an epoch, from the first steps logged in the last two epochs."""
    firsts = {v["epoch"]: v.get("step", 0) for v in reversed(scalars) if "epoch" in v}
    last = max(firsts, default=0)
    return whole(firsts[last] - firsts[last - 1]) if last - 1 in firsts else None


def _as_rows(scalars: list[dict[str, float]], epoch_length: int | None) -> list[Row]:
    """Turn scalars into rows over iterations. A validation may have been logged by its epoch."""
    trained = {name for values in scalars if _is_training(values) for name in values}
    rows, reached = [], None
    for values in scalars:
        step = whole(values.get("step"))
        if step is None:
            continue
        points = {name: value for name, value in values.items() if name not in ("step", "iter")}
        if _is_training(values):
            reached = step
        else:
            twice = trained.difference(_CLOCKS)
            points = {f"val/{n}" if n in twice else n: value for n, value in points.items()}
            if reached is not None and step < reached:
                step = max(step * (epoch_length or 0), reached)
        rows.append(Row(step, points))
    return rows if reached is not None else []


def parse_mmcv_text(data: bytes) -> dict[str, str]:
    """Parse MMCV's text log for the epoch's length, the step resumed and the work folder."""
    text = decode(data) if data else ""
    return {name: found[1] for name, how in _MMCV_FACTS.items() if (found := re.search(how, text))}


def parse_mmcv_json(data: bytes) -> tuple[dict[str, Any], list[dict[str, Any]], list[str]]:
    """Parse MMCV's JSON log into the config on its first line, its entries and its faults."""
    lines, damage = read_json_lines(data) if data else ([], [])
    try:
        settings = settings_in(words(lines[0].get("config")) or "") if lines else {}
    except FormatError as error:
        settings, damage = {}, [str(error), *damage]
    counted = (line for line in lines if whole(line.get("epoch")) and whole(line.get("iter")))
    return settings, [numbers(line) | {"mode": _mode(line)} for line in counted], damage[:3]


def _mode(entry: dict[str, Any]) -> str:
    """Return "train" or "val". If an entry names neither, go by `time`, as MMCV does."""
    named = (words(entry.get("mode")) or "").strip().lower()
    is_training = named.startswith("train") or (not is_evaluation(named) and "time" in entry)
    return "train" if is_training else "val"


def read_mmcv_sessions(files: RunFiles) -> list[Session]:
    """Read the logs and config of each launch of MMCV in a work folder, oldest first."""
    paths = sorted(filter(MMCV_LOG.fullmatch, files.paths))
    texts = [files.read(path.removesuffix(".json"), parse_mmcv_text) or {} for path in paths]
    known = next(filter(None, (text.get("epoch_length") for text in texts)), None)
    sessions = []
    for path, facts in zip(paths, texts, strict=True):
        settings, entries, damage = files.read(path, parse_mmcv_json) or ({}, [], [])
        if damage:
            files.problem(path, "; ".join(damage))
        # Only the text log tells an epoch's length. Without it, steps are epochs.
        length = whole(facts.get("epoch_length", known)) or 1
        per_epoch = None if _counts_iterations(settings, entries) else length
        rows = _as_rows(_mmcv_scalars(entries, per_epoch), per_epoch)
        sessions.append(Session(f"{path} ", path, settings, facts, per_epoch, [], rows))
    return sessions


def _counts_iterations(settings: dict[str, Any], entries: list[dict[str, Any]]) -> bool:
    """Return whether MMCV's `iter` counts on across epochs, and does not restart with each."""
    if runner := words(mapping(settings.get("runner")).get("type")):
        return "IterBased" in runner
    trained = pairwise(entry for entry in entries if entry["mode"] == "train")
    grows = [b["iter"] > a["iter"] for a, b in trained if b["epoch"] > a["epoch"]]
    return "total_iters" in settings or (bool(grows) and all(grows))


def _mmcv_scalars(entries: list[dict[str, Any]], length: int | None) -> list[dict[str, float]]:
    """Convert MMCV's entries to MMEngine's scalars. A validation's `iter` is only a size."""
    scalars, step = {}, 0
    for entry in entries:
        values = {name: value for name, value in entry.items() if name != "mode"}
        if is_training := entry["mode"] == "train":
            done = values["iter"]
            step = (values["epoch"] - 1) * length + min(done, length) if length else done
        else:
            step = values["epoch"] * length if length else step
            values = {n: v for n, v in values.items() if n not in ("epoch", "iter", "lr")}
        scalars[step, is_training] = values | {"step": step}
    return list(scalars.values())


def parse_python_config(data: bytes) -> dict[str, Any]:
    return settings_in(decode(data))


def settings_in(source: str) -> dict[str, Any]:
    """Parse a Python config's top-level assignments without running it."""
    if len(source) > _LONGEST_CONFIG:
        raise FormatError("the config is longer than the limit of 1 MiB")
    try:
        with warnings.catch_warnings(action="ignore"):  # of backslashes in Windows paths
            statements = ast.parse(source).body
        return {
            target.id: _literal(statement.value)
            for statement in statements
            if isinstance(statement, ast.Assign)
            for target in statement.targets
            if isinstance(target, ast.Name)
        }
    except SyntaxError as error:
        raise FormatError(f"line {error.lineno} of the config: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise FormatError("the config is not Python, or is nested too deeply") from None


def _literal(node: ast.expr) -> Any:
    """Return the value of a literal or a `dict(...)` call, and any other expression as text."""
    match node:
        case ast.Constant(str() | float() | None as value):
            return value
        case ast.Constant(int() as count) if count < _LARGEST_NUMBER:
            return count
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)) if (
            number < _LARGEST_NUMBER
        ):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return list(map(_literal, items))
        case ast.Call(ast.Name("dict"), [], keywords) if all(each.arg for each in keywords):
            return {each.arg: _literal(each.value) for each in keywords}
        case ast.Call(ast.Name("dict"), [ast.Dict() as inner], []):
            return _literal(inner)
        case ast.Dict(keys, values) if all(keys):
            return {
                str(key and _literal(key)): _literal(v) for key, v in zip(keys, values, strict=True)
            }
    return ast.unparse(node)
