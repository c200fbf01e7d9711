"""Curves, settings, results and endings from the logs that a loop only prints."""

import gzip
import json
import random
import shutil

import pytest

from registry import SourceError
from registry.plugins.printed import scanner
from registry.plugins.printed.settings import printed_settings
from tests.ingestors.folders import log, rows, save, settings, write
from tests.ingestors.test_units import scores


def ingest(registry, run, text, name="train.log"):
    write(run / name, text)
    report = registry.ingest(run)
    assert (report.problems, report.bugs) == ([], [])
    return curves(registry)


def curves(registry):
    found = {}
    for name, *point in rows(
        registry, "SELECT name, step, value FROM metrics ORDER BY launch, 2, 3"
    ):
        found.setdefault(name, []).append(tuple(point))
    return found


def epochs(*numbers, of=9):
    return "".join(f"Epoch [{n}/{of}] loss: {1 / n:.4f} val_acc: {n / 16}\n" for n in numbers)


SHAPES = {
    "names with spaces, and a clock": (
        "Iter:   50,  Train Loss:  2.5,  Val Acc: 76.50%,  Time: 0:00:09 *\n"
        "Iter:  100,  Train Loss: 1e+01,  Val Acc: 80.00%,  Time: 0:00:19\n",
        {"Train_Loss": [(50, 2.5), (100, 10)], "Val_Acc": [(50, 76.5), (100, 80)]},
    ),
    "an epoch and a split on earlier lines": (
        "".join(
            f"Epoch {n}\n-----\nTrain Loss: {n}.5, Acc: {n}%\nTest Error:\n Accuracy: 7{n}.5%\n"
            for n in (1, 2)
        ),
        {
            "Train_Loss": [(1, 1.5), (2, 2.5)],
            "Train_Acc": [(1, 1), (2, 2)],
            "Test_Accuracy": [(1, 71.5), (2, 72.5)],
        },
    ),
    "steps that restart in each epoch": (
        "".join(f"Epoch {e}/2, step {s}/20, loss = {e}.{s}\n" for e in (1, 2) for s in (10, 20)),
        {
            "loss": [(10, 1.1), (20, 1.2), (30, 2.1), (40, 2.2)],
            "epoch": [(10, 1), (20, 1), (30, 2), (40, 2)],
        },
    ),
    "an epoch that is printed after its batches": (
        "".join(
            f"batch 1/2 loss={e}.5\nbatch 2/2 loss={e}.25\nepoch {e} val_loss={e}.0\n"
            for e in (1, 2)
        ),
        {
            "loss": [(1, 1.5), (2, 1.25), (3, 2.5), (4, 2.25)],
            "val_loss": [(2, 1), (4, 2)],
            "epoch": [(1, 1), (2, 1), (2, 1), (3, 2), (4, 2), (4, 2)],
        },
    ),
    "a bar that prints each step twice": (
        "".join(
            f"\r\x1b[32m{10 * n:3}%|{'█' * n:10}| {n}/10 [00:0{n}<00:09, 1.80s/it, loss={loss}]"
            for n, loss in [(1, 0.5), (2, 0.5), (2, 0.25), (3, 0.25), (3, 0.125)]
        ),
        {"loss": [(1, 0.5), (2, 0.25), (3, 0.125)]},
    ),
    "a line that is glued to a bar": (
        "".join(
            f"epoch {n}\n 50%|#####     | 1/2 [00:43<00:43, 43.50s/it]Val Loss: 0.{n}\n"
            for n in (1, 2)
        ),
        {"Val_Loss": [(1, 0.1), (2, 0.2)]},
    ),
    "printed dicts": (
        "".join(
            f"INFO {{'step': {n}, 'loss': tensor(0.{n}), 'dice': [0.5, 0.{n}]}}\n" for n in (1, 2)
        ),
        {
            "loss": [(1, 0.1), (2, 0.2)],
            "dice_0": [(1, 0.5), (2, 0.5)],
            "dice_1": [(1, 0.1), (2, 0.2)],
        },
    ),
    "a printed table": (
        "Starting\n| Epoch | Training Loss | Val Acc |\n|---|---|---|\n"
        "| 1 | 0.5 | 0.25 |\n| 2 | 0.4 | 0.75 |\n",
        {"Training_Loss": [(1, 0.5), (2, 0.4)], "Val_Acc": [(1, 0.25), (2, 0.75)]},
    ),
    "names that differ in a digit": (
        "".join(f"[Epoch {n}] top1: 0.{n}\n[Epoch {n}] top5: 0.9\n" for n in (1, 2)),
        {"top1": [(1, 0.1), (2, 0.2)], "top5": [(1, 0.9), (2, 0.9)]},
    ),
    "the batches of an evaluation, and remarks": (
        "".join(
            f"Epoch {n} loss 0.{n}\nTest: [0/9] Acc@1 11.0\nTest: [5/9] Acc@1 12.0\n"
            f" * Acc@1 5{n}.0\n"
            f"val_loss improved from 9.5 to 0.{n}\nbest epoch: 1\n"
            "  (bn): BatchNorm2d(8, eps=1e-05)\n"
            for n in (1, 2)
        ),
        {"loss": [(1, 0.1), (2, 0.2)], "Test_Acc@1": [(1, 51), (2, 52)]},
    ),
    "both splits in a line": (
        "".join(f"Epoch {n} | Train: loss=0.{n} | Val: loss={n}.5 acc=0.{n}\n" for n in (1, 2)),
        {
            "Train_loss": [(1, 0.1), (2, 0.2)],
            "Val_loss": [(1, 1.5), (2, 2.5)],
            "Val_acc": [(1, 0.1), (2, 0.2)],
        },
    ),
    "splits after the values, and values that cannot be told apart": (
        "".join(
            f"Epoch {n} Acc: 0.{n} (train) {n}.5 (val) train/val loss: 3.5/4.5 f1: 0.1/0.2\n"
            for n in (1, 2)
        ),
        {"train_Acc": [(1, 0.1), (2, 0.2)], "val_Acc": [(1, 1.5), (2, 2.5)]},
    ),
    "a split above a line that repeats its epoch": (
        "".join(
            f"epoch: {n}, loss is: 0.{n}\ntesting\nepoch: {n}, loss is: {n}.5\n" for n in (1, 2)
        ),
        {"loss": [(1, 0.1), (2, 0.2)], "testing_loss": [(1, 1.5), (2, 2.5)]},
    ),
    "a second pass with another total": (
        "".join(f"Epoch {n}/2\n469/469 - loss: 0.{n}\n" for n in (1, 2)) + "313/313 - loss: 0.9\n",
        {"loss": [(469, 0.1), (938, 0.2)], "epoch": [(469, 1), (938, 2)]},
    ),
    "metrics above their epoch": (
        "".join(f"Train loss: 0.{n}\nVal acc: {n}.5\nEpoch {n} done\n" for n in (1, 2, 3)),
        {"Train_loss": [(1, 0.1), (2, 0.2), (3, 0.3)], "Val_acc": [(1, 1.5), (2, 2.5), (3, 3.5)]},
    ),
    "thousands, a fold and a second rank": (
        "".join(
            f"[rank{r}] Fold 1/3 step {n},000/3,000 [G loss: {r}.{n}]\n"
            for r in (0, 1)
            for n in (1, 2)
        ),
        {"G_loss": [(1000, 0.1), (2000, 0.2)]},
    ),
    "counts without names": (
        "".join(f"[{n}]\tvalid-logloss:0.{n}\n" for n in (1, 2)),
        {"valid-logloss": [(1, 0.1), (2, 0.2)]},
    ),
    "boxes with one value a line": (
        "".join(
            f"--------\n| rollout/ |   |\n|    ep_rew_mean | {n}.5 |\n| algo | PPO |\n"
            "| time/ |   |\n"
            f"|    iterations | {n} |\n|    total_timesteps | {64 * n} |\n--------\n"
            for n in (1, 2)
        ),
        {"rollout/ep_rew_mean": [(64, 1.5), (128, 2.5)]},
    ),
    "fractions of epochs, each before its bar": (
        "".join(
            f"\r 9%|#  | {n - 1}/8 [00:01<00:09]\r   \r{{'loss': '0.{n}', 'epoch': '{e}'}}\n"
            f"\r 9%|#  | {n}/8 [00:01<00:09]"
            for n, e in [(2, 0.5), (4, 1), (6, 1.5)]
        ),
        {"loss": [(2, 0.2), (4, 0.4), (6, 0.6)], "epoch": [(2, 0.5), (4, 1), (6, 1.5)]},
    ),
    "fractions of epochs, glued to their bars": (
        "".join(
            f" 9%|#  | {n}00/900 [00:01<00:09, 1.0it/s]{{'loss': 0.{n}, 'epoch': 0.{n}}}\n"
            f"{{'eval_loss': {n}.5, 'epoch': 0.{n}}}\n"
            for n in (1, 2)
        ),
        {
            "loss": [(100, 0.1), (200, 0.2)],
            "eval_loss": [(100, 1.5), (200, 2.5)],
            "epoch": [(100, 0.1), (100, 0.1), (200, 0.2), (200, 0.2)],
        },
    ),
    "fractions of epochs, long after their bar": (
        "100%|###| 900/900 [00:01<00:00, 1.0it/s]"
        + "".join(f"{{'loss': {n}.5, 'epoch': 0.{n}}}\n" for n in (2, 4))
        + "100%|###| 900/900 [00:01<00:00, 1.0it/s]\n",
        {"loss": [(1, 2.5), (2, 4.5)], "epoch": [(1, 0.2), (2, 0.4)]},
    ),
    "nothing but dicts with fractions of epochs": (
        "".join(f"{{'loss': 0.{n}, 'epoch': {n / 2}}}\n" for n in (1, 2, 3, 4)),
        {"loss": [(n, n / 10) for n in (1, 2, 3, 4)], "epoch": [(n, n / 2) for n in (1, 2, 3, 4)]},
    ),
    "the running averages of an evaluation": (
        "".join(
            f"Epoch {n} loss 0.{n}\nTest: [0/9] err: 9.0 Acc@1: 11.0 (11.0)\n"
            f"Test: [9/9] err: 8.0 Acc@1: 12.0 ( {n}.5)\n"
            for n in (1, 2)
        ),
        {"loss": [(1, 0.1), (2, 0.2)], "Test_Acc@1": [(1, 1.5), (2, 2.5)]},
    ),
    "COCO's summary": (
        "".join(
            f"Epoch {n} loss 0.{n}\n"
            + "".join(
                f"IoU metric: {kind}\n"
                + "".join(
                    f" Average Precision  (AP) @[ IoU={iou:9} | area=   all | maxDets=100 ]"
                    f" = 0.{n}{k}{at}\n"
                    for at, iou in enumerate(["0.50:0.95", "0.50", "0.75"])
                )
                for k, kind in enumerate(["bbox", "segm"])
            )
            for n in (1, 2)
        ),
        {"loss": [(1, 0.1), (2, 0.2)]}
        | {
            f"val_{kind}_{name}": [(n, float(f"0.{n}{k}{at}")) for n in (1, 2)]
            for k, kind in enumerate(["bbox", "segm"])
            for at, name in enumerate(["AP", "AP50", "AP75"])
        },
    ),
    "two tables in turn, with bars and a row for each class": (
        "".join(
            f"  Epoch   box_loss   cls_loss\n  {n}/9   1.{n}   2.{n}: 100%|##| 4/4 [00:05<00:00]\n"
            "  Class   Box(P   mAP50): 100%|##| 8/8 [00:03<00:00]\n"
            f"  all   0.9   0.{n}\n  cat   0.5   0.5\n"
            for n in (1, 2)
        ),
        {
            "box_loss": [(1, 1.1), (2, 1.2)],
            "cls_loss": [(1, 2.1), (2, 2.2)],
            "mAP50": [(1, 0.1), (2, 0.2)],
        },
    ),
    "a split in the epoch's name": (
        "".join(
            f"Epoch(train) [{n}][5/5] loss: 0.{n}\nEpoch(val) [{n}][2/2] top1: {n}.5\n"
            for n in (1, 2)
        ),
        {
            "train_loss": [(5, 0.1), (10, 0.2)],
            "val_top1": [(5, 1.5), (10, 2.5)],
            "epoch": [(5, 1), (5, 1), (10, 2), (10, 2)],
        },
    ),
    "a second counter below the metrics": (
        "".join(
            f"Learning iteration {n}/9\nMean reward: {n}.5\nTotal timesteps: {n}000\n"
            for n in (1, 2, 3)
        ),
        {"Mean_reward": [(1, 1.5), (2, 2.5), (3, 3.5)]},
    ),
    "names of two words without a sign": (
        "".join(f"Iter {n}: loss 0.{n}, Learning Rate 0.5 | valid rse {n}.5\n" for n in (1, 2)),
        {
            "loss": [(1, 0.1), (2, 0.2)],
            "Learning_Rate": [(1, 0.5), (2, 0.5)],
            "valid_rse": [(1, 1.5), (2, 2.5)],
        },
    ),
    "a source line's number": (
        "".join(f"solver.cpp:228] Iteration {n}, loss = 0.{n}\n" for n in (1, 2)),
        {"loss": [(1, 0.1), (2, 0.2)]},
    ),
    "a count of right answers": (
        "".join(f"Epoch {n}: Test set: Accuracy: 98{n}/1000 (98.{n}%)\n" for n in (1, 2)),
        {"Test_Accuracy": [(1, 98.1), (2, 98.2)]},
    ),
    "a count of right answers without a percentage": (
        "".join(f"Epoch {n}: loss 0.{n} accuracy 80{n}/1000\n" for n in (1, 2)),
        {"loss": [(1, 0.1), (2, 0.2)], "accuracy": [(1, 0.801), (2, 0.802)]},
    ),
    "two whole percentages, of which neither is named": (
        "".join(f"Epoch {n}: loss 0.{n} acc: 8{n}/91\n" for n in (1, 2)),
        {"loss": [(1, 0.1), (2, 0.2)]},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_metric_lines_become_curves(shape, lite, tmp_path):
    text, expected = SHAPES[shape]
    assert ingest(lite, tmp_path, text) == expected


@pytest.mark.parametrize(
    ("encoding", "end"),
    [("utf-16", "\r\n"), ("utf-8-sig", "\r"), ("cp1252", "\r\n"), ("utf-32", "\n")],
)
def test_encodings_and_line_ends_make_no_difference(encoding, end, lite, tmp_path):
    text = f"Namespace(user='Müller', lr=0.5)\n{epochs(1, 2)}".replace("\n", end)
    assert ingest(lite, tmp_path, text.encode(encoding))["loss"] == [(1, 1), (2, 0.5)]
    assert settings(lite)["user"] == "Müller"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "access.log",
            "".join(f'10.0.0.{n} - - "GET /step/{n} HTTP/1.1" 200 {n} 0.03\n' for n in range(9)),
        ),
        (
            "build.log",
            "".join(f"Step {n}/9 : RUN make size=1.{n} [{n}/9] Building\n" for n in range(9)),
        ),
        ("worker.log", "".join(f"batch {n} done, latency: 0.{n} rows: {n}\n" for n in range(9))),
        ("ping.log", "".join(f"round {n}: packet loss: {n}.0%\n" for n in range(9))),
        ("node.log", "".join(f"Synced epoch={n} balance=3.{n}\n" for n in range(9))),
        ("inference.log", "".join(f"Batch {n}/9 accuracy: 0.{n}\n" for n in range(9))),
        ("README.txt", epochs(1, 2, 3)),
        ("howto.txt", f"It prints:\n```\n{epochs(1, 2, 3)}```\n"),
        ("data/train.txt", epochs(1, 2, 3)),
        ("train.log", "Namespace(lr=0.1, epoch=3)\nEpoch 1 loss: 0.5\n"),
        ("noise.log", random.Random(0).randbytes(200_000)),
        ("long.log", "epoch 1 loss: 0.5 " * 200_000),
    ],
    ids=lambda each: each if len(each) < 20 else "",
)
def test_other_text_is_no_run(name, text, lite, tmp_path):
    write(tmp_path / name, text)
    with pytest.raises(SourceError, match="No run was found"):
        lite.ingest(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Namespace(lr=1e-3, dims=(2, -3), out=PosixPath('a/b'))",
            {"lr": 0.001, "dims": [2, -3], "out": "a/b"},
        ),
        ("Config(net=<Net object at 0x7f>,\n       n=2)", {"net": "<Net object>", "n": 2}),
        ("2026-01-02 03:04:05 INFO {'a': {'b': None},\n 'c': True}", {"a": {"b": None}, "c": True}),
        ("python train.py --lr 0.1 --no-cuda --size=2", {"lr": 0.1, "no_cuda": True, "size": 2}),
        (
            "   lr: 0.1\t[default: 1]\n name: a b\n  dir: ./x\n none:",
            {"lr": 0.1, "name": "a b", "dir": "./x"},
        ),
        ("SOLVER:\n  LR: 0.1\n  STEPS:\n  - 5", {"SOLVER": {"LR": 0.1, "STEPS": [5]}}),
        ("Namespace(a=__import__('os').getcwd(), b=1)", {"a": "__import__('os').getcwd()", "b": 1}),
        ("a: run#3\nb: 2024_01_02\nc: 1234e56", {"a": "run#3", "b": "2024_01_02", "c": "1234e56"}),
        ("{'cut': 1, ...\nNamespace(a=1, b=2)", {"a": 1, "b": 2}),
        ("Loading: done\nsome words", {}),
    ],
)
def test_printed_settings(text, expected):
    assert printed_settings(text.split("\n")) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.ini", "# a remark\n[train]\nlr = 0.5  # checked\nname = a b\n"),
        ("config.toml", "[train]\ndims = [\n  1,\n]\nlr = 0.5\n"),
        ("args.txt", "{'train': {'lr': 0.5}, 'seed': 1}"),
        ("all.json", '{"args": {"train": {"lr": 0.5}, "batch_size": 1, "epochs": 9, "lr": 1}}'),
        ("debug.json", '{"train": {"lr": 0.5}, "batch_size": 1, "epochs": 9, "optimizer": "sgd"}'),
    ],
)
def test_settings_beside_a_log(name, text, lite, tmp_path):
    write(tmp_path / name, text)
    ingest(lite, tmp_path, epochs(1, 2))
    assert settings(lite)["train.lr"] == "0.5"


