"""The containers of `torch.save` (zip and legacy) and of TorchScript."""

from collections.abc import Callable
from typing import Any

from registry.base import limits
from registry.errors import FormatError
from registry.formats.models.archive import ZipMember
from registry.formats.models.contents import Contents
from registry.formats.models.dtypes import DTYPES, DType
from registry.formats.models.source import Blob, Budget, Region
from registry.formats.models.survey import survey
from registry.formats.models.tensor import Tensor, sizes, span
from registry.formats.models.unpickle import CutOff, Decoder, Global, Instance, work_budget

# The first pickle of a legacy file is this number, after a protocol mark and perhaps a frame.
LEGACY_MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")

_STORAGES = {
    f"{kind}Storage": DTYPES[dtype]
    for kind, dtype in {
        "Double": "float64",
        "Float": "float32",
        "Half": "float16",
        "BFloat16": "bfloat16",
        "Long": "int64",
        "Int": "int32",
        "Short": "int16",
        "Char": "int8",
        "Byte": "uint8",
        "Untyped": "uint8",
        "Bool": "bool",
        "ComplexFloat": "complex64",
        "ComplexDouble": "complex128",
        "QInt8": "qint8",
        "QUInt8": "quint8",
        "QInt32": "qint32",
        "QUInt4x2": "quint4x2",
        "QUInt2x4": "quint2x4",
    }.items()
}
_PACKED = ("quint4x2", "quint2x4")
_COUNT_BYTES = 8  # before each legacy storage


class _Storage:
    """A legacy storage. Its place in the file is known only once the pickles have been read."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.position = 0
        self.region: Region | None = None

    def read(self, offset: int, count: int) -> memoryview:
        """Return `count` bytes of the storage's data, from the byte `offset` on."""
        assert self.region is not None
        return self.region.read(offset, count)


class _Typed:
    """What a persistent id stands for."""

    __slots__ = ("blob", "dtype", "offset")

    def __init__(self, blob: Blob, dtype: DType, offset: int) -> None:
        self.blob = blob
        self.dtype = dtype
        self.offset = offset


class _Loader:
    """Decodes pickles whose tensors lie in the blobs that `find` gives for a storage's key."""

    def __init__(
        self, find: Callable[[str, DType, int], Blob], budget: Budget, big_endian: bool = False
    ) -> None:
        self._find = find
        self._budget = budget
        self._big_endian = big_endian
        builders = {
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._tensor_with_dtype,
            "torch._utils._rebuild_qtensor": self._tensor,
            "torch._utils._rebuild_parameter": _first_argument,
            "torch._utils._rebuild_parameter_with_state": _first_argument,
            "torch._utils._rebuild_device_tensor_from_cpu_tensor": _first_argument,
            "torch.nn.parameter.Parameter": _first_argument,
            "torch.jit._pickle.restore_type_tag": _first_argument,
            "torch._tensor._rebuild_from_type": self._subclass,
            "torch._tensor._rebuild_from_type_v2": self._subclass,
        }
        self._decoder = Decoder(builders, self._persistent, budget)
        self.load = self._decoder.load

    def _persistent(self, saved: Any) -> Any:
        """Resolve a pickle's persistent id to the storage that it stands for."""
        if saved[0] == "module":  # a class, with its source text
            return saved[1]
        if saved[0] != "storage":
            return Instance("persistent")
        kind, key, count = saved[1], saved[2], saved[4]
        if type(kind) is not Global or type(key) not in (str, int) or type(count) is not int:
            raise TypeError("not a storage")
        dtype = _STORAGES.get(kind.name.rpartition(".")[2])
        if dtype is None:
            raise FormatError(f"the storage type {kind.name} is not known")
        view = saved[5] if len(saved) > 5 else None
        offset = sizes(view[1:2])[0] if view else 0
        return _Typed(self._find(str(key)[:256], dtype, count), dtype, offset)

    def _tensor(self, args: tuple[Any, ...], dtype: DType | None = None) -> Any:
        """Build a tensor from the arguments of torch's `_rebuild_tensor`, checking its bounds."""
        storage, offset, shape, strides = args[0], args[1], sizes(args[2]), sizes(args[3])
        if type(storage) is not _Typed or type(offset) is not int or len(shape) != len(strides):
            raise TypeError("not a tensor")
        self._budget.spend(8 + 2 * len(shape))
        dtype = dtype or storage.dtype
        blob = storage.blob
        if dtype.name in _PACKED:  # the shape counts values, of which several share a byte
            return Tensor(dtype, (blob.size,), blob)
        offset += storage.offset
        tensor = Tensor(dtype, shape, blob, offset, strides, self._big_endian)
        if tensor.elements and (
            offset < 0 or (offset + span(shape, strides)) * dtype.width > blob.size
        ):
            raise FormatError("a tensor reaches outside its storage")
        return tensor

    def _tensor_with_dtype(self, args: tuple[Any, ...]) -> Any:
        """Build a tensor from rebuild arguments that name its dtype in the seventh place."""
        if type(args[6]) is not Global:
            raise TypeError("not a dtype")
        dtype = DTYPES.get(args[6].name.removeprefix("torch."))
        if dtype is None or not dtype.width:
            raise FormatError(f"the tensor type {args[6].name} is not known")
        return self._tensor(args, dtype)

    def _subclass(self, args: tuple[Any, ...]) -> Any:
        """Build the plain tensor inside a pickled subclass of Tensor."""
        if type(args[0]) is not Global or "_rebuild_from_type" in args[0].name:
            raise TypeError("not a tensor")
        return self._decoder.call(args[0], args[2])


