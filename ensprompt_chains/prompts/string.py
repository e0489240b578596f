"""The ensemble formats as a string prompt."""

from pathlib import Path
from typing import Any, Self

from langchain_core.prompt_values import StringPromptValue
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from pydantic import Field, model_validator

from ensprompt_chains.concurrency import run_in_thread
from ensprompt_chains.errors import InputError
from ensprompt_chains.prompts.ensemble import EnsembleTemplate
from ensprompt_chains.prompts.renderer import Rendering
from ensprompt_chains.prompts.stock import StringFewShot


class EnsemblePromptTemplate(EnsembleTemplate, FewShotPromptTemplate):  # type: ignore[misc]
    """A `FewShotPromptTemplate` that puts its examples in headed groups."""

    example_prompt: PromptTemplate

    @model_validator(mode="after")
    def template_is_valid(self) -> Self:
        """The stock check, which can read only a prefix and a suffix that are text."""
        if self.validate_template and isinstance(self.prefix, str) and isinstance(self.suffix, str):
            super().template_is_valid()  # type: ignore[operator]
        return self

    @classmethod
    def from_prompt(cls, prompt: StringFewShot, **options: Any) -> Self:
        """An existing prompt in this class's format, or in the one that `format` names."""
        if not isinstance(prompt, StringFewShot):
            raise InputError(
                f"Expected a FewShotPromptTemplate, not a {type(prompt).__name__}. "
                "For chat prompts, use EnsembleChatPromptTemplate.from_prompt."
            )
        return cls(**cls._converted_fields(prompt, options))

    def format(self, **kwargs: Any) -> str:
        return self.render(kwargs).text

    async def aformat(self, **kwargs: Any) -> str:
        return await run_in_thread(lambda: self.format(**kwargs))

    def to_prompt_value(self, rendering: Rendering) -> StringPromptValue:
        return StringPromptValue(text=rendering.text)

    def _output(self, rendering: Rendering) -> str:
        return rendering.text

    def save(self, file_path: Path | str) -> None:
        raise InputError(
            "LangChain would load this prompt without its headings. Write a recipe for "
            "`load_recipe`, or save the stock prompt and convert it after loading."
        )


class ERRPromptTemplate(EnsemblePromptTemplate):
    """The paper's ERR format: groups of examples under headings that name random nouns."""

    format_name: str = Field("err", alias="format")
