"""`registry run`, around a toy trainer in a Python that does not have the registry."""

import ast
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from registry.plugins.run_manifest import NAME
from tests import command
from tests.backend import models
from tests.conftest import ROOT
from tests.dump import dump
from tests.ingestors.folders import write

PYTHON = sys._base_executable
TOY = Path(__file__).with_name("toy_trainer.py")
BASE = "results/base/checkpoint-10/model.safetensors"
TOKEN = "hf_" + "a1" * 15


@pytest.fixture
def project(tmp_path):
    models.training(tmp_path / "project/results/base", {10: 2.0, 20: 1.0})
    models.training(tmp_path / "project/results/reward", {5: 1.0}, seed=7)
    write(tmp_path / "project/data/train.jsonl", '{"text": "a"}\n')
    return (tmp_path / "project").resolve()


def wrapped(project, *words, status=0, **options):
    return command.run(None, "run", *words, cwd=project, status=status, own_process=True, **options)


def train(project, *arguments, out="results/tuned", **options):
    return wrapped(project, "--", PYTHON, TOY, out, *arguments, **options)


def launches(folder):
    return json.loads((folder / NAME).read_text())["launches"]


def parents(registry, run="tuned"):
    return [(edge.parent_ref, edge.parent_step, edge.kind) for edge in registry.show(run).parents]


def inputs(registry, run="tuned"):
    return [(each.kind, each.ref or each.location) for each in registry.show(run).inputs]


