"""The cases of `interfaces.py`. Each prepares inputs of a size, and returns the call to time."""

import asyncio
import csv
import json
import random
import runpy
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

from langchain_core.language_models import LLM
from langchain_core.outputs import GenerationChunk
from langchain_core.prompts import PromptTemplate
from pydantic import BaseModel

import ensprompt_chains as ec
import evaluators

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from scripted_server import ScriptedServer

TICKETS = ec.read_examples(files("evaluators.tasks") / "demo_tickets.csv")
SMOLLM = "huggingface:HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "huggingface:sentence-transformers/all-MiniLM-L6-v2"


class Case(NamedTuple):
    sizes: tuple[int, ...]
    unit: str
    prepare: Callable


class Instant(LLM):
    reply: str = "billing"
    _llm_type = "instant"

    def _call(self, prompt, stop=None, run_manager=None, **kwargs):
        return self.reply

    def _stream(self, prompt, stop=None, run_manager=None, **kwargs):
        return (GenerationChunk(text=f" {word}") for word in self.reply.split())


class Routing(BaseModel):
    team: str
    urgent: bool = False


class Team(BaseModel):
    team: Literal["account", "billing", "returns", "shipping", "technical"]


def rows(size, seed=0, *, sets=False):
    """Tickets spliced from two of the demo's, with the first one's team or with both."""
    draw, made = random.Random(seed), []
    for number in range(size):
        first, second = draw.sample(TICKETS, 2)
        words = first["ticket"].split()[:6] + second["ticket"].split()[-6:]
        team = sorted({first["team"], second["team"]}) if sets else first["team"]
        made.append({"ticket": f"{' '.join(words)} #{seed}{number}", "team": team})
    return made


def inputs(size, seed=1):
    return [{"ticket": row["ticket"]} for row in rows(size, seed)]


def sheet(size, suffix="csv"):
    path, table = Path(f"tickets.{suffix}"), rows(size)
    lines = [list(table[0]), *(list(row.values()) for row in table)]
    if suffix == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(lines)
    else:
        import openpyxl

        book = openpyxl.Workbook()
        for line in lines:
            book.active.append(line)
        book.save(path)
    return path


def chat_log(size):
    turns = [zip(("user", "assistant"), row.values(), strict=True) for row in rows(size)]
    chats = ([{"role": role, "content": text} for role, text in one] for one in turns)
    Path("chats.jsonl").write_text("".join(json.dumps({"messages": one}) + "\n" for one in chats))
    return "chats.jsonl"


def template(chat=False):
    prompt = ec.ERRPromptTemplate(
        example_selector=ec.BM25ExampleSelector(rows(1000)),
        example_prompt=PromptTemplate.from_template("Ticket: {ticket}\nTeam: {team}"),
        suffix="Ticket: {ticket}\nTeam:",
    )
    return ec.EnsembleChatPromptTemplate.from_prompt(prompt) if chat else prompt


def served():
    return ScriptedServer(lambda prompt: "billing").__enter__().url


def hosted():
    return ec.load_model("openai:m", base_url=served())


def local():
    return ec.load_model(SMOLLM, max_tokens=16)


def instant_chain(reply="billing", **options):
    return ec.few_shot_chain(template(), Instant(reply=reply), **options)


def classifier(examples, model=None, **options):
    """The model is asked about every input, however sure the examples are."""
    return ec.classification_chain(model, examples, skip_sure=False, **options)


async def gathered(runnable, given):
    return await asyncio.gather(*map(runnable.ainvoke, given))