def test_printed_secrets_are_stored_nowhere(lite, tmp_path):
    text = f"Namespace(lr=0.1, opts=['WANDB.API_KEY', 'hunter2hunter2'])\n{epochs(1, 2)}"
    ingest(lite, tmp_path, f"{text}OSError: https://me:hunter2hunter2@host/x failed\n")
    stored = rows(lite, "SELECT value FROM params UNION ALL SELECT failure FROM runs")
    assert len(stored) == 3
    assert "hunter2" not in str(stored)


@pytest.mark.parametrize(
    ("text", "status", "failure"),
    [
        (epochs(8, 9), "finished", None),
        (epochs(7, 8), "unknown", None),
        (
            epochs(1, 2) + 'Traceback (most recent call last):\n  File "a.py"\nKeyError: 3\n',
            "failed",
            "KeyError: 3",
        ),
        (epochs(1) + "ValueError: retried\n" + epochs(2), "unknown", None),
        (epochs(8, 9) + "Exception ignored in: <x>\nAttributeError: y\n", "finished", None),
        (epochs(1, 2) + "KeyboardInterrupt\n", "stopped", None),
        (
            epochs(1, 2) + "error: *** JOB 7 ON n1 CANCELLED DUE TO TIME LIMIT ***\n",
            "failed",
            "JOB 7 ON n1 CANCELLED DUE TO TIME LIMIT",
        ),
        ("Epoch 2/2 step 1/9 loss 0.5\nEpoch 2/2 step 2/9 loss 0.4\n", "unknown", None),
    ],
    ids=range(8),
)
def test_how_a_run_ended(text, status, failure, lite, tmp_path):
    ingest(lite, tmp_path, text)
    assert rows(lite, "SELECT status, failure FROM runs") == [(status, failure)]


