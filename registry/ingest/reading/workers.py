"""Runs `read_runs` ahead of the writer: here, in local processes, or on a Dask cluster."""

import gc
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from glob import glob
from pathlib import Path
from signal import SIGINT
from typing import Any

from registry.base.limits import MIB
from registry.errors import SourceError, how_to_install
from registry.ingest.messages import Failure
from registry.ingest.reading.read import Result, Task, failure, read_runs
from registry.plugins.cache import TABLE_ENDINGS
from registry.plugins.folder import Entries, is_event_file

_BATCH_RUNS = 16
_BATCH_BYTES = 2 * MIB
#: How far reading may get ahead of writing. Logs are counted, since their points are kept.
_AHEAD_LOG_BYTES = 96 * MIB
_AHEAD_BATCHES = 64
_MOST_FATAL_FILES = 8


class Workers:
    """Reads batches of runs in this process. Its subclasses read them elsewhere, and in advance."""

    def submit(self, tasks: list[Task]) -> Any:
        """Start on a batch, and return a handle for `collect`."""

    def collect(self, handle: Any, tasks: list[Task]) -> list[Result]:
        """Wait for the batch that `submit` started, and return its results."""
        return read_runs(tasks)

    def close(self) -> None:
        """Stop at once, whatever is under way."""


def choose_workers(runs: list[Entries], jobs: int | None, scheduler: str | None) -> Workers:
    """Choose where runs are read: on a cluster, in worker processes or in this process.

    Without `jobs`, processes are started only where they earn their start-up time.
    """
    if scheduler is not None and runs:
        return Cluster(scheduler)
    if jobs is None:
        is_small = len(runs) < 64 and sum(map(total_bytes, runs)) < 256 * MIB
        jobs = 1 if is_small else min(usable_cores(), 16, len(runs))
    return Processes(jobs) if jobs > 1 and runs else Workers()


def usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1


def read_ahead(workers: Workers, tasks: Iterable[Task]) -> Iterator[tuple[Task, Result]]:
    """Yield each task with its result, while the workers go on to a limited number of later ones.

    The order is that of the tasks, so that ids don't depend on timing.
    """
    started: deque[tuple[Any, list[Task], int]] = deque()

    def collect_oldest() -> Iterator[tuple[Task, Result]]:
        handle, batch, _ = started.popleft()
        return zip(batch, workers.collect(handle, batch), strict=True)

    for batch in _batches(tasks):
        log_bytes = sum(_log_bytes(task.entries) for task in batch)
        started.append((workers.submit(batch), batch, log_bytes))
        while len(started) >= _AHEAD_BATCHES or sum(s for _, _, s in started) >= _AHEAD_LOG_BYTES:
            yield from collect_oldest()
    while started:
        yield from collect_oldest()


def total_bytes(entries: Entries) -> int:
    return sum(size for size, _ in entries.values())


