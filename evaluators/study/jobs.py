"""Everything that can be checked and set up before the first call: a job for each model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ensprompt_chains.errors import require
from evaluators.study.cells import Cell
from evaluators.study.engine import Engine
from evaluators.study.entering import CellMaker
from evaluators.study.flight import Asker
from evaluators.study.plan import PlannedTask
from evaluators.study.spec import ModelOptions
from evaluators.study.store import Store


class Job(NamedTuple):
    """A model, and the Ray workers that run it if this process does not."""

    engine: Engine
    workers: Asker | None = None


@contextmanager
def job_maker(ray: bool | str) -> Iterator[Callable[[ModelOptions], Job]]:
    """`ray` is False for this process, True for a new cluster here, or a cluster's address."""
    if not ray:
        yield lambda options: Job(Engine(options))
        return
    require("ray", "ray")
    from evaluators.study import cluster

    def make(options: ModelOptions) -> Job:
        engine = Engine(cluster.for_workers(options))
        # A server does its own work, and its key has no business on other machines.
        return Job(engine, None if engine.is_hosted else cluster.Workers(engine))

    with cluster.connect(None if ray is True else ray):
        yield make


def cells_of(
    engines: Sequence[Engine],
    plans: Sequence[Sequence[PlannedTask]],
    store: Store,
    folder: Path | None,
    metrics: Mapping[str, str],
) -> list[list[Cell]]:
    """Each model's cells, entered in the store. `metrics` has each task's by name."""
    tasks = {id(one): one for planned in plans for one in planned}
    makers = {
        key: CellMaker(one.task, store, folder, layout=one.layout) for key, one in tasks.items()
    }
    return [
        [
            makers[id(one)].cell(*variant, engine, metric=metrics.get(one.task.name, ""))
            for one in planned
            for variant in one.variants
        ]
        for engine, planned in zip(engines, plans, strict=True)
    ]
