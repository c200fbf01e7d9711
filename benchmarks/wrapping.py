"""What `registry run` costs: for each file that a training opens, and in its own process."""

import resource
import subprocess
import sys
from pathlib import Path

REPEATS = 200_000
#: Prints the processor time of one open, and of one other audited call, in microseconds.
CALLS = f"""
import os, time
paths = ["samples/" + name for name in os.listdir("samples")]
def cost(call):
    began = time.process_time()
    for number in range({REPEATS}):
        call(paths[number % len(paths)])
    return (time.process_time() - began) / {REPEATS} * 1e6
print(min(cost(lambda p: open(p, "rb").close()) for _ in range(3)), min(cost(id) for _ in range(3)))
"""
#: Saves a checkpoint every five seconds, and prints the processor time that it took itself.
TRAINING = """
import os, shutil, sys, time
for step in range(int(sys.argv[2]) // 5 + 1):
    time.sleep(5 * bool(step))
    os.makedirs(f"out/step-{step}", exist_ok=True)
    shutil.copy(sys.argv[1], f"out/step-{step}/model.safetensors")
print(time.process_time())
"""
MODEL = Path(__file__).parents[1] / "tests/data/models/weights.safetensors"
WRAPPER = [sys.executable, "-m", "registry", "run", "--"]


def numbers(folder: Path, *command: object) -> list[float]:
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, check=True)
    return list(map(float, done.stdout.split()))


def overhead(folder: Path) -> None:
    (folder / "samples").mkdir(exist_ok=True)
    for number in range(2000):
        (folder / f"samples/{number}.jpg").touch()
    plain, wrapped = (numbers(folder, *w, sys.executable, "-c", CALLS) for w in ([], WRAPPER))
    for name, before, after in zip(
        ("an open", "another audited call"), plain, wrapped, strict=True
    ):
        print(f"  {name}: {after - before:.2f} µs more, on {before:.2f} µs")
    for seconds in (0, 60):
        began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        (own,) = numbers(folder, *WRAPPER, sys.executable, "-c", TRAINING, MODEL, seconds)
        spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - began - own
        print(f"  the wrapper's own processor time over {seconds} s: {spent:.2f} s")
