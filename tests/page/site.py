"""The runs that the page's tests look at."""

import json
import math
import shutil

from tests import event_writer
from tests.conftest import EXAMPLES
from tests.ingestors.folders import write
from tests.lab import REWARD, Lab
from tests.lineage.family import Family, shipped
from tests.sweeps import Sweep

ODD = ["<script>alert(1)<script>", "<img src=x onerror=alert(1)>", "=cmd()", "a\"b 'c' 50%#?"]
CHAIN = 55
LONG = 30_000


def fill(registry, root):
    """Four projects: "examples", "game" with a run for each case, "sweep" and "family"."""
    examples = shutil.copytree(EXAMPLES, root / "examples" / "results")
    (manifest,) = examples.rglob("load_manifest.json")
    document = json.loads(manifest.read_text())
    document["action_noise"]["after"][:3] = [0.5] * 3
    manifest.write_text(json.dumps(document))

    lab = Lab(root)
    for name, parent in zip(ODD, [None, *ODD], strict=False):
        lab.train(name, parent=parent)
    lab.copy(ODD[-1], "copy")
    lab.resume("copy")
    for at in range(CHAIN):
        lab.train(f"chain_{at:02}", 100, parent=f"chain_{at - 1:02}" if at else None)
    many = {f"Extra/m{at}": lambda step, at=at: at - step / 100 for at in range(9)}
    lab.train("plain", 600, keep=9, curves=many, settings={"only_here": "none"})
    lab.train("peaked", 3000, reward=lambda step: 5 - abs(step - 800) / 400 + math.sin(step) / 50)
    next(lab.train("unlogged").rglob("events.*")).unlink()
    torn = lab.train("torn") / "Agent" / "Agent-200.pt"
    torn.write_bytes(torn.read_bytes()[:300])
    diverging = {100: 1.0, 200: 2.0, 300: math.nan}
    _log(lab.train("duo") / "Roller", {REWARD: diverging, "Losses/Value Loss": diverging})
    spiked = {step: 90 if step == 12_345 else 1 + step % 7 for step in range(1, LONG + 1)}
    _log(lab.root / "long", {"val_loss": spiked})

    lab.train("2")  # as in a Hydra multirun. Another run has this id.

    sweep = Sweep(root / "sweep")
    for rate in (1, 2, 3, 4):
        for seed in range(3):
            sweep.run({"rate": rate}, 3 * rate, seed=seed, name=f"rate{rate}_seed{seed}")

    family = Family(root / "family" / "results")
    soup = shipped(family)
    family.save("broken", {name: values * math.nan for name, values in soup.items()})
    first, *_ = family.train("origin", family.start(), saves=3)
    family.train("offspring", first, saves=2, size=2e-4)
    folders = {"examples": examples, "game": lab.root, "sweep": sweep.root, "family": family.root}
    for project, folder in folders.items():
        registry.ingest(folder, project=project)


def _log(folder, curves):
    began = 1_700_100_000
    records = [
        event_writer.scalar(name, step, value, began + step)
        for name, points in curves.items()
        for step, value in points.items()
    ]
    log = b"".join([event_writer.header(began), *records])
    write(folder / f"events.out.tfevents.{began}.{folder.name}.1.0", log)
