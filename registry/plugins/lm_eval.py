"""Reads the results of lm-evaluation-harness. Such a file names its model, and can lie anywhere.

A file is opened if it is named as the harness names it, has `result` or `eval` in its name, or is
in a folder such as `evals`. Its model is the adapter in `peft=`, else the folder or GGUF file in
`pretrained=`. A chat template is not part of a benchmark's name.
"""

import json
import math
import re
from dataclasses import asdict, dataclass
from typing import Any, BinaryIO, NamedTuple

from registry.base import limits
from registry.base.masking import masked
from registry.curves.metrics import Direction, direction_of
from registry.errors import FormatError
from registry.formats.documents import read_json
from registry.formats.text import searchable
from registry.plugins.configs import is_hub_name
from registry.plugins.fields import flag, mapping, moment, real, sequence, whole, words
from registry.results import NamedModel

_USUAL_NAME = re.compile(r"result|eval|\d{4}-\d\d-\d\dt\d\d-\d\d")
#: What the harness itself calls a file.
OWN_NAME = re.compile(r"results_\d{4}-\d\d-\d\dT[\d.-]+\.json")
_USUAL_FOLDER = re.compile(r"eval|harness|bench|scores")
_CROWD = 200
_HEAD_BYTES = 8192
_SIGN = re.compile(r'_stderr,[^"]+"\s*:|,none"\s*:|"model_args"\s*:')
#: The arguments that can name the model. An adapter or a delta goes before its base.
_MODEL_KEYS = ("peft", "lora_local_path", "delta", "pretrained", "model", "path")
_NOT_IN_NAMES = re.compile(r"""[\s=<>!~(),'"@]+""")


class Measurement(NamedTuple):
    benchmark: str
    value: float
    standard_error: float | None
    direction: Direction | None


@dataclass(slots=True, kw_only=True)
class Results:
    """What one file states."""

    #: A path from an unknown working folder, or a hub name. None if the file names no model.
    model: str | None
    #: The path cannot be a run's under another name of its tree: it is a hub's, or is on disk.
    is_exact: bool
    evaluated_at: float | None
    #: Of a whole model that has no adapter.
    parameters: int | None
    measurements: list[Measurement]
    #: The benchmarks whose value is NaN or infinite.
    left_out: list[str]
    #: When the evaluation ended, and so the file was written.
    ended_at: float | None = None
    #: The weights at the model's path were seen to have changed since.
    is_overwritten: bool = False

    def named_model(self, near: list[str], host: str) -> NamedModel:
        """Describe the evaluated model, to be looked up relative to the paths in `near`."""
        return NamedModel(
            path=self.model or "",
            near=tuple(near) if self.model else (),
            host=host,
            is_exact=self.is_exact,
            evaluated_at=self.evaluated_at,
            parameters=self.parameters,
            is_overwritten=self.is_overwritten,
        )

    def as_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Results":
        stated = json.loads(text)
        stated["measurements"] = [Measurement(*each) for each in stated["measurements"]]
        return cls(**stated)


def may_hold_results(location: str, files_beside: int) -> bool:
    """Return whether a file's name or folder suggests that it holds lm-eval results."""
    *folders, name = location.lower().rsplit("/", 3)[1:]
    if not name.endswith(".json"):
        return False
    is_in_usual_folder = files_beside < _CROWD and any(map(_USUAL_FOLDER.search, folders))
    return is_in_usual_folder or bool(_USUAL_NAME.search(name))


def probe_results(stream: BinaryIO) -> str | None:
    """Return a file's `Results` as JSON, or why they cannot be read. None for any other file."""
    data = stream.read(_HEAD_BYTES)
    head = searchable(data)
    if '"results"' not in head and not _SIGN.search(head):
        return None
    try:
        data += stream.read(limits.RESULTS_BYTES)
        if stream.read(1):
            raise FormatError(f"larger than the limit of {limits.RESULTS_BYTES // limits.MIB} MiB")
        results = parse_results(read_json(data))
    except FormatError as error:
        return f"its results were not read: {error}" if _SIGN.search(head) else None
    return results.as_json() if results else None


def are_results(document: object) -> bool:
    """Return whether a JSON document is from lm-evaluation-harness."""
    fields = mapping(document)
    return isinstance(fields.get("results"), dict) and "model_args" in mapping(fields.get("config"))


