"""Tells which text files are printed logs of a training, and which of them share a run.

A README, a text with a code fence and files in a `data` folder are never logs. Dated logs such as
`train_20260131.log` that each begin at the start are each a run, with the resumes after them,
unless models or settings lie with them. A `slurm-N.out` or `train.log` above runs that have other
logs may be their console, so it is listed as not read.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import islice, pairwise
from typing import BinaryIO

from registry.base import limits
from registry.curves.metrics import direction_of
from registry.formats.text import read_head, searchable
from registry.plugins import layout, logs
from registry.plugins.folder import Folder
from registry.plugins.saves import natural

_NAME = re.compile(r".*\.(log|txt|out|err|[oe]\d+|log\.\d+)|(\w+[_-])?(log|stdout|stderr|output)")
_NEVER = re.compile(
    r"[._]|readme|changelog|license|requirements|notes|todo|vocab|merges|labels"
    r"|pytest|.*rank_?0*[1-9]"
)
#: What a scheduler or a shell has caught of a program's output.
_CAPTURE = re.compile(r"slurm.*|.*\.(out|err|[oe]\d+)")
_DATE = re.compile(r"\d{4}[\d_.:t -]{4,}\d")
_NUMBERING = re.compile(rf"{_DATE.pattern}|rank_?\d+|(?<=\.log)\.\d+$")
#: A name of only these words says nothing about the training.
_USUAL_WORDS = re.compile(
    r"((train(ing)?|val(id)?|eval|test|logs?|loss|output|std(out|err)|console|run|main|debug"
    r"|info|history|results?|txt)?[_. -]*)*+"
)
_COUNTER = re.compile(
    r"(?:epo?ch|step|iter|itr|batch|episode|round|update)\w{0,6}(?:\(\w+\)| +\|)?\W{0,20}\d"
    r"|train: +\d+[ /]|\d\]\s+(?:loss|train|val)|\bep\W{1,3}\d"
    r"|(?:epoch|step|iter)\w{0,6}[ |\t]{2}.{0,80}(?:loss|acc)|/s, \w+=|s/it, \w+="
)
_METRIC = re.compile(r"(?:loss|acc|accuracy|reward|rew_mean|return)\W{1,30}\d+\.\d")
#: A header with a metric of a split, such as `val_loss`, and two rows of numbers below it.
_METRIC_TABLE = re.compile(
    r"(?:train|val|test)[a-z]{0,7}[ _/](?:loss|acc|auc|f1|r?mse|mae|r2)[^\n]{0,500}\n"
    r"(?:[-=+|: \r]{1,500}\n)?(?:(?>[^\n]{0,500}?\d\.\d)[^\n]{0,500}+\n){2}"
)
_CLOCK = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d:\d\d([.,]\d+)?")
#: A count, and then a name and a fraction without a unit, as in CatBoost's `3: learn: 0.52`.
_COUNTED_VALUE = re.compile(
    r"(?P<before>\D*+)(?P<count>\d{1,9}+)(?![.,]\d)(?: ?/ ?\d++)?"
    r"(?P<name>\D*?[^\W\d] ?[:=\uff1a]) *+(?P<value>-?\d++[.,]\d++)"
    r"(?! ?([mnuµ]?s|sec\w*|[kmg]i?b)\b|\.\d)"
)
#: What `probe_training` finds: a log that begins with a training's first steps, or with later ones.
START, RESUME = "start", "resume"
_DECIMAL = re.compile(r"\d\.\d")
#: A log is looked for in so many bytes from the top, first the few and then the many.
_FEW_BYTES, _MANY_BYTES = limits.MIB // 8, 4 * limits.MIB
_MOST_FILES, _MOST_LOOKS, _MOST_PAIRS = 1_000, 64, 2_000


def may_be_log(name: str) -> bool:
    """Return whether a file is named like a program's output, and not like a document."""
    name = name.lower()
    return bool(_NAME.fullmatch(name)) and not _NEVER.match(name) and not layout.is_config(name)


def is_capture(name: str) -> bool:
    """Return whether a file is named like `slurm-7.out`, which often repeats a run's own log."""
    return bool(_CAPTURE.fullmatch(name.lower()))


def has_usual_name(name: str) -> bool:
    """Return whether a log is named like `train.log`, so that its folder names the run."""
    return bool(_USUAL_WORDS.fullmatch(_NUMBERING.sub("", name.lower())))


def separate_trainings(names: Iterable[str]) -> list[str]:
    """Return a folder's logs that are each a run: those with custom names, if there are several."""
    named = [name for name in names if not has_usual_name(name) and not is_capture(name)]
    return named if len(named) > 1 else []


