"""Tells by their content which files hold curves, and reads those that a loop saves whole.

A file is opened if its name has a word such as `log` or `history`. One of any name is opened if it
is among a few files in a run, beside a config, or in a folder named like `results`. It needs a loss
or a score among its columns, and a column such as `action` or `label` marks it as data.

A history is a dict of equally long lists or a list of dicts, in JSON, a pickle or a `.npy` file.
Two or more equally long `.npy` files that are named for metrics count too. Lists without a step
count from 1, and score a checkpoint only if the files show from where its epochs count.
"""

import io
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, BinaryIO

import xxhash

from registry.base import limits
from registry.curves.metrics import direction_of, metric_key
from registry.errors import FormatError
from registry.formats.text import read_head, searchable, with_line_feeds
from registry.plugins import layout
from registry.plugins.cache import TABLE_ENDINGS
from registry.plugins.fields import real, whole
from registry.plugins.files import RunFiles
from registry.plugins.launches import make_points
from registry.plugins.logs import LaunchLog, split_log

#: What `probe_curves` finds: rows that are appended, named lists, or one list without a name.
TABLE, HISTORY, SERIES = "table", "history", "series"
_REWARDS = "rewards"
ENDINGS = (*TABLE_ENDINGS, ".json", ".txt", ".log", ".dat", ".pkl", ".pickle", ".npy")
#: Among up to this many files, one of any name is worth a look. Among more, only a likely name is.
FEW_FILES, _MOST_FILES = 32, 500
_LIKELY_WORDS = (
    *("metric", "hist", "progress", "scalar", "loss", "curve", "stats", "result", "summary"),
    *("reward", "return", "log", "acc"),
)
_LIKELY_NAME = re.compile(
    r"metric|hist(ory|[_.])|progress|scalar|loss|curve|stats|results?[_.]|summary|reward|return"
    r"|(?<![a-z])(log(s|ging|ger)?|acc(s|urac[a-z]+)?|train(ing)?_?log)(?![a-z])"
)
_MENTIONS_METRIC = re.compile(
    r"loss|acc|rew|ret|score|err|auc|f1|iou|dice|mse|mae|psnr|bleu|ppl|spearman|pearson|ndcg|mrr"
)
#: Words that show a row to be a sample, a prediction or a whole experiment.
_NOT_TRAINING = re.compile(
    r"(.*_)?(actions?|obs|observations?|states|labels?|preds?|predictions?|true|prompt|question"
    r"|thresholds?|fpr|(per|by)_(class|sample|fold|seed)(_.*)?)|(sample|image|user)_id"
)
_EXPERIMENT = re.compile(r"folds?|seeds?|trial|(run|model|exp|experiment)(_name|_id)?|method|name")
_GENERAL_WORD = re.compile(
    r"train(ing|er)?|val(id(ation)?)?|eval|test|log(s|ging|ger)?|hist(ory)?|metrics?|progress"
    r"|scalars|curves?|stats|results?|scores?|list|all|per|epochs?|steps?|iters?|batch|avg|mean"
)


def worth_a_look(names: Collection[str], *, any_name: bool) -> list[str]:
    """Pick the names of a folder's files that may hold training curves, and not a dataset."""
    if not any_name and not layout.mentions(names, _LIKELY_WORDS):
        return []
    fitting = [name for name in names if name.endswith(ENDINGS) and not name.startswith(".")]
    if not any_name or len(fitting) > FEW_FILES:
        fitting = [name for name in fitting if _LIKELY_NAME.search(name.lower())]
    elif fitting:
        fitting = [name for name in fitting if not layout.is_config(name)]
    if len(fitting) > _MOST_FILES:
        return []
    arrays = [name for name in fitting if name.endswith(".npy")]
    if arrays and any(name.startswith(("actions.", "obs.", "observations.")) for name in names):
        return sorted(set(fitting).difference(arrays))  # recorded episodes have rewards too
    return sorted(fitting)