INTERFACES = {
    "invoke": lambda runnable, given: list(map(runnable.invoke, given)),
    "batch": lambda runnable, given: runnable.batch(given),
    "abatch": lambda runnable, given: runnable.abatch(given),
    "ainvoke": gathered,
}
CALLS = ["invoke", "batch", "ainvoke"]
#: The usual number of inputs, the interfaces that differ, and how to build it.
RUNNABLES = {
    "string prompt": (100, ["invoke", "batch"], template),
    "chat prompt": (100, ["ainvoke"], partial(template, chat=True)),
    "hosted chain": (30, CALLS, lambda: ec.few_shot_chain(template(), hosted())),
    "local chain": (4, CALLS, lambda: ec.few_shot_chain(template(), local())),
    "local chain with a schema": (
        4,
        CALLS,
        lambda: ec.few_shot_chain(template(), local(), schema=Team),
    ),
    "local classifier": (4, CALLS, lambda: classifier(rows(100), local(), embeddings=MINILM)),
    "chain with a schema": (
        100,
        CALLS,
        partial(instant_chain, '{"team": "billing"}', schema=Routing),
    ),
    "classifier by words": (30, INTERFACES, lambda: classifier(rows(500))),
    "classifier with a model": (30, CALLS, lambda: classifier(rows(500), Instant())),
    "label sets by words": (30, ["batch"], lambda: classifier(rows(500, sets=True))),
}


def through(interface, build, size):
    runnable, seeds = build(), count(1)
    return lambda: INTERFACES[interface](runnable, inputs(size, next(seeds)))


def many_labels(size):
    examples = [row | {"team": f"team {i % size}"} for i, row in enumerate(rows(2000))]
    return partial(classifier, examples)


def wide_schema(size):
    fields = {f"field_{i}": {"type": "string"} for i in range(size)}
    prompt, model = template(), Instant(reply=json.dumps(dict.fromkeys(fields, "text")))
    schema = {"type": "object", "properties": fields}
    return lambda: ec.few_shot_chain(prompt, model, schema=schema).invoke(inputs(1)[0])


def selecting(kind, size, **options):
    selector, seeds = kind(rows(size), **options), count(2)
    selector.select_batch(inputs(20))
    return lambda: selector.select_batch(inputs(20, next(seeds)))


def editing(build, size):
    edited, seeds = build(rows(size)), count(1)

    def call():
        [example] = rows(1, next(seeds))
        edited.upsert_example(example)
        assert edited.remove_example(example)

    return call