def training_logs_in(folder: Folder) -> dict[str, str]:
    """Return the training logs directly in a folder, each with whether it starts or resumes."""
    verdicts = ((name, folder.peek(name, probe_training)) for name in possible_logs(folder))
    return {name: verdict for name, verdict in verdicts if verdict}


def dated_trainings(verdicts: dict[str, str]) -> list[list[str]]:
    """Group logs such as `train_20240131.log` by training: a start, and the resumes after it."""
    by_date = defaultdict(list)
    for name in verdicts:
        if has_usual_name(name) and not is_capture(name):
            by_date["".join(_DATE.findall(name.lower()))].append(name)
    trainings: list[list[str]] = []
    for date in sorted(by_date, key=natural):
        if not trainings or any(verdicts[name] == START for name in by_date[date]):
            trainings.append([])
        trainings[-1] += by_date[date]
    return trainings


def possible_logs(folder: Folder) -> list[str]:
    """Return the files in a folder that are named like logs. Of very many, only the usual names."""
    if layout.is_in_data(folder.name):
        return []
    names = list(folder.files)
    if len(names) > _MOST_FILES:
        names = [name for name in names if name.startswith(("train", "log", "loss", "out", "std"))]
    names = list(filter(may_be_log, names))
    if len(names) > _MOST_LOOKS:
        names = list(filter(has_usual_name, names[:_MOST_FILES]))[:_MOST_LOOKS]
    return sorted(names)


def probe_training(stream: BinaryIO) -> str | None:
    """Return `START` or `RESUME` if a text is the log of a new or a resumed training, or None."""
    head = searchable(stream.read(_MANY_BYTES))
    if not _DECIMAL.search(head) or not _COUNTER.search(head.lower()) or "```" in head[:_FEW_BYTES]:
        return None
    size = stream.tell()
    for most in sorted({min(size, _FEW_BYTES), size}):
        if launches := _launches(stream, most):
            return START if logs.starts_afresh(launches[0].steps, launches[0].counts) else RESUME
    return None


def probe_stretches(stream: BinaryIO) -> str | None:
    """Fingerprint a log, to detect copies: a line for each launch, with a hash of each two
    successive points of its main curve.

    A log repeats part of another if its launches begin with digests that the other has. Each line
    ends with the digest of the first point alone, for a copy that has got no further.
    """
    lines = []
    for launch in _launches(stream, min(stream.seek(0, 2), _MANY_BYTES))[:100]:
        curves = [curve for curve in launch.curves if len(curve.steps) > 1] or launch.curves
        curve = min(curves, key=lambda each: (not direction_of(each.name), each.name))
        all_points = zip(map(int, curve.steps), map(float, curve.values), strict=True)
        points = list(islice(all_points, _MOST_PAIRS))
        lines.append(" ".join(_digest([curve.name, p]) for p in (*pairwise(points), points[0])))
    return "\n".join(lines) or None


def stretches(verdict: str | None) -> list[list[str]]:
    """Split the text from `probe_stretches` into a list of hashes for each launch."""
    return [line.split() for line in (verdict or "").splitlines()]


def _launches(stream: BinaryIO, size: int) -> list[logs.LaunchLog]:
    """Read the launches in the first `size` bytes of a printed log."""
    from registry.plugins.printed.reader import read_chunk

    followed = logs.follow(partial(read_chunk, stream, size), None)
    return logs.training_logs(*followed) if followed else []


def _digest(values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:10]


def probe_metric_lines(stream: BinaryIO) -> str | None:
    """Return "yes" if a text has a table of metrics or many lines with one, curves or not."""
    head = searchable(stream.read(limits.MIB)).lower()
    has_metrics = len(_METRIC.findall(head)) >= 10 or _METRIC_TABLE.search(head[:_FEW_BYTES] + "\n")
    stream.seek(0)
    is_log = has_metrics or _has_counted_values(read_head(stream, _FEW_BYTES // 2).lower())
    return "yes" if is_log and "```" not in head else None


def _has_counted_values(text: str) -> bool:
    """Return whether many lines of one form have an evenly rising counter and changing values.

    That is how a training's lines look in any language, and whatever its metrics are called.
    """
    by_form = defaultdict(list)
    for line in _CLOCK.sub("", text).splitlines():
        if len(line) < 500 and (counted := _COUNTED_VALUE.match(line)):
            by_form[counted["before"], counted["name"]].append(counted)
    for lines in by_form.values():
        counts = [int(line["count"]) for line in lines[1:6]]  # the first gap may be shorter
        gaps = {later - earlier for earlier, later in pairwise(counts)}
        is_even = len(counts) == 5 and len(gaps) == 1 and min(gaps) > 0
        if is_even and len({line["value"] for line in lines}) > 3:
            return True
    return False
