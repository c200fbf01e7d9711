"""Finds the counters, the metrics and the time in one printed line.

Lines that differ only in their digits have them at the same places, so each such template is
worked out once.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from registry.base.masking import masked
from registry.curves.metrics import direction_of, is_evaluation, metric_key

_TIME = re.compile(r"(?<!\d)\d{4}[-/]\d\d[-/]\d\d[ T_]\d\d:\d\d:\d\d([.,]\d{1,6})?")
#: What has digits and is no value: colour codes, dates, clocks, paths and rates.
_CLUTTER = re.compile(
    r"\x1b?\[[\d;]*[mK](?<![^\x1b]\[m)(?<![^\x1b]\[K)|\x1b\[\d*[A-Z]|\x08+"
    r"|\d\d/\d\d(/\d+)? \d\d:\d\d:\d\d|(?<![\w.])\d+(:\d\d){1,2}([.,]\d+)?(?![\w.])"
    r"|(?<![\w-])[\w-]+\.(py|cpp|cc|log|txt|json|ya?ml|pth?|ckpt)\b(:\d+|\[line: ?\d+\])?"
    r"|(?<![\w\]])/[\w.-]+/\S+"
    r"|(?<![\w.])[\d.]+ ?[mnuµ]?s/(it|step|epoch|batch|sample)|(?<![\w.])[\d.]+ ?(it|batch)/s"
)
#: The bars of tqdm and of Keras, with the count that each has reached.
_BAR = re.compile(
    r"(?:\d+%)?\|[^|a-zA-Z]*\| *"
    r"(?P<count>(?P<done>\d+)/(?P<total>\d+)) \[(?:[^\]]*\](?P<glued>.*\d))?"
    r"|(?P<keras>\d+/\d+) +(?:\[[=>.]+\]|━+)"
)
_NUMBER = re.compile(
    r"(?:(?<![\w.@])(?<!\w-)(?<![Tt]op )|(?<=poch)|(?<=[Ss]tep)|(?<=[Ii]ter))"
    r"[-+]?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?(?![\d.])"
    r"|(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?(?!\.?\d)|(?ai:nan|inf)(?![a-zA-Z]))"
)
_WORD = r"[^\W\d][\w@/.-]*(?: ?\([\w%]{1,5}\))?"
_WRAPPER = r"(?:tensor|array|np\.float\d\d)\("
#: The words just before a number.
_LABEL = re.compile(
    rf"(?<![\w@/.-])(?P<name>{_WORD}(?: (?:{_WORD}|(?<=op )\d))*)['\"]? *+"
    r"(?P<sign>[:=])?\s*+['\"#]?"
    rf"(?P<list>\[)? *+(?:{_WRAPPER}\[?)? *+$"
)
_UNIT = re.compile(r"^([mnu]?s|secs?|seconds|min|[KMG]i?B|\w+/(s|sec)) ")
_PROSE = re.compile(r"\b(from|to|with|at|in|for|of|after|than|took|are|has|and|the|by)\b")
_NO_METRIC = re.compile(
    r"(?<![a-z])(time|eta|elapsed|duration|remaining|v_num|rank|gpu|pid|line)(?![a-z])"
)
#: A line that only mentions an epoch or a step.
_MENTION = re.compile(r"(?i)load|sav(e|ing)|best|resum|restor|checkpoint|stop|warm|improv|reduc")
#: A line that opens so looks back. One such as `New best! Epoch 3 ...` is of the current epoch.
_RECALLED = re.compile(r"(?i)(?<!new )\bbest\b[^|\]!*]*$")
_OUT_OF = re.compile(r"[KkM]? *(/|of|out of) *")
_NEXT_IN_LIST = re.compile(rf"\)?,? *(?:{_WRAPPER})?")
_PERCENT_OF_COUNT = re.compile(r" */ *\d+ *\( *(\d+(?:\.\d+)?)%")
#: The rest of `809/1000`. With fewer digits it could be the second of two percentages.
_OUT_OF_EXAMPLES = re.compile(r" */ *[1-9]\d{2,}(?![\d.,])")
_ACCURACY = re.compile(r"(?i)(?<![a-z])acc(uracy)?$")
#: Counts without names at the start of a line: `[3, 200]`, `[3/9][200/391]` and `[200]`.
_BARE_COUNTS = re.compile(
    r" *\[(?:(?P<epoch>\d+)(?:, +|/(?P<epochs>\d+)\] ?\[ *))?(?P<step>\d+)(?:/(?P<steps>\d+))?\]\s"
)
_DECIMAL = re.compile(r"\d\.\d")
_WHOLE = re.compile(r"[\d,]+")
OPENING = re.compile(r"(Namespace|Config|Arguments|Args)\((\w+=|$)")
#: A layer in a model's printout, an exception, or a value under conditions such as `@[IoU=0.5]`.
_NO_DATA = re.compile(r"^\s*\(\w+\): |\b[A-Z]\w+\([^)]*=|\w(Error|Exception): |@\[")
#: The summary of COCO's evaluator, and the line above it that says what was evaluated.
_COCO = re.compile(
    r"\((?P<name>A[PR])\) @\[ IoU=(?:\S+:\S+|0\.(?P<iou>\d+)) *\| area= *(?P<area>\w+) "
    r"\| maxDets= *(?P<detections>\d+) \] = (?P<value>\d\.\d+)"
)
_COCO_HEADING = re.compile(r"(?:IoU metric: |Evaluate annotation type \*)(\w+)")
#: A line of a box that has one value in each line, or the title of a section such as `train/`.
_BOX_LINE = re.compile(r" ?\| +(?P<name>[a-zA-Z][\w/ .-]{0,80}?) ++\| +(?P<value>\S*) *\| *")
_AVERAGE = re.compile(rf"%? ?\( *({_NUMBER.pattern})%?\)")
_FOLD = re.compile(r"(?i)(?<![\w/\\-])fold[ _:=#\[]{0,3}(\d{1,3})(?![\d.]\d)( ?(/|of) ?\d+)?")
_COLUMN = re.compile(r"[^\W\d][\w@/.%()-]*")
#: The label of the row that sums up a table with a row for each class.
_ALL_CLASSES = re.compile(r"(?i)all|total|overall|mean|avg|average|train|val|valid|test")
_SPLIT = re.compile(
    r"(?i)(?<![a-z])(train(?:ing)?|val(?:id(?:ation|ating)?)?|eval(?:uat(?:ion|ing))?|test(?:ing)?"
    r"|dev)(?![a-z])"
)
#: A line that says that an evaluation begins. It is a heading at any length.
_ANNOUNCEMENT = re.compile(
    r"(?i)\b(evaluating|validating|testing|(run|start|begin|perform|do|initial)\w* (\w+ )?"
    r"(eval(uation)?|validation))\b"
)
#: In `Evaluation before training`, the last word only tells when.
_WHEN = re.compile(r"(?i)\b(before|prior to|after|without) ((any|the) )?training\b")
#: One word, or a split and one word, or the learning rate.
_SHORT_NAME = re.compile(rf"{_SPLIT.pattern} \S+|\S*|learning rate")
_REST_OF_NAME = re.compile(r"_[a-z]+(?= \|)")
#: These hold for a whole line, wherever they stand in it.
_SPLIT_TAG = re.compile(
    r"(?:\[(?=[A-Z]+\])|(?:split|phase|mode)\W{1,4})(?i:(train|val|valid|eval|test|dev))\b"
)
_SPLIT_AFTER = re.compile(rf" ?%? ?\({_SPLIT.pattern.removeprefix('(?i)')}\)", re.IGNORECASE)
#: Words that may stand before a counter's name.
_LEAD = (
    r"((train(ing)?|val(id(ation)?)?|eval|test|start(ing)?|begin|end_of|finished|current|running"
    r"|learning|info)_)*"
)
_EPOCH = re.compile(
    rf"{_LEAD}(?P<word>epoch|epch|ep|episode|round|generation)(_(no|num|idx|train|val|test))?"
)
#: The most telling first. The last counts the batches of one pass.
_STEPS = [
    re.compile(_LEAD + words)
    for words in (
        r"(global_?steps?|num_updates|total_(time)?steps|(num_)?timesteps)",
        r"(steps?|iter(ation)?s?|itr?|timestep|update)(_train)?",
        r"(mini_?)?batch(_idx)?",
    )
]
_BATCH, _SCALES = len(_STEPS) - 1, {"K": 1000, "k": 1000, "M": 1_000_000}
_LONGEST_NAME = 4


@dataclass(slots=True)
class Counter:
    """Where a line has a count such as `3/20`."""

    at: slice
    #: The lower, the likelier it counts the steps of the whole training.
    rank: int = 0
    scale: int = 1
    total: slice | None = None


@dataclass(slots=True)
class Template:
    """Where a kind of line has its values. Most kinds have none."""

    metrics: dict[str, slice] = field(default_factory=dict)
    epoch: Counter | None = None
    step: Counter | None = None
    time: slice | None = None
    #: What the line calls its epoch, such as `episode`.
    epoch_name: str = "epoch"
    #: The split that the line names, for its own metrics or for those of the next lines.
    split: str | None = None
    #: It is a heading, whose split holds for the next lines.
    is_heading: bool = False
    #: It has a counter or a known measure, and so is more than a remark with a number.
    shows_progress: bool = False
    #: Its values are provisional, as a progress bar's are: the next line may replace them.
    is_running: bool = False
    #: The count of a tqdm bar in it, even of one that another line is glued to.
    bar: Counter | None = None
    #: Its only counter is an epoch such as `0.25`, which is among its metrics.
    has_fraction: bool = False
    #: The number of the cross-validation fold that it names.
    fold: slice | None = None
    #: It is part of a box: the name that it has, and where the value is.
    cell: "Value | None" = None
    #: It lists a program's arguments, so the program has just been started.
    opens_launch: bool = False
    #: It is a table's header, with these columns.
    columns: list[str] | None = None


class Value(NamedTuple):
    """A number in a line, with the words before it."""

    name: str
    at: slice


def template_of(line: str, columns: list[str] | None = None) -> Template:
    """Find where a printed line has its epoch, step, time and metrics. `columns` are those of the
    last table header above it."""
    if known := _fixed_template(line):
        return known
    found = Template()
    if time := _TIME.search(line):
        found.time, line = slice(*time.span()), _blanked(line, *time.span())
    if fold := _FOLD.search(line):
        found.fold, line = slice(*fold.span(1)), _blanked(line, *fold.span())
    line = _CLUTTER.sub(lambda clutter: " " * len(clutter[0]), _without_bar(line, found))
    cells = line[: found.bar.at.start] if found.bar and found.is_running else line
    found.columns = None if _NUMBER.search(cells) else _table_header(cells)
    values = _table_row(found, cells, columns) if columns else None
    if values is None:
        values = _labelled_numbers(found, line)
    _add_metrics(found, line, [value for value in values if _is_metric(value, line)])
    _mark_best_so_far(found, line)
    found.is_heading = bool(found.epoch or found.step) or len(line.split()) < 10
    found.is_heading |= is_evaluation(found.split or "") and bool(_ANNOUNCEMENT.search(line))
    if not found.metrics and (found.is_running or _MENTION.search(line)):
        found.step = None
        found.epoch = found.epoch if found.is_running else None
    is_test_batch = found.step and found.step.rank >= _BATCH and is_evaluation(found.split or "")
    if re.search(r"(?i)epoch\((val|test)\)", line):  # the count after it is of a finished pass
        found.step = None
    elif is_test_batch or "Averaged stats" in line:
        return _averages_only(found, line)
    found.has_fraction = "epoch" in found.metrics and len(found.metrics) > 1 and not found.step
    has_counter = found.epoch or found.step or found.has_fraction
    found.shows_progress = bool(has_counter or any(map(direction_of, found.metrics)))
    return found


def _mark_best_so_far(found: Template, line: str) -> None:
    """Treat a line such as `Best so far: epoch 3, acc 0.9` as `best_` metrics with no epoch."""
    counts = [counter.at.start for counter in (found.epoch, found.step) if counter]
    first = min([*counts, *(at.start for at in found.metrics.values())], default=0)
    if counts and _RECALLED.search(line, 0, first):
        found.epoch = found.step = None
        found.metrics = {
            name if re.search("(?i)best|test", name) else f"best_{name}": at
            for name, at in found.metrics.items()
        }


def _fixed_template(line: str) -> Template | None:
    """Parse a line of a well-known form, such as COCO's results or a row of a boxed table. Returns
    None for any other."""
    if OPENING.search(line):
        return Template(opens_launch=True)
    if coco := _COCO.search(line):
        name = coco["name"] + (coco["iou"] or "")
        if coco["area"] != "all":
            name += f"_{coco['area']}"
        elif name == "AR":
            name += coco["detections"]
        return Template(metrics={name: slice(*coco.span("value"))}, shows_progress=True)
    if heading := _COCO_HEADING.search(line):
        return Template(split=f"val_{heading[1]}", is_heading=True)
    box = _BOX_LINE.fullmatch(line)
    if box and (_NUMBER.match(box["value"]) or not _table_header(line)):
        return Template(cell=Value(box["name"], slice(*box.span("value"))))
    return Template() if _NO_DATA.search(line) else None


def _averages_only(found: Template, line: str) -> Template:
    """Keep only the running averages of a line such as `Test: [3/9] Loss: 0.5 (0.61)`.

    The value before the brackets is that of one batch. The last average is that of the whole pass.
    """
    averages = {
        name: slice(*average.span(1))
        for name, at in found.metrics.items()
        if (average := _AVERAGE.match(line, at.stop))
    }
    return Template(
        metrics=averages,
        time=found.time,
        split=found.split,
        is_heading=True,
        is_running=bool(averages),
        shows_progress=bool(averages),
    )


def template_by(pattern: re.Pattern[str], line: str) -> Template:
    """Find a line's epoch, step and metrics by the named groups of a user's regex."""
    found = Template(opens_launch=bool(OPENING.search(line)))
    if match := pattern.search(line):
        numbers = (
            name for name, text in match.groupdict().items() if _NUMBER.fullmatch(text or "")
        )
        found.metrics = {name: slice(*match.span(name)) for name in numbers}
        epoch, step = (found.metrics.pop(name, None) for name in ("epoch", "step"))
        found.epoch, found.step = (
            Counter(at) if at and line[at].isdigit() else None for at in (epoch, step)
        )
        found.time = slice(*time.span()) if (time := _TIME.search(line)) else None
        found.shows_progress = True
    return found


def _blanked(line: str, begin: int, end: int) -> str:
    return line[:begin] + " " * (end - begin) + line[end:]


def _without_bar(line: str, found: Template) -> str:
    """Blank a line's progress bar except for its count, and record that count in `found`."""
    if (bar := _BAR.search(line)) is None:
        return line
    if bar["count"]:
        found.bar = Counter(slice(*bar.span("done")), total=slice(*bar.span("total")))
    if bar["glued"]:
        return _blanked(line, 0, bar.start("glued"))
    found.is_running = True
    begin, end = bar.span("count" if bar["count"] else "keras")
    return _blanked(_blanked(line, bar.start(), begin), end, end + 2 if bar["count"] else bar.end())