def probe_curves(stream: BinaryIO) -> str | None:
    """Check whether a file holds curves. Returns their kind, followed by a hash of their names or a
    lone list's length, or None."""
    start, size = stream.read(4096), stream.seek(0, io.SEEK_END)
    is_binary = start.startswith((b"\x80", b"\x93NUMPY"))
    head = with_line_feeds(read_head(io.BytesIO(start), 4096)).lstrip()
    is_json = head.startswith(("{", "["))
    is_whole = is_binary or (is_json and not re.match(r"\{.*\}\s*\{", head))
    if is_whole and size <= limits.RESULTS_BYTES:
        stream.seek(0)
        data = stream.read(size)
        may_be_series = size <= limits.MIB and (is_binary or re.match(r"\[\s*-?\d", head))
        is_worth = may_be_series or _MENTIONS_METRIC.search(searchable(data).lower())
        if is_worth and (history := parse_history(data)):
            curves = history["curves"]
            if "" in curves:
                return f"{SERIES} {len(history['steps'])}"
            is_sure = history["axis"] or re.search("loss|train", " ".join(curves).lower())
            return f"{HISTORY if is_sure else _REWARDS} {_digest(curves)}"
    if is_binary or not (is_json or _MENTIONS_METRIC.search(head.lower())):
        return None
    stream.seek(0)
    return _probe_table(stream)


def of_training(verdicts: dict[str, str]) -> dict[str, str]:
    """Keep the files that hold a training's curves, given `probe_curves`' result for each.

    Rewards without steps may be the episodes of one evaluation, unless the name says otherwise.
    """
    series = _series_together(verdicts)
    return {
        path: verdict
        for path, verdict in verdicts.items()
        if verdict.startswith((TABLE, HISTORY))
        or path in series
        or (verdict.startswith(_REWARDS) and re.search("hist|train", layout.base_name(path)))
    }


