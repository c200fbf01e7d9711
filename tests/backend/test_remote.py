"""A registry at a URL is the same registry."""

import http.client
import http.server
import inspect
import os
import threading
from datetime import datetime

import duckdb
import httpx
import pytest

from registry import (
    AccessError,
    DatabaseError,
    InvalidInputError,
    Registry,
    RegistryError,
    SchemaError,
    remote,
)
from registry.api.operations import OPERATIONS
from registry.base import limits
from tests import command, servers
from tests.conftest import EXAMPLES, lacks

FILE = EXAMPLES / "roller_v1/Roller.onnx"
OWNERS = {
    "schema_version": (),
    "upgrade": (),
    "copy_to": ("x.db",),
    "adopt_vault": (),
    "grants": ("role",),
    "create_token": ("x",),
    "revoke_token": ("x",),
    "tokens": (),
    "authenticate": ("x",),
}
QUESTIONS = [
    "runs(sort='score', columns='learning_rate', limit=2)",
    "runs(where='lerning_rate < 1')",
    "runs(limit=0)",
    "setting_keys()",
    "show('roller_v2')",
    "show('roler_v2')",
    "show('training')",
    "show(FILE)",
    "show(os.path.relpath(FILE.parent) + '@best')",
    "resolve('production')",
    "checkpoints('roller_v1', sort='-win', columns=['win'], limit=2)",
    "manifests('phase-2/training')",
    "optimizer_groups('phase-2/training')",
    "curve('roller_v3', ancestors=True)",
    "sparklines([1, 4, 2**70])",
    "lineage('roller_v3', changes=True, benchmark='win')",
    "lineage('roller_v3', direction='sideways')",
    "diff('roller_v1', 4)",
    "which(FILE)",
    "which(EXAMPLES / 'roller_v1/configuration.yaml')",
    "find_hash('xyz')",
    "similar('roller_v2@best')",
    "compare('roller_v1', 'roller_v2')",
    "effects(where='framework = ml-agents')",
    "tried(EXAMPLES / 'roller_v1/configuration.yaml')",
    "check(severity='warning', where='name ~ roller')",
    "reclaimable(kept=True)",
    "verify('roller_v1')",
    "changes(3, limit=5)",
    "last_change()",
    "suggested_parents('roller_v1')",
    "tags()",
    "notes('roller_v1')",
    "aliases(history=True)",
    "alias_history()",
    "protections()",
    "benchmarks()",
    "evaluations('roller_v1', history=True)",
    "leaderboard('win')",
    "leaderboard('wim')",
    "package('production')",
    "kept()",
    "sql('SELECT 1e999, 9007199254740993, * FROM runs', limit=3)",
    "sql('DROP VIEW runs')",
    "sql('SELECT \"nam\" FROM runs')",
    "report().summary",
    "schema()",
    "cookbook()",
]


def outcome(registry, question):
    try:
        found = eval(f"registry.{question}")
    except RegistryError as error:
        said = None if "sideways" in question else str(error)
        return type(error), said, vars(error)
    return type(found), found, getattr(found, "next_cursor", None)


def test_every_question_has_the_same_answer(owner, client):
    owner.ingest(EXAMPLES)
    owner.tag("roller_v1", "täg")
    owner.note("roller_v1@best", "fine")
    owner.protect("production")
    owner.alias("production", "roller_v1@best")
    for value in (1, 2):
        owner.score("roller_v1@best", "win", value)
    for question in QUESTIONS:
        assert outcome(client, question) == outcome(owner, question), question
    assert isinstance(client.runs()[0].started_at, datetime)
    asked = {question.partition("(")[0] for question in QUESTIONS}
    assert {n for n, each in OPERATIONS.items() if each.scope == "read" and n[0] != "_"} <= asked


def test_only_the_owners_methods_are_refused(client):
    for name, arguments in OWNERS.items():
        with pytest.raises(AccessError, match="Only the database's owner"):
            getattr(client, name)(*arguments)
    methods = {name for name, _ in inspect.getmembers(Registry, inspect.isfunction)}
    with_files = {"ingest", "which", "tried", "verify", "export", "fetch", "score_from", "close"}
    with_files |= {"export_report", "explain", "plot", "follow"}
    assert {m for m in methods if m[0] != "_"} - OPERATIONS.keys() == OWNERS.keys() | with_files


@pytest.mark.parametrize("to", ["duckdb", "parquet"])
def test_an_export_is_the_same(owner, client, tmp_path, to):
    owner.ingest(EXAMPLES)
    found = []
    for name, registry in (("near", owner), ("far", client)):
        counts = registry.export(tmp_path / name, to=to, family="roller_v2")
        with duckdb.connect() as duck:
            if to == "duckdb":
                duck.execute(f"ATTACH '{tmp_path / name}' AS x (TYPE duckdb)")
            source = "x.{}" if to == "duckdb" else f"'{tmp_path / name}/{{}}/*.parquet'"
            tables = [duck.sql(f"FROM {source.format(each)} ORDER BY ALL") for each in counts]
            found.append((counts, [(table.types, table.fetchall()) for table in tables]))
    assert found[0] == found[1]
    assert found[0][0]["metrics"] > 0


