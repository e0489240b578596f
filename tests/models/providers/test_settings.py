"""Token limits, temperature and identity, for each provider."""

import json
import os
import subprocess
import sys

import httpx2
import pytest
from langchain_anthropic import ChatAnthropic
from provider_servers import KEY, PROVIDERS
from scripted_server import completion

from ensprompt_chains import InputError, load_model
from ensprompt_chains.models.registry import backend_for

BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 10_000}}
OPUS = "us.anthropic.claude-opus-4-7"


def identity(model):
    return backend_for(model).identity()


def test_calls_are_greedy_and_limited(provider):
    model = provider.load()
    backend = backend_for(model)
    assert (backend.max_tokens, backend.samples) == (256, False)
    backend.with_max_tokens(600).invoke("Hi")
    assert provider.sent == (600, 0)
    model.invoke("Hi")
    assert provider.sent == (256, 0)


def test_given_settings_are_obeyed(provider):
    model = provider.load(max_tokens=7, temperature=0.5)
    model.invoke("Hi")
    assert provider.sent == (7, 0.5)
    assert (backend_for(model).max_tokens, backend_for(model).samples) == (7, True)


@pytest.mark.parametrize(
    ("provider", "name", "options", "sent"),
    [
        ("openai", "gpt-5.4-mini", {}, (256, 0)),
        ("openai", "gpt-5.4-mini-2026-03-17", {}, (256, 0)),
        ("openai", "gpt-5.4-mini", {"temperature": 0.5}, (256, 0.5)),
        ("openai", "gpt-5.4-mini", {"reasoning_effort": "low"}, (8192, None)),
        ("openai", "gpt-5.2-pro", {}, (8192, None)),
        ("openai", "gpt-5.4-pro", {}, (8192, None)),
        ("openai", "gpt-6-astra", {}, (8192, None)),
        ("openai", "gpt-5-chat-latest", {}, (256, 0)),
        ("openai", "Qwen/Qwen3-8B", {}, (8192, 0)),
        ("openai", "Qwen/Qwen3-4B-Instruct-2507", {}, (256, 0)),
        (
            "openai",
            "qwen3",
            {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}},
            (256, 0),
        ),
        ("openai", "m", {"max_completion_tokens": 9}, (9, 0)),
        ("azure_openai", "gpt-5.4-mini", {}, (256, 0)),
        ("azure_openai", "gpt-6-astra", {}, (8192, None)),
        ("azure_openai", "prod", {"azure_deployment": "gpt-5.5"}, (8192, None)),
        ("azure_openai", "o3", {"azure_deployment": "prod"}, (8192, None)),
        ("anthropic", "claude-opus-4-7", {}, (8192, None)),
        ("anthropic", "claude-fable-5", {}, (8192, None)),
        ("anthropic", "claude-mythos-5", {}, (8192, None)),
        ("anthropic", "claude-sonnet-4-20250514", {}, (256, 0)),
        ("anthropic", "claude-haiku-4-5", BUDGET, (11_024, None)),
        ("anthropic", "claude-opus-4-7", {"thinking": {"type": "disabled"}}, (256, None)),
        ("google_genai", "gemini-3.5-flash", {}, (8192, 0)),
        ("google_genai", "gemini-3.8-flash", {}, (8192, None)),
        ("google_genai", "gemini-3-flash-preview", {"thinking_budget": 0}, (256, 0)),
        ("google_genai", "gemini-4-carbon", {}, (8192, None)),
        ("google_genai", None, {"max_output_tokens": 9}, (9, 0)),
        ("bedrock_converse", OPUS, {}, (8192, None)),
        ("bedrock_converse", "us.deepseek.r1-v1:0", {}, (8192, 0)),
        ("bedrock_converse", "us.anthropic.claude-sonnet-4-6", {}, (256, 0)),
        ("bedrock_converse", OPUS, {"additional_model_request_fields": BUDGET}, (11_024, None)),
        ("bedrock", OPUS, {}, (8192, None)),
        ("ollama", "deepseek-r1:8b", {}, (8192, 0)),
        ("ollama", "qwen3", {"reasoning": False}, (256, 0)),
        ("ollama", "m", {"reasoning": True}, (8192, 0)),
        ("ollama", "m", {"num_predict": 9}, (9, 0)),
    ],
    indirect=["provider"],
)
def test_a_model_gets_the_settings_that_it_takes(provider, name, options, sent):
    model = provider.load(name, **options)
    model.invoke("Hi")
    assert provider.sent == sent
    assert backend_for(model).samples == (sent[1] != 0)
    if sent[0] > 256:
        assert backend_for(backend_for(model).with_max_tokens(600)).max_tokens == sent[0]


