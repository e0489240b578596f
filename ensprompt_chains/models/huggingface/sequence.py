"""One sequence being generated: its settings, the choice of each token, and when it ends."""

import json
import re
from asyncio import CancelledError
from collections.abc import Collection, Sequence
from contextvars import copy_context
from itertools import takewhile
from random import Random
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import BaseModel, NonNegativeFloat, PositiveInt, ValidationError
from transformers import PreTrainedTokenizerBase

from ensprompt_chains.answers.cleaning import answer_start
from ensprompt_chains.answers.schemas import Schema
from ensprompt_chains.concurrency import raise_if_cancelled
from ensprompt_chains.errors import InputError, unknown
from ensprompt_chains.models.huggingface.constraint import Constraint
from ensprompt_chains.models.huggingface.drafts import Drafter
from ensprompt_chains.models.huggingface.encoding import (
    MAX_TAG_LENGTH,
    open_thinking_tag,
    special_tokens,
)
from ensprompt_chains.models.huggingface.kv_cache import shared_length

# These common ones may be given directly, and not inside `chat_template_kwargs`.
TEMPLATE_OPTIONS = ("enable_thinking", "thinking", "thinking_budget", "reasoning_effort")
_SPACE = re.compile(r"\s*")
_SPACE_AND_TAGS = re.compile(r"(?:\s|<[^\s<>]+>)*")


