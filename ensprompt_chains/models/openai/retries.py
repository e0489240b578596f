"""Corrects the OpenAI client's rule for what is worth a retry, before it sees a response."""

from typing import Any


def mark_for_retry(response: Any) -> None:
    if _is_stream(response):
        return
    if response.status_code == 429 and b"insufficient_quota" in response.read():
        response.headers["x-should-retry"] = "false"
    elif response.status_code == 200 and response.url.path.endswith("/chat/completions"):
        response.read()
        response.status_code = _true_status(response)


async def amark_for_retry(response: Any) -> None:
    if not _is_stream(response):
        await response.aread()
    mark_for_retry(response)


def _true_status(response: Any) -> int:
    """Gateways send a 200 early, and then an error, an empty body or part of one."""
    try:
        body = response.json()
        if error := body.get("error"):
            return int(error["code"]) if 400 <= int(error["code"]) < 600 else 502
        choice = body["choices"][0]
        choice["message"].keys()
    except (ValueError, LookupError, TypeError, AttributeError):
        return 502
    return 502 if choice.get("finish_reason") == "error" else 200


def _is_stream(response: Any) -> bool:
    return "event-stream" in response.headers.get("content-type", "")
