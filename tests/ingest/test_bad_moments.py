"""Once the files are whole and readable, nothing shows that they once were not."""

import os
import random

import pytest

from registry import Registry
from tests.conftest import EXAMPLES
from tests.dump import dump
from tests.ingest.moments import contents, stumble, table_run
from tests.ingestors.folders import FRAMEWORKS, log, save
from tests.lab import Lab

#: How these are merged is the most involved: they are resumed, tied, or have no marks.
THOROUGH = ("ml-agents", "simulated", "hand-written", "mlflow", "wandb")


def simulated(folder):
    lab = Lab(folder)
    lab.train("base", 400, keep=3)
    lab.train("child", parent="base")
    lab.resume("child", rate=1e-4)
    lab.resume("base", killed=True)
    return contents(lab.root)


def hand_written(folder):
    table_run(folder / "numbered", 1)
    table_run(folder / "rolling", 2, rolling=True)
    log(folder / "logged/logs", {"val/loss": {10: 0.5, 20: 0.25}})
    save(folder / "logged/checkpoints/step_20.pt", 3, step=20, init_from="numbered/model_40.pt")
    return contents(folder)


LAYOUTS = {
    "ml-agents": lambda _: contents(EXAMPLES),
    "simulated": simulated,
    "hand-written": hand_written,
    **{path.name: lambda _, path=path: contents(path) for path in sorted(FRAMEWORKS.iterdir())},
}


#: test_halves.py takes each layout through one more.
USUAL = [
    (layout, seed)
    for layout in LAYOUTS
    for seed in range(int(os.environ.get("REGISTRY_TEST_EXAMPLES", 4 if layout in THOROUGH else 1)))
]


def differences(rows, clean):
    return {
        relation: (
            [r for r in found if r not in clean[relation]][:3],
            [r for r in clean[relation] if r not in found][:3],
        )
        for relation, found in rows.items()
        if found != clean[relation]
    }


#: In this one a tree moves just as a run that seemed overwritten turns out to be part of its heir.
RARE = [("hf", 29)]
#: In these it moves while the parts of a tied run are stored as runs of their own.
RARE += [("mlflow", 36), ("wandb", 82), ("wandb", 93), ("wandb", 95)]


CASES = [
    (layout, seed, "postgresql" if seed == 0 else "sqlite")
    for layout, seed in sorted({*USUAL, *RARE})
]


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "seed", "dialect"), CASES)
def test_random_bad_moments_leave_no_trace(
    layout, seed, dialect, new_database, tmp_path, monkeypatch
):
    files = LAYOUTS[layout](tmp_path / "source")
    root = tmp_path.resolve() / "disk" / "results"
    root.mkdir(parents=True)
    with Registry(new_database(dialect)) as registry, Registry(new_database("sqlite")) as clean:
        root = stumble(registry, root, files, random.Random(f"{layout} {seed}"), monkeypatch)
        for each in (registry, clean):
            assert each.ingest(root, project="game").bugs == []
        assert differences(dump(registry, exact=False), dump(clean, exact=False)) == {}
