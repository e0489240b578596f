"""Checks and times the GPU path, on random weights in the shape of a 7B Llama. No download.

    python benchmarks/gpu.py [--json FILE] [--no-tests]

It runs the tests marked `gpu`, checks label scores and replies against plain forward passes, and
times generation beside a tuned pipeline and transformers' continuous batching, each at the best
of a few settings. It fails if a test or a check fails, and not for a missed target. It is sized
for a card of 80 GB. Without a GPU it runs, tiny, on the CPU.

Our time includes choosing examples, rendering prompts and watching for stops. The peers are handed
finished prompts and no stops, and their start-up is not timed. No way uses `torch.compile`.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"  # Or continuous batching would fetch an attention kernel.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # The package need not be installed.

import numpy as np
import torch
import transformers
from generation_peers import running_batcher, tuned_pipeline
from gpu_checks import TOLERANCE, draftable_share, label_scores, shortfall
from gpu_model import LLAMA_7B, TINY, Writer, make_llama, make_tokenizer, twin

from ensprompt_chains import few_shot_chain
from ensprompt_chains.models.huggingface import LocalModel

ROOT = Path(__file__).resolve().parents[1]
TARGET = 2
# The fastest turn counts. The first also pays for loading kernels and capturing graphs.
TURNS = 2
TEST_SECONDS = 180
# After this long, a peer that has a time tries no more settings.
TUNING_SECONDS = 420
MAX_DRAFTABLE = 0.05

say = partial(print, flush=True)


class Job:
    """One kind of work, with new prompts for each turn."""

    def __init__(self, work, stock, tokenizer):
        self.work, self.stock, self.tokenizer = work, stock, tokenizer
        self.turns = [Writer(tokenizer, turn).few_shot(work) for turn in range(TURNS)]
        self.prompts = [[template.format(**one) for one in rows] for template, rows in self.turns]
        self.lengths = [len(tokenizer.encode(one)) for turn in self.prompts for one in turn]

    def ours(self, model):
        model = model.with_options({"max_tokens": self.work.reply_tokens})
        runs = []
        for template, inputs in self.turns:
            chain = few_shot_chain(template, model)
            runs.append(self._run(chain.batch, inputs))
        return self._figures(runs) | {"draftable": draftable_share(self.prompts[-1], runs[-1][1])}

    def peer(self, start, settings):
        with start(self, **settings) as (generate, attention):
            call = partial(generate, stops=[], max_tokens=self.work.reply_tokens)
            runs = [self._run(call, prompts) for prompts in self.prompts]
        return {"settings": settings, "attention": attention} | self._figures(runs)

    def _run(self, call, items):
        calls = [items] if self.work.is_batch else [[one] for one in items]
        return timed(lambda: [reply for one in calls for reply in call(one)])

    def _figures(self, runs):
        seconds, replies = zip(*runs, strict=True)
        gap = shortfall(
            self.stock, self.tokenizer, self.prompts[-1], replies[-1], self.work.reply_tokens
        )
        return {"seconds": min(seconds), "shortfall": gap, "agrees": gap <= TOLERANCE}


def timed(function):
    """Results are text or numbers on the host, so the device has finished by the end."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


@contextmanager
def pipeline(job, batch_size):
    model = twin(job.stock)
    yield tuned_pipeline(model, job.tokenizer, batch_size), model.config._attn_implementation


@contextmanager
def continuous(job, rows, **settings):
    model, length = twin(job.stock), max(job.lengths) + job.work.reply_tokens
    with running_batcher(model, job.tokenizer, rows, length, **settings) as generate:
        yield generate, model.config._attn_implementation


