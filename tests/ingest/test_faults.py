"""Kills, crowds, full disks and odd files. Each ends with the rows of one clean ingest."""

import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from registry import DatabaseError, Registry
from registry.ingest.reading.workers import _Pool
from tests import command, postgres
from tests.conftest import lacks
from tests.dump import dump
from tests.ingestors.folders import problems, rows, save, write
from tests.lab import Lab
from tests.model_writer import call

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults are staged on Linux")
RUNS = 48


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """Six chains of runs, and the rows of a clean ingest of them."""
    lab = Lab(tmp_path_factory.mktemp("tree"))
    for at in range(RUNS):
        lab.train(f"r{at:02}", parent=f"r{at - 6:02}" if at >= 6 else None)
    with Registry(lab.root.parent / "clean.db") as clean:
        clean.ingest(lab.root)
        return lab.root, dump(clean, exact=False)


def count(registry):
    return len(registry.changes())


@pytest.mark.slow
def test_killed_at_random_moments(registry, database, tree):
    root, clean = tree
    chance = random.Random(7)
    kills = 0
    for progress in [*sorted(chance.sample(range(1, RUNS), 3)), RUNS]:
        with command.started(command.line(database, "ingest", root, "--jobs", "1")) as ingest:
            command.wait_until(lambda: count(registry) >= progress or ingest.poll() is not None)  # noqa: B023
            time.sleep(chance.random() / 200)
        kills += ingest.returncode == -signal.SIGKILL
    assert kills
    command.run(database, "ingest", root)
    assert dump(registry, exact=False) == clean


def members(group):
    """The live processes of a process group."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, member_of = stat.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        found += [stat.parent.name] if int(member_of) == group and state != "Z" else []
    return found


def plugin(folder, action):
    """An environment with a plug-in that reads *.odd files, and acts on one named bad.odd."""
    write(folder / "odd-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: odd\nVersion: 1\n")
    write(folder / "odd-1.dist-info/entry_points.txt", "[registry.ingestors]\nodd = odd:Odd\n")
    write(folder / "odd.py", PLUGIN.replace("ACTION", action))
    return {"PYTHONPATH": str(folder)}


PLUGIN = """
import os, pathlib, time
from registry.plugins import Behavior, Run

def parse(data):
    if data == b"bad":
        ACTION
    return data.decode()

class Odd:
    name = "odd"

    def claim(self, folder):
        return [] if "good.odd" in folder.files else None

    def read(self, files):
        settings = {path: files.read(path, parse) for path in files.paths}
        return Run(framework="odd", behaviors=[Behavior(settings=settings)])
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_no_worker_outlives_the_command(database, tmp_path, how):
    stuck = tmp_path / "stuck"
    env = plugin(tmp_path / "site", f"pathlib.Path({str(stuck)!r}).touch(); time.sleep(600)")
    write(tmp_path / "results/a/good.odd", "bad")
    line = command.line(database, "ingest", tmp_path / "results", "--jobs", "2")
    with command.started(line, env=os.environ | env, start_new_session=True) as ingest:
        command.wait_until(stuck.exists)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if how == signal.SIGINT else os.kill)(ingest.pid, how)
        _, errors = ingest.communicate(timeout=60)
        assert "Traceback" not in errors
        assert ingest.returncode == (130 if how == signal.SIGINT else -how)
        command.wait_until(lambda: not members(ingest.pid))


@pytest.mark.parametrize("delay", [0, 0.05, 0.2])
@pytest.mark.slow
def test_ctrl_c_while_workers_start_prints_no_traceback(lite, results, delay):
    line = command.line(lite.database, "ingest", results, "--jobs", "2")
    with command.started(line, start_new_session=True) as ingest:
        # The command, and its two workers.
        command.wait_until(lambda: len(members(ingest.pid)) >= 3)
        time.sleep(delay)
        os.killpg(ingest.pid, signal.SIGINT)
        _, errors = ingest.communicate(timeout=60)
    assert "Traceback" not in errors
    assert ingest.returncode == 130 or lite.runs()


def test_stopping_does_not_wait_for_the_rest_of_an_answer():
    """As when the disk fills up while a worker is sending one."""
    pool = _Pool(1)
    pool.submit([]).result()
    sending = pool._executor._result_queue._writer
    os.write(sending.fileno(), (1000).to_bytes(4) + b"half")
    (closing := threading.Thread(target=pool.close)).start()
    closing.join(20)
    is_stuck = closing.is_alive()
    sending.close()
    assert not is_stuck


@pytest.mark.slow
def test_a_worker_that_dies_costs_one_file(registry, database, lab, tmp_path):
    env = plugin(tmp_path / "site", "os._exit(9)")
    lab.train("a")
    write(lab.root / "b/good.odd", "good")
    write(lab.root / "b/bad.odd", "bad")
    command.run(database, "ingest", lab.root, "--jobs", "2", env=env)
    assert list(problems(registry)) == ["bad.odd"]
    assert [run.name for run in registry.runs(where="good.odd = good or steps = 300")] == ["a", "b"]


