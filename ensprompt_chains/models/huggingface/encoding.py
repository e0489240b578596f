"""Turns strings and messages into the tokens that a model is fed."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from jinja2 import TemplateError
from langchain_core.messages import BaseMessage, HumanMessage, convert_to_openai_messages
from langchain_core.prompt_values import PromptValue, StringPromptValue
from transformers import PreTrainedTokenizerBase

from ensprompt_chains.errors import InputError


class EncodedPrompt(NamedTuple):
    """Token ids, and for each the span of characters that it covers."""

    ids: list[int]
    offsets: list[tuple[int, int]]


class Templated(str):
    """Text that has been through the chat template, and so has its special tokens already."""

    def as_prompt_value(self) -> StringPromptValue:
        # Validation would turn this back into a plain string.
        return StringPromptValue.model_construct(text=self)


def apply_template(
    tokenizer: PreTrainedTokenizerBase, messages: Sequence[BaseMessage]
) -> Templated:
    """The conversation as the model was trained to see it, up to where its reply begins."""
    if not tokenizer.chat_template:
        raise InputError(
            f"{tokenizer.name_or_path} has no chat template. Send it a string with chat=False, "
            "or load an instruction-tuned model."
        )
    try:
        turns = convert_to_openai_messages(messages)
        for turn in turns:
            if isinstance(turn["content"], str):
                # A word joiner keeps a spelled-out `<|im_end|>` from ending the turn.
                turn["content"] = _special_openings(tokenizer).sub("\\g<0>\u2060", turn["content"])
        return Templated(
            tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        )
    except (TemplateError, ValueError) as error:
        raise InputError(f"The model's chat template refuses these messages: {error}") from error


@lru_cache(maxsize=2)
def _special_openings(tokenizer: PreTrainedTokenizerBase) -> re.Pattern[str]:
    """Matches the first character of any special token."""
    added = tokenizer.added_tokens_decoder.values()
    spelled = [one.content for one in added if one.special and one.content[1:]]
    return re.compile(
        "|".join(f"{re.escape(s[0])}(?={re.escape(s[1:])})" for s in spelled) or "(?!)"
    )


def token_ids(
    tokenizer: PreTrainedTokenizerBase, prompt: str | PromptValue, *, chat: bool
) -> list[int]:
    """What the model is fed. With `chat`, a string is a user's message."""
    text = prompt.text if isinstance(prompt, StringPromptValue) else prompt
    if isinstance(text, PromptValue):
        text = apply_template(tokenizer, text.to_messages())
    elif chat and not isinstance(text, Templated):
        text = apply_template(tokenizer, [HumanMessage(text)])
    return encode(tokenizer, text).ids


def encode(tokenizer: PreTrainedTokenizerBase, text: str) -> EncodedPrompt:
    """Tokenize, adding the tokenizer's special tokens unless the text brings its own."""
    has_bos = bool(tokenizer.bos_token) and text.startswith(tokenizer.bos_token)
    encoding = tokenizer(
        text,
        add_special_tokens=not (has_bos or isinstance(text, Templated)),
        return_offsets_mapping=True,
        verbose=False,
    )
    return EncodedPrompt(encoding["input_ids"], encoding["offset_mapping"])


def encode_message(tokenizer: PreTrainedTokenizerBase, text: str) -> EncodedPrompt:
    """Tokenize the text as a user's message. The template's own tokens get empty spans."""
    before, _, after = apply_template(tokenizer, [HumanMessage("\0")]).partition("\0")
    fed = apply_template(tokenizer, [HumanMessage(text)])
    low, high = len(before), len(fed) - len(after)
    if fed[low:high] not in text:  # Many templates strip it, which is fine.
        raise InputError("The chat template rewrites this text. Load the model with chat=False.")
    shift = text.index(fed[low:high]) - low
    ids, offsets = encode(tokenizer, fed)
    spans = [(max(start, low) + shift, min(end, high) + shift) for start, end in offsets]
    return EncodedPrompt(ids, [(start, end) if start < end else (0, 0) for start, end in spans])