@pytest.mark.parametrize(
    ("name", "options", "limit"),
    [
        ("Mistral-Large-3", {}, "max_tokens"),
        ("gpt-5.5", {}, "max_completion_tokens"),
        ("prod", {"reasoning_effort": "low"}, "max_completion_tokens"),
    ],
)
def test_the_limits_name_at_azure(name, options, limit):
    bodies = []

    def handle(request):
        bodies.append(json.loads(request.content))
        return httpx2.Response(200, json=completion("ok").body)

    in_process = httpx2.Client(transport=httpx2.MockTransport(handle))
    url = "https://example.services.ai.azure.com/openai/v1"
    load_model(f"openai:{name}", base_url=url, http_client=in_process, **options).invoke("Hi")
    assert [key for key in bodies[0] if key.endswith("tokens")] == [limit]


def test_a_bad_option_is_named_without_the_key(provider):
    with pytest.raises(InputError, match="temperature") as raised:
        provider.load(temperature="high")
    assert KEY not in str(raised.getrepr(style="native"))


IDENTITIES = {
    "openai": {"provider": "openai", "model_name": "m", "max_tokens": 256},
    "azure_openai": {
        "provider": "openai",
        "model_name": "m",
        "max_tokens": 256,
        "api_version": "2024-10-21",
    },
    "anthropic": {"provider": "anthropic", "model": "claude-haiku-4-5", "max_tokens": 256},
    "google_genai": {"provider": "gemini", "model": "gemini-2.0-flash", "max_output_tokens": 256},
    "bedrock_converse": {
        "provider": "bedrock_converse",
        "model_id": PROVIDERS["bedrock_converse"].name,
        "max_tokens": 256,
    },
    "bedrock": {"provider": "bedrock", "model_id": PROVIDERS["bedrock"].name, "max_tokens": 256},
    "ollama": {"provider": "ollama", "model": "m", "num_predict": 256},
}
OWN_SETTINGS = {
    "openai": [{"extra_body": {"top_k": 2}}, {"seed": 1}, {"default_headers": {"X-Route": "b"}}],
    "azure_openai": [{"azure_deployment": "b"}, {"reasoning_effort": "low"}],
    "anthropic": [BUDGET | {"max_tokens": 256}, {"top_k": 2}, {"betas": ["b"]}],
    "google_genai": [
        {"thinking_budget": 0},
        {"safety_settings": {"HARM_CATEGORY_HARASSMENT": "OFF"}},
    ],
    "bedrock_converse": [{"guardrails": {"guardrailIdentifier": "g"}}, {"system": ["Be brief."]}],
    "bedrock": [{"model_kwargs": {"top_k": 2}}, {"beta_use_converse_api": True}],
    "ollama": [{"reasoning": False}, {"num_ctx": 512}, {"format": "json"}],
}


def test_an_identity_holds_these_and_no_more(provider):
    server = {
        "openai": {"openai_api_base": provider.url},
        "azure_openai": {"openai_api_base": f"{provider.root}/openai"},
    }.get(provider.prefix, {"server": provider.root})
    assert identity(provider.load()) == IDENTITIES[provider.prefix] | server | {"temperature": 0}


def test_an_identity_changes_with_all_that_can_change_a_reply(provider, serve):
    changes = [{}, {"max_tokens": 9}, {"temperature": 1}, {"name": f"{provider.name}2"}]
    models = [provider.load(**one) for one in changes + OWN_SETTINGS[provider.prefix]]
    models.append(serve(provider.prefix).load())
    assert len({json.dumps(identity(model), sort_keys=True) for model in models}) == len(models)


def test_an_identity_ignores_how_a_reply_is_fetched(provider):
    other = dict.fromkeys(provider.credentials, "an0ther-key") | {"max_retries": 3, "timeout": 5}
    assert identity(provider.load(**other, tags=["a"])) == identity(provider.load())


@pytest.mark.parametrize("provider", ["openai", "anthropic", "bedrock_converse"], indirect=True)
def test_an_identity_holds_no_secret_from_headers(provider):
    def with_key(key):
        return identity(provider.load(default_headers={"X-Gateway": "h3ader", "X-Api-Key": key}))

    assert with_key("one") == with_key("two")
    assert "h3ader" not in json.dumps(with_key("one"))


def test_an_identity_holds_no_login_and_no_default_of_a_newer_client(serve):
    class Newer(ChatAnthropic):
        __module__ = ChatAnthropic.__module__
        speed: str = "standard"

    url = serve("anthropic").root
    plain = identity(ChatAnthropic(model="m", base_url=url, api_key=KEY))
    assert identity(Newer(model="m", base_url=url.replace("//", "//me:pw@"), api_key=KEY)) == plain
    assert identity(Newer(model="m", base_url=url, api_key=KEY, speed="fast")) != plain


@pytest.mark.slow
def test_an_identity_is_the_same_in_another_process(serve):
    servers = [serve(prefix) for prefix in PROVIDERS]
    given = [(one.spec, one.options | OWN_SETTINGS[one.prefix][1]) for one in servers]
    script = f"""import json
from ensprompt_chains.models.registry import backend_for, load_model
print(json.dumps([backend_for(load_model(spec, **one)).identity() for spec, one in {given!r}]))"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert json.loads(printed) == [identity(load_model(spec, **one)) for spec, one in given]
