"""What arithmetic on the weights proves, and above all what it does not."""

import json
import shutil

import numpy as np
import pytest

from registry import Registry
from registry.formats.models import reader, sampling
from registry.ingestors import catalog
from tests import command
from tests.conftest import ROOT
from tests.dump import dump
from tests.lineage.family import (
    Family,
    bfloat16,
    cast,
    fold,
    mix,
    shipped,
    wide_model,
    write_weights,
)


@pytest.fixture
def family(tmp_path):
    return Family(tmp_path / "results")


def parents(registry, child, certainty="proven"):
    """Each parent as `name@step`, with its weight, or else the edge's kind."""
    return {
        edge.parent_run + (f"@{edge.parent_step}" if edge.parent_step else ""): edge.weight
        or edge.kind
        for edge in registry.lineage(child)
        if edge.depth == 1 and edge.certainty == certainty
    }


SHIPPED = {
    "merged": {"base@20": "merged", "lora@20": "merged"},
    "soup": {"merged": 0.7, "tuned@20": 0.3},
    "half": {"soup": "converted"},
    "deploy/q8": {"soup": "converted"},
}


def test_a_shipped_model_is_traced_to_its_trainings(anywhere, family):
    shipped(family)
    anywhere.ingest(family.root)
    assert {child: parents(anywhere, child) for child in SHIPPED} == SHIPPED
    summary = "SELECT root_run, total_steps FROM run_summary WHERE run = 'deploy/q8'"
    assert [tuple(row) for row in anywhere.sql(summary).rows] == [("base", 40)]
    assert anywhere.runs(where="name = deploy/q8")[0].total_steps == 40
    weakest = "SELECT ancestor_run, certainty FROM ancestry WHERE run = 'half'"
    assert dict(anywhere.sql(weakest).rows) == dict.fromkeys(
        ("soup", "merged", "tuned", "lora", "base"), "proven"
    )
    models = {run.name for run in anywhere.runs() if run.kind == "model"}
    assert models == SHIPPED.keys()
    evidence = {edge.child_run: edge.evidence for edge in anywhere.lineage("deploy/q8")}
    assert evidence["merged"].startswith("base@20 + 2 * B @ A of lora@20, rounded to float32")
    assert evidence["deploy/q8"].startswith("quantising soup to Q8_0 gives all")


def test_the_order_of_ingests_does_not_matter_and_parents_may_be_gone(lite, new_database, family):
    shipped(family)
    lite.ingest(family.root)
    names = ["half", "deploy", "soup", "merged", "tuned", "base", "lora"]
    for order in (names, names[::-1]):
        with Registry(new_database("sqlite")) as other:
            for at in range(len(order)):
                other.ingest(family.root, exclude=order[at + 1 :])
            for relation in ("lineage_edges", "findings"):
                assert dump(other, exact=False)[relation] == dump(lite, exact=False)[relation]
    [tuned] = family.train("pruned", family.start())
    lite.ingest(family.root)
    shutil.rmtree(family.root / "pruned")
    family.save("late", tuned, "F16")
    lite.ingest(family.root)
    assert parents(lite, "late") == {"pruned@10": "converted"}


@pytest.mark.parametrize("hidden", ["base", "lora", "merged", "tuned", "soup", "*/checkpoint-20"])
def test_no_edge_becomes_false_when_a_parent_is_missing(lite, family, hidden):
    shipped(family)
    lite.ingest(family.root, exclude=[hidden])
    allowed = SHIPPED | {"half": SHIPPED["half"] | SHIPPED["soup"]}  # it is that mix too, rounded
    for child in {run.name for run in lite.runs()} & SHIPPED.keys():
        assert parents(lite, child).items() <= allowed[child].items()


@pytest.mark.parametrize("dtype", ["F16", "BF16", "Q8_0", "Q5_1", "Q4_0"])
def test_a_gguf_file_is_told_from_its_nearest_neighbour(lite, family, dtype):
    saves = family.train("run", family.start(), saves=3, size=1e-6)
    family.convert("model.gguf", saves[1], dtype)
    lite.ingest(family.root)
    assert parents(lite, family.root / "model.gguf") == {"run@20": "converted"}


