"""The file of examples that a recipe names: JSON lines that keep each value's type."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

from langchain_core.messages import (
    BaseMessage,
    convert_to_messages,
    messages_from_dict,
    messages_to_dict,
)
from pydantic import (
    RootModel,
)

from ensprompt_chains.errors import InputError
from ensprompt_chains.files import read_examples
from ensprompt_chains.paths import write_atomically
from ensprompt_chains.prompts.values import plain_json, shown_as_json
from ensprompt_chains.retrieval.pool import Pool, pack, unpack
from ensprompt_chains.selectors.base import Example

_POOL_SUFFIX = ".pool.jsonl"
_PACKED = "$packed"
_MESSAGES = "$messages"
_OBJECT = "$object"


def write_pool(examples: Pool | Sequence[Mapping[str, Any]], folder: Path) -> str:
    """Save examples exactly as they are, and return the value for a recipe's `pool`.

    The file is named by its content, so one that any recipe names stays as it is.
    """
    digest = blake2b(digest_size=6)
    for line in _pool_lines(examples):
        digest.update(line.encode(errors="backslashreplace"))
    name = digest.hexdigest() + _POOL_SUFFIX
    write_atomically(folder / name, _pool_lines(examples))
    return name


def _pool_lines(examples: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    rows = ({key: _to_json(value) for key, value in one.items()} for one in examples)
    return (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def read_pool(path: Path, columns: tuple[str, ...]) -> Iterator[Example]:
    if not path.name.endswith(_POOL_SUFFIX):
        yield from read_examples(path, columns=columns)
        return
    decode = json.JSONDecoder(object_hook=_from_json).decode
    try:
        with path.open(encoding="utf-8-sig") as lines:
            yield from (decode(line) for line in lines if line.strip())
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the recipe's examples in {path}: {error}. Copy them with the recipe."
        ) from None


def _to_json(value: object) -> object:
    """The value if JSON keeps it; else packed, as a tuple is; else as a prompt shows it."""
    if isinstance(value, list) and any(isinstance(one, BaseMessage) for one in value):
        messages = [one.model_copy(update={"id": None}) for one in convert_to_messages(value)]
        return {_MESSAGES: messages_to_dict(messages)}
    if isinstance(value, BaseMessage):
        return _to_json([value])
    with suppress(TypeError, ValueError):
        if type(value) is str or repr(json.loads(json.dumps(value))) == repr(value):
            return value
    with suppress(TypeError):
        return {_PACKED: b64encode(pack(value)).decode()}
    if isinstance(shown_as_json(value), dict | list):
        return {_OBJECT: plain_json(value), "text": format(value)}
    return format(value)


class _SavedObject(RootModel[Any]):
    """An object's JSON value, which a stock template still prints as it printed the object."""

    _text: str = ""

    def __str__(self) -> str:
        return self._text


def _from_json(fields: dict[str, Any]) -> Any:
    if _MESSAGES in fields:
        return messages_from_dict(fields[_MESSAGES])
    if _OBJECT in fields:
        saved = _SavedObject(fields[_OBJECT])
        saved._text = fields["text"]
        return saved
    return unpack([b64decode(fields[_PACKED])], 1)[0] if _PACKED in fields else fields
