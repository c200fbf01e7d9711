"""Reads the files that a caller names: models to identify, configs and benchmark results."""

import io
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from registry.base import caller, limits, locations
from registry.base.masking import masked
from registry.base.opening import open_file, sha256_of
from registry.curves.metrics import metric_key
from registry.errors import FormatError, SourceError
from registry.formats.models import read_model
from registry.formats.tables import read_csv, read_json_lines
from registry.formats.text import decode, excerpt
from registry.ingest.reading.result_files import check_on_disk
from registry.ingest.storing.merge.metadata import flatten
from registry.ingestors import catalog
from registry.plugins import lm_eval
from registry.plugins.configs import parse_json_config, parse_yaml_config
from registry.plugins.fields import real
from registry.query.lookup import Fingerprint
from registry.query.settings import SettingValue
from registry.query.to_result import to_result
from registry.results import File, Score, Verified

#: What stands for a folder that `save_pretrained` or a trainer wrote.
_MODELS_IN_FOLDERS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "adapter_model.safetensors",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.bin",
    ".metadata",
    "checkpoint.pt",
)
_HASH_COLUMNS = ("sha256", "hash", "weights_digest")
_LOWER_IS_BETTER = ("min", "true", "1", "yes")
_HIGHER_IS_BETTER = ("max", "false", "0", "no")


@contextmanager
def _location_of(path: str) -> Iterator[str]:
    """Yield a path's location, and name the file in any error that reading it raises."""
    try:
        absolute = os.path.abspath(os.path.expanduser(path)).replace(os.sep, "/")
        yield path if locations.is_url(path) else locations.stored(absolute)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SourceError(f"Cannot read {masked(path)}: {cause}.") from error
    except FormatError as error:
        raise FormatError(f"{masked(path)}: {error}") from error


def _sha256(location: str) -> str:
    with open_file(location) as stream:
        return sha256_of(stream)


def fingerprint(path: str) -> Fingerprint:
    """Return the hashes and the weight sketch by which a model file or folder is looked up."""
    inside = (os.path.join(path, name) for name in _MODELS_IN_FOLDERS)
    with _location_of(next(filter(os.path.isfile, inside), path)) as location:
        folder = locations.parent(location)
        try:
            with open_file(location) as stream:
                model = read_model(
                    stream,
                    locations.leaf(location),
                    sibling=lambda name: open_file(locations.join(folder, name)),
                )
        except FormatError as error:
            # A plug-in's format can still be known by its bytes.
            return Fingerprint([_sha256(location)], fault=f"{masked(path)}: {error}")
    # An index of shards has the same bytes for every checkpoint of one shape.
    hashes = [part["sha256"] for part in model["parts"].values()] or [model["sha256"]]
    return Fingerprint(
        hashes=list(filter(None, hashes)),
        weights=model["digest"],
        sketch=model["sketch"],
        samples=model["samples"],
        key_matrices=[matrix["digest"] for matrix in model["key_matrices"]],
        elements=sum(math.prod(shape) for _, _, shape in model["tensors"]),
    )


def read_scores(path: str, lower_is_better: bool | None) -> list[Score]:
    """Read benchmark results from a file or a pipe. `lower_is_better` is the default."""
    with _location_of(path) as location:
        data = Path(locations.on_disk(location)).read_bytes()
        scores = _harness_scores(data, location, lower_is_better)
        return scores or parse_scores(data, locations.leaf(location), lower_is_better)


def _harness_scores(data: bytes, location: str, default: bool | None) -> list[Score]:
    """Return the results in a file of lm-evaluation-harness, and none for any other file.

    Its model is looked for from the file's folder, and then from the working folder.
    """
    verdict = lm_eval.probe_results(io.BytesIO(data))
    if verdict is None:
        return []
    if not verdict.startswith("{"):
        raise FormatError(verdict)
    results, name = lm_eval.Results.from_json(verdict), locations.leaf(location)
    near = [locations.stored(locations.resolved(at)) for at in (locations.on_disk(location), name)]
    for file in near:
        check_on_disk(results, file)
    return [
        Score(
            benchmark=each.benchmark,
            value=each.value,
            standard_error=each.standard_error,
            lower_is_better=default if each.direction is None else each.direction == "min",
            model=results.named_model(near, caller.host_name()),
            origin=name,
        )
        for each in results.measurements
    ]