def _cells(line: str) -> list[re.Match[str]]:
    """Split a table's line at bars, tabs or wide gaps, or else at spaces."""
    cells = list(re.finditer(r"[^\s|│]+(?: [^\s|│]+)*", line))
    return cells if len(cells) > 1 else list(re.finditer(r"[^\s|│]+", line))


def _table_header(line: str) -> list[str] | None:
    """Return the names in a line that heads a table of metrics."""
    names = [cell[0].replace(" ", "_") for cell in _cells(line.rstrip(": "))]
    are_names = all(_COLUMN.fullmatch(name) and name.count("_") < 4 for name in names)
    is_header = len(set(names)) == len(names) > 1 and are_names and any(map(direction_of, names))
    if not is_header or _PROSE.search(line):
        return None
    # Brackets may span several columns, as in `Box(P  R  mAP)`.
    return [masked(re.sub(r"^([^(]*)\)$|^.*\(([^)]*)$", r"\1\2", name)) for name in names]


def _table_row(found: Template, line: str, columns: list[str]) -> list[Value] | None:
    """Return the values in a row of a printed table, and record its epoch and step in `found`. None
    if it is no such row.

    The row of a single class has no values.
    """
    cells = list(re.finditer(r"[^\s|│]+", line))
    numbers = [_NUMBER.match(line, cell.start()) for cell in cells]
    if len(cells) != len(columns) or 2 * sum(map(bool, numbers)) <= len(cells):
        return None
    values = []
    for name, number in zip(columns, numbers, strict=True):
        if number and (counter := _add_counter(found, name, number)):
            total = re.compile(r"/(\d+)").match(line, number.end())
            counter.total = slice(*total.span(1)) if total else None
        elif number:
            values.append(Value(name, slice(*number.span())))
    is_whole = numbers[0] or found.epoch or found.step or _ALL_CLASSES.fullmatch(cells[0][0])
    return values if is_whole else []


