"""A long log is read in pieces and followed, and gives what one reading of all of it gives."""

import json
import random
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from registry import Registry
from registry.derive import curve_blocks, scoring_curve
from registry.formats import events, pieces, wandb
from registry.ingestors.mlflow import database, file_store
from registry.plugins import cache
from registry.plugins.table_reader import TableReader
from registry.store.facts import StoredBehavior
from tests import event_writer
from tests import wandb_writer as w
from tests.dump import dump
from tests.ingest.moments import unreadable
from tests.ingest.test_bad_moments import differences
from tests.ingestors.folders import START, curve, log, problems, rows, save, write

EVENTS = f"events.out.tfevents.{START}.host.0"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A folder, in a world where a few lines are a long log."""
    monkeypatch.setattr(pieces, "PIECE_BYTES", 100)
    monkeypatch.setattr(scoring_curve, "LONG", 40)
    monkeypatch.setattr(scoring_curve, "_FEWEST_BLOCKS", 5)
    monkeypatch.setattr(curve_blocks, "_MOST_BLOCKS", 20)
    return tmp_path / "run"


def logged(steps):
    chance = random.Random(1)
    for n, step in enumerate(steps):
        row = {"step": step, "epoch": step // 25, "time": START + n, "loss": chance.random()}
        yield row | ({"val_loss": round(2 - step / 200 + chance.random(), 3)} if n % 3 else {})


def as_csv(found, delimiter=","):
    names = list(dict.fromkeys(name for row in found for name in row))
    lines = [names, *([str(row.get(name, "")) for name in names] for row in found)]
    return "".join(delimiter.join(line) + "\n" for line in lines)


def as_lines(found):
    return "".join(json.dumps(row) + "\n" for row in found)


def as_events(found):
    points = ((name, row) for row in found for name in ("loss", "val_loss") if name in row)
    records = (event_writer.scalar(n, row["step"], row[n], row["time"]) for n, row in points)
    return event_writer.header(START) + b"".join(records)


PLAIN = list(logged(range(1, 121)))
RESUMED = list(logged([*range(1, 61), *range(41, 91), *range(81, 141)]))
LONG_FORM = [
    {"step": row["step"], "split": split, "metric": "loss", "value": row["loss"]}
    for row in RESUMED
    for split in ("train", "val")
]
LOGS = {
    "csv": ("metrics.csv", as_csv(RESUMED).encode()),
    "decimal commas": ("log.csv", as_csv(PLAIN, ";").replace(".", ",").encode()),
    "utf-16": ("log.csv", as_csv(PLAIN).replace("\n", "\r\n").encode("utf-16")),
    "quoted lines": ("log.csv", as_csv([row | {"note": '"a\nb"'} for row in PLAIN]).encode()),
    "long form": ("metrics.csv", as_csv(LONG_FORM).encode()),
    "lines": ("train.jsonl", as_lines(RESUMED).encode()),
    "damaged lines": ("log.jsonl", as_lines(RESUMED).replace('p": 77', "").encode()),
    "a late name": ("log.jsonl", as_lines([*PLAIN, {"global_step": 3, "loss": 1}]).encode()),
    "events": (EVENTS, as_events(RESUMED)),
}


def assert_as_at_once(registry, run, new_database):
    with Registry(new_database("sqlite")) as clean:
        assert clean.ingest(run).bugs == []
        assert differences(dump(registry, exact=False), dump(clean, exact=False)) == {}


def counted(monkeypatch, module, name, size):
    """Return a list that gets the `size` of each result of a function."""
    real, sizes = getattr(module, name), []

    def call(*arguments, **options):
        sizes.append(size(result := real(*arguments, **options)))
        return result

    monkeypatch.setattr(module, name, call)
    return sizes


def cached_text(registry):
    with closing(sqlite3.connect(registry.database)) as connection:
        (row,) = connection.execute("SELECT * FROM _caches")
    return repr(cache.unpack(next(cell for cell in row if isinstance(cell, bytes))))


@pytest.mark.slow
@pytest.mark.parametrize("kind", LOGS)
def test_a_log_that_grows_by_any_portions_gives_the_same_rows(
    kind, run, lite, new_database, monkeypatch
):
    (name, data), chance = LOGS[kind], random.Random(kind)
    for step in (30, 55, 100):
        save(run / f"step_{step}.pt", step)
    for size in [*sorted(chance.sample(range(len(data)), 7)), len(data) - 3, len(data)]:
        write(run / name, data[:size])
        assert lite.ingest(run).bugs == []
    assert len(rows(lite, "SELECT * FROM metrics")) >= 1
    assert_as_at_once(lite, run, new_database)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 10**6)
    assert_as_at_once(lite, run, new_database)


@pytest.mark.parametrize(
    ("kind", "saved"), [("csv", "epoch_{}.pt"), ("lines", "step_{}.pt"), ("events", "step_{}.pt")]
)
def test_an_append_parses_and_scores_only_the_end(
    kind, saved, run, registry, new_database, monkeypatch
):
    found = list(logged([*range(1, 301), *range(251, 1001)]))
    name, form = LOGS[kind][0], {"csv": as_csv, "lines": as_lines, "events": as_events}[kind]
    for number in (3, 11, 30):
        save(run / saved.format(number * (25 if "step" in saved else 1)), number)
    write(run / name, form(found[:-5]))
    registry.ingest(run)
    write(run / name, form(found))
    with monkeypatch.context() as monkeypatch:
        read_back = counted(monkeypatch, scoring_curve, "read_points", len)

        parsed = counted(monkeypatch, events, "read_events", lambda f: len(f.scalars["loss"].steps))
        blocks = counted(monkeypatch, pieces.Pieces, "_block", lambda block: block.rows)
        assert registry.ingest(run).points_added > 5
    assert 5 <= sum(parsed + blocks) < 15
    assert sum(read_back) < 300
    assert_as_at_once(registry, run, new_database)


def test_a_change_above_the_new_end_is_seen(run, lite, new_database):
    save(run / "model.pt", 1)
    text = "step,loss\n" + "".join(f"{step},1.5\n" for step in range(99))
    for content in (text, text.replace("50,1.5", "50,2.5") + "99,1.5\n"):
        write(run / "log.csv", content)
        lite.ingest(run)
    assert curve(lite, "loss")[50] == (50, 2.5)
    assert_as_at_once(lite, run, new_database)


def test_a_log_that_is_rewritten_while_it_is_read_is_read_again(run, lite, monkeypatch):
    save(run / "model.pt", 1)
    text = "step,loss\n" + "".join(f"{step},1.5\n" for step in range(999))
    write(run / "log.csv", text)

    def and_then_rewritten(*given, real=TableReader.read, **options):
        found = real(*given, **options)
        with (run / "log.csv").open("r+") as file:
            file.write(text.replace("\n50,1.5", "\n50,9.5") + "999,1.5\n")
        return found

    with monkeypatch.context() as patch:
        patch.setattr(TableReader, "read", and_then_rewritten)
        lite.ingest(run)
    lite.ingest(run)
    assert curve(lite, "loss")[50] == (50, 9.5)


def test_a_word_in_a_sparse_column_is_named_and_a_secret_in_a_bad_line_is_not_kept(run, lite):
    save(run / "model.pt", 1)
    cells = {0: 0.5, 40: 0.4, 80: "tensor(0.3)"}
    lines = "".join(f"{step},1.5,{cells.get(step, '')}\n" for step in range(120))
    write(run / "log.csv", f"step,loss,val_loss\n{lines}")
    write(
        run / "log.jsonl", as_lines(PLAIN[:9]) + "https://me:hunter2@host\n" + as_lines(PLAIN[9:])
    )
    lite.ingest(run)
    assert "line 82: 'tensor(0.3)' is not a number" in problems(lite)["log.csv"]
    kept = cached_text(lite)
    assert ("invalid JSON" in kept, "hunter2" in kept) == (True, False)


def test_equal_logs_that_begin_with_nan_give_one_curve(run, lite):
    save(run / "model.pt", 1)
    for name in ("log.csv", "metrics.csv"):
        write(run / name, "step,loss\n1,nan\n2,0.5\n")
    lite.ingest(run)
    assert rows(lite, "SELECT DISTINCT name FROM metrics") == [("loss",)]


def test_a_log_that_was_cut_back_and_has_grown_again_has_its_new_points(run, lite):
    save(run / "model.pt", 1)
    for end, later in ((90, 1), (60, 1), (70, 2), (99, 2)):
        lines = (f"{step},{later if step >= 60 else 1}\n" for step in range(end))
        write(run / "log.csv", "step,loss\n" + "".join(lines))
        lite.ingest(run)
    assert curve(lite, "loss") == [(step, 1 + (step >= 60)) for step in range(99)]


def test_a_followed_log_outlives_a_bad_moment_and_a_new_launch(
    run, lite, new_database, monkeypatch
):
    log(run, {"lr": {1: 1, 50: 1}})
    write(run / "metrics.csv", as_csv(PLAIN[:80]))
    lite.ingest(run)
    write(run / "metrics.csv", as_csv(PLAIN[:100]))
    log(run, {"lr": {61: 1, 70: 1}}, START + 500)
    with unreadable(monkeypatch, to_open=[run / "metrics.csv"]):
        assert lite.ingest(run).bugs == []
    for count in (110, 120):
        write(run / "metrics.csv", as_csv(PLAIN[:count]))
        lite.ingest(run)
    query = "SELECT launch, count(*) FROM metrics WHERE name = 'loss' GROUP BY 1 ORDER BY 1"
    assert rows(lite, query) == [(0, 60), (1, 60)]
    assert_as_at_once(lite, run, new_database)


@pytest.mark.parametrize(("name", "form"), [("train.jsonl", as_lines), (EVENTS, as_events)])
def test_a_job_that_was_preempted_often_has_all_its_launches(name, form, lite, tmp_path):
    steps = [step for launch in range(150) for step in range(4 * launch + 1, 4 * launch + 8)]
    save(tmp_path / "run" / "model.pt", 1)
    write(tmp_path / "run" / name, form(list(logged(steps))))
    lite.ingest(tmp_path / "run")
    assert rows(lite, "SELECT count(*) FROM launches") == [(150,)]
    query = "SELECT step FROM metrics WHERE name = 'loss' AND NOT abandoned ORDER BY step"
    assert rows(lite, query) == [(step,) for step in range(1, 604)]
    assert problems(lite) == {}


def test_a_counter_that_goes_round_starts_no_launches_and_says_so(lite, tmp_path):
    save(tmp_path / "run" / "model.pt", 1)
    write(tmp_path / "run" / "log.csv", "step,loss\n" + "1,2\n2,1\n" * 150)
    lite.ingest(tmp_path / "run")
    assert rows(lite, "SELECT max(launch), count(*) FROM metrics") == [(0, 300)]
    assert "goes back 149 times without getting further" in problems(lite)["log.csv"]


def test_a_crash_loop_is_kept_and_a_table_without_a_loss_is_refused_aloud(lite, tmp_path):
    save(tmp_path / "run" / "model.pt", 1)
    for name, column in (("train.jsonl", "loss"), ("visits.jsonl", "x")):
        write(tmp_path / "run" / name, as_lines([{"iter": n % 2, column: n} for n in range(300)]))
    lite.ingest(tmp_path / "run")
    assert rows(lite, "SELECT name, count(*) FROM metrics GROUP BY name") == [("loss", 300)]
    assert problems(lite).keys() == {"train.jsonl", "visits.jsonl"}


def test_a_log_of_any_name_is_read_at_any_size_and_data_is_not(lite, tmp_path):
    save(tmp_path / "run" / "model.pt", 1)
    padded = [{"step": step, "loss": 1, "sample": "x" * 2**20} for step in range(17)]
    write(tmp_path / "run" / "train.jsonl", as_lines(padded))
    write(tmp_path / "run" / "texts.jsonl", as_lines([{"text": "step " * 2**18}] * 3))
    lite.ingest(tmp_path / "run")
    assert len(curve(lite, "loss")) == 17
    assert problems(lite) == {}


@pytest.mark.parametrize("shape", ["bends", "spans magnitudes", "diverges"])
def test_an_outline_scores_as_all_points_do(shape, new_database, tmp_path, monkeypatch):
    steps, chance = np.arange(60_000), np.random.default_rng(0)
    values = 3 + np.cos(steps / 12_000) + chance.normal(0, 0.3, len(steps))
    if shape == "spans magnitudes":
        values *= np.exp(chance.normal(0, 0.5, len(steps))) * (1 + 1e5 / (steps + 100))
    if shape == "diverges":
        values[50_000:] = np.nan
    lines = (f"{2 * step},{value:.5f}\n" for step, value in enumerate(values))
    write(tmp_path / "run" / "log.csv", "step,val_loss\n" + "".join(lines))
    for step in (20_001, 64_000, 90_111, 119_998):
        save(tmp_path / "run" / f"step_{step}.pt", step)
    found = []
    for long in (scoring_curve.LONG, 10**9):
        monkeypatch.setattr(scoring_curve, "LONG", long)
        with Registry(new_database("sqlite")) as registry:
            registry.ingest(tmp_path / "run")
            query = "SELECT score, steady_score, steady_error FROM checkpoints ORDER BY step"
            found.append(rows(registry, query))
    assert found[0] != found[1]
    for (score, steady, error), (exact, level, noise) in zip(*found, strict=True):
        assert score == exact
        assert steady == (level and pytest.approx(level, abs=2 * noise))
        assert error is noise is None or 0.5 < error / noise < 2


def test_a_reset_after_a_long_launch_is_found_without_reading_all_of_it(
    lite, tmp_path, monkeypatch
):
    first = [{"step": step, "lr": 1 - step / 1001} for step in range(1, 1001)]
    save(tmp_path / "run" / "model.pt", 1)
    write(
        tmp_path / "run" / "log.csv",
        as_csv([*first, {"step": 901, "lr": 1}, {"step": 902, "lr": 1}]),
    )
    monkeypatch.delattr(StoredBehavior, "points")
    assert lite.ingest(tmp_path / "run").bugs == []
    [(message,)] = rows(lite, "SELECT message FROM findings WHERE rule = 'resume-reset'")
    assert "lr jumped from 0.100899 to 1 at step 901" in message


# Trackers' logs. Each `*_files` gives the bytes of a run's files, by path.

WANDB = "wandb/run-20231114_{:06}-abc/run-abc.wandb"
MLFLOW = "mlruns/1/" + "a" * 32


def wandb_files(found, *opening, axis="global_step", start=START, every=()):
    records = [w.run("abc", {"api_key": "hunter2"}, start), *opening]
    for call, row in enumerate(found):
        values = {name: row[name] for name in row if name not in ("step", "time")}
        records += [w.row(call, values | {axis: row["step"]} if axis else values, start), *every]
    return {WANDB.format(start - START): w.framed(records)}


def mlflow_files(found):
    files = {f"{MLFLOW}/meta.yaml": f"artifact_uri: x\nstart_time: {START * 1000}\n".encode()}
    for name in ("loss", "val_loss"):
        lines = (f"{r['time'] * 1000} {r[name]} {r['step']}\n" for r in found if name in r)
        files[f"{MLFLOW}/metrics/{name}"] = "".join(lines).encode()
    return files


def dvclive_files(found):
    files = {}
    for name in ("loss", "val_loss"):
        lines = (f"{r['time'] * 1000}\t{r['step']}\t{r[name]}\n" for r in found if name in r)
        header = f"timestamp\tstep\t{name}\n"
        files[f"dvclive/plots/metrics/{name}.tsv"] = "".join([header, *lines]).encode()
    return files


def write_all(run, files):
    for path, data in files.items():
        if not (run / path).exists() or (run / path).read_bytes() != data:
            write(run / path, data)


def write_database(run, found):
    """Add the rows that MLflow's database does not have yet."""
    run.mkdir(exist_ok=True)
    with closing(sqlite3.connect(run / "mlflow.db")) as connection, connection:
        connection.executescript(f"""
            CREATE TABLE IF NOT EXISTS experiments AS
                SELECT 1 AS experiment_id, 'e' AS name, 'active' AS lifecycle_stage;
            CREATE TABLE IF NOT EXISTS runs AS
                SELECT 'r' AS run_uuid, 'r' AS name, 1 AS experiment_id, 'RUNNING' AS status,
                    'ada' AS user_id, {START * 1000} AS start_time, NULL AS end_time,
                    'x' AS artifact_uri, 'active' AS lifecycle_stage;
            CREATE TABLE IF NOT EXISTS metrics (key, value, timestamp, run_uuid, step, is_nan);
        """)
        [(known,)] = connection.execute("SELECT count(*) FROM metrics")
        points = [
            (name, row[name], row["time"] * 1000, row["step"])
            for row in found
            for name in ("loss", "val_loss")
            if name in row
        ]
        connection.executemany("INSERT INTO metrics VALUES (?, ?, ?, 'r', ?, 0)", points[known:])