def parse_results(document: Any) -> Results | None:
    """Return what a JSON document states, or None if it is not from lm-evaluation-harness."""
    if not are_results(document):
        return None
    config = document["config"]
    arguments = _arguments(config["model_args"])
    key = next((key for key in _MODEL_KEYS if words(arguments.get(key))), "")
    model = words(arguments.get(key))
    is_from_hub = bool(config.get("peft_sha" if key == "peft" else "model_sha"))
    is_from_hub |= model is not None and "/" in model and is_hub_name(model)
    if key == "pretrained":
        inside = (words(arguments.get(name)) for name in ("subfolder", "gguf_file"))
        model = "/".join(filter(None, [model, *inside]))
    stated = [each for task in document["results"] for each in _measurements(document, task)]
    stated.sort(key=lambda each: each.benchmark)
    measurements = [each for each in stated if math.isfinite(each.value)]
    if not measurements:
        raise FormatError("it has no result that is a finite number")
    began, took = moment(document.get("date")), real(document.get("total_evaluation_time_seconds"))
    return Results(
        model=masked(model),
        is_exact=is_from_hub,
        evaluated_at=began,
        ended_at=began + took if began and took and math.isfinite(took) else None,
        parameters=whole(config.get("model_num_parameters")) if key == "pretrained" else None,
        measurements=measurements,
        left_out=[each.benchmark for each in stated if not math.isfinite(each.value)],
    )


def _arguments(stated: object) -> dict[str, Any]:
    """Return the model's arguments, which older versions give as `a=1,b=2`."""
    if not isinstance(stated, str):
        return mapping(stated)
    pairs = (each.partition("=") for each in stated.split(","))
    return {key.strip(): value.strip() for key, _, value in pairs if value.strip() != "None"}


def _measurements(document: dict[str, Any], task: str) -> list[Measurement]:
    """Return the results of one task or group.

    A name is `task/metric`, and then whatever keeps two such results from being compared: a
    filter, a number of examples in the prompt, and a limit on the questions.
    """
    cells, found = mapping(document["results"][task]), []
    # Since 0.4, a key is `metric,filter`, and keys without a comma only describe the task.
    has_filters = "alias" in cells or any("," in key for key in cells)
    conditions = _conditions(document, task)
    for key, cell in cells.items():
        metric, comma, filter_name = key.partition(",")
        value = real(cell)
        if value is None or metric.endswith("_stderr") or (has_filters and not comma):
            continue
        error = real(cells.get(f"{metric}_stderr{comma}{filter_name}"))
        parts = [task, metric, "" if filter_name == "none" else filter_name, *conditions]
        is_higher = flag(mapping(mapping(document.get("higher_is_better")).get(task)).get(metric))
        found.append(
            Measurement(
                "/".join(_NOT_IN_NAMES.sub("_", part) for part in parts if part)[:200],
                value,
                error if error is not None and 0 <= error < math.inf else None,
                direction_of(metric) if is_higher is None else "max" if is_higher else "min",
            )
        )
    return found


def _conditions(document: dict[str, Any], task: str) -> list[str]:
    """Return the labels for how a task or group was evaluated, such as `5-shot` and `limit-100`."""
    tasks, groups = [task], mapping(document.get("group_subtasks"))
    for group in tasks:
        members = sequence(groups.get(group))
        tasks += [name for name in members if isinstance(name, str) and name not in tasks]
    config, stated = document["config"], mapping(document.get("n-shot"))
    # Some versions give every group 0 examples.
    counted = [name for name in tasks[1:] if not groups.get(name)]
    shots = {whole(stated.get(name, config.get("num_fewshot"))) or 0 for name in counted or [task]}
    conditions = [] if shots == {0} else ["-".join([*map(str, sorted(shots)), "shot"])]
    sizes = [mapping(mapping(document.get("n-samples")).get(name)) for name in counted or [task]]
    is_whole = all(each and each.get("effective") == each.get("original") for each in sizes)
    if (limit := real(config.get("limit"))) and not is_whole:
        conditions.append(f"limit-{limit:g}")
    elif not is_whole and all(sizes):
        conditions.append("subset")
    return conditions
