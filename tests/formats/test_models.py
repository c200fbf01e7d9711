"""Reading files from the real writers: see tests/data/models/make.py."""

import hashlib
import io
import json
import math
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from registry.formats.models import dtypes, read_model, sketch, source, tensor
from tests import model_writer as write

DATA = Path(__file__).parents[1] / "data" / "models"
TRUTH = json.loads((DATA / "truth.json").read_text())
SAME_WEIGHTS = {
    "weights.pt": "torch",
    "protocol5.pt": "torch",
    "checkpoint.pt": "torch",
    "checkpoint_legacy.pt": "torch",
    "module.pt": "torch",
    "module_legacy.pt": "torch",
    "script.pt": "torchscript",
    "weights.safetensors": "safetensors",
    "model.safetensors.index.json": "safetensors",
    "fields.onnx": "onnx",
}
RANDOM = np.random.default_rng(0).standard_normal((96, 80), np.float32)


def read(name, **options):
    with (DATA / name).open("rb") as stream:
        return read_model(stream, name, sibling=lambda part: (DATA / part).open("rb"), **options)


def parse(data, **options):
    return read_model(io.BytesIO(data), "model.pt", **options)


def size_and_hash(name):
    data = (DATA / name).read_bytes()
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


class Counting(io.BytesIO):
    taken = 0

    def read(self, count=-1):
        data = super().read(count)
        self.taken += len(data)
        return data


@pytest.mark.parametrize(("name", "format"), SAME_WEIGHTS.items())
def test_every_container_gives_the_same_tensors_and_digest(name, format):
    model = read(name)
    assert model["format"] == format
    assert sorted(map(list, model["tensors"])) == sorted(TRUTH["tensors"])
    assert model["digest"] == read("weights.pt")["digest"]
    assert model["sketch"] == read("weights.pt")["sketch"]
    assert model["finite"] is True
    assert model["counters"]["batchnorm"] == 7
    assert {key: model[key] for key in ("size", "sha256")} == size_and_hash(name)
    assert json.loads(json.dumps(model, allow_nan=False))["values"] == model["values"]


def test_the_prefix_of_data_parallel_is_listed_but_not_digested():
    model = read("parallel.pt")
    assert model["tensors"][0][0] == "module.first.weight"
    assert model["digest"] == read("weights.pt")["digest"]


def test_the_digest_depends_on_names_shapes_types_and_every_bit():
    flipped = RANDOM.copy()
    flipped.view(np.uint32)[50, 3] ^= 1
    models = [
        {"a.weight": RANDOM},
        {"b.weight": RANDOM},
        {"a.weight": RANDOM.reshape(80, 96)},
        {"a.weight": RANDOM.astype(np.float64)},
        {"a.weight": flipped},
    ]
    assert len({parse(write.safetensors(model))["digest"] for model in models}) == len(models)


@pytest.mark.parametrize("name", ["checkpoint.pt", "checkpoint_legacy.pt"])
def test_values_beside_the_weights(name):
    model = read(name)
    assert model["values"] == {
        "global_step": 70,
        "args": {"lr": 0.001, "mode": "fast", "out": "runs/a"},
        "loss": 0.25,
        "score": 1.5,
        "history": [3, 2, 1],
        "seen": [5],
    }
    assert model["step"] == 70
    assert model["counters"] == {"batchnorm": 7, "adam": 7}


@pytest.mark.parametrize("name", ["checkpoint.pt", "checkpoint_legacy.pt"])
def test_optimizer_groups(name):
    groups = read(name)["groups"]
    keys = ("optimizer", "position", "name", "lr", "parameters", "parameters_exact", "has_state")
    assert [tuple(group[key] for key in keys) for group in groups] == [
        ("optimizer", 0, "body", 0.001, 12 * 16 + 3 * 16 + 16 * 8, True, True),
        ("optimizer", 1, None, 0.005, 8 * 4 + 4, True, True),
    ]
    assert [group["settings"]["weight_decay"] for group in groups] == [0.01, 0.0]
    assert groups[0]["settings"]["betas"] == [0.9, 0.999]


def test_frozen_parameters_make_the_count_a_lower_bound():
    (group,) = read("child.pt")["groups"]
    assert (group["parameters"], group["parameters_exact"]) == (2 * 16 + 16 * 8 + 36, False)


def test_a_frozen_layer_is_a_key_matrix_shared_with_the_parent():
    parent = {mark["digest"] for mark in read("checkpoint.pt")["key_matrices"]}
    marks = read("child.pt")["key_matrices"]
    assert {mark["name"]: (mark["digest"] in parent, mark["trained"]) for mark in marks} == {
        "first.weight": (True, False),
        "second.weight": (False, True),
        "head.weight": (False, True),
    }


