import json
import shutil

import pytest

from registry.errors import FormatError
from registry.ingestors.mmengine.logs import settings_in
from tests.ingestors.answers import best, column, launches, params, points, saved
from tests.ingestors.folders import edges, problems, rows, sample, save, write

TOP1, BEST = "accuracy/top1", "best_accuracy_top1_epoch_3.pth"
LAUNCH = "20240101_100000"


def without(tmp_path, *patterns):
    folder = sample("mmengine", tmp_path / "work_dirs")
    for path in sorted((p for each in patterns for p in folder.rglob(each)), reverse=True):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return folder


def train(folder, config, scalars=({"lr": 0.1, "loss": 1, "iter": 5, "step": 5},)):
    write(folder / LAUNCH / "vis_data/config.py", config)
    write(folder / LAUNCH / "vis_data/scalars.json", "".join(json.dumps(r) + "\n" for r in scalars))


@pytest.mark.parametrize("gone", [(), ("*.log",), ("vis_data", "*.py")])
def test_the_log_and_the_scalars_each_tell_the_whole_story(lite, tmp_path, gone):
    lite.ingest(without(tmp_path, *gone))
    assert column(lite, "status") == {"base": "finished", "tuned": "finished"}
    assert [last for _, last in launches(lite, "base")] == [10, 20]
    assert [point[:2] for point in points(lite, "base", TOP1)] == [
        (0, 5),
        (0, 10),
        (1, 15),
        (1, 20),
    ]
    assert [step for _, step, _ in points(lite, "tuned", TOP1)] == [4, 8]
    assert saved(lite, "base") == {BEST: (15, 97.5), "epoch_4.pth": (20, 97.5)}
    assert best(lite, "base") == [(15, f"{TOP1} (curve)", "max")]
    # The test that came last loaded the run's own checkpoint, with a shorter plan.
    assert params(lite, "base")["train_cfg.max_epochs"] == "4"
    assert edges(lite) == [("tuned", "base", 20, "initialized")]
    assert column(lite, "dataset")["base"] == "data/signs"
    assert problems(lite) == {}


def test_checkpoints_that_are_only_named(lite, tmp_path):
    lite.ingest(without(tmp_path, "*.pth"))
    assert saved(lite, "base") == {f"({BEST})": (15, 97.5), "(epoch_4.pth)": (20, 97.5)}
    assert edges(lite) == [("tuned", "base", 20, "initialized")]


def test_checkpoints_and_a_config_without_any_launch(lite, tmp_path):
    lite.ingest(without(tmp_path, "2026*") / "base")
    assert saved(lite, "base") == {BEST: (15, None), "epoch_4.pth": (20, None)}
    assert params(lite, "base")["optim_wrapper.optimizer.lr"] == "0.3"
    assert rows(lite, "SELECT lr FROM optimizer_groups") == [(0.3,)]


@pytest.mark.parametrize(
    ("config", "edge"),
    [
        ("load_from = 'https://example.org/r50.pth'", ("initialized", True)),
        ("load_from = 'checkpoints/r50_20200605_003338-2966598c.pth'", ("initialized", True)),
        (
            "model = dict(backbone=dict(init_cfg=dict(checkpoint='torchvision://resnet50')))",
            ("initialized", True),
        ),
        ("load_from = 'other/iter_4.pth'\nresume = True", ("resumed", False)),
        ("load_from = 'work_dirs/seg/iter_4.pth'\nresume = True", None),
        ("load_from = None\nresume = True", None),
    ],
)
def test_parents(lite, tmp_path, config, edge):
    train(tmp_path / "seg", config)
    lite.ingest(tmp_path)
    assert rows(lite, "SELECT kind, is_external FROM lineage_edges") == ([edge] if edge else [])


def test_the_hook_chooses_the_metric_and_a_validation_loss_stays_apart(lite, tmp_path):
    scalars = [
        {"lr": 0.1, "loss": 2, "iter": 5, "step": 5},
        {"loss": 3, "mIoU": 9, "NME": 4, "step": 5},
    ]
    hook = "default_hooks = dict(checkpoint=dict(save_best='NME', rule='less'))"
    train(tmp_path / "seg", hook, scalars)
    write(tmp_path / "seg/last_checkpoint", r"C:\work\seg\iter_5.pth")
    lite.ingest(tmp_path)
    assert best(lite, "seg") == [(5, "NME (curve)", "min")]
    assert points(lite, "seg", "loss") == [(0, 5, 2)]
    assert points(lite, "seg", "val/loss") == [(0, 5, 3)]


def test_a_config_is_never_run(lite, tmp_path):
    trap = tmp_path / "ran"
    train(tmp_path / "seg", f"import os\nos.mkdir({str(trap)!r})\nlr = -1e-3\nx = open('a', 'w')")
    train(tmp_path / "broken", "lr = 0.1\nmodel = dict(")
    lite.ingest(tmp_path)
    assert params(lite, "seg") == {"lr": "-0.001", "x": "open('a', 'w')"}
    assert not trap.exists()
    assert problems(lite) == {"config.py": "line 2 of the config: '(' was never closed"}


def test_literals():
    source = r"a = dict({'b.c': (1, None)}); d = {1: [dict(e=True)]}; f = 'D:\data'; g = b'x'"
    assert settings_in(source) == {
        "a": {"b.c": [1, None]},
        "d": {"1": [{"e": True}]},
        "f": r"D:\data",
        "g": "b'x'",
    }


