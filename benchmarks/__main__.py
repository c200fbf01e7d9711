"""`python -m benchmarks [NAME...]`. `make bench` installs the peers first."""

import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    backend,
    comparing,
    exports,
    families,
    growth,
    ingests,
    limits,
    lineage,
    printed,
    release,
    reporting,
    serving,
    steady,
    viewing,
    wrapping,
)

ALL = {
    "points": ingests.points,
    "public": ingests.public,
    "unchanged": ingests.unchanged,
    "exclude": ingests.excluding,
    "checkpoints": ingests.checkpoints,
    "large-run": ingests.large_run,
    "scale": ingests.scale,
    "growth": growth.growth,
    "printed": printed.printed_log,
    "limits": limits.at_real_sizes,
    "help": ingests.start_up,
    "lineage": lineage.ancestors,
    "families": families.families,
    "serve": serving.pages,
    "page": viewing.views,
    "export": exports.exports,
    "report": reporting.report,
    "comparing": comparing.simulations,
    "steady": steady.simulations,
    "push": backend.push,
    "vault": backend.vault,
    "run": wrapping.overhead,
    "release": release.side_by_side,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - ALL.keys():
        sys.exit(f"There is no benchmark {unknown.pop()}. There are: {', '.join(ALL)}.")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory(prefix="registry-bench-") as scratch:
        # With BENCH_FOLDER, the generated trees are kept for the next run.
        folder = Path(os.environ.get("BENCH_FOLDER", scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for name in sys.argv[1:] or ALL:
            print(f"\n{name}", flush=True)
            ALL[name](folder)
