"""Reads the errors of any provider's client. None is imported, since each is optional."""

import errno
import json
import re
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

#: What went wrong. With `prompt` or `filter`, another prompt could succeed.
Cause = Literal[
    "prompt", "filter", "service", "unreachable", "key", "access", "model", "quota", "option"
]

_UNREACHABLE_CLASS = re.compile(
    r"Connect(Timeout)?Error|ConnectTimeout|EndpointConnectionError|ClientConnectorError|"
    r"ConnectionRefusedError|NewConnectionError|Proxy(Connection)?Error|gaierror|"
    r"SSLCertVerificationError"
)
_NETWORK_DOWN = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH)
_KEY_CLASS = re.compile(r"(No|Partial|Default)CredentialsError|(NoAuthToken|TokenRetrieval)Error")
_SERVICE_CLASS = re.compile(
    r"\w*(Timeout|Connection)Error|\w*Timeout(Exception)?|NetworkError|RemoteProtocolError|"
    r"DecodingError|Incomplete(Read|Stream)\w*|ChunkedEncodingError|ResponseStreamingError|"
    r"ClientPayloadError|UnknownApiResponseError|APIResponseValidationError|ChecksumMismatch|"
    r"Model(API|RateLimit)Error|HTTPClientError|SSLError|BadStatusLine|ContentTooShortError"
)
# With a schema, OpenAI's client raises these for a reply that arrived whole.
_REPLY_CLASS = re.compile(r"(Length|ContentFilter)FinishReasonError|ValidationError")
# What clients and LangChain say where they raise a built-in error.
_BUILT_IN: dict[Cause, str] = {
    "filter": r"Azure has not provided the response",
    "unreachable": r"Failed to connect to Ollama",
    "key": r"Anthropic authentication failed|\W?Could not resolve authentication method",
    "service": r"No 'output' key found|No data received from Ollama|No generation"
    r"|Received response with null value|Response missing 'choices'|Unexpected response type from"
    r"|'str' object has no attribute 'model_dump'"
    r"|Event loop is closed",  # A connection that a stock client kept from an earlier loop.
}
_CLIENT_MODULE = re.compile(
    r"httpx|requests|aiohttp|ollama|google|botocore|langchain_aws\.llms|(openai|anthropic)\._"
)
_MODEL_MODULES = ("langchain_core.language_models.", "ensprompt_chains.models.")

# A server may quote the prompt, so words that end a study count only where a message begins.
_OPENINGS: dict[Cause, str] = {
    "key": r"API key (not valid|expired)|The security token included",
    "model": r"The provided model identifier is invalid|Invocation of model ID|Invalid model\b",
    "quota": r"Your credit balance is too low|You have reached your specified .{0,20}usage limits",
    "option": r"(Unsupported (parameter|value): )?\W?temperature\W? (is|does) (not|deprecated)"
    r"|Unsupported parameter: 'max_tokens'",
}
_CODES: dict[Cause, str] = {
    "key": r"invalid_api_key|(UnrecognizedClient|InvalidSignature|ExpiredToken)Exception",
    "model": r"model_not_found|DeploymentNotFound",
    "filter": r"content_filter|content_policy_violation",
    "quota": r"insufficient_quota|billing_error",
    # A stream has begun with a 200, so only the code tells.
    "service": r"(overloaded|api|server|rate_limit|timeout)_error|rate_limit_exceeded|(Throttling|"
    r"InternalServer|Service(Unavailable|QuotaExceeded)|Model(Timeout|(Stream)?Error))Exception",
}
_DAILY_QUOTA = re.compile(r"quotaId\W+\w*PerDay|, limit: 0\b")
_TOO_LONG = re.compile(
    r"context.(length|size|window)|(prompt|input) is too long|request too large", re.I
)
# Not every server gives its filter a code.
_FILTERED = re.compile(
    r"content.(filter|policy|management policy|moderation)|flagged as potentially violating", re.I
)
# Firewalls and filters answer 403 to a single prompt, so a 403 must say that it is about access.
_ABOUT_ACCESS = re.compile(
    r"api.?key|credential|permission|not authorized|access to (the |this )?model|model access|"
    r"country|territory|billing|subscription|AccessDeniedException",
    re.I,
)
_ABOUT_CONTENT = re.compile(r"moderat|flagged|\bcontent|guardrail|firewall|<\w+[ >]", re.I)


class Response(NamedTuple):
    """What a server answered to a call that failed."""

    status: int | None
    codes: tuple[str, ...]
    message: str
    param: str | None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and those that it was raised from or wraps."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        # urllib, urllib3, requests and task groups hold the original without raising from it.
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        held = (error.__cause__, getattr(error, "reason", None), *error.args, *members)
        error = next((one for one in held if isinstance(one, BaseException)), None)


def is_from_a_model(error: BaseException) -> bool:
    """Whether a LangChain model raised the error, and not a retriever, tool or other step."""
    return any(name.startswith(_MODEL_MODULES) for one in causes(error) for name in _modules(one))


