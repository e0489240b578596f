"""`evaluate` scores any Runnable as it is. `compare` is a study of one task."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from langchain_core.runnables import Runnable

from ensprompt_chains import InputError, ModelError
from ensprompt_chains.concurrency import run_in_thread
from ensprompt_chains.prompts.stock import guard_examples
from evaluators.execution.cells import Cell
from evaluators.execution.runner import open_runner
from evaluators.results.baseline import Baseline, Outcomes
from evaluators.results.findings import Findings
from evaluators.results.scoring import with_worst_scores
from evaluators.results.tables import Summary
from evaluators.study.run import run_study
from evaluators.study.spec import ModelOptions, Study, as_list
from evaluators.tasks.loading import task_from
from evaluators.tasks.options import TaskOptions


@dataclass(frozen=True, kw_only=True)
class Evaluation(Summary):
    """A summary, with each item's outcome in the task's order."""

    #: The answer read from the output; None if it had none; an exception if the chain failed.
    answers: list[Any] = field(repr=False)
    #: None where the service failed.
    scores: list[float | None] = field(repr=False)
    signature: str = field(repr=False)
    #: What a reader of the score must know.
    notes: list[str]
    #: What `save` and `assert_not_worse` read.
    outcomes: Outcomes = field(repr=False, compare=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a baseline for `assert_not_worse`. It holds scores, and no item's text."""
        Baseline.of(self.outcomes).write(Path(path))


def evaluate(
    chain: Runnable[Any, Any],
    task: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    concurrency: int = 8,
    **task_options: Any,
) -> Evaluation:
    """Invoke a chain with each item's inputs, as a dict, and score what it returns.

    `task` is a loaded task, or data as for `load_task`, all of whose rows are then test items.
    With `out`, replies and a report are saved there, and a rerun pays only for new prompts.
    """
    if not isinstance(chain, Runnable):
        raise InputError(
            f"The chain is a {type(chain).__name__}. Give a Runnable, such as a RunnableLambda."
        )
    if concurrency < 1:
        raise InputError(f"concurrency is {concurrency}. Allow at least one call at a time.")
    loaded = task_from(TaskOptions.of(data=task, **task_options), needs_pool=False)
    cell = Cell(loaded, "chain", guard_examples(chain), concurrency=concurrency)
    with open_runner(None if out is None else Path(out), [loaded]) as runner:
        findings, (scored,) = runner.run([cell])
        (statistics,) = with_worst_scores([scored.statistics])
        answered = sorted(scored.answers)
        metric = runner.scorer(loaded).metric
        values = metric.aggregate(statistics[answered], 1)
    (table,), (result,) = findings.tables, findings.results
    if result.pending:
        raise ModelError(f"Too many calls failed in a row. The first: {scored.first_error}")
    scores = dict(zip(answered, np.ravel(values).tolist(), strict=True))
    answers = scored.answers | {i: ModelError(error) for i, error in scored.errors.items()}
    return Evaluation(
        **{one.name: getattr(result, one.name) for one in fields(Summary)},
        answers=[answers[i] for i in range(len(loaded.items))],
        scores=[scores.get(i) for i in range(len(loaded.items))],
        signature=table.signature,
        notes=[*table.notes, *findings.notes],
        outcomes=Outcomes(
            loaded.items, scored.statistics, metric, table.signature, loaded.kind, loaded.input_keys
        ),
    )


async def aevaluate(chain: Runnable[Any, Any], task: Any, **options: Any) -> Evaluation:
    """`evaluate`, with the chain's async methods on the caller's event loop."""
    return await run_in_thread(partial(evaluate, chain, task, **options))


def compare(
    data: Any,
    model: Any,
    *,
    formats: Sequence[str] = ("vanilla", "err"),
    selectors: Sequence[str] = (),
    k: int = 4,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    cot: bool = False,
    out: str | os.PathLike[str] | None = None,
    max_calls: int | None = None,
    model_options: Mapping[str, Any] | None = None,
    **task_options: Any,
) -> Findings:
    """Score each format with each selector, and test it against Vanilla.

    `data` and `task_options` are as for `load_task`; with `prompt=`, that prompt is the baseline.
    A list of models gives a table for each.
    `seed` decides the split, examples and nouns; `seeds` averages over several draws of the
    last two. With `out`, replies, recipes and a report are saved there, and a rerun resumes.
    """
    study = Study.of(
        tasks=[TaskOptions.of(data=data, seed=seed, **task_options)],
        models=[ModelOptions.of(one, **model_options or {}) for one in as_list(model)],
        formats=formats,
        selectors=selectors,
        k=k,
        cot=cot,
        seeds=seed if seeds is None else seeds,
    )
    return run_study(study, out, max_calls=max_calls)