def pipeline_settings(rows):
    return [{"batch_size": size} for size in (rows, rows // 2, rows // 4) if size]


def continuous_settings(rows):
    """With flash attention it turns on CUDA graphs and overlaps the host's work by itself.

    Without, graphs must be asked for, and each query meets the keys of the whole batch, which
    favours small passes. Only whole pages of a prefix are shared, but FlashAttention 2 needs 256.
    """
    # For decoding only, as prefill has too many shapes. By default keys are padded to 16,384.
    graphs = {"use_cuda_graph": (False, True), "kv_padding_interval_size": max(32 * rows, 256)}
    return [
        {"rows": rows, "page_size": 256, "max_batch_tokens": 2048, **graphs},
        {"rows": rows, "page_size": 256, "max_batch_tokens": 8192},
        {"rows": rows, "page_size": 32, "max_batch_tokens": 1024, **graphs},
        {"rows": rows, "page_size": 32, "max_batch_tokens": 1024},
    ]


PEERS = {
    "pipeline": (pipeline, pipeline_settings),
    "continuous batching": (continuous, continuous_settings),
}


def run_tests():
    """Only files that have the marker are collected, as others import every extra."""
    files = [one for one in ROOT.glob("tests/**/test_*.py") if b"mark.gpu" in one.read_bytes()]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "gpu", *sorted(files)]
    try:
        return subprocess.run(command, cwd=ROOT, timeout=TEST_SECONDS).returncode == 0
    except subprocess.TimeoutExpired:
        say(f"The tests took over {TEST_SECONDS} s.")
        return False


def score_labels(size, model, stock, tokenizer):
    ours, plain, differences = [], [], []
    for turn in range(TURNS):
        writer = Writer(tokenizer, turn)
        template, inputs = writer.few_shot(size.scoring)
        prompts = [template.format(**one) for one in inputs]
        labels = [f" {writer.text(size.scoring.reply_tokens)}\n" for _ in range(size.labels)]
        seconds, scores = timed(partial(model.score, prompts, [labels] * len(prompts)))
        ours.append(seconds)
        runs = [timed(partial(label_scores, stock, tokenizer, one, labels)) for one in prompts]
        plain.append(sum(seconds for seconds, _ in runs))
        for own, (_, expected) in zip(scores, runs, strict=True):
            differences.append(np.abs(own.log_probabilities - expected))
    difference = float(np.max(differences))
    say(f"  ours: {min(ours):.2f} s, plain: {min(plain):.2f} s, {difference:.3f} nats apart")
    return {
        "seconds": min(ours),
        "difference": difference,
        "agrees": difference <= TOLERANCE,
        "peers": {"a plain pass for each label": {"seconds": min(plain)}},
    }


def tune(job, start, grid, deadline):
    """The fastest settings whose replies are right, with all that were tried."""
    tried, right = [], []
    for settings in grid(job.work.items if job.work.is_batch else 1):
        if right and time.monotonic() > deadline:
            run = {"settings": settings, "error": "not tried, for lack of time"}
        else:
            try:
                run = job.peer(start, settings)
            except Exception as error:  # Such as too little memory. Other settings may work.
                run = {"settings": settings, "error": repr(error)[:300]}
        say(f"  {settings}: {run.get('error') or describe(run)}")
        tried.append(run)
        right += [run] if run.get("agrees") else []
        if job.stock.device.type == "cuda":
            gc.collect()
            torch.cuda.empty_cache()
        elif right:  # There is nothing to tune for.
            break
    return min(right, key=lambda run: run["seconds"], default={}) | {"tried": tried}


def describe(run):
    verdict = "agrees" if run["agrees"] else "DISAGREES"
    return f"{run['seconds']:.2f} s, {verdict} ({run['shortfall']:.3f} nats)"


def measure(size, device, results, deadline):
    """Fills in `results`, yielding after each step. Ours is first, as a peer may crash CUDA."""
    say("Making the model")
    tokenizer, stock = make_tokenizer(size.shape["vocab_size"]), make_llama(size.shape, device)
    model = LocalModel(
        pipeline=transformers.pipeline(
            "text-generation", twin(stock), tokenizer=tokenizer, device=stock.device
        )
    )
    say(f"{size.scoring.title}: {size.scoring.items} prompts, {size.labels} labels")
    results[size.scoring.title] = score_labels(size, model, stock, tokenizer)
    yield
    jobs = [Job(work, stock, tokenizer) for work in size.generation]
    for job in jobs:
        work, length = job.work, round(np.mean(job.lengths))
        say(f"{work.title}: {work.items} prompts of {length} tokens, {work.reply_tokens} to write")
        run = job.ours(model)
        results[work.title] = work._asdict() | run | {"prompt_tokens": length, "peers": {}}
        say(f"  ours: {describe(run)}; drafts could guess {run['draftable']:.1%} of the tokens")
        yield
    for name, (start, grid) in PEERS.items():
        for job in jobs:
            say(f"{job.work.title}: {name}")
            own, best = results[job.work.title], tune(job, start, grid, deadline)
            own["peers"][name] = best
            yield


def summarize(results):
    """Prints the ratios, adds them to the results, and returns what failed."""
    failures, notes = [], []
    say(f"\n| Work | Beside | Ours, s | Theirs, s | Ratio | Target of {TARGET}x |")
    say("|---|---|---:|---:|---:|---|")
    for title, own in results.items():
        if not own["agrees"]:
            failures.append(f"{title}: ours disagrees with a plain forward pass")
        if own.get("draftable", 0) > MAX_DRAFTABLE:
            notes.append(f"Replies repeat themselves in {title}, which flatters our drafts.")
        for name, peer in own["peers"].items():
            if "seconds" not in peer:
                failures.append(f"{title}: {name} gave no right replies at any setting")
                continue
            ratio = peer["ratio"] = peer["seconds"] / own["seconds"]
            cells = [title, name, f"{own['seconds']:.2f}", f"{peer['seconds']:.2f}"]
            cells += [f"{ratio:.2f}x", "met" if ratio >= TARGET else "missed"]
            say("| " + " | ".join(cells) + " |")
            if name == "continuous batching" and "flash" not in peer["attention"]:
                notes.append("Continuous batching had no flash attention, and is faster with it.")
    say("", *dict.fromkeys(notes), sep="\n")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--json", type=Path, help="a file for the figures, written as they come")
    parser.add_argument("--no-tests", action="store_true", help="where pytest is not installed")
    options = parser.parse_args()
    began, has_gpu = time.monotonic(), torch.cuda.is_available()
    transformers.logging.set_verbosity_error()
    size, device = (LLAMA_7B, "cuda") if has_gpu else (TINY, "cpu")
    report = {
        "device": torch.cuda.get_device_name() if has_gpu else "cpu",
        "torch": torch.__version__,
        "transformers": transformers.__version__,
    }
    say(", ".join(f"{name}: {value}" for name, value in report.items()))
    report |= {"shape": size.shape, "target": TARGET, "tests": "not run", "results": {}}

    def save():
        if options.json:
            options.json.write_text(json.dumps(report, indent=2) + "\n")

    save()
    if has_gpu and not options.no_tests:
        report["tests"] = "passed" if run_tests() else "failed"
    for _ in measure(size, device, report["results"], began + TUNING_SECONDS):
        save()
    report["failures"] = failures = summarize(report["results"])
    if report["tests"] == "failed":
        failures.append("the tests marked `gpu`")
    save()
    if not has_gpu:
        say("There is no GPU, so this was a tiny model on the CPU, and its ratios mean nothing.")
    say(f"Tests marked `gpu`: {report['tests']}. It took {time.monotonic() - began:.0f} s.")
    sys.exit("\n".join(f"FAILED: {one}" for one in failures) or 0)


if __name__ == "__main__":
    main()
