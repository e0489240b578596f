"""The cases of `interfaces.py`. Each prepares inputs of a size, and returns the call to time."""

import asyncio
import csv
import json
import random
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import NamedTuple

from langchain_core.language_models import LLM
from langchain_core.outputs import GenerationChunk
from langchain_core.prompts import PromptTemplate

import ensprompt_chains as ec
import evaluators

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from scripted_server import ScriptedServer

TICKETS = ec.read_examples(files("evaluators.tasks") / "demo_tickets.csv")
SMOLLM = "huggingface:HuggingFaceTB/SmolLM2-135M-Instruct"


class Case(NamedTuple):
    sizes: tuple[int, ...]
    unit: str
    prepare: Callable


class Instant(LLM):
    words: int = 1
    _llm_type = "instant"

    def _call(self, prompt, stop=None, run_manager=None, **kwargs):
        return "billing" + " and" * (self.words - 1)

    def _stream(self, prompt, stop=None, run_manager=None, **kwargs):
        return (GenerationChunk(text=f" {word}") for word in self._call(prompt).split())


def rows(size, seed=0):
    """Tickets spliced from two of the demo's."""
    draw, made = random.Random(seed), []
    for number in range(size):
        first, second = draw.sample(TICKETS, 2)
        words = first["ticket"].split()[:6] + second["ticket"].split()[-6:]
        made.append({"ticket": f"{' '.join(words)} #{seed}{number}", "team": first["team"]})
    return made


def inputs(size):
    return [{"ticket": row["ticket"]} for row in rows(size, seed=1)]


def sheet(size, suffix="csv"):
    path, table = Path(f"tickets.{suffix}"), rows(size)
    if suffix == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([table[0], *(row.values() for row in table)])
    elif suffix == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in table))
    elif suffix == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), path)
    else:
        import openpyxl

        book = openpyxl.Workbook(write_only=True)
        page = book.create_sheet()
        for row in [table[0], *(row.values() for row in table)]:
            page.append(list(row))
        book.save(path)
    return path


def template(chat=False):
    prompt = ec.ERRPromptTemplate(
        example_selector=ec.BM25ExampleSelector(rows(1000)),
        example_prompt=PromptTemplate.from_template("Ticket: {ticket}\nTeam: {team}"),
        suffix="Ticket: {ticket}\nTeam:",
    )
    return ec.EnsembleChatPromptTemplate.from_prompt(prompt) if chat else prompt


def served():
    return ScriptedServer(lambda prompt: "billing").__enter__().url


async def gathered(runnable, given):
    return await asyncio.gather(*map(runnable.ainvoke, given))


INTERFACES = {
    "invoke": lambda runnable, given: list(map(runnable.invoke, given)),
    "stream": lambda runnable, given: [list(runnable.stream(one)) for one in given],
    "batch": lambda runnable, given: runnable.batch(given),
    "abatch": lambda runnable, given: runnable.abatch(given),
    "ainvoke, gathered": gathered,
}
RUNNABLES = {
    "string prompt": (100, template),
    "chat prompt": (100, partial(template, chat=True)),
    "hosted chain": (30, lambda: ec.few_shot_chain(template(), hosted())),
    "local chain": (4, lambda: ec.few_shot_chain(template(), local())),
}


def hosted():
    return ec.load_model("openai:m", base_url=served())


def local():
    model = ec.load_model(SMOLLM, max_tokens=8)
    model.invoke("Warm up")
    return model


def through(interface, build, size):
    runnable, seeds = build(), count(1)

    def call():
        given = [{"ticket": row["ticket"]} for row in rows(size, next(seeds))]
        return INTERFACES[interface](runnable, given)

    return call


def selecting(kind, size, **options):
    selector, seeds = kind(rows(size), **options), count(2)
    selector.select_batch(inputs(20))
    return lambda: selector.select_batch(rows(20, next(seeds)))


