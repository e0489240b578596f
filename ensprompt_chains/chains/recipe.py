"""A whole chain but for its model, as a small file. The evaluator saves one; an app loads it."""

import json
import os
from pathlib import Path
from typing import Any, Literal, Self

from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import RunnableSequence
from pydantic import (
    BaseModel,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from ensprompt_chains.answers import AnswerKind
from ensprompt_chains.answers.schemas import JsonSchema, Schema
from ensprompt_chains.chains.few_shot import few_shot_chain
from ensprompt_chains.classification.settings import ClassifierSettings
from ensprompt_chains.errors import InputError, explain_invalid
from ensprompt_chains.models.backend import Model
from ensprompt_chains.paths import user_path, write_atomically
from ensprompt_chains.prompts import convert
from ensprompt_chains.prompts.chat_layout import ChatLayout
from ensprompt_chains.prompts.layout import Layout
from ensprompt_chains.selectors.base import ExampleSelector
from ensprompt_chains.selectors.named import Selection

Prompt = BasePromptTemplate[Any]

_VERSION = 2


class Recipe(
    BaseModel, frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True
):
    """Everything that decides a chain's prompt, and how its reply is read."""

    version: Literal[2] = 2
    format: str = "err"
    #: None keeps the selector of the user's own prompt, which is code.
    selection: Selection | None = Selection()
    #: Decides the random nouns. The selection has its own seed.
    seed: int = 0
    best_last: bool = False
    #: Whether the layout shows reasoning before each answer.
    cot: bool = False
    #: None keeps the text of the user's own prompt, parts of which are code.
    layout: Layout | ChatLayout | None = None
    #: How the answer is read. None takes the cleaned reply whole.
    kind: AnswerKind | None = None
    labels: tuple[str, ...] | None = None
    #: For the kind `choice`, the input that lists each question's options.
    choices_key: str | None = None
    #: The JSON schema of the answer. It is given and saved as `schema`, a name that pydantic uses.
    json_schema: JsonSchema | None = Field(default=None, alias="schema")
    #: The longest reply, for a model that is given by name.
    max_tokens: PositiveInt | None = None
    #: The file of examples, relative to the recipe's folder.
    pool: str | None = None
    #: Makes the chain a `classification_chain`, which scores labels and reads no reply.
    classifier: ClassifierSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or fields.get("version") != 1:
            return fields
        selection = fields.get("selection")
        is_own = isinstance(selection, dict) and selection.get("selector") == "own"
        if isinstance(layout := fields.get("layout"), dict) and "after" in layout:
            fields = fields | {"layout": layout | {"stock_rules": True}}
        return fields | {"version": _VERSION} | ({"selection": None} if is_own else {})

    @field_validator("json_schema")
    @classmethod
    def _check_schema(cls, schema: JsonSchema | None) -> JsonSchema | None:
        return None if schema is None else Schema.of(schema).json_schema

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_text(encoding="utf-8-sig"))
            if isinstance(fields, dict) and fields.get("version", 1) not in (1, _VERSION):
                raise InputError(
                    f"{path} is a version {fields['version']} recipe. Upgrade ensprompt-chains."
                )
            return cls.model_validate(fields)
        except ValidationError as error:
            raise explain_invalid(f"The recipe {path}", error) from None
        except (OSError, json.JSONDecodeError, UnicodeError) as error:
            raise InputError(f"Cannot read the recipe {path}: {error}") from None

    def to_json(self) -> str:
        fields = self.model_dump(mode="json", exclude_none=True)
        fields.setdefault("selection", None)  # Left out, it would be the default.
        return json.dumps(fields, indent=2, ensure_ascii=False) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomically(user_path(path), [self.to_json()])

    @property
    def needs_prompt(self) -> bool:
        """Whether the user's own prompt must be passed again, as parts of it are code."""
        if self.classifier is not None and self.classifier.shots != "selection":
            return self.layout is None
        return self.layout is None or self.selection is None

    def build(self, selector: ExampleSelector | None, *, prompt: Prompt | None = None) -> Prompt:
        """The template. `selector` is what `selection` built."""
        options: dict[str, Any] = {"format": self.format, "seed": self.seed}
        if self.labels:
            options["labels"] = self.labels
        if self.best_last:
            options["best_last"] = True
        if selector is not None:
            options["example_selector"] = selector
            if self.layout is not None:
                return self.layout.template(**options)
        if prompt is None:
            raise InputError(
                "This recipe changes a prompt that has its own selector or other code. "
                "Pass that prompt too, as prompt=your_prompt."
            )
        return convert(prompt, **options)

    def chain(self, template: Prompt, model: Model) -> RunnableSequence[Any, Any]:
        """The chain around the template that `build` gave."""
        return few_shot_chain(
            template, model, kind=self.kind, choices=self.labels, schema=self.json_schema
        )
