"""Tells by their names which files are models, and which subfolders are part of a run."""

import re
from collections.abc import Callable, Iterable
from typing import BinaryIO

from registry.formats.text import read_head
from registry.plugins.cache import TABLE_ENDINGS
from registry.plugins.folder import Folder, is_event_file, writer_subfolders

_MODEL_ENDINGS = (".pt", ".ckpt", ".safetensors", ".onnx", ".pth.tar", ".pt.tar", ".ckpt.tar")
_INDEX_ENDINGS = (".safetensors.index.json", ".bin.index.json")
#: Endings that other kinds of file have too.
_SHARED_ENDINGS = (".pth", ".bin", ".pkl", ".zip", ".tar")
#: The index of a `torch.distributed.checkpoint`. Other tools write a file of this name too.
DISTRIBUTED_INDEX = ".metadata"
_LEGACY_TORCH = b"\x8a\x0a\x6c\xfc\x9c\x46"
_MODEL_WORD = re.compile(r"model|weights|checkpoint|ckpt|policy|agent|_steps")
_COMPANION = re.compile(
    r"(optim(izer)?|(lr_)?scheduler|scaler|rng_state|random_states?|training_args|sampler"
    r"|.*replay_buffer|.*vec_?normalize|.*optim_states)(?![a-z])"
)
_CONFIG = re.compile(
    r"(.*[_.-])?(config(uration)?|cfg|conf|args|arguments|hparams|hyper_?param(eter)?s|hyp"
    r"|param(eter)?s|opts?|options|settings|flags)([_.-].*)?\.(json|ya?ml|txt|ini|cfg|toml)"
)
_CONFIG_STEMS = ("conf", "cfg", "arg", "param", "hyp", "opt", "settings", "flags")
_NOT_CONFIG = re.compile(r"[._]|(tokenizer|generation|(pre)?processor|special_tokens)")

_SAVES = re.compile(
    r"((saved?|trained|best|final|last|latest|model)[_-]?)?"
    r"(checkpoints?|ckpts?|models?|weights|snapshots?)|best|final|last|latest|saves?|nn|export(ed)?"
)
_ONE_SAVE = re.compile(
    r"(checkpoint|ckpt|epoch|(global_?)?step|iter(ation)?)[_=-]?\d+|(checkpoint|ckpt)\+.+"
)
_PREDICTIONS = re.compile(r"(.*[_-])?(predictions|preds|logits)\.(pth?|pkl|bin)")
_RESULT = re.compile(
    r"(best|final|last|latest)([_-]?(model|checkpoint|ckpt))?|(saved|trained)[_-]?model"
)
_COMPONENT = re.compile(
    r"(unet|vae|transformer|controlnet|backbone|head|(\w+_)?(en|de)coder|generator|discriminator"
    r"|actor|critic)(_\d)?"
)
_COMPONENT_FILE = re.compile(
    r"(?<![a-z])(unet|vae|backbone|head|(en|de)coder|generator|discriminator|actor|critic)(?![a-z])"
    # The networks of a GAN: `netG`, `net_d`, `D_A`, and any after `10_net_`.
    r"|(?<![a-z])(net_?[gd]|(?-i:[GD])|gen|disc)(_?(?-i:[ABXY]))?(?![a-z])"
    r"|(?:(?<=\d_)|(?<=latest_))net_(?-i:[A-Z]\w*)",
    re.IGNORECASE,
)
#: diffusers and sentence-transformers list the subfolders of a model in these files.
PIPELINE_INDEXES = ("model_index.json", "modules.json")
_LOGS = re.compile(
    r"(.+[_-])?(tb|tensorboard)([_-]?logs?)?|(tf_?|train_|eval_)?logs?|(tf)?events|summar(y|ies)"
    r"|metrics|monitor|csv|evaluations?"
)
SPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|eval|test")
#: The first half of a metric's name, as in `epoch=2-val/loss=0.41.ckpt`.
_HALF_A_NAME = re.compile(rf".*=.*|(.*[_-])?({SPLIT.pattern}|metrics?|loss)")
LOG_NAME = re.compile(r"(.*[_.-])?(metrics?|logs?|progress|history|scalars|loss(es)?)([_.-].*)?")
_OUTPUT = re.compile(r"(.*[_-])?(logs?|results?|runs?|outputs?|exp(eriment)?s?)([_-].*|\d*)")
_SETTINGS = (".hydra", "params")
_DATA = re.compile(r"data(sets?)?|\.?cache|processed|features|embeddings|latents|site-packages")


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def folder_of(path: str) -> str:
    """Return a path's folder with its slash, or "" for the run's own folder."""
    return path[: path.rfind("/") + 1]


def is_index(name: str) -> bool:
    """Return whether a file is named like the index of a sharded model."""
    return name.lower().endswith(_INDEX_ENDINGS)


def is_companion(name: str) -> bool:
    """Return whether a file holds the state of an optimizer or the like, and no model."""
    return bool(_COMPANION.match(name.lower()))


