"""Which run is this?"""

import os
import shutil

import pytest

from registry import AmbiguousError, SourceError
from tests.dump import dump
from tests.ingestors.folders import edges, rows, save
from tests.lab import Lab


def states(registry):
    return rows(registry, "SELECT name, presence FROM runs ORDER BY run_id")


def names(runs):
    return [run.name for run in runs]


def test_an_unchanged_tree_reads_no_file_and_changes_no_row(registry, results, monkeypatch):
    def listing():
        return {p: (p.stat().st_mtime_ns, p.stat().st_size) for p in results.rglob("*")}

    files = listing()
    registry.ingest(results)
    before = dump(registry)
    opened = []
    monkeypatch.setattr("os.open", lambda path, *_: opened.append(path))
    report = registry.ingest(results)
    monkeypatch.undo()
    assert (len(report.unchanged), report.changed, opened) == (7, [], [])
    assert dump(registry) == before
    assert listing() == files


def test_a_changed_tree_reads_only_what_changed(registry, lab, monkeypatch):
    lab.train("a")
    lab.train("b")
    registry.ingest(lab.root)
    ids = [c.checkpoint_id for c in registry.checkpoints("a")]
    lab.resume("a", 400)
    opened, real = [], os.open
    monkeypatch.setattr("os.open", lambda path, *rest: opened.append(path) or real(path, *rest))
    report = registry.ingest(lab.root)
    assert (names(report.changed), names(report.unchanged), report.points_added) == (
        ["a"],
        ["b"],
        4,
    )
    assert any(path.endswith("-700.pt") for path in opened)
    assert not any("/b/" in path or path.endswith("-300.pt") for path in opened)
    saved = registry.checkpoints("a")
    assert [c.checkpoint_id for c in saved[:3]] == ids
    assert [c.on_disk for c in saved] == [False, False, *[True] * 5]


def test_no_hash_is_filled_in_later(registry, lab):
    lab.train("a")
    unhashed = "SELECT count(*) FROM checkpoint_files WHERE sha256 IS NULL"
    registry.ingest(lab.root, hashing=False)
    ids = [c.checkpoint_id for c in registry.checkpoints()]
    assert rows(registry, unhashed) == [(8,)]
    registry.ingest(lab.root)
    assert rows(registry, unhashed) == [(0,)]
    assert [c.checkpoint_id for c in registry.checkpoints()] == ids


def test_a_dry_run_stores_nothing(registry, lab):
    lab.train("a")
    assert names(registry.ingest(lab.root, dry_run=True).added) == ["a"]
    assert states(registry) == []


def test_a_folder_is_one_run_however_it_is_reached(registry, lab, tmp_path):
    folder = lab.train("a")
    (tmp_path / "link").symlink_to(folder)
    for path in (
        lab.root,
        folder,
        f"{folder}/../a/",
        tmp_path / "link",
        folder / "Agent",
        lab.root.parent,
    ):
        registry.ingest(path)
    assert states(registry) == [("a", "present")]


def test_a_moved_run_keeps_its_id_tags_and_edges(registry, lab):
    lab.train("a")
    lab.train("child", parent="a")
    registry.ingest(lab.root)
    run_id = registry.tag("a", "keep")[0].run_id
    lab.rename("a", "best")
    assert names(registry.ingest(lab.root).moved) == ["best"]
    moved = shutil.move(lab.root, lab.root.with_name("archive"))
    registry.ingest(moved)
    run = registry.show("best").run
    assert (run.run_id, run.tags, run.location) == (run_id, ("keep",), f"{moved.as_posix()}/best")
    assert edges(registry) == [("child", "best", 300, "initialized")]
    assert len(registry.runs()) == 2


def test_a_run_without_marks_is_followed_by_its_files(registry, tmp_path):
    save(tmp_path / "old/model_1.pt", 1)
    (added,) = registry.ingest(tmp_path).added
    (tmp_path / "old").rename(tmp_path / "new")
    (moved,) = registry.ingest(tmp_path).moved
    assert (moved.run_id, moved.name) == (added.run_id, "new")


