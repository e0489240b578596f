"""Which of OpenAI's models think, and when."""

import re
from typing import Any

from ensprompt_chains.models.openai.clients import host_of

_REASONING_NAME = re.compile(r"(?!.*chat)(.*/)?(o\d|gpt-[5-9])([-.]|$)", re.I)
# Dated names have no profile, and an older langchain-openai's profiles list no efforts.
_THINKS_ONLY_IF_ASKED = re.compile(r"gpt-5\.[1-4](-mini|-nano)?(-[\d-]+)?", re.I)


def is_reasoning_model(model: Any) -> bool:
    """Whether it is one of OpenAI's that can think before it replies."""
    # An Azure deployment can have any name, so there the user's settings tell.
    is_told = host_of(model).endswith(".azure.com") and model.reasoning_effort
    is_listed = (model.profile or {}).get("reasoning_output")
    return bool(is_told or is_listed or _REASONING_NAME.match(model.model_name or ""))


def given_effort(model: Any) -> str | None:
    return model.reasoning_effort or (model.reasoning or {}).get("effort") or None


def default_effort(model: Any) -> str:
    """How hard a reasoning model thinks unless told otherwise."""
    profile = model.profile or {}
    can_skip = "none" in profile.get("reasoning_effort_levels", ()) and profile.get("temperature")
    skips = can_skip or _THINKS_ONLY_IF_ASKED.fullmatch(model.model_name or "")
    return profile.get("reasoning_effort_default") or ("none" if skips else "medium")
