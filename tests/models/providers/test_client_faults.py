"""Whose fault a failed call is, through each provider's real client."""

import asyncio
import json
import time

import pytest
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from provider_servers import KEY, PROVIDERS, events
from scripted_server import Raw, error

from ensprompt_chains import ModelError, ModelUnavailableError
from ensprompt_chains.errors import ServiceError
from ensprompt_chains.models.faults import fault_of, raise_if_fatal

HTML = {"content-type": "text/html"}


def outcome(model, call=lambda model: model.invoke("Hi")):
    """`fatal`, or the fault. A wrapper around the error changes nothing."""
    with pytest.raises(Exception) as raised:  # noqa: PT011
        call(model)
    wrapped = RuntimeError("A step failed.")
    wrapped.__cause__ = raised.value
    [result] = {judge(raised.value, model), judge(wrapped, model)}
    return result


def judge(failure, model):
    try:
        raise_if_fatal(failure, model)
    except ModelUnavailableError as fatal:
        return f"leaked {fatal}" if KEY in str(fatal) else "fatal"
    return fault_of(failure)


def outcomes(model):
    calls = [
        lambda model: model.invoke("Hi"),
        lambda model: asyncio.run(model.ainvoke("Hi")),
        lambda model: list(model.stream("Hi")),
    ]
    return {outcome(model, call) for call in calls}


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        *[(name, "fatal") for name in ("key", "model", "quota")],
        *[(name, "service") for name in ("busy", "broken")],
        ("too long", "rejected"),
    ],
)
def test_the_providers_own_errors(provider, fault, expected):
    provider.respond = lambda prompt: provider.fault(fault)
    assert outcomes(provider.load()) == {expected}


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (Raw(403, b"<html><h1>Access denied</h1>You have no permission</html>", HTML), "rejected"),
        (Raw(403, b"Forbidden", HTML), "rejected"),
        (Raw(403, {"detail": "Blocked by policy 7"}), "rejected"),
        (Raw(413, b"", HTML), "rejected"),
        (Raw(422, {"detail": [{"input": "Your credit balance is too low"}]}), "rejected"),
        (Raw(408, b"", HTML), "service"),
        (Raw(409, {}), "service"),
        (Raw(502, b"<html>Bad gateway</html>", HTML), "service"),
        (Raw(200, b'{"id": "1", "mess'), "service"),
        (Raw(200, b'{"id": "1", "mess', {"content-length": 500}), "service"),
        (Raw(200, b"<html>Gateway</html>", HTML), "service"),
    ],
    ids=lambda one: str(getattr(one, "status", "")),
)
def test_a_gateways_errors(provider, response, expected):
    provider.respond = lambda prompt: response
    assert outcome(provider.load()) == expected


@pytest.mark.slow
def test_a_timeout_is_the_services_fault(provider):
    provider.respond = lambda prompt: time.sleep(2) or "late"
    options = {
        "ollama": {"client_kwargs": {"timeout": 0.2}},
        **{name: {"timeout": 1} for name in ("bedrock", "bedrock_converse")},
    }.get(provider.prefix, {"timeout": 0.2})
    assert outcome(provider.load(**options)) == "service"


@pytest.mark.parametrize("prefix", PROVIDERS)
def test_an_unreachable_server_is_fatal(serve, prefix):
    with PROVIDERS[prefix]() as stopped:
        pass
    assert outcomes(stopped.load()) == {"fatal"}


def test_a_fault_in_the_middle_of_a_stream(provider):
    broken = {
        "anthropic": lambda: events(provider.fault("broken").body, named=True),
        "google_genai": lambda: events(provider.fault("broken").body),
        "ollama": lambda: Raw(200, b'{"error": "the runner crashed"}\n'),
        "openai": lambda: events(error(500, "server_error").body),
        "azure_openai": lambda: events(error(500).body),
    }.get(provider.prefix, lambda: Raw(200, provider.frame("throttlingException", {}, "exception")))
    provider.respond = lambda prompt: broken()
    assert outcome(provider.load(), lambda model: list(model.stream("Hi"))) == "service"


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (
            error(429, "rate_limit_exceeded", "Request too large for m on tokens per min"),
            "rejected",
        ),
        (error(500, message="the request exceeds the available context size"), "rejected"),
        (error(400, "content_filter"), "rejected"),
        (error(400, message="Cannot read 'API key not valid'"), "rejected"),
        (error(403, message="Your input was flagged. Check your API key's policy."), "rejected"),
        (error(401, message=f"Incorrect API key provided: {KEY}"), "fatal"),
        (error(404, message=f"No model for {KEY}"), "fatal"),
        (Raw(200, {"error": {"code": 403, "message": "Flagged by moderation"}}), "rejected"),
        (Raw(200, {"error": {"code": 502, "message": "Provider returned error"}}), "service"),
        (Raw(200, {"choices": None}), "service"),
    ],
)
def test_our_openai_model_and_the_stock_one_agree(serve, response, expected):
    server = serve("openai")
    server.respond = lambda prompt: response
    assert outcome(ChatOpenAI(model="m", **server.options)) == outcome(server.load()) == expected
    with pytest.raises(ModelError) as raised:
        server.load().invoke("Hi")
    assert isinstance(raised.value, ServiceError) == (expected == "service")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"detail": [{"msg": "Extra inputs are not permitted"}]}, "Extra inputs"),
        ({"error": "Input validation error"}, "Input validation error"),
        (b"Plain words", "Plain words"),
    ],
)
def test_an_error_gives_the_servers_words(serve, body, words):
    server = serve("openai")
    server.respond = lambda prompt: Raw(422, body)
    with pytest.raises(ModelError, match=words):
        server.load().invoke("Hi")


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (JsonOutputParser(), "unparsed"),
        (RunnableLambda(lambda reply: json.loads(reply.text)), "unparsed"),
        (RunnableLambda(lambda reply: int(reply.text)), "rejected"),
    ],
)
def test_a_chains_own_failure_counts_against_it(serve, step, expected):
    server = serve("openai")
    server.respond = lambda prompt: "Connection error: timeout"
    with pytest.raises(ValueError, match=r"(?i)json|Expecting|int") as raised:
        (server.load() | step).invoke("Hi")
    assert judge(raised.value, None) == expected
