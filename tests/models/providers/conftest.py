from contextlib import ExitStack

import pytest
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from provider_servers import PROVIDERS, ProviderServer


@pytest.fixture
def serve(monkeypatch):
    """Starts a provider's server, by its prefix."""
    ProviderServer.isolate(monkeypatch)
    with ExitStack() as stack:
        yield lambda prefix: stack.enter_context(PROVIDERS[prefix]())


@pytest.fixture(params=PROVIDERS)
def provider(request, serve):
    return serve(request.param)


@pytest.fixture
def prompt():
    return FewShotPromptTemplate(
        examples=[{"q": "1+1", "a": "2"}],
        example_prompt=PromptTemplate.from_template("Q: {q}\nA: {a}"),
        suffix="Q: {q}\nA:",
    )
