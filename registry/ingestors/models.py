"""Models that no training wrote: GGUF files, and folders with a merge, a cast or a download.

Such a run has the kind `model`: it is one saved model with no log, step, optimizer or training
settings. A folder with several loose model files is one run, and gets no proof.

- Each GGUF file is a run, even among another run's checkpoints. A split one is named after its
  first part. Its metadata, without the tokenizer, are its settings.
- `mergekit_config.yml` declares an edge to each of its models, with weights for the methods
  `linear` and `task_arithmetic`.
- A model card's `base_model` declares an edge, whose kind follows `base_model_relation`. GGUF's
  `general.base_model` is only a setting, since it is often copied along from an ancestor.
"""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from registry.plugins import (
    Behavior,
    Checkpoint,
    Folder,
    FormatError,
    Reference,
    Run,
    RunFiles,
    configs,
    decode,
    read_yaml,
)
from registry.plugins.fields import mapping, real, sequence, words
from registry.plugins.saves import Save, read_or_hash
from registry.plugins.shards import shard_of

CARD, _MERGE_CONFIG, _CONFIG = "README.md", "mergekit_config.yml", "config.json"
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)
#: The state of the Trainer's process, and tables with a row for each class.
_NOT_SETTINGS = ("distributed_state", "deepspeed_plugin", "id2label", "label2id")


def _probe_gguf(stream: BinaryIO) -> str | None:
    """Return "yes" for a GGUF model or a Git LFS pointer, and not for a vocabulary or the like."""
    head = stream.read(256)
    has_tensors = head.startswith(b"GGUF") and head[8:16] != bytes(8)
    is_model = has_tensors and not re.search(rb"general\.type.{12}imatrix", head, re.DOTALL)
    return "yes" if is_model or head.startswith(b"version https://") else None


class GGUF:
    name = "gguf"
    version = 1
    #: Such a file is a run of its own even among another run's checkpoints.
    standalone_endings = (".gguf",)

    def claim(self, folder: Folder) -> None:
        """Return None: this ingestor takes single files, and never a folder."""

    def claim_file(self, folder: Folder, name: str, in_run: bool) -> bool:
        """Return whether a file is a GGUF model, or the first part of a split one."""
        if not name.lower().endswith(self.standalone_endings) or name.startswith("._"):
            return False
        return self.files_with(folder, name)[0] == name and bool(folder.peek(name, _probe_gguf))

    def files_with(self, folder: Folder, name: str) -> list[str]:
        """Return the parts of a file's model that are in its folder."""
        shard = shard_of(name)
        parts = shard.siblings if shard else ()
        return [part for part in parts if part in folder.files] or [name]

    def read(self, files: RunFiles) -> Run:
        """Read a GGUF model, with its metadata as settings.

        `general.base_model` is no parent: the converter copies it from its source's model card.
        """
        save = Save(Checkpoint())
        model = read_or_hash(files, files.paths[0], "gguf")
        if not model.recognised and not model.file.damaged:
            files.problem(model.file.path, "it is not in a version of GGUF that is read")
        save.add(model)
        settings = {k: v for k, v in model.values.items() if not k.startswith("tokenizer.")}
        behavior = Behavior(settings=settings, checkpoints=[save.checkpoint])
        return Run(framework=self.name, kind="model", behaviors=[behavior])


def describe_if_model(run: Run, files: RunFiles) -> None:
    """Set a run's kind to `model`, with its config and parents, if it is one saved model with no
    trace of training."""
    [behavior] = run.behaviors
    if behavior.launches or len(behavior.checkpoints) != 1:
        return
    [saved] = behavior.checkpoints
    if saved.groups or (saved.step, saved.epoch, saved.number, saved.score) != (None,) * 4:
        return
    config = configs.read_config(files, _CONFIG)
    is_architecture = not config.keys().isdisjoint(("architectures", "model_type", "_class_name"))
    if behavior.settings and not (is_architecture or _MERGE_CONFIG in files):
        return
    if any(
        configs.are_of_training(each) for each in configs.find_configs(files, [_CONFIG]).values()
    ):
        return
    run.kind = "model"
    merge = configs.read_config(files, _MERGE_CONFIG)
    model = without_private(config)
    behavior.settings = {key: each for key, each in (("model", model), ("merge", merge)) if each}
    behavior.references = _merged_models(merge) or base_models(files) or behavior.references


def without_private(config: dict[str, Any]) -> dict[str, Any]:
    """Drop a Hugging Face config's private keys, and others that are not settings."""
    return {k: v for k, v in config.items() if not k.startswith("_") and k not in _NOT_SETTINGS}


