"""Turns strings and messages into the tokens that a model is fed."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import TemplateError
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_openai_messages
from transformers import PreTrainedTokenizerBase

from ensprompt_chains.answers.cleaning import answer_start
from ensprompt_chains.errors import InputError
from ensprompt_chains.models.huggingface.kv_cache import shared_length

MAX_TAG_LENGTH = 32
# A continuation is tokenized after this many characters of its prompt. They stand for the whole
# if this many of their tokens, just before the first that the continuation changes, are the same.
TAIL_CHARACTERS, TAIL_AGREEMENT = 64, 4
_SURROGATE = re.compile("[\ud800-\udfff]")


class EncodedPrompt(NamedTuple):
    """Token ids, and for each the span of characters that it covers."""

    ids: list[int]
    offsets: list[tuple[int, int]]


class Choices(NamedTuple):
    """A prompt's tokens, and what follows the first `shared` of them in each continuation.

    `shared` falls short of the whole prompt where a continuation merges with its last tokens.
    """

    ids: list[int]
    shared: int
    endings: list[list[int]]

    @property
    def longest(self) -> int:
        return max([len(self.ids), *(self.shared + len(ending) for ending in self.endings)])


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

    def apply_template(self, messages: Sequence[BaseMessage], *, reply: bool = True) -> Templated:
        """The conversation as the model was trained to see it, up to where its reply begins."""
        if not self.tokenizer.chat_template:
            raise InputError(
                f"{self.tokenizer.name_or_path} has no chat template. Send it a string with "
                "chat=False, or load an instruction-tuned model."
            )
        options: dict[str, Any] = {"add_generation_prompt": reply, **self.template_options}
        try:
            turns = self._with_tool_calls(convert_to_openai_messages(messages))
            for turn in turns:
                if isinstance(turn["content"], str):
                    turn["content"] = self.escape(turn["content"])
            text = Templated(self.tokenizer.apply_chat_template(turns, tokenize=False, **options))
        except (TemplateError, ValueError) as error:
            raise InputError(f"The chat template refuses these messages: {error}") from error
        text.messages, text.options = messages, self.template_options
        return text

    def _with_tool_calls(self, turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Templates take arguments as objects. One that knows no tools gets the calls as text."""
        for turn in turns:
            functions = [call["function"] for call in turn.get("tool_calls", ())]
            for function in functions:
                function["arguments"] = json.loads(self.escape(function["arguments"]))
            if functions and "tool_calls" not in str(self.tokenizer.chat_template):
                text = json.dumps(functions, ensure_ascii=False)
                turn["content"] = f"{turn['content'] or ''}\n{text}".lstrip()
        return turns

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

    def encode_choices(self, text: str, continuations: Sequence[str]) -> Choices:
        """Tokenize a rendered prompt with each continuation, as if they were one text."""
        if isinstance(text, Templated):
            text, continuations = self._as_replies(text, continuations)
        if not (ids := self.encode(text).ids):
            raise InputError("The prompt is empty.")
        tail = text[-TAIL_CHARACTERS:]
        tail_ids, *joined = self._encode_plain([tail, *(tail + one for one in continuations)])
        agreement = shared_length(ids[::-1], tail_ids[::-1])
        splits = []
        for continuation, tokens in zip(continuations, joined, strict=True):
            same = shared_length(tail_ids, tokens)
            kept = len(ids) - (len(tail_ids) - same)
            if len(ids) - kept + TAIL_AGREEMENT > agreement:
                tokens = self.encode(type(text)(text + continuation)).ids
                kept = same = shared_length(ids, tokens)
            if not kept:  # A model gives no probability to the first token of all.
                kept, same, (tokens,) = len(ids), 0, self._encode_plain([continuation])
            splits.append((kept, tokens[same:]))
        shared = min((kept for kept, _ in splits), default=len(ids))
        return Choices(ids, shared, [ids[shared:kept] + rest for kept, rest in splits])

    def _encode_plain(self, texts: Sequence[str]) -> list[list[int]]:
        valid = [_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text) for text in texts]
        return list(self.tokenizer(valid, add_special_tokens=False, verbose=False)["input_ids"])

    def _as_replies(self, text: Templated, continuations: Sequence[str]) -> tuple[str, list[str]]:
        """The template, not the caller, says what opens a reply. A final newline ends the turn."""
        try:
            whole: str = self.apply_template([*text.messages, AIMessage("\0")], reply=False)
        except InputError:
            whole = ""
        before, found, after = whole.rpartition("\0")
        # A finished turn shows how to get past the thinking to where the answer stands.
        opening = before if found and (before.startswith(text) or open_thinking_tag(text)) else text
        prompt = opening.rstrip(" ")
        end = self.tokenizer.eos_token or "\n"
        if found and (mark := _special_openings(self.tokenizer).search(after)):
            specials = special_tokens(self.tokenizer).values()
            token = max((one for one in specials if after.startswith(one, mark.start())), key=len)
            end = after[: mark.start()] + token
        return Templated(prompt), [
            opening[len(prompt) :] + self.escape(one.strip()) + (end if one.endswith("\n") else "")
            for one in continuations
        ]


def open_thinking_tag(prompt: str) -> str:
    """The end of the prompt from the tag on, if it ends by opening the model's thinking."""
    end = len(prompt.rstrip())
    for start in reversed(range(max(end - MAX_TAG_LENGTH, 0), end)):
        tag = prompt[start:end]
        if not tag[0].isalnum() and answer_start(tag) is None:
            is_at_end = answer_start(tag[:-1]) is not None and not tag[0].isspace()
            return prompt[start:] if is_at_end else ""
    return ""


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