class Settings(BaseModel, frozen=True, allow_inf_nan=False):
    """What a call can override. At temperature 0 decoding is greedy and the seed has no effect."""

    max_tokens: PositiveInt
    temperature: NonNegativeFloat
    seed: int
    chat_template_kwargs: dict[str, Any] | None
    json_schema: str | None
    allow_empty: bool

    #: With transformers' own names, which `of` takes or refuses, and `from_pretrained` never gets.
    OPTIONS: ClassVar = (
        *("max_tokens", "temperature", "seed", "chat_template_kwargs", *TEMPLATE_OPTIONS),
        *("json_schema", "allow_empty"),
        *("max_new_tokens", "do_sample", "top_k", "top_p", "repetition_penalty", "stop"),
    )

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Check the options, which may also be spelled as `HuggingFacePipeline` spells them."""
        options |= options.pop("pipeline_kwargs", None) or {}
        if "max_new_tokens" in options:
            options["max_tokens"] = options.pop("max_new_tokens")
        if direct := {name: options.pop(name) for name in TEMPLATE_OPTIONS if name in options}:
            options["chat_template_kwargs"] = {**(options["chat_template_kwargs"] or {}), **direct}
        if not isinstance(schema := options.get("json_schema"), str | None):
            options["json_schema"] = json.dumps(Schema.of(schema).json_schema)
        for name in options:
            if name not in cls.model_fields:
                raise unknown("generation option", name, [*cls.model_fields, *TEMPLATE_OPTIONS])
        try:
            return cls(**options)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['loc'][0]}={fault['input']!r}: {fault['msg']}.") from None


class TokenSequence:
    """`tokens` holds the prompt and the reply; `text` what is sure to stay of the reply."""

    def __init__(
        self,
        prompt: Sequence[int],
        *,
        settings: Settings,
        stops: Sequence[str],
        tokenizer: PreTrainedTokenizerBase,
        end_tokens: Collection[int],
    ) -> None:
        self.tokens = list(prompt)
        self.prompt_length = len(prompt)
        self.max_length = len(prompt) + settings.max_tokens
        self.text = ""
        self.finish_reason: Literal["stop", "length"] | None = None
        self._temperature, self._allow_empty = settings.temperature, settings.allow_empty
        self._random = Random(f"{settings.seed} {self.tokens}")
        self._stops = [stop for stop in stops if stop]
        self._tokenizer = tokenizer
        self._end_tokens = end_tokens
        self._caller = copy_context()  # Another caller's thread may be the one to generate it.
        # Decoded with nothing before it, a SentencePiece reply would lose its opening space.
        self._anchor = tokenizer.encode("a", add_special_tokens=False)
        self._anchor_length = len(tokenizer.decode(self._anchor))
        # The reply repeats it, or a reader could not tell unfinished thinking from an answer.
        self._thinking_tag = open_thinking_tag(self._decode(self.tokens[-MAX_TAG_LENGTH:]))
        self._is_thinking = bool(self._thinking_tag)
        schema = settings.json_schema
        self._constraint = Constraint(schema, tokenizer, end_tokens) if schema else None
        self._drafter = Drafter(self.tokens)

    @property
    def info(self) -> dict[str, Any]:
        return {
            "finish_reason": self.finish_reason,
            "input_tokens": self.prompt_length,
            "output_tokens": len(self.tokens) - self.prompt_length,
        }

    @property
    def is_running(self) -> bool:
        """Whether it is unfinished, and its caller still waits for it."""
        try:
            self._caller.copy().run(raise_if_cancelled)
        except CancelledError:
            return False
        return self.finish_reason is None

    def draft(self, min_chance: float) -> list[int]:
        """A guess at the next tokens."""
        draft = self._drafter.draft(self.max_length - len(self.tokens) - 1, min_chance)
        return list(takewhile(lambda token: token not in self._end_tokens, draft))

    def advance(self, logits: torch.Tensor, best: int) -> None:
        """Choose the next token; `best` is the likeliest. A schema applies after any thinking."""
        token = self._sample(logits) if self._temperature else best
        if token in self._end_tokens and not (self._allow_empty or self.text.strip()):
            ends = torch.tensor([one for one in self._end_tokens if one < len(logits)])
            logits = logits.index_fill(0, ends.to(logits.device), -torch.inf)
            token = self._choose(logits)
        constraint = None if self._is_thinking else self._constraint
        if constraint and self._opens_thinking(token):
            constraint = None
        if constraint:
            if not constraint.allows(token):
                token = self._choose(constraint.mask(logits))
            constraint.add(token)
        self._add(token, constraint)

    def _opens_thinking(self, token: int) -> bool:
        is_first = len(self.tokens) == self.prompt_length
        return is_first and answer_start(self._decode([token])) is None

    def _add(self, token: int, constraint: Constraint | None) -> None:
        """Append a token, and finish at a stop, an end token, a whole value or the length limit."""
        self.tokens.append(token)
        ended = token in self._end_tokens
        written = self.tokens[self.prompt_length : -1 if ended else None]
        text = marked = self._thinking_tag + self._decode(written)
        start = answer_start(text)
        self._is_thinking = start is None and not constraint
        ended = ended or bool(constraint and constraint.is_complete)
        # Special tokens stay only in a reply that thinks, where they may mark the answer.
        if start == 0 and not special_tokens(self._tokenizer).keys().isdisjoint(written):
            text = self._decode(written, skip_special_tokens=True)
        cut = self._first_stop(text, start)
        if cut is not None or ended or len(self.tokens) == self.max_length:
            self.text = text[:cut]
            self.finish_reason = "stop" if cut is not None or ended else "length"
        else:  # A dropped token may yet turn out to open thinking.
            self.text = self._settled(
                text[: None if text is marked else shared_length(text, marked)]
            )

    def _choose(self, logits: torch.Tensor) -> int:
        return self._sample(logits) if self._temperature else int(logits.argmax())

    def _sample(self, logits: torch.Tensor) -> int:
        """Draw a token. The draw depends on the seed and the prompt, never on the batch."""
        cumulative = (logits.cpu().double() / self._temperature).softmax(0).cumsum(0)
        return int(torch.searchsorted(cumulative, self._random.random() * cumulative[-1]))

    def _decode(self, tokens: list[int], *, skip_special_tokens: bool = False) -> str:
        text = self._tokenizer.decode(
            self._anchor + tokens, skip_special_tokens, clean_up_tokenization_spaces=False
        )
        return str(text[self._anchor_length :])

    def _first_stop(self, text: str, start: int | None) -> int | None:
        """Stops count from the answer's first word. One that closes thinking counts anywhere."""
        blank = start is not None and (_SPACE_AND_TAGS if start else _SPACE).match(text, start)
        first_word = blank.end() if blank else len(text)
        cuts = (
            text.find(stop, 0 if start and answer_start(stop) else first_word)
            for stop in self._stops
        )
        return min((cut for cut in cuts if cut >= 0), default=None)

    def _settled(self, text: str) -> str:
        """The text less half a character or the beginning of a stop at its end."""
        text = text.rstrip("\N{REPLACEMENT CHARACTER}")
        begun = (n for stop in self._stops for n in range(len(stop)) if text.endswith(stop[:n]))
        return text[: len(text) - max(begun, default=0)]
