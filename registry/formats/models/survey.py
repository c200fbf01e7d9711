"""Finds the model and the optimizers in whatever was passed to `torch.save`."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from registry.base import limits
from registry.errors import FormatError
from registry.formats.models.contents import Contents
from registry.formats.models.optimizers import Optimizer, is_optimizer
from registry.formats.models.source import Budget
from registry.formats.models.tensor import Tensor
from registry.formats.models.unpickle import Instance, Ordered, fields

Path = tuple[str, ...]

_CONTAINERS = frozenset((dict, Ordered, list, tuple, Instance))
# Not even a module's state counts as the model under these keys.
_NEVER_MODEL = frozenset(("callbacks", "loops", "global_step", "hyper_parameters", "hparams"))
_SELDOM_MODEL = re.compile(
    r"(?:^|[_.])(?:opt|optim|optimizers?|schedulers?|rng|random|scaler|replay|args|config"
    r"|metrics?|history|loss|losses|grads?)(?:$|[_.\d])",
    re.IGNORECASE,
)
_MODEL_KEY = re.compile(r"state_dict|model|weights|policy|actor|critic|^net", re.IGNORECASE)
_STATE_SUFFIX = re.compile(r"(?<=.)[_.](?:state_dicts?|states?)$")


@dataclass
class _Candidate:
    """Tensors that may be the model's. Only the most certain kind in a file counts."""

    path: Path
    tensors: list[tuple[str, Tensor]]
    certainty: int
    whole: Any = None  # the node, if it holds nothing else


def survey(format: str, root: Any, budget: Budget) -> Contents:
    """Search a decoded pickle for the model's tensors and for optimizers."""
    contents = Contents(format, root=root)
    candidates: list[_Candidate] = []
    if type(root) is Tensor and root.dtype.is_float:
        candidates.append(_Candidate((), [("tensor", root)], 0))
    queue: deque[tuple[Any, Path, int]] = deque([(root, (), 0)])
    seen = {id(root)}
    while queue:
        node, path, depth = queue.popleft()
        if depth > limits.NESTING:
            raise FormatError(f"the pickle is nested more than {limits.NESTING} levels deep")
        entries = fields(node)
        if entries is not None and is_optimizer(entries):
            contents.optimizers.append(Optimizer(_optimizer_name(path), entries, budget))
            contents.omit.add(id(node))
            continue
        if entries is not None and _is_module(node, entries):
            contents.omit.add(id(node))
            if _NEVER_MODEL.isdisjoint(path):
                candidates.append(_Candidate(path, list(_module_tensors(node, "", [], budget)), 2))
            continue
        children = list(_children(node, budget))
        candidate = _candidate(node, path, children, budget)
        if candidate is not None:
            candidates.append(candidate)
            if candidate.whole is not None:
                continue
        alone = entries is None and len(children) == 1
        for key, child in children:
            if type(child) in _CONTAINERS and child and id(child) not in seen:
                budget.spend(4 + len(path))
                seen.add(id(child))
                queue.append((child, path if alone else (*path, key), depth + 1))
    _adopt(contents, [candidate for candidate in candidates if candidate.tensors])
    _number_namesakes(contents.optimizers)
    return contents