def parse_scores(data: bytes, name: str, lower_is_better: bool | None = None) -> list[Score]:
    """Parse benchmark results from CSV or JSON Lines. `name` is the file's."""
    # The line end tells the readers that the last row is not one that is still being written.
    text = decode(data).rstrip() + "\n"
    is_json = name.lower().endswith(("json", ".jsonl")) or text.lstrip().startswith(("{", "["))
    rows, damage = read_json_lines(text.encode()) if is_json else (read_csv(text.encode()), [])
    if damage or not rows:
        raise FormatError(damage[0] if damage else "it has no rows")
    return [_parse_score_row(row, name, at, lower_is_better) for at, row in enumerate(rows, 1)]


def _parse_score_row(row: dict[str, Any], name: str, number: int, default: bool | None) -> Score:
    """Turn a row of the results file `name` into a `Score`. Raises `FormatError` with its number.

    `default` says whether lower is better, if the row does not.
    """
    cells = {metric_key(key).strip("_"): cell for key, cell in row.items() if cell is not None}
    ref = cells.get("ref")
    digest = next((cells[key] for key in _HASH_COLUMNS if key in cells), None)
    lacking = [key for key in ("benchmark", "value") if key not in cells]
    if lacking or (ref is None and digest is None):
        raise FormatError(
            f"row {number} has no {[*lacking, 'ref or sha256'][0]}. Each needs a benchmark, "
            "a value, and a ref or a sha256."
        )
    if (value := real(cells["value"])) is None:
        raise FormatError(f"row {number}: {excerpt(str(cells['value']))} is not a number")
    if not isinstance(digest, str | None) or not isinstance(cells["benchmark"], str):
        raise FormatError(f"row {number}: its benchmark or hash reads as a number. Add a letter.")
    way = cells.get("direction", cells.get("lower_is_better"))
    if way is not None and str(way).lower() not in _LOWER_IS_BETTER + _HIGHER_IS_BETTER:
        raise FormatError(f"row {number}: a direction is max or min, not {excerpt(str(way))}")
    return Score(
        benchmark=cells["benchmark"],
        value=value,
        ref=None if ref is None else str(ref),
        hash=digest,
        lower_is_better=default if way is None else str(way).lower() in _LOWER_IS_BETTER,
        origin=f"{name}, row {number}",
        standard_error=real(cells.get("standard_error")),
    )


def verify(files: Iterable[File]) -> list[Verified]:
    """Check each file on this machine against its recorded hash, or else its size."""
    return [to_result(Verified, file, state=_file_state(file)) for file in files]


def _file_state(file: File) -> Any:
    """Return a file's `Verified.state`, such as ok, changed or missing."""
    if not file.on_disk:
        return "gone"
    try:
        if file.sha256 is not None:
            return "ok" if _sha256(file.location) == file.sha256 else "changed"
        with open_file(file.location) as stream:
            return "unhashed" if file.size in (None, stream.seek(0, os.SEEK_END)) else "changed"
    except (FileNotFoundError, NotADirectoryError):
        return "missing"
    except (OSError, FormatError):
        return "unreadable"


def config_settings(path: str) -> dict[str | None, dict[str, SettingValue]]:
    """Return a config file's settings: by behavior if it names some, else under None."""
    with _location_of(path) as location, open_file(location) as stream:
        parse = parse_json_config if location.lower().endswith(".json") else parse_yaml_config
        document = masked(parse(stream.read(limits.YAML_BYTES + 1)))

    def flatten_layers(layers: list[dict[str, Any]]) -> dict[str, SettingValue]:
        return {
            key: SettingValue(*cells) for each in layers for key, cells in flatten(each).items()
        }

    for reader in catalog.readers().values():
        split = getattr(reader.ingestor, "split_config", None)
        if split is not None and (behaviors := split(document)):
            return {name: flatten_layers(layers) for name, layers in behaviors.items()}
    return {None: flatten_layers([document])}
