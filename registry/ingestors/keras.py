"""Keras: the TensorBoard callback's `train/` and `validation/`, or a CSVLogger's table.

Its model files are only hashed, so their names and the log say all that is known of them.

- Epochs count from 0, as in the logs. No file gives the status.
- The score is a validation metric whose value is in the models' names, else chosen by name. A file
  named `best` is the best. Models that nothing ties to a log are listed as not read.
- Several tables in a folder are as many runs. Event files below a lone table's folder join it if
  they begin with its loss. If `logs/` also holds trainings that the table lacks, none joins.
"""

import io
import re
import struct
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import BinaryIO, NamedTuple

from registry.curves.metrics import PICK_BEST, choose_score, direction_of
from registry.plugins import (
    Behavior,
    Checkpoint,
    EventLog,
    Folder,
    FormatError,
    Run,
    RunFiles,
    configs,
    layout,
    read_csv,
    read_head,
    shards,
)
from registry.plugins.configs import stated_provenance
from registry.plugins.fields import whole
from registry.plugins.launches import (
    LoggedLaunch,
    Row,
    add_rows,
    event_launches,
    marks,
    numbers,
    restarting_at_repeats,
    split_rows,
)
from registry.plugins.saves import gather, read_models, read_or_hash
from registry.plugins.scoring import choose_curve, rounds_to

_TABLE = re.compile(r"[^.].*\.(csv|tsv|log)|.*(log|hist).*\.txt", re.IGNORECASE)
_USUAL_TABLE = re.compile(r"log|hist|train", re.IGNORECASE)
#: A folder with more tables than this is one of data, and they are not looked into.
_MOST_TABLES = 40
_SPLITS = ("train", "validation")
_HEAD = 1024 * 1024
#: The tag, and its float32 as a tensor or as a simple value.
_EPOCH_LOSS = re.compile(rb'\n\nepoch_loss(?:B.\x08\x01\x12\x00["*]\x04|\x15)(.{4})', re.DOTALL)
_FORMATS = {"keras": "keras", "h5": "hdf5", "hdf5": "hdf5"}
_DATA = re.compile(r"(?<![a-z])(data(set)?s?|features|embeddings|labels|images|[xy]_(train|test))")
#: ModelCheckpoint's `{epoch:02d}`: after that word, or padded, or before a metric's value.
_EPOCH = re.compile(
    r"epoch[_=.-]?(\d{1,6})|(?:weights|model|ckpt|checkpoint|cp)[_.-](0\d{1,5})(?!\d)"
    r"|(?<!\d)(?<!\d\.)(\d{2,6})(?=[_-][a-z_=-]*\d+\.\d)"
)
_SHARD_NUMBER = re.compile(r"_\d{5}(?=\.weights\.h5)")
_VALUE = re.compile(r"\d{1,12}\.\d{1,17}")
#: The same with two digits or more, which may as well count folds or players.
_NUMBERED = re.compile(r"(.*(?:weights|model|ckpt|checkpoint|cp)[_.-])(\d{2,6})([._-]\D.*)")


def _probe_events(stream: BinaryIO) -> str | None:
    """Return "yes" if Keras wrote an event file."""
    return "yes" if re.search(rb"\x05keras|epoch_loss", stream.read(_HEAD)) else None


def _probe_table(stream: BinaryIO) -> str | None:
    """Return "yes" if CSVLogger wrote a table. It counts epochs from 0, unlike most loops."""
    head = read_head(stream, 4096)
    return "yes" if _is_logger_header(head) and not re.match(r".*\n1[,;\t]", head) else None


def _probe_first_loss(stream: BinaryIO) -> str | None:
    """Return the first epoch's loss in an event file, as text that identifies the training."""
    found = _EPOCH_LOSS.search(stream.read(_HEAD))
    return _loss_as_mark(*struct.unpack("<f", found[1])) if found else None