@pytest.mark.parametrize(
    "source",
    ["a = " + "[" * 9999, "a = " + "-" * 99999 + "1", "a = 1\0", "a = 0x" + "f" * 9999],
    ids=len,
)
def test_what_cannot_be_parsed_is_refused(source):
    with pytest.raises(FormatError):
        settings_in(source)


def test_a_log_that_an_editor_has_saved(lite, tmp_path):
    folder = without(tmp_path, "vis_data", "*.py") / "tuned"
    [log] = folder.rglob("*.log")
    write(log, log.read_text().replace("\n", "  \r\n").rstrip())
    lite.ingest(folder)
    assert [step for _, step, _ in points(lite, "tuned", TOP1)] == [4, 8]
    assert column(lite, "dataset") == {"tuned": "data/signs"}


def test_a_slash_in_the_name_of_the_best_makes_no_run(lite, tmp_path):
    scalars = [{"lr": 0.1, "iter": 5, "step": 5}, {"coco/bbox_mAP": 0.3, "step": 5}]
    train(tmp_path / "det", "seed = 1\n", scalars)
    save(tmp_path / "det/best_coco/bbox_mAP_iter_5.pth", 1)
    lite.ingest(tmp_path)
    assert rows(lite, "SELECT run, step, is_best FROM checkpoints") == [("det", 5, True)]


def train_mmcv(folder, config, entries, text=None, stamp=LAUNCH):
    """Each entry is an epoch, an iteration, and a validation's score or None."""
    lines = [{"env_info": "PyTorch: 1.9.0", "config": config, "seed": 0}]
    for epoch, done, score in entries:
        logged = {"mode": "val", "bbox_mAP": score} if score else {"mode": "train", "loss": 0.5}
        lines.append({"epoch": epoch, "iter": done, "lr": 0.02} | logged)
    write(folder / f"{stamp}.log.json", "".join(json.dumps(line) + "\n" for line in lines))
    if text:
        write(folder / f"{stamp}.log", f"Start running, host: a@b, work_dir: /w/det\n{text}\n")


BY_EPOCH = "runner = dict(type='EpochBasedRunner', max_epochs=2)\n"
EPOCHS = [(1, 50, None), (1, 100, None), (1, 7, 0.4), (2, 50, None), (2, 100, None), (2, 7, 0.3)]
PROGRESS = "2024-01-01 10:00:09,120 - mmdet - INFO - Epoch [1][50/110]\tlr: 2.000e-02"


@pytest.mark.parametrize(
    ("text", "length", "trained", "status"),
    [(PROGRESS, 110, [50, 100, 160, 210], "finished"), (None, 1, [1, 2], "unknown")],
)
def test_mmcv_by_epoch(lite, tmp_path, text, length, trained, status):
    train_mmcv(tmp_path / "det", BY_EPOCH, EPOCHS, text)
    for epoch in (1, 2):
        save(tmp_path / f"det/epoch_{epoch}.pth", epoch)
    lite.ingest(tmp_path)
    assert [step for _, step, _ in points(lite, "det", "loss")] == trained
    assert saved(lite, "det") == {"epoch_1.pth": (length, 0.4), "epoch_2.pth": (2 * length, 0.3)}
    assert best(lite, "det") == [(length, "bbox_mAP (curve)", "max")]
    assert params(lite, "det")["runner.max_epochs"] == "2"
    assert (column(lite, "status"), problems(lite)) == ({"det": status}, {})


@pytest.mark.parametrize("config", ["runner = dict(type='IterBasedRunner')", ""])
def test_mmcv_by_iteration(lite, tmp_path, config):
    train_mmcv(tmp_path / "seg", config, [(1, 50, None), (2, 100, None), (2, 7, 0.4)])
    save(tmp_path / "seg/iter_100.pth", 1)
    lite.ingest(tmp_path)
    assert saved(lite, "seg") == {"iter_100.pth": (100, 0.4)}


def test_mmcv_resumes_and_parents(lite, tmp_path):
    train_mmcv(tmp_path / "det", BY_EPOCH, EPOCHS[:3], PROGRESS)
    resume = BY_EPOCH + "resume_from = 'work_dirs/det/epoch_1.pth'"
    train_mmcv(tmp_path / "det", resume, EPOCHS[3:], "resumed epoch 1, iter 110", "20240102_100000")
    save(tmp_path / "det/epoch_2.pth", 1)
    train_mmcv(tmp_path / "tuned", "load_from = 'det/epoch_2.pth'", EPOCHS[:1], stamp="None")
    lite.ingest(tmp_path)
    assert [last for _, last in launches(lite, "det")] == [110, 220]
    assert edges(lite) == [("tuned", "det", 220, "initialized")]


@pytest.mark.parametrize("mode", ["Train", "TRAIN", " train ", "training"])
def test_mmcv_with_a_respelled_mode(lite, tmp_path, mode):
    for name in ("usual", "respelled"):
        train_mmcv(tmp_path / name, BY_EPOCH, EPOCHS, PROGRESS)
    (log,) = (tmp_path / "respelled").glob("*.log.json")
    assert '"train"' in log.read_text()
    log.write_text(log.read_text().replace('"train"', f'"{mode}"'))
    lite.ingest(tmp_path)
    assert points(lite, "respelled", "loss") == points(lite, "usual", "loss") != []