def surely_model(name: str) -> bool:
    """Return whether the name alone says that the file is meant to be a model."""
    name = name.lower()
    if name.startswith("._") or is_companion(name) or is_predictions(name):
        return False
    if name.endswith(_MODEL_ENDINGS + _INDEX_ENDINGS):
        return True
    return name.endswith((".pth", ".bin")) and names_model(name)


def names_model(name: str) -> bool:
    """Return whether a file's name has a word that suggests a model."""
    return bool(_MODEL_WORD.search(name.lower()))


def is_one_save(name: str) -> bool:
    """Return whether a folder is named for a single checkpoint, such as `epoch_3`."""
    return bool(_ONE_SAVE.fullmatch(name.lower()))


def save_folder(path: str) -> str | None:
    """Return the innermost folder on a path that is named for a single checkpoint."""
    while path := folder_of(path.rstrip("/")):
        if is_one_save(base_name(path[:-1])):
            return path
    return None


def result_folder(path: str) -> str | None:
    """Return the innermost folder on a path that is named like `best/` or `final_model/`."""
    while path := folder_of(path.rstrip("/")):
        if _RESULT.fullmatch(base_name(path[:-1]).lower()):
            return path
    return None


def without_component(path: str) -> str:
    """Blank a word such as `actor` or `critic` in a path, so that one model's files match."""
    return folder_of(path) + _COMPONENT_FILE.sub("*", base_name(path), count=1)


def maybe_model(name: str) -> bool:
    """Return whether the file may be a model or the companion of one."""
    if name == DISTRIBUTED_INDEX:
        return True
    endings = _MODEL_ENDINGS + _INDEX_ENDINGS + _SHARED_ENDINGS
    return name.lower().endswith(endings) and not name.startswith("._") and not is_predictions(name)


def is_predictions(name: str) -> bool:
    """Return whether a file is named like a model's outputs, which may be saved as tensors too."""
    return bool(_PREDICTIONS.fullmatch(name.lower()))


def mentions(names: Iterable[str], words: Iterable[str]) -> bool:
    """Return whether any name has one of these words. It is far quicker than a pattern for each."""
    return any(map(" ".join(names).lower().__contains__, words))


def is_config(name: str) -> bool:
    """Return whether a file is named like a training's config."""
    name = name.lower()
    return bool(_CONFIG.fullmatch(name)) and not _NOT_CONFIG.match(name)


def probe_container(stream: BinaryIO) -> str | None:
    """Return "torch", "dcp" or "sb3" if a file begins as such a checkpoint does, else None."""
    head = stream.read(1024)
    if head.startswith(b"\x80") and b"checkpoint.metadata" in head[:96]:
        return "dcp"
    if not head.startswith(b"PK\x03\x04"):
        return "torch" if _LEGACY_TORCH in head[:32] else None
    first_member = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    if first_member.endswith((b"/data.pkl", b"/version")):
        return "torch"
    return "sb3" if first_member == b"data" else None


def is_model(folder: Folder, name: str) -> bool:
    """Return whether a file is a model, by its name or else by its first bytes."""
    if not maybe_model(name) or is_companion(name):
        return False
    return surely_model(name) or folder.peek(name, probe_container) is not None


def has_models(folder: Folder) -> bool:
    """Return whether a model file lies directly in a folder."""
    return any(is_model(folder, name) for name in folder.files)


def has_events(folder: Folder) -> bool:
    """Return whether a TensorBoard event file lies directly in a folder."""
    return any(map(is_event_file, folder.files))


def below(folder: Folder, names: Iterable[str]) -> list[Folder]:
    """Return the folder, and all that lies below the named subfolders.

    A tracker's copies are left out.
    """
    own = (folder.folders[name] for name in names if name not in folder.known_names.stores)
    return [folder, *(each for child in own for _, each in child.walk())]


def _anywhere(folder: Folder, test: Callable[[Folder], bool]) -> bool:
    """Return whether `test` passes for a folder or for any below it."""
    return any(test(each) for _, each in folder.walk())


def is_in_data(path: str) -> bool:
    """Return whether a folder on the path is named like those that hold datasets."""
    return any(map(_DATA.fullmatch, path.lower().split("/")))


def holds_results(folder: Folder) -> bool:
    """Return whether there are models or event files in or below a folder."""
    if _DATA.fullmatch(folder.name.lower()):
        return False
    return _anywhere(folder, lambda each: has_events(each) or has_models(each))


def _is_part(folder: Folder, also: Callable[[Folder], bool]) -> bool:
    """Return whether a subfolder holds its run's checkpoints, logs or settings."""
    name = folder.name.lower()
    if also(folder) or _is_half_a_name(folder):
        return True
    if is_one_save(name):
        return not _has_run_marker(folder) and not _anywhere(folder, has_events)
    if is_saves(name) and _components(folder):
        return True
    if name in _SETTINGS or SPLIT.fullmatch(name):
        fits = not holds_models(folder)
    else:
        fits = is_saves(name) or bool(_LOGS.fullmatch(name))
    if not fits or _has_run_marker(folder) or any(name in folder.folders for name in _SETTINGS):
        return False
    others = folder.folders.keys() - writer_subfolders(folder)
    inner = (folder.folders[name] for name in others)
    return all(_is_part(child, also) or not holds_results(child) for child in inner)


