"""Hydra: what it notes in `.hydra/` of the job that it starts, whichever trainer that runs.

It adds the settings, the command and the dataset to a run of any layout. A trainer's folder deeper
inside the job's is a separate run.
"""

import shlex
from collections.abc import Collection

from registry.plugins import Folder, FormatError, Run, RunFiles, configs, layout, read_yaml
from registry.plugins.common import read_with_saves
from registry.plugins.fields import mapping, words


class Hydra:
    """For a job that ran no known trainer, and may have written nothing."""

    name = "hydra"
    version = 1

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the subfolders of a run that has a `.hydra/` folder, or None for any other."""
        return layout.all_parts(folder) if ".hydra" in folder.folders else None

    def read(self, files: RunFiles) -> Run:
        """Read a Hydra job like any run. Its framework is "hydra" if it has no checkpoints or event
        files to tell another."""
        run, saves = read_with_saves(files)
        if not saves and not run.marks:
            run.framework = self.name
        return run


def parse_hydra_overrides(data: bytes) -> list[str]:
    overrides = read_yaml(data)
    if not isinstance(overrides, list):
        raise FormatError("it holds no overrides: the top level is not a list")
    return list(map(str, overrides))


def parse_hydra_job(data: bytes) -> dict[str, str | None]:
    """Parse `hydra.yaml` for the job's name and Hydra's version."""
    hydra = mapping(mapping(read_yaml(data)).get("hydra"))
    job, runtime = mapping(hydra.get("job")), mapping(hydra.get("runtime"))
    return {"name": words(job.get("name")), "version": words(runtime.get("version"))}


def add_job(run: Run, files: RunFiles) -> None:
    """Add Hydra's settings and command, where the trainer's own files do not give them."""
    provenance = run.provenance
    if settings := configs.read_config(files, ".hydra/config.yaml"):
        if len(run.behaviors) == 1:
            [behavior] = run.behaviors
            behavior.settings = settings | behavior.settings
            for launch in behavior.launches[-1:]:
                launch.settings = settings | launch.settings
        else:
            run.settings = settings | run.settings
        named = (words(mapping(settings.get(key)).get("name")) for key in ("dataset", "data"))
        dataset = next((name for name in named if name and "${" not in name), None)
        provenance.dataset = provenance.dataset or dataset
    job = files.read(".hydra/hydra.yaml", parse_hydra_job) or {}
    if version := job.get("version"):
        run.versions["hydra"] = version
    overrides = files.read(".hydra/overrides.yaml", parse_hydra_overrides)
    # The job is named for its script, unless the config names it.
    if overrides is not None and (name := job.get("name")):
        provenance.command = provenance.command or shlex.join([name, *overrides])
