"""Compares ingests with the readings of home-made loops: `python -m tests.homemade FOLDER...`."""

import json
import math
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

from registry import Registry, SourceError

KINDS = ("runs", "curves", "settings")


def agreement(folder):
    """Return the share of a folder's runs, curves and settings that agree, and what does not."""
    readings = json.loads(folder.with_name(f"{folder.name}.json").read_text())["runs"]
    with tempfile.TemporaryDirectory() as scratch, Registry(Path(scratch, "r.db")) as registry:
        try:
            registry.ingest(folder, jobs=1)
        except SourceError:
            kinds = [kind for kind in KINDS[1:] if any(each.get(kind) for each in readings)]
            return dict.fromkeys(["runs", *kinds], 0), ["no run was found"]
        places = {key: Path(at) for key, at in ask(registry, "run_id, location", "runs")}
        curves, settings = defaultdict(list), defaultdict(dict)
        for key, name, value in ask(
            registry, "run_id, name, value", "metrics ORDER BY launch, step"
        ):
            curves[key, name].append(value)
        for key, name, value in ask(registry, "run_id, key, value", "params"):
            settings[key][name] = value
    checks, unused = defaultdict(list), set(places)
    for reading in readings:
        place = (folder / reading["folder"]).resolve()
        inside = place if place.is_dir() else place.parent
        near = [k for k, at in places.items() if at.parent == inside or place.is_relative_to(at)]
        near = [key for key in near if places[key] == place] or near
        found = [compare(reading, curves, settings, key) for key in near]
        best = max(
            zip(near, found, strict=True),
            key=lambda pair: (pair[0] in unused, sum(agrees for _, _, agrees in pair[1])),
            default=(None, compare(reading, {}, settings, None)),
        )
        for kind, name, agrees in [("runs", "", best[0] in unused), *best[1]]:
            checks[kind].append((f"{reading['folder']} {name}", agrees))
        unused.discard(best[0])
    checks["runs"] += [(f"extra {places[key].name}", False) for key in unused]
    shares = {kind: mean(agrees for _, agrees in own) for kind, own in checks.items() if own}
    return shares, [name for own in checks.values() for name, agrees in own if not agrees]


def ask(registry, columns, source):
    return registry.sql(f"SELECT {columns} FROM {source}").rows


def compare(reading, curves, settings, key):
    """Check a reading's curves by their length and last value, since its names are free."""
    own = [values for (run, _), values in curves.items() if run == key]
    checks = []
    for name, curve in (reading.get("curves") or {}).items():
        fitting = (v for v in own if len(v) == curve["points"] and same(v[-1], curve["last"]))
        checks.append(("curves", name, any(fitting)))
    for name, value in (reading.get("settings") or {}).items():
        named = (v for k, v in settings[key].items() if f".{k}".endswith(f".{name}"))
        checks.append(("settings", name, any(same(each, value) for each in named)))
    return checks


def same(ours, theirs):
    try:
        return math.isclose(float(ours), float(theirs), rel_tol=1e-5)
    except (TypeError, ValueError):
        return str(ours).lower() == str(theirs).lower() or (ours is None and theirs != theirs)


def overall(shares):
    """Return the mean of each kind, with each folder counting once."""
    found = {kind: [each[kind] for each in shares if kind in each] for kind in KINDS}
    return {kind: mean(own) for kind, own in found.items() if own}


if __name__ == "__main__":
    results = {name: agreement(Path(name).resolve()) for name in sys.argv[1:]}
    for name, (shares, misses) in results.items():
        if misses:
            print(name, {kind: round(share, 2) for kind, share in shares.items()}, misses[:6])
    print(overall([shares for shares, _ in results.values()]))
