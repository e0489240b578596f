"""Names things by their content, so that a change never meets a stale reply."""

import json
import re
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from types import CodeType, FunctionType
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables.base import RunnableBindingBase
from pydantic import BaseModel, SecretStr

from ensprompt_chains.models.secrets import is_secret, without_secrets


def digest_of_pipeline(p):
    from ensprompt_chains.models.huggingface.weights import digest_of_pipeline

    return digest_of_pipeline(p)


# These change how a reply is fetched or traced, not what it says. `i` counts a fake's calls.
_INCIDENTAL = re.compile(
    r"(request_|stream_chunk_)?timeout|max_retries|max_concurrency|verbose|cache|callbacks|tags|"
    r"metadata|profile|batch_size|rate_limiter|i|.*client|.*socket_options"
)
_KEY = re.compile(r".*api_key|token")
_ADDRESS = re.compile(r" at 0x\w+")
_SCALAR = str | int | float

Settings = dict[str, Any]


def digest(*parts: object) -> bytes:
    text = json.dumps(parts, sort_keys=True, default=repr)
    return blake2b(text.encode(), digest_size=16).digest()


def digest_of_rows(rows: Iterable[object]) -> str:
    hasher = blake2b(digest_size=16)
    for row in rows:
        hasher.update(ascii(row).encode())
    return hasher.hexdigest()


def unbound(model: Any) -> tuple[Any, Settings]:
    """The model inside any `bind`, `with_config` or `with_retry`, and the options bound to it."""
    options: Settings = {}
    while isinstance(model, RunnableBindingBase):
        model, options = model.bound, {**model.kwargs, **options}
    return model, options


def describe_model(model: Any) -> Settings:
    """Everything that affects a model's replies. It may hold secrets; see `storable`."""
    model, options = unbound(model)
    if not isinstance(model, BaseLanguageModel):
        # What arbitrary code does cannot be known, so no other run gets its replies.
        return {"class": type(model).__name__, "instance": uuid4().hex}
    # Stock models leave their address, or even their name, out of their identifying parameters.
    fields = {name: value for name, value in model if not _INCIDENTAL.fullmatch(name)}
    if client := getattr(model, "root_client", None):
        fields["openai_api_base"] = str(client.base_url).rstrip("/")
    if hasattr(pipeline := fields.get("pipeline"), "tokenizer"):
        fields["pipeline"] = digest_of_pipeline(pipeline)
    return merged({"class": type(model).__name__}, fields, model._identifying_params, options)


def merged(settings: Settings, *layers: Mapping[str, Any]) -> Settings:
    """The settings with each layer's data on top. A key is left out, so a new one keeps replies."""
    settings = dict(settings)
    for layer in layers:
        for name, value in layer.items():
            if not _KEY.fullmatch(name) and (data := _data(value)) is not None:
                # A call's `pipeline_kwargs` add to the model's own, and must not hide them.
                adds = isinstance(old := settings.get(name), dict) and isinstance(data, dict)
                settings[name] = old | data if adds else data
    return settings


def _data(value: object) -> Any:
    if isinstance(value, _SCALAR | list | tuple | dict):
        return value
    if isinstance(value, BaseLanguageModel | RunnableBindingBase):
        return describe_model(value)
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.model_json_schema()
    if isinstance(value, FunctionType):
        cells = [one.cell_contents for one in value.__closure__ or ()]
        given = [*cells, value.__defaults__, value.__kwdefaults__]
        return digest(
            value.__qualname__, _code(value.__code__, value.__globals__), _plain(given)
        ).hex()
    if value is None or isinstance(value, SecretStr):
        return None
    return digest(_ADDRESS.sub("", repr(value))).hex()


def _code(code: CodeType, scope: Mapping[str, Any]) -> list[Any]:
    """What a function does, with the data that it reads from its module."""
    inner = [_code(one, scope) for one in code.co_consts if isinstance(one, CodeType)]
    data = _plain([*code.co_consts, *map(scope.get, code.co_names)])
    return [code.co_code, code.co_names, data, inner]


def _plain(values: Iterable[object]) -> list[str]:
    plain = (one for one in values if isinstance(one, _SCALAR | list | tuple | dict))
    return [_ADDRESS.sub("", repr(one)) for one in plain]


def storable(value: Any, model: object) -> Any:
    """A model's settings without its secrets, and cut to a size worth showing."""
    if isinstance(value, Mapping):
        return {str(k): storable(v, model) for k, v in value.items() if not is_secret(k)}
    if isinstance(value, list | tuple):
        return [storable(one, model) for one in value[:20]]
    if isinstance(value, str):
        return without_secrets(value, model)[:500]
    return value if isinstance(value, int | float | None) else type(value).__name__