def test_what_llama_cpp_quantised_is_traced_and_not_to_a_neighbour(lite, family):
    shutil.copytree(ROOT / "tests/data/models/gguf", family.root)
    source = wide_model()
    matrices = {name: values for name, values in source.items() if values.ndim == 2}
    family.save("neighbour", source | family.moved(matrices, 2e-4))
    lite.ingest(family.root)
    assert lite.sql("SELECT * FROM lineage_edges").rows == []
    family.save("source", source)
    lite.ingest(family.root)
    for file in family.root.glob("*.gguf"):
        assert parents(lite, file) == {"source": "converted"}, file


def test_a_quantised_file_is_traced_through_files_that_were_deleted(lite, family):
    [base] = family.train("base", family.start(), dtype="BF16")
    adapters = family.train_adapter("lora", "base/checkpoint-10", saves=2)
    [tuned] = family.train("tuned", base)
    half = {name: cast(tuned, "F16")[name] if v.ndim == 2 else v for name, v in tuned.items()}
    family.convert("a.gguf", half, "Q4_0")
    family.convert("b.gguf", cast(fold(base, adapters[0]), "BF16"), "Q8_0")
    lite.ingest(family.root)
    assert parents(lite, "a") == {"tuned@10": "converted"}
    assert parents(lite, "b") == {"base@10": "merged", "lora@10": "merged"}


def test_only_the_run_is_claimed_where_its_checkpoints_cannot_be_told_apart(lite, family):
    start = {
        name: np.sign(values) * (0.01 + abs(values)) for name, values in family.start().items()
    }
    saves = family.train("run", cast(start, "BF16"), saves=3, size=1e-7)
    family.save("half", saves[1], "BF16")
    lite.ingest(family.root)
    [edge] = lite.lineage("half")
    assert (edge.parent_run, edge.parent_checkpoint_id) == ("run", None)
    assert "several checkpoints of one run fit equally" in edge.evidence


def test_a_change_to_one_tensor_is_no_cast_of_the_base(lite, family):
    [base] = family.train("base", family.start())
    for number, name in enumerate(["model.layers.0.mlp.up_proj.weight", "model.norm.weight"]):
        family.save(f"edit{number}", base | {name: base[name] * 1.02}, "BF16")
    rare_tokens = base["model.embed_tokens.weight"].copy()
    rare_tokens[20:] += 0.01
    family.save("tokens", base | {"model.embed_tokens.weight": rare_tokens}, "BF16")
    family.save("headed", base | {"score.weight": family.noise((2, 64), 0.02)}, "BF16")
    lite.ingest(family.root)
    assert lite.sql("SELECT * FROM lineage_edges").rows == []


@pytest.mark.parametrize("dtype", ["F32", "BF16", "F16"])
def test_each_way_to_fold_an_adapter(lite, family, dtype):
    [base] = family.train("base", family.start())
    adapters = family.train_adapter("lora", "base/checkpoint-10", 3, targets=["1.mlp"])
    update = fold(cast(mix((0, base)), "F32"), adapters[1], 0.75)
    family.save("as-it-is", mix((1, base), (1, update)), dtype)
    family.save("cast-first", mix((1, cast(base, dtype)), (2, update)), dtype)
    family.save("as-peft", mix((1, cast(base, dtype)), (1, cast(mix((3, update)), dtype))), dtype)
    lite.ingest(family.root)
    for name, scale in (("as-it-is", 0.75), ("cast-first", 1.5), ("as-peft", 2.25)):
        assert parents(lite, name) == {"base@10": "merged", "lora@20": "merged"}
        assert f"+ {scale} * B @ A" in lite.lineage(name)[0].evidence


def test_subtracting_an_adapter_does_not_make_its_base_the_child(lite, family):
    base = family.save("base", family.start())
    [adapter] = family.train_adapter("lora", "base")
    family.save("negated", fold(base, adapter, -2))
    lite.ingest(family.root)
    assert lite.lineage("base") == []


