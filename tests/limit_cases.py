"""For each limit on files, a run that comes up to any given measure of it."""

import io
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from registry.base.limits import MIB
from tests import event_writer, wandb_writer
from tests import model_writer as models
from tests.ingestors.folders import START

EVENTS = f"events.out.tfevents.{START}.host.0"
#: The content of each file, whole or in parts.
Files = dict[str, bytes | Iterable[bytes]]


class Case(NamedTuple):
    #: Its name in `limits`, and a value that makes it quick to reach.
    limit: str
    small: int
    make: Callable[[int], Files]
    #: What the refusal says.
    cause: str
    #: By what share of the limit a file may miss its measure.
    slack: float = 0

    def measures(self, limit: int) -> tuple[int, int]:
        """Just below, and just above."""
        return limit - int(limit * self.slack), limit + int(limit * self.slack) + 1


def model(**values) -> bytes:
    state = {"model_state_dict": {"fc.weight": models.tensor((2,))}, "step": 1}
    return models.torch_zip(state | values, bytes(8))


def distributed(n: int) -> Files:
    folder = Path(__file__).parent / "data/models/dcp/plain"
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return files | {".metadata": files[".metadata"][:-1] + b"N0" * (n // 2) + b"."}


def beside(name: str, make: Callable[[int], bytes | Iterable[bytes]]) -> Callable[[int], Files]:
    return lambda n: {"model.pt": model(), name: make(n)}


def alone(name: str, make: Callable[[int], bytes]) -> Callable[[int], Files]:
    return lambda n: {name: make(n)}


def padded(document: dict, size: int) -> bytes:
    text = json.dumps(document | {"padding": ""})
    return (text[:-2] + "x" * (size - len(text)) + text[-2:]).encode()


def table(values: int, columns: int) -> Iterable[bytes]:
    yield b"step" + b"".join(b",m%d" % n for n in range(columns - 2)) + b",val_loss\n"
    cells = [
        b"".join(b",%.3f" % ((n + at) % 97 / 97) for at in range(columns - 1)) for n in range(97)
    ]
    yield from (b"%d%s\n" % (step, cells[step % 97]) for step in range(values // columns))
    if rest := values % columns:
        yield b"%d" % (values // columns) + b",1" * (rest - 1) + b"," * (columns - rest) + b"\n"


def trainer_state(entries: int, size: int = 0) -> Files:
    history = [
        {"epoch": n / 9, "loss": 1 / n, "learning_rate": 1e-4 / n, "step": n}
        for n in range(1, entries + 1)
    ]
    state = {"global_step": entries, "log_history": history}
    return {"model.pt": model(), "trainer_state.json": padded(state, size)}


def monitor(values: int) -> Iterable[bytes]:
    yield b'#{"t_start": %d}\nr,l,t\n' % START
    yield from (b"%.3f,10,%d.5\n" % (n % 97 / 7, n) for n in range(values // 3))


def keras_table(values: int) -> Files:
    lines = (b"%d,0.5,%.4f,0.5,%.4f\n" % (n, 1 / (n + 1), 2 / (n + 1)) for n in range(values // 5))
    return {"history.csv": [b"epoch,accuracy,loss,val_accuracy,val_loss\n", *lines]}


def ray_results(values: int) -> Files:
    same = {"trial_id": "a", "pid": 1, "done": False, "config": {f"c{n}": n for n in range(30)}}
    rows = (
        same
        | {"training_iteration": n + 1, "timestamp": START + n, "iterations_since_restore": n}
        | {f"m{m}": n / 8 for m in range(44)}
        for n in range(values // 50)
    )
    return {"params.json": b"{}", "result.json": (json.dumps(row).encode() + b"\n" for row in rows)}


def evaluations(values: int) -> bytes:
    count, buffer = values // 103, io.BytesIO()
    np.savez(
        buffer, timesteps=np.arange(count), results=np.random.default_rng(0).random((count, 100))
    )
    return buffer.getvalue()


def aliases(values: int) -> bytes:
    return b"a: &a [%s]\nb: [%s]\n" % (b"1," * 99, b"*a," * (values // 100 - 1))


def event_record(size: int) -> list[bytes]:
    image = event_writer.field(1, b"image") + event_writer.field(4, bytes(size - 40))
    return [
        event_writer.header(START),
        event_writer.summary(1, START, image),
        event_writer.scalar("loss", 2, 1, START),
    ]


def wandb_record(size: int) -> Files:
    record = wandb_writer.field(13, bytes(size - 8))
    records = [wandb_writer.run("a"), record, wandb_writer.row(0, {"loss": 1})]
    return {"wandb/run-20231114_000000-a/run-a.wandb": wandb_writer.framed(records)}


def launches(count: int) -> bytes:
    rows = (b"%d,1\n%d,1\n%d,1\n" % (n + 1, n + 2, n + 3) for n in range(count))
    return b"step,loss\n" + b"".join(rows)


def curves(count: int) -> bytes:
    return b"step%s\n1%s\n" % (b"".join(b",m%d" % n for n in range(count)), b",1" * count)


def tensors(count: int, name: str = "w") -> bytes:
    entry = '"%s%d":{"dtype":"F32","shape":[1],"data_offsets":[%d,%d]}'
    header = ",".join(entry % (name, n, 4 * n, 4 * n + 4) for n in range(count))
    return models.safetensors_raw(b"{%s}" % header.encode(), bytes(4 * count))


def header(metadata: bytes) -> bytes:
    entry = b'"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}'
    return models.safetensors_raw(b'{%s,"__metadata__":{"a":%s}}' % (entry, metadata), bytes(4))


def members(count: int) -> bytes:
    return models.torch_zip({"fc.weight": models.tensor((1,))}, b"1234", *[b""] * (count - 4))


def expanding(size: int) -> bytes:
    """Zeros shrink to a 229th, so the allowance has to cover an eighth of them."""
    count = int(size / 4 / 0.13)
    return models.torch_zip({"fc.weight": models.tensor((count,))}, bytes(4 * count), method=8)


def viewing(size: int) -> bytes:
    return models.torch_zip({"fc.weight": models.tensor((size // 4096, 1024), (0, 0))}, b"1234")


def onnx(fields: int) -> bytes:
    field = event_writer.field
    weight = field(5, b"\x08\2\x08\2\x10\1" + field(8, b"fc.weight") + field(9, bytes(16)))
    return b"\x08\x07" + field(7, weight + field(1, b"") * fields) + b"B\2\x10\x11"


MANIFEST = {"checkpoint": "a.pt", "policy_strict": True}
CASES = {
    "bytes of JSON": Case("TEXT_BYTES", MIB, lambda n: trainer_state(9, n), "limit of"),
    "values of JSON": Case("TEXT_VALUES", 6000, lambda n: trainer_state(n // 6), "values", 0.01),
    "values of a monitor file": Case(
        "TEXT_VALUES", 3000, lambda n: {"monitor.csv": monitor(n)}, "values", 0.01
    ),
    "values of a Keras table": Case("TEXT_VALUES", 3000, keras_table, "values", 0.01),
    "values of Ray's results": Case("TEXT_VALUES", 5000, ray_results, "values", 0.01),
    "bytes of a config": Case(
        "YAML_BYTES", MIB, beside("config.yaml", lambda n: padded({}, n)), "MiB"
    ),
    "values of YAML": Case("YAML_NODES", 20_000, beside("config.yaml", aliases), "expands", 0.01),
    "nesting": Case(
        "NESTING", 100, beside("args.json", lambda n: b'{"a":' * n + b"1" + b"}" * n), "nested"
    ),
    "bytes of a manifest": Case(
        "SNIFF_BYTES", MIB, beside("manifest.json", lambda n: padded(MANIFEST, n)), "manifest"
    ),
    "bytes of a loose manifest": Case(
        "SNIFF_BYTES",
        MIB,
        lambda n: {"a/model.pt": model(), "manifest.json": padded(MANIFEST, n)},
        "manifest",
    ),
    "bytes of results": Case(
        "RESULTS_BYTES", MIB, beside("eval.json", lambda n: padded({"acc": 1}, n)), "results"
    ),
    "values of a numpy archive": Case(
        "NPZ_VALUES", 20_000, beside("evaluations.npz", evaluations), "values", 0.01
    ),
    "values of a narrow log": Case(
        "LOG_VALUES", 1000, beside("log.csv", lambda n: table(n, 2)), "values"
    ),
    "values of a wide log": Case(
        "LOG_VALUES", 1000, beside("log.csv", lambda n: table(n, 20)), "values"
    ),
    "bytes of a log's line": Case(
        "LOG_LINE_BYTES",
        4 * MIB,
        beside("log.jsonl", lambda n: padded({"step": 1, "a": 1}, n) + b"\n"),
        "line",
        0.03,
    ),
    "curves of a log": Case("LOG_CURVES", 50, beside("log.csv", curves), "curves"),
    "launches of a log": Case("LOG_LAUNCHES", 110, beside("log.csv", launches), "launches"),
    "bytes of an event": Case(
        "EVENT_RECORD_BYTES", MIB, beside(EVENTS, event_record), "limit", 0.001
    ),
    "bytes of a W&B record": Case("WANDB_RECORD_BYTES", MIB, wandb_record, "larger", 0.001),
    "bytes of a pickle": Case(
        "PICKLE_BYTES", MIB, alone("model.pt", lambda n: model(a="x" * n)), "limit", 0.001
    ),
    "steps of a pickle": Case(
        "PICKLE_STEPS",
        20_000,
        alone("model.pt", lambda n: model(a=models.Raw(b"N" + b"q\0" * n))),
        "steps",
        0.02,
    ),
    "steps of a distributed checkpoint": Case(
        "DISTRIBUTED_STEPS", 200_000, distributed, "steps", 0.05
    ),
    "fields of ONNX": Case("ONNX_FIELDS", 1000, alone("model.onnx", onnx), "fields", 0.02),
    "bytes of a header": Case(
        "MODEL_HEADER_BYTES",
        MIB,
        alone("model.safetensors", lambda n: header(b'"%s"' % (b"x" * n))),
        "larger",
        0.001,
    ),
    "values of a header": Case(
        "MODEL_HEADER_VALUES",
        2000,
        alone("model.safetensors", lambda n: header(b"[%s0]" % (b"[]," * (n // 2)))),
        "values",
        0.01,
    ),
    "members of a zip": Case("ZIP_MEMBERS", 20, alone("model.pt", members), "members"),
    "expansion of a zip": Case("ZIP_ALLOWANCE", MIB, alone("model.pt", expanding), "expands", 0.25),
    "views": Case("VIEW_ALLOWANCE", 4 * MIB, alone("model.pt", viewing), "views", 0.02),
    "tensors": Case("TENSORS", 20, alone("model.safetensors", tensors), "tensors"),
    "dimensions": Case(
        "TENSOR_RANK",
        32,
        alone("model.pt", lambda n: model(t=models.tensor((1,) * n))),
        "dimensions",
    ),
    "a tensor's name": Case(
        "TENSOR_NAME_LENGTH",
        1024,
        alone("model.safetensors", lambda n: tensors(1, "w" * (n - 1))),
        "name",
    ),
    "optimizer groups": Case(
        "OPTIMIZER_GROUPS",
        20,
        alone(
            "model.pt",
            lambda n: model(
                optimizer={"state": {}, "param_groups": [{"lr": 0.1, "params": []}] * n}
            ),
        ),
        "groups",
    ),
}


def write_files(folder, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(folder / name, "wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
