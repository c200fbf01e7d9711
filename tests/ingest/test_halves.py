"""The half that reads needs no database, and the merge needs nothing but its arguments."""

import copy
import random
import subprocess
import sys
import typing

import pytest

from registry import Registry
from registry.ingest.messages import Receiver
from registry.ingest.storing import batch, receiver
from registry.remote import wire
from registry.store.run_rows import KINDS
from tests.dump import dump
from tests.ingest.moments import stumble
from tests.ingest.test_bad_moments import LAYOUTS, differences


@pytest.fixture
def through_json(monkeypatch):
    """Once called, every argument and answer of the storing half goes through JSON."""

    def wrap(name):
        real = getattr(receiver.DatabaseReceiver, name)
        *kinds, answer = typing.get_type_hints(getattr(Receiver, name)).values()

        def call(self, *arguments):
            sent = (wire.decode(wire.encode(a), k) for a, k in zip(arguments, kinds, strict=True))
            return wire.decode(wire.encode(real(self, *sent)), answer)

        monkeypatch.setattr(receiver.DatabaseReceiver, name, call)

    return lambda: [wrap(name) for name in vars(Receiver) if not name.startswith("_")]


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_json_between_the_halves_changes_nothing(
    layout, lite, new_database, through_json, tmp_path, monkeypatch
):
    files, root = LAYOUTS[layout](tmp_path / "source"), tmp_path.resolve() / "disk" / "results"
    root.mkdir(parents=True)
    through_json()
    root = stumble(lite, root, files, random.Random(layout), monkeypatch)
    assert lite.ingest(root, project="game").bugs == []
    monkeypatch.undo()
    with Registry(new_database("sqlite")) as direct:
        direct.ingest(root, project="game")
        assert differences(dump(lite, exact=False), dump(direct, exact=False)) == {}


def test_reading_loads_no_database_library():
    script = "import sys, registry.ingest.reading.pipeline; sys.exit('sqlalchemy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_merge_changes_no_argument_and_gives_the_same_twice(lite, lab, monkeypatch):
    def state(stored):
        return copy.deepcopy([vars(stored.run), *(list(map(vars, stored[k])) for k in KINDS)])

    def numbering():
        ids = iter(range(-999, 0))
        return lambda kind: next(ids)

    def checked(stored, reading, new_id, now):
        before = state(stored), wire.encode(reading)
        results = [real(stored, reading, numbering(), now) for _ in range(2)]
        assert (state(stored), wire.encode(reading)) == before
        assert state(results[0].rows) == state(results[1].rows) != before[0]
        merged.append(stored.run.name)
        return real(stored, reading, new_id, now)

    real, merged = batch.merge_run, []
    monkeypatch.setattr(batch, "merge_run", checked)
    lab.train("a", keep=2)
    assert lite.ingest(lab.root).bugs == []
    lab.resume("a", keep=2)
    assert (lite.ingest(lab.root).bugs, merged) == ([], ["a", "a"])