def test_the_part_in_the_training_imports_only_the_standard_library():
    tree = ast.parse(
        (ROOT / "registry/wrapper/startup/sitecustomize.py").read_text(), feature_version=(3, 8)
    )
    names = {n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    names |= {a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names}
    assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names


def test_a_fine_tune_gets_its_parent_inputs_and_surroundings(anywhere, project):
    git = ["git", "-C", project, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    shutil.copy(TOY, project / "train.py")
    remote = f"https://me:{TOKEN}@example.org/a.git"
    for words in ("init -q", "add train.py", "commit -qm a", f"remote add origin {remote}"):
        subprocess.run([*git, *words.split()], check=True)
    reward = "results/reward/checkpoint-5/model.safetensors"
    done = wrapped(
        project,
        *("--", PYTHON, "train.py", "results/tuned", "--load", BASE, reward, BASE),
        *("--data", "data/train.jsonl", "--hub-token", TOKEN),
        *("--then", "(out / 'step-1/model.safetensors').read_bytes()"),
    )
    assert (done.stdout, done.stderr) == ("", "")
    assert list(project.rglob(NAME)) == [project / "results/tuned" / NAME]
    assert TOKEN not in (project / "results/tuned" / NAME).read_text()
    assert not list(project.glob("*.db"))

    # The tree is moved and the parent renamed, and the child is ingested first.
    moved = (project / "results").rename(project.parent / "archive")
    (moved / "base").rename(moved / "first")
    anywhere.ingest(moved / "tuned")
    assert parents(anywhere) == [(None, None, "initialized")]
    assert not anywhere.ingest(moved).problems
    assert parents(anywhere) == [("first", 10, "initialized")]
    data = str(project / "data/train.jsonl")
    assert inputs(anywhere) == [("model", "first@10"), ("model", "reward@5"), ("data", data)]
    query = "SELECT kind, checkpoint_id IS NULL AS unknown FROM run_inputs ORDER BY 1"
    assert list(map(tuple, anywhere.sql(query).rows)) == [("data", 1), ("model", 0), ("model", 0)]
    found = anywhere.show("tuned")
    assert (found.run.status, found.exit_status, found.git_clean) == ("finished", 0, True)
    assert found.provenance["dataset"] == "data/train.jsonl"
    assert found.provenance["git_remote"] == "https://example.org/a.git"
    assert found.provenance["git_commit"] == subprocess.getoutput(f"git -C {project} rev-parse @")
    assert "train.py results/tuned --load" in found.provenance["command"]
    assert found.versions["python"] == sys.version.split()[0]


def test_a_training_that_saves_only_its_model(lite, project):
    save = "os.rename(out / 'step-1/model.safetensors', out / 'model.safetensors'); "
    save += "os.rmdir(out / 'step-1'); os.remove(out / 'metrics.jsonl')"
    train(project, "--load", BASE, "--data", "data/train.jsonl", "--steps", 1, "--then", save)
    lite.ingest(project / "results")
    assert parents(lite) == [("base", 10, "initialized")]


def test_of_two_related_models_neither_is_the_parent(lite, project):
    train(project, "--load", BASE, "results/base/checkpoint-20/model.safetensors")
    lite.ingest(project / "results")
    assert (parents(lite), inputs(lite)) == ([], [("model", "base@10"), ("model", "base@20")])
    assert "base@20" in command.run(lite.database, "show", "tuned").stdout.partition("Inputs")[2]


def test_a_model_from_the_hubs_cache_and_a_folder_of_samples(lite, project):
    cache = project.parent / "hub/models--org--tiny"
    models.safetensors(cache / "blobs/0123", body=models.weights(3))
    (cache / "snapshots/abc").mkdir(parents=True)
    (cache / "snapshots/abc/model.safetensors").symlink_to("../../blobs/0123")
    for number in range(200):
        write(project / f"images/class{number % 4}/{number}.jpg", "x")
    train(project, "--load", cache / "snapshots/abc/model.safetensors", BASE, "--data", "images")
    lite.ingest(project / "results")
    (edge,) = lite.show("tuned").parents
    assert (edge.reference, edge.is_external) == ("org/tiny", True)
    assert all(name.startswith(f"{project}/images") for _, name in inputs(lite)[2:])
    assert 0 < len(inputs(lite)[2:]) <= 4


def test_a_failure_a_resume_and_a_fresh_start(lite, project):
    tuned = project / "results/tuned"
    failing = ("--load", BASE, "--then", "raise MemoryError('out of memory')")
    done = subprocess.run(
        command.line(None, "run", "--", PYTHON, TOY, tuned, *failing),
        cwd=project,
        capture_output=True,
    )
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, b"MemoryError: out of memory")
    lite.ingest(project / "results")
    first = lite.show("tuned").run
    assert (first.status, first.failure) == ("failed", "MemoryError: out of memory")

    other = "results/base/checkpoint-20/model.safetensors"
    train(project, "--load", tuned / "step-2/model.safetensors", other, "--steps", 3)
    assert [each["exit_status"] for each in launches(tuned)] == [1, 0]
    lite.ingest(project / "results")
    assert (lite.show("tuned").run.run_id, lite.show("tuned").run.status) == (
        first.run_id,
        "finished",
    )
    assert parents(lite) == [("base", 10, "initialized")]

    train(project, "--load", other, "--steps", 1, 2, 3)
    lite.ingest(project / "results")
    assert parents(lite) == [("base", 20, "initialized")]


def test_a_training_that_overwrote_the_folder_without_the_wrapper(lite, project):
    train(project, "--load", BASE)
    subprocess.run([PYTHON, TOY, "results/tuned", "--load", BASE], cwd=project, check=True)
    assert "an earlier training" in lite.ingest(project / "results").problems[0].cause
    assert (parents(lite), inputs(lite), lite.show("tuned").exit_status) == ([], [], None)


def test_a_parent_that_was_overwritten_or_rotated_away_before_any_ingest(lite, project):
    train(project, "--load", BASE)
    train(project, "--load", BASE.replace("10", "20"), out="results/second")
    models.safetensors(project / BASE, body=models.weights(1, 99))
    models.checkpoint(project / "results/base", {10: 2.0, 20: 1.0, 30: 0.5})
    shutil.rmtree(project / "results/base/checkpoint-20")
    lite.ingest(project / "results")
    assert parents(lite) == [(None, None, "initialized")]
    assert parents(lite, "second") == [("base", 20, "initialized")]


def test_each_training_of_a_script_has_its_own_inputs_and_ending(lite, project):
    first = f"{PYTHON} {TOY} results/sft --load {BASE}"
    second = f"{PYTHON} {TOY} results/dpo --load results/sft/step-1/model.safetensors"
    wrapped(project, "--", "sh", "-c", f"{first} && {second} --then 'sys.exit(3)'", status=3)
    lite.ingest(project / "results")
    assert (inputs(lite, "sft"), inputs(lite, "dpo")) == (
        [("model", "base@10")],
        [("model", "sft@1")],
    )
    assert (lite.show("sft").run.failure, lite.show("dpo").run.failure) == (None, "exit status 3")
    before = dump(lite)
    lite.ingest(project / "results", reread=True)
    assert dump(lite) == before


def test_the_process_is_as_without_the_wrapper(project):
    write(project / "lib/sitecustomize.py", "marker = 7")
    code = (
        "import os, sys, sitecustomize; print(sitecustomize.marker, sys.path, sys.argv, input(), "
        "sorted(k for k in os.environ if not k.startswith('REGISTRY_RUN')), os.nice(0))"
    )
    words = [PYTHON, "-c", code, "--help", "--", "a b"]
    env = {k: v for k, v in os.environ.items() if k != "OPENBLAS_NUM_THREADS"}
    env |= {"PYTHONPATH": str(project / "lib")}
    options = {"env": env, "cwd": project, "input": b"typed\n", "capture_output": True}
    plain, done = (subprocess.run(w, **options) for w in (words, command.line(None, "run", *words)))
    assert plain.stdout.startswith(b"7 ")
    assert done.stdout == plain.stdout
    assert b"there is no manifest" in done.stderr


def test_a_file_with_the_manifests_name_is_left_alone(project):
    write(own := project / "results/tuned" / NAME, "the trainer's")
    assert f"no manifest was written into {own.parent}" in train(project).stderr
    assert own.read_text() == "the trainer's"


def test_the_training_goes_on_without_its_journal(project):
    then = "os.unlink(os.environ['REGISTRY_RUN_JOURNAL']); open('new.csv', 'w'); print('done')"
    assert train(project, "--then", then).stdout == "done\n"


def test_a_command_that_is_absent_or_not_in_python(lite, project):
    assert "cannot run no-such-program" in wrapped(project, "no-such-program", status=127).stderr
    done = wrapped(project, "--output", "results/base", "--", "sh", "-c", "exit 4", status=4)
    assert "nothing that the command read was seen" in done.stderr
    lite.ingest(project / "results")
    assert lite.show("base").run.failure == "exit status 4"


@pytest.mark.parametrize("text", ["", "[]", '{"registry_run": 2, "launches": []}'])
def test_a_bad_manifest_is_named(lite, project, text):
    write(project / "results/base" / NAME, text)
    (problem,) = lite.ingest(project / "results").problems
    assert problem.location.endswith(NAME)
    assert len(lite.show("base").checkpoints) == 2


COUNTING = """
import signal
seen = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: seen.append(number))
print("ready", os.isatty(0), flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.5)
print("seen", *seen, flush=True)
"""


def waiting(project, then, **options):
    line = command.line(
        None, "run", "--", PYTHON, TOY, "results/tuned", "--load", BASE, "--then", then
    )
    return command.started(line, cwd=project, start_new_session=True, **options)


@pytest.mark.slow
@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_arrives_once(lite, project, send, number):
    with waiting(project, COUNTING) as wrapper:
        assert wrapper.stdout.readline().startswith("ready")
        send(wrapper.pid, number)
        assert (wrapper.communicate()[0], wrapper.returncode) == (f"seen {number}\n", 0)
    lite.ingest(project / "results")
    assert lite.show("tuned").run.status == "stopped"


@pytest.mark.slow
def test_ctrl_c_on_a_terminal(project):
    ours, theirs = pty.openpty()

    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.close(os.open(os.ttyname(0), os.O_RDWR))

    with waiting(project, COUNTING, stdin=theirs, preexec_fn=take_terminal) as wrapper:
        assert wrapper.stdout.readline() == "ready True\n"
        os.write(ours, b"\x03")
        assert wrapper.communicate()[0] == "seen 2\n"
    os.close(ours)
    os.close(theirs)


@pytest.mark.slow
def test_the_wrapper_dies_of_the_signal_that_killed_the_command(lite, project):
    train(project, "--then", "os.kill(os.getpid(), 9)", status=-9)
    lite.ingest(project / "results")
    assert lite.show("tuned").run.failure == "killed by SIGKILL"


@pytest.mark.slow
def test_a_job_that_is_killed_whole_has_left_its_manifest(lite, project):
    with waiting(project, "time.sleep(100)", env=os.environ | {"TMPDIR": str(project)}) as wrapper:
        command.wait_until((project / "results/tuned" / NAME).exists)
        os.killpg(wrapper.pid, signal.SIGKILL)
    lite.ingest(project / "results")
    assert (parents(lite), lite.show("tuned").exit_status) == ([("base", 10, "initialized")], None)
