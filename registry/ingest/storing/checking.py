"""Validates a push beyond the types of its values. Each fault is a `ValueError`."""

import re
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from registry.base import locations
from registry.ingest.messages import Batch, Closing, Reading
from registry.plugins.support import is_safe

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
#: A record that is tied to a run can lie beside that run's folder.
_PATH = re.compile(r"(\.\./)*(?!/)(?!(.*/)?\.\.(/|\Z))[^\0]+", re.DOTALL)
_SHA256 = re.compile(r"[0-9a-f]{64}")


def check(arguments: Iterable[Any]) -> None:
    """Raise ValueError if any argument of a pushed call is out of range or malformed."""
    for each in arguments:
        if isinstance(each, Batch):
            _check_scan(each)
            distinct = {reading.found.location for reading in each.readings}
            _require(len(distinct) == len(each.readings), "a run is in it twice")
            for reading in (*each.readings, *each.places.values()):
                if isinstance(reading, Reading):
                    _check_reading(reading)
        elif isinstance(each, Closing):
            _check_scan(each)
            _check_locations([*each.roots, *each.whole_roots, *each.symlinks, *each.result_files])
            for results in each.result_files.values():
                cells = [n for m in results.measurements for n in (m.value, m.standard_error or 0)]
                is_dated = 0 <= (results.evaluated_at or 0) < 1e11
                _require(is_dated and np.isfinite(cells).all(), "a result is out of range")
            _check_ids([*each.rederive, *each.mistaken, *each.gone_quiet])
            _check_ids([run.run_id or 0 for run in each.vanished])
        elif isinstance(each, list):
            _check_ids([item for item in each if isinstance(item, int)])
        elif isinstance(each, float):
            _require(0 <= each < 1e9, "a duration is out of range")


def _require(holds: object, fault: str) -> None:
    """Raise ValueError with the message `fault` unless `holds` is true."""
    if not holds:
        raise ValueError(f"{fault}.")


def _check_scan(message: Batch | Closing) -> None:
    """Check a scan's time and machine. A run that was seen in the future could never go missing."""
    _require(0 < message.scanned_at <= time.time() + 60, "its scan has no plausible time")
    host = message.host
    _require(0 < len(host) <= 255 and host.isprintable(), "its machine has no printable name")


def _check_ids(ids: list[int]) -> None:
    """Raise ValueError if an id is negative or too large for the database."""
    _require(all(0 <= each < 2**63 for each in ids), "an id is out of range")


def _check_locations(given: Iterable[str]) -> None:
    """Raise ValueError unless each location is an absolute path or a URL, without `..`."""
    for each in given:
        is_whole = _ABSOLUTE.match(each) or locations.is_url(each)
        is_plain = "\0" not in each and ".." not in each.split("/")
        _require(is_whole and is_plain, f"{each[:200]!r} is no absolute path or URL")


def _check_reading(reading: Reading) -> None:
    """Check the paths, hashes and curves of one pushed run."""
    found = reading.found
    _check_locations([found.location, found.folder, found.found_at, *found.places])
    _check_ids([*found.overlaps, reading.only_for or 0])
    _require(all(map(_SHA256.fullmatch, reading.small_files)), "a file's hash is no SHA-256")
    for matrix in (each for weights in reading.weights.values() for each in weights.key_matrices):
        kinds = {"digest": str, "name": str, "trained": bool | None}
        _require(
            all(isinstance(matrix.get(k), kind) for k, kind in kinds.items()), "a matrix is garbled"
        )
    for behavior in reading.run.behaviors:
        for file in (file for checkpoint in behavior.checkpoints for file in checkpoint.files):
            _require(_PATH.fullmatch(file.path), f"{file.path[:200]!r} is no path inside a run")
            _require(_SHA256.fullmatch(file.sha256 or "0" * 64), "a file's hash is no SHA-256")
            _require((file.size or 0) >= 0, "a file has a negative size")
        for each in (each for checkpoint in behavior.checkpoints for each in checkpoint.support):
            is_plain = _PATH.fullmatch(each.path) and is_safe(each.name) and each.size >= 0
            _require(is_plain and _SHA256.fullmatch(each.sha256), "a support file is garbled")
        for curve in (curve for launch in behavior.launches for curve in launch.curves):
            times = curve.steps if curve.times is None else curve.times
            columns = curve.steps, curve.values, times
            is_listed = all(isinstance(column, list | np.ndarray) for column in columns)
            is_even = is_listed and len(set(map(len, columns))) == 1 and curve.start >= 0
            _require(is_even, f"the curve {curve.name[:200]!r} is not three lists of one length")
