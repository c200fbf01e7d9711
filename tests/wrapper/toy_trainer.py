"""A training with only the standard library: it loads models, and saves the first, changed."""

import argparse
import array
import json
import os
import random
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("out", type=Path)
parser.add_argument("--load", type=Path, nargs="*", default=[])
parser.add_argument("--data", type=Path, nargs="*", default=[])
parser.add_argument("--steps", type=int, nargs="*", default=[1, 2])
parser.add_argument("--then", default="")
parser.add_argument("--hub-token")
given = parser.parse_args()

loaded = [path.read_bytes() for path in given.load]
for path in given.data:
    for file in sorted(path.rglob("*.*")) if path.is_dir() else [path]:
        file.read_bytes()
values = array.array("f", loaded[0][-512:] if loaded else [random.gauss(0, 1) for _ in range(128)])
header = {"body.weight": {"dtype": "F32", "shape": [16, 8], "data_offsets": [0, 512]}}
text = json.dumps(header).encode()
for step in given.steps:
    values = array.array("f", [value + random.gauss(0, 0.01) for value in values])
    folder = given.out / f"step-{step}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + values)
    with open(given.out / "metrics.jsonl", "a") as log:
        print(json.dumps({"step": step, "loss": random.random()}), file=log)
exec(given.then, {"os": os, "sys": sys, "time": time, "out": given.out})
