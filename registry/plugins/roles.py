"""Tells what each file of a checkpoint is for: weights, an export, state for resuming, or other."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal, Protocol, TypeAlias, TypeVar

import xxhash

from registry.plugins import layout, shards

Role: TypeAlias = Literal["weights", "export", "resume", "other"]

#: The format of a small file in a save's folder that holds no tensors, such as a counter.
STATE = "state"

_EXPORTS = (
    *(".onnx", ".onnx.data", ".onnx_data", ".gguf", ".tflite", ".engine", ".torchscript"),
    *(".mlmodel", ".pte", ".ptl"),
)
_MODELS = (
    *(".pt", ".pth", ".ckpt", ".safetensors", ".nemo", ".keras", ".weights.h5", ".ckpt.index"),
    *("saved_model.pb", ".caffemodel", ".ggml", ".pdparams", ".cbm", ".ubj", ".distcp"),
    *("_checkpoint_metadata", ".weights", ".th", ".onnx", ".torchscript", ".ptl", ".pte"),
    *(".tflite", ".gguf", ".mlmodel"),
)
#: Data comes in these formats too, so the name or the folder has to speak of a model.
_MODELS_OR_DATA = (
    *(".h5", ".hdf5", ".pkl", ".pickle", ".joblib", ".npz", ".msgpack", ".bin", ".zip", ".tar"),
    *(".pb", ".index", ".engine", ".model"),
)
MODEL_ENDINGS = _MODELS + _MODELS_OR_DATA
_NO_MODEL = re.compile(r"tokenizer|spiece|sentencepiece|keras_embedding|variables\.index")
#: Keras's files are mostly named for what the network is or does.
_NETWORK = re.compile(
    r".*(cnn|rnn|lstm|gru|net|vgg|ception|classifier|detector|coder|generator|discriminator|best"
    r"|final|trained).*\.(h5|hdf5)"
)
#: A `scaler.pkl` scales a model's features, and a `sampler.safetensors` may be a network.
_RESUME_STATE = re.compile(
    r"(.*/)?((optim(izer)?|(lr_)?scheduler|rng_state|random_states?"
    r"|[^/]*replay_buffer|[^/]*optim_states)(?![a-z])[^/]*\.(pt|pth|bin|pkl|ckpt|safetensors)"
    r"|scaler\.pt|sampler(_\d+)?\.bin|optimizer(_\d+)?/(\.metadata|[^/]*\.distcp))"
)
_REFERENCE = re.compile(r"(.*/)?ref(erence)?/adapter_[^/]*")
_ADAPTER = re.compile(r"adapter|lora")


class CheckpointFile(Protocol):
    """A file of a checkpoint, as an ingestor reports it or as it is stored."""

    path: str
    format: str | None
    sha256: str | None

    @property
    def weights(self) -> str | None:
        """Return the digest of the tensors in the file, or None if it is unknown."""

    @property
    def is_copy(self) -> bool:
        """Return whether the file only repeats what another file of the checkpoint holds."""


AnyFile = TypeVar("AnyFile", bound="CheckpointFile")


@lru_cache(maxsize=4096)
def looks_like_model(path: str) -> bool:
    """Return whether a file's name and folder say that it holds a model, in any format."""
    folder, _, name = path.lower().rpartition("/")
    if not name.endswith(MODEL_ENDINGS) or layout.is_companion(name) or _NO_MODEL.match(name):
        return False
    if layout.is_predictions(name):
        return False
    holder = layout.base_name(folder)
    is_named = layout.names_model(name) or layout.is_saves(holder) or layout.is_one_save(holder)
    return is_named or name.endswith(_MODELS) or bool(_NETWORK.fullmatch(name))


def is_adapter(path: str) -> bool:
    """Return whether a weight file holds an adapter, which is of no use without its base model."""
    return bool(_ADAPTER.search(layout.base_name(path).lower()))


def is_reference_adapter(path: str) -> bool:
    """Return whether this is the frozen adapter that TRL saves with the one that it trains."""
    return bool(_REFERENCE.fullmatch(path.lower()))


def is_resume_state(path: str) -> bool:
    """Return whether a file holds an optimizer, a schedule or the like, and no model."""
    return bool(_RESUME_STATE.fullmatch(path.lower()))


def is_training_record(path: str) -> bool:
    """Return whether a file holds the log or the arguments that a trainer resumes with."""
    return layout.base_name(path) in ("trainer_state.json", "training_args.bin")


def is_partitioned(path: str) -> bool:
    """Return whether this is one of DeepSpeed's files, which keeps the master weights elsewhere."""
    return path.endswith("_model_states.pt")


def roles_of(files: Sequence[CheckpointFile]) -> list[Role]:
    """Return the role of each of a checkpoint's files."""
    roles = [_role_by_itself(file.path, file.weights is not None, file.format) for file in files]
    weights = [file.path for file, role in zip(files, roles, strict=True) if role == "weights"]
    changes: dict[Role, Role] = {}
    if not weights:
        changes["export"] = "weights"
    if all(map(is_partitioned, weights)):
        changes["resume"] = "other"
    return [changes.get(role, role) for role in roles]


@lru_cache(maxsize=4096)
def _role_by_itself(path: str, has_tensors: bool, format: str | None) -> Role:
    """Return a file's role, without regard to the checkpoint's other files."""
    lowered = path.lower()
    if is_resume_state(path) or format == STATE:
        return "resume"
    if layout.is_companion(layout.base_name(lowered)) or is_reference_adapter(path):
        return "other"
    if format == "onnx" or lowered.endswith(_EXPORTS):
        return "export"
    is_model = has_tensors or looks_like_model(path) or shards.shard_of(path) is not None
    return "weights" if is_model or format == "thinc" else "other"


def weight_files(files: Iterable[AnyFile]) -> list[AnyFile]:
    """Return the files whose contents make a checkpoint the model that it is.

    Spare copies are left out, and so are shards whose index has a digest of all their tensors.
    """
    files = list(files)
    own = [file for file in files if not file.is_copy] or files
    digested = {file.path for file in own if file.weights}
    return [
        file
        for file, role in zip(own, roles_of(own), strict=True)
        if role == "weights" and (file.weights or _index_of(file.path) not in digested)
    ]


def _index_of(path: str) -> str | None:
    """Return the path of the index or main file that a shard or a data file belongs to."""
    shard = shards.shard_of(path)
    return shard.index if shard else path.removesuffix(".data").removesuffix("_data")


def combined_digest(digests: Iterable[str]) -> str:
    """Return one digest for the weights of several files, in order. One file's stays as it is."""
    distinct = list(dict.fromkeys(digests))
    if len(distinct) == 1:
        return distinct[0]
    return xxhash.xxh3_128_hexdigest(" ".join(distinct).encode())
