"""Files that are absent, cut off, damaged, of another kind, or hostile."""

import io
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from registry.errors import FormatError
from registry.formats.models import NotAModel, read_model
from tests import model_writer as write

DATA = Path(__file__).parents[1] / "data" / "models"
INDEX = "model.safetensors.index.json"
OID = "ab" * 32
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{OID}\nsize 12345\n".encode()
ONE_OF_EACH = [
    "checkpoint.pt",
    "checkpoint_legacy.pt",
    "weights.safetensors",
    "export.onnx",
    "ppo.zip",
]


def read(data, name="model.pt", **options):
    return read_model(io.BytesIO(data), name, **options)


def fixture(name):
    return (DATA / name).read_bytes()


def refusal(data, name="model.pt", **options):
    with pytest.raises(FormatError) as caught:
        read(data, name, **options)
    assert not isinstance(caught.value, NotAModel)
    return str(caught.value)


@pytest.mark.parametrize("text", [POINTER, b"\xef\xbb\xbf" + POINTER.replace(b"\n", b"\r\n")])
@pytest.mark.parametrize(("name", "format"), [("a.pt", "torch"), ("A.ONNX", "onnx")])
def test_an_lfs_pointer_gives_the_hash_and_size_that_it_declares(text, name, format):
    model = read(text, name)
    assert (model["pointer"], model["format"]) == (True, format)
    assert (model["sha256"], model["size"]) == (OID, 12345)
    assert (model["tensors"], model["digest"]) == ([], None)


def test_a_cut_off_pointer():
    assert refusal(POINTER[:70]) == "the Git LFS pointer is cut off or damaged"


def test_a_shard_that_is_a_pointer_leaves_the_weights_unknown():
    def sibling(name):
        return io.BytesIO(POINTER if "2" in name else fixture(name))

    model = read(fixture(INDEX), INDEX, sibling=sibling)
    assert (model["pointer"], model["tensors"], model["digest"]) == (True, [], None)
    assert model["parts"]["shard-2.safetensors"] == {"size": 12345, "sha256": OID}


def test_a_bad_part_is_named(tmp_path):
    index = fixture(INDEX)
    assert "shard-1.safetensors, that is not at hand" in refusal(index, INDEX)
    assert "external.data is missing" in refusal(
        fixture("external.onnx"), "a.onnx", sibling=lambda name: (tmp_path / name).open("rb")
    )
    assert "in its part shard-1.safetensors, the file is cut off" in refusal(
        index, INDEX, sibling=lambda name: io.BytesIO(fixture(name)[:-1])
    )
    assert "the tensor 'first.weight' is missing" in refusal(
        index, INDEX, sibling=lambda name: io.BytesIO(fixture("shard-2.safetensors"))
    )