@pytest.mark.parametrize("name", ["views.pt", "views_legacy.pt"])
def test_views_of_a_shared_storage_equal_their_contiguous_copies(name):
    views, copies = read(name), read("views.safetensors")
    assert sorted(views["tensors"]) == sorted(copies["tensors"])
    assert len(views["tensors"]) == 10
    assert views["digest"] == copies["digest"]


def test_views_larger_than_a_block_are_gathered_in_parts(monkeypatch):
    whole = read("views.safetensors")
    monkeypatch.setattr(tensor, "CHUNK", 32)
    monkeypatch.setattr(tensor, "_BLOCK", 24)
    parts = read("views.pt")
    assert (parts["digest"], parts["sketch"]) == (whole["digest"], whole["sketch"])


def test_element_types():
    model = read("dtypes.pt")
    assert len(model["tensors"]) == 16
    assert all(name == f"as.{dtype}" for name, dtype, _ in model["tensors"])
    assert model["digest"] == read("dtypes.safetensors")["digest"]
    assert model["finite"] is True


@pytest.mark.parametrize("name", TRUTH["float8"])
def test_every_float8_code_means_what_it_does_in_torch(name):
    values = [float(text) for text in TRUTH["float8"][name].split()]
    dtype = dtypes.DTYPES[name]
    np.testing.assert_array_equal(dtypes.decode(dtype, bytes(range(256))), values)
    assert [dtypes.worst_value(dtype, memoryview(bytes([code]))) for code in range(256)] == [
        dtypes.NAN if math.isnan(v) else dtypes.INFINITE if math.isinf(v) else dtypes.FINITE
        for v in values
    ]


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
@pytest.mark.parametrize("count", [3, 10_000])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_worst_value_of_small_and_large_tensors(name, count, sign):
    expected = {
        1.0: dtypes.FINITE,
        float(np.finfo(name).max): dtypes.FINITE,
        math.inf: dtypes.INFINITE,
        math.nan: dtypes.NAN,
    }
    for value, worst in expected.items():
        values = np.ones(count, name)
        values[-2] = math.copysign(value, sign)
        assert dtypes.worst_value(dtypes.DTYPES[name], memoryview(values.tobytes())) == worst


def test_big_endian_and_deflated_archives():
    weights = {"a.weight": write.tensor(RANDOM.shape)}
    swapped = write.torch_zip(weights, RANDOM.byteswap().tobytes(), byteorder="big")
    deflated = write.torch_zip(weights, RANDOM.tobytes(), method=zipfile.ZIP_DEFLATED)
    expected = parse(write.safetensors({"a.weight": RANDOM}))["digest"]
    assert parse(swapped)["digest"] == parse(deflated)["digest"] == expected


def test_zip64_offsets(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    data = write.torch_zip({"a.weight": write.tensor(RANDOM.shape)}, RANDOM.tobytes())
    assert b"PK\x06\x06" in data
    assert parse(data)["digest"] == parse(write.safetensors({"a.weight": RANDOM}))["digest"]


def test_a_legacy_pickle_longer_than_the_first_try():
    model = parse(write.torch_legacy({"log": "x" * 2_000_000, "step": 3}))
    assert model["values"] == {"step": 3}


def test_shards_and_external_data_are_parts():
    shards = ["shard-1.safetensors", "shard-2.safetensors"]
    assert read("model.safetensors.index.json")["parts"] == {s: size_and_hash(s) for s in shards}
    external = read("external.onnx")
    assert external["parts"] == {"external.data": size_and_hash("external.data")}
    assert external["digest"] == read("export.onnx")["digest"]


def test_metadata_of_safetensors_and_onnx():
    assert read("weights.safetensors")["step"] == 70
    assert read("export.onnx")["values"]["producer_name"] == "pytorch"


def test_stable_baselines():
    model = read("ppo.zip")
    assert (model["format"], model["step"]) == ("sb3", 128)
    assert model["digest"] == read("ppo.safetensors")["digest"]
    assert model["values"]["n_steps"] == 64
    assert ":serialized:" not in json.dumps(model["values"])
    (group,) = model["groups"]
    assert (group["optimizer"], group["lr"]) == ("policy.optimizer", 0.0003)
    assert group["parameters"] == sum(math.prod(shape) for *_, shape in model["tensors"])


def test_one_nan_makes_the_weights_not_finite():
    model = read("diverged.pt")
    assert model["finite"] is False
    assert math.isnan(model["values"]["loss"])
    assert "second.weight" not in [mark["name"] for mark in model["key_matrices"]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "values", "finite"),
    [
        ("a.weight", [1, -np.inf], False),
        ("a.weight", [-1, np.inf], False),
        ("a.weight", [1, -np.nan], False),
        ("a.weight", [-65504, 65504], True),
        ("attention.mask", [0, -np.inf], True),
        ("attention.mask", [0, np.nan], False),
        ("observer.min_val", [np.inf], True),
    ],
)
def test_infinities_count_except_in_masks_and_bounds(name, values, finite, dtype):
    assert parse(write.safetensors({name: np.array(values, dtype)}))["finite"] is finite


