"""Scores a cell's stored replies. No model is needed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ensprompt_chains import extract_answer
from ensprompt_chains.answers.output_parser import ReplyParser
from evaluators.metrics.base import Array, Metric
from evaluators.study.store import Store, StoredCell, Trial
from evaluators.summary import prediction_for
from evaluators.tasks.task import Item


@dataclass(frozen=True)
class ScoredCell:
    """A cell's statistics, one row per item and NaN where there is no reply, and its counts."""

    cell: StoredCell
    statistics: Array
    unparsed: int
    errors: int
    #: Failed calls that count among the unparsed replies, and not as errors.
    failed_as_wrong: int
    #: Items whose call has not been made.
    pending: int
    #: Items whose prompt lost examples to fit the model's context.
    shortened: int
    input_tokens: int
    output_tokens: int
    first_error: str | None


def score_cell(
    store: Store,
    cell: StoredCell,
    items: Sequence[Item],
    metric: Metric,
    name: str,
    *,
    reuse: bool,
    positions: range | None = None,
) -> ScoredCell:
    """With `reuse`, an answer that the metric called `name` has scored is not scored again."""
    trials = store.trials(cell.id, positions or range(len(items)), metric=name)
    errors = [trial.error for trial in trials if trial.error is not None]
    # A prompt that is being searched for must not gain by failing on the hard items.
    is_strict = cell.info["failing_is_wrong"]
    replied = [one for one in trials if one.reply is not None or (is_strict and one.error)]
    answers = _answers(cell, replied, items)
    rows = {
        trial.position: np.frombuffer(trial.statistics, "<f8")
        for trial in replied
        if reuse and trial.statistics and trial.answer == answers[trial.position]
    }
    if new := [position for position in answers if position not in rows]:
        computed = metric.statistics([prediction_for(items[i], answers[i]) for i in new]).astype(
            "<f8"
        )
        scores = metric.aggregate(computed, 1).tolist()
        store.set_scores(
            cell.id,
            name,
            zip(new, map(answers.get, new), scores, map(bytes, computed), strict=True),
        )
        rows.update(zip(new, computed, strict=True))
    statistics = np.full((len(items), max(map(len, rows.values()), default=1)), np.nan)
    if rows:
        statistics[list(rows)] = list(rows.values())
    left_out = 0 if is_strict else len(errors)
    return ScoredCell(
        cell,
        statistics,
        unparsed=sum(answer is None for answer in answers.values()),
        errors=left_out,
        failed_as_wrong=len(errors) - left_out,
        pending=len(items) - len(replied) - left_out,
        shortened=sum(trial.dropped > 0 for trial in trials),
        input_tokens=sum(trial.input_tokens or 0 for trial in trials),
        output_tokens=sum(trial.output_tokens or 0 for trial in trials),
        first_error=next(iter(errors), None),
    )


def _answers(
    cell: StoredCell, trials: Sequence[Trial], items: Sequence[Item]
) -> dict[int, str | None]:
    parser, kind, labels = (
        ReplyParser(**cell.info["parser"]),
        cell.task["kind"],
        cell.task["labels"],
    )
    answers = {}
    for trial in trials:
        text = parser.parse(trial.reply or "") or None
        choices = items[trial.position].choices or labels
        answers[trial.position] = extract_answer(text, kind, choices) if text and kind else text
    return answers
