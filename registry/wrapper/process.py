"""Runs a command as if the wrapper were not there: same terminal, signals and exit status."""

import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from registry.base.bugs import describe_error
from registry.wrapper.job import Job, warn

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_PASSED_ON = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_STARTUP = str(Path(__file__).resolve().parent / "startup")
#: How long a signal to a whole job may take to reach each of its processes.
_SIGNAL_SECONDS = 0.1
#: After the command's end, a file system that hangs holds the wrapper up no longer than this.
_LAST_WRITE_SECONDS = 60
#: The same after a signal that comes then.
_HURRY_SECONDS = 2


def run(command: Sequence[str], outputs: Sequence[str] = ()) -> NoReturn:
    """Run a command, record it, and end this process in the way that the command ended.

    `outputs` are folders that get a manifest even if no write to them is seen.
    """
    job, environment = Job(command, "", outputs), dict(os.environ)
    try:
        descriptor, job.journal = tempfile.mkstemp(".journal", "registry-run-")
        os.close(descriptor)
    except OSError as error:
        warn(f"what the command reads is not recorded: {describe_error(error)}")
    else:
        search_path = filter(None, [_STARTUP, environment.get("PYTHONPATH")])
        environment["PYTHONPATH"] = os.pathsep.join(search_path)
        environment["REGISTRY_RUN_JOURNAL"] = job.journal
        environment.pop("REGISTRY_RUN_PROGRAM", None)
    try:
        status = _supervise(job, environment)
    finally:
        with suppress(OSError):
            os.unlink(job.journal)
    _exit_with(status)


def _supervise(job: Job, environment: dict[str, str]) -> int:
    """Start the command and the recorder, and wait for both. Returns the command's status."""
    #: Signals, and None once the command has ended.
    arrivals: queue.SimpleQueue[int | None] = queue.SimpleQueue()

    def queue_signals(numbers: list[int]) -> None:
        for number in numbers:
            signal.signal(number, lambda number, _: arrivals.put(number))

    # The command inherits a signal as ignored, as under nohup, only if it is not caught yet.
    queue_signals([number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN])
    try:
        child = subprocess.Popen(job.command, env=environment, close_fds=False)
    except OSError as error:
        warn(f"cannot run {job.command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126
    queue_signals(_PASSED_ON)
    witness = _start_witness()

    def wait_for_command() -> None:
        child.wait()
        arrivals.put(None)

    recorder = threading.Thread(target=_record, args=[job], daemon=True)
    try:
        threading.Thread(target=wait_for_command, daemon=True).start()
        recorder.start()
    except RuntimeError as error:
        warn(f"nothing is recorded: {describe_error(error)}")
        return child.wait()
    while child.returncode is None or not arrivals.empty():
        # The system may hand a signal to another thread, which would not wake this one.
        with suppress(queue.Empty):
            if (number := arrivals.get(timeout=0.2)) is None:
                continue
            job.signals.append(signal.Signals(number).name)
            if _died_of(witness, number):
                witness = _start_witness()
            elif os.name == "posix":
                child.send_signal(number)
    job.exit_status = child.returncode
    job.has_ended.set()
    deadline = time.monotonic() + _LAST_WRITE_SECONDS
    while recorder.is_alive() and time.monotonic() < deadline:
        recorder.join(0.1)
        if not arrivals.empty() and arrivals.get() is not None:
            deadline = min(deadline, time.monotonic() + _HURRY_SECONDS)
    if witness is not None:
        witness.communicate()
    return child.returncode


def _start_witness() -> subprocess.Popen[bytes] | None:
    """Start an idle process that dies of any signal to the whole job.

    Ctrl-C, and many schedulers, signal the command as well as the wrapper. Passing that on would
    deliver it twice, and a second Ctrl-C can abort the save that the first one began.
    """
    idle = ["/bin/sh", "-c", "ulimit -c 0; exec cat"]
    with suppress(OSError):
        return subprocess.Popen(idle, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    return None


def _died_of(witness: subprocess.Popen[bytes] | None, number: int) -> bool:
    """Return whether this signal killed the idle helper process, and so reached the whole job."""
    with suppress(subprocess.TimeoutExpired):
        return witness is not None and witness.wait(_SIGNAL_SECONDS) == -number
    return False


def _record(job: Job) -> None:
    """Keep the run manifests up to date until the job ends. An error here only prints a warning."""
    try:
        from registry.wrapper.recorder import Recorder

        Recorder(job).run()
    except Exception as error:
        warn(f"the manifest is missing or out of date: {describe_error(error)}")


def _exit_with(status: int) -> NoReturn:
    """Exit with a status, or die of the signal that a negative one stands for."""
    if status < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    # Without waiting for the threads that still hash an input.
    os._exit(status if status >= 0 else 128 - status)