def test_tokens(owner, client, server, results):
    owner.ingest(results)
    with Registry(server.url) as stranger, pytest.raises(AccessError, match="REGISTRY_TOKEN"):
        stranger.runs()
    with Registry(server.url, token=owner.create_token("viewer")) as viewer:
        assert viewer.runs() == owner.runs()
        for write in (lambda: viewer.ingest(results), lambda: viewer.keep("roller_v1")):
            with pytest.raises(AccessError, match="can only read"):
                write()
    with pytest.raises(InvalidInputError, match="goes in REGISTRY_TOKEN"):
        Registry("https://me:sesame@127.0.0.1")


def test_a_read_is_tried_again_and_a_write_is_not(owner, client, relay):
    owner.ingest(EXAMPLES)
    losses = iter([True])
    relay.cuts = lambda way, data: way == "down" and next(losses, False)
    with Registry(relay.url, token=owner.create_token("far", "write")) as far:
        assert len(far.runs()) == 7
        losses = iter([True])
        with pytest.raises(DatabaseError, match="may or may not"):
            far.note("roller_v1", "once")
        assert [note.text for note in far.notes()] == ["once"]


def test_a_server_that_is_not_there():
    with pytest.raises(DatabaseError, match=r"Cannot reach .*refused"):
        Registry(f"http://127.0.0.1:{command.free_port()}").tag("a", "b")


def test_another_release_is_told_which_side_to_upgrade(client, results, monkeypatch):
    client.ingest(results)
    monkeypatch.setattr("registry.remote.client.CALLS_VERSION", remote.CALLS_VERSION + 1)
    assert len(client.runs()) == 7
    for path, body in (("call/runs", b'{"colour": "red"}'), ("call/paint", b"{}")):
        with pytest.raises(SchemaError, match="Upgrade the server"):
            client._server.call(path, body, None, writes=False)
    for version, older in (
        (remote.PUSH_VERSION - 1, "client"),
        (remote.PUSH_VERSION + 1, "server"),
    ):
        with pytest.raises(RegistryError, match=f"Upgrade the {older}"):
            client._server.call(f"push/{version}/known", b"", None, writes=False)


@pytest.mark.parametrize(
    ("path", "limit"),
    [
        ("notes", limits.REQUEST_BYTES),
        ("call/note", limits.CALL_BYTES),
        ("push/1/store", limits.PUSH_BYTES),
    ],
)
def test_a_large_body_is_refused_before_it_is_sent(server, client, path, limit):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    connection.request("POST", f"/api/v1/{path}", headers={"Content-Length": str(limit + 1)})
    answer = connection.getresponse()
    assert (answer.status, f"{limit:,} bytes" in answer.read().decode()) == (413, True)
    connection.close()


def test_any_tool_can_call_an_operation(owner, client, server):
    owner.ingest(EXAMPLES)
    headers = {"Authorization": f"Bearer {owner.create_token('job', 'write')}"}
    with httpx.Client(base_url=f"{server.url}/api/v1", headers=headers) as api:
        score = {"ref": "roller_v2@best", "benchmark": "win", "value": 0.5}
        assert api.post("call/score", json=score).json()["actor"] == "job"
        assert api.post("call/score", json=score | {"lower_is_beter": True}).status_code == 400
        board = api.post("call/leaderboard", json={"benchmark": "win"}).json()
        assert [(row["ref"], row["value"]) for row in board["items"]] == [("roller_v2@494", 0.5)]
        package = api.post("call/keep", json={"ref": "roller_v2@best:win"}).json()
        place = f"files/{package['run_id']}/{package['checkpoint_id']}/Roller-494.onnx"
        whole = (EXAMPLES / "roller_v2/Roller/Roller-494.onnx").read_bytes()
        assert api.get(place, headers={"Range": "bytes=10-"}).content == whole[10:]
        assert api.put("aliases/best", json={"ref": "roller_v2@best"}).json()["actor"] == "job"


def test_behind_tls_under_a_sub_path(owner, client, server, results, tmp_path, monkeypatch):
    if not servers.nginx():
        lacks("nginx is not installed")
    token = owner.create_token("far", "write")
    with servers.tls_proxy(server.url, tmp_path / "proxy") as (url, certificate):
        with Registry(url, token=token) as far, pytest.raises(DatabaseError, match="SSL_CERT_FILE"):
            far.runs()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with Registry(f"{url}/", token=token) as far:
            assert len(far.ingest(results, keep="best").kept) == 6
            whole = (results / "roller_v2/Roller/Roller-494.pt").read_bytes()
            os.rename(results, tmp_path / "elsewhere")
            far.fetch("roller_v2@best", tmp_path / "out")
            assert (tmp_path / "out/Roller-494.pt").read_bytes() == whole
        with Registry(url + "x", token=token) as astray, pytest.raises(DatabaseError, match="404"):
            astray.runs()


class Busy(http.server.BaseHTTPRequestHandler):
    """A proxy that notes each login, and asks to be left alone for an hour."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.logins.append(self.headers["Proxy-Authorization"])
        self.send_response(503)
        self.send_header("Retry-After", "3600")
        self.send_header("Content-Length", "0")
        self.end_headers()


def test_a_proxy_gets_its_login_and_is_not_waited_for(monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Busy) as proxy:
        proxy.logins, address = [], f"127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", f"ada:p%40ss@{address}")
        with pytest.raises(DatabaseError, match="tried again after 3600 seconds"):
            Registry(f"http://{address}").runs()
        proxy.shutdown()
    assert set(proxy.logins) == {"Basic YWRhOnBAc3M="}
    monkeypatch.setenv("http_proxy", f"gopher://ada:secret@{address}")
    with pytest.raises(InvalidInputError, match="http_proxy must have the form"):
        Registry(f"http://{address}")
