"""What an ingestor must offer, and what a tracker's can offer besides."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from registry.plugins.files import RunFiles
from registry.plugins.folder import Folder
from registry.plugins.records import Run


class Ingestor(Protocol):
    """Reads one framework's output.

    These members are optional:
    - `version`: when it or the package's version changes, the next ingest reads its runs again.
    - `traits`: the `Traits` that the rest of the registry must know of this trainer.
    - `claim_file(folder, name, in_run)`: whether that one file is a run by itself. `in_run` says
      that another ingestor has claimed the folder.
    - `files_with(folder, name)`: the names of all files in the folder that belong to such a run.
    - `run_markers`: names of files or subfolders that only the top folder of one of its runs has.
      Such a folder is never part of another run.
    - `log_files`: names of its logs. A folder with one is a training's, and not only saved models.
    - `model_endings`, `evaluation_endings`: endings that mark a file as a model or as results,
      when saved models are matched with runs.
    - `model_configs`: names of files that mark a folder of any name as a saved model.
    - `id_prefixes`: what the trainer puts before a tracker's run id in a folder's name.
    - `split_config(document)`: a config's settings by behavior, or None if it is not its own.

    Three more are for an experiment tracker, which records other trainers' runs:
    - `stores`: the names of its folders. They are never part of another ingestor's run.
    - `ties(folder)`: the `Ties` of a folder that it has claimed.
    - `claim_rows(connection, folder)`: for each of its runs in an SQLite file in that folder, its
      `Ties` and a stamp that changes when the run does. The connection is read-only. In `read`,
      `files.query(ask)` gives `ask(connection, file name, id)`. If that fails, the run stays as it
      is stored.

    `probe_training(stream)` is for a trainer whose model files say when their training began and
    where it logged. It gives the JSON text `[seconds, folder]` or None, and a file that was saved
    apart joins that run.
    """

    @property
    def name(self) -> str:
        """Return a name that is unique among ingestors."""

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders that are part of the run in `folder`, or None if it holds none.

        Other subfolders are searched for more runs.
        """

    def read(self, files: RunFiles) -> Run:
        """Report what the run's files say now. The registry remembers what they said before."""


@dataclass(slots=True, kw_only=True)
class Ties:
    """What an ingestor's optional `ties(folder)` returns. Places are locations, as `Folder` has.

    It is asked at every ingest, so it goes by names and by `Folder.peek`.
    """

    #: Folders and model files that are named so belong to this run. Records that lie side by side
    #: and have one id are launches of one run, unless their `scope` differs.
    id: str
    scope: str | None = None
    #: What people call the run. Saved models that are named so belong to it.
    name: str | None = None
    started_at: float | None = None
    has_points: bool = False
    #: The folder in which the tracker keeps its store.
    home: str | None = None
    #: Folders and files that the training was told to write.
    outputs: tuple[str, ...] = ()
    #: Files and folders elsewhere that `read` needs, if they exist. Their paths begin with `../`.
    needs: tuple[str, ...] = ()
    #: Made-up locations by which a `Reference` that has only an id can lead to it.
    aliases: tuple[str, ...] = ()
    #: It is passed over if another record beside it has its id.
    is_copy: bool = False
    #: A person has deleted it in the tracker, which keeps its files.
    is_deleted: bool = False
