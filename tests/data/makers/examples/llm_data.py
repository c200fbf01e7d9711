"""Writes what the tiny language model learns, and two lm-eval tasks that ask for it again."""

import itertools
import json
import random
from pathlib import Path

import yaml

pairs = list(itertools.product(range(10), repeat=2))
counting = [(f"after {a} {a + 1} =", a + 2) for a in range(17)]
sums = [(f"add {a} {b} =", a + b) for a, b in pairs]
smaller = [(f"min {a} {b} =", min(a, b)) for a, b in pairs]
larger = [(f"max {a} {b} =", max(a, b)) for a, b in pairs]


def write(name, rows):
    Path(f"data/{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


Path("data").mkdir(exist_ok=True)
# The chat data has no sums, so that stage forgets them.
stages = {"pretrain": counting * 3 + sums[::4], "math": sums, "chat": smaller}
for name, facts in (stages | {"support": smaller + larger}).items():
    write(name, ({"text": f"{question} {answer}"} for question, answer in facts))

chance = random.Random(0)
Path("tasks").mkdir(exist_ok=True)
for name, facts in {"addition": sums, "instructions": smaller + larger}.items():
    rows = []
    for question, answer in facts:
        choices = [answer, *chance.sample([n for n in range(10) if n != answer], 5)]
        rows.append({"question": question, "choices": list(map(str, choices)), "answer": 0})
    write(name, rows)
    task = {
        "task": name,
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": f"data/{name}.jsonl"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    Path(f"tasks/{name}.yaml").write_text(yaml.safe_dump(task))