def _children(node: Any, budget: Budget) -> Iterator[tuple[str, Any]]:
    """Yield the items of a node that are tensors or may hold some, each with its key."""
    pairs: Iterable[tuple[Any, Any]]
    if (entries := fields(node)) is not None:
        budget.spend(len(entries) // 4)
        pairs = entries.items()
    else:
        if type(node) is Instance:
            node = node.items or (node.args if node.state is None else (node.state,))
        if type(node) not in (list, tuple):
            return
        budget.spend(len(node) // 4)
        pairs = enumerate(node)
    for key, child in pairs:
        if type(child) is Tensor or type(child) in _CONTAINERS:
            yield _name(key), child


def _name(key: Any) -> str:
    """Turn a mapping's key into a part of a tensor's name."""
    if type(key) is Instance and len(key.args) == 1:  # an enum
        key = key.args[0]
    if type(key) is bytes:
        key = key.decode("utf-8", "replace")
    return str(key)[: limits.TENSOR_NAME_LENGTH + 1] if type(key) in (str, int) else "?"


def _candidate(
    node: Any, path: Path, children: list[tuple[str, Any]], budget: Budget
) -> _Candidate | None:
    """Return a pickle node's tensors as a candidate for the model's, with a certainty, or None."""
    if not children or not _NEVER_MODEL.isdisjoint(path):
        return None
    state = getattr(node, "state", None) if type(node) is Ordered else None
    if isinstance(state, dict) and "_metadata" in state:
        # Some scripts add an epoch or an optimizer to the state dict itself.
        extras = [c for k, c in children if fields(c) and not k.endswith("_extra_state")]
        found = [
            pair
            for key, child in children
            if not fields(child)
            for pair in _tensors_within(key, child, 0, budget)
        ]
        mixed = extras or any(type(value) in (int, float, str) for value in node.values())
        return _Candidate(path, found, 2, None if mixed else node)
    tensors = [(key, child) for key, child in children if type(child) is Tensor]
    if not any(tensor.elements > 1 for _, tensor in tensors) and not any(
        key.endswith("weight") and tensor.shape for key, tensor in tensors
    ):
        return None
    if any(map(_is_seldom_model, path)):
        return None
    entries = fields(node)
    pure = entries is not None and len(tensors) == len(entries)
    named = [pair for pair in tensors if "." in pair[0] or pair[0] in ("weight", "bias")]
    if pure and (named or (path and _MODEL_KEY.search(path[-1]))):
        return _Candidate(path, tensors, 2, node)
    if pure and any(tensor.dtype.is_float for _, tensor in tensors):
        return _Candidate(path, tensors, 1, node)
    if named:
        return _Candidate(path, named, 2)
    loose = [
        (key, tensor)
        for key, tensor in tensors
        if tensor.dtype.is_float and tensor.elements > 1 and not _is_seldom_model(key)
    ]
    return _Candidate(path, loose, 0)


@lru_cache(1024)
def _is_seldom_model(key: str) -> bool:
    """Return whether a key, such as `scheduler` or `rng`, rarely holds model weights."""
    return _SELDOM_MODEL.search(key) is not None


def _tensors_within(
    name: str, node: Any, depth: int, budget: Budget
) -> Iterator[tuple[str, Tensor]]:
    """Yield a tensor, or the pieces of a sparse or packed one."""
    budget.spend(4)
    if type(node) is Tensor:
        yield name, node
    elif depth < 4:
        for key, child in _children(node, budget):
            yield from _tensors_within(f"{name}.{key}", child, depth + 1, budget)


def _is_module(node: Any, entries: dict[Any, Any]) -> bool:
    """Return whether an unpickled object is a `torch.nn.Module` or a TorchScript module."""
    return type(node) is Instance and (
        node.kind.startswith("__torch__.") or ("_modules" in entries and "_parameters" in entries)
    )


def _module_tensors(
    module: Any, prefix: str, parents: list[Any], budget: Budget
) -> Iterator[tuple[str, Tensor]]:
    """Yield what `state_dict` would. A shared submodule appears under each of its names."""
    entries = fields(module)
    if entries is None or not _is_module(module, entries) or module in parents:
        return
    if len(parents) > limits.NESTING or len(prefix) > limits.TENSOR_NAME_LENGTH:
        raise FormatError("the modules are nested too deeply")
    sections = [module]
    transient: set[str] = set()
    if "_modules" in entries:
        sections = [entries.get(key) for key in ("_parameters", "_buffers", "_modules")]
        if type(names := entries.get("_non_persistent_buffers_set")) is list:
            budget.spend(len(names))
            transient = {name for name in names if type(name) is str}
    for section in sections:
        for key, child in _children(section, budget):
            budget.spend(16)
            if type(child) is not Tensor:
                yield from _module_tensors(child, f"{prefix}{key}.", [*parents, module], budget)
            elif key not in transient:
                yield prefix + key, child


def _adopt(contents: Contents, candidates: list[_Candidate]) -> None:
    """Add to `contents` the tensors of the checkpoint's parts that most surely are the model.

    The keys above them become part of their names only where they tell them apart.
    """
    certainty = max((candidate.certainty for candidate in candidates), default=0)
    chosen = [candidate for candidate in candidates if candidate.certainty == certainty]
    shared = 0
    for keys in zip(*(candidate.path for candidate in chosen), strict=False):
        if len(set(keys)) > 1 or keys[0] == "Policy":  # ML-Agents' modules keep their names
            break
        shared += 1
    for candidate in chosen:
        prefix = "".join(f"{_STATE_SUFFIX.sub('', key)}." for key in candidate.path[shared:])
        for name, tensor in candidate.tensors:
            contents.add(prefix + name, tensor)
            contents.omit.add(id(tensor))
        if candidate.whole is not None:
            contents.omit.add(id(candidate.whole))


def _optimizer_name(path: Path) -> str:
    """Name an optimizer by the keys that lead to it in the checkpoint."""
    name = ".".join(_STATE_SUFFIX.sub("", key) for key in path if key != "state_dict")
    return name[: limits.TENSOR_NAME_LENGTH] or "optimizer"


def _number_namesakes(optimizers: list[Optimizer]) -> None:
    """Add a number to each optimizer name that is already taken."""
    taken: set[str] = set()
    for optimizer in optimizers:
        while optimizer.name in taken:
            optimizer.name = f"{optimizer.name}#{len(taken)}"
        taken.add(optimizer.name)