def test_trainings_in_one_log_are_launches_with_their_own_settings_and_times(lite, tmp_path):
    def launch(lr, hour, *numbers):
        lines = [f"Namespace(lr={lr}, seed=0)", *epochs(*numbers).splitlines()]
        return "".join(
            f"2026-03-01 {hour:02}:{10 * n:02}:00 - {line}\n" for n, line in enumerate(lines)
        )

    text = launch(0.1, 1, 1, 2, 3) + launch(0.2, 2, 1, 2) + launch(0.3, 3, 3, 4)
    write(tmp_path / "train.log", text)
    [problem] = lite.ingest(tmp_path).problems
    assert problem.cause.startswith("the run has 2 trainings that each began at the start")
    query = "SELECT launch, step FROM metrics WHERE name = 'loss' AND NOT abandoned ORDER BY step"
    assert rows(lite, query) == [(1, 1), (1, 2), (2, 3), (2, 4)]
    assert settings(lite)["lr"] == "0.3"
    assert rows(lite, "SELECT active_hours FROM run_summary") == [(pytest.approx(40 / 60),)]


@pytest.mark.parametrize(
    ("ending", "measured"), [("Best model. Test acc: 81.5", [2]), ("Test acc: 81.5", [])]
)
def test_a_final_result_goes_to_the_checkpoint_that_it_is_known_to_be_of(
    ending, measured, lite, tmp_path
):
    save(tmp_path / "best.pt", 1, epoch=2)
    save(tmp_path / "last.pt", 2, epoch=3)
    assert ingest(lite, tmp_path, f"{epochs(1, 2, 3)}{ending}\n")["Test_acc"] == [(3, 81.5)]
    assert scores(lite) == {"best.pt": 0.125, "last.pt": 0.1875}
    query = "SELECT step FROM evaluations JOIN checkpoints USING (checkpoint_id) WHERE value = 81.5"
    assert [step for (step,) in rows(lite, query)] == measured