def _merged_models(config: dict[str, Any]) -> list[Reference]:
    """Return the models that mergekit's config names, each with its weight in a linear merge."""
    weights: dict[str, set[float | None]] = {}
    default = mapping(config.get("parameters")).get("weight")
    for name, entry in _inputs(config):
        weight = mapping(entry.get("parameters")).get("weight", default)
        weights.setdefault(name, set()).add(real(weight))
    method = words(config.get("merge_method")) or "a merge"
    known = {name: each.pop() for name, each in weights.items() if len(each) == 1}
    shares = _coefficients(config, known) if len(known) == len(weights) else {}
    names = [*weights, *_model_names(config.get("base_model"))]
    return _references(names, _MERGE_CONFIG, f"merged by {method}", "merged", shares)


def _inputs(config: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the entry of each model under `models`, `slices` or `modules`."""
    for section in (config, *map(mapping, mapping(config.get("modules")).values())):
        entries = list(sequence(section.get("models")))
        for layers in sequence(section.get("slices")):
            entries += sequence(mapping(layers).get("sources"))
        for entry in map(mapping, entries):
            yield from ((name, entry) for name in _model_names(entry.get("model")))


def _model_names(value: Any) -> list[str]:
    """Return the paths in a mergekit model reference: `path`, `path+adapter` or a mapping."""
    if isinstance(value, dict):
        return [name for key in ("path", "model", "lora") for name in _model_names(value.get(key))]
    return (words(value) or "").split("+") if words(value) else []


def _coefficients(config: dict[str, Any], weights: dict[str, float | None]) -> dict[str, float]:
    """Work out each model's coefficient, for the two methods whose result is a linear mix."""
    method, parameters = str(config.get("merge_method")).lower(), mapping(config.get("parameters"))
    base = next(iter(_model_names(config.get("base_model"))), None)
    if method == "task_arithmetic" and base:
        weights = {name: weight for name, weight in weights.items() if name != base}
    elif method != "linear":
        return {}
    known = {name: weight for name, weight in weights.items() if weight is not None}
    is_whole = "slices" not in config and "modules" not in config and "+" not in str(config)
    total = sum(known.values()) if parameters.get("normalize", method == "linear") else 1
    scale = 1 if method == "linear" else real(parameters.get("lambda", 1))
    if len(known) < len(weights) or not is_whole or not total or scale is None:
        return {}
    shares = {name: scale * weight / total for name, weight in known.items()}
    if method != "linear" and base:
        shares[base] = 1 - sum(shares.values())
    return {name: round(share, 6) for name, share in shares.items()}


def parse_card(data: bytes) -> dict[str, Any]:
    """Return what a model card's front matter says of data and parents. Other READMEs give {}."""
    try:
        found = _FRONT_MATTER.match(decode(data))
        stated = mapping(read_yaml(found[1].encode())) if found else {}
    except FormatError:
        return {}
    lists = {
        key: sequence(stated.get(key)) or [stated.get(key)] for key in ("datasets", "base_model")
    }
    card: dict[str, Any] = {
        key: list(filter(None, map(words, each))) for key, each in lists.items()
    }
    return card | {"relation": words(stated.get("base_model_relation"))}


def base_models(files: RunFiles) -> list[Reference]:
    """Return the parents that `base_model` names in the run's model card."""
    card = files.read(CARD, parse_card) or {}
    names = [name for name in card.get("base_model", ()) if name.lower() != "none"]
    kinds = {"merge": "merged", "quantized": "converted", "adapter": "adapter"}
    kind = kinds.get(card.get("relation") or "", "merged" if len(names) > 1 else "initialized")
    return _references(names, CARD, "base_model", kind, {})


def _references(
    names: list[str], source: str, reason: str, kind: Any, weights: dict[str, float]
) -> list[Reference]:
    """Make a reference to each of the models that one file names."""
    names = list(dict.fromkeys(names))
    references = []
    for number, name in enumerate(names, 1):
        # A file can make only one statement of each kind.
        own = f"{source} (model {number})" if len(names) > 1 else source
        references.append(model_reference(name, own, reason, kind=kind, weight=weights.get(name)))
    return references


def model_reference(text: str, source: str, reason: str, **fields: Any) -> Reference:
    """Build a reference to a parent model, marked as maybe external if it is a Hub name."""
    external = configs.is_hub_name(text) or "models--" in text
    return Reference(text=text, source=source, reason=reason, maybe_external=external, **fields)
