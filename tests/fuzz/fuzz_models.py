"""Fuzz the model readers: `python -m tests.fuzz.fuzz_models -max_total_time=60` (needs atheris).

The input edits a real file, or a pickle that is then put back into its archive, since an edited
member would fail its CRC. The reader must refuse with a cause of its own, not by the catch-all
of `read_model`, or give a result that can be stored and that agrees with one without hashing.
"""

import base64
import io
import json
import sys
import warnings
import zipfile
from pathlib import Path

import atheris

from tests import model_writer

with atheris.instrument_imports(include=["registry"]):
    from registry.base import limits
    from registry.errors import FormatError
    from registry.formats.models import reader, samples, sketch

DATA = Path(__file__).parents[1] / "data" / "models"
FILES = {
    path.relative_to(DATA).as_posix(): path.read_bytes()
    for path in sorted(DATA.rglob("*"))
    if path.is_file() and path.name not in ("make.py", "truth.json")
}
# Whole instructions, so that an edit can change a value's type and leave the pickle valid.
PIECES = [
    b"0" + model_writer.dump(value)
    for value in (
        *(None, True, -1, 0, 1 << 63, 1 << 400, float("nan"), "", "step", "param_groups"),
        *((), (0,), [], [[]], [{}], {}, {"_modules": {}}),
        model_writer.named("torch.Size"),
        model_writer.call("collections.OrderedDict"),
        model_writer.call("builtins.object"),
        model_writer.tensor(()),
        model_writer.tensor((2, 2), (0, 1)),
    )
]


def members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


ARCHIVES = {
    name: members(data)
    for name, data in FILES.items()
    if data.startswith(b"PK") and not name.endswith(".distcp")
}


def edited(data, source):
    data = bytearray(data)
    for _ in range(source.ConsumeIntInRange(1, 3)):
        at = source.ConsumeIntInRange(0, len(data))
        if source.ConsumeBool():
            data[at:at] = source.PickValueInList(PIECES)
        else:
            removed = source.ConsumeIntInRange(0, 4)
            data[at : at + removed] = source.ConsumeBytes(source.PickValueInList([removed, 0, 9]))
    return bytes(data)


def check(data):
    source = atheris.FuzzedDataProvider(data)
    name = source.PickValueInList(list(FILES))
    if name in ARCHIVES and source.ConsumeIntInRange(0, 3):
        inside = ARCHIVES[name]
        member = next(member for member in inside if member.endswith(("data.pkl", "data")))
        file = model_writer.archive({**inside, member: edited(inside[member], source)})
    else:
        file = edited(FILES[name], source)
    files = FILES | {name: file}
    folder = name[: name.rfind("/") + 1]
    if name.endswith(".distcp"):
        name = f"{folder}.metadata"

    def sibling(part):
        if folder + part not in files:
            raise FileNotFoundError(part)
        return io.BytesIO(files[folder + part])

    try:
        model = reader.read(io.BytesIO(files[name]), name, True, True, sibling, {})
    except FormatError as error:
        str(error).encode()
        return
    json.dumps(model)
    if model["sketch"]:
        assert sketch.distance(model["sketch"], model["sketch"]) in (0, None)
    if model["samples"] and (sampled := samples.decode(base64.b64decode(model["samples"]))):
        sampled.signature()
    quick = reader.read(io.BytesIO(files[name]), name, False, False, sibling, {})
    for key in ("tensors", "groups", "values", "step", "counters"):
        assert repr(quick[key]) == repr(model[key]), key


if __name__ == "__main__":
    warnings.simplefilter("error")
    limits.VIEW_ALLOWANCE = limits.MIB
    # An edit takes a dozen bytes, and by default inputs grow that long only after minutes.
    atheris.Setup([*sys.argv, "-len_control=0", "-max_len=64"], check)
    atheris.Fuzz()
