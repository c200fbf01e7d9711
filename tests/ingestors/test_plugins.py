import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from registry import Registry
from registry.ingestors.catalog import readers
from tests.ingestors.folders import edges, problems, rows, runs, save, write

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "plugin"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-index", "--no-build-isolation", "--no-deps", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, EXAMPLE], check=True)
    return target


def python(site, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), str(ROOT)])}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_the_example_adds_a_format_and_its_error_costs_only_one_run(site, tmp_path):
    results = shutil.copytree(EXAMPLE / "results", tmp_path / "results")
    write(results / "odd" / "evolve.json", {"started": 1})
    save(results / "first" / "helper.pt", 1.0)
    save(results / "other" / "model.pt", 2.0)
    done = python(site, "-m", "registry", "--db", tmp_path / "r.db", "ingest", results)
    assert "Traceback" not in done.stderr
    with Registry(tmp_path / "r.db") as registry:
        assert runs(registry) == {"first": "evolve", "second": "evolve", "other": "torch"}
        best = "SELECT step, score FROM checkpoints WHERE is_best AND run = 'first'"
        assert rows(registry, best) == [(20, 0.75)]
        assert edges(registry) == [("second", "first", 20, "initialized")]
        assert "KeyError" in problems(registry)["odd"]


def test_plugins_that_cannot_be_used_are_reported_and_left_out(tmp_path):
    entries = "gone = nowhere:X\nodd = json:dumps\ntwin = registry.ingestors.generic:Generic\n"
    write(tmp_path / "bad-1.dist-info" / "METADATA", "Name: bad\nVersion: 1\n")
    write(tmp_path / "bad-1.dist-info" / "entry_points.txt", f"[registry.ingestors]\n{entries}")
    script = (
        "import json, sys; from registry.ingestors import catalog;"
        "print(json.dumps([list(catalog.readers()), catalog.failures(), list(sys.modules)]))"
    )
    names, failures, modules = json.loads(python(tmp_path, "-c", script).stdout)
    assert names == list(readers())
    assert "No module named 'nowhere'" in failures["gone"]
    assert "needs a name" in failures["odd"]
    assert "another ingestor is named 'generic'" in failures["twin"]
    assert not {"numpy", "yaml"} & set(modules)


def test_the_docs_give_the_order_and_every_public_name():
    from registry import plugins

    guide = (ROOT / "docs" / "plugins.md").read_text()
    assert ", ".join(f"`{name}`" for name in readers()) in guide
    assert [name for name in plugins.__all__ if f"`{name}" not in guide] == []
    modules = filter(inspect.ismodule, (getattr(plugins, name) for name in plugins.__all__))
    assert [name for each in modules for name in each.__all__ if f"`{name}`" not in guide] == []
