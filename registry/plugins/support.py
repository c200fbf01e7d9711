"""Finds the files outside a checkpoint that are needed to load it: configs, tokenizers and such."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from registry.plugins import layout
from registry.plugins.folder import is_event_file
from registry.plugins.roles import CheckpointFile

_NEEDED = re.compile(
    r"(tokenizer|vocab|merges|added_tokens|special_tokens|chat_template|label2id|id2label|labels"
    r"|classes|model_index|modules|.*_config).*\.(json|txt|jinja|ya?ml)"
    r"|(tokenizer|spiece|sentencepiece).*\.model|.*\.(tiktoken|spm)|bpe\.codes"
    r"|(modeling|configuration|tokenization|(image_)?processing)_.*\.py"
)
_NORMALIZER = re.compile(r".*(normali[sz]e|norm_stats|obs_rms).*\.(pkl|npz|json)")
_STEP = re.compile(r"(?<![a-z\d])\d{2,}(?![a-z\d])")
#: What could lead out of a folder on some system, or cannot be a file's name.
_UNSAFE = re.compile(r"\.{0,2}|[A-Za-z]:.*|.*(\\(?!x[89a-f][0-9a-f])|\0).*", re.DOTALL)

#: Gives the names in a run's folder such as "" or "a/b/". Those of subfolders end with a slash.
Lister: TypeAlias = Callable[[str], Sequence[str]]


def is_safe(name: str) -> bool:
    """Return whether a relative path stays inside its folder on every system."""
    return not any(map(_UNSAFE.fullmatch, name.split("/")))


def is_support(name: str, *, in_own_folder: bool = False) -> bool:
    """Return whether a file of this name may be needed to load a model.

    In a folder that holds only such files, as `.hydra` does, any YAML file counts.
    """
    name = name.lower()
    if in_own_folder and name.endswith((".yaml", ".yml")):
        return True
    return layout.is_config(name) or bool(_NEEDED.fullmatch(name) or _NORMALIZER.fullmatch(name))


def is_support_folder(name: str, contents: Iterable[str]) -> bool:
    """Return whether a subfolder's configs go with the models beside it, as `tokenizer/`'s do."""
    if layout.is_one_save(name) or layout.is_saves(name) or layout.is_in_data(name):
        return False
    if "." in name and name != ".hydra":
        return False
    return not any(layout.surely_model(each) or is_event_file(each) for each in contents)


def fetch_names(files: Sequence[CheckpointFile]) -> dict[str, str]:
    """Return the name that `fetch` gives each of a checkpoint's files, by its path.

    Names start at the checkpoint's own folder. A copy from outside of it joins them there.
    """
    own = [file for file in files if not file.is_copy] or files
    folders = [file.path.split("/")[:-1] for file in own]
    home = "".join(f"{name}/" for name in posixpath.commonprefix(folders))
    names = {}
    for file in files:
        inside = file.path.removeprefix(home) if file.path.startswith(home) else ""
        names[file.path] = inside if is_safe(inside) else layout.base_name(file.path)
    return names


def find_support(
    files: Sequence[CheckpointFile], step: int | None, names_in: Lister
) -> dict[str, str]:
    """Return the paths of a checkpoint's support files, by the names that `fetch` gives them.

    Of several with one name, the nearest counts, from the checkpoint's folder up to the run's.
    """
    own = fetch_names(files)
    prefixes: dict[str, str] = {}
    for file in sorted(files, key=lambda file: file.is_copy):
        prefixes.setdefault(layout.folder_of(file.path), layout.folder_of(own[file.path]))
    for folder in list(prefixes):
        while folder and not folder.startswith("../"):
            folder = layout.folder_of(folder[:-1])
            prefixes.setdefault(folder, "")
    found: dict[str, str] = {}
    for folder, prefix in prefixes.items():
        for name in _support_in(folder, step, names_in):
            if folder + name not in own and prefix + name not in own.values():
                found.setdefault(prefix + name, folder + name)
    return found


def _support_in(folder: str, step: int | None, names_in: Lister) -> Iterator[str]:
    """Yield the support files in a folder, and in its subfolders such as `tokenizer/`."""
    names = names_in(folder)
    yield from _for_step([name for name in names if is_support(name)], step)
    for inner in names:
        if inner.endswith("/") and is_support_folder(
            inner[:-1], within := names_in(folder + inner)
        ):
            wanted = [name for name in within if is_support(name, in_own_folder=True)]
            yield from (inner + name for name in _for_step(wanted, step))


def _for_step(names: list[str], step: int | None) -> list[str]:
    """Drop from these file names the observation normalizers that were saved at other steps."""
    steps = {name: _STEP.findall(name) for name in names if _NORMALIZER.fullmatch(name.lower())}
    own = [name for name in steps if str(step) in steps[name]]
    normalizers = own or [name for name in steps if not steps[name]]
    return normalizers + [name for name in names if name not in steps]
