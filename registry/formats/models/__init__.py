"""Reads checkpoints without a training framework, and without running anything in them."""

from collections.abc import Callable
from typing import BinaryIO

from registry.errors import FormatError
from registry.formats.models.values import ModelFile, NotAModel

__all__ = ["ModelFile", "NotAModel", "read_model"]


def read_model(
    stream: BinaryIO,
    name: str,
    *,
    hashing: bool = True,
    sampling: bool = False,
    sibling: Callable[[str], BinaryIO] | None = None,
    seen: dict[str, ModelFile] | None = None,
) -> ModelFile:
    """Read a torch, safetensors, GGUF, ONNX or Stable-Baselines3 file, or a shard index.

    `stream` must be seekable, and is left open. `sibling` opens a shard or an external data file
    by its name relative to this file's folder; what it returns is closed after use. Without
    `hashing`, only headers and tiny tensors are read, and with `sampling` the start of each tensor.
    Given the same `seen` for several files, a small one that is a copy of another is not parsed
    again.

    Raises NotAModel for an intact file of another kind, and FormatError for a bad one.
    """
    # Imported late, so that the types in `values` can be had without numpy.
    from registry.formats.models.reader import read

    try:
        return read(
            stream, name, hashing, hashing or sampling, sibling, {} if seen is None else seen
        )
    except OSError:
        raise
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise FormatError(f"the file is damaged ({type(error).__name__}: {error})") from error
