from tests.ingestors.folders import FRAMEWORKS, edges, rows, runs, sample

FIRST, SECOND = (f"training/scheduled/phase-{n}/training" for n in (1, 2))


def test_phases_are_runs_in_a_chain(lite):
    lite.ingest(FRAMEWORKS / "STUDY")
    assert runs(lite) == {FIRST: "study", SECOND: "study"}
    query = "SELECT step, score_name FROM checkpoints WHERE is_best ORDER BY step"
    assert rows(lite, query) == [(200, "mean_reward"), (350, "mean_reward")]
    assert [edge[:3] for edge in edges(lite)] == [(SECOND, FIRST, 200)]


def test_a_manifest_makes_a_phase_of_a_folder_of_any_name(lite, tmp_path):
    lite.ingest(sample(f"STUDY/{SECOND}", tmp_path / "wider"))
    assert runs(lite) == {"wider": "study"}


def test_a_phase_is_the_same_run_before_and_after_its_first_checkpoint(lite, tmp_path):
    phase = sample(f"STUDY/{SECOND}", tmp_path / "study" / SECOND)
    (phase / "checkpoint.pt").rename(tmp_path / "aside")
    lite.ingest(tmp_path / "study")
    before = rows(lite, "SELECT run_id, name FROM runs")
    (tmp_path / "aside").rename(phase / "checkpoint.pt")
    lite.ingest(tmp_path / "study")
    assert rows(lite, "SELECT run_id, run FROM checkpoints") == before
