"""Does a format help on this model and this data, or is it noise?"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from evaluators.study.findings import Findings
from evaluators.study.running import run_study
from evaluators.study.spec import ModelOptions, Study
from evaluators.tasks.options import TaskOptions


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
    last two. With `out`, replies and recipes are saved there, and a rerun pays only for new ones.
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
