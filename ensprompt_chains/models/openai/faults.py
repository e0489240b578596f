"""Which faults of an OpenAI server are worth a retry, and what to tell the user about the rest."""

import re
from typing import Any

import openai
from langchain_core.exceptions import ContextOverflowError

from ensprompt_chains.errors import ModelError, ModelUnavailableError
from ensprompt_chains.models.secrets import without_secrets

# Some gateways answer 403 to a single prompt that their filter rejects.
_ABOUT_CONTENT = re.compile("moderat|flagged|content|guardrail|<html", re.I)


class _TooLongError(ModelError, ContextOverflowError):
    """LangChain's summarizing middleware looks for the second class."""


def mark_for_retry(response: Any) -> None:
    """Correct the two cases that the client's retry rule gets wrong, before it sees them."""
    if _is_stream(response):
        return
    if response.status_code == 429 and b"insufficient_quota" in response.read():
        response.headers["x-should-retry"] = "false"
    elif response.status_code == 200 and response.url.path.endswith("/chat/completions"):
        response.read()
        try:
            response.json()["choices"][0]["message"].keys()
        except (ValueError, LookupError, TypeError, AttributeError):
            response.status_code = 502  # A cut-off or empty body is a passing fault too.


async def amark_for_retry(response: Any) -> None:
    if not _is_stream(response):
        await response.aread()
    mark_for_retry(response)


def _is_stream(response: Any) -> bool:
    return "event-stream" in response.headers.get("content-type", "")


def is_unreachable(error: BaseException | None) -> bool:
    """Whether no connection was made at all, as opposed to one that was slow or dropped."""
    return error is not None and (
        type(error).__name__ in ("ConnectError", "ConnectTimeout")
        or is_unreachable(error.__cause__)
    )


def explain(error: openai.APIError, model: Any) -> ModelError:
    """The error in our words, without the model's secrets."""
    server = model.root_client.base_url.netloc.decode()
    said = without_secrets(error.message, model)[:300]
    status = getattr(error, "status_code", None)
    if is_unreachable(error):
        return ModelUnavailableError(
            f"Cannot reach the server at {server}. Check that it is running, and the base URL."
        )
    if status == 401:
        return ModelUnavailableError(f"{server} refused the API key. Check OPENAI_API_KEY.")
    if status == 403 and not _ABOUT_CONTENT.search(error.message):
        return ModelUnavailableError(
            f"{server} refused this key or its access to the model: {said}"
        )
    if status == 404 or error.code == "model_not_found":
        return ModelUnavailableError(
            f"{server} does not serve the model {model.model_name!r}; it may be retired or "
            f"misspelled, or the base URL may lack its /v1. The server said: {said}"
        )
    if status == 402 or "insufficient_quota" in (error.code, error.type):
        return ModelUnavailableError(
            f"The account at {server} has no quota left. Check its billing."
        )
    if status == 400 and error.param == "temperature":
        return ModelUnavailableError(
            f"{model.model_name} refuses this temperature. Load it with temperature=1: {said}"
        )
    kind = _TooLongError if isinstance(error, ContextOverflowError) else ModelError
    return kind(f"The call to {server} failed: {said}")
