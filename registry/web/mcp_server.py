"""Serves the main read-only operations to coding assistants, by the Model Context Protocol.

A tool's arguments and description are those of its operation. An assistant pays for each word
that it reads, so the tools are few, and each answer is cut to size and says where.
"""

import json
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from registry.api import Registry
from registry.api.operations import ARGUMENT_HELP, OPERATIONS
from registry.base.masking import without_url_passwords
from registry.errors import InvalidInputError, RegistryError
from registry.remote import wire
from registry.results import Rows, to_json_types

TOOLS = (
    *("report", "runs", "show", "checkpoints", "curve", "compare"),
    *("diff", "lineage", "leaderboard", "check", "sql", "schema"),
)
MOST_CHARACTERS = 12_000
#: These replace the operations' own defaults, which mean "no limit".
_DEFAULTS = {"limit": 10, "points": 30, "timeout": 30}
#: Fields that are only for drawing.
_DRAWINGS = ("band", "logged", "steady", "sparkline")
_LONGEST_TEXT = 1000


def create_server(registry: Registry) -> Server[Any]:
    """Return the MCP server for a registry."""

    async def list_tools(*_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_describe_tool, TOOLS)))

    async def call_tool(_: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        work = partial(_answer, registry, call.name, call.arguments or {})
        try:
            text, is_error = await anyio.to_thread.run_sync(work), False
        except RegistryError as error:
            details = error.details() | {"message": without_url_passwords(str(error))}
            text, is_error = json.dumps({"error": details}), True
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)

    relations = ", ".join(each.name for each in registry.schema())
    return Server(
        "registry",
        version=version("sql-experiment-registry"),
        instructions="Answers questions about ML training runs, their checkpoints and their "
        "lineage. Start with `report` or `runs`. A field that is left out is unknown or empty. "
        f"`schema` describes each relation that `sql` can read: {relations}.",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def serve(registry: Registry) -> None:
    """Serve a registry over standard input and output, until the client closes them."""
    server = create_server(registry)

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(run)


@cache
def _arguments_model(name: str) -> type[BaseModel]:
    """Return the model of a tool's arguments, which refuses unknown ones."""
    fields: dict[str, Any] = {
        key: (kind, Field(_DEFAULTS.get(key, default), description=ARGUMENT_HELP.get(key)))
        for key, (kind, default) in OPERATIONS[name].json_fields().items()
    }
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


def _describe_tool(name: str) -> types.Tool:
    return types.Tool(
        name=name,
        description=OPERATIONS[name].description,
        input_schema=_arguments_model(name).model_json_schema(),
        annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
    )


def _answer(registry: Registry, name: str, given: dict[str, Any]) -> str:
    """Run a tool, and return its result as JSON of at most `MOST_CHARACTERS`."""
    if name not in TOOLS:
        raise InvalidInputError(f"There is no tool '{name}'. There are: {', '.join(TOOLS)}.")
    try:
        arguments = dict(_arguments_model(name).model_validate(given))
    except ValidationError as error:
        raise InvalidInputError(wire.describe_faults(error.errors())) from None
    positional, keywords = OPERATIONS[name].split(arguments)
    result = getattr(registry, name)(*positional, **keywords)
    plain = to_json_types(wire.as_page(result) if isinstance(result, Rows) else result)
    for most in (1000, 100, 50, 30, 20, 15, 10, 7, 5, 3, 2, 1):
        shortened = _shortened(plain, most)
        if len(plain.get("items", ())) > most:  # the next page would skip what was cut
            shortened.pop("next_cursor", None)
        text = json.dumps(shortened, separators=(",", ":"), ensure_ascii=False)
        if len(text) <= MOST_CHARACTERS:
            return text
    raise InvalidInputError("The answer is too large. Ask for less.")


def _shortened(value: Any, most: int) -> Any:
    """Drop empty fields, round numbers, and cut each list to `most` items and a note."""
    if isinstance(value, dict):
        whole = ("columns",) if "rows" in value else ("next_cursor",)
        return {
            key: item if key in whole else _shortened(item, most)
            for key, item in value.items()
            if key in ("items", "rows") or (key not in _DRAWINGS and item not in (None, [], {}, ""))
        }
    if isinstance(value, list):
        # A row of a table stays whole.
        kept = [_shortened(i, max(most, len(i)) if type(i) is list else most) for i in value[:most]]
        return [*kept, f"... {len(value) - most} more left out"] if value[most:] else kept
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return f"{value[:_LONGEST_TEXT]}... {len(value) - _LONGEST_TEXT} more characters left out"
    return float(f"{value:.7g}") if isinstance(value, float) and abs(value) < 1e6 else value
