"""The exceptions that callers can catch. Each message names the cause and, if known, the fix."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any


class RegistryError(Exception):
    """Base class of every error that the registry raises on purpose."""

    #: What kind of error it is, in JSON.
    code = "error"

    def details(self) -> dict[str, object]:
        """Return the fields of the JSON `error` object that HTTP, MCP and commands give."""
        kind = next(each for each in type(self).__mro__ if each.__module__ == __name__)
        candidates = getattr(self, "candidates", ()) or getattr(self, "suggestions", ())
        return {
            "code": self.code,
            "message": str(self),
            "candidates": list(candidates),
            "exception": kind.__name__,
        }


class FormatError(RegistryError):
    """A file is empty, cut off, damaged, past a limit, or not in the expected format."""

    code = "invalid"


class SourceError(RegistryError):
    """A path or URL does not exist, cannot be listed, or holds no run."""

    code = "invalid"


class NoRunError(SourceError):
    """A path can be listed, but holds no run yet."""


class DatabaseError(RegistryError):
    """The database cannot be opened, read or written."""

    code = "unavailable"


class SchemaError(DatabaseError):
    """The database is not a registry, or belongs to an older or a newer release."""


class AccessError(DatabaseError):
    """A server refuses the token, or only the database's owner can do this."""

    code = "forbidden"


class NotFoundError(RegistryError):
    """Nothing matches a reference."""

    code = "not_found"

    def __init__(self, message: str, suggestions: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.suggestions = tuple(suggestions)


class AmbiguousError(RegistryError):
    """Several things match a reference."""

    code = "ambiguous"

    def __init__(self, message: str, candidates: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.candidates = tuple(candidates)


class InvalidInputError(RegistryError):
    """An argument, a filter or a setting is not valid."""

    code = "invalid"


class QueryError(RegistryError):
    """A SQL query is wrong, tried to write, or ran out of time."""

    code = "query"


class ConflictError(RegistryError):
    """A change contradicts what the registry holds now."""

    code = "conflict"


class NotKeptError(ConflictError):
    """A protected alias was not moved, because its target could not be copied into the vault."""


class VaultError(RegistryError):
    """A checkpoint's files cannot be found, copied or verified. No part of a file is left."""

    code = "vault"


class ExportError(RegistryError):
    """An export could not be written. An earlier export at that place is untouched."""

    code = "invalid"


def how_to_install(extra: str) -> str:
    """Say how to add an extra. A bare `pip` would miss the environment of uv or pipx."""
    return (
        f"in the registry's checkout, run `uv tool install '.[{extra}]'`, "
        "or the same with `pipx install --force` or `pip install`."
    )


def import_optional(name: str, extra: str | None = None) -> Any:
    """Import a library that may not be installed, or say how to install it or its `extra`."""
    try:
        return import_module(name)
    except ImportError as error:
        advice = how_to_install(extra) if extra else f"pip install {name}"
        raise RegistryError(f"This needs {name}: {advice}") from error
