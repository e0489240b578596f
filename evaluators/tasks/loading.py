"""One way in to every task."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from ensprompt_chains import InputError
from evaluators.metrics.base import MetricLike, Prediction
from evaluators.metrics.named import load_metric
from evaluators.tasks.benchmarks import BENCHMARKS, benchmark_task
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.sources import HUB_PREFIX
from evaluators.tasks.tabular import tabular_task
from evaluators.tasks.task import Task
from evaluators.tasks.translation import DIRECTIONS, is_translation, translation_task

BUILT_IN = ("demo", *BENCHMARKS, *DIRECTIONS)


def load_task(data: Any, **options: Any) -> Task:
    """A built-in task by name, or a task from a file, `hf:NAME`, a `Dataset` or a list of dicts.

    The options are the fields of `TaskOptions`.
    """
    return task_from(TaskOptions.of(data=data, **options))


def task_from(options: TaskOptions, *, needs_pool: bool = True) -> Task:
    if isinstance(options.data, Task):
        given = options.model_fields_set - {"data", "seed", "metric"}
        options.refuse(*sorted(given), because="the task is loaded already; give it to `load_task`")
        task = options.data.with_items(options.data.items)
        return _with_metrics(task, options)
    task = _load(options, needs_pool=needs_pool)
    task.name = options.name or task.name
    changes = options.model_dump(include={"embeddings", "language", "distinct"}, exclude_none=True)
    task.recipe = task.recipe.model_copy(update={"selection": task.selection.replace(**changes)})
    return _with_metrics(task, options)


def task_for(runnables: Sequence[Any], options: TaskOptions, *, needs_pool: bool) -> Task:
    """Where the targets are objects and the Runnables all return one class, that is the schema.

    Its defaults then count for the fields that a target leaves out.
    """
    task = task_from(options, needs_pool=needs_pool)
    if task.kind != "object" or options.json_schema is not None or isinstance(options.data, Task):
        return task
    first, *others = (getattr(one, "OutputType", None) for one in runnables)
    is_class = (
        isinstance(first, type)
        and issubclass(first, BaseModel)
        and not issubclass(first, BaseMessage)
    )
    if is_class and all(one is first for one in others):
        with suppress(InputError):  # The class may wrap the answer, or the targets not fit it.
            return task_from(
                options.model_copy(update={"json_schema": first}), needs_pool=needs_pool
            )
    return task


def _with_metrics(task: Task, options: TaskOptions) -> Task:
    if options.metrics:
        task.metric, *task.other_metrics = options.metrics
    for metric in options.metrics:
        _try_out(metric, task)
    return task


def _try_out(name: MetricLike, task: Task) -> None:
    """A wrong name, or a metric that does not suit the answers, fails before any call."""
    metric = load_metric(name, language=task.target_language)
    if isinstance(name, str) and not metric.takes_whole_reply and not metric.needs_probabilities:
        target, labels = task.items[0].target, task.labels or ()
        labels = ("no", "yes") if task.kind == "yes_no" else labels
        metric.statistics([Prediction("", target, target, task.kind, labels=labels)])


def _load(options: TaskOptions, *, needs_pool: bool) -> Task:
    name = options.data if isinstance(options.data, str) else None
    if name in BENCHMARKS or is_translation(options):
        options.refuse("choices", "json_schema", because="this task has its own kind of answer")
    if name in BENCHMARKS:
        return benchmark_task(options)
    if name == "demo":
        tickets = files(__package__).joinpath("demo_tickets.csv")
        task = tabular_task(options.model_copy(update={"data": tickets}), needs_pool=needs_pool)
        task.name = "demo"
        task.notes.append("The tickets were written for this project and are model-labelled.")
        return task
    if is_translation(options):
        return translation_task(options, needs_pool=needs_pool)
    if name is not None and not name.startswith(HUB_PREFIX) and not Path(name).exists():
        raise InputError(
            f"{name!r} is neither a file nor a task. Give a file's path, {HUB_PREFIX}NAME for a "
            f"Hugging Face data set, or one of: {', '.join(BUILT_IN)}."
        )
    return tabular_task(options, needs_pool=needs_pool)
