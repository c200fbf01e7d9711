import shutil

import pytest

from tests.ingestors.folders import (
    FRAMEWORKS,
    START,
    curve,
    log,
    problems,
    rows,
    runs,
    sample,
    settings,
    write,
)


@pytest.fixture
def run(tmp_path):
    return sample("sb3/ppo_cartpole", tmp_path / "ppo")


def test_only_the_evaluated_weights_have_a_score(lite, run):
    lite.ingest(run)
    assert rows(lite, "SELECT step, score, is_best, is_final FROM checkpoints ORDER BY step") == [
        (1024, pytest.approx(90.666667), False, False),
        (1280, pytest.approx(95.666667), True, False),
        (1536, None, False, True),
    ]
    assert rows(lite, "SELECT name, framework, status FROM runs") == [("ppo", "sb3", "finished")]


def test_settings_and_versions_come_from_the_zip(lite, run):
    shutil.rmtree(run / "tb")
    lite.ingest(run)
    expected = {"clip_range": "0.2", "total_timesteps": "1536", "env_id": "CartPole-v1"}
    assert expected.items() <= settings(lite).items()
    assert rows(lite, "SELECT trainer FROM behaviors") == [("PPO",)]
    assert ("stable-baselines3", "2.9.2") in rows(lite, "SELECT library, version FROM versions")
    assert [step for step, _ in curve(lite, "eval/mean_reward")] == list(range(256, 1537, 256))


def test_continued_training_goes_on_from_its_parents_step(lite):
    lite.ingest(FRAMEWORKS / "sb3/ppo_cartpole_more")
    assert rows(lite, "SELECT first_step, last_step FROM launches") == [(1024, 2048)]
    assert curve(lite, "monitor/episode_reward")[:2] == [(1054, 30), (1082, 28)]
    assert len(curve(lite, "eval/mean_reward")) == 4


def test_a_shared_log_folder_holds_runs_of_its_own(lite, run):
    log(run / "tb" / "PPO_2", {"rollout/ep_rew_mean": {128: 1.0}}, START)
    lite.ingest(run.parent)
    assert runs(lite) == dict.fromkeys(["ppo", "ppo/tb/PPO_1", "ppo/tb/PPO_2"], "sb3")


def test_the_zoos_arguments_name_a_parent(lite, tmp_path):
    run = sample("sb3/ppo_cartpole_more", tmp_path / "CartPole-v1_2")
    write(
        run / "CartPole-v1" / "args.yml", "trained_agent: logs/ppo/CartPole-v1_1/CartPole-v1.zip\n"
    )
    write(run / "CartPole-v1" / "config.yml", "policy: MlpPolicy\n")
    lite.ingest(run)
    assert rows(lite, "SELECT reference, kind FROM lineage_edges") == [
        ("logs/ppo/CartPole-v1_1/CartPole-v1.zip", "resumed")
    ]


def test_a_zip_alone_has_no_launch(lite, tmp_path):
    write(
        tmp_path / "deploy" / "a.zip",
        (FRAMEWORKS / "sb3/ppo_cartpole_more/final_model.zip").read_bytes(),
    )
    lite.ingest(tmp_path / "deploy")
    assert rows(lite, "SELECT step FROM checkpoints") == [(2048,)]
    assert rows(lite, "SELECT * FROM launches") == []


def test_damaged_files_cost_only_themselves(lite, run):
    for name in ("eval/evaluations.npz", "final_model.zip"):
        write(run / name, (run / name).read_bytes()[:200])
    lite.ingest(run)
    assert set(problems(lite)) == {"evaluations.npz", "final_model.zip"}
    best = "SELECT step, score FROM checkpoints WHERE is_best"
    assert rows(lite, best) == [(1280, pytest.approx(95.666667))]
