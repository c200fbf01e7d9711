"""How a run was started, and runs that produced nothing."""

import re

import pytest

from registry.base.masking import without_credentials
from registry.plugins import Behavior, Curve, Launch, Mark, Provenance, Run, read_json
from tests import command
from tests.ingest.test_versions import install  # noqa: F401
from tests.ingestors.folders import rows, write


class Started:
    name = "started"

    def claim(self, folder):
        return () if "id.json" in folder.files else None

    def read(self, files):
        said = files.read("start.json", read_json) or {}
        curves = [Curve(name="loss", steps=[1], values=[1])] if said else []
        behavior = Behavior(
            settings=said.pop("settings", {}), launches=[Launch(key="only", curves=curves)]
        )
        marks = [Mark(key=str(files.read("id.json", read_json)))]
        return Run(framework="x", behaviors=[behavior], marks=marks, provenance=Provenance(**said))


@pytest.fixture
def root(registry, tmp_path, install):  # noqa: F811
    install(Started())
    remote = "https://me:sesame@example.com/lab.git"
    for name, said in {
        "a": {"git_commit": "a1", "git_remote": remote, "dataset": "cats", "started_by": "me"},
        "b": {"git_commit": "b2", "command": "train --api-key sesame", "dataset": "dogs"},
        "own": {"dataset": "data/x.yaml", "settings": {"data": {"dataset": "mnist"}}},
        "failed": None,
    }.items():
        write(tmp_path / "results" / name / "id.json", [name])
        if said:
            write(tmp_path / "results" / name / "start.json", said)
    registry.ingest(tmp_path / "results")
    return tmp_path / "results"


def test_it_is_stored_without_secrets_and_outlives_its_file(registry, root):
    (root / "a/start.json").unlink()
    registry.ingest(root)
    assert registry.show("a").provenance["git_remote"] == "https://example.com/lab.git"
    assert rows(registry, "SELECT command FROM runs WHERE name = 'b'") == [("train --api-key ***",)]


@pytest.mark.parametrize(
    ("where", "names"),
    [
        ("git_commit = a1", ["a"]),
        ("command ~ train or started_by = me", ["a", "b"]),
        ("dataset in (dogs, mnist)", ["b", "own"]),
        ("git_commit is null and not is_empty", ["own"]),
        ("is_empty = True", ["failed"]),
    ],
)
def test_filters(registry, root, where, names):
    assert [run.name for run in registry.runs(where=where)] == names


def test_diff_leaves_out_what_one_side_does_not_say(registry, root):
    found = [(d.section, d.key, d.before, d.after) for d in registry.diff("a", "b")]
    assert found == [
        ("provenance", "git_commit", "a1", "b2"),
        ("provenance", "dataset", "cats", "dogs"),
    ]


@pytest.mark.parametrize("anywhere", ["sqlite"], indirect=True)
def test_comparisons_and_rankings_count_the_empty_runs(registry, root):
    database = registry.database
    assert "cats" in command.run(database, "show", "a").stdout
    for arguments in (["compare"], ["checkpoints", "--best"]):
        done = command.run(database, *arguments)
        assert "failed" not in done.stdout
        assert re.search("Left out.* with no point and no checkpoint", done.stderr)


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("https://0a1b2c@example.com/a/b.git", "https://example.com/a/b.git"),
        ("https://oauth2:p@ss@example.com/b?private_token=x", "https://example.com/b"),
        ("ssh://git:sesame@example.com:22/b.git", "ssh://git@example.com:22/b.git"),
        ("git@example.com:a/b.git", "git@example.com:a/b.git"),
    ],
)
def test_remotes_lose_their_credentials(written, stored):
    assert without_credentials(written) == stored
