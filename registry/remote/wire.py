"""Encodes values as the JSON that client and server exchange, which has NaN and infinities."""

import base64
import dataclasses
import json
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from registry.results import Rows

#: Keys that no setting has, for bytes and for arrays of numbers.
_BYTES, _INTEGERS, _FLOATS = "\0bytes", "\0<i8", "\0<f8"


def as_page(rows: Rows[Any]) -> dict[str, Any]:
    """Return the JSON object in which a list of results is sent."""
    return {"items": list(rows), "next_cursor": rows.next_cursor, "warnings": rows.warnings}


def encode(message: object) -> bytes:
    """Encode a result or a request as JSON."""
    if isinstance(message, Rows):
        message = as_page(message)
    return json.dumps(message, default=_to_json, separators=(",", ":")).encode()


def decode(data: bytes, kind: Any) -> Any:
    """Decode JSON into a value of the type `kind`. Raises `ValueError` if it is not one."""
    try:
        plain = json.loads(data, object_hook=_restore_binary if b"\\u0000" in data else None)
        if getattr(kind, "__origin__", None) is Rows:
            (item,) = kind.__args__
            items = _type_adapter(list[item]).validate_python(plain["items"])  # type: ignore[valid-type]
            return Rows(item, items, plain["next_cursor"], plain["warnings"])
        return _type_adapter(kind).validate_python(plain)
    except (LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"it has the wrong shape: {error!r}") from error


def describe_faults(faults: Sequence[Any]) -> str:
    """Word the first few of pydantic's errors about a call's arguments."""
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in faults[:5])


@cache
def _type_adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@cache
def _dataclass_fields(kind: Any) -> list[str] | None:
    """Return the names of a dataclass's fields, or None for any other type."""
    return [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else None


def _to_json(value: Any) -> Any:
    """Convert a value that `json` cannot encode. Bytes and arrays become tagged base64."""
    if (names := _dataclass_fields(type(value))) is not None:  # type: ignore[arg-type]
        return {name: getattr(value, name) for name in names}
    if isinstance(value, bytes):
        return {_BYTES: base64.b64encode(value).decode()}
    if isinstance(value, datetime):
        return value.isoformat()
    if getattr(value, "ndim", None) == 0:  # one of numpy's numbers
        return value.item()
    if hasattr(value, "dtype"):
        tag = _INTEGERS if value.dtype.kind in "iu" else _FLOATS
        return {tag: base64.b64encode(value.astype(tag[1:]).tobytes()).decode()}
    return list(value) if isinstance(value, range | set | frozenset) else str(value)


def _restore_binary(mapping: dict[str, Any]) -> Any:
    """Turn a tagged base64 object back into bytes or an array, and leave any other as it is."""
    if len(mapping) != 1 or (tag := next(iter(mapping))) not in (_BYTES, _INTEGERS, _FLOATS):
        return mapping
    import numpy as np

    data = base64.b64decode(mapping[tag])
    return data if tag == _BYTES else np.frombuffer(data, tag[1:])
