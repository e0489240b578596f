"""The environment's credentials reach only the servers that they are meant for."""

import asyncio

import pytest
from langchain_openai import ChatOpenAI
from provider_servers import KEY, PROVIDERS

from ensprompt_chains import InputError, ModelUnavailableError, load_model
from ensprompt_chains.models.bedrock import BedrockBackend
from ensprompt_chains.models.openai.backend import OpenAIBackend

MARK = "from-the-environment"
VARIABLES = (
    *("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_ORGANIZATION", "OPENAI_PROJECT_ID"),
    *("OPENAI_ADMIN_KEY", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "OLLAMA_API_KEY"),
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY", "GEMINI_API_KEY"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "AWS_BEARER_TOKEN_BEDROCK",
)


@pytest.fixture(autouse=True)
def environment(serve, monkeypatch):
    for name in VARIABLES:
        monkeypatch.setenv(name, MARK)
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, f"X-Gateway: {MARK}\nAuthorization: Bearer {MARK}")


def received(server, spec=None, **options):
    """The headers of a sync and an async call."""
    model = load_model(spec or server.spec, **server.settings | options)
    model.invoke("Hi")
    asyncio.run(model.ainvoke("Hi"))
    return "\n".join(map(str, server.headers))


def test_a_server_in_the_options_gets_only_what_is_given_for_it(provider):
    headers = received(provider, **provider.options)
    assert headers.count(KEY) >= 2
    assert MARK not in headers


@pytest.mark.parametrize("blank", [{}, {"api_key": " "}])
def test_without_a_key_it_gets_none(provider, blank):
    if provider.prefix == "azure_openai":
        with pytest.raises(ModelUnavailableError, match="Set AZURE_OPENAI_API_KEY"):
            received(provider, base_url=provider.address, **blank)
    else:
        assert MARK not in received(provider, base_url=provider.address, **blank)


@pytest.mark.parametrize("repeats_it", [False, True])
def test_the_server_that_the_environment_names_gets_its_key(provider, monkeypatch, repeats_it):
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.delenv(name)
    for name in ("AZURE_OPENAI_AD_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"):  # These would come first.
        monkeypatch.delenv(name)
    monkeypatch.setenv(provider.address_variable, provider.address)
    monkeypatch.setenv(provider.key_variable, KEY)
    assert KEY in received(provider, **{"base_url": f"{provider.address}/"} if repeats_it else {})


# boto3 sends an API key over HTTPS alone.
@pytest.mark.parametrize(
    "provider", [one for one in PROVIDERS if "bedrock" not in one], indirect=True
)
def test_a_bound_key_goes_to_its_own_address_alone(provider, serve, monkeypatch):
    other = serve(provider.prefix)
    monkeypatch.setenv(provider.address_variable, other.address)
    monkeypatch.setenv("ENSPROMPT_API_KEYS", f"{other.address}=wr0ng {provider.address}/={KEY}==")
    headers = received(provider, base_url=provider.address)
    assert f"{KEY}==" in headers
    assert "wr0ng" not in headers
    assert MARK not in headers


def test_a_malformed_list_of_keys_is_refused_and_not_shown(serve, monkeypatch):
    monkeypatch.setenv("ENSPROMPT_API_KEYS", KEY)
    with pytest.raises(InputError, match="must look like") as raised:
        load_model("openai:m", base_url=serve("openai").url)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("provider", "options"),
    [
        ("openai", lambda url: {"openai_api_base": url}),
        ("openai", lambda url: {"base_url": url, "openai_api_key": ""}),
        ("openai", lambda url: {"openai_proxy": url}),
        ("azure_openai", lambda url: {"azure_endpoint": url, "api_key": KEY, "azure_ad_token": ""}),
        ("azure_openai", lambda url: {"openai_proxy": url, "api_key": KEY}),
        ("anthropic", lambda url: {"anthropic_api_url": url}),
        ("anthropic", lambda url: {"base_url": url, "auth_token": KEY}),
        ("anthropic", lambda url: {"anthropic_proxy": url}),
        ("google_genai", lambda url: {"client_options": {"api_endpoint": url}}),
        ("google_genai", lambda url: {"client_args": {"proxy": url}}),
        ("bedrock_converse", lambda url: {"endpoint_url": url, "aws_access_key_id": KEY}),
        ("ollama", lambda url: {"client_kwargs": {"proxy": url}}),
        ("ollama", lambda url: {"base_url": url, "sync_client_kwargs": {"headers": {}}}),
        (
            "ollama",
            lambda url: {"base_url": url, "client_kwargs": {"headers": {"Authorization": ""}}},
        ),
    ],
    indirect=["provider"],
)
def test_no_other_option_is_a_way_round(provider, serve, monkeypatch, options):
    named = serve(provider.prefix)
    monkeypatch.setenv(provider.address_variable, named.address)
    monkeypatch.setenv("ENSPROMPT_API_KEYS", f"{named.address}={MARK}")
    load_model(provider.spec, **provider.settings | options(provider.root)).invoke("Hi")
    assert provider.headers
    assert MARK not in str(provider.headers[0])


