"""The GGUF reader, against the format's own library and on damaged files."""

import base64
import io
import struct

import gguf
import numpy as np
import pytest

from registry.errors import FormatError
from registry.formats.models import NotAModel, read_model, samples
from tests.conftest import ROOT

FILES = sorted((ROOT / "tests/data/models/gguf").glob("*.gguf"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_metadata_tensors_and_values_are_those_that_the_library_reads(path):
    model, theirs = read_model(io.BytesIO(path.read_bytes()), path.name), gguf.GGUFReader(path)
    assert model["tensors"] == [
        (t.name, t.tensor_type.name.replace("F32", "float32"), t.shape[::-1].tolist())
        for t in theirs.tensors
    ]
    stated = {k: f.contents() for k, f in theirs.fields.items() if not k.startswith("GGUF.")}
    del stated["tokenizer.ggml.tokens"]  # too long a list to keep
    assert model["values"] == pytest.approx(stated)
    sampled = samples.decode(base64.b64decode(model["samples"]))
    whole = {t.name: gguf.dequantize(t.data, t.tensor_type).reshape(-1) for t in theirs.tensors}
    assert {tensor.name for tensor in sampled.layout.tensors} == whole.keys()
    for tensor, span in sampled.layout.spans():
        np.testing.assert_array_equal(sampled.values[span], whole[tensor.name][: tensor.size])


def test_a_file_that_is_cut_off_anywhere_is_refused():
    data = FILES[0].read_bytes()
    for length in (2, 7, 30, 500, 4000, len(data) - 40):
        with pytest.raises(FormatError, match="cut off"):
            read_model(io.BytesIO(data[:length]), "model.gguf")


@pytest.mark.parametrize(
    ("header", "error", "cause"),
    [
        (struct.pack(">IQQ", 3, 1, 0), NotAModel, "big-endian"),
        (struct.pack("<IQQ", 9, 1, 0), NotAModel, "version 9"),
        (struct.pack("<IQQ", 3, 2**40, 0), FormatError, "more than 500,000 tensors"),
        (struct.pack("<IQQQ", 3, 0, 1, 2**60), FormatError, "cut off"),
        (struct.pack("<IQQQI", 3, 0, 1, 0, 77), FormatError, "no known type"),
        (struct.pack("<IQQQIQIQ", 3, 1, 0, 0, 1, 32, 999, 0), NotAModel, "type 999"),
        (struct.pack("<IQQQIQIQ", 3, 1, 0, 0, 1, 33, 2, 0), FormatError, "no whole blocks"),
    ],
)
def test_an_odd_header_is_refused_with_its_cause(header, error, cause):
    with pytest.raises(error, match=cause):
        read_model(io.BytesIO(b"GGUF" + header), "model.gguf")


def test_damaged_samples_are_not_used():
    data = base64.b64decode(read_model(io.BytesIO(FILES[0].read_bytes()), "a.gguf")["samples"])
    not_finite = data[:-4] + struct.pack("<f", float("nan"))
    assert samples.decode(data) is not None
    assert [samples.decode(bad) for bad in (b"", data[:20], data[:-4], not_finite)] == [None] * 4
