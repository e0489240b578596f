"""Runs the manual's snippets, a page at a time, among the objects and files that it supposes.

The manual and examples of release 0.1.0 run too, where they differ from today's. A scripted server
stands in for OpenAI. Commands that need a download, a GPU or a cluster only have their options
checked.
"""

import csv
import re
import runpy
import shlex
import sys
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
from fake_models import ScriptedChat
from langchain.agents import create_agent
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore
from langsmith.schemas import Example
from typer.main import get_command

import ensprompt_chains
import evaluators
from ensprompt_chains import BM25ExampleSelector, ERRPromptTemplate, few_shot_chain, read_examples
from evaluators.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASE = ROOT / "tests/fixtures/release-0.1.0"
DEMO = read_examples(files("evaluators.tasks") / "demo_tickets.csv")
TICKETS = DEMO[::10]
PAIRS = [{"source": f"Der Zug {n} kommt.", "target": f"Train {n} is coming."} for n in range(8)]
NOT_OFFLINE = re.compile(r"huggingface:|de-en|gsm8k|paper/|benchmarks/|--ray|--base-url")
HUB_MODEL = re.compile(r'[(=]\s*"huggingface:|EmbeddingExampleSelector[.(]')
NEED_A_PARSER = ("syntax", "large-pools", "translate")
APP = "from langchain_core.runnables import RunnableLambda as R\nchain = R(lambda _: 'billing')"
SMALL = {
    "limit=20": "limit=2",
    "--limit 100": "--limit 2",
    'out="runs/own"': 'out="runs/own", limit=2',
}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def code(path):
    """The parts of a page or script that are run."""
    if path.suffix == ".py":
        return [path.read_text()]
    return [
        line
        for language, block in blocks(path)
        for line in ([block] if language in ("python", "json", "toml") else commands(block))
    ]


def changed_since_the_release():
    today = [code(path) for path in [*PAGES, *ROOT.glob("examples/*.py")]]
    released = [*RELEASE.glob("manual/*.md"), *RELEASE.glob("examples/*.py")]
    return [path for path in sorted(released) if code(path) not in today]


def case(path):
    downloads = path.stem in ("attention", *NEED_A_PARSER) or any(map(HUB_MODEL.search, code(path)))
    return pytest.param(path, id=path.stem, marks=[pytest.mark.download] * downloads)


def save(name, rows):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter="\t" if name.endswith("tsv") else ",")
        writer.writeheader()
        writer.writerows(rows)


def few_shot(examples):
    asked, answer = examples[0]
    return FewShotPromptTemplate(
        examples=examples,
        example_prompt=PromptTemplate.from_template(f"Q: {{{asked}}}\nA: {{{answer}}}"),
        suffix=f"Q: {{{asked}}}\nA:",
    )


@pytest.fixture
def supposed(page, request, server, tmp_path, monkeypatch):
    """Makes the files that a page mentions, and returns the objects that its reader would have."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.respond = lambda prompt: "billing"
    aliases = {
        "comparing": {"subject": "ticket", "body": "ticket"},
        "files": {"text": "ticket", "label": "team"},
    }.get(page.stem, {})
    tickets = DEMO[::2] if re.search(r"tune[ (]\W?tickets", page.read_text()) else TICKETS
    save("tickets.csv", [row | {k: row[v] for k, v in aliases.items()} for row in tickets])
    save("test.csv", TICKETS)
    Path("app.py").write_text(APP)
    monkeypatch.setattr("sys.path", [str(tmp_path), *sys.path])
    for name in ("pairs.tsv", "test.tsv", "pool.tsv"):
        save(name, PAIRS)
    for name, side in [("ja", "source"), ("en", "target")]:
        for stem in ("test", "pool"):
            Path(f"{stem}.{name}").write_text("".join(pair[side] + "\n" for pair in PAIRS))

    examples = [{"question": row["ticket"], "answer": row["team"]} for row in TICKETS[:4]]
    prompt = few_shot(examples if page.stem == "chains" else TICKETS[:4])
    model = ScriptedChat(respond=lambda messages: "billing")
    if page.stem == "attention":
        model, prompt = request.getfixturevalue("smollm"), ERRPromptTemplate.from_prompt(prompt)
    if page.stem in ("recipes", "report"):
        for out in ("runs/tickets", "runs/demo"):
            evaluators.compare("tickets.csv", model, out=out)
    if page.stem in NEED_A_PARSER:
        request.getfixturevalue("need_parser")("de")
    model = model.model_copy(update={"custom_get_token_ids": lambda text: text.split()})
    selector = BM25ExampleSelector(examples)
    dataset = [
        Example(id=uuid4(), inputs={"question": row["ticket"]}, outputs={"answer": row["team"]})
        for row in TICKETS
    ]
    monkeypatch.setattr(
        "langsmith.Client", lambda: SimpleNamespace(list_examples=lambda **_: dataset)
    )
    return {
        **dict.fromkeys(["prompt", "your_few_shot_prompt", "chat_prompt"], prompt),
        **dict.fromkeys(["selector", "any_selector"], selector),
        **dict.fromkeys(["baseline_scores", "candidate_scores"], (0, 1, 1)),
        "model": model,
        "chain": few_shot_chain(prompt, model),
        "examples": examples,
        "pairs": PAIRS,
        "inputs": {"ticket": "Hello"},
        "texts": ["Hello"],
        "tools": [],
        "embeddings": DeterministicFakeEmbedding(size=8),
    }


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    lines = (line.removeprefix("$ ") for line in lines)
    # A line with brackets is a synopsis.
    return [line for line in lines if line.startswith("ensprompt ") and "[" not in line]


def run_page(page, names, ensprompt):
    for language, block in blocks(page):
        for large, small in SMALL.items():
            block = block.replace(large, small)
        if language == "python":
            exec(block, names)
        elif language == "json":
            Path("recipe.json").write_text(block)
            assert "Examples with" in ensprompt_chains.load_recipe("recipe.json").format(
                ticket="Hi"
            )
        elif language == "toml":
            # Of the study's tasks and models, only the last ones need no download.
            Path("study.toml").write_text(re.sub(r'"(csqa|huggingface:[^"]*)", ', "", block))
            assert evaluators.load_study("study.toml").tasks
        for line in commands(block):
            line = line.replace("MODEL", "openai:m").replace("pool.tsv.gz", "pool.tsv")
            _, name, *arguments = shlex.split(line, comments=True)
            if NOT_OFFLINE.search(line):
                get_command(app).commands[name].make_context(name, arguments)
            else:
                done = ensprompt(name, *arguments)
                assert done.returncode == 0, f"{line}\n{done.stderr}"


@pytest.mark.parametrize("page", [case(page) for page in PAGES if code(page)])
def test_the_snippets_run(page, supposed, ensprompt):
    run_page(page, supposed, ensprompt)


@pytest.mark.parametrize("page", [case(path) for path in changed_since_the_release()])
def test_the_released_manual_and_examples_still_run(page, supposed, ensprompt, monkeypatch):
    if page.suffix == ".py":
        monkeypatch.setattr("sys.argv", [str(page)])
        monkeypatch.setattr(evaluators, "Comet", evaluators.ChrF)  # Spares a large checkpoint.
        runpy.run_path(str(page), run_name="__main__")
        return
    # That manual left these imports to its reader.
    imports = {
        name: getattr(package, name)
        for package in (ensprompt_chains, evaluators)
        for name in package.__all__
    }
    imports |= {one.__name__: one for one in (create_agent, PromptTemplate, InMemoryVectorStore)}
    run_page(page, imports | supposed, ensprompt)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
            ]
