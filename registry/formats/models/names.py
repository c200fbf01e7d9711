"""What the name of a tensor says, whichever wrapper or exporter it came through."""

import re
from collections.abc import Collection
from functools import lru_cache

_WRAPPERS = re.compile(
    r"(?<![^.])(?:module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)
_CONTAINER_KEYS = ("state_dict.", "model_state_dict.", "model.")
_GENERATED = re.compile(r"\d+|onnx::.*|_v_\d+|val_\d+|/.*")
_POLICY = re.compile(r"policy\.|actor\.", re.IGNORECASE)
_DIGITS = re.compile(r"[0-9]{1,18}")
_OLD_LEAVES = {"gamma": "weight", "beta": "bias"}
_TABLE = re.compile(
    r"(?:^|[._])(?:masks?|pe|pos_encoding|positional_encoding|freqs?|cos|sin|anchors?|grid|tril"
    r"|cached|window|fb)(?:_[^.]*)?$"
)
_UNBOUNDED = re.compile(
    r"(?:^|[._])(?:masks?|masked|min|max|low|high|lower|upper|bounds?|limits?|best|clip|inf"
    r"|threshold|alibi)(?:_[^.]*)?$",
    re.IGNORECASE,
)


def canonical(names: Collection[str]) -> dict[str, str]:
    """Map each name to itself without the prefixes of DataParallel, torch.compile or a dict."""
    bare = list(map(_unwrapped, names))
    while bare:
        key = next((key for key in _CONTAINER_KEYS if bare[0].startswith(key)), None)
        if key is None or not all(name.startswith(key) for name in bare):
            break
        bare = [name.removeprefix(key) for name in bare]
    return dict(zip(names, bare, strict=True))


@lru_cache(4096)
def _unwrapped(name: str) -> str:
    """Strip the prefixes that wrappers such as DataParallel add to a tensor's name."""
    return _WRAPPERS.sub("", name)


@lru_cache(4096)
def order(name: str) -> tuple[bool, str]:
    """Make a sort key that orders numbers by value, and a policy before its helper networks."""
    return not _POLICY.match(name), _DIGITS.sub(lambda match: match[0].zfill(18), name)


@lru_cache(4096)
def tail(name: str) -> str:
    """Return a tensor's name from its first layer list on, which stays the same if the model is
    nested in another."""
    parts = [part for part in name.split(".") if part != "base_layer"] or [name]
    parts[-1] = _OLD_LEAVES.get(parts[-1], parts[-1])
    numbered = next((at for at, part in enumerate(parts) if part.isdigit()), len(parts) - 1)
    return ".".join(parts[max(numbered - 1, 0) :])


@lru_cache(4096)
def is_generated(name: str) -> bool:
    """Return whether an ONNX exporter made the name up, as it does for computed values."""
    return _GENERATED.fullmatch(name) is not None


@lru_cache(4096)
def is_table(name: str) -> bool:
    """Return whether a name is that of a buffer filled by formula, equal in unrelated models."""
    return _TABLE.search(name) is not None


def may_be_infinite(name: str) -> bool:
    """Return whether a name is that of a mask, a bound or a running extreme."""
    return _UNBOUNDED.search(name) is not None


def is_expert(name: str) -> bool:
    """Return whether a tensor is one of the many experts of a mixture."""
    return "experts." in name or "_exps." in name
