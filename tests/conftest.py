import os
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from hypothesis import settings
from scripted_server import ScriptedServer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# A test that uses one of these fixtures, even through another, gets the marker.
MARKED_BY_FIXTURES = {
    "download": {"smollm", "need_parser", "browser", "cluster", "_own_environment"},
    "published": {"shared_data"},
}


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the markers.
def pytest_collection_modifyitems(config, items):
    for item in items:
        # A parameter may name a fixture, for `getfixturevalue`.
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        used = {*item.fixturenames, *(one for one in parameters if isinstance(one, str))}
        for marker, fixtures in MARKED_BY_FIXTURES.items():
            if fixtures & used:
                item.add_marker(marker)

    def can_run(item):
        if item.get_closest_marker("on_request") and "on_request" not in config.option.markexpr:
            return False
        return SHARED_DATA.is_dir() or not item.get_closest_marker("published")

    config.hook.pytest_deselected(items=[item for item in items if not can_run(item)])
    items[:] = filter(can_run, items)


def pytest_terminal_summary(terminalreporter):
    if not SHARED_DATA.is_dir():
        terminalreporter.line(
            "Tests marked `published` are deselected: there is no ../shared/data."
        )


@pytest.fixture(autouse=True)
def _no_default_embeddings(request, monkeypatch):
    """A comparison of labels would download a model for its reference row."""
    if not request.node.get_closest_marker("download"):
        monkeypatch.setattr("evaluators.tasks.embeddings.has_embeddings", lambda: False)


@pytest.fixture(scope="session")
def shared_data():
    """The authors' files and outputs, which the repository does not hold."""
    return SHARED_DATA


@pytest.fixture(scope="session")
def smollm():
    """SmolLM2-135M-Instruct, loaded once for the whole run, in float32 on any processor."""
    from ensprompt_chains import load_model

    name = "huggingface:HuggingFaceTB/SmolLM2-135M-Instruct"
    return load_model(name, max_tokens=24, dtype="float32")


@pytest.fixture
def server(monkeypatch):
    """A scripted OpenAI server. The developer's own key and address stay out of it."""
    for name in ("OPENAI_API_KEY", "OPENAI_API_BASE", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with ScriptedServer() as running:
        yield running


@pytest.fixture
def ensprompt(monkeypatch, capsys):
    """Runs the command in this process. An exception other than an exit fails the test."""
    from evaluators.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ensprompt", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        code = exit.value.code
        if isinstance(code, str):
            code, err = 1, err + code
        return subprocess.CompletedProcess(arguments, code or 0, out, err)

    return run


@pytest.fixture(scope="session")
def need_parser():
    """Skips the test unless a language has a spaCy model. CI must have German and English."""

    def need(language):
        if any(
            name.startswith(f"{language}_") for name in entry_points(group="spacy_models").names
        ):
            return
        required = os.environ.get("CI") == "true" and language in ("de", "en")
        (pytest.fail if required else pytest.skip)(f"needs a {language} parser: .ci/spacy-models")

    return need


@pytest.fixture(scope="session")
def parser_of():
    """Makes a pipeline that gives each text the tree listed for it, and records what it parses."""
    spacy = pytest.importorskip("spacy")

    def make(trees):
        nlp = spacy.blank("xx")
        nlp.parsed = []

        def parse(text):
            nlp.parsed.append(text)
            return spacy.tokens.Doc(nlp.vocab, **trees[text])

        nlp.tokenizer = parse
        return nlp

    return make
