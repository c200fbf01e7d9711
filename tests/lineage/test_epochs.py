"""Checkpoints that have an epoch and no step are told apart as those with steps are."""

import pytest

from tests.ingestors.folders import write
from tests.lineage.family import Family, mix, write_weights


@pytest.fixture
def family(tmp_path):
    return Family(tmp_path / "results")


def train(family, name, model, accuracies, **settings):
    """A loop that saves `epoch_N.safetensors`. Returns the weights of each epoch."""
    folder, saved = family.root / name, []
    rows = "".join(f"{50 * epoch},{epoch},{value}\n" for epoch, value in enumerate(accuracies, 1))
    write(folder / "metrics.csv", f"step,epoch,val_acc\n{rows}")
    write(folder / "config.json", {"lr": 0.1, **settings})
    for epoch in range(1, len(accuracies) + 1):
        saved.append(model := family.moved(model))
        write_weights(folder / f"epoch_{epoch}.safetensors", model)
    return saved


def ids(registry, run):
    return {each.epoch: each.checkpoint_id for each in registry.checkpoints(run)}


def test_children_of_different_epochs_are_no_seeds_of_one_group(lite, family):
    saved = train(family, "base", family.start(), [0.1, 0.2, 0.3])
    for seed, epoch in enumerate((1, 1, 3, 3)):
        parent = str(family.root / f"base/epoch_{epoch}.safetensors")
        curve = [epoch / 5 + seed / 100, epoch / 4 + seed / 100]
        train(family, f"child{seed}", saved[epoch - 1], curve, seed=seed, init_from=parent)
    lite.ingest(family.root)
    groups, base = lite.compare(where="name ~ child"), ids(lite, "base")
    assert [(group.parent, group.runs) for group in groups] == [
        (f"base@#{base[3]}", ("child2", "child3")),
        (f"base@#{base[1]}", ("child0", "child1")),
    ]


def test_a_merge_can_be_linked_to_two_epochs_of_one_run(lite, family):
    train(family, "base", family.start(), [0.1, 0.2])
    family.save("soup", family.start())
    lite.ingest(family.root)
    first, second = ids(lite, "base").values()
    for parent, weight in ((first, 0.1), (second, 0.7), (first, 0.3)):
        edges = lite.link("soup", f"base@#{parent}", kind="merged", weight=weight)
    assert {e.parent_checkpoint_id: e.weight for e in edges} == {first: 0.3, second: 0.7}


def test_a_merge_config_can_name_two_epochs_of_one_run(lite, family):
    train(family, "base", family.start(), [0.1, 0.2])
    family.save("soup", family.start())
    paths = [str(family.root / f"base/epoch_{epoch}.safetensors") for epoch in (1, 2)]
    config = {"merge_method": "linear", "models": [{"model": path} for path in paths]}
    write(family.root / "soup/mergekit_config.yml", config)
    lite.ingest(family.root)
    assert {e.parent_checkpoint_id for e in lite.lineage("soup")} == {*ids(lite, "base").values()}


def test_evidence_names_each_epoch_of_a_soup(lite, family):
    saved = train(family, "base", family.start(), [0.1, 0.2, 0.3])
    family.save("soup", mix((0.5, saved[0]), (0.5, saved[2])))
    lite.ingest(family.root)
    evidence = lite.lineage("soup")[0].evidence
    assert "0.5 * base at epoch 1" in evidence
    assert "0.5 * base at epoch 3" in evidence


def test_messages_name_the_epoch(lite, family):
    train(family, "base", family.start(), [0.1, 0.9, 0.3])
    lite.ingest(family.root)
    for epoch in (2, 3):
        (family.root / f"base/epoch_{epoch}.safetensors").unlink()
    lite.ingest(family.root)
    assert "(epoch 2, score 0.9" in lite.resolve("base@best").remark
    assert "(epoch 3) is not on disk" in lite.resolve("base@latest").remark
    [finding] = lite.check(rule="best-gone")
    assert finding.message.startswith("The best checkpoint, at epoch 2 ")


def test_a_line_has_the_result_of_the_epoch_that_it_leads_to(lite, family):
    [start] = train(family, "base", family.start(), [0.1])
    parent = str(family.root / "base/epoch_1.safetensors")
    train(family, "tuned", start, [0.2, 0.3], init_from=parent)
    lite.ingest(family.root)
    first, second = ids(lite, "tuned").values()
    lite.score(f"tuned@#{first}", "wins", 1)
    lite.score(f"tuned@#{second}", "wins", 2)
    refs = (f"tuned@#{first}", f"tuned@#{second}", "tuned")
    assert [lite.lineage(ref, benchmark="wins")[0].child_value for ref in refs] == [1, 2, 2]
