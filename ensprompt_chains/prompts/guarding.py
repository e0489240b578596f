"""Makes stock few-shot templates obey `hold_out`."""

from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import RunnableSerializable

from ensprompt_chains.prompts.ensemble import EnsembleTemplate, FewShot, source_of


def guard_examples(part: Any) -> Any:
    """An equal chain in which every few-shot template gets its examples through our selectors."""
    if isinstance(part, EnsembleTemplate | BaseLanguageModel):
        return part
    if isinstance(part, FewShot):
        return part.model_copy(update={"examples": None, "example_selector": source_of(part)})
    if type(part) in (list, tuple):
        return type(part)(map(guard_examples, part))
    if type(part) is dict:
        return {key: guard_examples(value) for key, value in part.items()}
    if isinstance(part, RunnableSerializable):
        fields = {name: guard_examples(getattr(part, name)) for name in type(part).model_fields}
        return part.model_copy(update=fields)
    return part
