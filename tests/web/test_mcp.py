"""`registry mcp`, through the SDK's own client."""

import json

import anyio
import pytest
from mcp import Client, StdioServerParameters

from registry.api.operations import OPERATIONS
from registry.web.mcp_server import MOST_CHARACTERS, create_server
from tests import command
from tests.conftest import EXAMPLES

CALLS = {
    "report": {},
    "runs": {"sort": "score"},
    "show": {"ref": "roller_v2"},
    "checkpoints": {},
    "curve": {"ref": "roller_v2"},
    "compare": {"refs": ["roller_v1", "roller_v2"]},
    "diff": {"ref": "roller_v2"},
    "lineage": {"ref": "roller_v3"},
    "leaderboard": {"benchmark": "arena"},
    "check": {},
    "sql": {"query": "SELECT name FROM runs WHERE name = ?", "parameters": ["roller_v1"]},
    "schema": {"relation": "runs"},
}


def ask(server, *calls):
    """The tools, and for each call whether it failed and its JSON."""

    async def session():
        async with Client(server) as client:
            results = [await client.call_tool(*call) for call in calls]
            return (await client.list_tools()).tools, results

    tools, results = anyio.run(session)
    assert all(len(each.content[0].text) <= MOST_CHARACTERS for each in results)
    return tools, [(each.is_error, json.loads(each.content[0].text)) for each in results]


def test_each_tool_only_reads_and_gives_a_small_answer(anywhere):
    anywhere.ingest(EXAMPLES)
    anywhere.score("roller_v2@best", "arena", 0.5)
    tools, answers = ask(create_server(anywhere), *CALLS.items())
    assert [tool.name for tool in tools] == list(CALLS)
    for tool in tools:
        assert OPERATIONS[tool.name].scope == "read"
        assert tool.input_schema["properties"].keys() == OPERATIONS[tool.name].json_fields().keys()
    assert not any(is_error for is_error, _ in answers)
    found = dict(zip(CALLS, (answer for _, answer in answers), strict=True))
    assert found["sql"]["rows"] == [["roller_v1"]]
    assert found["lineage"]["items"][0]["parent_run"] == "roller_v2"
    assert (len(found["checkpoints"]["items"]), "next_cursor" in found["checkpoints"]) == (10, True)


def test_a_cut_answer_says_so_and_a_mistake_is_an_error(lite):
    lite.ingest(EXAMPLES)
    _, (long, wide, *wrong) = ask(
        create_server(lite),
        ("checkpoints", {"limit": 20}),
        ("sql", {"query": "SELECT * FROM metrics", "limit": 5000}),
        ("show", {"ref": "roler_v2"}),
        ("runs", {"wher": "status = failed"}),
        ("sql", {"query": "DELETE FROM _runs"}),
        ("forget", {"ref": "roller_v2"}),
    )
    assert long[1]["items"][-1].endswith("more left out")
    assert "next_cursor" not in long[1]
    assert wide[1]["rows"][-1].endswith("more left out")
    assert len(wide[1]["rows"][0]) == len(wide[1]["columns"])
    codes = [answer["error"]["code"] for is_error, answer in wrong if is_error]
    assert codes == ["not_found", "invalid", "query", "invalid"]
    assert "roller_v2" in wrong[0][1]["error"]["candidates"]


@pytest.mark.slow
def test_the_command_serves_over_standard_input_and_output(lite):
    lite.ingest(EXAMPLES)
    program, *arguments = command.line(lite.database, "mcp")
    server = StdioServerParameters(command=program, args=arguments)
    _, [(_, answer)] = ask(server, ("runs", {"where": "name = roller_v1"}))
    assert [run["ref"] for run in answer["items"]] == ["roller_v1"]
