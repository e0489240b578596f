"""Why a reply ended, in each provider's words."""

from collections.abc import Mapping
from typing import Any, Literal

from langchain_core.messages import BaseMessage

from ensprompt_chains.answers.cleaning import is_all_thinking
from ensprompt_chains.errors import CutOffError, RefusalError, ServiceError

FinishReason = Literal["stop", "length", "refusal", "error"]

_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_WORDS: dict[FinishReason, tuple[str, ...]] = {
    "length": (
        *("length", "max_tokens", "max_output_tokens", "token_limit", "error_limit"),
        "model_context_window_exceeded",
    ),
    "refusal": (
        *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "error_toxic"),
        # Gemini's.
        *("safety", "recitation", "blocklist", "prohibited_content", "spii", "language", "other"),
        *("model_armor", "escalation"),
    ),
    "error": ("error", "failed", "abort", "cancelled", "insufficient_system_resource"),
}


class CutOffText(str):
    """A reply or an answer that the token limit ended. A plain string has no metadata to say so."""


def finish_reason(metadata: Mapping[str, Any]) -> FinishReason:
    """From a message's `response_metadata` or a completion's `generation_info`."""
    if (metadata.get("prompt_feedback") or {}).get("block_reason"):  # Gemini blocked the prompt.
        return "refusal"
    said = [metadata.get(field) for field in _FIELDS]
    said += [(metadata.get("incomplete_details") or {}).get("reason"), metadata.get("status")]
    # Adding a stream's chunks joins their strings, so the last reason is at the end.
    word = str(next(filter(None, said), "")).lower()
    return next((reason for reason, words in _WORDS.items() if word.endswith(words)), "stop")


def is_cut_off(reply: str | BaseMessage) -> bool:
    if isinstance(reply, str):
        return isinstance(reply, CutOffText)
    return finish_reason(reply.response_metadata) == "length"


def reaches_the_cut(output: object, reply: str) -> bool:
    """Whether an output that was taken from a cut-off reply runs to its end, so may be partial."""
    if isinstance(output, dict | list):
        parts = output.values() if isinstance(output, dict) else output
        return any(reaches_the_cut(part, reply) for part in parts)
    part, whole = str(output).strip().casefold(), reply.rstrip().casefold()
    is_embedded = " " in whole.lstrip() and whole.lstrip() in part  # One word may match by chance.
    return is_embedded or (bool(part) and whole.find(part) == len(whole) - len(part) >= 0)


def reply_text(reply: str | BaseMessage) -> str:
    """A reply's text. A refusal, or a reply cut off before it began, is an error, not ""."""
    if not isinstance(reply, str):
        _raise_if_withheld(reply)
    text = reply if isinstance(reply, str) else str(reply.text)
    if is_all_thinking(text, cut_off=is_cut_off(reply)):
        raise CutOffError("The model used all its tokens on thinking. Raise max_tokens.")
    if is_cut_off(reply) and not text.strip() and not getattr(reply, "tool_calls", None):
        raise CutOffError("The model used all its tokens before it replied. Raise max_tokens.")
    return text


def _raise_if_withheld(reply: BaseMessage) -> None:
    blocks: Any = reply.content
    refusals = [block.get("refusal") for block in blocks if isinstance(block, dict)]
    if refusal := reply.additional_kwargs.get("refusal") or next(filter(None, refusals), None):
        raise RefusalError(f"The model refused: {refusal}")
    reason = finish_reason(reply.response_metadata)
    if reason == "refusal":
        raise RefusalError("The model refused, or the provider's content filter blocked the reply.")
    if reason == "error":
        raise ServiceError("The server failed in the middle of the reply. Try again.")