def diagnose(error: BaseException) -> Cause | None:
    """None if the error is not a client's, as far as can be told."""
    if any(_is_named(one, _UNREACHABLE_CLASS) for one in causes(error)):
        return "unreachable"
    for one in causes(error):
        if response := response_of(one):
            return _diagnose_response(response, one)
        if cause := _match(_BUILT_IN, str(one).lstrip('"')):
            return cause
        if _is_named(one, _KEY_CLASS):
            return "key"
    is_service = any(
        _is_named(one, _SERVICE_CLASS)
        or _is_broken_body(one)
        or (isinstance(one, OSError) and one.errno in _NETWORK_DOWN)
        for one in causes(error)
    )
    return "service" if is_service else None


def says_too_long(error: BaseException) -> bool:
    responses = filter(None, map(response_of, causes(error)))
    codes = [code for one in responses for code in one.codes]
    return any(map(_TOO_LONG.search, [*codes, server_message(error)]))


def server_message(error: BaseException) -> str:
    """The server's own words, which a client may leave out of its message."""
    responses = filter(None, map(response_of, causes(error)))
    return next((one.message for one in responses if one.message), str(error))


def response_of(error: BaseException) -> Response | None:
    if _is_named(error, _REPLY_CLASS):
        return None
    response: Any = getattr(error, "response", None)
    if isinstance(response, Mapping):  # botocore
        status, body = response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response
    else:
        statuses = [getattr(error, name, None) for name in ("status_code", "code", "status")]
        statuses.append(getattr(response, "status_code", None))
        status = next((one for one in statuses if isinstance(one, int) and 100 <= one < 600), None)
        body = _first(*(getattr(error, name, None) for name in ("body", "details", "error")))
        if type(error) is ValueError and error.args and isinstance(error.args[0], dict):
            body = error.args[0]  # ChatOpenAI's form of an error that came with a 200.
        elif status is None and not hasattr(error, "body") and not hasattr(error, "status_code"):
            return None
    fields = _error_fields(body)
    if (status or 200) == 200 and isinstance(fields.get("code"), int):
        status = fields["code"]
    codes = [fields.get("code"), fields.get("type"), getattr(error, "code", None)]
    message = _first(fields.get("message"), fields.get("detail"), body) or str(error)
    return Response(
        status,
        tuple(code for code in codes if isinstance(code, str)),
        message if isinstance(message, str) else json.dumps(message, default=str),
        fields.get("param"),
    )


def _diagnose_response(response: Response, error: BaseException) -> Cause:
    status, codes, message, param = response
    by_code = _first(*(_match(_CODES, code) for code in codes))
    if cause := _match(_OPENINGS, message) or (by_code != "service" and by_code):
        return cause
    if status == 400 and param == "temperature":
        return "option"
    if status == 403:
        words = " ".join([*codes, message])
        is_access = _ABOUT_ACCESS.search(words) and not _ABOUT_CONTENT.search(words)
        return "access" if is_access else "filter"
    if status in (401, 402, 404):
        lasting: dict[int, Cause] = {401: "key", 402: "quota", 404: "model"}
        return lasting[status]
    if status == 429 and _DAILY_QUOTA.search(str(error)):
        return "quota"
    if _TOO_LONG.search(message):
        return "prompt"
    is_service = by_code or status in (408, 409, 429) or (status or 0) >= 500
    # Without a status or a code, the server broke off a reply that it had begun.
    if is_service or (status in (None, 200) and not codes):
        return "service"
    return "filter" if _FILTERED.search(message) else "prompt"


def _error_fields(body: Any) -> dict[str, Any]:
    fields = {str(k).lower(): v for k, v in body.items()} if isinstance(body, Mapping) else {}
    inner = fields.get("error")
    if isinstance(inner, str):
        return {"message": inner} | fields
    return _error_fields(inner) if isinstance(inner, Mapping) else fields


def _is_broken_body(error: BaseException) -> bool:
    """Whether a client could not decode a response, as opposed to a parser a model's text."""
    if not isinstance(error, json.JSONDecodeError):
        return False
    callers = [module for module in _modules(error) if not module.startswith("json")]
    return bool(callers and _CLIENT_MODULE.match(callers[-1]))


def _modules(error: BaseException) -> list[str]:
    """Those that the error passed through, outermost first."""
    frames = traceback.walk_tb(error.__traceback__)
    return [frame.f_globals.get("__name__", "") for frame, _ in frames]


def _is_named(error: BaseException, pattern: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(cls.__name__) for cls in type(error).__mro__)


def _match(patterns: Mapping[Cause, str], text: str) -> Cause | None:
    return next((cause for cause, one in patterns.items() if re.match(one, text, re.I)), None)


def _first(*values: Any) -> Any:
    return next(filter(None, values), None)
