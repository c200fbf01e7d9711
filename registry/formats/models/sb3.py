"""Stable-Baselines3 archives: settings as JSON beside several torch files."""

import base64
import pickletools
import zlib

from registry.base import limits
from registry.errors import FormatError
from registry.formats.models import pytorch
from registry.formats.models.archive import ZipMember, read_directory
from registry.formats.models.contents import Contents
from registry.formats.models.safetensors import parse_json
from registry.formats.models.source import Budget, Scratch

_TEXTS = ("system_info.txt", "_stable_baselines3_version")
_LITERALS = ("BINFLOAT", "BININT", "SHORT_BINUNICODE", "BINUNICODE")
_VARIABLES = ("pytorch_variables", "tensors")  # loose tensors, such as SAC's entropy coefficient


def looks_like_sb3(members: dict[str, ZipMember]) -> bool:
    return "policy.pth" in members and any(name in members for name in ("data", *_TEXTS))


def read_sb3(members: dict[str, ZipMember], scratch: Scratch, budget: Budget) -> Contents:
    """Read the settings, tensors and optimizers of a Stable-Baselines3 zip."""
    values = parse_json(members["data"], "the member 'data'") if "data" in members else {}
    if not isinstance(values, dict):
        raise FormatError("the member 'data' is not a JSON object")
    for value in values.values():
        kind = str(value.get(":type:")) if isinstance(value, dict) else ""
        if "function" in kind or "TrainFreq" in kind:
            value[":plain:"] = _plain_form(str(value.get(":serialized:")))
    for name in _TEXTS:
        if name in members:
            text = members[name].read_all(limits.MIB).decode("utf-8", "replace")
            values[name.removesuffix(".txt")] = text.strip()
    contents = Contents("sb3", root=values)
    for name, member in members.items():
        stem = name.removesuffix(".pth")
        if stem == name or "/" in name:
            continue
        try:
            inner = _read_torch(member, scratch, budget)
        except FormatError as error:
            raise FormatError(f"in {name}, {error}") from error
        if stem in _VARIABLES:
            values["pytorch_variables"] = inner.root
            continue
        for key, tensor in inner.tensors.items():
            contents.add(key if stem == "policy" else f"{stem}.{key}", tensor)
        for optimizer in inner.optimizers:
            optimizer.name = stem if len(inner.optimizers) == 1 else f"{stem}.{optimizer.name}"
            contents.optimizers.append(optimizer)
    return contents


def _plain_form(encoded: str) -> float | str:
    """Describe a pickled schedule or frequency: its constant, text like "4 step", or a hash.

    The pickle's instructions are only listed, not followed.
    """
    try:
        instructions = pickletools.genops(base64.b64decode(encoded[: limits.MIB]))
        found = [value for opcode, value, _ in instructions if opcode.name.startswith(_LITERALS)]
    except ValueError:
        found = []
    floats = [each for each in found if isinstance(each, float)]
    if len(floats) == 1 and any(str(each).startswith("constant_fn") for each in found):
        return floats[0]
    if "TrainFreq" in found:
        return " ".join(str(n) for n in found if isinstance(n, int) or n in ("step", "episode"))
    return f"function {zlib.crc32(encoded.encode('ascii', 'replace')):08x}"


def _read_torch(member: ZipMember, scratch: Scratch, budget: Budget) -> Contents:
    """Read a torch file, zip or legacy, that lies inside a Stable-Baselines3 zip."""
    if pytorch.LEGACY_MAGIC in bytes(member.read(0, min(32, member.size))):
        return pytorch.read_legacy(member, budget)
    members = read_directory(member, scratch)
    budget.spend(len(members))
    root = pytorch.find_root(members)
    if root is None:
        raise FormatError("there is no data.pkl")
    return pytorch.read_zip(members, root, budget)
