"""Holds a reply to a JSON schema while it is decoded."""

import json
from collections.abc import Collection
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ensprompt_chains.answers.schemas import MAX_SCHEMA_FIELDS
from ensprompt_chains.errors import InputError, ModelError, require
from ensprompt_chains.models.huggingface.grammar import lark_grammar

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer


class Constraint:
    """The tokens that may come next in one reply."""

    def __init__(self, schema: str, tokenizer: Any, end_tokens: Collection[int]) -> None:
        vocabulary = _vocabulary(tokenizer, len(tokenizer), tuple(sorted(end_tokens)))
        self._matcher = _compiled(schema, vocabulary).deep_copy()
        self._size = vocabulary.vocab_size

    @property
    def is_complete(self) -> bool:
        """Whether the value is whole, and nothing can be added to it."""
        return self._matcher.is_stopped()

    def allows(self, token: int) -> bool:
        """Far cheaper than `mask`, and a model that follows its examples seldom needs more."""
        return token < self._size and self._matcher.validate_tokens([token]) == 1

    def mask(self, logits: torch.Tensor) -> torch.Tensor:
        """The logits, with minus infinity for each token that the schema rules out."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._raise_if_failed()
        allowed = np.unpackbits(bits, count=len(logits), bitorder="little")
        return logits.masked_fill(torch.from_numpy(allowed == 0).to(logits.device), -torch.inf)

    def add(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if self._matcher.is_error():
            raise ModelError(
                f"The reply cannot be held to the schema. Simplify it. {_reason(self._matcher)}"
            )


@lru_cache(maxsize=2)
def _vocabulary(tokenizer: Any, size: int, end_tokens: tuple[int, ...]) -> "LLTokenizer":
    require("local", "llguidance")
    from llguidance.hf import from_tokenizer

    try:
        return from_tokenizer(
            tokenizer, eos_token=[one for one in end_tokens if one < size] or None
        )
    except ValueError as error:
        raise InputError(
            f"{tokenizer.name_or_path} cannot be held to a schema, as llguidance cannot read its "
            f"tokenizer: {error}. Use another model."
        ) from None


@lru_cache(maxsize=16)
def _compiled(schema: str, vocabulary: "LLTokenizer") -> "LLMatcher":
    from llguidance import LLMatcher, LLParserLimits

    # The parser holds a few items for each key that may come next.
    limits = LLParserLimits(max_items_in_row=10 * MAX_SCHEMA_FIELDS, verbose_errors=False)
    matcher = LLMatcher(vocabulary, lark_grammar(json.loads(schema)), log_level=0, limits=limits)
    if matcher.is_error():
        raise InputError(f"A model cannot be held to this schema. Simplify it. {_reason(matcher)}")
    return matcher


def _reason(matcher: "LLMatcher") -> str:
    return "llguidance says: " + " ".join(matcher.get_error().split())[:300]
