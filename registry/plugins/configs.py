"""Reads settings files, and finds the parents and the provenance that their settings name.

A config is a JSON, YAML, INI or text file with a usual name. Failing that, it is the only YAML
file, or a JSON file with several usual settings at its top or under a key such as `config`. Further
configs go under their file's name.
"""

import json
import re
import shlex
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from registry.base import limits
from registry.base.locations import path_parts
from registry.curves.metrics import metric_key
from registry.errors import FormatError
from registry.formats.documents import read_json, read_yaml
from registry.formats.text import decode
from registry.plugins import layout
from registry.plugins.fields import mapping, words
from registry.plugins.files import RunFiles
from registry.plugins.manifests import parse_manifest
from registry.plugins.records import Provenance, Reference

#: The keys under which a checkpoint or a history file holds its settings.
SETTINGS_KEYS = (
    *("args", "config", "cfg", "hparams", "hyper_parameters", "hyperparameters", "opt"),
    *("options", "train_args", "settings"),
)
_HYDRA = ".hydra/config.yaml"
_YAML = (".yaml", ".yml")
#: `checkpoint` or `model_path` alone are as often where the run saves.
_LOADS = re.compile(
    r"(model_)?(resume|restore|init(ial(ize)?)?|pre_?train(ed)?|load|warm_?start|fine_?tune|from"
    r"|parent|base(?=_model|_checkpoint))(_from)?(_(model|checkpoint|ckpt|weights|policy))?"
    r"(_(path|file|dir|name_or_path))?|(model_)?name_or_path|trained_agent"
)
#: Sections that load something other than the model being trained.
_OTHER = re.compile(r"teacher|tokeni[sz]er|data|vae|reward|^ref|eval|test|opponent|expert|loss")
_HUB_NAME = re.compile(r"[\w-][\w.-]*(/[\w.-]+)?")
#: Other sections have keys of the same names: a database's `user`, or a hub model's `commit`.
_SECTIONS = r"((meta|metadata|run|run_info|info|env|environment|provenance|args|config)_)?"
_COMMIT = re.compile(
    rf"{_SECTIONS}((git_)?commit(_hash|_sha|_id)?|git_(hash|sha|rev|revision|head))"
)
_REMOTE = re.compile(rf"{_SECTIONS}(git_(remote|remote_url|url|repo)|repo_url)")
_COMMAND = re.compile(rf"{_SECTIONS}(command|command_line|cmd|cmdline|(sys_)?argv)")
_USER = re.compile(rf"{_SECTIONS}(user|user_?name|started_by)")
#: The most telling first.
_DATASET = [
    re.compile(rf"(args_|config_|train_|data_(args_|init_args_)?)?{key}")
    for key in ("dataset(_name)?", "data_name", "data(set)?_(path|dir|root)")
]
_USUAL_SETTING = re.compile(r"(^|_)(lr|learning_rate|batch_size|epochs|weight_decay|optimizer)$")
_SMALL_BYTES, _MOST_UNNAMED = 100_000, 8
_HASH = re.compile(r"[0-9a-f]{7,64}")


def parse_json_config(data: bytes) -> dict[str, Any]:
    """Parse a JSON file's settings. A load manifest gives none."""
    return {} if parse_manifest(data) else _settings(read_json(data))


def parse_yaml_config(data: bytes) -> dict[str, Any]:
    return _settings(read_yaml(data))


def parse_text_config(data: bytes) -> dict[str, Any]:
    """Parse settings that were saved as text: JSON, INI, TOML, or as Python printed them."""
    from registry.plugins.printed.settings import ini_settings, printed_settings

    text = decode(data) if data.strip() else ""
    with suppress(ValueError, RecursionError):
        return mapping(json.loads(json.dumps(tomllib.loads(text), default=str)))
    if re.search(r"^\[[\w. -]+\]\s*$", text, re.MULTILINE):
        return ini_settings(text)
    with suppress(FormatError):  # a `params.txt` may as well list a model's layers
        return printed_settings(text.split("\n")) or ini_settings(text)
    return {}


