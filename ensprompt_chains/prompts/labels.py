"""Tells the templates in a chain which labels their random nouns must avoid."""

from collections.abc import Sequence
from typing import Any, TypeVar

from ensprompt_chains.prompts.ensemble import EnsembleTemplate
from ensprompt_chains.prompts.nouns import nouns_among
from ensprompt_chains.prompts.stock import copy_with, map_few_shot

T = TypeVar("T")


def with_labels(prompt: T, labels: Sequence[str]) -> T:
    """A prompt or a chain in whose headings no random noun is one of these labels either."""

    def add(part: Any) -> Any:
        is_ours = isinstance(part, EnsembleTemplate)
        return copy_with(part, labels=(*part.labels, *labels)) if is_ours else part

    changed: T = map_few_shot(add, prompt) if nouns_among(labels) else prompt
    return changed