def _labelled_numbers(found: Template, line: str) -> list[Value]:
    """Return a line's named numbers, such as `loss: 0.5`, and set the epoch and step in `found`."""
    values, unsure = list[Value](), list[Value]()
    end, counter, listed = _add_bare_counts(found, line), None, list[Value]()
    for number in _NUMBER.finditer(line, end):
        before, end, at = line[end : number.start()], number.end(), slice(*number.span())
        is_whole = bool(_WHOLE.fullmatch(number[0]))
        if counter and _OUT_OF.fullmatch(before):
            counter.total, counter = at if is_whole else None, None
            continue
        if listed and _NEXT_IN_LIST.fullmatch(before):
            listed.append(Value(listed[0].name.removesuffix("0") + str(len(listed)), at))
            values.append(listed[-1])
            continue
        label, listed = _LABEL.search(before[-80:]), []
        name = _UNIT.sub("", label["name"].rpartition(". ")[2]) if label else ""
        counter = _add_counter(found, name, number)
        if counter or line[end : end + 1] in _SCALES:  # `6K` is too coarse for a value
            continue
        if line[end:].lstrip().startswith("/") and is_whole:
            if not name or _SPLIT.fullmatch(name) or found.is_running:
                counter = _set_step(found, Counter(at, _BATCH + 1))
            elif percent := _PERCENT_OF_COUNT.match(line, end):
                values.append(Value(name, slice(*percent.span(1))))
            elif _ACCURACY.search(name) and (examples := _OUT_OF_EXAMPLES.match(line, end)):
                values.append(Value(name, slice(at.start, examples.end())))
        elif label and label["list"] and line[end : end + 1] in (",", ")", " "):
            listed = [Value(f"{name}_0", at)]
            values += listed
        elif label and (label["sign"] or direction_of(name)):
            values.append(Value(name, at))
        elif values and _SPLIT_AFTER.match(line, end):  # as in `0.9 (train) 0.8 (val)`
            values.append(Value(values[-1].name, at))
        elif label and _SHORT_NAME.fullmatch(name) and not is_whole:
            unsure.append(Value(name, at))
    # Beside a counter, `kl 0.3` is a metric too.
    return (
        sorted(values + unsure, key=lambda v: v.at.start) if found.epoch or found.step else values
    )