@pytest.mark.slow
def test_four_ingests_of_overlapping_trees_into_a_new_database(new_database, dialect, tree):
    root, clean = tree
    database = new_database(dialect, migrated=False)
    folders = sorted(root.iterdir())
    shares = ([root], [root], folders[::-1], folders[20:])
    with ExitStack() as stack, Registry(database) as reader:
        lines = [command.line(database, "ingest", *paths, "--project", "game") for paths in shares]
        ingests = [stack.enter_context(command.started(line)) for line in lines]
        command.wait_until(lambda: reader.schema_version().current)
        while any(ingest.poll() is None for ingest in ingests):
            assert {run.checkpoints for run in reader.runs()} <= {3}
            time.sleep(0.02)
        assert [(i.returncode, i.stderr.read()) for i in ingests] == [(0, "")] * 4
        assert dump(reader, exact=False) == clean


@pytest.mark.slow
def test_a_full_disk(registry, database, dialect, tree):
    import resource

    root, clean = tree
    if dialect == "sqlite":
        limit = (600_000, 600_000)
        failed = command.run(
            database,
            "ingest",
            root,
            status=1,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
        )
    else:
        with psycopg.connect(database, autocommit=True) as server:
            server.execute("""
                CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
                BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
                CREATE TRIGGER no_space BEFORE INSERT ON _points
                FOR EACH ROW WHEN (NEW.series_id > 5) EXECUTE FUNCTION refuse()""")
            failed = command.run(database, "ingest", root, status=1)
            server.execute("DROP TRIGGER no_space ON _points")
    assert "Cannot use the database" in failed.stderr
    assert 0 < len(registry.runs()) < RUNS
    registry.ingest(root)
    assert dump(registry, exact=False) == clean


@pytest.mark.slow
def test_the_server_restarts_halfway(tree, tmp_path):
    if postgres.binaries() is None:
        lacks("PostgreSQL is not installed")
    root, clean = tree
    server = postgres.Server()
    try:
        with Registry(server.url) as registry:
            with pytest.raises(DatabaseError, match="Cannot use the database postgresql://"):
                registry.ingest(root, progress=lambda done, _: done == 20 and server.stop())
            server.start()
            registry.ingest(root)
            assert dump(registry, exact=False) == clean
    finally:
        server.remove()


def test_files_that_change_or_vanish_after_the_scan(registry, new_database, lab, monkeypatch):
    folder = lab.train("a")
    lab.train("b")
    real, pending = os.open, [True]

    def open_after_changes(*arguments, **options):
        if pending and pending.pop():
            (folder / "Agent/Agent-100.pt").unlink()
            lab.resume("a")
            lab.delete("b")
        return real(*arguments, **options)

    monkeypatch.setattr("os.open", open_after_changes)
    registry.ingest(lab.root)
    assert not pending
    assert registry.ingest(lab.root).problems == []
    with Registry(new_database("sqlite")) as fresh:
        fresh.ingest(lab.root)
        for query in (
            "SELECT name FROM runs WHERE presence = 'present'",
            "SELECT path, sha256 FROM checkpoint_files WHERE on_disk ORDER BY 1",
            "SELECT step, launch FROM metrics ORDER BY 1",
        ):
            assert rows(registry, query) == rows(fresh, query)


def test_an_unreadable_folder_is_not_missing(registry, database, lab):
    before = []
    if os.geteuid() == 0:
        before = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
        if not shutil.which("setpriv") or subprocess.run([*before, "true"]).returncode:
            pytest.skip("root cannot give up its right to read everything here")
    locked = [lab.train("a"), lab.train("b") / "Agent"]
    registry.ingest(lab.root)
    for folder in locked:
        folder.chmod(0)
    try:
        assert (
            "Permission denied" in command.run(database, "ingest", lab.root, before=before).stderr
        )
    finally:
        for folder in locked:
            folder.chmod(0o755)
    assert {run.presence for run in registry.runs()} == {"present"}
    assert len(registry.checkpoints(on_disk=True)) == 6
    assert registry.ingest(lab.root).problems == []


def test_loops_pipes_and_names_that_are_not_utf8(registry, database, lab):
    folder = lab.train("a")
    (folder / "loop").symlink_to(lab.root)
    (lab.root / "self").symlink_to("self")
    os.mkfifo(folder / "x.pt")
    os.mkfifo(folder / "Agent/Agent-50.pt")
    save(lab.root / os.fsdecode(b"caf\xe9") / os.fsdecode(b"model_1\xff.pt"), 1)
    save(lab.root / "모델" / "model_1.pt", 2)
    os.mkfifo(lab.root / "모델" / "x.pt")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command.run(database, "ingest", lab.root, "--jobs", "2", env=ascii_only)
    assert [run.name for run in registry.runs()] == ["a", r"caf\xe9", "모델"]
    assert all("not a regular file" in problems(registry)[pipe] for pipe in ("x.pt", "Agent-50.pt"))
    assert [file.state for file in registry.verify(r"caf\xe9")] == ["ok"]
    assert len(registry.ingest(lab.root).unchanged) == 3
    assert "모델" in command.run(database, "runs", "--format", "csv", env=ascii_only).stdout
    assert "*" in command.run(database, "curve", "a", env=ascii_only).stdout


def test_a_checkpoint_that_would_run_a_command_runs_nothing(lite, tmp_path):
    marker = tmp_path / "ran"
    save(tmp_path / "run/model_1.pt", 1, hook=call("os.system", f"touch {marker}"))
    lite.ingest(tmp_path / "run")
    assert rows(lite, "SELECT name FROM tensors") == [("fc.weight",)]
    assert not marker.exists()
