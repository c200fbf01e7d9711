"""`python -m tests.release.record FOLDER` keeps a database of this release, and its promises.

FOLDER is scratch space. Its path ends up in the database, so choose a plain one such as /lab.
"""

import hashlib
import json
import lzma
import math
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from registry import Registry
from registry.store import migrate
from tests.conftest import EXAMPLES, ROOT
from tests.dump import dump
from tests.ingestors.folders import edit_json, write
from tests.lab import Lab
from tests.release import manual

#: The machine, and the login, that the database names.
HOST = "lab"


def migration_hashes():
    files = sorted((migrate.scripts() / "versions").glob("*.py"))
    return {
        file.name: hashlib.sha256(file.read_text("utf-8").encode()).hexdigest() for file in files
    }


def record(folder):
    lab = Lab(folder)
    for name in ("roller_v1", "roller_v2", "reach-pilot"):
        shutil.copytree(EXAMPLES / name, lab.root / name)
    for name in ("llm", "sweep/lr3_drop0_seed0"):
        shutil.copytree(ROOT / "examples/results" / name, lab.root / name)
    for name in ("overwritten", "gone", "forgotten"):
        lab.train(name, reward=lambda step: math.nan if step == 200 else 0)
    lab.train("child", parent="overwritten")
    edit_json(lab.root / "gone/run_logs/training_status.json", size={"lesson_num": 1})
    write(lab.root / "loose/model.h5", b"\x89HDF\r\n\x1a\n")
    with Registry(folder / "registry.db") as registry:
        registry.ingest(lab.root)
        lab.train("overwritten", 100)
        lab.delete("gone")
        lab.resume("child", 400, rate=1e-4)
        write(lab.root / "child/Agent/Agent-400.pt", b"")
        registry.ingest(lab.root)
        registry.forget("forgotten")
        registry.tag("roller_v2", "keep")
        registry.note("roller_v1@990", "the first that rolled")
        registry.alias("production", "roller_v1@best")
        registry.alias("production", "roller_v2@best")
        registry.score("roller_v2@best", "arena/win_rate", 0.7)
        registry.protect("production", require=["arena/win_rate >= 0.6"])
        registry.link("gone", "roller_v1@990")
        kept = {
            "revision": registry.schema_version().current,
            "migrations": migration_hashes(),
            "token": registry.create_token("fixture"),
            "rows": dump(registry),
        }
    with closing(sqlite3.connect(folder / "registry.db")) as connection:
        connection.execute("VACUUM")
    keep("db", (folder / "registry.db").read_bytes())
    keep("json", json.dumps(kept).encode())


def record_manual():
    """Keep what the manual shows, and its Python programs."""
    pages = manual.pages(ROOT)
    promises = {
        "items": sorted(manual.shown(pages) | manual.mentioned(pages)),
        "programs": manual.code_blocks(pages["apis.md"] + pages["exports.md"], "python"),
    }
    keep("manual", json.dumps(promises, indent=0).encode())


def keep(kind, data):
    name = f"{version('sql-experiment-registry')}.{kind}.xz"
    Path(__file__).with_name(name).write_bytes(lzma.compress(data))


if __name__ == "__main__":
    os.environ |= {"REGISTRY_HOST": HOST, "LOGNAME": HOST}
    record(Path(sys.argv[1]))
    record_manual()