def _add_bare_counts(found: Template, line: str) -> int:
    """Record in `found` the bracketed epoch and step that open a line, and return their end."""
    if (bare := _BARE_COUNTS.match(line)) is None:
        return 0
    at = {name: slice(*bare.span(name)) for name, text in bare.groupdict().items() if text}
    found.step = Counter(at["step"], _BATCH, total=at.get("steps"))
    if "epoch" in at:
        found.epoch = Counter(at["epoch"], total=at.get("epochs"))
    return bare.end()


def _add_counter(found: Template, name: str, number: re.Match[str]) -> Counter | None:
    """Record a number in `found` as the line's epoch or step, if its name says that it is one."""
    key, at = metric_key(name).strip("_"), slice(*number.span())
    scale = _SCALES.get(number.string[number.end() : number.end() + 1], 1)
    # Among fractions, the Hugging Face Trainer prints a whole epoch as `'1'`.
    is_fraction = key == "epoch" and number.string[number.end() :].startswith("'}")
    if is_fraction or (not _WHOLE.fullmatch(number[0]) and scale == 1):
        return None
    if key == "train" and re.match(r"(/\d+ \(.*?\))? \[", number.string[number.end() :]):
        key = "epoch"  # as in `Train: 3 [600/1251]`
    if epoch := _EPOCH.fullmatch(key):
        if found.epoch or (epoch["word"] == "ep" and re.search("(?i)epo?ch", number.string)):
            return None
        found.epoch = Counter(at, scale=scale)
        found.epoch_name = "epoch" if epoch["word"] in ("ep", "epch") else epoch["word"]
        return found.epoch
    rank = next((rank for rank, words in enumerate(_STEPS) if words.fullmatch(key)), None)
    return None if rank is None else _set_step(found, Counter(at, rank, scale))