def test_which_logs_are_runs(lite, tmp_path):
    logs = {
        "loose/lstm.log": (1, 2),
        "loose/gru.log": (2, 3),
        "resumed/log_2026_1_9_10_00.txt": (3, 4),
        "resumed/log_2026_1_10_09_00.txt": (5, 6),
        "own/train.log": (4, 5),
        "jobs/slurm-2.out": (6, 7),
    }
    for path, numbers in logs.items():
        write(tmp_path / path, epochs(*numbers))
    write(tmp_path / "jobs/slurm-1.out", epochs(4, 5) + "MemoryError\n")
    save(tmp_path / "own/pyt_save/model.pt", 1)
    lite.ingest(tmp_path)
    assert [(run.name, run.steps, run.status) for run in lite.runs()] == [
        ("jobs/slurm-2", 7, "unknown"),
        ("loose/gru", 3, "unknown"),
        ("loose/lstm", 2, "unknown"),
        ("own", 5, "failed"),
        ("resumed", 6, "unknown"),
    ]


def test_a_growing_log_gives_what_the_whole_does_and_only_its_end_is_parsed(
    lite, tmp_path, monkeypatch
):
    def lines(first, last):
        batches = "".join(f"Epoch {{0}} [{n}/100] loss: 0.{n} {'.' * 80}\n" for n in range(1, 101))
        return "".join(f"{batches}Val acc: 0.{{0}}\n".format(n) for n in range(first, last))

    ingest(lite, tmp_path / "grown", lines(1, 40))
    parsed, add = [], scanner.Scanner.add
    monkeypatch.setattr(
        scanner.Scanner, "add", lambda self, text: (parsed.append(text), add(self, text))
    )
    grown = ingest(lite, tmp_path / "grown", lines(1, 42))
    assert parsed[-1] == lines(40, 42)
    assert grown["Val_acc"][-1] == (4100, 0.41)
    lite.forget("grown")
    assert ingest(lite, tmp_path / "whole", lines(1, 42)) == grown