def _probe_losses(stream: BinaryIO) -> str | None:
    """Return the first loss of each `fit` in a table."""
    try:
        parts = split_rows(parse_keras_table(stream.read(_HEAD)) or [])
    except FormatError:
        return None
    return " ".join(filter(None, (_loss_as_mark(part[0].values.get("loss", 0)) for part in parts)))


def _loss_as_mark(loss: float) -> str | None:
    """Return a loss as text to fingerprint a training by, or None if it has too few digits."""
    return f"{loss:.6g}" if 0 < abs(loss - float(f"{loss:.3g}")) < 1e30 else None


def _is_logger_header(text: str) -> bool:
    """Return whether a table begins with `epoch` and then metrics in alphabetical order."""
    line = re.split(r"[\r\n]", text, maxsplit=1)[0]
    first, *names = re.split(r'["\s]*[,;\t]["\s]*', line.strip('" '))
    trained = [name for name in names if not name.startswith("val_")]
    is_sorted = trained in (sorted(trained), [*sorted(trained[:-1]), "lr"])
    return first == "epoch" and "loss" in names and is_sorted


def parse_keras_table(data: bytes) -> list[Row] | None:
    """Parse CSVLogger's table. Returns None for a file of another kind."""
    if not _is_logger_header(read_head(io.BytesIO(data), 4096)):
        return None
    rows: list[Row] = []
    for number, cells in enumerate(read_csv(data), 1):
        epoch = whole(cells.pop("epoch", None))
        if epoch is None:
            raise FormatError(f"row {number} has no whole number in the column epoch")
        rows.append(Row(epoch, numbers(cells)))
    return restarting_at_repeats(rows)


def _maybe_tables(names: Collection[str]) -> list[str]:
    """Return the file names that may be CSVLogger's, or none if there are too many."""
    found = list(filter(_TABLE.fullmatch, names))
    if len(found) > _MOST_TABLES:
        found = list(filter(_USUAL_TABLE.search, found))
    return found if len(found) <= _MOST_TABLES else []


def _tables(folder: Folder) -> list[str]:
    """Return the names of the tables in a folder that CSVLogger wrote."""
    return [name for name in _maybe_tables(folder.files) if folder.peek(name, _probe_table)]


def _has_board(folder: Folder) -> bool:
    """Return whether a folder has Keras's TensorBoard logs, in `train/` or `validation/`."""
    splits = [folder.folders[name] for name in _SPLITS if name in folder.folders]
    logs = [(each, n) for each in splits for n in each.event_files()[:3] if n.endswith(".v2")]
    return any(len(splits) == 2 or each.peek(name, _probe_events) for each, name in logs)


def _repeats_table(logs: Folder, folder: Folder, table: str) -> bool:
    """Return whether a subfolder holds only the TensorBoard log of a CSV table's training."""
    inside = [each for _, each in logs.walk()]
    boards = [each for each in inside if "train" in each.folders and _has_board(each)]
    own = {b.folders[name].location for b in boards for name in _SPLITS if name in b.folders}
    others = (each for each in inside if each.location not in own)
    if not boards or layout.holds_models(logs):
        return False
    if any(each.event_files() or _tables(each) for each in others):
        return False
    losses = (folder.peek(table, _probe_losses) or "").split()
    trained = (board.folders["train"] for board in boards)
    firsts = [{t.peek(name, _probe_first_loss) for name in t.event_files()} for t in trained]
    return len(boards) <= len(losses) and all(first.intersection(losses) for first in firsts)