@pytest.mark.parametrize("place", ["../a", "a/../../b", "/a", "C:a", "..\\a", "\\\\a\\b", ".. /a"])
def test_a_part_outside_the_folder_is_never_opened(place):
    opened = []
    index = json.dumps({"weight_map": {"w": place}}).encode()
    assert "outside the model's folder" in refusal(index, INDEX, sibling=opened.append)
    assert opened == []


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_file_cut_off_anywhere_says_so(name):
    data = fixture(name)
    assert refusal(b"", name) == "the file is empty"
    for length in {*range(1, 40), *range(40, len(data), 97), *range(len(data) - 30, len(data))}:
        assert "cut off" in refusal(data[:length], name), length


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_changed_byte_gives_another_hash_or_a_format_error(name):
    data = fixture(name)
    original = read(data, name)["sha256"]
    for at in range(0, len(data), len(data) // 60):
        try:
            model = read(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :], name)
        except FormatError:
            continue
        assert model["sha256"] != original


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (bytes(5000), "nothing but zeros"),
        (fixture("checkpoint.pt").replace(b"global_step", b"global_stop"), "checksum"),
        (write.torch_zip({"a.weight": write.tensor((2, 2))}), "lacks the storage data/0"),
        (write.torch_zip({"a.weight": write.tensor((2, 2))}, bytes(15)), "outside its storage"),
        (write.torch_zip(write.tensor((2,), offset=-1), bytes(16)), "outside its storage"),
        (write.torch_zip(write.tensor((2,), (-1,)), bytes(16)), "shape is damaged"),
        (write.torch_zip(write.tensor((1,), kind="Odd"), bytes(4)), "OddStorage is not known"),
        (write.torch_zip(write.Raw(b"\xff")), "no known instruction"),
        (write.torch_legacy(write.tensor((2,))), "lacks a storage"),
        (write.safetensors_raw({"a": {"dtype": "F32"}}), "entry for 'a' is damaged"),
        (
            write.safetensors_raw({"a": {"dtype": "F32", "shape": [1], "data_offsets": [0, 0]}}),
            "does not fit",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(data, cause):
    assert cause in refusal(data)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (pickle.dumps({"a": 1}), "replay.pkl"),
        (write.archive({"notes.txt": "hello"}), "notes.zip"),
        (b"site-packages/extra\n", "paths.pth"),
        (b'{"rows": []}', "table.index.json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_intact_file_of_another_kind_is_not_a_model(data, name):
    with pytest.raises(NotAModel):
        read(data, name)


def test_a_file_that_shrinks_while_it_is_read():
    class Shrinking(io.BytesIO):
        def read(self, count=-1):
            self.truncate(100)
            return super().read(count)

    with pytest.raises(FormatError, match="shrank"):
        read_model(Shrinking(fixture("weights.pt")), "weights.pt")


def test_a_failure_of_the_stream_is_not_blamed_on_the_file():
    class Unreadable(io.BytesIO):
        def read(self, count=-1):
            raise io.UnsupportedOperation("not readable")

    with pytest.raises(OSError, match="not readable"):
        read_model(Unreadable(b"data"), "weights.pt")


class Reduces:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("container", [write.torch_zip, write.torch_legacy])
@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_that_would_run_a_command_runs_nothing(tmp_path, container, protocol):
    target = tmp_path / "created"
    code = f"open({str(target)!r}, 'w').close()"
    payloads = [
        Reduces(os.system, (f'echo > "{target}"',)),
        Reduces(subprocess.call, ([sys.executable, "-Sc", code],)),
        Reduces(exec, (code,)),
    ]
    for payload in payloads:
        pickled = pickle.dumps({"payload": payload, "step": 4}, protocol)
        assert read(container(write.Raw(pickled[:-1])))["step"] == 4
        assert not target.exists()
        pickle.loads(pickled)
        assert target.exists(), "the payload would not have worked anyway"
        target.unlink()


def test_a_module_that_a_pickle_names_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Config: ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    config = write.Raw(write.call("planted.Config") + write.dump({"lr": 0.1}) + b"b")
    assert read(write.torch_zip({"config": config}))["values"] == {"config": {"lr": 0.1}}
    assert "planted" not in sys.modules


def test_half_a_surrogate_pair_in_a_pickle_is_replaced():
    data = write.torch_zip({"name": write.Raw(b"Va\\ud800\n")})
    assert read(data)["values"] == {"name": "a?"}


def test_values_that_are_cyclic_or_too_large_are_left_out():
    cycle = {"kept": 1}
    cycle["self"] = cycle
    deep = doubled = [1]
    for _ in range(60):
        deep, doubled = [deep], [doubled, doubled]
    values = {
        "cycle": cycle,
        "deep": deep,
        "text": "x" * 10_000,
        "list": list(range(1000)),
        "mapping": dict.fromkeys(range(3000)),
        "number": 1 << 200,
        "step": 9,
    }
    model = read(write.torch_zip(write.Raw(pickle.dumps(values, 2)[:-1])))
    assert model["values"] == {"cycle": {"kept": 1}, "step": 9}
    model = read(write.torch_zip(write.Raw(pickle.dumps({"a": doubled, "step": 9}, 2)[:-1])))
    assert model["values"] == {"step": 9}
