"""Results folders that grow in one way each. A maker takes the folder, and how large to make it."""

import struct
from pathlib import Path

import numpy as np

from tests import event_writer, model_writer

START = 1_700_000_000
EVENTS = f"events.out.tfevents.{START}.host.0"


def save(path: Path, weight: float, step: int) -> None:
    state = {"model_state_dict": {"fc.weight": model_writer.tensor((2, 2))}, "step": step}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model_writer.torch_zip(state, struct.pack("<4f", *[weight] * 4)))


def _losses(begin: int, end: int) -> list[tuple[int, float]]:
    steps = np.arange(begin, end)
    noise = np.random.default_rng(begin).random(len(steps))
    return list(
        zip(steps.tolist(), (1 + 1e4 / (steps + 1e4) + noise).round(5).tolist(), strict=True)
    )


def log(run: Path, name: str, begin: int, end: int) -> None:
    """Appends those steps of the curve that scores the run, which is the dearest to keep up."""
    if name == EVENTS:
        head = event_writer.header(START)
        rows = (
            event_writer.scalar("val/loss", s, v, START + s / 10) for s, v in _losses(begin, end)
        )
    elif name.endswith(".csv"):
        head, rows = b"step,val/loss\n", (b"%d,%.5f\n" % row for row in _losses(begin, end))
    else:
        head, rows = b"", (b'{"step": %d, "val/loss": %.5f}\n' % r for r in _losses(begin, end))
    run.mkdir(parents=True, exist_ok=True)
    with open(run / name, "ab") as file:
        file.write(b"" if file.tell() else head)
        file.writelines(rows)


def long_run(root: Path, points: int, name: str) -> None:
    log(root / "run", name, 0, points)
    for tenth in range(1, 10):
        save(root / "run" / f"step_{points * tenth // 10}.pt", tenth, points * tenth // 10)


def runs(root: Path, count: int) -> None:
    for run in range(count):
        log(root / f"run_{run}", "metrics.csv", run, run + 20)
        save(root / f"run_{run}" / "model.pt", run, run + 19)


def runs_with_pictures(root: Path, count: int) -> None:
    runs(root, count)
    for run in range(count):
        for picture in range(10):
            (root / f"run_{run}" / f"{picture}.png").touch()


def tracked_runs(root: Path, count: int) -> None:
    """MLflow's, whose artifacts lie apart, with pictures among them."""
    for run in range(count):
        name = f"{run:032x}"
        folder, artifacts = (
            root / "mlruns" / "1" / name,
            root / "mlartifacts" / "1" / name / "artifacts",
        )
        for each in (folder / "metrics", artifacts):
            each.mkdir(parents=True)
        (folder / "metrics" / "loss").write_text(f"{START + run}000 0.5 1\n")
        (folder / "meta.yaml").write_text(
            f"artifact_uri: {artifacts.as_uri()}\nexperiment_id: '1'\nrun_id: '{name}'\n"
            f"run_uuid: '{name}'\nrun_name: r{run}\nlifecycle_stage: active\nstatus: 3\n"
            f"start_time: {START + run}000\n"
        )
        for picture in range(10):
            (artifacts / f"{picture}.png").touch()


def linked_runs(root: Path, count: int) -> None:
    runs(elsewhere := root.with_name("elsewhere"), count)
    for run in elsewhere.iterdir():
        (root / run.name).symlink_to(run)


def linked_saves(root: Path, count: int) -> None:
    """Each link leads to one checkpoint's folder."""
    for run in range(count):
        save(
            (saved := root.with_name("elsewhere") / f"{run}" / "checkpoint-9") / "model.pt", run, 9
        )
        (root / f"run_{run}").symlink_to(saved)


def runs_sharing_a_file(root: Path, count: int) -> None:
    """Each begins with the same weights, and has no log."""
    for run in range(count):
        save(root / f"run_{run}" / "step_0.pt", -1, 0)
        save(root / f"run_{run}" / "step_10.pt", run, 10)


def checkpoints(root: Path, count: int) -> None:
    log(root / "run", "metrics.csv", 0, count)
    for step in range(count):
        save(root / "run" / f"step_{step}.pt", step, step)


def scored_runs(root: Path, count: int) -> None:
    """Each has its own learning rate, and a result on a benchmark."""
    runs(root, count)
    for run in range(count):
        (root / f"run_{run}" / "config.yaml").write_text(f"lr: {(run + 1) / 1e5}\nlayers: 2\n")
        (root / f"run_{run}" / "eval_results.json").write_text(f'{{"accuracy": {run / count}}}')


def evaluated_checkpoints(root: Path, count: int) -> None:
    checkpoints(root, count)
    rows = "".join(f"step_{step}.pt,{step / count}\n" for step in range(count))
    (root / "run" / "eval_results.csv").write_text(f"checkpoint,accuracy\n{rows}")


def varying_settings(root: Path, count: int) -> None:
    """Forty runs, in which each setting is drawn from two values."""
    random = np.random.default_rng(0)
    for run in range(40):
        log(root / f"run_{run}", "metrics.csv", 0, 20 + run % 2)
        lines = (f"setting_{n}: {value}\n" for n, value in enumerate(random.integers(0, 2, count)))
        (root / f"run_{run}" / "config.yaml").write_text("".join(lines))


def metric_names(root: Path, count: int) -> None:
    """Half in an event file, and half in a table."""
    save(root / "run" / "model.pt", 1, 2)
    names = range(count // 2)
    points = (event_writer.scalar(f"a/{n}", s, n, START + s) for s in range(3) for n in names)
    (root / "run" / EVENTS).write_bytes(event_writer.header(START) + b"".join(points))
    rows = ["step", *map(str, range(3))]
    cells = ("".join(f",b/{n}" if row == "step" else f",{n}" for n in names) for row in rows)
    (root / "run" / "metrics.csv").write_text("".join(map("{}{}\n".format, rows, cells)))


def restarts(root: Path, count: int) -> None:
    """Each launch goes back a little on the one before."""
    for launch in range(count):
        log(root / "run", "metrics.csv", 20 * launch, 20 * launch + 25)
    save(root / "run" / "model.pt", 1, 20 * count)


def unrelated_files(root: Path, count: int) -> None:
    runs(root, 1)
    (root / "corpus").mkdir()
    for number in range(count):
        (root / "corpus" / f"{number}.txt").write_text(f"Text number {number}.\n" * 10)
