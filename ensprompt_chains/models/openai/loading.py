"""Builds the models of `openai:` and `azure_openai:`."""

import os
from typing import Any
from urllib.parse import unquote, urlsplit

import openai

from ensprompt_chains.errors import InputError, ModelUnavailableError
from ensprompt_chains.models.credentials import PLACEHOLDER_KEY, Servers, custom_header_names
from ensprompt_chains.models.openai.clients import client_of
from ensprompt_chains.models.openai.model import AzureModel, HostedModel
from ensprompt_chains.models.openai.per_loop_client import PerLoopClient
from ensprompt_chains.models.openai.retries import amark_for_retry, mark_for_retry

OPENAI_SERVERS = Servers(r"([a-z]+\.)?api\.openai\.com", ("OPENAI_API_BASE", "OPENAI_BASE_URL"))
# Anyone can have a host at Azure.
AZURE_SERVERS = Servers(None, ("AZURE_OPENAI_ENDPOINT",))
NO_AZURE_KEY = (
    "No API key for this endpoint. Set AZURE_OPENAI_API_KEY together with AZURE_OPENAI_ENDPOINT, "
    "or pass api_key."
)
_SECONDS_TO_CONNECT = 10


def load_openai(name: str, /, **options: Any) -> HostedModel:
    given = [options.pop("base_url", None), options.pop("openai_api_base", None)]
    base_url = next(filter(None, [*given, *OPENAI_SERVERS.named]), None)
    base_url, login = _split_login(base_url) if base_url else (None, None)
    key = options.pop("api_key", None) or os.environ.get("OPENAI_API_KEY", "").strip()
    if not key and not base_url:
        raise ModelUnavailableError(
            "No API key. Set OPENAI_API_KEY, or give the base URL of a server that needs none."
        )
    settings: dict[str, Any] = {"base_url": base_url, "api_key": key or PLACEHOLDER_KEY}
    if base_url is None or OPENAI_SERVERS.is_official(base_url):
        settings |= _stream_defaults()
    elif not options.keys() & {"reasoning", "output_version"} and not _is_azure(base_url):
        settings["use_responses_api"] = False  # It would go by the model's name.
    return HostedModel(model=name, **settings | _with_clients(HostedModel, login, **options))


def load_azure(name: str, /, **options: Any) -> AzureModel:
    if "/openai" not in (options.get("base_url") or "/openai"):
        options["azure_endpoint"] = options.pop("base_url")
    if options.get("api_key"):
        options.setdefault("azure_ad_token", None)  # The environment's would take its place.
    try:
        return AzureModel(
            model=name, **_stream_defaults() | _with_clients(AzureModel, None, **options)
        )
    except openai.OpenAIError:
        raise ModelUnavailableError(NO_AZURE_KEY) from None


def drop_environment_headers(model: Any, options: dict[str, Any]) -> None:
    """Leave out the organisation, project and custom headers that the client has picked up."""
    model.openai_organization = options.get("organization") or options.get("openai_organization")
    names = ["OpenAI-Organization", "OpenAI-Project", *custom_header_names("OPENAI_CUSTOM_HEADERS")]
    own = {
        **client_of(model).auth_headers,
        "OpenAI-Organization": model.openai_organization,
        **(model.default_headers or {}),
    }
    values = {name.lower(): value for name, value in own.items()}
    headers = {name: values.get(name.lower()) or openai.omit for name in names}
    if model.client:
        model.root_client = client_of(model, sync=True).with_options(default_headers=headers)
        model.client = model.root_client.chat.completions
    model.root_async_client = client_of(model).with_options(default_headers=headers)
    model.async_client = model.root_async_client.chat.completions


def _with_clients(
    kind: type[HostedModel | AzureModel],
    login: tuple[str, str] | None,
    /,
    *,
    max_retries: int = 8,
    **options: Any,
) -> dict[str, Any]:
    """The OpenAI client's own retries are the only layer; they honour Retry-After."""
    fields = kind.model_fields
    for option in options.keys() - fields.keys() - {one.alias for one in fields.values()}:
        # ChatOpenAI would take it, and then fail on every call.
        raise InputError(
            f"Unknown option {option!r}. Use one of ChatOpenAI's, or put a server's own options "
            "in `extra_body`."
        )
    timeout = options.pop("timeout", options.pop("request_timeout", 120))
    if isinstance(timeout, int | float):
        timeout = openai.Timeout(timeout, connect=min(timeout, _SECONDS_TO_CONNECT))
    # ChatOpenAI refuses a proxy beside our own clients.
    proxy = options.pop("openai_proxy", None) or os.environ.get("OPENAI_PROXY") or None
    client: dict[str, Any] = {"auth": login} | ({"proxy": proxy} if proxy else {})
    return {
        "login": login and ":".join(login),
        "timeout": timeout,
        "max_retries": max_retries,
        "openai_proxy": None,
        "http_client": openai.DefaultHttpxClient(
            **client, event_hooks={"response": [mark_for_retry]}
        ),
        "http_async_client": PerLoopClient(**client, event_hooks={"response": [amark_for_retry]}),
    } | options


def _stream_defaults() -> dict[str, Any]:
    """ChatOpenAI's own defaults for OpenAI, which it drops when it is given clients."""
    names = HostedModel.model_fields.keys() & {"stream_usage", "require_finish_signal"}
    return dict.fromkeys(names, True)


def _is_azure(url: str) -> bool:
    return str(urlsplit(url).hostname).endswith(".azure.com")


def _split_login(base_url: str) -> tuple[str, tuple[str, str] | None]:
    """The address without its user and password, which logs and traces would show."""
    try:
        url = urlsplit(base_url)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or url.query:
        raise InputError(
            "The base URL must look like http://localhost:8000/v1. Percent-encode a password in "
            "it, and give query parameters as `default_query`."
        )
    login = url.username is not None and (unquote(url.username), unquote(url.password or ""))
    return url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(), login or None
