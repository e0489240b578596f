"""Turns strings and messages into the tokens that a model is fed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import TemplateError
from langchain_core.messages import BaseMessage, HumanMessage, convert_to_openai_messages
from transformers import PreTrainedTokenizerBase

from ensprompt_chains.errors import InputError

_SURROGATE = re.compile("[\ud800-\udfff]")


class EncodedPrompt(NamedTuple):
    """Token ids, and for each the span of characters that it covers."""

    ids: list[int]
    offsets: list[tuple[int, int]]


class Templated(str):
    """Text that has been through the chat template, and so has its special tokens already."""

    #: What it was made from, since LangChain makes it before it knows the call's options.
    messages: Sequence[BaseMessage]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Encoder:
    """A tokenizer, with how its chat template is used. With `chat`, a string is a user's turn."""

    tokenizer: PreTrainedTokenizerBase
    chat: bool
    template_options: Mapping[str, Any]

    def render(self, prompt: str) -> str:
        """The text that the model is fed."""
        if not isinstance(prompt, Templated):
            return self.apply_template([HumanMessage(prompt)]) if self.chat else prompt
        is_current = prompt.options == self.template_options
        return prompt if is_current else self.apply_template(prompt.messages)

    def apply_template(self, messages: Sequence[BaseMessage]) -> Templated:
        """The conversation as the model was trained to see it, up to where its reply begins."""
        if not self.tokenizer.chat_template:
            raise InputError(
                f"{self.tokenizer.name_or_path} has no chat template. Send it a string with "
                "chat=False, or load an instruction-tuned model."
            )
        options: dict[str, Any] = {"add_generation_prompt": True, **self.template_options}
        try:
            turns = convert_to_openai_messages(messages)
            for turn in turns:
                if isinstance(turn["content"], str):
                    turn["content"] = self.escape(turn["content"])
            text = Templated(self.tokenizer.apply_chat_template(turns, tokenize=False, **options))
        except (TemplateError, ValueError) as error:
            raise InputError(f"The chat template refuses these messages: {error}") from error
        text.messages, text.options = messages, self.template_options
        return text

    def escape(self, text: str) -> str:
        """A word joiner keeps a spelled-out `<|im_end|>` from ending the turn."""
        return _special_openings(self.tokenizer).sub("\\g<0>\u2060", text)

    def encode(self, text: str, *, special_tokens: bool = True) -> EncodedPrompt:
        """Tokenize, adding the tokenizer's special tokens unless the text brings its own."""
        bos = self.tokenizer.bos_token
        has_own = isinstance(text, Templated) or (bos and text.startswith(bos))
        encoding = self.tokenizer(
            _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text),
            add_special_tokens=special_tokens and not has_own,
            return_offsets_mapping=True,
            verbose=False,
        )
        return EncodedPrompt(encoding["input_ids"], encoding["offset_mapping"])

    def encode_message(self, text: str) -> EncodedPrompt:
        """Tokenize the text as a user's message. The template's own tokens get empty spans."""
        before, _, after = self.apply_template([HumanMessage("\0")]).partition("\0")
        fed = self.apply_template([HumanMessage(text)])
        low, high = len(before), len(fed) - len(after)
        if fed[low:high] not in text:  # Many templates strip it, which is fine.
            raise InputError("The chat template rewrites this text. Load it with chat=False.")
        shift = text.index(fed[low:high]) - low
        ids, offsets = self.encode(fed)
        spans = [(max(start, low) + shift, min(end, high) + shift) for start, end in offsets]
        return EncodedPrompt(ids, [span if span[0] < span[1] else (0, 0) for span in spans])


@lru_cache(maxsize=2)
def special_tokens(tokenizer: PreTrainedTokenizerBase) -> dict[int, str]:
    added = tokenizer.added_tokens_decoder
    return {number: token.content for number, token in added.items() if token.special}


@lru_cache(maxsize=2)
def _special_openings(tokenizer: PreTrainedTokenizerBase) -> re.Pattern[str]:
    """Matches the first character of any special token."""
    spelled = [token for token in special_tokens(tokenizer).values() if token[1:]]
    return re.compile(
        "|".join(f"{re.escape(s[0])}(?={re.escape(s[1:])})" for s in spelled) or "(?!)"
    )
