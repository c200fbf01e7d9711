"""A page of 50 runs sorted by score, out of 10,000, for 16 clients at once."""

import http.client
import json
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import trees
from benchmarks.measure import goal, note, peer, registry, remove_database
from tests import command

_CLIENTS, _SECONDS = 16, 12


def _load(port: int, path: str, body: Any, key: str) -> tuple[float, int, int]:
    """The median seconds of an answer, the answers, and the failures."""

    def client(deadline: float) -> list[float | None]:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        found: list[float | None] = []
        while not found or time.monotonic() < deadline:
            start = time.perf_counter()
            try:
                connection.request(
                    "POST" if body else "GET",
                    path,
                    body and json.dumps(body),
                    {"Content-Type": "application/json"},
                )
                is_good = len(json.loads(connection.getresponse().read())[key]) == 50
            except (OSError, ValueError, KeyError, http.client.HTTPException):
                is_good = False
                connection.close()
            found.append(time.perf_counter() - start if is_good else None)
        connection.close()
        return found

    command.wait_until(lambda: client(0)[0], 180)
    with ThreadPoolExecutor(_CLIENTS) as pool:
        answers = [
            a for each in pool.map(client, [time.monotonic() + _SECONDS] * _CLIENTS) for a in each
        ]
    return statistics.median(filter(None, answers)), len(answers), answers.count(None)


def pages(scratch: Path) -> None:
    source, database = trees.ingested(trees.many_runs(scratch, 10_000)), scratch / "served.db"
    more = trees.many_runs(scratch, 5_000, first=10_000)
    remove_database(database)
    shutil.copy(source, database)
    path = "/api/v1/runs?sort=score&limit=50"
    with command.serving(database) as url:
        port = int(url.rpartition(":")[2])
        quiet, _, _ = _load(port, path, None, "items")
        with command.started(registry(database, "ingest", more)) as ingest:
            busy, answers, failures = _load(port, path, None, "items")
            assert ingest.poll() is None, "the ingest ended too soon"
    note("median answer, with nothing else running", quiet * 1e3, "ms")
    note("median answer, with an ingest running", busy * 1e3, "ms")
    goal(f"failed requests, of {answers}", failures, "", most=0)

    theirs_path, port = scratch / "mlflow-served.db", command.free_port()
    subprocess.run(
        peer("mlflow_store", "seed", theirs_path, source), check=True, capture_output=True
    )
    search = {"experiment_ids": ["0"], "order_by": ["metrics.score DESC"], "max_results": 50}
    line = peer("mlflow_store", "serve", theirs_path, str(port))
    with command.started(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=scratch):
        theirs, _, _ = _load(port, "/api/2.0/mlflow/runs/search", search, "runs")
    goal(
        f"faster than MLflow, with nothing else running ({theirs * 1e3:.4g} ms)",
        theirs / busy,
        "x",
        least=5,
    )