@pytest.mark.parametrize("left_out", ["nothing", "args.json"])
def test_the_sweep_is_as_its_truth_says(left_out, lite, shared, tmp_path):
    source = shared / "trained/sweep"
    shutil.copytree(
        source / "results", tmp_path / "results", ignore=shutil.ignore_patterns(left_out)
    )
    lite.ingest(tmp_path / "results")
    truths = json.loads((source / "truth.json").read_text())
    assert {run.name for run in lite.runs()} == truths.keys()
    for name, truth in truths.items():

        def own(columns, source, condition="1 = 1", name=name):
            return rows(
                lite, f"SELECT {columns} FROM {source} WHERE run = '{name}' AND {condition}"
            )

        curve = own("value", "metrics", "name = 'val_acc' AND NOT abandoned ORDER BY step")
        assert [value for (value,) in curve] == truth["val_acc"]
        best = own("epoch, score", "checkpoints", "is_best")
        assert best == [(truth["best_epoch"], pytest.approx(truth["best_acc"]))]
        tested = {round(v, 1) for (v,) in own("value", "evaluations", "benchmark = 'test_acc'")}
        assert tested == {truth.get("test_acc")} - {None}
        [run] = [run for run in lite.runs() if run.name == name]
        assert run.status == truth["status"].replace("crashed", "failed")
        assert [run.parent_run] == ([parent["run"] for parent in truth["parents"]] or [None])


def test_a_pattern_in_the_config_reads_what_no_guess_does(lite, tmp_path):
    write(tmp_path / "sim.out", "".join(f"tick {n} -> 0.{n} loss 9.5\n" for n in range(1, 11)))
    write(tmp_path / "other/train.log", epochs(1, 2))
    unread = lite.ingest(tmp_path).unread
    assert [(each.location, each.kind) for each in unread] == [(f"{tmp_path}/sim.out", "log")]
    for name in ("val_loss", "energy"):
        pattern = rf"tick (?P<step>\d+) -> (?P<{name}>\S+)"
        write(tmp_path / "registry.toml", f"[[log]]\nfiles = '*.out'\npattern = '{pattern}'\n")
        assert lite.ingest(tmp_path).unread == []
        found = curves(lite)
        assert found.keys() == {"loss", "val_acc", name}
        assert found[name][:2] == [(1, 0.1), (2, 0.2)]


def test_explain_names_the_reader_the_lines_and_what_is_left(lite, tmp_path):
    write(tmp_path / "run/train.log", epochs(1, 2))
    line = epochs(1).strip()
    write(tmp_path / "run/plot.png", b"png")
    save(tmp_path / "run/best.pt", 1, epoch=2)
    assert [(row.reader, row.role, row.detail) for row in lite.explain(tmp_path)[1:]] == [
        ("generic", "checkpoint", "step 2, epoch 2"),
        ("generic", "not read", "No reader uses such a file."),
        ("generic", "printed log", "its curves run over epochs"),
        ("generic", "curves", f"loss (2 points), val_acc (2 points) from lines like: {line}"),
    ]
    assert [row.role for row in lite.explain(tmp_path / "run/plot.png")] == ["run", "not read"]


def test_names_that_differ_only_in_digits_stay_apart(lite, tmp_path):
    names = ["mAP@0.50", "mAP@0.75", "acc_100", "acc_200"]
    text = "".join(f"Epoch{n} {name}: 0.{n}\n" for n in (1, 2) for name in names)
    assert ingest(lite, tmp_path, text) == {name: [(1, 0.1), (2, 0.2)] for name in names}


def test_an_equal_first_value_makes_no_copy(lite, tmp_path):
    write(tmp_path / "run/train.log", epochs(1, 2, 3))
    write(tmp_path / "slurm-7.out", epochs(1, 4, 5))
    write(tmp_path / "slurm-8.out", epochs(1, 2))
    lite.ingest(tmp_path)
    assert [(run.name, run.steps) for run in lite.runs()] == [("run", 3), ("slurm-7", 5)]


