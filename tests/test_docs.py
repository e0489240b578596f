"""Runs the manual's snippets, a page at a time, among the objects and files that it supposes.

A page's snippets that need a download run apart from its others. The manual and examples of release
0.1.0 run too, where they have code that today's lack. A scripted server stands in for OpenAI.
Commands that need a download, a GPU or a cluster only have their options checked.
"""

import ast
import csv
import re
import runpy
import shlex
import sys
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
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
from ensprompt_chains import (
    BM25ExampleSelector,
    ERRPromptTemplate,
    classification_chain,
    few_shot_chain,
    read_examples,
)
from evaluators.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASE = ROOT / "tests/fixtures/release-0.1.0"
DEMO = read_examples(files("evaluators.tasks") / "demo_tickets.csv")
TICKETS = DEMO[::10]
PAIRS = [{"source": f"Der Zug {n} kommt.", "target": f"Train {n} is coming."} for n in range(8)]
NOT_OFFLINE = re.compile(r"huggingface:|de-en|gsm8k|paper/|benchmarks/|--ray|--base-url")
HUB_MODEL = re.compile(r'[(=]\s*"huggingface:|EmbeddingExampleSelector[.(]')
PARSER = re.compile(r'PolynomialExampleSelector[.(]|selector="bm25\+polynomial"')
ATTENTION = re.compile(r"analyze_attention\(")
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
APP = "from langchain_core.runnables import RunnableLambda as R\nchain = R(lambda _: 'billing')"
SMALL = {
    "limit=20": "limit=2",
    "--limit 100": "--limit 2",
    'out="runs/own"': 'out="runs/own", limit=2',
    "budget 1000": "budget 120",
    "budget=1000": "budget=120",
    # Only a search needs this many rows.
    "tune tickets.csv": "tune more-tickets.csv",
    'tune("tickets.csv"': 'tune("more-tickets.csv"',
}


class Snippet(NamedTuple):
    language: str
    code: str
    #: The text block right after it, if there is one.
    output: str = ""

    @property
    def downloads(self):
        needs = (HUB_MODEL, PARSER, ATTENTION)
        return self.language == "python" and any(one.search(self.code) for one in needs)


def snippets_of(path):
    """The parts of a page or script that are run. Each command is one."""
    if path.suffix == ".py":
        return [Snippet("python", path.read_text())]
    found = []
    for language, block, output in BLOCK.findall(path.read_text()):
        if language in ("python", "json", "toml"):
            found.append(Snippet(language, block, output))
        else:
            found += [Snippet("sh", line) for line in commands(block)]
    return found


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    lines = (line.removeprefix("$ ") for line in lines)
    # A line with brackets is a synopsis.
    return [line for line in lines if line.startswith("ensprompt ") and "[" not in line]


def cases(paths, covered=frozenset()):
    """Each page's offline snippets, and then its others, unless all their code is `covered`."""
    for path in paths:
        for downloads in (False, True):
            group = [one for one in snippets_of(path) if one.downloads == downloads]
            if {one.code for one in group} - covered:
                name, marks = path.stem + "-download" * downloads, [pytest.mark.download]
                yield pytest.param(path, group, id=name, marks=marks * downloads)


def released_cases():
    today = [*PAGES, *ROOT.glob("examples/*.py")]
    released = sorted([*RELEASE.glob("manual/*.md"), *RELEASE.glob("examples/*.py")])
    return list(cases(released, {one.code for path in today for one in snippets_of(path)}))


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
def supposed(page, snippets, request, server, tmp_path, monkeypatch):
    """Makes the files that a page mentions, and returns the objects that its reader would have."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.respond = lambda prompt: "billing"
    aliases = {
        "comparing": {"subject": "ticket", "body": "ticket"},
        "files": {"text": "ticket", "label": "team"},
    }.get(page.stem, {})
    save("tickets.csv", [row | {k: row[v] for k, v in aliases.items()} for row in TICKETS])
    save("more-tickets.csv", DEMO[::2])
    for name in ("test.csv", "examples.csv"):
        save(name, TICKETS)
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
    code = "\n".join(one.code for one in snippets)
    if ATTENTION.search(code):
        model, prompt = request.getfixturevalue("smollm"), ERRPromptTemplate.from_prompt(prompt)
    if PARSER.search(code):
        request.getfixturevalue("need_parser")("de")
    for out in set(re.findall(r'load_\w+\("(runs/(?:tickets|demo))', code)):
        evaluators.compare("tickets.csv", model, out=out)
    embeddings = DeterministicFakeEmbedding(size=8)
    classifier = None
    if page.stem == "classify" and not snippets[0].downloads:
        classifier = classification_chain(model, "tickets.csv", embeddings=embeddings)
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
        "embeddings": embeddings,
        "classifier": classifier,
    }


def run(snippet, names, ensprompt):
    language, code, _ = snippet
    for large, small in SMALL.items():
        code = code.replace(large, small)
    if language == "python":
        exec(code, names)
    elif language == "json":
        Path("recipe.json").write_text(code)
        assert "Examples with" in ensprompt_chains.load_recipe("recipe.json").format(ticket="Hi")
    elif language == "toml":
        # Of the study's tasks and models, only the last ones need no download.
        Path("study.toml").write_text(re.sub(r'"(csqa|huggingface:[^"]*)", ', "", code))
        assert evaluators.load_study("study.toml").tasks
    else:
        line = code.replace("MODEL", "openai:m").replace("pool.tsv.gz", "pool.tsv")
        _, name, *arguments = shlex.split(line, comments=True)
        if NOT_OFFLINE.search(line):
            get_command(app).commands[name].make_context(name, arguments)
        else:
            done = ensprompt(name, *arguments)
            assert done.returncode == 0, f"{line}\n{done.stderr}"


def imported(code):
    nodes = ast.walk(ast.parse(code))
    return {one.asname or one.name for one in nodes if isinstance(one, ast.alias)}


@pytest.mark.parametrize(("page", "snippets"), list(cases(PAGES)))
def test_the_snippets_run(page, snippets, supposed, ensprompt, capsys):
    for snippet in snippets:
        capsys.readouterr()
        run(snippet, supposed, ensprompt)
        # A real model's reply can differ from one processor to the next.
        if snippet.output and not snippet.downloads:
            assert capsys.readouterr().out == snippet.output
        if snippet.language == "python":
            for name in imported(snippet.code):
                supposed.pop(name, None)  # The next snippet must import it itself.


@pytest.mark.parametrize(("page", "snippets"), released_cases())
def test_the_released_manual_and_examples_still_run(
    page, snippets, supposed, ensprompt, monkeypatch
):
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
    names = imports | supposed
    for snippet in snippets:
        run(snippet, names, ensprompt)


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