def _probe_table(stream: BinaryIO) -> str | None:
    """Return `TABLE` and a hash of its columns if a file is a table of metrics by rising step."""
    from registry.plugins.table_reader import TableReader

    text = with_line_feeds(read_head(stream, limits.MIB // 16))
    if text.count("\n") < 3:
        stream.seek(0)
        text = with_line_feeds(read_head(stream, limits.MIB))
    data = (text.rpartition("\n")[0] if stream.read(1) else text).encode("utf-8", "replace")
    reader = TableReader(io.BytesIO(data), len(data), None)
    try:
        chunk = reader.read(None) if reader.may_be_log() else None
    except FormatError:  # if it is surely a log, reading it will report the fault
        return TABLE if reader.names_steps() and "loss" in text.partition("\n")[0] else None
    if chunk is None or not _are_of_training(chunk.bookmark["keys"], chunk.curves):
        return None
    if chunk.bookmark["piece"]["progress"]["damaged"] > chunk.bookmark["rows"]:
        return None
    measured = (points for name, points in chunk.curves.items() if _is_metric(name))
    strict = any(map(_EXPERIMENT.fullmatch, {*chunk.bookmark["keys"].values()} - {"fold"}))
    if any(_rises(points.steps.tolist(), strictly=strict) for points in measured):
        return f"{TABLE} {_digest(chunk.curves)}"
    return None


def _digest(names: Iterable[str]) -> str:
    """Return a short hash of these names, whatever their order."""
    return xxhash.xxh32_hexdigest(ascii(sorted(names)).encode())


def _is_metric(name: str) -> bool:
    """Return whether a name is that of a loss or a score, also in the plural."""
    singular = re.sub(r"(?<=acc)s|(?<=accurac)ies", lambda end: "y" if end[0] != "s" else "", name)
    return direction_of(singular) is not None and metric_key(name) not in ("precision", "recall")


def _are_of_training(columns: Iterable[str], curves: Iterable[str]) -> bool:
    """Return whether a table has a metric, and no column that is typical of a dataset."""
    curves = list(curves)
    if any(re.search(r"(train|val)\w*.loss", name.lower()) for name in curves):
        return True
    is_data = any(_NOT_TRAINING.fullmatch(metric_key(n)) for n in columns if "/" not in n)
    return not is_data and any(map(_is_metric, curves))


def _rises(steps: list[int], *, strictly: bool = False) -> bool:
    """Return whether steps mostly rise. `strictly` asks for five in a row at equal distances."""
    gaps = [later - earlier for earlier, later in pairwise(steps)]
    if strictly:
        return any(gap > 0 and gaps[at : at + 4] == [gap] * 4 for at, gap in enumerate(gaps))
    return sum(gap > 0 for gap in gaps) > 4 * sum(gap < 0 for gap in gaps)


def parse_history(data: bytes) -> dict[str, Any] | None:
    """Return the equally long lists of numbers in a file, with their steps and the name of those.

    Without a list of steps, entries count from 1. Returns None if the file is no history.
    """
    from registry.formats.histories import read_history
    from registry.plugins.table_reader import counters_among

    try:
        lists = read_history(data)
    except FormatError:
        return None
    lengths = Counter(len(cells) for name, cells in lists.items() if not name or _is_metric(name))
    length = min(lengths, key=lambda each: (-lengths[each], each), default=0)
    lists = {name: cells for name, cells in lists.items() if len(cells) == length}
    numbers = {name: list(map(real, cells)) for name, cells in lists.items()}
    curves = {name: cells for name, cells in numbers.items() if cells.count(None) < length}
    if length < 2 or not ("" in curves or _are_of_training(lists, curves)):
        return None
    labels = (cells for name, cells in lists.items() if _EXPERIMENT.fullmatch(metric_key(name)))
    if any(len(set(cells)) > 1 for cells in labels):
        return None
    counters = counters_among({name: metric_key(name) for name in lists})
    for axis in counters:
        steps = [step for step in map(whole, lists[axis]) if step is not None]
        if len(steps) == length and _rises(steps):
            curves.pop(axis, None)
            return {"axis": axis, "steps": steps, "curves": curves}
    # Scores without a loss may be those of folds or classes, and words those of samples.
    has_loss = any(re.search(r"^$|loss|reward|return|train", name.lower()) for name in curves)
    if counters or not has_loss or any(str in map(type, cells) for cells in lists.values()):
        return None
    return {"axis": "", "steps": list(range(1, length + 1)), "curves": curves}


def split_name(path: str) -> tuple[str, str]:
    """Split a file's name into what it holds and the run it is of: `val_loss` and `lenet`."""
    words = re.split(r"[\s_-]+", layout.base_name(path).rpartition(".")[0])
    own = [w for w in words if _GENERAL_WORD.fullmatch(w.lower()) or _is_metric(w)]
    return "_".join(own), "_".join(word for word in words if word not in own)


def _series_together(verdicts: dict[str, str]) -> list[str]:
    """Pick the files that each hold one metric's list, beside another of the same length."""
    stems = {path: layout.base_name(path).rpartition(".")[0] for path in verdicts}
    named = {
        path: (layout.folder_of(path), verdict)
        for path, verdict in verdicts.items()
        if verdict.startswith(SERIES) and _is_metric(stems[path])
        if not _NOT_TRAINING.fullmatch(metric_key(stems[path]))
    }
    counts = Counter(named.values())
    of_training = {
        kind for path, kind in named.items() if re.search("loss|reward|train", stems[path].lower())
    }
    return [path for path, kind in named.items() if counts[kind] > 1 and kind in of_training]


@dataclass
class HistoryLog:
    """The curves of a file that is written whole. It stands in for a `TableLog`."""

    path: str
    #: The name of the list of steps, or "" if entries were counted.
    axis: str
    steps: list[int]
    curves: dict[str, list[float | None]]

    @property
    def counts_epochs(self) -> bool:
        return "epoch" in self.axis.lower()

    def launch_logs(self) -> list[LaunchLog]:
        """Return each launch's part of the history."""
        points = {}
        for name, cells in self.curves.items():
            rows = [row for row, cell in enumerate(cells) if cell is not None]
            values = [cell for cell in cells if cell is not None]
            points[name] = make_points([self.steps[row] for row in rows], values, order=rows)
        found = split_log(points)
        for number, log in enumerate(found):
            log.key = f"{self.path} {log.key} {number}"
        return found

    def store_as(self, destination: object) -> bool:
        """Return True: a history is always read whole, so it never needs reading again."""
        return True


def read_histories(files: RunFiles, verdicts: dict[str, str]) -> list[HistoryLog]:
    """Read the training histories among these files, given `probe_curves`' result for each."""
    verdicts = of_training(verdicts)
    series = [path for path, verdict in verdicts.items() if verdict.startswith(SERIES)]
    is_one_run = len({split_name(path)[1] for path in series}) == 1
    found = []
    for path in (path for path, verdict in verdicts.items() if not verdict.startswith(TABLE)):
        if history := files.read(path, parse_history):
            stem = layout.base_name(path).rpartition(".")[0]
            own = split_name(path)[0] if is_one_run and files.is_loose else stem
            curves = {name or own: cells for name, cells in history["curves"].items()}
            found.append(HistoryLog(path, history["axis"], history["steps"], curves))
    return found
