"""Fuzz the text and table readers: `python -m tests.fuzz.fuzz_text -max_total_time=60`.

Needs atheris. The input edits a small valid file. Each reader must raise FormatError or give data
that JSON can hold.
"""

import io
import json
import pickle
import sys
import zipfile
from contextlib import suppress

import atheris
import numpy as np

with atheris.instrument_imports(include=["registry"]):
    from registry.errors import FormatError
    from registry.formats.documents import read_json, read_yaml
    from registry.formats.tables import read_csv, read_json_lines, read_npz
    from registry.plugins import logs
    from registry.plugins.configs import parse_text_config
    from registry.plugins.histories import parse_history, probe_curves
    from registry.plugins.lm_eval import parse_results
    from registry.plugins.printed.reader import read_chunk
    from registry.plugins.shards import parse_shard_index
    from registry.plugins.table_reader import _parse_date

YAML = b"""\
a: &a {lr: 3e-4, n: 0x1_0, s: !!set {x}, o: !!omap [{k: 1}]}
b: {<<: [*a], ? [1, 2] : !!float '1', *a : !x y}
c: !!python/object/apply:m.Dict {args: [!!python/name:m.C ''], dictitems: {k: v}}
d: !!python/object/apply:collections.OrderedDict [[[k, 1]]]
e: !!python/object/apply:pathlib.PosixPath [/, "data\\u00e9"]
f: !!python/object/apply:numpy.scalar [!!python/object/apply:numpy.dtype [f4], !!binary AACAPw==]
"""
TOKENS = [*(bytes([b]) for b in b"\n\r\0\t ,;:\"'[]{}#.-e0\\*&!"), b"<<", b"```\n", b"\xc2\xa0"]


def as_zip(array):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("a.npy"), array, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def as_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def probe(data):
    return probe_curves(io.BytesIO(data))


def read_printed(data):
    return logs.follow(lambda then: read_chunk(io.BytesIO(data), len(data), then), None)[0]


PRINTED = b"""\
2026-01-02 03:04:05,6 - INFO - Namespace(lr=0.1, net=<A at 0x1>, dims=(1, -2))
python train.py --lr 1 --name 'a b'
Epoch [1/2] step 5/10 Train Loss: 1e-1, Acc: 9/10 (90.0%) dice: [0.1, nan]
 50%|##  | 5/10 [00:01<00:01, 2.0it/s, loss=0.5]
| epoch | val loss |
| 2 | 0.25 |
[2, 10] loss: 0.5 step:2K
KeyError: 1
"""
FRACTIONS = b"""\
 5%|#  | 5/20 [00:01<00:01, 2.0it/s]{'loss': 0.5, 'epoch': 0.25}
{'eval_loss': '0.5', 'epoch': '1'}
 9%|#  | 20/20 [00:01<00:01, 2.0it/s]
"""
BOXES = b"""\
Fold 1/2
| train/ |  |
| loss | 0.5 |
| step | 8 |
Test: [1/9] loss: 0.5 (0.25)
Fold 2 step 9 loss 0.1
 (AP) @[ IoU=0.50 | area= all | maxDets=100 ] = 0.5
"""
LM_EVAL = b"""{"results": {"t": {"acc,none": 0.5, "acc_stderr,none": 0.1}}, "date": 1.7e9,
"higher_is_better": {"t": {"acc": true}}, "n-shot": {"t": 0}, "versions": {"t": 1},
"config": {"model": "hf", "limit": null, "model_args": "pretrained=a/b,peft=c"}}"""
CASES = [
    (read_printed, PRINTED),
    (read_printed, FRACTIONS),
    (read_printed, BOXES),
    (parse_text_config, b"[a.b]\nx = [1, 2]\ny: {'k': -1}\n"),
    (parse_text_config, b"a:\n  b: 1\n  c:\n  - 2\n{'k': 1, 'l': P('x')}\n"),
    (read_json, b'title\n{"a": [1, NaN, "x\\n", {"b": None,}], /* c */ "d": 1e3}'),
    (read_yaml, YAML),
    (read_csv, b'#{"t": 1}\nr,l,t\n1.5,2,"1,000"\n,3,n/a\nr,l,t\n2.5,4,5'),
    (read_csv, b"title\n\nr;l\n1,5;2\n1.000,25;3\n"),
    (read_json_lines, b'{"a": 1}\n[2]\n{"a": {"b": nan}},\n{"a":'),
    (parse_history, b'{"epoch": [1, 2], "train": {"loss": [0.5, NaN]}}'),
    (parse_history, b'[{"step": 1, "loss": 2}, {"step": 2, "loss": "1"}]'),
    (parse_history, pickle.dumps({"loss": list(np.ones(2)), "acc": np.ones(2)}, 2)),
    (parse_history, as_npy(np.ones(3))),
    (parse_history, as_npy({"loss": [2.0, 1.0]})),
    (probe, b'{"loss": [1, 2], "step/max_steps": "1/2"}\n{"loss": [1], "current_steps": 2}\n'),
    (probe, b"# title\nEpoch\tLossPi\n0\t1.5\n1\t0.5\n"),
    (lambda data: ascii(parse_results(read_json(data))), LM_EVAL),
    (parse_shard_index, b'{"weight_map": {"a": "model-00001-of-00002.h5", "b": "x/y.h5"}}'),
    (lambda data: _parse_date(data.decode("latin-1")), b"2024-01-31T10:00:00+01:00"),
    (read_npz, as_zip(as_npy(np.eye(2)))),
    (lambda array: read_npz(as_zip(array)), as_npy(np.eye(2))),
]


def check(data):
    source = atheris.FuzzedDataProvider(data)
    read, sample = source.PickValueInList(CASES)
    file = bytearray(sample)
    while source.remaining_bytes():
        at = source.ConsumeIntInRange(0, len(file))
        size = source.ConsumeIntInRange(0, 12)
        token = source.PickValueInList(TOKENS) if source.ConsumeBool() else None
        removed = source.PickValueInList([0, 1, size, len(file)])
        file[at : at + removed] = token or source.ConsumeBytes(size)
    with suppress(FormatError):
        json.dumps(read(bytes(file)))


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