def test_an_ingest_while_a_resume_starts_up_does_not_lose_it(lite, tmp_path):
    def steps(first, last):
        return "".join(f"step {n} loss: 0.5 {'.' * 200}\n" for n in range(first, last))

    text = f"Namespace(lr=0.1, seed=0)\n{steps(1, 1500)}Namespace(lr=0.2, seed=0)\n"
    ingest(lite, tmp_path, text)
    ingest(lite, tmp_path, text + steps(1500, 1510))
    assert rows(lite, "SELECT count(*) FROM launches") == [(2,)]
    assert settings(lite)["lr"] == "0.2"


@pytest.mark.parametrize("folder", ["run", "jobs"])
def test_a_job_that_crashed_and_was_resumed_is_one_finished_run(folder, lite, tmp_path):
    write(tmp_path / "run/train.log", epochs(1, 2, 3, 4, of=4))
    write(tmp_path / folder / "slurm-1.out", epochs(1, 2, of=4) + "MemoryError\n")
    write(tmp_path / folder / "slurm-2.out", epochs(3, 4, of=4))
    lite.ingest(tmp_path)
    assert [(run.name, run.steps, run.status) for run in lite.runs()] == [("run", 4, "finished")]


def test_a_file_named_best_shows_where_epochs_count_from(lite, tmp_path):
    save(tmp_path / "best.pt", 1, epoch=1)
    ingest(
        lite,
        tmp_path,
        "".join(f"Epoch {n} val_acc {v}\n" for n, v in [(1, 0.5), (2, 0.75), (3, 0.25)]),
    )
    assert scores(lite) == {"best.pt": 0.75}


def test_the_accuracy_of_training_batches_is_no_score(lite, tmp_path):
    save(tmp_path / "epoch_1.pt", 1)
    lines = (f"Epoch {e} [{s}/2] loss: 0.5 acc: 0.{e}{s}\n" for e in (1, 2) for s in (1, 2))
    assert "acc" in ingest(lite, tmp_path, "".join(lines))
    assert scores(lite) == {"epoch_1.pt": None}


@pytest.mark.parametrize("name", ["nohup.out", "train.log", "output", "slurm/slurm-1.out"])
def test_a_console_above_a_trainers_run_is_named_and_no_second_run(name, lite, tmp_path):
    log(tmp_path / "lightning_logs/version_0", {"loss": {1: 1, 2: 0.5}})
    write(tmp_path / name, epochs(*range(1, 10)))
    unread = [each.location for each in lite.ingest(tmp_path).unread]
    assert unread == [f"{tmp_path}/{name}"]
    assert [run.name for run in lite.runs()] == ["lightning_logs/version_0"]


@pytest.mark.parametrize(
    ("name", "header", "heading", "line"),
    [
        ("train.log", "", "--- Fold {0}/2 ---\n", "Epoch {1}/2 val_acc: 0.{0}{1}\n"),
        ("train.log", "", "", "fold={0} epoch={1} val_acc=0.{0}{1}\n"),
        ("log.csv", "fold,epoch,val_acc\n", "", "{0},{1},0.{0}{1}\n"),
    ],
)
def test_each_fold_has_its_own_curves_and_none_stands_for_the_run(
    name, header, heading, line, lite, tmp_path
):
    folds = [heading.format(f) + line.format(f, 1) + line.format(f, 2) for f in (1, 2)]
    assert ingest(lite, tmp_path, header + folds[0], name)["val_acc"] == [(1, 0.11), (2, 0.12)]
    assert ingest(lite, tmp_path, header + "".join(folds), name) == {
        "fold_1/val_acc": [(1, 0.11), (2, 0.12)],
        "fold_2/val_acc": [(1, 0.21), (2, 0.22)],
    }
    assert rows(lite, "SELECT count(*) FROM metrics WHERE abandoned") == [(0,)]
    assert [(run.steady_score, run.status) for run in lite.runs()] == [(None, "unknown")]


def test_a_seed_for_each_episode_makes_no_trainings(lite, tmp_path):
    text = "episode,seed,reward\n" + "".join(f"{n},{7 * n},0.5\n" for n in range(1, 7))
    assert ingest(lite, tmp_path, text, "log.csv").keys() == {"seed", "reward"}


def test_an_unrelated_training_takes_over_no_point_of_the_one_before(lite, tmp_path):
    first = "".join(f"step {n} loss: 0.5 val_acc: 0.9\n" for n in (10, 20, 30, 40))
    write(tmp_path / "train.log", first + "step 15 loss: 0.7\nstep 30 loss: 0.6\n")
    lite.ingest(tmp_path)
    query = "SELECT name, step FROM metrics WHERE NOT abandoned ORDER BY step"
    assert rows(lite, query) == [("loss", 15), ("loss", 30)]


@pytest.mark.parametrize("has_model", [False, True])
def test_dated_logs_that_start_afresh_are_runs_unless_they_share_models(has_model, lite, tmp_path):
    write(tmp_path / "a/train_2026-01-09.log", epochs(1, 2))
    write(tmp_path / "a/train_2026-01-10.log", epochs(3, 4))
    write(tmp_path / "a/train_2026-01-11.log", epochs(1, 2, 3).replace("loss: ", "loss: 1"))
    if has_model:
        save(tmp_path / "a/best.pt", 1)
    report = lite.ingest(tmp_path)
    expected = [("a", 3)] if has_model else [("a/train_2026-01-09", 4), ("a/train_2026-01-11", 3)]
    assert [(run.name, run.steps) for run in lite.runs()] == expected
    assert (len(report.problems), report.unread) == (has_model, [])


