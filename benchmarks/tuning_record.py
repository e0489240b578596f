"""Scores every candidate on every item, and saves the grids that `tuning.py` replays.

    python benchmarks/tuning_record.py NLTK_DATA [--tasks trec subj] [--out FOLDER]

It is resumable. NLTK_DATA holds the corpora qc, pros_cons, subjectivity and sentence_polarity.
"""

import argparse
import json
from pathlib import Path

from tuning_data import TASKS, examples_and_items

from ensprompt_chains import load_model
from evaluators import load_task
from evaluators.execution.cells import Cell
from evaluators.execution.dispatch import Executor
from evaluators.execution.runner import open_runner
from evaluators.terminal import progress_bar
from evaluators.tuning.candidates import Space
from evaluators.tuning.rounds import Rounds

MODEL = "huggingface:HuggingFaceTB/SmolLM2-135M-Instruct"
SPACE = Space(k=(2, 4), seeds=(0, 1))
GRIDS = Path(__file__).with_name("grids")


def record(name, options, model):
    pool, items = examples_and_items(options.nltk_data, name, options.items)
    task = load_task(items, examples=pool, name=name)
    variants, _, traits = zip(*SPACE.candidates({("", False): task}), strict=True)
    cells = [
        Cell(task, one.name, one.recipe.chain(task.template(one), model), variant=one)
        for one in variants
    ]
    with (
        open_runner(options.out, [task]) as runner,
        progress_bar(name, len(variants) * len(items)) as bar,
    ):
        runner.add(cells)
        rounds = Rounds(runner, {cells[0].model_name: Executor(cells[0])}, bar.update)
        scores, costs = rounds.play(cells, range(len(items)))
    rows = [
        {
            "name": variant.name,
            "traits": list(map(str, own)),
            "characters": round(cost.mean()),
            "right": "".join(str(int(score)) for score in row),
        }
        for variant, own, row, cost in zip(variants, traits, scores, costs, strict=True)
    ]
    GRIDS.mkdir(exist_ok=True)
    (GRIDS / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("nltk_data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--items", type=int, default=400)
    parser.add_argument("--out", type=Path, default=Path("runs/grids"))
    options = parser.parse_args()
    model = load_model(MODEL, max_tokens=8, dtype="bfloat16")
    for name in options.tasks:
        record(name, options, model)


if __name__ == "__main__":
    main()
