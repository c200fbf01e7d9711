"""Prints the seconds that TensorBoard takes to read a tree, with every scalar kept."""

import subprocess
import sys
import time
from pathlib import Path

import tensorboard_data_server
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

how, tree = sys.argv[1:]
files = [path for path in Path(tree).rglob("*tfevents*") if path.suffix != ".meta"]
start = time.perf_counter()
if how == "accumulator":
    for file in files:
        EventAccumulator(str(file), size_guidance={"scalars": 0}).Reload()
    print(time.perf_counter() - start)
else:
    line = [
        tensorboard_data_server.server_binary(),
        "--verbose",
        "--samples-per-plugin",
        "scalars=all",
    ]
    if how == "load_fast":  # the command, which starts that program
        line = [sys.executable, "-m", "tensorboard.main", "--load_fast", "true", "--verbosity", "0"]
        line += ["--samples_per_plugin", "scalars=0"]
    line += ["--logdir", tree, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as server:
        next(logged for logged in server.stderr or () if b"Finished load cycle" in logged)
        print(time.perf_counter() - start)
        server.kill()
