"""What reading a checkpoint gives. Every value can be written as JSON."""

from typing import Any, TypedDict

from registry.errors import FormatError


class NotAModel(FormatError):
    """The file is intact as far as can be told, but is of no model format that we read."""


class ParameterGroup(TypedDict):
    """A parameter group of an optimizer."""

    optimizer: str
    position: int
    name: str | None
    lr: float | None
    parameters: int | None  # elements, counted from saved state; None without any
    parameters_exact: bool  # if not, `parameters` is a lower bound
    has_state: bool
    settings: dict[str, Any]  # all but the name, the learning rate and the parameters


class KeyMatrix(TypedDict):
    """A matrix by which a model can be recognised in another file."""

    name: str
    digest: str  # of the values alone
    trained: bool | None  # whether this file's optimizer state covers it, if that is certain


class PartFile(TypedDict):
    """A shard, or a file of external data."""

    size: int
    sha256: str | None


class ModelFile(TypedDict):
    """One reading of a checkpoint."""

    format: str  # torch, torchscript, safetensors, gguf, dcp, onnx or sb3
    size: int  # for a Git LFS pointer, size and hash are those that it declares
    sha256: str | None
    pointer: bool  # the file, or one of its parts, is a Git LFS pointer
    parts: dict[str, PartFile]  # by name relative to the file's folder
    tensors: list[tuple[str, str, list[int]]]  # name, dtype and shape; the model's only
    groups: list[ParameterGroup]
    values: dict[str, Any]  # what is neither weights nor optimizer state; floats may be NaN
    step: int | None
    counters: dict[str, int]  # normalizer, batchnorm, adam: they carry over a warm start
    digest: str | None  # of the weights, the same in any container
    finite: bool | None
    sketch: str | None  # for the functions in `sketch`
    key_matrices: list[KeyMatrix]
    samples: str | None  # in base64, for `samples.decode`
