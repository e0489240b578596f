"""A whole chain but for its model, as a small file. The evaluator saves one; an app loads it."""

import json
import os
import threading
import warnings
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any, Literal, Self

from langchain_core.embeddings import Embeddings
from langchain_core.messages import (
    BaseMessage,
    convert_to_messages,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import RunnableSequence
from pydantic import (
    BaseModel,
    Field,
    PositiveInt,
    RootModel,
    ValidationError,
    field_validator,
    model_validator,
)

from ensprompt_chains.answers import AnswerKind
from ensprompt_chains.answers.schemas import JsonSchema, Schema
from ensprompt_chains.chains.choices import with_choices_from
from ensprompt_chains.chains.few_shot import few_shot_chain
from ensprompt_chains.classification.settings import CANDIDATES, ClassifierSettings
from ensprompt_chains.errors import InputError, explain_invalid
from ensprompt_chains.files import read_examples
from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.registry import backend_for, load_model
from ensprompt_chains.paths import write_atomically
from ensprompt_chains.prompts import convert
from ensprompt_chains.prompts.chat_layout import ChatLayout
from ensprompt_chains.prompts.layout import Layout
from ensprompt_chains.prompts.stock import selector_of
from ensprompt_chains.prompts.values import plain_json, shown_as_json
from ensprompt_chains.retrieval.pool import pack, unpack
from ensprompt_chains.selectors.base import Example, ExampleSelector
from ensprompt_chains.selectors.editing import Inputs
from ensprompt_chains.selectors.named import Selection

Prompt = BasePromptTemplate[Any]

_VERSION = 2
_POOL_SUFFIX = ".pool.jsonl"
_PACKED = "$packed"
_MESSAGES = "$messages"
_OBJECT = "$object"
# Or a slow save could replace a later one.
_saving = threading.Lock()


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
        write_atomically(Path(path), [self.to_json()])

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


class LoadedChain(RunnableSequence[Any, Any]):
    """A plain sequence, with the same methods for its examples as a classifier has."""

    @property
    def selector(self) -> ExampleSelector:
        return selector_of(self)

    def upsert_example(self, example: Example) -> None:
        """Put an example in place of those with the same input, or else add it."""
        self.selector.upsert_example(example)

    def remove_example(self, example: Inputs) -> bool:
        """Remove the examples with this input, and tell whether there were any."""
        return self.selector.remove_example(example)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recipe, with the examples as they are now beside it."""
        save_recipe(self, path)

    @classmethod
    def lc_id(cls) -> list[str]:
        return RunnableSequence.lc_id()  # Tracers and `loads` know that one.


def load_chain(
    path: str | os.PathLike[str],
    model: Model | str | None,
    *,
    prompt: Prompt | None = None,
    embeddings: Embeddings | str | None = None,
    refit: bool = False,
) -> Model:
    """The chain that a recipe describes, on a model or a name for `load_model`.

    `embeddings`, `refit` and a model of None are for a classifier.
    """
    recipe = Recipe.read(Path(path))
    if recipe.classifier is not None:
        from ensprompt_chains.chains.classification import ClassificationChain

        return ClassificationChain.load(
            recipe, Path(path).parent, model, prompt=prompt, embeddings=embeddings, refit=refit
        )
    if model is None:
        raise InputError(f"The recipe {path} is no classifier, so it needs a model.")
    template = _template(recipe, Path(path), prompt)
    if isinstance(model, str):
        model = load_model(model)
        if recipe.max_tokens:
            model = backend_for(model).with_max_tokens(recipe.max_tokens)
    chain = recipe.chain(template, model)
    if recipe.choices_key:
        chain = with_choices_from(recipe.choices_key, chain)
    return LoadedChain(first=chain.first, middle=chain.middle, last=chain.last, name=chain.name)


def load_recipe(path: str | os.PathLike[str], *, prompt: Prompt | None = None) -> Prompt:
    """The prompt template alone."""
    return _template(Recipe.read(Path(path)), Path(path), prompt)


def _template(recipe: Recipe, path: Path, prompt: Prompt | None) -> Prompt:
    if recipe.classifier is not None:
        warnings.warn(
            f"{path} is a classifier, and its prompt alone is less accurate. Use load_chain.",
            stacklevel=3,
        )
        selection = Selection(k=8, input_keys=recipe.classifier.input_keys)
        recipe = recipe.model_copy(update={"classifier": None, "selection": selection})
        template = _template(recipe, path, prompt)
        return template.partial(**{CANDIDATES: ", ".join(recipe.labels or ())})
    if recipe.selection is None:
        return recipe.build(None, prompt=prompt)
    if recipe.pool is None:
        raise InputError(f'The recipe {path} names no examples. Add "pool": "examples.csv".')
    examples = read_pool(path.parent / recipe.pool, recipe.selection.input_keys or ())
    selector = recipe.selection.build(examples)
    selector.recipe = recipe
    return recipe.build(selector, prompt=prompt)


def save_recipe(loaded: Prompt | Model, path: str | os.PathLike[str]) -> None:
    """Write the recipe of a loaded prompt or chain, with its examples as they are now."""
    path, selector = Path(path).expanduser(), selector_of(loaded)
    if (recipe := selector.recipe) is None:
        raise InputError(
            "These examples are not a recipe's, so they cannot be saved to one. Pass what "
            "load_chain or load_recipe gave, or save your own selector's examples yourself."
        )
    try:
        with _saving:
            selection, examples = recipe.selection.as_of_now(selector)
            # Named by its content, so the file that any recipe names stays as it is.
            digest = blake2b(digest_size=6)
            for line in _pool_lines(examples):
                digest.update(line.encode(errors="backslashreplace"))
            pool = write_pool(examples, path.parent, digest.hexdigest())
            recipe.model_copy(update={"selection": selection, "pool": pool}).save(path)
    except OSError as error:
        raise InputError(f"Cannot save the recipe {path}: {error.strerror}.") from error


def write_pool(examples: Iterable[Mapping[str, Any]], folder: Path, name: str) -> str:
    """Save examples exactly as they are, and return the value for a recipe's `pool`."""
    write_atomically(folder / (name + _POOL_SUFFIX), _pool_lines(examples))
    return name + _POOL_SUFFIX


def _pool_lines(examples: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    rows = ({key: _to_json(value) for key, value in one.items()} for one in examples)
    return (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def read_pool(path: Path, columns: tuple[str, ...]) -> Iterator[Example]:
    if not path.name.endswith(_POOL_SUFFIX):
        yield from read_examples(path, columns=columns)
        return
    decode = json.JSONDecoder(object_hook=_from_json).decode
    try:
        with path.open(encoding="utf-8-sig") as lines:
            yield from (decode(line) for line in lines if line.strip())
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the recipe's examples in {path}: {error}. Copy them with the recipe."
        ) from None


def _to_json(value: object) -> object:
    """The value if JSON keeps it; else packed, as a tuple is; else as a prompt shows it."""
    if isinstance(value, list) and any(isinstance(one, BaseMessage) for one in value):
        messages = [one.model_copy(update={"id": None}) for one in convert_to_messages(value)]
        return {_MESSAGES: messages_to_dict(messages)}
    if isinstance(value, BaseMessage):
        return _to_json([value])
    with suppress(TypeError, ValueError):
        if type(value) is str or repr(json.loads(json.dumps(value))) == repr(value):
            return value
    with suppress(TypeError):
        return {_PACKED: b64encode(pack(value)).decode()}
    if isinstance(shown_as_json(value), dict | list):
        return {_OBJECT: plain_json(value), "text": format(value)}
    return format(value)


class _SavedObject(RootModel[Any]):
    """An object's JSON value, which a stock template still prints as it printed the object."""

    _text: str = ""

    def __str__(self) -> str:
        return self._text


def _from_json(fields: dict[str, Any]) -> Any:
    if _MESSAGES in fields:
        return messages_from_dict(fields[_MESSAGES])
    if _OBJECT in fields:
        saved = _SavedObject(fields[_OBJECT])
        saved._text = fields["text"]
        return saved
    return unpack([b64decode(fields[_PACKED])], 1)[0] if _PACKED in fields else fields
