"""Reads the folders of a made-up trainer: `evolve.json`, `fitness.csv` and `gen-N.genome`."""

import re

from registry.plugins import (
    Behavior,
    Checkpoint,
    Curve,
    Folder,
    Launch,
    Mark,
    Reference,
    Run,
    RunFiles,
    read_csv,
    read_json,
)


class Evolve:
    name = "evolve"

    def claim(self, folder: Folder) -> list[str] | None:
        return [] if "evolve.json" in folder.files else None

    def read(self, files: RunFiles) -> Run:
        info = files.read("evolve.json", read_json)
        if info is None:  # damaged, and already reported as a problem
            return Run(framework=self.name)
        rows = files.read("fitness.csv", read_csv) or []
        steps = [int(row["generation"]) for row in rows]
        launch = Launch(
            key=info["id"],
            started_at=info["started"],
            first_logged_step=min(steps, default=None),
            last_step=max(steps, default=None),
            settings=info["settings"],
            curves=[Curve(name="fitness", steps=steps, values=[float(r["fitness"]) for r in rows])],
        )
        behavior = Behavior(
            settings=info["settings"],
            launches=[launch],
            score_curve="fitness",
            score_direction="max",
        )
        for path in files.paths:
            if saved := re.fullmatch(r"gen-(\d+)\.genome", path):
                file = files.plain_file(path, "genome")
                behavior.checkpoints.append(Checkpoint(step=int(saved[1]), files=[file]))
        if parent := info.get("seeded_from"):
            reference = Reference(text=parent, source="evolve.json", reason="seeded_from")
            behavior.references.append(reference)
        return Run(
            framework=self.name,
            behaviors=[behavior],
            marks=[Mark(key=f"evolve {info['id']}", at=info["started"])],
        )