def test_a_copy_of_a_log_adds_no_launch(lite, tmp_path):
    write(tmp_path / "stdout.log", "Starting\n" + epochs(1, 2, 3))
    assert len(ingest(lite, tmp_path, epochs(1, 2, 3))["loss"]) == 3


def test_tables_of_metrics_without_steps_are_named(lite, tmp_path):
    write(tmp_path / "run/train.log", epochs(1, 2))
    write(tmp_path / "a/cv.csv", "fold,val_acc\n1,0.5\n2,0.6\n")
    write(tmp_path / "a/prices.csv", "day,value\n1,0.5\n2,0.6\n")
    write(tmp_path / "b/out.txt", "train_loss  val_loss\n0.9  0.8\n0.7  0.7\n")
    unread = {each.location for each in lite.ingest(tmp_path).unread}
    assert unread == {f"{tmp_path}/a/cv.csv", f"{tmp_path}/b/out.txt"}


def test_a_config_alone_is_an_empty_run_only_among_results(lite, tmp_path):
    for folder in ("runs/a", "configs/b", "experiments/c"):
        write(tmp_path / folder / "config.yaml", "train:\n  lr: 0.1\n  batch_size: 4\n")
    write(tmp_path / "runs/server/config.yaml", "port: 80\n")
    lite.ingest(tmp_path)
    assert rows(lite, "SELECT name, is_empty FROM runs") == [("runs/a", True)]


def test_explain_names_the_files_that_make_a_folder_a_run(lite, tmp_path):
    for name in ("a.png", "b.png", "notes.md", "args.json"):
        write(tmp_path / name, {"lr": 0.1})
    write(tmp_path / "lstm.log", epochs(1, 2))
    assert "because of args.json and lstm.log." in lite.explain(tmp_path)[0].detail


@pytest.mark.parametrize(
    ("message", "stored"),
    [
        ("login failed with password hunter2 for me", "login failed with password *** for me"),
        ("the password is 'open sesame'", "the password is ***"),
        ("password authentication failed", "password authentication failed"),
    ],
)
def test_a_password_in_an_errors_sentence_is_masked(message, stored, lite, tmp_path):
    ingest(lite, tmp_path, f"{epochs(1, 2)}OSError: {message}\n")
    assert rows(lite, "SELECT failure FROM runs") == [(f"OSError: {stored}",)]


def test_lines_read_by_column_give_what_single_lines_do(monkeypatch):
    places = [(e, s) for e in (1, 2, 1) for s in (*range(10, 30), 12, *range(30, 40))]
    text = "".join(
        f"2026-01-02 03:04:{s} Epoch {e}/2 step {s}/{50 + 9 * (s == 35)} loss: {e}.{s}\n"
        + "Validating\n" * (s % 9 == 0)
        for e, s in places
    )

    def scanned():
        found = scanner.Scanner(scanner.Position())
        found.add(text)
        return found.rows, found.series, found.position, found.heads, found.closing_row

    by_column = scanned()
    monkeypatch.setattr(scanner, "_FEWEST_ALIKE", len(places))
    assert scanned() == by_column


@pytest.mark.parametrize(
    "heading",
    [
        "Running validation on the untrained model to get a baseline for this run",
        "Evaluation before Training",
    ],
)
def test_an_evaluation_before_the_first_epoch_is_no_training(lite, tmp_path, heading):
    named = "Training\n" if "Training" in heading else ""
    text = "".join(f"Epoch {n}\n{named}loss: {n}.5\n" for n in (1, 2, 3))
    found = ingest(lite, tmp_path / "run", f"{heading}\nloss: 9.0\n{text}")
    assert list(found.values()) == [[(1, 1.5), (2, 2.5), (3, 3.5)]]


@pytest.mark.parametrize(
    ("line", "is_named"),
    [
        ("{n}:\tlearn: 0.{n}512\ttest: 0.{n}6\tbest: 0.6 (0)\ttotal: 50ms\tremaining: 4s", True),
        ("2026-01-02 10:00:0{n} 第{n}轮 损失\uff1a0.{n}1 准确率\uff1a0.9{n}", True),
        ("Época {n}/9 - pérdida: 0.{n}1 - exactitud: 0.9{n}", True),
        ("Эпоха {n}, ошибка = 0,{n}1", True),
        ("request {n} took: 0.{n}1 s", False),
        ("worker {n} has version: 1.{n}.2", False),
    ],
)
def test_a_log_with_unknown_words_is_named_as_unread(lite, tmp_path, line, is_named):
    save(tmp_path / "run/model.pt", 1)
    for name in ("run/train.log", "loose/train.log"):
        write(tmp_path / name, "".join(line.format(n=n) + "\n" for n in range(1, 9)))
    assert [each.kind for each in lite.ingest(tmp_path).unread] == ["log", "log"] * is_named


def test_a_value_with_thousands_is_whole_and_one_with_a_decimal_comma_is_not_cut(lite, tmp_path):
    text = "step 1 loss 7.1 ppl 1,200.5 reward: 950\nstep 2 loss 6.4 ppl 600.5 reward: 1,020\n"
    found = ingest(lite, tmp_path, text + "step 3 loss 5,25\nstep 4 loss 4,125\n")
    assert found == {
        "loss": [(1, 7.1), (2, 6.4)],
        "ppl": [(1, 1200.5), (2, 600.5)],
        "reward": [(1, 950), (2, 1020)],
    }


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("Test acc: 0.5\n", [(1, 0.1), (2, 0.2), (3, 0.3)]),
        ("Val acc: 0.4\n", [(1, 0.2), (2, 0.3), (3, 0.4)]),
        ("MemoryError\n", [(1, 0.2), (2, 0.3)]),
    ],
)
def test_an_evaluation_above_the_line_of_its_epoch(ending, expected, lite, tmp_path):
    text = "".join(f"Val acc: 0.{n}\nEpoch {n} done, train loss 1.{n}\n" for n in (1, 2, 3))
    assert ingest(lite, tmp_path, text + ending)["Val_acc"] == expected


