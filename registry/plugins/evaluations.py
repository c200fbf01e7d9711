"""Results that lie in a run's folder and say which checkpoint they measured.

Each number is a benchmark under its column's name, with `test/` before those of a test file.
Counts, seeds and timings are left out.

A small flat `results.json` goes to the checkpoint that it or its name mentions, to the one named
best if it has a value such as `best_val_acc`, or to the only one if that is not numbered.
"""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from registry.base import limits
from registry.base.locations import path_parts
from registry.curves.metrics import direction_of, is_running_best, metric_key
from registry.errors import FormatError
from registry.formats.documents import read_json
from registry.formats.tables import read_csv, read_json_lines
from registry.plugins import layout, lm_eval
from registry.plugins.fields import mapping, real, whole
from registry.plugins.files import RunFiles
from registry.plugins.records import Checkpoint, Evaluation, Run

_NAME = re.compile(
    r"(?P<split>eval(uations?)?|test)([_-](results?|metrics|scores))?\.(json|jsonl|csv|tsv)"
)
#: A loop's own file of final results. Any other word in its name may stand for another model.
_FINAL_NAME = re.compile(
    r"((results?|metrics|scores|summary|eval|test|final|best|last|model|weights)[_.-]){1,5}json"
)
_FINAL_BYTES = 16 * 1024
_STEPS = ("global_step", "step", "steps", "checkpoint_step", "timesteps", "iteration")
_FILES = ("checkpoint", "ckpt", "checkpoint_path", "model", "model_path", "file", "path")
#: They say how it was measured, and are no result.
_CIRCUMSTANCE = re.compile(
    r"(.*_)?(epoch|runtime|time|timestamp|per_second|samples|episodes|seed|batch_size|unnamed_0)|"
)


def parse_json_results(data: bytes) -> list[dict[str, Any]]:
    document = read_json(data)
    rows = document if isinstance(document, list) else [document]
    return [row for row in rows if isinstance(row, dict) and not lm_eval.are_results(row)]


def parse_csv_results(data: bytes) -> list[dict[str, Any]]:
    return read_csv(data) if data else []


def parse_lines_results(data: bytes) -> list[dict[str, Any]]:
    """Parse a JSON Lines file of results. Raises `FormatError` if a line is damaged."""
    rows, damage = read_json_lines(data) if data else ([], [])
    if damage:
        raise FormatError(damage[0])
    return rows


_PARSERS = {"json": parse_json_results, "jsonl": parse_lines_results}


def add_evaluations(run: Run, files: RunFiles) -> None:
    """Give each checkpoint the results that the run's evaluation files state for it."""
    saved = [c for behavior in run.behaviors for c in behavior.checkpoints if not c.is_stray]
    if not saved:
        return
    strays = (c for behavior in run.behaviors for c in behavior.checkpoints if c.is_stray)
    stray_folders = {layout.folder_of(f.path) for c in strays for f in c.files} - {""}
    index = _CheckpointIndex(saved)
    for path in files.paths:
        named = _NAME.fullmatch(layout.base_name(path).lower())
        # A bare test.csv is data far more often than a result.
        if named is None or named[0].startswith("test.") or layout.is_in_data(path):
            continue
        if layout.folder_of(path) in stray_folders:  # it is of an overwritten training
            continue
        if files.size(path) > limits.RESULTS_BYTES:
            most = limits.RESULTS_BYTES // limits.MIB
            files.problem(path, f"not searched for checkpoints' results: the limit is {most} MiB")
            continue
        parse = _PARSERS.get(path.rpartition(".")[2].lower(), parse_csv_results)
        rows = files.read(path, parse) or []
        found: dict[int, list[Evaluation]] = {}
        for row in rows:
            fitting = index.measured(row, path, is_alone=len(rows) == 1)
            if len(fitting) != 1:
                continue
            results = list(_results(row, path, is_test=named["split"] == "test"))
            for each in results:
                if not math.isfinite(each.value):
                    files.problem(path, f"{each.benchmark} is {each.value}, which is no result")
            results = [each for each in results if math.isfinite(each.value)]
            first = found.setdefault(id(fitting[0]), results)
            if [(e.benchmark, e.value) for e in first] != [(e.benchmark, e.value) for e in results]:
                files.problem(path, "a checkpoint has several rows, and none counts as its result")
                found[id(fitting[0])] = []
        for checkpoint in saved:
            checkpoint.evaluations += found.get(id(checkpoint), [])
    if run.framework == "torch":
        _add_final_results(index, files, stray_folders)


def parse_final_results(data: bytes) -> dict[str, Any] | None:
    """Return the plain values of a JSON object, or None if the file holds anything else."""
    try:
        row = mapping(read_json(data))
    except FormatError:
        return None
    if lm_eval.are_results(row):
        return None
    return {name: cell for name, cell in row.items() if not isinstance(cell, dict | list)} or None


