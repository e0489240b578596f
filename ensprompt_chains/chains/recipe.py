"""A prompt as a small file: the evaluator compares recipes, and an app loads one."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from langchain_core.prompts import BasePromptTemplate, FewShotPromptTemplate
from pydantic import BaseModel, ValidationError

from ensprompt_chains.errors import InputError, explain_invalid
from ensprompt_chains.files import read_examples
from ensprompt_chains.prompts.chat import EnsembleChatPromptTemplate
from ensprompt_chains.prompts.layout import Layout
from ensprompt_chains.prompts.string import EnsemblePromptTemplate
from ensprompt_chains.selectors.base import Example, ExampleSelector
from ensprompt_chains.selectors.named import Selection

Prompt = BasePromptTemplate[Any]
_POOL_SUFFIX = ".pool.jsonl"


class Recipe(BaseModel, frozen=True, extra="forbid"):
    """Everything that decides a prompt's text.

    A recipe with no `layout`, or with the selector `own`, was made from a prompt whose parts
    are code, and needs that prompt again.
    """

    version: Literal[1] = 1
    format: str = "err"
    selection: Selection = Selection()
    #: Decides the random nouns. The selection has its own seed.
    seed: int = 0
    best_last: bool = False
    #: Whether the layout shows reasoning before each answer.
    cot: bool = False
    layout: Layout | None = None
    #: The file of examples, relative to the recipe's folder.
    pool: str | None = None

    def build(self, selector: ExampleSelector | None, *, prompt: Prompt | None = None) -> Prompt:
        """The template. `selector` is what `selection` built, or None for `own`."""
        options: dict[str, Any] = {"format": self.format, "seed": self.seed}
        if self.best_last:
            options["best_last"] = True
        if selector is not None:
            options["example_selector"] = selector
        if self.layout is not None and selector is not None:
            return self.layout.template(**options)
        if prompt is None:
            raise InputError(
                "This recipe changes a prompt that has its own selector, messages or code. "
                "Pass that prompt: load_recipe(path, prompt=your_prompt)."
            )
        if isinstance(prompt, FewShotPromptTemplate):
            return EnsemblePromptTemplate.from_prompt(prompt, **options)
        chat: Prompt = EnsembleChatPromptTemplate.from_prompt(prompt, **options)  # type: ignore[call-overload]
        return chat

    def save(self, path: str | os.PathLike[str]) -> None:
        _write(Path(path), [self.model_dump_json(indent=2, exclude_none=True) + "\n"])


def write_pool(examples: Iterable[Mapping[str, Any]], folder: Path, name: str) -> str:
    """Save examples exactly as they are, and return the value for a recipe's `pool`."""
    lines = (json.dumps(dict(one), ensure_ascii=False, default=str) + "\n" for one in examples)
    _write(folder / (name + _POOL_SUFFIX), lines)
    return name + _POOL_SUFFIX


def load_recipe(path: str | os.PathLike[str], *, prompt: Prompt | None = None) -> Prompt:
    """The prompt template that a recipe describes."""
    path = Path(path)
    try:
        fields = json.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(fields, dict) and fields.get("version", 1) != 1:
            raise InputError(
                f"{path} is a version {fields['version']} recipe. Upgrade ensprompt-chains."
            )
        recipe = Recipe.model_validate(fields)
    except ValidationError as error:
        raise explain_invalid(f"The recipe {path}", error) from None
    except (OSError, json.JSONDecodeError, UnicodeError) as error:
        raise InputError(f"Cannot read the recipe {path}: {error}") from None
    if recipe.selection.selector == "own":
        return recipe.build(None, prompt=prompt)
    if recipe.pool is None:
        raise InputError(f'The recipe {path} names no examples. Add "pool": "examples.csv".')
    examples = _read_pool(path.parent / recipe.pool, recipe.selection.input_keys or ())
    return recipe.build(recipe.selection.build(examples), prompt=prompt)


def _read_pool(path: Path, columns: tuple[str, ...]) -> Iterator[Example]:
    if not path.name.endswith(_POOL_SUFFIX):
        yield from read_examples(path, columns=columns)
        return
    try:
        with path.open(encoding="utf-8-sig") as lines:
            yield from (json.loads(line) for line in lines if line.strip())
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the recipe's examples in {path}: {error}. Copy them with the recipe."
        ) from None


def _write(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.partial")
    with unfinished.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(lines)
    unfinished.replace(path)
