"""Runs the study in err_plan.py, and keeps each item's score for err_results.py.

    python benchmarks/err_study.py DATA [--experiments cot] [--sizes 1.7B] [--formats vanilla err]

DATA holds the folders `paper`, `pools` and `tasks`. A rerun goes on from the scores in --out, and
processes that are given different experiments can run side by side.
"""

import argparse
import json
import time
from functools import cache
from itertools import product
from pathlib import Path

from err_plan import BENCHMARKS, EXPERIMENTS, FORMATS, ITEMS_PER_DRAW, LABEL_TASKS, MODELS

from ensprompt_chains import load_model, read_examples
from evaluators import load_task
from evaluators.execution.runner import open_runner
from evaluators.study.plan import plan
from evaluators.study.spec import ModelOptions, Study
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.task import question_numbers

SCORES = Path(__file__).with_name("err_scores")


def load(name, experiment, data):
    options = {"limit": experiment.items, "metric": experiment.metric, "name": name}
    if name in BENCHMARKS:
        return load_task(name, data_dir=data / "paper", cot=experiment.cot, **options)
    if name in LABEL_TASKS:
        pool, test = (data / "tasks" / name / f"{part}.csv" for part in ("pool", "test"))
        *inputs, target = read_examples(pool)[0]
        return load_task(test, examples=pool, inputs=inputs, target=target, **options)
    return load_task(name, data_dir=data / "paper", examples=data / "pools", **options)


def score(task, experiment, model, format, seed):
    """One format on some items, without the reference rows that `compare` would also fit."""
    name = "err-fixed" if (format, experiment.selector) == ("err", "fixed") else format
    study = Study.of(
        tasks=[TaskOptions.of(data=task)],
        models=[ModelOptions.of(model)],
        formats=[name],
        selectors=[experiment.selector],
        seeds=seed,
    )
    cells = [one for one in plan(study, study.models) if one.name.startswith(f"{name}/")]
    with open_runner(None, [task]) as runner:
        (table,) = runner.run(cells)[0].tables
    (result,) = table.results
    assert (result.n, result.rejected) == (len(task.items), 0), result
    return {
        "statistics": table.outcomes.statistics[result.name].round(5).tolist(),
        "unparsed": result.unparsed,
        "cut_off": result.cut_off,
    }


def run(name, size, options, model):
    experiment, path = EXPERIMENTS[name], options.out / f"{name}-{size}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    done = {(row["task"], row["first"], row["format"]) for row in map(json.loads, lines)}
    for number, task_name in enumerate(experiment.tasks):
        task = load(task_name, experiment, options.data)
        questions = question_numbers(task.items, task.input_keys)
        for first, format in product(range(0, len(task.items), ITEMS_PER_DRAW), options.formats):
            if (task_name, first, format) in done:
                continue
            start, block = time.process_time(), slice(first, first + ITEMS_PER_DRAW)
            seed = 1000 * number + first + experiment.cot
            row = {"task": task_name, "first": first, "format": format}
            scores = score(task.with_items(task.items[block]), experiment, model(), format, seed)
            row["seconds"] = round(time.process_time() - start)
            print(name, size, *row.values(), flush=True)
            with path.open("a") as file:
                row |= scores | {"questions": questions[block]}
                print(json.dumps(row, separators=(",", ":")), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=SCORES)
    parser.add_argument("--experiments", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--sizes", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for size in options.sizes:
        model = cache(lambda size=size: load_model(MODELS[size], dtype="bfloat16"))
        for name in options.experiments:
            if size in EXPERIMENTS[name].sizes:
                run(name, size, options, model)


if __name__ == "__main__":
    main()
