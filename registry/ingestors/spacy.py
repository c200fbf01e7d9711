"""`spacy train`'s output folder, with the pipelines `model-best/` and `model-last/`.

`config.cfg` gives the settings. The pipelines are only hashed, and are scored by the metrics in
their `meta.json`, weighted by `score_weights`. No file gives curves or a status.
"""

from collections.abc import Collection
from typing import Any

from registry.plugins import Behavior, Checkpoint, Evaluation, Folder, Run, RunFiles, configs
from registry.plugins.fields import mapping, real
from registry.plugins.signatures import signature

_BEST, _LAST, _META = "model-best", "model-last", "meta.json"
_SIGNATURE = signature('"spacy_version"', within=4096)


class Spacy:
    name = "spacy"
    version = 1

    def claim(self, folder: Folder) -> Collection[str] | None:
        """Return the pipelines that a training has saved in a folder, or None if there are none."""
        saved = filter(None, map(folder.folders.get, (_BEST, _LAST)))
        return [f.name for f in saved if _META in f.files and f.peek(_META, _SIGNATURE)] or None

    def read(self, files: RunFiles) -> Run:
        """Read each pipeline's files and scores, and the config. spaCy saves no curve."""
        behavior = Behavior()
        for name in (name for name in (_BEST, _LAST) if f"{name}/{_META}" in files):
            behavior.settings = configs.read_config(files, f"{name}/config.cfg")
            weights = mapping(mapping(behavior.settings.get("training")).get("score_weights"))
            behavior.checkpoints.append(_pipeline(files, name, weights))
        return Run(framework=self.name, behaviors=[behavior])


def _pipeline(files: RunFiles, name: str, weights: dict[str, Any]) -> Checkpoint:
    """Hash a pipeline's files, and score it as spaCy does: by the sum of its weighted metrics."""
    checkpoint, meta = Checkpoint(declared_best=name == _BEST), f"{name}/{_META}"
    for path in (path for path in files.paths if path.startswith(f"{name}/")):
        is_weights = path.endswith("/model")
        checkpoint.files.append(files.plain_file(path, "thinc" if is_weights else None))
    performance = mapping(configs.read_config(files, meta).get("performance"))
    scores = {key: value for key in weights if (value := real(performance.get(key))) is not None}
    checkpoint.evaluations = [
        Evaluation(benchmark=key, value=value, direction="max", source=meta)
        for key, value in scores.items()
    ]
    shares = {key: share for key in scores if (share := real(weights[key]))}
    if shares:
        score = sum(scores[key] * share for key, share in shares.items())
        checkpoint.set_score("score" if len(shares) > 1 else min(shares), score, "max")
    return checkpoint
