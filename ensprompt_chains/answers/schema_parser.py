"""The last step of a chain with a schema: from a model's output to a validated object."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import BaseMessage
from pydantic import BaseModel, InstanceOf
from pydantic_core import to_jsonable_python

from ..errors import CutOffError
from .cleaning import Reply, strip_thinking
from .finish_reasons import is_cut_off, reply_text
from .objects import json_values
from .output_parser import ReplyParser
from .schemas import Schema

_BRACKET = re.compile(r"[{\[]")


class CutOffObjectError(OutputParserException, CutOffError):
    """A reply reached the token limit before its object was whole."""

    def __init__(self, text: str | None = None) -> None:
        message = "The model used all its tokens before the object was whole. Raise max_tokens."
        super().__init__(message, llm_output=text)


class SchemaParser(ReplyParser):
    """Returns the reply's JSON value if it fits the schema, or raises `OutputParserException`."""

    answer_schema: InstanceOf[Schema]

    @property
    def streams_text(self) -> bool:
        return False

    def parse(self, text: str) -> Any:
        return self.parse_output(text)

    def parse_output(self, output: Any, *, cut_off: bool = False) -> Any:
        is_reply = isinstance(output, str | BaseMessage)
        if self.answer_schema.answer_type is type(output) and not is_reply:
            return output  # The model has a parser of its own.
        text = None
        try:
            if not is_reply:
                return self._from_object(output)
            text = reply_text(output)
            value = self._json_in(Reply(text, cut_off or is_cut_off(output)))
            return self.answer_schema.validator()(value)
        except CutOffError:
            raise CutOffObjectError(text) from None
        except (ValueError, RecursionError) as error:
            raise OutputParserException(str(error), llm_output=text) from None

    def _from_object(self, output: Any) -> Any:
        """What the model's own parser gave. Its class's defaults count only where they fit."""
        validate = self.answer_schema.validator()
        if isinstance(output, BaseModel):
            dump = partial(output.model_dump, mode="json", by_alias=True)
            for value in (dump(exclude_unset=True), dump(exclude_defaults=True)):
                with suppress(ValueError):
                    return validate(value)
        return validate(to_jsonable_python(output))

    def _json_in(self, reply: Reply) -> Any:
        """The first value. It is read before any cleaning, which could cut into its strings."""
        text = reply.text.strip()
        if not text.startswith(("{", "[{", '["')):
            text = strip_thinking(reply).text.strip()
        before = _BRACKET.split(text, maxsplit=1)[0]
        # After a stop, a value would answer a made-up next example.
        is_stopped = any(stop in before for stop in self.stop if stop.strip())
        with suppress(ValueError):
            for value in () if is_stopped else json_values(text):
                return value
        if reply.cut_off:
            raise CutOffError
        raise ValueError(f"The reply holds no JSON object or list: {text[:200]!r}")