class Keras:
    name = "keras"
    model_endings = (".keras", ".h5")
    version = 3

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of the Keras run in a folder, or None if it holds none."""
        if _has_board(folder):
            return [*_SPLITS, *layout.parts(folder)]
        boards = [name for name, inner in folder.folders.items() if _has_board(inner)]
        if len(boards) == 1 and layout.has_config(folder) and boards[0] in layout.parts(folder):
            return layout.parts(folder)
        has_table = len(tables := _tables(folder)) == 1
        if not has_table and ".hydra" not in folder.folders:
            return None
        parts = layout.parts(folder)
        inside = layout.below(folder, parts)
        is_torch = any(map(layout.has_models, inside))
        has_saves = any(model_format(name) for each in inside for name in each.files)
        # A hand-written torch loop can have the same header, and keep its data in a `.h5`.
        is_run = (has_table and has_saves) if is_torch else (has_table or has_saves)
        if is_run and has_table:
            others = (name for name in folder.folders if name not in parts)
            parts += [n for n in others if _repeats_table(folder.folders[n], folder, tables[0])]
        return parts if is_run else None

    def claim_file(self, folder: Folder, name: str, in_run: bool) -> bool:
        """Claim each of several tables in one folder as a training of its own."""
        is_table = not in_run and _TABLE.fullmatch(name) and len(folder.files) <= 10 * _MOST_TABLES
        return bool(is_table) and name in _maybe_tables(folder.files) and name in _tables(folder)

    def read(self, files: RunFiles) -> Run:
        """Read a run's event files, CSVLogger table, settings and models."""
        launches = event_launches(files, trains=_is_training)
        tags = [layout.base_name(tag) for launch in launches for tag in launch.steps]
        # A loop of one's own can have folders of the same names.
        is_keras = not tags or any(tag.startswith("epoch_") for tag in tags)
        if is_keras:
            for launch in launches:
                _count_epochs(launch)
        names = _maybe_tables([path for path in files.paths if "/" not in path])
        tables = filter(None, (files.read(name, parse_keras_table) for name in names))
        if rows := [Row(*row) for row in next(tables, [])]:
            add_rows(launches, rows)
        found = configs.find_configs(files)
        score, direction = choose_curve(launches, held_out=True) or (None, None)
        behavior = Behavior(
            settings=configs.merged(found) or (launches[-1].settings if launches else {}),
            launches=[*launches],
            references=[r for p, c in found.items() for r in configs.named_parents(files, p, c)],
            score_curve=score,
            score_direction=direction,
        )
        add_checkpoints(behavior, files, rows)
        return Run(
            framework=self.name if is_keras else "tensorboard",
            behaviors=[behavior],
            marks=marks(launches),
            provenance=stated_provenance(behavior.settings),
        )


def _is_training(log: EventLog) -> bool:
    """Return whether an event file is of `fit`, and not only of `evaluate`."""
    return not all(tag.endswith("_vs_iterations") for tag in log.steps)


def _count_epochs(launch: LoggedLaunch) -> None:
    """Set a launch's first and last step from its per-epoch curves, ignoring per-batch ones."""
    launch.first_logged_step = launch.last_step = None
    launch.cover({t: span for t, span in launch.steps.items() if "/epoch_" in f"/{t}"})
    launch.resumed = None if launch.first_logged_step is None else launch.first_logged_step > 0


class _NamedRow(NamedTuple):
    """The row after which a file was saved, and the metrics whose values are in its name."""

    row: Row
    named: set[str]


def model_format(name: str) -> str | None:
    """Return the Keras format that a file's ending suggests, or None, as for a data set."""
    name = name.lower()
    format = None if name.startswith("._") else _FORMATS.get(name.rpartition(".")[2])
    is_data = format == "hdf5" and _DATA.search(name) and not layout.names_model(name)
    return None if is_data and not _EPOCH.search(name) else format


