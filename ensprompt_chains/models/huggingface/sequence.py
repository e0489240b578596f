"""One sequence being generated: its settings, the choice of each token, and when it ends."""

from collections.abc import Collection, Sequence
from random import Random
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import BaseModel, NonNegativeFloat, PositiveInt, ValidationError
from transformers import PreTrainedTokenizerBase

from ensprompt_chains.errors import InputError, unknown


class Settings(BaseModel, frozen=True, allow_inf_nan=False):
    """What a call can override. At temperature 0 decoding is greedy and the seed has no effect."""

    max_tokens: PositiveInt
    temperature: NonNegativeFloat
    seed: int

    #: With transformers' own names, which `of` takes or refuses, and `from_pretrained` never gets.
    OPTIONS: ClassVar = (
        *("max_tokens", "temperature", "seed"),
        *("max_new_tokens", "do_sample", "top_k", "top_p", "repetition_penalty", "stop"),
    )

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Check the options, which may also be spelled as `HuggingFacePipeline` spells them."""
        options |= options.pop("pipeline_kwargs", None) or {}
        if "max_new_tokens" in options:
            options["max_tokens"] = options.pop("max_new_tokens")
        for name in options:
            if name not in cls.model_fields:
                raise unknown("generation option", name, cls.model_fields)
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
        self.temperature = settings.temperature
        self._random = Random(f"{settings.seed} {self.tokens}")
        self._stops = [stop for stop in stops if stop]
        self._tokenizer = tokenizer
        self._end_tokens = end_tokens
        # Decoded with nothing before it, a SentencePiece reply would lose its opening space.
        self._anchor = tokenizer.encode("a", add_special_tokens=False)
        self._anchor_length = len(self._decode([]))

    @property
    def info(self) -> dict[str, Any]:
        return {
            "finish_reason": self.finish_reason,
            "input_tokens": self.prompt_length,
            "output_tokens": len(self.tokens) - self.prompt_length,
        }

    def add(self, token: int) -> None:
        """Append a token, and finish at a stop, an end token or the length limit."""
        self.tokens.append(token)
        ended = token in self._end_tokens
        written = self.tokens[self.prompt_length : -1 if ended else None]
        text = self._decode(written)[self._anchor_length :]
        start = len(text) - len(text.lstrip())
        cuts = [cut for stop in self._stops if (cut := text.find(stop, start)) >= 0]
        if cuts or ended or len(self.tokens) == self.max_length:
            self.text = text[: min(cuts, default=None)]
            self.finish_reason = "stop" if cuts or ended else "length"
        else:
            self.text = self._settled(text)

    def sample(self, logits: torch.Tensor) -> int:
        """Draw a token. The draw depends on the seed and the prompt, never on the batch."""
        cumulative = (logits.cpu().double() / self.temperature).softmax(0).cumsum(0)
        return int(torch.searchsorted(cumulative, self._random.random() * cumulative[-1]))

    def _decode(self, tokens: list[int]) -> str:
        return str(
            self._tokenizer.decode(
                self._anchor + tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
        )

    def _settled(self, text: str) -> str:
        """The text less half a character or the beginning of a stop at its end."""
        text = text.rstrip("\N{REPLACEMENT CHARACTER}")
        begun = (n for stop in self._stops for n in range(len(stop)) if text.endswith(stop[:n]))
        return text[: len(text) - max(begun, default=0)]