def _has_run_marker(folder: Folder) -> bool:
    """Return whether a folder has what a known trainer writes only at the top of a run."""
    return any(n in folder.files or n in folder.folders for n in folder.known_names.run_markers)


def _components(folder: Folder) -> list[str]:
    """Return the subfolders that hold parts of the folder's one model, such as `unet/`."""
    if not any(name in folder.files for name in PIPELINE_INDEXES):
        if not _RESULT.fullmatch(folder.name.lower()) or _anywhere(folder, has_events):
            return []
        return [name for name in folder.folders if _COMPONENT.fullmatch(name)]
    inner = folder.folders.items()
    return [name for name, child in inner if not child.folders and not has_events(child)]


def _is_half_a_name(folder: Folder) -> bool:
    """Return whether a folder exists only because a checkpoint's name had a slash in it.

    That happens when checkpoints are named after a metric such as `val/loss`.
    """
    if not _HALF_A_NAME.fullmatch(folder.name.lower()):
        return False
    names = [name for _, each in folder.walk() for name in each.files]
    is_rest = (maybe_model(n) and "=" in n and not n.startswith(("epoch=", "step=")) for n in names)
    return bool(names) and all(is_rest)


def _nothing_else(folder: Folder) -> bool:
    """Accept no folder. It is the default for `also`."""
    return False


def all_parts(folder: Folder, also: Callable[[Folder], bool] = _nothing_else) -> list[str]:
    """Return the subfolders that hold a run's checkpoints, logs or settings.

    `also` accepts further ones, at any depth.
    """
    stores = folder.known_names.stores
    found = [n for n, child in folder.folders.items() if n in stores or _is_part(child, also)]
    logs = folder.folders.get("logs")
    # Accelerate logs into logs/<project>/, beside its numbered checkpoints.
    if logs and len(logs.folders) == 1 and any(map(is_one_save, found)) and not holds_models(logs):
        found.append("logs")
    return list(dict.fromkeys(found + _components(folder) + writer_subfolders(folder)))


def parts(folder: Folder, also: Callable[[Folder], bool] = _nothing_else) -> list[str]:
    """Return the subfolders that belong to a run, leaving out those that may be other runs.

    Without a config, the `models` or `logs` beside other runs is likelier one more run.
    """
    found = all_parts(folder, also)
    if not found or has_config(folder):
        return found
    others = (child for name, child in folder.folders.items() if name not in found)
    return writer_subfolders(folder) if any(map(_is_other_run, others)) else found


def _is_other_run(folder: Folder) -> bool:
    """Return whether a subfolder has models or event files that make it a separate run."""
    if folder.name == "runs" or _LOGS.fullmatch(folder.name.lower()):
        return holds_models(folder)
    return holds_results(folder)


def holds_models(folder: Folder) -> bool:
    """Return whether there is a model file in or below a folder."""
    return _anywhere(folder, has_models)


def is_saves(name: str) -> bool:
    """Return whether a folder is named like `checkpoints` or `final_model`."""
    return bool(_SAVES.fullmatch(name.lower()))


def is_output(name: str) -> bool:
    """Return whether a folder is named like `results` or `logs`, which trainings write into."""
    return bool(_OUTPUT.fullmatch(name.lower()))


def has_config(folder: Folder) -> bool:
    if any(name in folder.folders for name in _SETTINGS):
        return True
    return mentions(folder.files, _CONFIG_STEMS) and any(map(is_config, folder.files))


def claim_any(folder: Folder) -> list[str] | None:
    """Claim a folder that has checkpoints, event files, or settings with a log."""
    found = parts(folder)
    inside = below(folder, found)
    if not _DATA.fullmatch(folder.name.lower()) and any(map(has_models, inside)):
        return found
    if has_config(folder):
        return found if any(map(_shows_training, inside)) else None
    # With nothing to tie them together, each folder of event files is a run of its own.
    if has_events(folder):
        own = writer_subfolders(folder)
        return [n for n in found if n in own or not _anywhere(folder.folders[n], has_events)]
    return None


def _shows_training(folder: Folder) -> bool:
    """Return whether a folder has a trace of training besides weights, such as a log."""
    if folder.name == "params" and {"agent.yaml", "env.yaml"} <= folder.files.keys():
        return True
    if has_events(folder) or (folder.name == "checkpoints" and not folder.files | folder.folders):
        return True
    tables = (name for name in folder.files if name.endswith(TABLE_ENDINGS))
    return any(LOG_NAME.fullmatch(n.lower()) and folder.peek(n, _probe_log) for n in tables)


def _probe_log(stream: BinaryIO) -> str | None:
    """Return "yes" if a file's first line mentions a step, an epoch or an iteration."""
    first_line = read_head(stream, 4096).lower().partition("\n")[0]
    return "yes" if re.search(r"(?<![a-z])(steps?|epoch|iter(ation)?)\b", first_line) else None