def test_namesakes_are_two_runs_and_a_reference_stays_in_its_tree(registry, tmp_path):
    first, second = Lab(tmp_path / "x"), Lab(tmp_path / "y", start=1_700_100_000)
    first.train("base")
    second.train("base", seed=7)
    second.train("child", parent="base")
    second.delete("base")
    registry.ingest(first.root, project="one")
    registry.ingest(second.root, project="two")
    assert edges(registry) == [("child", None, None, "initialized")]
    second.train("base", seed=8)
    registry.ingest(second.root)
    with pytest.raises(AmbiguousError) as error:
        registry.show("base")
    assert error.value.candidates == ("game:base", "one:base")
    assert registry.show("one:base").run.location.startswith(first.root.as_posix())


def test_a_copy_is_a_second_run_that_descends_from_the_original_alone(registry, lab):
    lab.train("root")
    lab.train("original", parent="root")
    lab.copy("original", "copy")
    lab.resume("copy")
    registry.ingest(lab.root)
    assert sorted(edges(registry)) == [
        ("copy", "original", 300, "copied"),
        ("original", "root", 300, "initialized"),
    ]
    assert [p.total_step for p in registry.curve("copy", ancestors=True)] == list(
        range(100, 900, 100)
    )


def test_an_overwritten_run_keeps_its_children_and_its_leftover_files(registry, lab):
    lab.train("a", 400)
    lab.train("child", parent="a")
    old = next(run for run in registry.ingest(lab.root).added if run.name == "a")
    lab.train("a", 200)
    assert names(registry.ingest(lab.root).superseded) == ["a"]
    assert registry.lineage("child")[0].parent_run_id == old.run_id
    assert [c.step for c in registry.checkpoints(old.run_id, on_disk=True)] == [300, 400]
    assert [c.step for c in registry.checkpoints("a")] == [100, 200]


def test_leftovers_of_a_run_never_seen_are_strays(registry, lab):
    lab.train("a", 400)
    lab.train("child", parent="a")
    lab.train("a", 200)
    registry.ingest(lab.root)
    assert [c.step for c in registry.checkpoints("a") if c.is_stray] == [300, 400]
    assert registry.resolve("a@latest").checkpoint.step == 200
    assert registry.lineage("child")[0].parent_run is None
    assert "at step 300 and step 400" in registry.check("a", rule="two-histories")[0].message


def test_a_vanished_run_is_missing_and_an_excluded_one_is_not(registry, lab):
    for name in "abc":
        lab.train(name)
    registry.ingest(lab.root)
    shutil.move(lab.root / "a", lab.root.parent)
    registry.ingest(lab.root, exclude=["b"])
    assert states(registry) == [("a", "missing"), ("b", "present"), ("c", "present")]
    assert len(registry.curve("a")) == 3
    shutil.move(lab.root.parent / "a", lab.root)
    registry.ingest(lab.root)
    assert states(registry)[0] == ("a", "present")


def test_a_path_without_runs_says_what_was_looked_for(lite, tmp_path):
    for path, cause in ((tmp_path, "No run was found"), (tmp_path / "nope", "does not exist")):
        with pytest.raises(SourceError, match=f"{cause}.*event files"):
            lite.ingest(path)


def test_a_run_that_is_backed_up_and_then_overwritten_lives_on_in_its_backup(registry, lab):
    (old,) = registry.ingest(lab.train("a")).added
    lab.copy("a", "backup")
    lab.train("a", 100)
    registry.ingest(lab.root)
    assert registry.show("backup").run.run_id == old.run_id
    assert [c.step for c in registry.checkpoints("a") if c.is_stray] == [200, 300]


def test_a_renamed_copy_does_not_become_its_deleted_original(registry, lab):
    lab.train("a")
    lab.copy("a", "keep")
    registry.ingest(lab.root)
    registry.tag("keep", "paper")
    lab.delete("a")
    registry.ingest(lab.root)
    lab.rename("keep", "kept")
    registry.ingest(lab.root)
    assert registry.show("kept").run.tags == ("paper",)
