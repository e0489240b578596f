"""Why a reply ended, in each provider's words."""

from collections.abc import Mapping
from typing import Any, Literal

from langchain_core.messages import BaseMessage

from ensprompt_chains.answers.cleaning import is_all_thinking
from ensprompt_chains.errors import CutOffError, ModelError

FinishReason = Literal["stop", "length", "refusal", "error"]


class CutOffText(str):
    """A completion that reached the token limit. A plain string has no metadata to say so."""


def finish_reason(metadata: Mapping[str, Any]) -> FinishReason:
    """From a message's `response_metadata` or a completion's `generation_info`."""
    reason = metadata.get("finish_reason") or (metadata.get("incomplete_details") or {}).get(
        "reason"
    )
    if reason in ("length", "max_output_tokens"):
        return "length"
    return "refusal" if reason == "content_filter" else "stop"


def is_cut_off(reply: str | BaseMessage) -> bool:
    if isinstance(reply, str):
        return isinstance(reply, CutOffText)
    return finish_reason(reply.response_metadata) == "length"


def reply_text(reply: str | BaseMessage) -> str:
    """A reply's text. A refusal, or a reply cut off before it began, is an error, not ""."""
    text = reply if isinstance(reply, str) else str(reply.text)
    if is_all_thinking(text, cut_off=is_cut_off(reply)):
        raise CutOffError("The model used all its tokens on thinking. Raise max_tokens.")
    if not isinstance(reply, str) and not text.strip():
        blocks: Any = reply.content
        refusals = [b.get("refusal") for b in blocks if isinstance(b, dict)]
        if refusal := reply.additional_kwargs.get("refusal") or next(filter(None, refusals), None):
            raise ModelError(f"The model refused: {refusal}")
        if finish_reason(reply.response_metadata) == "refusal":
            raise ModelError("The provider's content filter blocked the reply.")
        if is_cut_off(reply):
            raise CutOffError("The model used all its tokens before it replied. Raise max_tokens.")
    return text