def _log_bytes(entries: Entries) -> int:
    """Estimate how many bytes of logs reading a run brings into memory."""
    return sum(
        min(size, _AHEAD_LOG_BYTES // 4)
        for path, (size, _) in entries.items()
        if is_event_file(path) or path.endswith(TABLE_ENDINGS)
    )


def _batches(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    """Group tasks into batches of limited count and size."""
    batch: list[Task] = []
    size = 0
    for task in tasks:
        batch.append(task)
        size += total_bytes(task.entries)
        if len(batch) >= _BATCH_RUNS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _start_worker(lifeline: Any, parents_end: Any) -> None:
    """Set up a worker process. It ignores Ctrl-C, and exits when its parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parents_end.close()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(250_000, 10, 10)
    gc.freeze()  # what a fork has inherited, such as connections, is not its own to close

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """Put off Ctrl-C until the block ends, so that no worker is left half started.

    A worker inherits that the signal is blocked, and so cannot get it before it ignores it.
    """
    caught: list[int] = []
    with ExitStack() as restore:
        # Another thread could take the signal, and this one would leave a worker half started.
        if threading.current_thread() is threading.main_thread() and signal.getsignal(SIGINT):
            handler = signal.signal(SIGINT, lambda number, _: caught.append(number))
            restore.callback(signal.signal, SIGINT, handler)
        if os.name == "posix":
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGINT])
            restore.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield
    if caught:
        signal.raise_signal(SIGINT)


def _can_fork() -> bool:
    """Return whether this is a Linux process with a single thread, which is safe to fork.

    A forked worker need not import everything again.
    """
    return sys.platform == "linux" and len(glob("/proc/self/task/*")) == 1


class _Pool:
    def __init__(self, jobs: int) -> None:
        context = multiprocessing.get_context("fork" if _can_fork() else "spawn")
        self._theirs, self._ours = context.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(
            jobs, context, _start_worker, (self._theirs, self._ours)
        )

    def submit(self, tasks: list[Task]) -> Future[list[Result]]:
        with _holding_ctrl_c():  # it may start a worker
            return self._executor.submit(read_runs, tasks)

    def close(self) -> None:
        self._ours.close()
        # A worker may end halfway through an answer. The executor waits for the rest for as long
        # as anyone could still send it, and it holds a sending end itself.
        if (answers := getattr(self._executor, "_result_queue", None)) is not None:
            answers._writer.close()
        self._executor.shutdown(cancel_futures=True)
        self._theirs.close()


class Processes(Workers):
    """Reads in local worker processes, and survives the death of one."""

    def __init__(self, jobs: int) -> None:
        import numpy  # noqa: F401  # once for this process and all its forks

        self._jobs = jobs
        self._pool = _Pool(jobs)
        self._solitary: _Pool | None = None

    def submit(self, tasks: list[Task]) -> tuple[_Pool, Future[list[Result]] | None]:
        """Start on a batch. Returns the pool and a future, which is None if the pool broke."""
        with suppress(BrokenProcessPool):
            return self._pool, self._pool.submit(tasks)
        return self._pool, None

    def collect(self, handle: Any, tasks: list[Task]) -> list[Result]:
        """Wait for a batch's results. If a worker died, each of its runs is read alone."""
        pool, future = handle
        if future is not None:
            try:
                return list(future.result())
            except BrokenProcessPool:
                pass
            except Exception:  # a plug-in's record that cannot be sent back, say
                return [self._read_alone(task) for task in tasks]
        if pool is self._pool:
            self._pool.close()
            self._pool = _Pool(self._jobs)
        return [self._read_alone(task) for task in tasks]

    def _read_alone(self, task: Task) -> Result:
        """Read a run in a process of its own, leaving out each file that kills that process."""
        with tempfile.TemporaryDirectory() as scratch:
            trail = Path(scratch, "trail")
            task = replace(task, trail=str(trail), threads=1)
            while len(task.fatal) <= _MOST_FATAL_FILES:
                trail.write_text("")
                self._solitary = self._solitary or _Pool(1)
                try:
                    return self._solitary.submit([task]).result()[0]
                except BrokenProcessPool:
                    self._solitary.close()
                    self._solitary = None
                except Exception as error:
                    return failure(task.found, error)
                last = trail.read_text("utf-8")
                if not last or last in task.fatal:
                    break
                task = replace(task, fatal=(*task.fatal, last))
        return Failure(
            task.found.location, "the process that read it died; try again with --jobs 1"
        )

    def close(self) -> None:
        for pool in filter(None, (self._pool, self._solitary)):
            pool.close()


#: How long a cluster may be without a worker. One that was preempted may soon be replaced.
_PATIENCE_SECONDS = 120
_LOOK_SECONDS = 1


class Cluster(Workers):
    """Workers on a Dask cluster. Dask hands the work of a lost worker to another."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise SourceError(
                f"--scheduler needs the dask extra: {how_to_install('dask')}"
            ) from error
        self._address = address
        try:
            self._client: Any = Client(address, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise SourceError(f"Cannot use the Dask scheduler at {address}: {error}") from error

    def submit(self, tasks: list[Task]) -> Any:
        try:
            # As bytes, because Dask would search every mapping in a task for keys of its own.
            return self._client.submit(_read_pickled, pickle.dumps(tasks), pure=False)
        except Exception as error:
            raise self._cluster_error(error) from error

    def collect(self, handle: Any, tasks: list[Task]) -> list[Result]:
        """Wait for a batch's results.

        If it killed its workers, its runs are tried one at a time.
        """
        from distributed import KilledWorker

        try:
            readings: list[Result] = self._wait_for(handle)
        except KilledWorker:
            if len(tasks) == 1:
                return [Failure(tasks[0].found.location, "every Dask worker that read it died")]
            return [self.collect(self.submit([task]), [task])[0] for task in tasks]
        except SourceError:
            raise
        except Exception as error:
            raise self._cluster_error(error) from error
        return readings

    def _wait_for(self, handle: Any) -> Any:
        """Wait for a result, but give up if the cluster stays without a worker."""
        last_seen, has_warned = time.monotonic(), False
        while True:
            with suppress(TimeoutError):
                handle.exception(timeout=_LOOK_SECONDS)
            if handle.done():
                return handle.result()
            if self._client.nthreads():
                last_seen, has_warned = time.monotonic(), False
            elif time.monotonic() - last_seen > _PATIENCE_SECONDS:
                raise SourceError(
                    f"The Dask cluster at {self._address} has had no worker for "
                    f"{_PATIENCE_SECONDS} seconds. The runs stored so far are kept."
                )
            elif not has_warned:
                text = "The Dask cluster at %s has no worker. Waiting up to %s seconds for one."
                logging.getLogger("registry").warning(text, self._address, _PATIENCE_SECONDS)
                has_warned = True

    def _cluster_error(self, error: Exception) -> SourceError:
        return SourceError(
            f"The Dask cluster at {self._address} failed: {type(error).__name__}: {error}. "
            "Its workers need this release of the registry. The runs stored so far are kept."
        )

    def close(self) -> None:
        self._client.close()


def _read_pickled(tasks: bytes) -> list[Result]:
    """Unpickle a batch of tasks, and read their runs."""
    return read_runs(pickle.loads(tasks))