@pytest.mark.parametrize(
    ("first", "second", "relation"),
    [
        ("bfloat16.pt", "weights.pt", "cast"),
        ("float16.pt", "checkpoint.pt", "cast"),
        ("weights.pt", "bfloat16.pt", None),
        ("bfloat16.pt", "child.pt", None),
        ("export.onnx", "checkpoint.pt", "subset"),
        ("export.onnx", "child.pt", None),
        ("weights.safetensors", "weights.pt", "subset"),
        ("child.pt", "weights.pt", None),
    ],
)
def test_relations(first, second, relation):
    assert sketch.relation(read(first)["sketch"], read(second)["sketch"]) == relation


def test_similarity_and_distance_tell_a_child_from_a_stranger():
    parent, export, child, stranger = (
        read(name)["sketch"]
        for name in ("weights.pt", "export.onnx", "child.pt", "stranger.safetensors")
    )
    assert sketch.similarity(parent, export) == pytest.approx(1)
    assert sketch.similarity(parent, child) > 0.9
    assert abs(sketch.similarity(parent, stranger)) < 0.3
    assert sketch.distance(parent, export) == 0
    assert 0 < sketch.distance(parent, child) < 0.3 < 1 < sketch.distance(parent, stranger)


@pytest.mark.parametrize("compare", [sketch.similarity, sketch.distance, sketch.relation])
def test_sketches_with_nothing_in_common_give_none(compare):
    other = parse(write.safetensors({"a.weight": RANDOM}))["sketch"]
    mine = read("weights.pt")["sketch"]
    for text in (other, "", "no sketch", mine[:100]):
        assert compare(mine, text) is None


def test_stored_fingerprints_keep_their_meaning():
    """Databases hold digests and sketches, so a change to either needs a migration."""
    values = np.arange(600, dtype=np.float32).reshape(20, 30) % 37
    model = parse(write.safetensors({"a.weight": values}))
    assert model["digest"] == "c237762887942a7320e35e426aa96f8b"
    assert hashlib.sha256(model["sketch"].encode()).hexdigest()[:16] == "452912e8e05178e6"


@pytest.mark.parametrize("name", ["checkpoint.pt", "ppo.zip", "model.safetensors.index.json"])
def test_without_hashing_only_the_fingerprints_are_missing(name):
    full, quick = read(name), read(name, hashing=False)
    parts = {part: {**facts, "sha256": None} for part, facts in full["parts"].items()}
    unknown = dict.fromkeys(("sha256", "digest", "finite", "sketch", "samples"))
    assert quick == {**full, **unknown, "key_matrices": [], "parts": parts}
    assert read(name, hashing=False, sampling=True) == quick | {"samples": full["samples"]}


@pytest.mark.parametrize("name", [*SAME_WEIGHTS, "views.pt", "ppo.zip", "external.onnx"])
def test_the_result_does_not_depend_on_where_blocks_end(name, monkeypatch):
    expected = read(name)
    monkeypatch.setattr(source, "CHUNK", 202)
    monkeypatch.setattr(source, "_HEAD_START", (50, 301))
    monkeypatch.setattr(source, "_READAHEAD", 16)
    assert read(name) == expected


def test_a_large_file_is_read_once_and_hardly_at_all_without_hashing():
    weights = {f"{key}.weight": write.tensor((1500, 1500), key=str(key)) for key in range(6)}
    data = write.torch_zip(weights, *[bytes(4 * 1500 * 1500)] * 6)
    full, quick = Counting(data), Counting(data)
    assert read_model(full, "a.pt")["sha256"] == hashlib.sha256(data).hexdigest()
    assert len(read_model(quick, "a.pt", hashing=False)["tensors"]) == 6
    assert full.taken < 1.01 * len(data)
    assert quick.taken < 0.01 * len(data)


def test_the_types_can_be_imported_without_numpy():
    script = "import sys, registry.formats.models; print('numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "False\n"
