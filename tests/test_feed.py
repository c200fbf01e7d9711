"""The change feed as a tool follows it: its entries, the waiting poll, the command and the bot."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from registry import InvalidInputError
from registry.web import feed
from tests import command
from tests.conftest import ROOT
from tests.ingest.moments import table_run
from tests.ingestors.folders import write

CRASH = """Epoch 1 val_loss: 0.9
Epoch 2 val_loss: 0.8
Epoch 3 val_loss: 0.7
Traceback (most recent call last):
  File "train.py", line 9, in <module>
MemoryError: no room
"""


def news(registry, after):
    return [each for each in registry.changes(after) if each.change in ("best", "status")]


def test_a_new_best_and_a_failure_have_entries_of_their_own(anywhere, tmp_path):
    root = tmp_path / "results"
    table_run(root / "a", 0, epochs=2)
    anywhere.ingest(root)
    assert [(each.change, each.ref, each.score) for each in news(anywhere, 0)] == [
        ("best", "a@20", 0.5)
    ]
    seen = anywhere.last_change()
    write(root / "a" / "config.yaml", "lr: 0.2\n")
    anywhere.ingest(root)
    assert (news(anywhere, seen), anywhere.changes(seen)[0].change) == ([], "updated")

    table_run(root / "a", 0, epochs=4)
    write(root / "b" / "train.log", CRASH)
    anywhere.ingest(root)
    best, failed = sorted(news(anywhere, seen), key=lambda each: each.change)
    assert (best.ref, best.score, best.score_name) == ("a@40", 0.25, "val_loss (curve)")
    assert (failed.ref, failed.status, failed.failure) == ("b", "failed", "MemoryError: no room")
    assert ("failed",) in anywhere.sql("SELECT status FROM changes").rows


def test_a_wait_ends_with_the_first_change_or_with_its_time(anywhere, tmp_path):
    anywhere.ingest(table_run(tmp_path / "a", 0))
    seen = anywhere.last_change()
    assert anywhere.changes(seen, wait=0.01) == []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(anywhere.changes, seen, wait=60)
        anywhere.tag("a", "new")
        assert [each.change for each in waiting.result(30)] == ["tags"]
    with pytest.raises(InvalidInputError, match="another registry"):
        next(anywhere.follow(seen + 100))


def test_waiting_requests_hold_no_slot_and_no_connection(owner, server, tmp_path, monkeypatch):
    """There are more of them than slots for reads, or connections."""
    owner.ingest(table_run(tmp_path / "a", 0))
    server.app.state.registry, waiting, get = owner, set(), feed.LatestSequence.get

    async def count(latest, registry):
        waiting.add(feed.anyio.get_current_task().id)
        return await get(latest, registry)

    monkeypatch.setattr(feed.LatestSequence, "get", count)
    monkeypatch.setattr(server.app.state, "latest", feed.LatestSequence())
    headers = {"Authorization": f"Bearer {owner.create_token('bot')}"}
    path = f"/api/v1/changes?after={owner.last_change()}&wait=60"
    with httpx.Client(base_url=server.url, timeout=60) as http, ThreadPoolExecutor(48) as pool:
        assert http.get(path).status_code == 401
        polls = [pool.submit(http.get, path, headers=headers) for _ in range(48)]
        command.wait_until(lambda: len(waiting) == 48, 30)
        assert http.get("/api/v1/runs", headers=headers).status_code == 200
        assert owner._database.open().pool.checkedout() <= 1
        assert not any(each.done() for each in polls)
        owner.tag("a", "new")
        assert {each.result().json()["items"][0]["change"] for each in polls} == {"tags"}


@pytest.mark.slow
def test_a_follower_prints_json_lines_and_does_not_keep_the_server_from_stopping(lite, tmp_path):
    lite.ingest(table_run(tmp_path / "a", 0))
    with command.started(command.line(lite.database, "serve", "--port", "0")) as server:
        url = server.stderr.readline().split(" at ")[1].split("/ ")[0]
        follow = command.line(url, "changes", "--follow", "--after", lite.last_change())
        with command.started(follow) as follower:
            for tag in ("one", "two"):
                lite.tag("a", tag)
                assert json.loads(follower.stdout.readline())["sequence"] == lite.last_change()
            httpx.get(f"{url}/healthz")
            server.send_signal(signal.SIGINT)
            assert server.wait(15) == 0
            assert json.loads(follower.stderr.read())["error"]["code"] == "unavailable"


def test_the_command_prints_the_feed(lite, tmp_path):
    lite.ingest(table_run(tmp_path / "a", 0))
    lines = command.run(lite.database, "changes", "--follow", "--limit", 2).stdout.splitlines()
    assert [json.loads(line)["change"] for line in lines] == ["added", "best"]
    assert command.rows(lite.database, "changes", "--after", 1)[0]["ref"] == "a@40"


def test_the_example_bot_reports_new_bests_and_failures(lite, tmp_path):
    root, place = tmp_path / "results", tmp_path / "bot.sequence"
    lite.ingest(table_run(root / "a", 0, epochs=2).parent)
    env = os.environ | {"REGISTRY_DB": lite.database}
    with command.started([sys.executable, ROOT / "examples/bot.py"], env=env, cwd=tmp_path) as bot:
        command.wait_until(place.exists)
        table_run(root / "a", 0, epochs=4)
        lite.ingest(root)
        assert bot.stdout.readline() == "New best of its run: a@40, with val_loss (curve) 0.25\n"
        write(root / "b" / "train.log", CRASH)
        lite.ingest(root)
        assert bot.stdout.readline() == "Failed: b: MemoryError: no room\n"
        command.wait_until(lambda: place.read_text() == str(lite.last_change()))