def test_mixes_among_many_checkpoints(lite, family):
    [base] = family.train("base", family.start())
    runs = [family.train(f"run{number}", base, saves=8, size=2e-4) for number in range(6)]
    a, b, c = (saves[-1] for saves in runs[:3])
    family.save("swa", mix(*((0.25, runs[4][at]) for at in (1, 3, 5, 7))))
    family.save("sum", mix((-0.5, base), (0.8, a), (0.7, b)))
    pair = family.save("pair", mix((0.5, a), (0.5, b)))
    family.save("triple", mix((1 / 3, a), (1 / 3, b), (1 / 3, c)))
    family.save("nested", mix((0.5, pair), (0.5, runs[3][2])))
    left = family.save("left", mix((0.3, runs[3][5]), (0.7, runs[4][0])))
    right = family.save("right", mix((0.6, runs[3][5]), (0.4, runs[5][0])))
    family.save("both", mix((0.25, left), (0.75, right)))
    family.save("rounded", mix((0.6, runs[5][3]), (0.4, c)), "BF16")
    lite.ingest(family.root)
    assert parents(lite, "swa") == {f"run4@{step}": 0.25 for step in (20, 40, 60, 80)}
    assert parents(lite, "sum") == {"base@10": -0.5, "run0@80": 0.8, "run1@80": 0.7}
    assert parents(lite, "triple") == {f"run{number}@80": 0.333333 for number in range(3)}
    assert parents(lite, "nested") == {"pair": 0.5, "run3@30": 0.5}
    assert parents(lite, "both") == {"left": 0.25, "right": 0.75}
    assert parents(lite, "rounded") == {"run5@40": 0.6, "run2@80": 0.4}
    mains = {e.child_run: (e.parent_run, e.parent_step) for e in lite.lineage("sum") if e.is_main}
    assert mains == {"sum": ("run0", 80)}


def test_a_mix_that_torch_rounded_at_every_operation(lite, family):
    base = family.start()
    a, b, c = (family.train(name, base, dtype="BF16")[0] for name in "abc")
    weighted = {k: bfloat16(0.7 * a[k]) + bfloat16(0.3 * b[k]) for k in a}
    family.save("weighted", weighted, "BF16")
    family.save("mean", {k: bfloat16(bfloat16(c[k] + a[k]) + b[k]) / 3 for k in a}, "BF16")
    lite.ingest(family.root)
    assert parents(lite, "weighted") == {"a@10": 0.7, "b@10": 0.3}
    assert parents(lite, "mean") == dict.fromkeys(("a@10", "b@10", "c@10"), 0.333333)


@pytest.mark.parametrize("dtype", ["F32", "BF16"])
def test_a_parent_is_not_taken_for_a_mix_of_its_own_child(lite, family, dtype):
    [base] = family.train("base", family.start(), dtype=dtype)
    tuned = family.save("tuned", family.moved(base), dtype)
    family.save("extrapolated", mix((-0.5, base), (1.5, tuned)), dtype)
    lite.ingest(family.root)
    assert lite.lineage("tuned") == []


def test_an_average_of_downloads_shows_its_direction_only_in_half_precision(lite, family):
    for dtype in ("F32", "BF16"):
        base = family.start()
        a, b = (family.save(f"{dtype}/{name}", family.moved(base), dtype) for name in "ab")
        family.save(f"{dtype}/soup", mix((0.5, a), (0.5, b)), dtype)
    lite.ingest(family.root)
    assert {row[0] for row in lite.sql("SELECT child_run FROM lineage_edges").rows} == {"BF16/soup"}
    assert parents(lite, "BF16/soup") == {"BF16/a": 0.5, "BF16/b": 0.5}


def test_a_download_can_be_mixed_with_a_run_that_is_linked_to_it(lite, family):
    base = family.save("base", family.start())
    [tuned] = family.train("tuned", base)
    family.save("halfway", mix((0.5, base), (0.5, tuned)))
    lite.ingest(family.root)
    assert parents(lite, "halfway") == {}
    lite.link("tuned", "base")
    assert parents(lite, "halfway") == {"base": 0.5, "tuned@10": 0.5}
    assert lite.lineage("base") == []


def test_copies_and_upcasts_point_to_the_original(lite, family):
    [trained] = family.train("run", family.start())
    family.save("production", trained)
    narrow = family.save("download", family.start(), "BF16")
    family.save("wide", narrow)
    lite.ingest(family.root)
    assert parents(lite, "production") == {"run@10": "copied"}
    assert (parents(lite, "wide"), parents(lite, "download")) == ({"download": "converted"}, {})


