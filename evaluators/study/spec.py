"""A study: tasks x models x instructions x selectors x formats x k x CoT x seeds, and chains."""

import os
import tomllib
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    Field,
    NonNegativeFloat,
    PositiveInt,
    ValidationError,
    WrapValidator,
    model_validator,
)

from ensprompt_chains import InputError
from ensprompt_chains.errors import given, listed, validated
from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.registry import (
    backend_for,
    backend_named,
    create_model,
    split_at_model,
)
from ensprompt_chains.paths import user_path
from evaluators.metrics.named import import_metrics, names_code
from evaluators.store.rows import Reporting
from evaluators.tasks.benchmarks import names_benchmark
from evaluators.tasks.loading import BUILT_IN
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.sources import HUB_PREFIX
from evaluators.tasks.task import Task
from evaluators.tasks.translation import is_translation

T = TypeVar("T")

MAX_VARIANTS = 10_000
_ALIASES = dict.fromkeys(["max_new_tokens", "max_completion_tokens"], "max_tokens")
_BUNDLED = files(__package__).joinpath("paper")
PAPER_STUDIES = {
    f"paper/{one.name.removesuffix('.toml')}": one for one in sorted(_BUNDLED.iterdir(), key=str)
}


def _several(values: Any) -> Any:
    """One value or a list of them, without repeats. Names may be separated by commas."""
    values = [values] if isinstance(values, str) else values
    if not isinstance(values, list | tuple | range):
        return [values]
    if len(values) > MAX_VARIANTS:
        raise ValueError(f"give at most {MAX_VARIANTS:,} values")
    parts = (map(str.strip, one.split(",")) if isinstance(one, str) else [one] for one in values)
    return [*dict.fromkeys(chain(*parts))]


def _each_checked(values: Any, check: Callable[[Any], Any]) -> Any:
    """An error names the wrong value, where pydantic's would give its position."""
    try:
        return check(_several(values))
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(fault["msg"].replace("Input", f"{fault['input']!r:.40}", 1)) from None


Several = Annotated[tuple[T, ...], WrapValidator(_each_checked)]
OneOrMore = Annotated[Several[T], Field(min_length=1)]


class ModelOptions(BaseModel, frozen=True, extra="forbid"):
    """A model in a study."""

    #: A name for `load_model`, or any LangChain model.
    model: Any = Field(repr=False)
    #: What reports call it.
    name: str | None = None
    #: The arguments of `load_model`, such as `base_url`, `max_tokens` and `chat`.
    options: dict[str, Any] = Field({}, repr=False)
    #: Calls in flight at once, for a model on a server.
    concurrency: int = Field(8, ge=1, le=1000)
    #: The translation layout that suits this model.
    layout: str | None = None

    @classmethod
    def of(cls, model: Any, **settings: Any) -> Self:
        """From a flat table, whose unknown keys go to `load_model`."""
        settings = {_ALIASES.get(name, name): one for name, one in given(settings).items()}
        own = {name: settings.pop(name) for name in cls.model_fields if name in settings}
        if settings and not isinstance(model, str):
            raise InputError(f"{list(settings)} cannot be set on a model that is loaded already.")
        return validated("The model", cls, {"model": model, "options": settings} | own)

    @property
    def label(self) -> str:
        if isinstance(self.model, str):
            return self.name or self.model
        return self.name or backend_for(split_at_model(self.model)[1]).name

    def with_options(self, **defaults: Any) -> Self:
        return self.model_copy(update={"options": defaults | self.options})

    def create(self) -> Callable[[int | None], Model]:
        """Check the model. Returns it for a task's reply length, unless the user has set that."""
        if not isinstance(self.model, str):
            return lambda _: self.model
        model = create_model(self.model, **self.options)
        if "max_tokens" in self.options:
            return lambda _: model
        return cache(lambda length: backend_for(model).with_max_tokens(length) if length else model)


def models_from(models: Any, options: Mapping[str, Any]) -> list[ModelOptions]:
    """From one model, a list of them, or a dict of them by name."""
    named = (
        models.items() if isinstance(models, Mapping) else [(None, one) for one in listed(models)]
    )
    return [ModelOptions.of(one, **given({"name": name}) | dict(options)) for name, one in named]


