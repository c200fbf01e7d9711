"""Generated results folders. Each is made once, and marked when it is whole."""

import functools
import itertools
import json
import math
import random
import shutil
import struct
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.measure import registry
from tests import event_writer, model_writer
from tests.lab import Lab
from tests.sweeps import Sweep

START = 1_700_000_000


def _once(folder: Path, make: Callable[[Path], object]) -> Path:
    if not (folder / "whole").exists():
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "results").mkdir(parents=True)
        make(folder / "results")
        (folder / "whole").touch()
    return folder / "results"


def of_size(scratch: Path, make: Callable[[Path, int], None], count: int) -> Path:
    """One of `long_trees`, with this many of its things."""
    return _once(scratch / f"{make.__name__}-{count}", lambda root: make(root, count))


@functools.cache
def _scalars(seed: int) -> bytes:
    chance = random.Random(seed)
    return b"".join(
        event_writer.scalar(
            f"train/metric_{tag}",
            step * 100,
            chance.random(),
            START + 3000 + step + chance.random(),
        )
        for step in range(500)
        for tag in range(10)
    )


def curves(scratch: Path, runs: int) -> Path:
    """Each run has one event file with 10 tags of 500 steps."""

    def make(root: Path) -> None:
        for run in range(runs):
            (root / f"run_{run:04}").mkdir()
            file = root / f"run_{run:04}" / f"events.out.tfevents.{START + run}.host.{run}.0"
            file.write_bytes(event_writer.header(START + run) + _scalars(run % 50))

    return _once(scratch / f"curves-{runs}", make)


def many_runs(scratch: Path, runs: int, first: int = 0) -> Path:
    """ML-Agents runs of 12 files, with three checkpoints and a score of their own."""

    def make(root: Path) -> None:
        template = Lab(root.parent / "template").train("NAME")
        files = {
            p.relative_to(template): p.read_bytes() for p in template.rglob("*") if p.is_file()
        }
        for run in range(first, first + runs):
            name = f"run_{run:05}"
            for folder in ("Agent", "run_logs"):
                (root / name / folder).mkdir(parents=True)
            for path, content in files.items():
                if path.name == "training_status.json":
                    status = json.loads(content)
                    for entry in (
                        *status["Agent"]["checkpoints"],
                        status["Agent"]["final_checkpoint"],
                    ):
                        entry["creation_time"] += run / 1e5
                        entry["reward"] += math.sin(run)
                    content = json.dumps(status).encode()
                if path.suffix in (".json", ".yaml"):
                    content = content.replace(b"NAME", name.encode())
                (root / name / str(path).replace(".host.1.", f".host.{run}.")).write_bytes(content)

    return _once(scratch / f"many-{first}-{runs}", make)


def chain(scratch: Path, runs: int) -> Path:
    """Each run is initialized from the one before."""

    def make(root: Path) -> None:
        lab = Lab(root.parent)
        for run in range(runs):
            lab.train(f"r{run}", 100, parent=f"r{run - 1}" if run else None)
        root.rmdir()
        lab.root.rename(root)

    return _once(scratch / f"chain-{runs}", make)


def ingested(tree: Path) -> Path:
    database = tree.parent / "registry.db"
    subprocess.run(registry(database, "ingest", tree), check=True, capture_output=True)
    return database


def big_checkpoints(scratch: Path) -> Path:
    """Eight files of 256 MiB: torch and safetensors in turn."""

    def make(root: Path) -> None:
        for number in range(8):
            chance = np.random.default_rng(number)
            arrays = {f"layer{at}.weight": chance.random((2048, 2048), "f4") for at in range(16)}
            if number % 2:
                name, content = "model.safetensors", model_writer.safetensors(arrays)
            else:
                state = {
                    k: model_writer.tensor(v.shape, key=str(at))
                    for at, (k, v) in enumerate(arrays.items())
                }
                name, content = (
                    "model.pt",
                    model_writer.torch_zip(state, *(v.tobytes() for v in arrays.values())),
                )
            (root / f"run_{number}").mkdir()
            (root / f"run_{number}" / name).write_bytes(content)

    return _once(scratch / "checkpoints", make)


def large_run(scratch: Path) -> Path:
    """One run with four checkpoints of 1 GiB."""

    def make(root: Path) -> None:
        weights = np.random.default_rng(0).random((4096, 4096), "f4")
        for step in range(1, 5):
            (folder := root / "run" / f"checkpoint-{step}00").mkdir(parents=True)
            arrays = {f"layer{at}.weight": weights + 16 * step + at for at in range(16)}
            (folder / "model.safetensors").write_bytes(model_writer.safetensors(arrays))

    return _once(scratch / "large-run", make)


def huge_checkpoint(scratch: Path) -> Path:
    """One tensor of 10 GB, in a sparse file."""

    def make(root: Path) -> None:
        size = 4 * 50_000**2
        header = json.dumps(
            {"weight": {"dtype": "F32", "shape": [50_000] * 2, "data_offsets": [0, size]}}
        )
        with open(root / "model.safetensors", "wb") as file:
            file.write(struct.pack("<Q", len(header)) + header.encode())
            file.truncate(file.tell() + size)

    return _once(scratch / "huge", make)


def sweep(scratch: Path) -> Path:
    """1,000 runs of 100 points: a grid of three settings, with five seeds each."""

    def make(root: Path) -> None:
        runs = Sweep(root.parent / "sweep")
        for rate, batch, epochs, seed in itertools.product(range(1, 11), *map(range, (5, 4, 5))):
            settings = {"learning_rate": rate / 1e4, "batch_size": 64 << batch, "epochs": epochs}
            runs.run(settings, rate / 4 + runs.random.normal(0, 0.3), seed=seed, points=100)
        shutil.copytree(runs.root, root, dirs_exist_ok=True)

    return _once(scratch / "sweep", make)


def long_run(scratch: Path) -> Path:
    """One run of 10 tags with 100,000 steps each, and a short one to compare it with."""

    def make(root: Path) -> None:
        chance = random.Random(0)
        for name, steps in (("long", 100_000), ("short", 500)):
            (root / name).mkdir()
            with (root / name / f"events.out.tfevents.{START}.{name}.1.0").open("wb") as log:
                log.write(event_writer.header(START))
                for step, tag in itertools.product(range(steps), range(10)):
                    metric = f"train/metric_{tag}" if tag else "val_loss"
                    value = 1 / (1 + step / 999) + chance.random() / 9
                    log.write(event_writer.scalar(metric, step, value, START + step))

    return _once(scratch / "long-run", make)
