import pytest

from registry import AmbiguousError, NotFoundError
from tests.conftest import EXAMPLES
from tests.ingestors.folders import log, save


@pytest.mark.parametrize(
    ("ref", "meant"),
    [
        ("roller_v3", "roller_v3@990"),
        ("v3@latest", "roller_v3@2049"),
        ("examples:roller_v3@497", "roller_v3@497"),
        ("roller_v3/Roller@final", "roller_v3@2049"),
        ("phase-2/training", "reach-pilot/training/scheduled/phase-2/training@250"),
        (EXAMPLES / "roller_v1/Roller/Roller-990.onnx", "roller_v1@990"),
        (f"{EXAMPLES}/roller_v1/@best", "roller_v1@2472"),
    ],
)
def test_ways_to_name_a_checkpoint(example, ref, meant):
    assert example.resolve(ref).checkpoint.ref == meant


def test_every_ref_and_id_that_is_printed_can_be_given_back(example):
    for run in example.runs():
        assert [example.show(ref).run for ref in (run.ref, run.run_id, str(run.run_id))] == [
            run
        ] * 3
    for checkpoint in example.checkpoints():
        assert example.resolve(checkpoint.ref).checkpoint == checkpoint


def test_mistakes_say_what_could_be_meant(example):
    with pytest.raises(NotFoundError, match="Did you mean roller_wide"):
        example.show("roler_wide")
    with pytest.raises(NotFoundError, match="Nearest: roller_v3@990"):
        example.show("roller_v3@1000")
    with pytest.raises(AmbiguousError) as error:
        example.show("training")
    assert len(error.value.candidates) == 2
    for odd in (
        "",
        "@best",
        "\0",
        "\ud800",
        "%",
        "#99999999999999999999",
        "a:b/c@#1",
        "roller_v1#1",
    ):
        with pytest.raises(NotFoundError):
            example.show(odd)


def test_names_that_look_like_other_refs(registry, tmp_path):
    for at, name in enumerate(("a@best", "1", "sweep/2")):
        log(tmp_path / name, {"loss": {1: 1}}, start=1_700_000_000 + at)
    registry.ingest(tmp_path)
    assert [registry.show(name).run.name for name in ("a@best", "1")] == ["a@best", "1"]
    with pytest.raises(AmbiguousError):
        registry.show("2")


def test_latest_goes_by_number(registry, tmp_path):
    for step in (900, 1000):
        save(tmp_path / f"run/model_{step}.pt", step)
    registry.ingest(tmp_path)
    assert registry.resolve("run@latest").checkpoint.step == 1000
    with pytest.raises(NotFoundError, match="none has a score"):
        registry.resolve("run@best")
