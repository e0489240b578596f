"""Finds a model's keys and passwords, to keep them out of errors, logs and stored files."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from enum import Enum
from hashlib import sha256
from types import FunctionType
from typing import Any
from urllib.parse import unquote

from langchain_core.runnables import Runnable
from pydantic import BaseModel, SecretStr

from ensprompt_chains.models.references import runnables_used_by

_SECRET_NAME = re.compile(
    r"key|secret|password|credential|auth|header|query|proxy|cookie|(^|_)token$", re.I
)
_CREDENTIAL_NAME = re.compile(
    r"api.?key|secret|password|credential|authorization|cookie|(^|[-_])(auth|key|token|sig)$", re.I
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")
_URL_VALUE = re.compile(r"(?<==)[^&#]+")
_LIKE_A_SECRET = re.compile(
    rf"""\bsk-[\w*-]{{8,}} | (?<=Bearer[ ])[^\s'"]+ | {_URL_LOGIN.pattern}
      | (?<=://)[\w.%-]*:(?!\d+/)\S{{1,200}}(?=@)  # A password with an unescaped slash.""",
    re.X,
)
# Any parameter could be a key. Some clients print only the path and query of an address.
_URL_QUERY = re.compile(r"""(://[^\s?'"]{1,2000}\?|[\w/][?#](?=[\w.%$\[\]-]+=))[^\s'"<>]+""")
_SHORTEST = 4


def is_secret(name: object) -> bool:
    """Whether a setting of this name may hold a secret."""
    return bool(_SECRET_NAME.search(str(name)))


def secrets_of(model: object) -> list[str]:
    """The secrets in a model or chain, in each form that a server could echo. Longest first."""
    found = {form for text in _find(model, set(), secret=False) for form in _forms(text)}
    return sorted((one for one in found if len(one) >= _SHORTEST), key=len, reverse=True)


def without_secrets(text: str, model: object) -> str:
    """Text, such as a server's error, without the model's secrets or anything shaped like one."""
    for secret in secrets_of(model):
        text = text.replace(secret, "***")
    return _URL_QUERY.sub(r"\1***", _LIKE_A_SECRET.sub("***", text))


def without_credentials(value: Any, name: str = "") -> Any:
    """A setting as plain data that holds no secret, and that a new key leaves as it is.

    Any header or query parameter could be a secret, or route a call, so it becomes a digest.
    """
    if isinstance(value, BaseModel) and not isinstance(value, Runnable):
        value = value.model_dump(exclude_none=True)
    if isinstance(value, Mapping) and name.endswith(("headers", "query")):
        kept = (key for key in value if value[key] and not _CREDENTIAL_NAME.search(str(key)))
        return {key: _digest(value[key]) for key in kept}
    if isinstance(value, Mapping):
        return {without_credentials(k): without_credentials(v, str(k)) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [without_credentials(inner, name) for inner in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str) and _CREDENTIAL_NAME.search(name):
        return _digest(value)
    if isinstance(value, str) and value.startswith(("http://", "https://")):
        address = re.sub(f"{_URL_LOGIN.pattern}@", "", value)
        return _URL_VALUE.sub(lambda found: _digest(found[0]), address)
    return None if isinstance(value, SecretStr) else value


def _digest(value: object) -> str:
    return sha256(str(value).encode(errors="replace")).hexdigest()[:16]


def _find(value: object, seen: set[int], *, secret: bool) -> Iterator[str]:
    if isinstance(value, Runnable) and not secret:
        if id(value) in seen:  # A function may refer to the chain that it is part of.
            return
        seen.add(id(value))
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, str) and secret:
        yield value
    elif isinstance(value, str) and value.startswith(("http://", "https://")):
        yield from map(unquote, _URL_LOGIN.findall(value) + _URL_VALUE.findall(value))
    elif isinstance(value, Mapping) or (
        isinstance(value, BaseModel) and isinstance(value, Runnable)
    ):
        for name, inner in value.items() if isinstance(value, Mapping) else value:
            yield from _find(inner, seen, secret=secret or is_secret(name))
    elif isinstance(value, Runnable | FunctionType):  # Such as a lambda, a tool or a classifier.
        backend = getattr(value, "backend", None)
        for inner in (getattr(backend, "runnable", None), *runnables_used_by(value)):
            yield from _find(inner, seen, secret=False)
    elif isinstance(value, list | tuple):
        for inner in value:
            if isinstance(inner, Runnable | tuple):  # A branch is a pair of Runnables.
                yield from _find(inner, seen, secret=secret)


def _forms(secret: str) -> Iterator[str]:
    yield secret
    yield secret.rpartition(" ")[2]  # What follows "Bearer".
    if ":" in secret:  # A login.
        yield from secret.split(":", 1)
        yield b64encode(secret.encode()).decode()