def long_input(size):
    text = " ".join(row["ticket"] for row in rows(size // 13 + 1))
    return partial(template().invoke, {"ticket": text})


def long_reply(size):
    chain = instant_chain("billing" + " and" * size)
    return lambda: list(chain.stream(inputs(1)[0]))


def agent(size):
    from langchain.agents import create_agent

    made = create_agent(
        hosted(), middleware=[ec.FewShotMiddleware(ec.BM25ExampleSelector(rows(1000)))]
    )
    history = [(role, row["ticket"]) for row in rows(size) for role in ("assistant", "user")]
    return partial(made.invoke, {"messages": history})


def saved_few_shot_chain(size):
    selection = {"selector": "bm25"}
    layout = {"example": "Ticket: {ticket}\nTeam: {team}", "suffix": "Ticket: {ticket}\nTeam:"}
    ec.Recipe(selection=selection, layout=layout, pool=str(sheet(size))).save("recipe.json")
    return partial(ec.load_chain, "recipe.json", Instant())


def saved_classifier(size):
    classifier(rows(size)).save("recipe.json")
    return partial(ec.load_chain, "recipe.json", None)


def guarding(size):
    chain, data = instant_chain(), rows(size, seed=1)
    evaluators.evaluate(chain, data).save("baseline.json")
    return lambda: evaluators.assert_not_worse(evaluators.evaluate(chain, data), "baseline.json")


def comparing_chains(size):
    chains = {"old": instant_chain(), "new": instant_chain("account")}
    return partial(evaluators.compare_chains, rows(size, seed=1), chains, embeddings="none")


def evaluating(run, size, **options):
    """Each call gets a new folder, as a second one would find its replies stored."""
    data, folders = rows(size), count()
    return lambda: run(data, Instant(), embeddings="none", out=f"run{next(folders)}", **options)


APP = """
from langchain_core.language_models import FakeListLLM
from langchain_core.prompts import PromptTemplate

chain = PromptTemplate.from_template("{ticket}") | FakeListLLM(responses=["billing"])
"""


def command(line, size):
    model, folders = f"--model openai:m --base-url {served()}", count()
    sheet(size)
    if line.startswith("check"):
        Path("app.py").write_text(APP)
        evaluators.evaluate(runpy.run_path("app.py")["chain"], "tickets.csv").save("baseline.json")

    def call():
        filled = line.format(model=model, out=f"out{next(folders)}")
        done = subprocess.run(
            [sys.executable, "-m", "evaluators.cli", *filled.split()], capture_output=True
        )
        assert done.returncode == 0, done.stderr

    return call


def scaled(tiny, usual, unit, prepare, *arguments, **options):
    return Case((tiny, usual, 10 * usual), unit, partial(prepare, *arguments, **options))


CASES = {
    **{
        f"{name}: {interface}": scaled(1, usual, "inputs", through, interface, cached)
        for name, (usual, interfaces, build) in RUNNABLES.items()
        for cached in [cache(build)]
        for interface in interfaces
    },
    "fitting by words": scaled(20, 500, "rows", lambda n: partial(classifier, rows(n))),
    "fitting with a model": scaled(
        20, 500, "rows", lambda n: partial(classifier, rows(n), Instant())
    ),
    "fitting label sets": scaled(
        20, 500, "rows", lambda n: partial(classifier, rows(n, sets=True))
    ),
    "fitting 2,000 rows": scaled(2, 50, "labels", many_labels),
    "a wide schema, building and one reply": scaled(1, 100, "fields", wide_schema),
    "one long input": scaled(10, 2000, "words", long_input),
    "one long reply, streamed": scaled(10, 2000, "words", long_reply),
    "extract_answer, repetitive": scaled(
        10, 2000, "words", lambda n: partial(ec.extract_answer, "(a) " * n, "choice")
    ),
    "agent with history": scaled(1, 20, "turns", agent),
    "BM25, building": scaled(10, 5000, "rows", lambda n: partial(ec.BM25ExampleSelector, rows(n))),
    "BM25, 20 queries": scaled(10, 5000, "rows", selecting, ec.BM25ExampleSelector),
    "polynomial, 20 queries": scaled(
        10, 5000, "rows", selecting, ec.PolynomialExampleSelector, language="en"
    ),
    "BM25, upsert and remove": scaled(10, 5000, "rows", editing, ec.BM25ExampleSelector),
    "classifier, upsert and remove": scaled(20, 500, "rows", editing, classifier),
    "reading CSV": scaled(10, 5000, "rows", lambda n: partial(ec.read_examples, sheet(n))),
    "reading a chat log": scaled(
        10, 5000, "rows", lambda n: partial(ec.read_examples, chat_log(n))
    ),
    "reading xlsx": scaled(10, 5000, "rows", lambda n: partial(ec.read_examples, sheet(n, "xlsx"))),
    "load_chain, few-shot": scaled(10, 5000, "rows", saved_few_shot_chain),
    "load_chain, classifier": scaled(20, 500, "rows", saved_classifier),
    "evaluate with assert_not_worse": scaled(20, 200, "rows", guarding),
    "compare_chains": scaled(20, 200, "rows", comparing_chains),
    "to_pandas": scaled(20, 200, "rows", lambda n: comparing_chains(n)().to_pandas),
    "compare": scaled(20, 200, "rows", evaluating, evaluators.compare),
    "tune": scaled(60, 300, "rows and calls", lambda n: evaluating(evaluators.tune, n, budget=n)),
    **{
        f"ensprompt {line.partition(' ')[0]}": scaled(tiny, usual, "rows", command, line)
        for tiny, usual, line in [
            (30, 5000, "prompt tickets.csv"),
            (30, 5000, "index tickets.csv {out}"),
            (30, 100, "compare tickets.csv {model} --embeddings none --out {out}"),
            (120, 300, "tune tickets.csv {model} --embeddings none --budget 300 --out {out}"),
            (30, 200, "check app.py:chain tickets.csv --against baseline.json"),
            (30, 500, "audit tickets.csv --embeddings none"),
        ]
    },
}