@pytest.mark.parametrize("form", ["args: {{'lr': {}, 'epochs': 9}}", "lr: {}\nepochs: 9\nseed: 1"])
def test_the_wait_before_a_resume_is_no_training_time(form, lite, tmp_path):
    text = ""
    for hour, lr, numbers in ((10, 0.1, (1, 2, 3)), (19, 0.2, (4, 5, 6))):
        text += form.format(lr) + "\n"
        text += "".join(f"2026-03-01 {hour}:0{n}:00 {epochs(n)}" for n in numbers)
    ingest(lite, tmp_path, text)
    assert lite.runs()[0].active_hours == pytest.approx(4 / 60)
    query = "SELECT launch, number FROM launch_params WHERE key = 'lr' ORDER BY 1"
    assert rows(lite, query) == [(0, 0.1), (1, 0.2)]


def two_trainings(first, second, line="epoch {} val_acc {}\n"):
    """The lines of two trainings over these epochs, whose accuracies are 0.8... and 0.2..."""
    pairs = [(n, f"0.8{n}") for n in first] + [(n, f"0.2{n}") for n in second]
    return "".join(line.format(*pair) for pair in pairs)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.log", two_trainings(range(5), (1, 2, 3))),
        ("history.csv", "epoch,val_acc\n" + two_trainings(range(1, 8), (2, 4, 6), "{},{}\n")),
    ],
)
def test_the_first_points_of_an_earlier_training_are_not_spliced_in(name, text, lite, tmp_path):
    write(tmp_path / name, text)
    lite.ingest(tmp_path)
    assert rows(lite, "SELECT count(*), max(value) < 0.3 FROM metrics WHERE NOT abandoned") == [
        (3, True)
    ]


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ({"model.pt": 4}, [None]),
        ({"big.pt": 4, "small.pt": 6}, [None, 0.26]),
        ({"epoch_4.pt": 4, "epoch_6.pt": 6}, [0.24, 0.26]),
    ],
)
def test_a_model_does_not_get_the_score_of_another_training(saved, expected, lite, tmp_path):
    write(tmp_path / "train.log", two_trainings(range(1, 5), range(1, 7)))
    for name, epoch in saved.items():
        save(tmp_path / name, epoch, epoch=epoch)
    lite.ingest(tmp_path)
    assert scores(lite) == dict(zip(saved, expected, strict=True))


@pytest.mark.parametrize(("epoch", "score"), [(2, None), (5, 5 / 16)])
def test_models_that_a_later_trial_left_get_nothing_from_the_log(epoch, score, lite, tmp_path):
    write(tmp_path / "train.log", epochs(*range(1, 10)) + "Test acc: 0.5\n")
    save(tmp_path / "last.pt", 1, epoch=epoch)
    assert len(lite.ingest(tmp_path).problems) == (score is None)
    assert scores(lite) == {"last.pt": score}
    assert len(lite.benchmarks()) == (score is not None)


def test_a_line_that_recalls_the_best_epoch_is_no_point_of_the_curve(lite, tmp_path):
    text = "".join(f"{epochs(n)}Best so far: epoch 1, val_acc 0.5\n" for n in (1, 2, 3))
    assert ingest(lite, tmp_path, text)["val_acc"] == [(n, n / 16) for n in (1, 2, 3)]


@pytest.mark.parametrize(
    "line", ["[{name}] val acc: {value}", "Epoch {n} | {name} | val acc: {value}"]
)
def test_two_evaluations_under_one_name_are_two_curves(line, lite, tmp_path):
    text = ""
    for n in (1, 2, 3):
        text += f"Epoch {n} train loss 0.{n}\n"
        for name, value in (("cifar", f"0.8{n}"), ("svhn", f"0.2{n}")):
            text += line.format(n=n, name=name, value=value) + "\n"
    save(tmp_path / "model.pt", 1, epoch=3)
    found = ingest(lite, tmp_path, text + "Test acc: 0.8\nTest acc: 0.2\n")
    assert found["val_acc[0]"] == [(1, 0.81), (2, 0.82), (3, 0.83)]
    assert found["val_acc[1]"] == [(1, 0.21), (2, 0.22), (3, 0.23)]
    assert (scores(lite), list(lite.benchmarks())) == ({"model.pt": None}, [])


def test_logs_of_two_jobs_at_once_and_compressed_ones_are_named(lite, tmp_path):
    write(tmp_path / "a/train.log", epochs(1, 2, 3, 4, 1, 5, 2, 6, 3, 7, 4, 8, 5))
    write(tmp_path / "b/train.log.gz", gzip.compress(epochs(1, 2, 3).encode()))
    write(tmp_path / "resumed/train.log", epochs(1, 2, 3, 2, 3, 4, 3, 4, 5, 4, 5, 6))
    lite.ingest(tmp_path)
    assert [run.name for run in lite.runs()] == ["resumed"]
    unread = rows(lite, "SELECT location FROM unread_files ORDER BY 1")
    assert unread == [(str(tmp_path / "a/train.log"),), (str(tmp_path / "b/train.log.gz"),)]
    assert "looks like a log" in lite.explain(tmp_path / "b/train.log.gz")[0].detail