def long_input(size):
    text = " ".join(row["ticket"] for row in rows(size // 13 + 1))
    return partial(template().invoke, {"ticket": text})


def long_reply(size):
    chain = ec.few_shot_chain(template(), Instant(words=size))
    return lambda: list(chain.stream(inputs(1)[0]))


def agent(size):
    from langchain.agents import create_agent

    made = create_agent(
        hosted(), middleware=[ec.FewShotMiddleware(ec.BM25ExampleSelector(rows(1000)))]
    )
    history = [(role, row["ticket"]) for row in rows(size) for role in ("assistant", "user")]
    return partial(made.invoke, {"messages": history})


def recipe(size):
    found = evaluators.compare(rows(2), Instant(), examples=rows(size), out="run")
    return partial(ec.load_recipe, Path("run", found.results[-1].recipe))


def evaluating(run, size, **options):
    """Each call gets a new folder, as a second one would find its replies stored."""
    data, folders = rows(size), count()
    run(rows(60), Instant(), out="warm", **options and {"budget": 60})
    return lambda: run(data, Instant(), out=f"run{next(folders)}", **options)


def command(line, size):
    model, folders = f"--model openai:m --base-url {served()}", count()
    Path("study.toml").write_text('tasks = ["tickets.csv"]\nmodels = ["openai:m"]')
    sheet(size)
    if line.startswith("report"):
        evaluators.compare("tickets.csv", Instant(), out="run")

    def call():
        filled = line.format(model=model, out=f"out{next(folders)}", budget=size + 20)
        done = subprocess.run(
            [sys.executable, "-m", "evaluators.cli", *filled.split()], capture_output=True
        )
        assert done.returncode == 2 * ("--wrong" in line), done.stderr

    return call


def scaled(tiny, usual, unit, prepare):
    return Case((tiny, usual, 10 * usual), unit, prepare)


CASES = {
    **{
        f"{name}: {interface}": scaled(1, usual, "inputs", partial(through, interface, build))
        for name, (usual, build) in RUNNABLES.items()
        for interface in INTERFACES
        if (name, interface) != ("hosted chain", "stream")  # The scripted server cannot stream.
    },
    "one long input": scaled(10, 2000, "words", long_input),
    "one long reply, streamed": scaled(10, 2000, "words", long_reply),
    "agent with history": scaled(1, 20, "turns", agent),
    "BM25, building": scaled(10, 5000, "rows", lambda n: partial(ec.BM25ExampleSelector, rows(n))),
    **{
        f"{name}, 20 queries": scaled(10, usual, "rows", partial(selecting, *kind, **options))
        for name, usual, kind, options in [
            ("random", 5000, [ec.RandomExampleSelector], {}),
            ("BM25", 5000, [ec.BM25ExampleSelector], {}),
            ("polynomial", 5000, [ec.PolynomialExampleSelector], {"language": "en"}),
            ("coverage", 5000, [ec.CoverageExampleSelector], {"language": "en"}),
            ("embedding", 200, [ec.EmbeddingExampleSelector], {}),
        ]
    },
    "extract_answer, repetitive": scaled(
        10, 2000, "words", lambda n: partial(ec.extract_answer, "(a) " * n, "choice")
    ),
    **{
        f"reading {kind}": scaled(
            10, 5000, "rows", lambda n, kind=kind: partial(ec.read_examples, sheet(n, kind))
        )
        for kind in ("csv", "jsonl", "parquet", "xlsx")
    },
    "load_recipe": scaled(10, 5000, "rows", recipe),
    "evaluate": scaled(
        20,
        500,
        "rows",
        lambda n: partial(evaluators.evaluate, ec.few_shot_chain(template(), Instant()), rows(n)),
    ),
    "compare": scaled(20, 500, "rows", partial(evaluating, evaluators.compare)),
    "compare by chrF": scaled(
        20, 500, "rows", partial(evaluating, partial(evaluators.compare, metric="chrf"))
    ),
    "tune": scaled(60, 1000, "rows and calls", lambda n: evaluating(evaluators.tune, n, budget=n)),
    "ensprompt --help": Case((30,), "", partial(command, "--help")),
    "ensprompt compare --wrong": Case((30,), "", partial(command, "compare --wrong")),
    **{
        f"ensprompt {line.partition(' ')[0]}{' --dry-run' * ('dry' in line)}": scaled(
            50 if "tune" in line else 30, usual, "rows", partial(command, line)
        )
        for usual, line in [
            (5000, "prompt tickets.csv"),
            (5000, "index tickets.csv {out}"),
            (200, "compare tickets.csv {model}"),
            (200, "run study.toml {model} --dry-run"),
            (200, "run study.toml {model} --out {out}"),
            (200, "tune tickets.csv {model} --budget {budget} --out {out}"),
            (200, "report run"),
        ]
    },
}
