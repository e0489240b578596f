"""Scores any Runnable, as it is."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable

from ensprompt_chains import InputError, ModelError, extract_answer, hold_out
from ensprompt_chains.answers.finish_reasons import reply_text
from ensprompt_chains.models.backend import unwrap
from ensprompt_chains.models.registry import backend_for
from ensprompt_chains.models.secrets import without_secrets
from ensprompt_chains.prompts.stock import guard_examples
from evaluators.metrics.accuracy import FunctionMetric
from evaluators.metrics.base import Metric
from evaluators.metrics.named import load_metric
from evaluators.progress import progress_bar
from evaluators.study.engine import raise_if_fatal
from evaluators.summary import Summary, prediction_for
from evaluators.tasks.loading import task_from
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.task import Item, Task

_BATCH = 64


@dataclass(frozen=True, kw_only=True)
class Evaluation(Summary):
    """A summary, with each item's outcome in the task's order."""

    #: The answer read from the output; None if it had none; the exception if the call failed.
    answers: list[Any] = field(repr=False)
    #: None where the call failed.
    scores: list[float | None] = field(repr=False)
    signature: str = field(repr=False)


def evaluate(
    chain: Runnable[Any, Any], task: Any, *, concurrency: int = 8, **task_options: Any
) -> Evaluation:
    """Invoke a chain with each item's inputs, as a dict, and score what it returns.

    `task` is a loaded task, or data as for `load_task`, all of whose rows are then test items.
    `metric` may be a function of the chain's whole output and the target.
    """
    if not isinstance(chain, Runnable):
        raise InputError(
            f"The chain is a {type(chain).__name__}. Give a Runnable, such as a RunnableLambda."
        )
    metric = task_options.pop("metric", None) if isinstance(task, Task) else None
    task = task_from(TaskOptions.of(data=task, **task_options), needs_pool=False)
    with closing(load_metric(metric or task.metric, language=task.target_language)) as measure:
        measure.prepare()
        outputs = _outputs(guard_examples(chain), task, concurrency)
        answers = [
            _answer(output, item, task, measure)
            for output, item in zip(outputs, task.items, strict=True)
        ]
        done = [i for i, answer in enumerate(answers) if not isinstance(answer, Exception)]
        if not done:
            raise ModelError(
                f"Every call failed. The first: {without_secrets(repr(answers[0]), chain)}"
            )
        statistics = measure.statistics([prediction_for(task.items[i], answers[i]) for i in done])
        scores = dict(zip(done, np.ravel(measure.aggregate(statistics, 1)).tolist(), strict=True))
        return Evaluation.of(
            statistics,
            measure,
            [task.items[i] for i in done],
            unparsed=sum(answer is None for answer in answers),
            errors=len(answers) - len(done),
            answers=answers,
            scores=[scores.get(i) for i in range(len(answers))],
            signature=measure.signature,
        )


def _outputs(chain: Runnable[Any, Any], task: Task, concurrency: int) -> Iterator[Any]:
    # A local model batches by itself, and a limit would only split its batches.
    limit = (
        None
        if any(backend_for(s).is_local for s in getattr(unwrap(chain)[0], "steps", ()))
        else concurrency
    )
    size = max(_BATCH, 8 * concurrency)
    with progress_bar(task.name, len(task.items)) as bar:
        for start in range(0, len(task.items), size):
            inputs = [dict(item.inputs) for item in task.items[start : start + size]]
            with hold_out(task.input_keys, inputs):
                outputs = chain.batch(inputs, {"max_concurrency": limit}, return_exceptions=True)
            for output in outputs:
                if isinstance(output, Exception):
                    raise_if_fatal(output, chain)
            bar.update(len(inputs))
            yield from outputs


def _answer(output: Any, item: Item, task: Task, metric: Metric) -> Any:
    if isinstance(output, BaseMessage):
        try:
            output = reply_text(output)
        except ModelError as error:
            return error
    if output is None or isinstance(output, Exception) or isinstance(metric, FunctionMetric):
        return output
    if not isinstance(output, str | int | float):
        raise InputError(
            f"The chain returns a {type(output).__name__}, not an answer. Pick the answer out, as "
            'with chain.pick("answer"), or pass a function as the metric.'
        )
    text = str(output)
    return extract_answer(text, task.kind, item.choices or task.labels) if task.kind else text