class Study(BaseModel, frozen=True, extra="forbid"):
    """Every combination of these is run. Vanilla is always among the formats."""

    title: str = ""
    tasks: tuple[TaskOptions, ...] = Field(min_length=1)
    models: tuple[ModelOptions, ...] = ()
    #: Whole chains by name, or where to import them from. The first is the baseline.
    chains: dict[str, Any] = Field({}, repr=False)
    #: By name. They replace each task's own.
    instructions: dict[str, str] = {}
    #: By default Vanilla and ERR, or with `instructions`, Vanilla alone.
    formats: Several[str] | None = None
    #: By default each task's own, or with `instructions`, its last.
    selectors: Several[str] = ()
    cot: OneOrMore[bool] = (False,)
    seeds: OneOrMore[int] = (0,)
    k: OneOrMore[PositiveInt] = (4,)
    #: Whether to try `classification_chain` too. "auto" tries it where a task suits it.
    classifier: bool | Literal["auto"] = False
    #: Whether a task's models share one table. By default, if there are instructions or chains.
    compare_models: bool | None = None
    #: For a million input and output tokens, by the name of a model or a chain.
    prices: dict[str, tuple[NonNegativeFloat, NonNegativeFloat]] = {}
    #: The loss that a cheaper variant may cost, in the metric's units.
    margin: NonNegativeFloat | None = None

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [*(one.label for one in self.models), *self.chains]
        if not names:
            raise ValueError("give at least one model or chain")
        if others := self.prices.keys() - names:
            raise ValueError(f"`prices` names {sorted(others)}. Use the names {names}")
        if self.instructions and not self.models:
            raise ValueError("`instructions` need a model, as a chain has its own")
        if self.instructions and any(one.instruction for one in self.tasks):
            raise ValueError("give `instruction` or `instructions`, not both")
        if self.instructions and any(map(_has_own_wording, self.tasks)):
            raise ValueError(
                "`instructions` cannot reword a `prompt`, a loaded task, a benchmark or a "
                "translation. Leave them out, or give them with rows alone"
            )
        return self

    @property
    def reporting(self) -> Reporting:
        together = bool(self.instructions) if self.compare_models is None else self.compare_models
        return Reporting(
            compare_models=together or bool(self.chains), prices=self.prices, margin=self.margin
        )

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Check the fields. One that is None was not given."""
        return validated("The study", cls, given(fields))


def _has_own_wording(task: TaskOptions) -> bool:
    is_loaded = isinstance(task.data, Task)
    return task.prompt is not None or is_loaded or names_benchmark(task) or is_translation(task)


def load_study(
    path: str | os.PathLike[str],
    *,
    model: Any = None,
    model_options: dict[str, Any] | None = None,
    allow_code: bool = False,
    **task_options: Any,
) -> Study:
    """Read a study file, or one of `PAPER_STUDIES`. The other arguments override it.

    A metric or chain that the file names as `module:name` is imported only with `allow_code`.
    """
    try:
        fields = tomllib.loads(
            PAPER_STUDIES.get(str(path), user_path(path)).read_text(encoding="utf-8-sig")
        )
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. "
            f"Give a TOML file, or one of: {', '.join(PAPER_STUDIES)}."
        ) from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    overrides = given(task_options)
    shared = fields.pop("every_task", {})
    if not isinstance(shared, dict):
        raise InputError("`every_task` must be a table: write [every_task] above its options.")
    tasks = [shared | one for one in _entries(fields, "tasks", "data")]
    if any("cot" in task for task in tasks):
        raise InputError("`cot` belongs at the top of the study, such as cot = [false, true].")
    lists_models = fields.get("models") or (model is None and not fields.get("chains"))
    models = _entries(fields, "models", "model") if lists_models else []
    if model is not None:  # One of the file's own models keeps its settings.
        named = model.items() if isinstance(model, Mapping) else ((m, m) for m in listed(model))
        models = [
            one | ({} if name == wanted else {"name": name})
            for name, wanted in named
            for one in [own for own in models if own["model"] == wanted] or [{"model": wanted}]
        ]
    settings = given(model_options or {})
    folder = user_path(path).parent
    if "metric" not in overrides:
        tasks = [_with_own_metrics(folder, one, is_allowed=allow_code) for one in tasks]
    fields["tasks"] = [
        TaskOptions.of(**_resolve_task_paths(folder, one) | overrides) for one in tasks
    ]
    fields["models"] = [
        ModelOptions.of(**(one if model else _resolve_model_path(folder, one)) | settings)
        for one in models
    ]
    if isinstance(chains := fields.get("chains"), dict):
        if chains and not allow_code:
            raise InputError(
                f"The chains in {path} are code. If you trust it, add --allow-code "
                "(in Python, `allow_code=True`)."
            )
        fields["chains"] = {name: _resolve_code_path(folder, one) for name, one in chains.items()}
    return Study.of(**fields)


def _entries(fields: dict[str, Any], name: str, key: str) -> list[dict[str, Any]]:
    entries = [one if isinstance(one, dict) else {key: one} for one in listed(fields.get(name))]
    if not entries or not all(isinstance(one.get(key), str) for one in entries):
        raise InputError(
            f'The study needs {name} = ["..."], or [[{name}]] tables that each have {key} = "...".'
        )
    return entries


def _with_own_metrics(folder: Path, task: dict[str, Any], *, is_allowed: bool) -> dict[str, Any]:
    """The task's options with its own metrics imported, files being relative to the study."""
    metrics = listed(task.get("metric"))
    if not (named := list(filter(names_code, metrics))):
        return task
    if not is_allowed:
        raise InputError(
            f"The study's metric {named[0]!r} would run code. If you trust it, pass --allow-code "
            "(in Python, `allow_code=True`)."
        )
    located = [_resolve_code_path(folder, one) if one in named else one for one in metrics]
    return task | {"metric": import_metrics(located)}


def _resolve_task_paths(folder: Path, task: dict[str, Any]) -> dict[str, Any]:
    """The task's options, with paths taken as relative to the study file."""

    def locate(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(locate, value))
        is_path = (
            isinstance(value, str) and value not in BUILT_IN and not value.startswith(HUB_PREFIX)
        )
        return str(folder / user_path(value)) if is_path else value

    return task | {
        key: locate(task[key])
        for key in ("data", "examples", "data_dir", "references", "schema")
        if key in task
    }


def _resolve_code_path(folder: Path, reference: Any) -> Any:
    return str(folder / reference) if ".py:" in str(reference) else reference


def _resolve_model_path(folder: Path, entry: dict[str, Any]) -> dict[str, Any]:
    """The model's options, with a folder of weights taken as relative to the study file."""
    provider, _, name = entry["model"].partition(":")
    if not name or not (folder / name).is_dir() or not backend_named(entry["model"]).is_local:
        return entry
    return {"name": entry["model"]} | entry | {"model": f"{provider}:{folder / name}"}
