"""Builds model files byte by byte, for the cases that no real writer would produce."""

import io
import json
import math
import pickle
import struct
import zipfile


class Raw(bytes):
    """Pickle instructions that push one value."""


def dump(value):
    """The instructions for plain data, which may hold Raw pieces."""
    if isinstance(value, Raw):
        return value
    if isinstance(value, dict):
        return Raw(b"}(" + b"".join(dump(k) + dump(v) for k, v in value.items()) + b"u")
    if isinstance(value, list | tuple):
        return Raw(b"(" + b"".join(map(dump, value)) + (b"l" if type(value) is list else b"t"))
    if isinstance(value, str):
        return Raw(b"X" + struct.pack("<I", len(value.encode())) + value.encode())
    return Raw(pickle.dumps(value, 2)[2:-1])


def named(name):
    module, _, attribute = name.rpartition(".")
    return Raw(f"c{module}\n{attribute}\n".encode())


def call(name, *args):
    return Raw(named(name) + dump(args) + b"R")


def storage(key="0", kind="Float", count=1):
    return Raw(dump(("storage", named(f"torch.{kind}Storage"), key, "cpu", count)) + b"Q")


def tensor(shape, strides=None, offset=0, key="0", kind="Float"):
    if strides is None:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    stored = storage(key, kind, math.prod(shape))
    return call("torch._utils._rebuild_tensor_v2", stored, offset, shape, strides, False, {})


def archive(members, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method, compresslevel=1) as file:
        for name, data in members.items():
            file.writestr(zipfile.ZipInfo(name), data, method, 1)
    return buffer.getvalue()


def torch_zip(value, *storages, method=zipfile.ZIP_STORED, byteorder="little"):
    members = {"data.pkl": b"\x80\x02" + dump(value) + b".", "byteorder": byteorder, "version": "3"}
    members |= {f"data/{key}": data for key, data in enumerate(storages)}
    return archive({f"archive/{name}": data for name, data in members.items()}, method)


def torch_legacy(value):
    """A legacy file without storages."""
    pickles = (0x1950A86A20F9469CFC6C, 1001, {}, value, [])
    return b"".join(b"\x80\x02" + dump(item) + b"." for item in pickles)


def safetensors_raw(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors(arrays):
    """Of numpy arrays of floats."""
    header, at = {}, 0
    for name, array in arrays.items():
        offsets = [at, at := at + array.nbytes]
        dtype = f"F{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
    return safetensors_raw(header, b"".join(array.tobytes() for array in arrays.values()))
