"""Runs a study, in this process or on Ray."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ensprompt_chains.errors import InputError, require
from ensprompt_chains.models.registry import backend_named
from ensprompt_chains.paths import user_path
from evaluators.execution.cells import Cell
from evaluators.execution.dispatch import Executor
from evaluators.execution.runner import open_runner
from evaluators.results.findings import Findings
from evaluators.study.plan import plan
from evaluators.study.spec import ModelOptions, Study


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
    folder = None if out is None else user_path(out)
    with execution_for(study.models, ray) as (models, executor):
        cells = plan(study, models)
        with open_runner(folder, [one.task for one in cells]) as runner:
            return runner.run(
                cells,
                title=study.title,
                reporting=study.reporting,
                max_calls=max_calls,
                executor=executor,
            )[0]


@contextmanager
def execution_for(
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