def _settings(document: object) -> dict[str, Any]:
    """Return a parsed config as a dict. Raises `FormatError` if it is not a mapping or empty."""
    if document is not None and not isinstance(document, dict):
        raise FormatError("it holds no settings: the top level is not a mapping")
    return mapping(document)


def read_config(files: RunFiles, path: str) -> dict[str, Any]:
    """Return the settings in a config file, or none if it is absent or bad."""
    if path in files and files.size(path) > limits.YAML_BYTES:
        files.problem(path, f"larger than the {limits.YAML_BYTES // limits.MIB} MiB of a config")
        return {}
    parse = parse_yaml_config if path.lower().endswith(_YAML) else parse_json_config
    if path.lower().endswith((".txt", ".ini", ".cfg", ".toml")):
        parse = parse_text_config
    return files.read(path, parse) or {}


def find_configs(files: RunFiles, others: Collection[str] = ()) -> dict[str, dict[str, Any]]:
    """Return the run's config files and their settings, the main one first.

    Files with one of the names `others` are left out.
    """
    paths = [path for path in files.paths if layout.base_name(path) not in others]
    top = [path for path in paths if "/" not in path and not path.startswith(".")]
    chosen = [path for path in [_HYDRA] if path in files]
    chosen += sorted(filter(layout.is_config, top), key=lambda p: (not p.startswith("config."), p))
    chosen += [p for p in paths if layout.folder_of(p) == "params/" and p.endswith(_YAML)]
    if not chosen:
        deeper = [p for p in paths if layout.is_config(layout.base_name(p))]
        only_yaml = [path for path in top if path.lower().endswith(_YAML)]
        chosen = only_yaml if len(only_yaml) == 1 else sorted(deeper, key=len)[:1]
    found = {path: settings for path in chosen if (settings := read_config(files, path))}
    if not found:
        small = [p for p in top if p.endswith(".json") and 0 < files.size(p) < _SMALL_BYTES]
        unnamed = ((path, files.read(path, parse_if_settings)) for path in small[:_MOST_UNNAMED])
        found = dict([(path, settings) for path, settings in unnamed if settings][:1])
    return found


def parse_if_settings(data: bytes) -> dict[str, Any] | None:
    """Parse a JSON file of any name, if it has several of the settings that most trainings have.

    They may be in a section such as `config`, beside a history or results.
    """
    try:
        document = parse_json_config(data)
    except FormatError:
        return None
    for settings in (document, *(mapping(document.get(key)) for key in SETTINGS_KEYS)):
        usual = (key for key, value in settings.items() if not isinstance(value, list | dict))
        if sum(bool(_USUAL_SETTING.search(key)) for key in usual) > 2:
            return settings
    return None


def probe_training_settings(stream: BinaryIO) -> str | None:
    """Return "yes" if a JSON or YAML file has several of the settings that most trainings have."""
    return "yes" if are_of_training(parse_yaml_config(stream.read(_SMALL_BYTES))) else None


def are_of_training(settings: dict[str, Any]) -> bool:
    """Return whether settings have several of those that most trainings have, such as `lr`."""
    keys = (key for key, _ in _leaves(settings, ""))
    return len({found[2] for key in keys if (found := _USUAL_SETTING.search(key))}) > 1


