"""What a study would still cost. It makes no call, needs no key and writes nothing."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from ensprompt_chains.models.registry import backend_named
from ensprompt_chains.paths import user_path
from evaluators.execution.cells import Cell, in_turns
from evaluators.execution.fitted import ClassifierCell
from evaluators.store.database import FILE_NAME, NotBegunError, Store, open_store
from evaluators.store.keys import ModelKeys
from evaluators.store.rows import Reply
from evaluators.study.plan import plan
from evaluators.study.run import execution_for
from evaluators.study.spec import ModelOptions, Study
from evaluators.terminal import columns, printable, progress_bar


@dataclass
class ModelEstimate:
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
class DryRun:
    """A row for each model. Print it to read it."""

    models: list[ModelEstimate]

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
            lines.append('"About" is an estimate from the length of the text.')
        if unaskable := sum(one.unaskable for one in self.models):
            lines.append(f"{unaskable:,} prompts cannot be made, and will count as wrong.")
        return printable("\n".join(lines))


def dry_run(
    study: Study, out: str | os.PathLike[str] | None = None, *, ray: bool | str = False
) -> DryRun:
    """Check a study, and count the calls and tokens that `run_study` would still pay for."""
    with execution_for(study.models, ray) as (models, _):
        cells = [
            one for one in plan(study, list(map(_with_any_key, models))) if not one.is_reference
        ]
    folder = None if out is None else user_path(out)
    with ExitStack() as stack:
        store = stack.enter_context(open_store(None, to_run=True))
        if folder and (folder / FILE_NAME).is_file():
            with suppress(NotBegunError):
                store = stack.enter_context(open_store(folder, to_run=False))
        keys, counted = ModelKeys(), set[bytes]()
        for cell in cells:
            cell.model_id = store.find_model(cell.key(keys))
            if isinstance(cell, ClassifierCell) and folder:
                cell.keep_fits_in(folder)
        by_model = groupby(cells, lambda cell: cell.model_name)
        return DryRun([_count(list(own), store, counted) for _, own in by_model])


def _with_any_key(model: ModelOptions) -> ModelOptions:
    """Providers' clients refuse to be built without a key, each with an error of its own."""
    if isinstance(model.model, str) and not backend_named(model.model).is_local:
        try:
            model.create()
        except Exception:
            return model.with_options(api_key="unused")
    return model


def _count(cells: Sequence[Cell], store: Store, counted: set[bytes]) -> ModelEstimate:
    row = ModelEstimate(cells[0].model_name, input_is_exact=cells[0].backend.has_tokenizer)
    row.replies = sum(len(cell.task.items) for cell in cells)
    row.input_is_exact &= not any(isinstance(cell, ClassifierCell) for cell in cells)
    begun: set[Cell] = set()
    with progress_bar(row.model, row.replies, unit=" prompts") as bar:
        for cell, positions in in_turns(cells):
            longest = cell.backend.max_tokens if cell.only_generates else 1
            for request in cell.requests(positions):
                if isinstance(request, Reply):
                    row.unaskable += 1
                    continue
                stored = store.reply(request.key)
                if request.key not in counted and (stored is None or stored.error):
                    counted.add(request.key)
                    calls = 1 if cell in begun else 1 + cell.calls_to_prepare
                    begun.add(cell)
                    row.calls += calls
                    row.input_tokens += calls * cell.count_tokens(request)
                    row.max_output_tokens = (
                        longest and (row.max_output_tokens or 0) + calls * longest
                    )
            bar.update(len(positions))
    return row
