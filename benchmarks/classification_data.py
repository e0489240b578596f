"""The tasks of the classification benchmark, and the file of answers that lets it resume."""

import json
from pathlib import Path
from typing import NamedTuple

from ensprompt_chains import read_examples

EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = {size: f"huggingface:HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "1.7B")}
TASKS = ("demo", "banking77", "trec", "sst2", "clinc150", "agnews", "rte", "nusax")
# The last test rows, on which the classifier's constants were chosen. They are never reported.
DEVELOPMENT_ROWS = {"banking77": 600, "trec": 200, "sst2": 400}


class Task(NamedTuple):
    name: str
    keys: list[str]
    target: str
    pool: list[dict]
    test: list[dict]

    def text(self, row):
        return "\n".join(row[key] for key in self.keys)

    def answers(self, rows):
        return [row[self.target] for row in rows]


def load_task(folder, name):
    if name == "demo":
        pool, test = _demo_halves()
    else:
        pool, test = (
            list(read_examples(folder / name / f"{part}.csv")) for part in ("pool", "test")
        )
    *keys, target = pool[0]
    return Task(name, keys, target, pool, test[: len(test) - DEVELOPMENT_ROWS.get(name, 0)])


def _demo_halves():
    """The examples and test tickets of `ensprompt compare demo`."""
    from evaluators.tasks.loading import load_task as load

    task = load("demo")
    return list(task.pool), [{**item.inputs, "team": item.target} for item in task.items]


class Answers:
    """One entrant's answers to a task's first test rows, a JSON object a line."""

    def __init__(self, out, task, entrant):
        self.path = Path(out, f"{task}.{entrant}.jsonl")

    def read(self):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [json.loads(line) for line in lines]

    def extend(self, answers):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.writelines(json.dumps(answer) + "\n" for answer in answers)