def _set_step(found: Template, counter: Counter) -> Counter:
    """Make a counter the line's step, unless the line has a counter with a better name for that."""
    if found.step is None or counter.rank < found.step.rank:
        found.step = counter
    return counter


def _is_metric(value: Value, line: str) -> bool:
    """Return whether a named number is a metric, and not prose, a time, a secret or ambiguous."""
    name = value.name
    is_prose = name.count(" ") >= _LONGEST_NAME or _PROSE.search(name)
    # In a line without a decimal point, `0,512` may have a decimal comma.
    has_comma = re.match(r"[-+]?\d+,\d", line[value.at.start :]) and not _DECIMAL.search(line)
    is_secret = masked(1, name) != 1 or masked(name) != name
    is_pair = re.match(r" ?/ ?[\d-]", line[value.at.stop :])  # which half is of which split?
    is_unclear = is_pair or has_comma or _SPLIT.fullmatch(name) or len(_SPLIT.findall(name)) > 1
    return not (is_prose or is_secret or is_unclear or _NO_METRIC.search(name.lower()))


def _add_metrics(found: Template, line: str, values: list[Value]) -> None:
    """Record a line's metrics in `found`, each prefixed with the data split named before it."""
    starts = [max(line.rfind(value.name.split()[0], 0, value.at.start), 0) for value in values]
    tag = _SPLIT_TAG.search(line)
    split = found.split = tag[1] if tag else _last_split(line[: min(starts, default=None)])
    named, end = None, min(starts, default=0)
    for (name, at), start in zip(values, starts, strict=True):
        split, end = _last_split(line[end:start]) or split, at.stop
        if after := _SPLIT_AFTER.match(line, end):
            split = after[1]
        if own := _SPLIT.search(name):
            named, split = own[1], own[1] if " " in name else None  # `Val Loss: 1, Acc: 2`
        name = with_split(name.removesuffix(" is").replace(" ", "_"), split)
        # The second `acc` in `train_loss=1 acc=2 val_loss=3 acc=4` is of the nearest split.
        found.metrics.setdefault(with_split(name, named) if name in found.metrics else name, at)


def _last_split(text: str) -> str | None:
    """Return the last data split that a text names, such as `val` or `train_inner`, or None."""
    named = list(_SPLIT.finditer(text := _WHEN.sub("", text)))
    rest = named and named[-1][1] == "train" and _REST_OF_NAME.match(text, named[-1].end())
    return named[-1][1] + (rest[0] if rest else "") if named else None


def with_split(name: str, split: str | None) -> str:
    """Prefix a metric's name with its split, as in `val_loss`, unless it has one or belongs to
    none, as `lr` does."""
    is_shared = not direction_of(name) and not is_evaluation(split or "")
    return name if split is None or is_shared or _SPLIT.search(name) else f"{split}_{name}"
