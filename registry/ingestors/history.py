"""Loops that left only their curves, in a table or a history file.

Such a file alone makes a run of its folder. Where the same curves are there under several labels,
as in `val_loss.npy` and `val_loss_lenet.npy`, each label is a run.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Collection

from registry.plugins import Folder, Run, RunFiles, histories, layout, path_parts, read_run


class History:
    name = "history"
    version = 1

    def __init__(self) -> None:
        #: The last folder that was looked into, and its runs. Each of its files is offered in turn.
        #: The reference is weak, so that a large listing does not outlive its scan.
        self._last: tuple[Callable[[], Folder | None], list[list[str]]] = lambda: None, []

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of a run whose folder holds the curves of one training."""
        runs = self._runs(folder)
        if len(runs) > 1 or not (runs or (folder.folders and layout.has_config(folder))):
            return None
        parts = layout.parts(folder)
        logged = [name for name in parts if any(map(_runs_in, layout.below(folder, [name])[1:]))]
        if runs:
            return [name for name in parts if name not in logged or layout.SPLIT.fullmatch(name)]
        count = sum(len(_runs_in(each)) for each in layout.below(folder, logged))
        return parts if count == 1 else None

    def claim_file(self, folder: Folder, name: str, in_run: bool) -> bool:
        """Return whether a history file is a run of its own: the first file of one of several
        trainings in a folder."""
        if in_run or not (runs := self._runs(folder)):
            return False
        return any(run[0] == name for run in runs)

    def files_with(self, folder: Folder, name: str) -> list[str]:
        """Return all files of the run that `claim_file` accepted."""
        return next(run for run in self._runs(folder) if run[0] == name)

    def read(self, files: RunFiles) -> Run:
        """Read the run's curves, checkpoints and settings, assuming no particular trainer."""
        return read_run(files)

    def _runs(self, folder: Folder) -> list[list[str]]:
        """Group a folder's log files by training. The last folder's answer is cached."""
        last = self._last
        if last[0]() is not folder:
            last = self._last = weakref.ref(folder), _runs_in(folder)
        return last[1]


def _runs_in(folder: Folder) -> list[list[str]]:
    """Return the files with curves that lie directly in a folder, for each training.

    They are of several trainings if the same curves are there under two labels, such as a suffix.
    """
    is_small = 0 < len(folder.files) <= histories.FEW_FILES
    any_name = is_small and (layout.is_output(folder.name) or layout.has_config(folder))
    names = histories.worth_a_look(folder.files, any_name=any_name)
    if not names or layout.is_in_data("/".join(path_parts(folder.location)[-2:])):
        return []
    verdicts = {n: verdict for n in names if (verdict := folder.peek(n, histories.probe_curves))}
    verdicts = histories.of_training(verdicts)
    series = {name for name in verdicts if verdicts[name].startswith(histories.SERIES)}
    by_label: dict[str, dict[str, str]] = defaultdict(dict)
    for name, verdict in verdicts.items():
        held, label = histories.split_name(name)
        by_label[label][name] = held if name in series else verdict
    # A table beside several runs is a summary of those.
    if not by_label or sum(map(layout.holds_results, folder.folders.values())) > 1:
        return []
    # One series under each label is rather `loss_G` and `loss_D`.
    whole = [run for run in by_label.values() if len(run) > 1 or run.keys().isdisjoint(series)]
    if len({frozenset(run.values()) for run in whole}) < len(whole):
        return [list(run) for run in whole]
    return [[name for run in by_label.values() for name in run]]