def test_a_frozen_reference_adapter_proves_the_parent_and_not_a_sibling(lite, family):
    family.save("base", family.start())
    saves = family.train_adapter("sft", "base", saves=2)
    for name in ("dpo", "kto"):
        family.train(name, saves[0], base="base")
        write_weights(family.root / name / "checkpoint-10/ref/adapter_model.safetensors", saves[0])
    lite.ingest(family.root, exclude=["sft"])
    assert parents(lite, "dpo") == {}
    lite.ingest(family.root)
    assert parents(lite, "dpo") == {"sft@10": "initialized"}
    assert [e.parent_run for e in lite.lineage("dpo") if e.depth == 1 and e.is_main] == ["sft"]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"merge_method": "linear"}, {"a@10": 0.75, "b@10": 0.25}),
        ({"merge_method": "linear", "parameters": {"normalize": False}}, {"a@10": 3, "b@10": 1}),
        ({"merge_method": "task_arithmetic", "base_model": "c"}, {"a@10": 3, "b@10": 1, "c": -3}),
        (
            {"merge_method": "ties", "base_model": "c"},
            dict.fromkeys(("a@10", "b@10", "c"), "merged"),
        ),
    ],
)
def test_mergekit_declares_its_parents(lite, family, config, expected):
    base = family.save("c", family.start())
    family.train("a", base), family.train("b", base)
    family.save("kit", family.moved(base))
    models = [
        {"model": f"./results/{name}/checkpoint-10", "parameters": {"weight": weight}}
        for name, weight in (("a", 3), ("b", 1))
    ]
    (family.root / "kit/mergekit_config.yml").write_text(json.dumps(config | {"models": models}))
    lite.ingest(family.root)
    assert parents(lite, "kit", "declared") == expected


@pytest.mark.parametrize(
    ("weight", "lambda_", "expected"), [([0.1, 0.9], 1, None), (0.3, [0, 1], None), (0.3, 2, 0.6)]
)
def test_a_weight_that_differs_by_layer_is_no_number(lite, family, weight, lambda_, expected):
    family.train("a", base := family.start()), family.train("b", base)
    family.save("kit", family.moved(base))
    models = [
        {"model": "./results/a/checkpoint-10", "parameters": {"weight": weight}},
        {"model": "./results/b/checkpoint-10"},
    ]
    config = {"merge_method": "task_arithmetic", "base_model": "c", "models": models}
    config["parameters"] = {"weight": 1, "lambda": lambda_}
    (family.root / "kit/mergekit_config.yml").write_text(json.dumps(config))
    lite.ingest(family.root)
    assert [e.weight for e in lite.lineage("kit") if e.parent_run == "a"] == [expected]


def test_a_model_card_names_a_parent_unless_arithmetic_knows_better(lite, family):
    [tuned] = family.train("tuned", family.start())
    family.save("half", tuned, "BF16")
    family.save("other", family.start())
    for name in ("tuned", "half", "other"):
        (family.root / name / "README.md").write_text("---\nbase_model: org/llama\n---\n# Card")
    lite.ingest(family.root)
    assert [(e.child_run, e.parent_run or e.reference) for e in lite.lineage("half")] == [
        ("half", "tuned"),
        ("tuned", "org/llama"),
    ]
    assert [(e.reference, e.is_external) for e in lite.lineage("other")] == [("org/llama", True)]


def test_the_main_parent_does_not_depend_on_the_order_of_links(lite, family):
    for name in "abc":
        family.train(name, family.start(), saves=2)
    family.save("soup", family.start())
    lite.ingest(family.root)
    root = "SELECT root_run, total_steps FROM run_summary WHERE run = 'soup'"
    for name in ("b@10", "a@10", "a@20", "b@10"):
        lite.link("soup", name, kind="merged")
    assert len(lite.lineage("soup")) == 3
    assert lite.sql(root).rows == [("a", 20)]
    lite.link("soup", "c@10", kind="merged", weight=0.6)
    lite.link("soup", "b@10", kind="merged", weight=0.2)
    assert lite.sql(root).rows == [("c", 10)]


def test_a_suggestion_is_no_edge_and_its_command_works(new_database, family):
    database = new_database("sqlite")
    saves = family.train("base", family.start(), saves=3)
    family.train("tuned", saves[1], saves=2, size=2e-4)
    family.save("half", family.train("unrelated", family.start())[0], "F16")
    command.run(database, "ingest", family.root)
    with Registry(database) as registry:
        [suggested] = registry.suggested_parents("tuned")
        assert (suggested.parent_ref, registry.lineage("tuned")) == ("base@20", [])
        assert registry.suggested_parents("base") == registry.suggested_parents("half") == []
        [finding] = [each for each in registry.check() if each.rule == "likely-parent"]
        assert finding.run == "tuned"
        assert suggested.command in finding.message
        registry.score("base@20", "skill", 0.68)
        said = command.run(database, "lineage", "tuned", "--benchmark", "skill").stderr
        assert suggested.command in said
        assert "skill 0.68" in said
        command.run(database, *suggested.command.split()[1:])
        assert parents(registry, "tuned", "manual") == {"base@20": "initialized"}
        assert registry.suggested_parents("tuned") == []


