"""Errors of a user's own retriever or tool, which calls a service that is not the model's."""

import errno
import ssl
from urllib.error import HTTPError, URLError

import httpx
import pytest
from fake_models import ScriptedLLM
from langchain_core.runnables import chain

from ensprompt_chains import ModelUnavailableError
from evaluators import evaluate

ROWS = [{"text": f"item {i}", "colour": ("red", "green", "blue")[i % 3]} for i in range(30)]
COLOURS = {row["text"]: row["colour"] for row in ROWS}


def failing_once(error):
    @chain
    def look_up(row):
        if row["text"] == "item 7":
            raise error
        return row["text"]

    return look_up | ScriptedLLM(respond=COLOURS.get)


def status_error(status, url="http://127.0.0.1/search"):
    with pytest.raises(httpx.HTTPStatusError) as raised:
        httpx.Response(status, request=httpx.Request("GET", url)).raise_for_status()
    return raised.value


@pytest.mark.parametrize(
    "error",
    [
        URLError(TimeoutError("timed out")),
        URLError(ConnectionResetError()),
        URLError(OSError(errno.ENETUNREACH, "Network is unreachable")),
        URLError(ssl.SSLEOFError()),
        HTTPError("http://127.0.0.1", 503, "Busy", {}, None),
        ExceptionGroup("A task failed", [TimeoutError()]),
    ],
)
def test_a_network_fault_is_no_wrong_answer(error):
    result = evaluate(failing_once(error), ROWS)
    assert (result.score, result.errors) == (1, 1)


@pytest.mark.parametrize("error", [status_error(404), URLError("unknown url type: htp")])
def test_a_steps_own_failure_counts_against_the_chain(error):
    result = evaluate(failing_once(error), ROWS)
    assert (result.n, result.rejected) == (30, 1)


@pytest.mark.parametrize(
    "error",
    [status_error(401, "http://127.0.0.1/search?k=hush"), URLError(ConnectionRefusedError())],
)
def test_a_steps_lasting_fault_is_not_blamed_on_the_model(error):
    with pytest.raises(ModelUnavailableError, match=f"retriever.*{type(error).__name__}") as raised:
        evaluate(failing_once(error), ROWS)
    assert "model" not in str(raised.value)
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    "address",
    [
        "'http://127.0.0.1/v1?key=hush'",
        "http://127.0.0.1/v1?alt=json&amp;code=hush",
        "http://127.0.0.1/v1?hush",
        "http://127.0.0.1/#access_token=hush",
        "url: /v1/search?q=a&sig=hush (Caused by",
        "postgresql://me:hush@127.0.0.1/db",
        "redis://:hush/hush@127.0.0.1",
    ],
)
def test_no_secret_in_an_address_is_stored(address, tmp_path):
    result = evaluate(failing_once(TimeoutError(f"No reply from {address}")), ROWS, out=tmp_path)
    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"No reply from" in files
    assert b"hush" not in files + str(result.notes).encode()