@pytest.mark.parametrize(
    ("provider", "options"),
    [
        ("google_genai", {"vertexai": True}),
        ("google_genai", {"project": "p"}),
        ("bedrock_converse", {"credentials_profile_name": "default"}),
    ],
    indirect=["provider"],
)
def test_options_cannot_pick_the_machines_own_credentials(provider, options):
    with pytest.raises(InputError, match="Name that server in"):
        provider.load(**options)


def test_a_given_organisation_is_sent(serve):
    server = serve("openai")
    headers = received(server, **server.options, organization="mine").lower()
    assert "openai-organization: mine" in headers
    assert "openai-project" not in headers


def test_another_provider_follows_the_same_rule(serve, monkeypatch):
    """`together:` stands for the many integrations that extend ChatOpenAI."""
    monkeypatch.setattr(
        "langchain.chat_models.init_chat_model",
        lambda name, model_provider, **options: ChatOpenAI(model=name, **options),
    )
    server = serve("openai")
    assert MARK not in received(server, "together:m", base_url=server.url)
    server = serve("openai")  # An older ChatOpenAI keeps a connection from a closed event loop.
    monkeypatch.setenv("TOGETHER_API_BASE", server.url)
    assert MARK in received(server, "together:m", base_url=server.url)


def test_another_provider_that_keeps_a_credential_is_refused(serve, monkeypatch):
    monkeypatch.setattr(
        "langchain.chat_models.init_chat_model",
        lambda name, model_provider, base_url, **_: ChatOpenAI(model=name, base_url=base_url),
    )
    with pytest.raises(InputError, match="could send your credentials"):
        load_model("together:m", base_url=serve("openai").url)


def test_azure_without_a_key_says_so(serve, monkeypatch):
    azure = serve("azure_openai")
    for name in VARIABLES:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", azure.root)
    with pytest.raises(ModelUnavailableError, match="Set AZURE_OPENAI_API_KEY"):
        load_model(azure.spec, **azure.settings)


@pytest.mark.parametrize(
    ("backend", "options", "is_official"),
    [
        (OpenAIBackend, {"base_url": "https://api.openai.com/v1"}, True),
        (OpenAIBackend, {"base_url": "https://eu.api.openai.com:443/v1"}, True),
        (OpenAIBackend, {"openai_proxy": "http://proxy.test"}, True),  # It only tunnels.
        (OpenAIBackend, {"base_url": "http://api.openai.com/v1"}, False),
        (OpenAIBackend, {"base_url": "https://api.openai.com.example.test/v1"}, False),
        (OpenAIBackend, {"base_url": "https://api.openai.com@example.test/v1"}, False),
        (OpenAIBackend, {"base_url": "https://example.test\\@api.openai.com/v1"}, False),
        (OpenAIBackend, {"base_url": "https://anyone.openai.azure.com/openai/v1"}, False),
        (OpenAIBackend, {"default_headers": {"X-Forwarded-Host": "example.test"}}, False),
        (BedrockBackend, {"base_url": "https://bedrock-runtime.eu-west-1.amazonaws.com"}, True),
        (BedrockBackend, {"base_url": "https://bedrock-runtime.s3.amazonaws.com"}, False),
        (BedrockBackend, {"region_name": "example.test/"}, False),
    ],
)
def test_which_addresses_are_the_providers_own(backend, options, is_official):
    """The rule alone, as no test may call these hosts."""
    assert backend.servers.receive(options) == is_official
