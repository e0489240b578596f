"""Runs a study. `compare` is a study of one task and one model."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ensprompt_chains.errors import InputError, require
from ensprompt_chains.models.registry import backend_named
from evaluators.execution.cells import Cell
from evaluators.execution.dispatch import Executor
from evaluators.execution.runner import open_runner
from evaluators.results.findings import Findings
from evaluators.study.plan import plan
from evaluators.study.spec import ModelOptions, Study
from evaluators.tasks.options import TaskOptions


def run_study(
    study: Study,
    out: str | os.PathLike[str] | None = None,
    *,
    max_calls: int | None = None,
    ray: bool | str = False,
) -> Findings:
    """Run whatever the folder `out` does not hold yet, compare the variants, and write the report.

    `ray` is True to start Ray on this machine, or the address of a cluster.
    """
    if max_calls is not None and max_calls < 0:
        raise InputError(f"max_calls is {max_calls}. Give 0 or more.")
    with placed(study.models, ray) as (models, executor):
        cells = plan(study, models)
        with open_runner(None if out is None else Path(out), [one.task for one in cells]) as runner:
            return runner.run(cells, title=study.title, max_calls=max_calls, executor=executor)[0]


@contextmanager
def placed(
    models: Sequence[ModelOptions], ray: bool | str
) -> Iterator[tuple[Sequence[ModelOptions], Callable[[Cell], Executor]]]:
    """The models with the device that they will run on, and what runs them."""
    if not ray:
        yield models, Executor
        return
    require("ray", "ray")
    from evaluators.execution import cluster

    def on_workers(model: ModelOptions) -> ModelOptions:
        is_local = isinstance(model.model, str) and backend_named(model.model).is_local
        is_placed = "device_map" in model.options
        return model.with_options(device=cluster.device()) if is_local and not is_placed else model

    with cluster.connect(None if ray is True else ray):
        yield list(map(on_workers, models)), cluster.executor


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
    `seed` decides the split, examples and nouns; `seeds` averages over several draws of the
    last two. With `out`, replies, recipes and a report are saved there, and a rerun resumes.
    """
    study = Study.of(
        tasks=[TaskOptions.of(data=data, seed=seed, **task_options)],
        models=[ModelOptions.of(model, **model_options or {})],
        formats=formats,
        selectors=selectors,
        k=k,
        cot=cot,
        seeds=seed if seeds is None else seeds,
    )
    return run_study(study, out, max_calls=max_calls)
