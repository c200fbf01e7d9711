"""The ingestors, in the order in which they are offered a folder.

Folders are visited from the top down, and plug-ins are asked before these. The first to claim a
folder gets it, with the subfolders that it names. Other subfolders are searched for more runs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from registry.ingestors.catboost import CatBoost
from registry.ingestors.cleanrl import CleanRL
from registry.ingestors.dvclive import DVCLive
from registry.ingestors.generic import Generic, LooseLog, LooseManifest, Study
from registry.ingestors.history import History
from registry.ingestors.huggingface import HuggingFace
from registry.ingestors.hydra import Hydra, add_job
from registry.ingestors.keras import Keras
from registry.ingestors.keras_tuner import KerasTuner
from registry.ingestors.lightning import Lightning
from registry.ingestors.mlagents import MLAgents
from registry.ingestors.mlagents.metadata import probe_status
from registry.ingestors.mlflow import MLflow
from registry.ingestors.mmengine import MMEngine
from registry.ingestors.models import GGUF
from registry.ingestors.optuna import Optuna
from registry.ingestors.ray import Ray
from registry.ingestors.rsl_rl import RslRl
from registry.ingestors.sacred import Sacred
from registry.ingestors.sb3 import StableBaselines3
from registry.ingestors.spacy import Spacy
from registry.ingestors.ultralytics import Ultralytics, is_stock
from registry.ingestors.wandb import WandB
from registry.plugins import Folder, Ingestor, Run, RunFiles, Traits
from registry.plugins.manifests import probe_manifest
from registry.plugins.printed.finding import probe_training

ENTRY_POINT_GROUP = "registry.ingestors"
GENERIC, MANIFEST, LOOSE_LOG = Generic.name, LooseManifest.name, LooseLog.name
#: The readers that claim a text file of any name, each with the look that it takes at it.
REPORT_PROBES = {MLAgents.name: probe_status, MANIFEST: probe_manifest, LOOSE_LOG: probe_training}
#: Raise it when a parser in `formats` or a helper in `plugins` gives another result than before.
SHARED_VERSION = 13
#: The same for `formats.models`. The headers of model files are then read again too.
MODELS_VERSION = 3


@dataclass(frozen=True)
class Reader:
    ingestor: Ingestor
    #: For a plug-in, the version of its package.
    package: str | None = None

    @property
    def is_built_in(self) -> bool:
        return self.package is None

    @property
    def traits(self) -> Traits:
        """Return what the ingestor declares about its settings and metrics, or the defaults."""
        return getattr(self.ingestor, "traits", None) or Traits()

    def read(self, files: RunFiles) -> Run:
        """Read a run with this ingestor. A built-in one also gets Hydra's settings and command."""
        run = self.ingestor.read(files)
        if self.is_built_in:
            add_job(run, files)
        return run

    @property
    def version(self) -> str:
        """Return a text that changes whenever its runs have to be read again."""
        own = getattr(self.ingestor, "version", None)
        return f"{self.ingestor.name} {own} {self.package} {SHARED_VERSION} {MODELS_VERSION}"


def readers() -> dict[str, Reader]:
    """Return the readers by name, in the order in which they are offered a folder."""
    return _load()[0]


@cache
def having(member: str) -> dict[str, Any]:
    """Map each ingestor's name to its attribute `member`, leaving out those without one."""
    found = ((name, getattr(r.ingestor, member, None)) for name, r in readers().items())
    return {name: value for name, value in found if value is not None}


@cache
def file_claims() -> list[tuple[str, Callable[[Folder, str, bool], bool]]]:
    """Return the readers that take a single file for a run, each with its `claim_file`."""
    return list(having("claim_file").items())


@cache
def stores() -> tuple[str, ...]:
    """Return the names of the folders in which experiment trackers keep their runs."""
    return listed("stores")


def listed(member: str) -> tuple[str, ...]:
    """Join the lists of names that the ingestors have in the optional attribute `member`."""
    return tuple(name for names in having(member).values() for name in names)


def failures() -> dict[str, str]:
    """Return why each plug-in that is installed but not in use failed to load, by entry point."""
    return _load()[1]


@cache
def _load() -> tuple[dict[str, Reader], dict[str, str]]:
    """Load the plug-ins and the built-in ingestors. Returns them, and why any has failed."""
    from importlib.metadata import entry_points

    built_in: list[Ingestor] = [
        MLflow(),
        WandB(),
        Ultralytics(),
        Ray(),
        Optuna(),
        KerasTuner(),
        CatBoost(),
        Spacy(),
        Sacred(),
        DVCLive(),
        MMEngine(),
        CleanRL(),
        MLAgents(),
        HuggingFace(),
        RslRl(),
        Lightning(),
        StableBaselines3(),
        Keras(),
        Study(),
        Hydra(),
        Generic(is_download=is_stock),
        History(),
        GGUF(),
        LooseManifest(),
        LooseLog(),
    ]
    own = {ingestor.name: Reader(ingestor) for ingestor in built_in}
    plugins: dict[str, Reader] = {}
    failed: dict[str, str] = {}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda e: (e.name, e.value)):
        try:
            plugin = _checked(entry.load())
            if plugin.name in own or plugin.name in plugins:
                raise ValueError(f"another ingestor is named {plugin.name!r}")
        except (Exception, SystemExit) as error:
            failed[entry.name] = f"{entry.value}: {type(error).__name__}: {error}"
        else:
            plugins[plugin.name] = Reader(plugin, str(entry.dist and entry.dist.version))
    return plugins | own, failed


def _checked(loaded: "type[Ingestor] | Ingestor") -> Ingestor:
    """Return a plug-in as an instance. Raises `TypeError` if it is not a valid ingestor."""
    plugin = loaded() if isinstance(loaded, type) else loaded
    has_methods = all(callable(getattr(plugin, method, None)) for method in ("claim", "read"))
    if not has_methods or not isinstance(getattr(plugin, "name", None), str):
        raise TypeError("an ingestor needs a name, and the methods claim and read")
    return plugin
