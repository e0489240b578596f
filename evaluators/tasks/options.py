"""What a user can say about a task, in Python, on the command line or in a study file."""

from collections.abc import Callable
from inspect import getfullargspec
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from langchain_core.prompts import BasePromptTemplate
from pydantic import BaseModel, BeforeValidator, Field, PositiveInt, SkipValidation, field_validator

from ensprompt_chains import AnswerKind, InputError
from ensprompt_chains.errors import given, listed, unknown, validated
from ensprompt_chains.paths import user_path

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda one: (one,) if isinstance(one, str) else one)
]


class TaskOptions(BaseModel, frozen=True, extra="forbid", arbitrary_types_allowed=True):
    """The keyword arguments of `load_task`."""

    #: A benchmark's name, `demo`, a direction such as `de-en`, a file, `hf:NAME`, or rows.
    data: Any
    name: str | None = None
    limit: PositiveInt | None = None
    #: Decides how rows are split, and which ones `limit` keeps.
    seed: int = 0
    cot: bool = False
    #: One metric or a list of them. The first decides the verdict.
    metric: Any = None
    #: The pool of examples. Without it, they come from `data`.
    examples: Any = None
    #: Whether half of `data` is set aside for that. By default, if it has over 200 rows.
    halve: bool | None = None
    #: The folder that holds the paper's data, in place of a download.
    data_dir: Path | None = None

    inputs: Names = ()
    target: str | None = None
    #: The column of worked reasoning that `cot` shows.
    rationale: str | None = None
    #: The column that lists each question's options.
    choices: str | None = None
    kind: AnswerKind | None = None
    #: Given as `schema`, a name that pydantic uses: a class, a JSON schema or its file.
    json_schema: Any = Field(None, alias="schema")
    instruction: str | None = None
    prompt: SkipValidation[BasePromptTemplate[Any] | None] = None

    #: The direction of the user's own translation files, such as `de-en`.
    translate: str | None = None
    #: Translations that are aligned by line with `data`.
    references: Path | None = None
    layout: str | None = None

    embeddings: str | None = None
    #: The inputs' language, for the selectors that parse them.
    language: str | None = None
    distinct: bool = True

    @field_validator("data", "examples", "data_dir", "references", "json_schema")
    @classmethod
    def _with_home_folder(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and all(isinstance(one, str | Path) for one in value):
            return type(value)(map(cls._with_home_folder, value))
        is_in_home = isinstance(value, str | Path) and str(value).startswith("~")
        return user_path(value) if is_in_home else value

    @classmethod
    def of(cls, caller: Callable[..., Any] | None = None, /, **options: Any) -> Self:
        """Check the options. One that is None was not given. An error lists the `caller`'s too."""
        names = [field.alias or name for name, field in cls.model_fields.items()]
        for name in options.keys() - names:
            own = getfullargspec(caller).kwonlyargs if caller else []
            raise unknown("option", name, sorted({*own, *names}))
        if options.get("kind") not in (None, *get_args(AnswerKind)):
            raise unknown("kind of answer", options["kind"], get_args(AnswerKind))
        return validated("The task", cls, given(options))

    @property
    def metrics(self) -> list[Any]:
        return listed(self.metric)

    def refuse(self, *names: str, because: str) -> None:
        """Raise if any of these options was given, so that none is silently ignored."""
        for name in names:
            value = getattr(self, name)
            if (
                value is not None
                and value is not False
                and not (isinstance(value, tuple) and not value)
            ):
                shown = type(self).model_fields[name].alias or name
                raise InputError(f"The option `{shown}` does not apply: {because}. Leave it out.")
