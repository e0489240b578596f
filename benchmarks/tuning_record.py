"""Scores every candidate on every item, and saves the grids that `tuning.py` replays.

    python benchmarks/tuning_record.py NLTK_DATA [--tasks trec subj] [--out FOLDER]

It is resumable. NLTK_DATA holds the corpora qc, pros_cons, subjectivity and sentence_polarity.
"""

import argparse
import json
from pathlib import Path

from evaluators.study.engine import Engine
from evaluators.tuning.trials import Trials
from tuning_data import TASKS, examples_and_items

from evaluators import load_task
from evaluators.metrics.named import load_metric
from evaluators.store.database import open_store
from evaluators.study.spec import ModelOptions
from evaluators.terminal import progress_bar
from evaluators.tuning.candidates import Space

MODEL = "huggingface:HuggingFaceTB/SmolLM2-135M-Instruct"
SPACE = Space(k=(2, 4), seeds=(0, 1))
GRIDS = Path(__file__).with_name("grids")


def record(name, options, engine):
    pool, items = examples_and_items(options.nltk_data, name, options.items)
    task = load_task(items, examples=pool, name=name)
    variants, traits = zip(*SPACE.candidates([task]), strict=True)
    with (
        open_store(options.out, to_run=True) as store,
        progress_bar(name, len(variants) * len(items)) as bar,
    ):
        trials = Trials([task], store, engine, load_metric("accuracy"), "accuracy", bar.update)
        scores, costs = trials.play(trials.enter(variants, task.items), range(len(items)))
    rows = [
        {
            "name": variant.label,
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
    engine = Engine(ModelOptions.of(MODEL, max_tokens=8, dtype="bfloat16"))
    for name in options.tasks:
        record(name, options, engine)


if __name__ == "__main__":
    main()
