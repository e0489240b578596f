"""`evaluate` scores any Runnable as it is. A comparison is a study of one task."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable

from ensprompt_chains import InputError, ModelError
from ensprompt_chains.concurrency import run_in_thread
from ensprompt_chains.paths import user_path
from evaluators.execution.cells import chain_cell
from evaluators.execution.runner import open_runner
from evaluators.results.baseline import Baseline, Outcomes
from evaluators.results.findings import Findings
from evaluators.results.tables import Summary
from evaluators.study.run import run_study
from evaluators.study.spec import Study, models_from
from evaluators.tasks.loading import task_for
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
        Baseline.of(self.outcomes).write(user_path(path))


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
    if concurrency < 1:
        raise InputError(f"concurrency is {concurrency}. Allow at least one call at a time.")
    loaded = task_for(
        [chain], TaskOptions.of(evaluate, data=task, **task_options), needs_pool=False
    )
    cell = chain_cell(loaded, "chain", chain, concurrency=concurrency)
    with open_runner(None if out is None else user_path(out), [loaded]) as runner:
        findings, (scored,) = runner.run([cell])
        metric = runner.scorer(loaded).metric
    (table,), (result,) = findings.tables, findings.results
    if result.pending:
        raise ModelError(f"Too many calls failed in a row. The first: {scored.first_error}")
    scores = table.outcomes.cells[result.name][0].item_scores(metric.aggregate)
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
    formats: Sequence[str] | None = None,
    selectors: Sequence[str] = (),
    instructions: Mapping[str, str] | None = None,
    chains: Mapping[str, Any] | None = None,
    k: int | Sequence[int] = 4,
    classifier: bool | None = None,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    cot: bool = False,
    prices: Mapping[str, tuple[float, float]] | None = None,
    margin: float | None = None,
    out: str | os.PathLike[str] | None = None,
    max_calls: int | None = None,
    model_options: Mapping[str, Any] | None = None,
    **task_options: Any,
) -> Findings:
    """Score every combination on the same items, test the differences, and advise the best.

    `data` and `task_options` are as for `load_task`; with `prompt=`, that prompt is the baseline.
    A dict of models by name gives one table, and a list gives a table for each. With no variants
    named, your own label task also tries the classifier. `prices` are for a million input and
    output tokens, and `margin` is the loss that a cheaper variant may cost.
    `seed` decides the split, examples and nouns; `seeds` averages over several draws of the
    last two. With `out`, replies, recipes and a report are saved there, and a rerun resumes.
    """
    if classifier is None and (formats is not None or selectors or instructions):
        classifier = False
    study = Study.of(
        tasks=[TaskOptions.of(compare, data=data, seed=seed, **task_options)],
        models=models_from(model, model_options or {}),
        compare_models=isinstance(model, Mapping) or None,
        formats=formats,
        selectors=selectors,
        k=k,
        classifier="auto" if classifier is None else classifier,
        cot=cot,
        seeds=seed if seeds is None else seeds,
        margin=margin,
        instructions=instructions,
        chains=chains,
        prices=prices,
    )
    return run_study(study, out, max_calls=max_calls)


def compare_chains(data: Any, chains: Mapping[str, Runnable[Any, Any]], **options: Any) -> Findings:
    """Score whole chains on the same items. The first stays until another is shown to be better.

    Each is invoked as by `evaluate`. The options are those of `compare`.
    """
    return compare(data, {}, chains=chains, **options)
