"""Local generation through `few_shot_chain`, against llama.cpp and three tuned transformers peers.

    python benchmarks/generation.py DATA --llama-server PROGRAM [--model NAME] [--peers ...]

DATA holds the folders `paper` and `tasks`. Every way gets the same weights, precision, threads,
prompts, stops and token limit, and starts with no prompt in its memory. Our time includes choosing
examples and rendering prompts; the peers are handed finished prompts. lm-eval needs
`pip install lm-eval`.
"""

import argparse
import logging
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from generation_llama_cpp import UNIFIED, drafting, llama_cpp
from generation_peers import GRIDS, PEERS, cut, one_at_a_time

from ensprompt_chains import few_shot_chain, load_model, read_examples
from evaluators import load_task

LLAMA_CPP, LLAMA_CPP_DRAFTING = "llama.cpp", "llama.cpp-drafting"


class Work(NamedTuple):
    title: str
    task: str
    selector: str
    k: int
    items: int
    is_batch: bool
    target: float


WORK = {
    "short": Work("a batch of short answers", "banking77", "bm25", 8, 48, True, 1.5),
    "reasoning": Work("a batch with reasoning", "gsm8k", "fixed", 4, 32, True, 3),
    "single": Work("single calls, reasoning", "gsm8k", "fixed", 4, 8, False, 1),
    "sql": Work("single calls, SQL", "geoquery", "bm25", 4, 8, False, 2),
    "json": Work("single calls, JSON", "snips", "bm25", 4, 8, False, 2),
}
# For each peer and kind of work, the fastest settings that were tried; "" stands for the rest.
TUNED = {
    LLAMA_CPP: {"reasoning": (8, UNIFIED), "": (1, "")},
    LLAMA_CPP_DRAFTING: {"reasoning": (8, f"{UNIFIED} {drafting(6, 8)}"), "": (1, drafting(3, 8))},
    "pipeline": {"short": (8,), "reasoning": (16,), "": (1,)},
    "lm-eval": {"": (1,)},
    "continuous": {"": (8, 128, 12)},
}


class Job:
    """One kind of work, as our chain runs it and as the peers are given it."""

    def __init__(self, name, model, options):
        self.name, self.work, self.model = name, WORK[name], model
        task = _load(self.work, options)
        self.inputs = [item.inputs for item in task.items]
        self.chain = few_shot_chain(
            task.prompt("vanilla", self.work.selector, k=self.work.k), model
        )
        prompt, step, _ = self.chain.steps
        self.prompts = [value.to_string() for value in prompt.batch(self.inputs)]
        self.stops = step.kwargs["stop"]

    def time_ours(self):
        for word in ("north", "south", "east", "west"):  # They push earlier prompts out.
            self.model.invoke(word, max_tokens=1)
        if self.work.is_batch:
            return _timed(lambda: self.chain.batch(self.inputs))
        return _timed(lambda: list(map(self.chain.invoke, self.inputs)))

    def time_peer(self, generate):
        generate(["Warm up"], ["\n"], 2)
        calls = [self.prompts] if self.work.is_batch else [[one] for one in self.prompts]
        limit = self.model.max_tokens
        seconds, replies = _timed(
            lambda: [reply for call in calls for reply in generate(call, self.stops, limit)]
        )
        return seconds, self.chain.last.batch([cut(reply, self.stops) for reply in replies])

    def tokens(self, replies):
        return sum(map(self.model.get_num_tokens, replies))


def _load(work, options):
    sample = {"limit": options.items or work.items, "seed": options.seed}
    if work.task == "gsm8k":
        return load_task("gsm8k", data_dir=options.data / "paper", cot=True, **sample)
    folder = options.data / "tasks" / work.task
    pool, test = (next(folder.glob(f"{part}.*")) for part in ("pool", "test"))
    text, *_, target = read_examples(pool)[0]
    return load_task(test, examples=pool, inputs=text, target=target, **sample)


def _timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


@contextmanager
def peer(name, settings, model, options):
    if name in PEERS:
        stock = transformers.AutoModelForCausalLM.from_pretrained(
            options.model, dtype=options.dtype
        )
        yield PEERS[name](stock, model.weights.tokenizer, *settings)
    else:
        with llama_cpp(options.llama_server, options.model, *settings) as generate:
            yield generate


def grid(name, work):
    if name in GRIDS:
        return GRIDS[name]
    slots = (1, 4, 8, 16) if work.is_batch else (1,)
    if name == LLAMA_CPP:
        return [(count, flags) for count in slots for flags in ("", "--flash-attn off", UNIFIED)]
    return [(count, drafting(*sizes)) for count in slots for sizes in ((2, 4), (3, 8), (6, 16))]


def tune(job, options):
    for name in options.peers:
        for settings in grid(name, job.work):
            with peer(name, settings, job.model, options) as generate:
                print(job.name, name, settings, f"{job.time_peer(generate)[0]:.2f} s", flush=True)


def measure(job, options):
    """The fastest of a few turns for each way. Replies differ where two tokens nearly tie."""
    runs = {name: [] for name in ["ours", *options.peers]}
    for _ in range(options.turns):
        runs["ours"].append(job.time_ours())
        for name in options.peers:
            settings = TUNED[name].get(job.name) or TUNED[name][""]
            with peer(name, settings, job.model, options) as generate:
                runs[name].append(job.time_peer(generate))
    own_seconds, ours = min(runs["ours"])
    for name, (seconds, replies) in zip(runs, map(min, runs.values()), strict=True):
        equal = sum(a == b for a, b in zip(ours, replies, strict=True))
        cells = [job.work.title, name, f"{seconds:.2f}", f"{seconds / own_seconds:.2f}x"]
        cells += [f"{job.work.target}x", job.tokens(replies), f"{equal} of {len(ours)}"]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def check(job, options):
    """In float32, our replies are those of plain greedy decoding."""
    stock = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    tokenizer, limit = job.model.weights.tokenizer, job.model.max_tokens
    plain = [one_at_a_time(stock, tokenizer, prompt, job.stops, limit) for prompt in job.prompts]
    ours = [cut(reply, job.stops) for reply in job.model.batch(job.prompts, stop=job.stops)]
    equal = sum(a == b for a, b in zip(ours, plain, strict=True))
    print(f"{job.work.title}: {equal} of {len(plain)} equal", flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", help="ours and the transformers peers'; by default our default")
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument(
        "--peers", nargs="*", choices=TUNED, default=[LLAMA_CPP, LLAMA_CPP_DRAFTING]
    )
    parser.add_argument("--items", type=int)
    parser.add_argument("--seed", type=int, default=1, help="draws the items; we tuned on 0")
    parser.add_argument("--turns", type=int, default=1)
    for mode in (tune, check):
        parser.add_argument(f"--{mode.__name__}", dest="mode", action="store_const", const=mode)
    return parser.parse_args()


def main():
    options = parse_arguments()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)
    model = load_model(f"huggingface:{options.model}", device="cpu", dtype=options.dtype)
    options.dtype = model.pipeline.model.dtype
    model.batch(["Warm up", "both of us"], max_tokens=2)
    print(f"{options.model}, {options.dtype}, {torch.get_num_threads()} threads", file=sys.stderr)
    if not options.mode:
        print("| Work | Way | Seconds | Ratio | Target | Reply tokens | Equal to ours |")
        print("|---|---|---:|---:|---:|---:|---:|")
    for name in options.work:
        (options.mode or measure)(Job(name, model, options), options)


if __name__ == "__main__":
    main()
