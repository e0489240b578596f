"""Scoring labels with a local model, against lm-evaluation-harness.

    pip install lm-eval
    python benchmarks/label_scoring.py --data-dir DIR [--dtype bfloat16] [--json FILE]

DIR has a folder for each task, with a pool.csv and a test.csv of `text` and `label`. Both get the
same weights, threads, prompts and continuations. Each prompt has examples of its own, drawn at
random, so that prompts share next to nothing; with --fixed they all have the same.
"""

import argparse
import csv
import json
import logging
import time
from pathlib import Path
from random import Random

import numpy as np
import torch
import transformers
from langchain_core.prompt_values import StringPromptValue
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from rich.console import Console
from rich.table import Table

from ensprompt_chains import load_model
from ensprompt_chains.models.registry import backend_for

# Test items for each task, and the target ratio.
TASKS = {"banking77": (1, 20), "trec": (4, 2), "agnews": (2, 2), "sst2": (6, 2)}


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def prompts_and_labels(task, options):
    pool, test = (read(options.data_dir / task / f"{name}.csv") for name in ("pool", "test"))
    prompts = []
    for number, item in enumerate(test[: options.items or TASKS[task][0]]):
        examples = Random(0 if options.fixed else number).sample(pool, options.k)
        shown = "".join(f"Text: {one['text']}\nLabel: {one['label']}\n\n" for one in examples)
        prompts.append(f"{shown}Text: {item['text']}\nLabel:")
    end = "" if options.no_terminator else "\n"
    return prompts, [f" {label}{end}" for label in sorted({one["label"] for one in pool})]


def timed(function, *arguments):
    """The result, then the seconds on the clock and of the processor."""
    start = np.array([time.perf_counter(), time.process_time()])
    result = function(*arguments)
    return np.array(result), [time.perf_counter(), time.process_time()] - start


def score_ours(backend, prompts, labels):
    values = [StringPromptValue(text=prompt) for prompt in prompts]
    return [one.log_probabilities for one in backend.score(values, [labels] * len(prompts))]


def score_harness(harness, prompts, labels):
    requests = [Instance("loglikelihood", {}, (p, label), 0) for p in prompts for label in labels]
    scores = [score for score, _ in harness.loglikelihood(requests, disable_tqdm=True)]
    return np.reshape(scores, (len(prompts), -1))


def measure(task, backend, harnesses, options):
    prompts, labels = prompts_and_labels(task, options)
    ours, our_time = timed(score_ours, backend, prompts, labels)
    runs = [timed(score_harness, harness, prompts, labels) for harness in harnesses]
    theirs, their_time = min(runs, key=lambda run: run[1][1])
    return {
        "task": task,
        "labels": len(labels),
        "prompts": len(prompts),
        "tokens a prompt": round(np.mean([backend.count_tokens(one) for one in prompts])),
        "ours, s": round(our_time[0], 2),
        "harness, s": round(their_time[0], 2),
        "ratio": round(their_time[0] / our_time[0], 1),
        "ratio in processor time": round(their_time[1] / our_time[1], 1),
        "target": TASKS[task][1],
        "largest difference": float(f"{np.abs(ours - theirs).max():.1g}"),
    }


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--items", type=int, help="test items for each task")
    parser.add_argument("-k", type=int, default=4, help="examples in each prompt")
    parser.add_argument("--fixed", action="store_true", help="the same examples in every prompt")
    parser.add_argument(
        "--no-terminator",
        action="store_true",
        help="no newline after a label, so that the harness scores one-token labels in one pass",
    )
    parser.add_argument(
        "--batch-sizes",
        type=int,
        nargs="+",
        default=[1, 2, 8],
        help="the harness's; the fastest counts",
    )
    parser.add_argument("--json", type=Path)
    return parser.parse_args()


def main():
    options = parse_arguments()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)
    model = load_model(f"huggingface:{options.model}", device="cpu", dtype=options.dtype)
    stock = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    harnesses = [
        HFLM(stock, tokenizer=model.pipeline.tokenizer, batch_size=size)
        for size in options.batch_sizes
    ]
    backend = backend_for(model)
    score_ours(backend, ["Warm"], [" up now", " down"])
    score_harness(harnesses[0], ["Warm"], [" up now"])
    results = [measure(task, backend, harnesses, options) for task in options.tasks]

    table = Table(*results[0])
    for result in results:
        table.add_row(*map(str, result.values()))
    Console(width=150).print(table)
    if options.json:
        setting = vars(options) | {"threads": torch.get_num_threads(), "results": results}
        options.json.write_text(json.dumps(setting, indent=2, default=str) + "\n")
    if options.dtype == "float32":
        assert all(result["largest difference"] < 0.01 for result in results), "scores differ"


if __name__ == "__main__":
    main()
