"""Runs the `registry` command as its users do."""

import io
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager
from unittest import mock

import pytest

from registry.cli import main


def line(database, *arguments):
    chosen = [] if database is None else ["--db", str(database)]
    return [sys.executable, "-m", "registry", *chosen, *map(str, arguments)]


def run(database, *arguments, status=0, env=None, cwd=".", **options):
    """Run a command, check its exit status, and return what it printed.

    It runs in this process unless it needs its own: with `own_process=True`, with an option of
    `subprocess.run`, or with a variable that a library or a server's thread would see too.
    """
    env = env or {}
    if options or env.keys() - {"REGISTRY_DB", "REGISTRY_TOKEN", "COLUMNS"}:
        done = _run_in_own_process(line(database, *arguments), env, cwd, **options)
    else:
        done = _run_in_this_process(line(database, *arguments), env, cwd)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def _run_in_own_process(command, env, cwd, *, own_process=True, before=(), **options):
    return subprocess.run(
        [*before, *command],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | env,
        cwd=cwd,
        timeout=120,
        **options,
    )


def _run_in_this_process(command, env, cwd):
    streams = {name: io.TextIOWrapper(io.BytesIO(), "utf-8") for name in ("stdout", "stderr")}
    with (
        mock.patch.dict(os.environ, env),
        mock.patch.multiple(sys, argv=command[2:], **streams),
        mock.patch("gc.freeze"),  # it is for a process that is about to end
        mock.patch.object(logging.root, "handlers", []),  # so that logged warnings reach stderr
        chdir(cwd),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    printed = []
    for stream in streams.values():
        stream.seek(0)
        printed.append(stream.read())
    return subprocess.CompletedProcess(command, ended.value.code or 0, *printed)


def rows(database, *arguments, **options):
    return json.loads(run(database, *arguments, "--format", "json", **options).stdout)


@contextmanager
def started(command, **options):
    """A process that is gone when the block ends."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    # Where the tests run in the background, a child would inherit that Ctrl-C is ignored.
    options.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(database, *arguments):
    """The URL of a real `registry serve`."""
    with started(line(database, "serve", "--port", "0", *arguments)) as server:
        announcement = server.stderr.readline()
        if announcement.startswith("Runs: "):  # it was given a folder
            announcement = server.stderr.readline()
        assert " at http://" in announcement, announcement + server.stderr.read()
        yield announcement.split(" at ")[1].split("/ ")[0]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
