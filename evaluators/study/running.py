"""Runs a study from start to findings. `compare` and `ensprompt run` both end up here."""

import os
import platform
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from ensprompt_chains import InputError, ModelError
from evaluators.progress import progress_bar
from evaluators.study.cells import TURN, Cell, in_turns
from evaluators.study.findings import Findings
from evaluators.study.jobs import Job, cells_of, job_maker
from evaluators.study.plan import plan
from evaluators.study.reading import GivenMetric, Metrics, read_findings
from evaluators.study.runner import Runner
from evaluators.study.spec import Study
from evaluators.study.store import Store, open_store

Folder = str | os.PathLike[str]

_PACKAGES = (
    "ensprompt-chains",
    "langchain-core",
    "langchain-openai",
    "transformers",
    "torch",
    "sacrebleu",
    "spacy",
    "ray",
)


def run_study(
    study: Study,
    out: Folder | None = None,
    *,
    max_calls: int | None = None,
    ray: bool | str = False,
) -> Findings:
    """Run whatever the folder `out` does not hold yet, and compare the variants.

    `ray` is True to start Ray on this machine, or the address of a cluster.
    """
    if max_calls is not None and max_calls < 0:
        raise InputError(f"max_calls is {max_calls}. Give 0 or more.")
    folder = None if out is None else Path(out)
    with job_maker(ray) as make_job, Metrics() as metrics:
        plans = plan(study)
        tasks = {one.task.name: one.task for planned in plans for one in planned}
        names = {name: metrics.add(one.metric, one.target_language) for name, one in tasks.items()}
        signatures = {
            name: metrics.get(names[name], one.target_language).signature
            for name, one in tasks.items()
        }
        jobs = [make_job(model) for model in study.models]
        with open_store(folder, to_run=True) as store:
            cells = cells_of([job.engine for job in jobs], plans, store, folder, names)
            run = run_info(study.title, signatures)
            run["cells"] = [cell.id for own in cells for cell in own]
            run["notes"] = [note for job in jobs for note in job.engine.notes]
            store.add_run(run)
            notes = _work(jobs, cells, store, max_calls)
            findings = read_findings(store, folder, metrics, notes=notes)
    errors = [table.first_error for table in findings.tables if table.first_error]
    if errors and not any(result.n for result in findings.results):
        raise ModelError(f"All calls failed. The first: {errors[0]}")
    return findings


def load_findings(folder: Folder, *, metric: GivenMetric | None = None) -> Findings:
    """Read the answers out of a run's stored replies again, and score them. Loads no model."""
    with Metrics() as metrics, open_store(Path(folder), to_run=False) as store:
        return read_findings(store, Path(folder), metrics, metric=metric)


def run_info(title: str, signatures: dict[str, str]) -> dict[str, Any]:
    installed = {
        one.name.lower().replace("_", "-"): one.version
        for name in _PACKAGES
        for one in metadata.distributions(name=name)
    }
    return {
        "title": title,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version(), **installed},
        "signatures": signatures,
    }


def _work(
    jobs: Sequence[Job], cells: Sequence[Sequence[Cell]], store: Store, max_calls: int | None
) -> list[str]:
    """Run the models one after another, and say why any work was left undone."""

    def calls_left() -> int | None:
        return None if max_calls is None else max_calls - sum(one.calls for one in runners)

    # A small budget is spread over the variants, or nothing could be compared.
    turn = TURN if max_calls is None else min(TURN, max_calls // len(cells[0]) or 1)
    with progress_bar("", sum(len(cell.task.items) for own in cells for cell in own)) as bar:
        runners = [
            Runner(store, job.engine, in_turns(own, turn), workers=job.workers, advance=bar.update)
            for job, own in zip(jobs, cells, strict=True)
        ]
        needed = [runner for runner in runners if runner.has_work() and max_calls != 0]
        for runner in needed:
            runner.engine.check()
        # Only a call shows a bad key, name or quota, so a later model's first call comes early.
        for runner in needed[1:]:
            if runner.engine.is_hosted and calls_left() != 0:
                runner.run(1)
        for runner in needed:
            bar.set_description(runner.engine.options.label)
            with closing(runner.asker):
                runner.run(calls_left())
    notes = [
        f"The run left {runner.engine.options.label} after many failed calls in a row."
        for runner in runners
        if runner.gave_up
    ]
    if any(runner.has_work() and not runner.gave_up for runner in runners):
        notes.append("The run stopped at its limit of calls. Run it again to go on.")
    return notes
