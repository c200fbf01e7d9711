"""What experiment trackers have in common: they record any trainer, and know nothing of it."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from registry.base import locations
from registry.plugins import configs, layout, scoring, shards
from registry.plugins.files import RunFiles
from registry.plugins.records import Behavior, Checkpoint, Launch
from registry.plugins.saves import gather, mark_by_name, model_folders, read_models

if TYPE_CHECKING:
    from sqlite3 import Connection

#: `checkpoint_dir`, `model_path` and `run_dir` are as often what an evaluation loads.
_OUTPUT = re.compile(
    r"(.*[./])?((output|out|save|log|logging|work)_?(dir|path|folder)|dirpath|tensorboard_log)"
)
_ABSOLUTE = re.compile(r"[\\/]|[A-Za-z]:")
_FOREIGN = (".keras", ".h5", ".hdf5", ".pt2", ".skops", ".tflite")
_PICKLES = (".pkl", ".pickle", ".joblib")


def saved_models(files: RunFiles, paths: Iterable[str]) -> list[Checkpoint]:
    """Return the checkpoints among `paths`. Those in a foreign format are only hashed."""
    paths = list(paths)
    models = read_models(files, paths)
    saves = gather(models, pipelines=model_folders(files, models))
    mark_by_name(saves)
    read = {path for save in saves for path in save.paths}
    foreign = [path for path in paths if path not in read and _is_foreign_model(path)]
    hashed = [
        Checkpoint(files=[files.plain_file(path, path.rpartition(".")[2]) for path in group])
        for group in shards.grouped(foreign, files)
    ]
    return [*hashed, *(save.checkpoint for save in saves)]


def tracked_behavior(
    files: RunFiles, launches: Iterable[Launch], source: str, settings: dict[str, Any]
) -> Behavior:
    """Build the record of a tracked run's model: its settings, checkpoints and parents.

    Also chooses the curve that scores it. `source` is the file that the settings come from.
    """
    behavior = Behavior(
        settings=settings,
        launches=[*launches],
        checkpoints=saved_models(files, files.paths),
        references=configs.named_parents(files, source, settings),
    )
    scoring.choose_score(behavior)
    return behavior


def _is_foreign_model(path: str) -> bool:
    """Return whether a file is named like a model in a format that the registry cannot open."""
    is_named = layout.names_model(layout.base_name(path))
    return path.endswith(_FOREIGN) or (path.endswith(_PICKLES) and is_named)


def table_names(connection: "Connection") -> set[str]:
    """Return the names of a SQLite database's stored tables and indexes, without views."""
    return {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE rootpage")}


def names_output(key: str) -> bool:
    """Return whether a setting holds a path that training writes to."""
    return bool(_OUTPUT.fullmatch(key.lower()))


def located(written: str, here: str, there: str | None = None) -> str | None:
    """Translate a path from another machine to this one, given that its `there` is our `here`.

    A relative path starts at that folder.
    """
    names = locations.path_parts(written)
    if locations.is_url(written):
        return None
    if _ABSOLUTE.match(written):
        base = locations.path_parts(there or "")
        common = locations.shared(names, base)
        # What shares only /home/ada with it has not been copied along.
        if not common or len(base) - common > min(common, 3):
            return None
        names = [".."] * (len(base) - common) + names[common:]
    for name in names:
        here = locations.parent(here) if name == ".." else locations.join(here, name)
    return here