def add_checkpoints(behavior: Behavior, files: RunFiles, rows: list[Row]) -> None:
    """Give a behavior its model files, with the epochs and scores that their names show."""
    found: dict[str, Checkpoint] = {}
    logged: list[tuple[Checkpoint, _NamedRow]] = []
    paths = [path for path in files.paths if model_format(layout.base_name(path))]
    later_epochs = _unpadded_epochs([layout.base_name(path).lower() for path in paths], rows)
    for group in shards.grouped(paths, files):
        name = layout.base_name(group[0]).lower()
        parts = [read_or_hash(files, path, model_format(name)).file for path in group]
        checkpoint = found.setdefault(" ".join(f.sha256 or f.path for f in parts), Checkpoint())
        checkpoint.files += [replace(file, is_copy=bool(checkpoint.files)) for file in parts]
        epoch, values = _in_name(_SHARD_NUMBER.sub("", name) if len(parts) > 1 else name)
        epoch = later_epochs.get(name) if epoch is None else epoch
        # With a value that no row has, it is of another training or ranked by who knows what.
        row = _row_with(values, epoch, rows)
        if epoch is not None and (row or not values):
            checkpoint.step = checkpoint.epoch = epoch
        logged += [(checkpoint, row)] if row else []
    best = [c for c in found.values() if any("best" in f.path.lower() for f in c.files)]
    if len(best) == 1:
        best[0].declared_best = True
    _score_by_names(behavior, logged)
    exports = gather(read_models(files, files.paths), lambda model: None)
    behavior.checkpoints = [*found.values(), *(save.checkpoint for save in exports)]


def _unpadded_epochs(names: list[str], rows: list[Row]) -> dict[str, int]:
    """Return the epochs of files such as `model_12.keras`, by name.

    The number is one if a padded `model_09.keras` lies beside it, or if the last of them is of the
    log's last epoch or of its best.
    """
    series = defaultdict(list)
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        series[match[1], match[3]].append(match)
    epochs: dict[str, int] = {}
    for matches in series.values():
        highest, logged = max(int(each[2]) for each in matches), rows[-1].step + 1 if rows else 0
        is_logged = highest in (logged, *_best_epochs(rows)) or (
            len(matches) > 1 and logged / 2 < highest <= logged
        )
        if is_logged or any(each[2].startswith("0") for each in matches):
            epochs |= {each[0]: int(each[2]) - 1 for each in matches if int(each[2])}
    return epochs


def _best_epochs(rows: list[Row]) -> set[int]:
    """Return the epoch, from 1, in which each validation metric had its best value."""
    epochs = set()
    for name in (name for row in rows[-1:] for name in row.values if name.startswith("val_")):
        if direction := direction_of(name):
            values = {row.step: row.values[name] for row in rows if name in row.values}
            epochs.add(PICK_BEST[direction](values, key=values.__getitem__) + 1)
    return epochs


def _in_name(name: str) -> tuple[int | None, list[str]]:
    """Parse a checkpoint's name for its epoch, counted from 0, and the values after it."""
    named = _EPOCH.search(name)
    if named is None or not (epoch := int(named[1] or named[2] or named[3])):
        return None, []
    return epoch - 1, _VALUE.findall(name, named.end())


def _row_with(values: list[str], epoch: int | None, rows: list[Row]) -> _NamedRow | None:
    """Find the log row of an epoch that matches most of the values in a checkpoint's name."""
    fitting = []
    for row in (row for row in reversed(rows) if row.step == epoch):
        named = {
            metric
            for metric, value in row.values.items()
            if any(rounds_to(value, text) for text in values)
        }
        fitting += [_NamedRow(row, named)] if named else []
    return max(fitting, key=lambda each: len(each.named), default=None)


def _score_by_names(behavior: Behavior, logged: list[tuple[Checkpoint, _NamedRow]]) -> None:
    """Score checkpoints by the validation metric whose value is in all their names."""
    if not logged:
        return
    named = set.intersection(*(each.named for _, each in logged))
    usable = sorted(name for name in named if name.startswith("val_") and direction_of(name))
    metric, _ = choose_score(usable) or (next(iter(usable), behavior.score_curve), None)
    for checkpoint, (row, _) in logged:
        if metric and metric in row.values:
            checkpoint.set_score(metric, row.values[metric], direction_of(metric))
            behavior.score_curve, behavior.score_direction = metric, direction_of(metric)
