"""What a study would still cost. It makes no call, needs no key and writes nothing."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.prompt_values import PromptValue

from evaluators.metrics.named import load_metric
from evaluators.progress import progress_bar
from evaluators.study.cells import Cell, in_turns
from evaluators.study.engine import Engine
from evaluators.study.jobs import Job, cells_of, job_maker
from evaluators.study.plan import plan
from evaluators.study.spec import ModelOptions, Study
from evaluators.study.store import FILE_NAME, NotBegunError, Store, open_store
from evaluators.terminal import columns, printable

_BYTES_PER_TOKEN = 4


@dataclass
class ModelForecast:
    """The calls still to be made to one model. A prompt that variants share is one call."""

    model: str
    #: Whether `input_tokens` is from the model's own tokenizer, and no estimate.
    input_is_exact: bool
    #: All the replies that the study scores, stored ones included.
    replies: int = 0
    calls: int = 0
    input_tokens: int = 0
    #: If every reply runs to `max_tokens`. None for a model that states no such limit.
    max_output_tokens: int | None = 0
    #: Items for which no prompt can be made, such as those too long for the model.
    unaskable: int = 0


@dataclass(frozen=True)
class Forecast:
    """A row for each model. Print it to read it."""

    models: list[ModelForecast]

    @property
    def calls(self) -> int:
        return sum(one.calls for one in self.models)

    def to_dict(self) -> dict[str, Any]:
        return {"calls": self.calls, **asdict(self)}

    def __str__(self) -> str:
        header = ["model", "replies", "calls to make", "input tokens", "output tokens"]
        rows = [
            [
                one.model,
                f"{one.replies:,}",
                f"{one.calls:,}",
                f"{'' if one.input_is_exact else 'about '}{one.input_tokens:,}",
                "unknown"
                if one.max_output_tokens is None
                else f"at most {one.max_output_tokens:,}",
            ]
            for one in self.models
        ]
        lines = [
            columns([header, *rows], "<>>>>"),
            "",
            f"{self.calls:,} calls are still to be made.",
        ]
        if not all(one.input_is_exact for one in self.models):
            lines.append(f'"About" is an estimate, at {_BYTES_PER_TOKEN} bytes of text a token.')
        if unaskable := sum(one.unaskable for one in self.models):
            lines.append(f"{unaskable:,} prompts cannot be made, and will count as failed.")
        return printable("\n".join(lines))


def dry_run(
    study: Study, out: str | os.PathLike[str] | None = None, *, ray: bool | str = False
) -> Forecast:
    """Check a study, and count the calls and tokens that `run_study` would still pay for."""
    plans = plan(study)
    for planned in plans[0]:
        load_metric(planned.task.metric, language=planned.task.target_language)
    with job_maker(ray) as make_job:
        engines = [_keyless(make_job, model).engine for model in study.models]
    with ExitStack() as stack:
        store = scratch = stack.enter_context(open_store(None, to_run=True))
        if out is not None and Path(out, FILE_NAME).is_file():
            with suppress(NotBegunError):
                store = stack.enter_context(open_store(Path(out), to_run=False))
        cells = cells_of(engines, plans, scratch, None, {})
        count = partial(_count, store=store, counted=set())
        return Forecast(list(map(count, engines, cells)))


def _keyless(make_job: Callable[[ModelOptions], Job], model: ModelOptions) -> Job:
    """Providers' clients refuse to be built without a key, each with an error of its own."""
    try:
        return make_job(model)
    except Exception:
        if model.is_local or not isinstance(model.model, str):
            raise
    return make_job(model.model_copy(update={"options": {"api_key": "unused"} | model.options}))


def _count(
    engine: Engine, cells: Sequence[Cell], store: Store, counted: set[bytes]
) -> ModelForecast:
    count_tokens = getattr(engine.inner, "count_prompt_tokens", None)
    row = ModelForecast(engine.options.label, input_is_exact=count_tokens is not None)
    row.replies = sum(len(cell.task.items) for cell in cells)
    with progress_bar(row.model, row.replies, unit=" prompts") as bar:
        for cell, positions in in_turns(cells):
            settings = engine.settings(cell.request.max_tokens)
            longest = settings.get("max_tokens") or settings.get("max_completion_tokens")
            for prompt in cell.prompts(positions):
                if isinstance(prompt, Exception):
                    row.unaskable += 1
                elif prompt.key not in counted and not store.outcome(prompt.key):
                    counted.add(prompt.key)
                    row.calls += 1
                    row.input_tokens += (count_tokens or _estimate_tokens)(prompt.value)
                    row.max_output_tokens = longest and (row.max_output_tokens or 0) + longest
            bar.update(len(positions))
    return row


def _estimate_tokens(prompt: PromptValue) -> int:
    return len(prompt.to_string().encode(errors="replace")) // _BYTES_PER_TOKEN
