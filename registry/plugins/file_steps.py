"""Tells whether a number in a model file's name is its step. It may count epochs or saves."""

import math
import re
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from registry.plugins.fields import whole
from registry.plugins.files import Model
from registry.plugins.layout import base_name, folder_of, save_folder
from registry.plugins.saves import has_weights, stated_step, stem

_USUAL = re.compile(r"(?:^|/)(?:checkpoint|ckpt|model|snapshot)[_-]?(\d{1,9})(?:/[^/]+){0,2}$")
_DATE = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d")
_LAST_NUMBER = re.compile(r"(.*?)(?<![\d.])(\d{1,9})(?![\dkm])(\D*)")
#: A number after one of these tells models apart, or scores them.
_OTHER = re.compile(
    r"(?<![a-z])(fold|seed|epochs?|ep|episodes?|v|version|rank|run|trial|split|shard|part|of"
    r"|layer|level|stage|phase|task|client|acc|loss|score|reward|bs|batch|size)[_=-]?$"
)


class _Numbered(NamedTuple):
    number: int
    model: Model
    #: The count of updates in the optimizer that was saved with it, or 0.
    updates: int


def steps_of(models: list[Model], reached: int | None, epochs: int = 0) -> dict[str, int | None]:
    """Return each model file's step by its path.

    `reached` is the highest step in the logs, and `epochs` the highest epoch beside it.
    """
    updates = {save_folder(m.file.path): m.counters["adam"] for m in models if "adam" in m.counters}
    usual: list[_Numbered] = []
    others: dict[object, list[_Numbered]] = defaultdict(list)
    for model in sorted(models, key=lambda model: model.file.path):
        path, folder = model.file.path, save_folder(model.file.path)
        count = model.counters.get("adam") or (folder and updates.get(folder)) or 0
        name = _LAST_NUMBER.fullmatch(base_name(path).lower())
        if (number := save_number(path)) is not None:
            usual.append(_Numbered(number, model, count))
        elif name and has_weights(model) and not _OTHER.search(name[1]):
            key = folder_of(path), name[1], name[3], model.file.layout
            others[key].append(_Numbered(int(name[2]), model, count))
    usual = [each for each in usual if _may_be_step(each)]
    is_by_epoch = are_epochs([each.number for each in usual], reached, epochs)
    steps = {} if is_by_epoch else _usual_steps(usual, reached)
    for series in others.values():
        if _follows_training(sorted(series, key=lambda each: each.number), reached):
            steps |= {each.model.file.path: each.number for each in series if _may_be_step(each)}
    stated = {model.file.path: stated_step(model) for model in models}
    return {path: steps.get(path) if step is None else step for path, step in stated.items()}


def are_epochs(numbers: list[int], reached: int | None, epochs: int) -> bool:
    """Return whether the numbers in checkpoints' names count epochs: the highest is the log's last
    epoch, not its last step."""
    return (
        bool(numbers and epochs) and abs(max(numbers) - epochs) <= 1 < (reached or 0) - epochs - 1
    )


def save_number(path: str) -> int | None:
    """Return the number in a name such as `checkpoint_2`, whatever it counts."""
    named = _USUAL.search(stem(path).lower().rstrip("/"))
    return int(named[1]) if named else None


def _may_be_step(file: _Numbered) -> bool:
    """Return False if the number is a date, or the epoch that the file holds."""
    epoch = whole(file.model.values.get("epoch"))
    is_epoch = epoch is not None and abs(epoch - file.number) <= 1
    return not is_epoch and not _DATE.fullmatch(str(file.number))


def _usual_steps(series: list[_Numbered], reached: int | None) -> dict[str, int]:
    """Return the steps of files named like `checkpoint_500.pt`, by path.

    Where the numbers count something else, the optimizers' counts may be the steps of the log.
    """
    numbers = sorted({each.number for each in series})
    if not numbers:
        return {}
    highest, most_updates = numbers[-1], max(each.updates for each in series)
    is_small = highest < (1000 if len(numbers) > 1 else 3)
    is_in_a_row = is_small and highest - numbers[0] == len(numbers) - 1
    if reached is not None and abs(reached - highest) <= 1:
        are_steps = True
    elif reached is not None and 2 * highest < most_updates <= reached + 1 <= 2 * most_updates:
        return {each.model.file.path: each.updates for each in series if each.updates}
    elif is_in_a_row:
        are_steps = most_updates == highest > 0
    else:
        are_steps = reached is None or highest >= 500 or reached <= 10 * highest
    return {each.model.file.path: each.number for each in series if are_steps}


def _follows_training(series: list[_Numbered], reached: int | None) -> bool:
    """Return whether numbers as in `agent_800.pt` are steps. They may be sizes or players."""
    numbers, updates = [each.number for each in series], [each.updates for each in series]
    if len(numbers) == 1:
        return reached is not None and numbers[0] >= 100 and abs(numbers[0] - reached) <= 1
    if all(updates):
        # The optimizer's own count settles it, unless a warm start has carried that over.
        if any(a >= b for a, b in pairwise(updates)):
            return False
        rates = [count / number for number, count in zip(numbers, updates, strict=True) if number]
        if len(rates) > 1 and max(rates) < 1.5 * min(rates):
            return True
    gaps = [b - a for a, b in pairwise(numbers)]
    if reached is None:
        return len(numbers) > 2 and len(set(gaps)) == 1 and math.gcd(*numbers) >= 10
    is_regular = max(math.gcd(*numbers), math.gcd(*(number + 1 for number in numbers))) >= 5
    return is_regular and reached - 2 * max(gaps) <= numbers[-1] <= reached + max(gaps)
