"""A run's large model files are read several at a time, with the same result."""

import threading

import numpy as np
import pytest

from registry import Registry
from registry.formats import models
from registry.ingest.reading import pipeline
from registry.plugins import model_reader
from tests import model_writer
from tests.dump import dump
from tests.ingestors.folders import write


@pytest.fixture
def reads(monkeypatch):
    """The name of each model file that is read, and whether a thread of its own read it."""
    found, read_model = [], models.read_model

    def noting(stream, name, **options):
        found.append((name, threading.current_thread() is not threading.main_thread()))
        return read_model(stream, name, **options)

    monkeypatch.setattr(models, "read_model", noting)
    monkeypatch.setattr(model_reader, "_LARGE", 1000)
    monkeypatch.setattr(pipeline, "usable_cores", lambda: 2)
    return found


def save_step(run, step):
    weights = np.random.default_rng(step).random((64, 64), "f4")
    write(run / f"step_{step}.safetensors", model_writer.safetensors({"fc.weight": weights}))


def test_each_file_is_read_once_and_the_rows_are_the_same(tmp_path, reads):
    run = tmp_path / "results/run"
    for step in (100, 200, 300, 400):
        save_step(run, step)
    write(cut := run / "step_300.safetensors", cut.read_bytes()[:-4])
    with Registry(tmp_path / "a.db") as threaded, Registry(tmp_path / "b.db") as plain:
        assert [p.location for p in threaded.ingest(run, jobs=None).problems] == [str(cut)]
        assert sorted(reads) == [(f"step_{step}00.safetensors", True) for step in (1, 2, 3, 4)]
        plain.ingest(run)
        assert dump(threaded, exact=False) == dump(plain, exact=False)
        reads.clear()
        save_step(run, 500)
        threaded.ingest(run, jobs=None)
        assert [name for name, _ in reads] == ["step_500.safetensors"]