def test_which_names_the_origin_of_a_copy(anywhere, family, tmp_path):
    soup = shipped(family)
    anywhere.ingest(family.root)
    Family(tmp_path / "elsewhere").convert("q4.gguf", soup, "Q4_0")

    def which(path):
        return [(match.run, match.match) for match in anywhere.which(path)]

    assert which(family.root / "half") == [("soup", "cast"), ("half", "sha256")]
    assert which(family.root / "deploy/q8.gguf") == [("soup", "quantised"), ("deploy/q8", "sha256")]
    assert which(tmp_path / "elsewhere/q4.gguf") == [("soup", "quantised")]


def test_results_and_curves_go_on_through_a_model(lite, family):
    [base] = family.train("base", family.start())
    merged = family.save("half", base, "BF16")
    family.train("dpo", merged)
    lite.ingest(family.root)
    lite.link("dpo", "half")
    for ref, value in (("base@10", 0.7), ("half", 0.68), ("dpo@10", 0.12)):
        lite.score(ref, "skill", value)
    hops = [(e.parent_value, e.child_value) for e in lite.lineage("dpo", benchmark="skill")]
    assert hops == [(0.68, 0.12), (0.7, 0.68)]
    [name] = lite.show("dpo").behaviors[0].metrics
    points = lite.curve("dpo", name, ancestors=True)
    assert [(point.run, point.total_step) for point in points] == [("base", 10), ("dpo", 20)]


def test_a_gguf_file_among_checkpoints_is_a_run_and_may_be_split(lite, family):
    [trained] = family.train("run", family.start())
    family.convert("run/checkpoint-10/model.gguf", trained, "F16")
    family.convert("run/big.gguf", trained, "Q8_0", split_max_tensors=5)
    result = lite.ingest(family.root)
    assert {run.name: run.kind for run in lite.runs()} == {
        "run": "training",
        "run/checkpoint-10/model": "model",
        "run/big-00001-of-00003": "model",
    }
    assert not result.problems
    assert lite.sql("SELECT * FROM unread_files").rows == []
    assert parents(lite, "run/big-00001-of-00003") == {"run@10": "converted"}
    assert len(lite.resolve("run/big-00001-of-00003").files) == 3
    assert not any(file.location.endswith(".gguf") for file in lite.resolve("run@10").files)


def test_an_upgraded_database_gets_the_edges_without_hashing_again(lite, family, monkeypatch):
    shipped(family)
    with monkeypatch.context() as earlier:
        earlier.setattr(catalog, "MODELS_VERSION", catalog.MODELS_VERSION - 1)
        earlier.setattr(sampling.Sampler, "encode", lambda *arguments: None)
        lite.ingest(family.root, jobs=1)
    assert parents(lite, "soup") == {}
    monkeypatch.setattr(reader, "measure", lambda *arguments: pytest.fail("it was hashed again"))
    lite.ingest(family.root, jobs=1)
    assert {child: parents(lite, child) for child in SHIPPED} == SHIPPED


def test_an_adapter_of_a_plain_sequential_is_folded(lite, family):
    base = {f"{n}.weight": family.noise((64, 64), 0.1) for n in (0, 2, 4)}
    a, b = family.noise((4, 64), 0.05), family.noise((64, 4), 0.05)
    factors = {"base_model.model.2.lora_A.weight": a, "base_model.model.2.lora_B.weight": b}
    write_weights(family.root / "lora/adapter_model.safetensors", factors)
    (family.root / "lora/adapter_config.json").write_text('{"peft_type": "LORA"}')
    family.save("base", base)
    family.save("merged", base | {"2.weight": base["2.weight"] + b @ a})
    lite.ingest(family.root)
    assert parents(lite, "merged") == {"base": "merged", "lora": "merged"}


def test_the_parent_is_suggested_though_a_new_task_began_at_its_first_loss(lite, family):
    *_, base = family.train("base", family.start(), saves=3)
    family.train("tuned", base, saves=3, size=2e-4)
    for path in family.root.glob("*/*/trainer_state.json"):
        state = json.loads(path.read_text())
        for entry in state["log_history"]:
            entry["loss"] = 20 / entry["step"]
        path.write_text(json.dumps(state))
    lite.ingest(family.root)
    assert [each.parent_ref for each in lite.suggested_parents("tuned")] == ["base@30"]
