"""What the samples add to hashing a checkpoint, and how deriving a family grows with its size."""

import shutil
import time
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.measure import goal, note
from registry import Registry
from registry.derive import stages
from registry.formats.models import reader
from tests.lineage.family import Family, fold, mix, write_weights

_SAVES = 9


def _reading_time(path: Path, *, sampling: bool) -> float:
    """The processor's seconds to hash and measure a file."""
    with path.open("rb") as stream:
        began = time.process_time()
        reader.read(stream, path.name, True, sampling, None, {})
        return time.process_time() - began


def samples(scratch: Path) -> None:
    random, path = np.random.default_rng(0), scratch / "model.safetensors"
    for layers, width in ((4, 128), (30, 512)):
        matrix = random.normal(0, 0.02, (width, width)).astype(np.float32)
        names = [f"layers.{layer}.{role}.weight" for layer in range(layers) for role in "abcdefg"]
        write_weights(path, {name: matrix + at for at, name in enumerate(names)})
        repeats = 200 if width < 500 else 7
        tries = [[_reading_time(path, sampling=on) for on in (False, True)] for _ in range(repeats)]
        times = np.min(tries, axis=0)
        what = f"samples of {path.stat().st_size / 1e6:.0f} MB, on top of {times[0]:.3g} s"
        goal(what, times[1] / times[0], "x", most=1.1)
    path.unlink()


def _write_family(root: Path, checkpoints: int) -> int:
    """Runs of one base, and a model for each: a mix, a cast, a fold, a GGUF file or an orphan.

    Returns how many edges can be proven.
    """
    family, edges = Family(root), 0
    [base] = family.train("base", family.start())
    earlier = base
    for number in range(checkpoints // (_SAVES + 1)):
        kind, name = number % 5, f"model{number}"
        if kind == 0:
            adapters = family.train_adapter(f"run{number}", "base/checkpoint-10", _SAVES)
            family.save(name, fold(base, adapters[4]))
            edges += 2
            continue
        saves = family.train(f"run{number}", base, _SAVES, size=3e-4)
        if kind == 1:
            family.save(name, mix((0.5, saves[5]), (0.3, earlier), (0.2, saves[1])))
        elif kind == 2:
            family.save(name, saves[3], "BF16")
        elif kind == 3:
            family.convert(f"{name}.gguf", saves[7], "Q4_0")
        else:
            family.save(name, family.moved(saves[-1]))
        earlier, edges = saves[-1], edges + (0, 3, 1, 1, 0)[kind]
    return edges


def deriving(scratch: Path) -> None:
    seconds, derive = list[float](), stages.derive

    def timed_derive(*arguments: object) -> object:
        began = time.process_time()
        bugs = derive(*arguments)
        seconds[-1] += time.process_time() - began
        return bugs

    for size in (50, 200, 2000):  # the first loads the code
        shutil.rmtree(folder := scratch / "family", ignore_errors=True)
        expected = _write_family(folder / "results", size)
        seconds.append(0)
        with Registry(folder / "registry.db") as registry:
            with mock.patch.object(stages, "derive", timed_derive):
                registry.ingest(folder / "results", jobs=1)
            proven = "SELECT count(*) FROM lineage_edges WHERE certainty = 'proven'"
            assert registry.sql(proven).rows == [(expected,)], (registry.sql(proven), expected)
    shutil.rmtree(folder)
    note("deriving a family of 200 checkpoints", seconds[1], "s")
    goal(
        f"and one of 2,000 ({seconds[2]:.3g} s) against that", seconds[2] / seconds[1], "x", most=15
    )


def families(scratch: Path) -> None:
    samples(scratch)
    deriving(scratch)
