"""Cache keys. A reply is stored under its prompt and all else that can change it."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from enum import Enum
from hashlib import blake2b
from typing import Any, NamedTuple
from uuid import uuid4

from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable
from pydantic import BaseModel, SecretStr

from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.registry import backend_for
from ensprompt_chains.models.secrets import is_secret, without_secrets

Settings = dict[str, Any]

_UNKNOWN = "instance"
# A function or other opaque object is keyed by its identity. Each is kept alive here, so that its
# id is never reused.
_object_tokens: dict[int, tuple[object, str]] = {}


def _as_data(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump()
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


to_json = json.JSONEncoder(default=_as_data, skipkeys=True).encode


def digest(*parts: object) -> bytes:
    text = json.dumps(parts, sort_keys=True, default=_as_data)
    return blake2b(text.encode(), digest_size=16).digest()


def digest_of_rows(rows: Iterable[object]) -> str:
    hasher = blake2b(digest_size=16)
    for row in rows:
        hasher.update(ascii(row).encode())
    return hasher.hexdigest()


def call_key(model_id: bytes, kind: str, prompt: str) -> bytes:
    content = model_id + (kind + prompt).encode(errors="surrogatepass")
    return blake2b(content, digest_size=16).digest()


class ModelKey(NamedTuple):
    """A backend's identity with the options bound to it. It may hold secrets, such as headers."""

    model: Model
    settings: Settings
    #: The parser's stop strings, which version 1 sent to any completion model.
    stops: Sequence[str] = ()

    @property
    def fingerprint(self) -> bytes:
        return digest(self.settings)

    @property
    def is_known(self) -> bool:
        """False for arbitrary code, whose replies no other run gets."""
        return _UNKNOWN not in self.settings

    def without_secrets(self) -> Any:
        """The settings to store, cut to a size worth showing."""

        def shown(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: shown(one) for name, one in value.items() if not is_secret(name)}
            if isinstance(value, list):
                return list(map(shown, value[:20]))
            return without_secrets(value, self.model)[:500] if isinstance(value, str) else value

        return shown(self.settings)


class ModelKeys:
    """Makes one run's keys. It asks each model who it is once, as weights take long to digest."""

    def __init__(self) -> None:
        self._identities: dict[int, tuple[Model, Settings]] = {}

    def of(self, model: Model, stops: Sequence[str] = ()) -> ModelKey:
        return ModelKey(model, self._settings(model), stops)

    def _settings(self, model: Model) -> Settings:
        if isinstance(model, RunnableBindingBase):
            settings = self._settings(model.bound)
            options = {**model.kwargs, "configurable": model.config.get("configurable") or None}
            for name, value in self._data(options).items():
                # A call's `pipeline_kwargs` add to the model's own, and must not hide them.
                adds = isinstance(old := settings.get(name), dict) and isinstance(value, dict)
                settings = settings | {name: old | value if adds else value}
            return settings
        if isinstance(model, RunnableWithFallbacks):
            first, *others = map(self._settings, model.runnables)
            unknown = {_UNKNOWN: True} if any(_UNKNOWN in one for one in others) else {}
            return unknown | first | {"fallbacks": [*first.get("fallbacks", ()), *others]}
        if isinstance(model, DynamicRunnable):
            return self._settings(model.prepare()[0])
        if id(model) not in self._identities:
            identity = backend_for(model).identity() or {_UNKNOWN: uuid4().hex}
            self._identities[id(model)] = model, self._data(identity)
        return self._identities[id(model)][1]

    def _data(self, value: object) -> Any:
        match value:
            case Enum():
                return self._data(value.value)
            case None | str() | int() | float():
                return value
            case Mapping():
                kept = ((str(name), self._data(one)) for name, one in value.items())
                return {name: one for name, one in kept if one is not None}
            case list() | tuple():
                return list(map(self._data, value))
            case set() | frozenset():
                return sorted(map(self._data, value), key=str)
            case Runnable():
                return self._settings(value)
            case BaseModel():
                return self._data(dict(iter(value)))
            case SecretStr():  # A new API key keeps the replies.
                return None
            case os.PathLike():
                return os.fspath(value)
            case type() if issubclass(value, BaseModel):
                return value.model_json_schema()
        return _object_tokens.setdefault(id(value), (value, uuid4().hex))[1]
