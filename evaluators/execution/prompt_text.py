"""A prompt or a reply as one text, in which the same words are always spelled the same."""

import json
import re
import unicodedata
from contextlib import suppress

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue, StringPromptValue

#: What the text of a chat ends with.
NEXT_TURN = "\nai:"
_ESCAPES = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["'nt])+""")


def prompt_text(prompt: object) -> str:
    if isinstance(prompt, StringPromptValue):
        return folded(prompt.text)
    messages = prompt.to_messages() if isinstance(prompt, PromptValue) else prompt
    if not isinstance(messages, list):
        return folded(messages) if isinstance(messages, str) else ""
    turns = (f"\n{one.type}: {message_text(one)}" for one in convert_to_messages(messages))
    return folded("".join(turns)) + NEXT_TURN


def message_text(message: BaseMessage) -> str:
    """The text, and then the arguments of each tool call."""
    calls = getattr(message, "tool_calls", ())
    return "\n".join([message.text, *(json.dumps(one["args"], default=str) for one in calls)])


def folded(text: str) -> str:
    """Without the differences of case, spacing, line ends, Unicode form and JSON's escapes."""
    text = unicodedata.normalize("NFKC", _ESCAPES.sub(_unescaped, text))
    return re.sub(" {2,}", " ", text.casefold().replace("\r\n", "\n")).strip()


def _unescaped(escapes: re.Match[str]) -> str:
    with suppress(ValueError):
        return str(json.loads('"{}"'.format(escapes[0].replace("\\'", "'"))))
    return escapes[0]