def _add_final_results(index: "_CheckpointIndex", files: RunFiles, left_out: set[str]) -> None:
    """Give the results in files such as `results.json` to the checkpoint that they show."""
    used = {each.source for checkpoint in index.saved for each in checkpoint.evaluations}
    for path in files.paths:
        name, folder = layout.base_name(path).lower(), layout.folder_of(path)
        if not _FINAL_NAME.fullmatch(name) or not 0 < files.size(path) <= _FINAL_BYTES:
            continue
        if path in used or folder in left_out or layout.is_in_data(folder):
            continue
        row = files.read(path, parse_final_results) or {}
        if (checkpoint := _finally_measured(row, path, index)) is None:
            continue
        # It may sum up the training too: the best value is not that of the last weights.
        is_best = checkpoint.declared_best
        others = {"train", "training", *(("final", "last") if is_best else ("best",))}
        is_mixed = "best" not in name and any(map(is_running_best, row))
        known = {each.benchmark for each in checkpoint.evaluations}
        for each in _results(row, path, is_test="test" in name):
            words = set(metric_key(each.benchmark).split("_"))
            is_own = not words & others and (not is_mixed or words & {"best", "test"})
            is_result = each.direction and math.isfinite(each.value)
            if is_own and is_result and each.benchmark not in known:
                checkpoint.evaluations.append(each)


def _finally_measured(
    row: dict[str, Any], path: str, index: "_CheckpointIndex"
) -> Checkpoint | None:
    """Return the checkpoint that a file such as `results.json` measured, or None if unclear."""
    name, keys = layout.base_name(path).lower(), set(map(metric_key, row))
    saved = index.saved
    best = [checkpoint for checkpoint in saved if checkpoint.declared_best]
    named = index.measured(row, path, is_alone=False)
    if named or not (keys - {"model"}).isdisjoint((*_STEPS, *_FILES)):
        fitting = named
    elif "last" in name:
        fitting = [c for c in saved if any("last" in layout.base_name(f.path) for f in c.files)]
    elif "best" in name:
        fitting = best
    elif layout.save_folder(path) is not None:
        fitting = index.measured(row, path, is_alone=True)
    elif best and any(is_running_best(key) for key in keys):
        fitting = best
    else:
        # The only one that is left may be from the middle of the training.
        is_numbered = any(re.search(r"\d\.|\d/", f.path) for c in saved for f in c.files)
        fitting = [] if is_numbered else saved
    return fitting[0] if len(fitting) == 1 else None


class _CheckpointIndex:
    """Finds a run's checkpoints by path, step or folder, without a search through them all."""

    def __init__(self, saved: list[Checkpoint]) -> None:
        self.saved = saved

    @cached_property
    def _by_key(self) -> dict[tuple[object, ...], dict[int, Checkpoint]]:
        """Index the checkpoints by their step, folder, path and each ending of the path."""
        found: dict[tuple[object, ...], dict[int, Checkpoint]] = defaultdict(dict)
        for checkpoint in self.saved:
            keys: list[tuple[object, ...]] = [("step", checkpoint.step)]
            for file in checkpoint.files:
                folder = layout.folder_of(file.path)
                keys += [("folder", folder), ("folder", folder, checkpoint.step)]
                for parts in filter(None, map(path_parts, (file.path, folder))):
                    keys += [("path", *parts), *(("end", *parts[at:]) for at in range(len(parts)))]
            for key in keys:
                found[key][id(checkpoint)] = checkpoint
        return found

    def _find(self, *keys: tuple[object, ...]) -> list[Checkpoint]:
        """Return the checkpoints that have any of these keys."""
        return list({i: c for key in keys for i, c in self._by_key.get(key, {}).items()}.values())

    def measured(self, row: dict[str, Any], path: str, *, is_alone: bool) -> list[Checkpoint]:
        """Return the checkpoints that a row of results may belong to: by file, step or folder."""
        cells, folder = {metric_key(n): cell for n, cell in row.items()}, layout.folder_of(path)
        for text in (cell for key in _FILES if isinstance(cell := cells.get(key), str)):
            # The given path may be the end of a checkpoint's, or the other way round.
            parts = path_parts(text)
            ends = (("path", *parts[at:]) for at in range(len(parts)))
            if named := self._find(("end", *parts), *ends):
                return named
        step = next((whole(cells[key]) for key in (*_STEPS, "checkpoint") if key in cells), None)
        if step is not None:
            return self._find(("folder", folder, step)) or self._find(("step", step))
        is_unnamed = is_alone and cells.keys().isdisjoint(_FILES)
        return self._find(("folder", folder)) if is_unnamed else []


def _results(row: dict[str, Any], path: str, *, is_test: bool) -> Iterator[Evaluation]:
    """Yield each number in a row that is a result, and not a count, a seed or a timing.

    With `is_test`, names get the prefix `test/`.
    """
    cells = {metric_key(name): cell for name, cell in row.items()}
    label = next((cells[key] for key in ("benchmark", "metric") if key in cells), None)
    statement = hashlib.sha256(json.dumps(row, sort_keys=True).encode()).hexdigest()[:16]
    for name, cell in ({str(label): cells.get("value")} if label else _flat(row)).items():
        key, value = metric_key(name).strip("_"), real(cell)
        is_result = key not in (*_STEPS, *_FILES) and not _CIRCUMSTANCE.fullmatch(key)
        if is_result and value is not None:
            name = f"test/{name}" if is_test and not key.startswith("test") else name
            yield Evaluation(
                benchmark=name,
                value=value,
                direction=direction_of(name),
                source=path,
                statement=statement,
            )


def _flat(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten a nested row to keys such as `a/b`. `metrics` and `results` add no prefix."""
    flat: dict[str, Any] = {}
    for name, cell in row.items():
        inner = prefix if name in ("metrics", "results") else f"{prefix}{name}/"
        flat |= _flat(cell, inner) if isinstance(cell, dict) else {prefix + name: cell}
    return flat