def damaged(files):
    return {path: data[:40_000] + b"\xff" + data[40_001:] for path, data in files.items()}


CONSOLE = [w.field(13, b"x" * 700)]
LATE = [row | {"time": row["time"] - 30 * (n % 50 == 49)} for n, row in enumerate(RESUMED)]
TRACKERS = {
    "wandb": wandb_files(RESUMED, every=CONSOLE),
    "wandb over calls": wandb_files(PLAIN, axis=None),
    "wandb damaged": damaged(wandb_files(PLAIN, every=CONSOLE)),
    "wandb axis that turns fractional": wandb_files(
        [row | {"step": row["step"] + (row["step"] > 70) / 2} for row in PLAIN],
        w.metric("*", "batch"),
        axis="batch",
    ),
    "wandb axis that is not always logged": wandb_files(
        [row | ({"global_step": 2 * row["step"]} if row["step"] < 70 else {}) for row in PLAIN],
        axis=None,
    ),
    "wandb resumed offline": wandb_files(PLAIN[:80], axis=None)
    | wandb_files(PLAIN[50:], axis=None, start=START + 500),
    "mlflow": mlflow_files(RESUMED),
    "mlflow late points": mlflow_files(LATE),
    "dvclive": dvclive_files(RESUMED),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", TRACKERS)
def test_a_trackers_logs_that_grow_by_any_portions_give_the_same_rows(
    kind, run, lite, new_database, monkeypatch
):
    files, chance = TRACKERS[kind], random.Random(kind)
    for number, share in enumerate([*sorted(chance.uniform(0.1, 1) for _ in range(9)), 0.999, 1]):
        cut = {path: data[: int(share * len(data))] for path, data in files.items()}
        write_all(run, cut | {path: data for path, data in files.items() if "meta" in path})
        with unreadable(monkeypatch, to_open=[run / max(files)] if number == 4 else []):
            assert lite.ingest(run).bugs == []
    assert len(curve(lite, "loss")) >= 80
    assert_as_at_once(lite, run, new_database)
    assert "hunter2" not in cached_text(lite)


@pytest.mark.parametrize("found", [RESUMED, LATE], ids=["resumed", "late points"])
def test_a_database_that_grows_or_is_edited_gives_the_same_rows(found, run, lite, new_database):
    for count in [*range(1, len(found), 17), len(found) - 1]:
        write_database(run, found[:count])
        assert lite.ingest(run).bugs == []
    assert_as_at_once(lite, run, new_database)
    with closing(sqlite3.connect(run / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE metrics SET value = 7 WHERE step = 5")
    write_database(run, found)
    lite.ingest(run)
    assert curve(lite, "loss")[4] == (5, 7)
    assert_as_at_once(lite, run, new_database)


#: How to write rows; and the function that parses them, with how many its result stands for.
APPENDS = {
    "wandb": (wandb_files, wandb._RecordDecoder, "add", lambda _: 1),
    "mlflow": (mlflow_files, file_store, "_read_lines", lambda read: len(read[0])),
    "mlflow database": (None, database, "_point", lambda _: 1),
    "dvclive": (dvclive_files, pieces.Pieces, "_block", lambda block: block.rows),
}


@pytest.mark.parametrize("kind", APPENDS)
def test_an_append_to_a_trackers_log_parses_only_the_end(
    kind, run, lite, new_database, monkeypatch
):
    (as_files, *parser), found = APPENDS[kind], list(logged([*range(1, 301), *range(251, 1001)]))
    for part in (found[:-5], found):
        write_all(run, as_files(part)) if as_files else write_database(run, part)
        with monkeypatch.context() as patch:
            parsed = counted(patch, *parser)
            added = lite.ingest(run).points_added
    assert 5 < added <= 20
    assert 5 <= sum(parsed) < 30
    assert_as_at_once(lite, run, new_database)


def test_a_tracker_beside_a_trainer_is_followed_also_when_a_curve_gains_nothing(
    run, lite, new_database, monkeypatch
):
    log(run / "out", {"lr": {1: 1, 120: 1}})
    save(run / "out/model.pt", 1)
    found = [row | ({"loss_step": 0.5} if row["step"] < 9 else {}) for row in PLAIN]
    for count in (100, 110, 120):
        write_all(run, wandb_files(found[:count], w.synced("out")))
        with monkeypatch.context() as patch:
            parsed = counted(patch, wandb._RecordDecoder, "_read_history", lambda _: 1)
            lite.ingest(run)
    assert (len(lite.runs()), len(curve(lite, "loss_step"))) == (1, 8)
    assert sum(parsed) <= 30  # with the opening, which discovery reads
    assert_as_at_once(lite, run, new_database)


def test_a_resume_whose_steps_are_no_longer_shifted_is_stored_anew(run, lite):
    write_all(run, wandb_files(PLAIN[:80], axis=None))
    for count in (100, 110):
        write_all(run, wandb_files(PLAIN[50:count], axis=None, start=START + 500))
        lite.ingest(run)
    shutil.rmtree((run / WANDB.format(0)).parent)
    write_all(run, wandb_files(PLAIN[50:], axis=None, start=START + 500))
    lite.ingest(run)
    query = "SELECT step FROM metrics WHERE name = 'loss' AND launch = 1 ORDER BY step"
    steps = [step for (step,) in rows(lite, query)]
    assert steps == list(range(steps[0], steps[0] + 70))