def merged(configs: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the main file's settings, and those of each other file under its name."""
    settings: dict[str, Any] = {}
    for path, config in configs.items():
        if not settings:
            settings = dict(config)
        elif any(settings.get(key, ...) != value for key, value in config.items()):
            name = layout.base_name(path)
            short = name.rpartition(".")[0]
            settings[name if short in settings else short] = config
    return settings


def _texts(settings: dict[str, Any], above: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield each setting whose value is text: its dotted key, its own key and that text."""
    for key, value in settings.items():
        if isinstance(value, str):
            yield above + key, re.sub(r"\W", "_", key.lower()).strip("_"), value.strip()
        elif isinstance(value, dict) and not _OTHER.search(key.lower()):
            yield from _texts(value, f"{above}{key}.")


def is_hub_name(text: str) -> bool:
    """Return whether a text has the form of `bert-base-uncased` or `org/model`."""
    owner, _, last = text.rpartition("/")
    is_file = layout.maybe_model(last) or layout.is_one_save(last)
    is_local = layout.is_saves(owner) or owner in ("out", "output", "outputs", "results", "runs")
    return bool(_HUB_NAME.fullmatch(text)) and not (is_file or is_local)


def named_parents(files: RunFiles, source: str, settings: dict[str, Any]) -> list[Reference]:
    """Return a reference for each setting, such as `init_from`, that holds a model's path."""
    references = []
    for dotted, key, text in _texts(settings):
        parts = path_parts(text)
        if not parts or not _LOADS.fullmatch(key) or "${" in text or "/".join(parts) in files:
            continue
        on_hub = key.endswith("name_or_path") or bool(re.match(r"pretrained|base_model", key))
        on_hub = on_hub and is_hub_name(text) and ("/" in text or key.endswith("name_or_path"))
        is_file = layout.maybe_model(parts[-1])
        is_folder = len(parts) > 1 and not re.search(r"\.[a-z]{2,5}$", parts[-1])
        if is_file or on_hub or (is_folder and key not in ("from", "from_dir", "load_dir")):
            resumes = key.removeprefix("model_").startswith(("resume", "restore"))
            references.append(
                Reference(
                    text=text,
                    source=source,
                    reason=dotted,
                    kind="resumed" if resumes else "initialized",
                    continues=resumes,
                    rolling=bool(re.match(r"(last|latest)\b", parts[-1])),
                    maybe_external=on_hub or "://" in text,
                )
            )
    return references


def distinct(references: list[Reference]) -> list[Reference]:
    """Drop the references that name the same path as an earlier one."""
    by_path: dict[tuple[str, ...], Reference] = {}
    for reference in references:
        by_path.setdefault(tuple(path_parts(reference.text)), reference)
    return list(by_path.values())


def stated_provenance(settings: dict[str, Any]) -> Provenance:
    """Find the commit, remote, command, dataset and user among settings, by their names."""
    flat = list(_leaves(settings, ""))

    def texts_matching(*patterns: re.Pattern[str]) -> Iterator[str]:
        found = (value for pattern in patterns for key, value in flat if pattern.fullmatch(key))
        return (text for value in found if (text := _text(value)) is not None)

    return Provenance(
        git_commit=next(filter(_HASH.fullmatch, texts_matching(_COMMIT)), None),
        git_remote=next((text for text in texts_matching(_REMOTE) if ":" in text), None),
        # One word is a subcommand, such as `train`.
        command=next(
            (text for text in texts_matching(_COMMAND) if " " in text or ".py" in text), None
        ),
        dataset=next(texts_matching(*_DATASET), None),
        started_by=next(texts_matching(_USER), None),
    )


def _leaves(settings: dict[str, Any], above: str) -> Iterator[tuple[str, Any]]:
    """Yield nested settings as flat pairs, with the parts of each key joined by underscores."""
    for key, value in settings.items():
        name = above + metric_key(str(key)).strip("_")
        if not isinstance(value, dict):
            yield name, shlex.join(map(str, value)) if _is_argv(name, value) else value
        elif above.count("_") < 3:
            yield from _leaves(value, f"{name}_")


def _is_argv(name: str, value: Any) -> bool:
    """Return whether a setting is a command line, given as a list of arguments."""
    return isinstance(value, list) and bool(_COMMAND.fullmatch(name))


def _text(value: Any) -> str | None:
    """Return a setting as text, or None if it is empty or a placeholder such as `???`."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = ", ".join(value)
    text = (words(value) or "").strip()
    return None if "${" in text or text.lower() in ("", "none", "unknown", "???") else text
