"""Reads lists of numbers that a loop saved whole: in JSON, a pickle, or a numpy file."""

import io
import tokenize
from typing import Any

from registry.base import limits
from registry.errors import FormatError
from registry.formats.documents import read_json
from registry.formats.models.plain import Simplifier, numpy_values
from registry.formats.models.unpickle import Decoder, Instance, fields, work_budget
from registry.formats.tables import read_array
from registry.formats.text import check_size, check_values

#: Keys under which a history may be nested, each with what it puts before the names.
_SECTIONS = {"history": "", "metrics": ""} | {
    split: f"{split}/" for split in ("train", "val", "valid", "validation", "eval", "test")
}


def read_history(data: bytes) -> dict[str, list[Any]]:
    """Return the lists in a dict, or the columns of a list of dicts. Nothing in a pickle is run.

    A file that is one list of numbers gives it under the name "". Cells are numbers, text or None.
    """
    check_size(data, limits.RESULTS_BYTES)
    if data.startswith(b"\x93NUMPY"):
        root = _numpy_file(data)
    else:
        root = _unpickle(data) if data.startswith(b"\x80") else read_json(data)
    found, count, simplifier = {}, 0, Simplifier(room=64 * limits.TEXT_VALUES)
    for name, cells in _lists(root).items():
        check_values(count := count + len(cells))
        plain = [simplifier.value(c) if isinstance(c, Instance) else c for c in cells]
        if all(cell is None or isinstance(cell, int | float | str) for cell in plain):
            found[name] = plain
    return found


def _unpickle(data: bytes) -> Any:
    """Decode a pickle as plain data, without importing or calling anything."""
    return Decoder({}, lambda _: None, work_budget()).load(data)[0]


def _numpy_file(data: bytes) -> Any:
    """Return the array of numbers in a numpy file, or the one object that is pickled in it."""
    stream = io.BytesIO(data)
    try:
        values, _ = read_array(stream, limits.TEXT_VALUES)
    except (ValueError, TypeError, LookupError, SyntaxError, tokenize.TokenError) as error:
        raise FormatError(f"the numpy file is cut off or damaged: {str(error)[:100]}") from None
    if values is None and (rest := stream.read()).startswith(b"\x80"):
        match getattr(_unpickle(rest), "state", None):
            case (*_, [only]):
                return only
    return values


def _lists(root: Any) -> dict[str, list[Any]]:
    """Find the named lists at the top of a document, and in sections such as `train`."""
    if isinstance(root, list):
        if not all(isinstance(row, dict) for row in root):
            return {"": root}
        check_values(sum(map(len, root)))
        names = dict.fromkeys(name for row in root for name in row if isinstance(name, str))
        check_values(len(names) * len(root))
        return {name: [row.get(name) for row in root] for name in names}
    top, found = fields(root) or {}, {}
    for rows in map(top.get, ("history", "epochs", "metrics")):
        if isinstance(rows, list) and rows and isinstance(rows[0], dict):
            return _lists(rows)
    sections = [(prefix, fields(top.get(key)) or {}) for key, prefix in _SECTIONS.items()]
    if isinstance(root, Instance) and root.entries is None:
        # An object's arrays are its state. Keras's `History` keeps its curves apart.
        top, sections = {}, sections[:1]
    room = limits.TEXT_VALUES
    for prefix, section in [("", top), *sections]:
        for name, cells in section.items():
            if isinstance(cells, Instance):
                cells = cells.items or _vector(cells, room)
                room -= len(cells)
            if isinstance(name, str) and isinstance(cells, list | tuple) and cells:
                found[prefix + name] = cells if isinstance(cells, list) else list(cells)
                check_values(limits.TEXT_VALUES - (room := room - len(cells)))
    return found


def _vector(node: Instance, most: int) -> list[Any]:
    """Return the values of a pickled numpy array that has one dimension."""
    name = node.kind.rpartition(".")[2]
    match name, node.args, node.state:
        case ("_reconstruct", _, (_, (_,), *_)) | ("_frombuffer", (_, _, (_,), *_), _):
            return numpy_values(name, node, most)
    return []