def _first_argument(args: tuple[Any, ...]) -> Any:
    return args[0] if args else None


def find_root(members: dict[str, ZipMember]) -> str | None:
    """Find the folder with `data.pkl` that makes an archive a torch file. It ends in a slash."""
    for name in members:
        if name.endswith("/data.pkl") and name.count("/") == 1:
            root = name.removesuffix("data.pkl")
            if any(root + mark in members for mark in ("version", ".data/version", "data/0")):
                return root
    return None


def load_from_zip(members: dict[str, ZipMember], root: str, name: str, budget: Budget) -> Any:
    """Decode the pickle `name` of a torch archive. Its tensors lie in the archive's members."""
    order = members.get(f"{root}byteorder")
    big_endian = order is not None and order.read_all(64) == b"big"

    def find_storage(key: str, dtype: DType, count: int) -> Blob:
        member = members.get(f"{root}{name}/{key}")
        if member is None:
            raise FormatError(f"the archive lacks the storage {name}/{key}")
        return member

    data = members[f"{root}{name}.pkl"].read_all(limits.PICKLE_BYTES)
    return _Loader(find_storage, budget, big_endian).load(data)[0]


def read_zip(members: dict[str, ZipMember], root: str, budget: Budget) -> Contents:
    """Read a torch or TorchScript file in the zip format."""
    saved = load_from_zip(members, root, "data", budget)
    if f"{root}constants.pkl" not in members:
        return survey("torch", saved, budget)
    contents = survey("torchscript", saved, budget)
    constants = () if contents.tensors else load_from_zip(members, root, "constants", budget)
    if type(constants) is tuple:
        # Freezing a module turns its weights into constants of its code.
        for index, constant in enumerate(constants):
            if type(constant) is Tensor:
                contents.add(f"CONSTANTS.c{index}", constant)
    return contents


def read_legacy(blob: Blob, budget: Budget) -> Contents:
    """Read a torch file in the format from before zip: five pickles, then the storages."""
    root, keys, storages, at = _legacy_pickles(blob, budget)
    if type(keys) is not list or not all(type(key) in (str, int) for key in keys):
        raise FormatError("the list of storages is damaged")
    for key in keys:
        storage = storages.get(str(key))
        if storage is None:
            raise FormatError("the list of storages is damaged")
        storage.region = Region(blob, at + _COUNT_BYTES, storage.size)
        storage.position = storage.region.position
        at += _COUNT_BYTES + storage.size
    if any(storage.region is None for storage in storages.values()):
        raise FormatError("the file lacks a storage that its tensors need")
    return survey("torch", root, budget)


def _legacy_pickles(blob: Blob, budget: Budget) -> tuple[Any, Any, dict[str, _Storage], int]:
    """Decode a legacy file's pickles. Returns the object, the storages' keys, the storages, and
    where their data begins.

    Nothing says how long the pickles are, so ever longer starts of the file are tried.
    """
    storages: dict[str, _Storage] = {}

    def find_storage(key: str, dtype: DType, count: int) -> Blob:
        return storages.setdefault(key, _Storage(count * dtype.width))

    length = limits.MIB
    while True:
        data = bytes(blob.read(0, min(length, blob.size)))
        attempt = work_budget()
        attempt.left = budget.left
        loader = _Loader(find_storage, attempt)
        values, at = [], 0
        try:
            for _ in range(5):
                value, at = loader.load(data, at)
                values.append(value)
        except CutOff:
            if length >= blob.size:
                raise
            if length >= limits.PICKLE_BYTES:
                raise FormatError(
                    f"the pickle is larger than the limit of {limits.PICKLE_BYTES:,} bytes"
                ) from None
            length = min(8 * length, limits.PICKLE_BYTES)
        else:
            budget.left = attempt.left
            return values[3], values[4], storages, at
