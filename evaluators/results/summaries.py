"""One variant's row of a table: its score, what went wrong, and what it cost."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from evaluators.metrics.base import Array, Metric
from evaluators.results.costs import usage
from evaluators.results.labels import LabelOutcomes
from evaluators.results.scoring import ScoredCell
from evaluators.results.statistics import estimate
from evaluators.results.tables import ItemScores, Result
from evaluators.store.rows import Reporting
from evaluators.tasks.task import Item
from evaluators.terminal import excerpt

_NOTES = {
    "errors": "The service failed on {count} calls. Their items are left out for every variant, "
    "until another run asks for them. The first: {service}",
    "rejected": "{count} calls were refused or raised an error, and count as wrong. "
    "The first: {rejected}",
    "unparsed": "{count} replies gave no answer that could be read{example}. "
    "Say in the instruction what form the answer takes, or try --chat with a local chat model.",
    "abstained": "The classifier abstained {count} times, which counts as wrong. For its accuracy "
    "against its coverage, see the report.",
    "cut_off": "{count} replies were cut off before their answer was complete. "
    "Raise the limit with --max-tokens (in Python, `max_tokens`).",
    "pending": "{count} replies have not been asked for yet.",
    "shortened": "{count} prompts lost their weakest examples to fit the model's context.",
}
_COUNTS = (*_NOTES, "input_tokens", "output_tokens")


def summarize(
    name: str, outcomes: ItemScores, clusters: Sequence[int], metric: Metric, reporting: Reporting
) -> Result:
    seeds = outcomes.cells[name]
    task, row = seeds[0].cell.task, seeds[0].cell.row
    reading = {"kind": task.kind, "choices": task.labels and list(task.labels)}
    labels = outcomes.labels.get(name)
    prices = reporting.prices
    figures: dict[str, Any] = {
        **{count: sum(one.counts[count] for one in seeds) for count in _COUNTS},
        **usage(seeds, prices.get(row.variant.name, prices.get(row.model))),
        **row.variant.model_dump(exclude={"name", "seed"}),
        **_scores(outcomes.statistics.get(name), seeds, outcomes.shared, clusters, metric),
    }
    return Result(
        task=task.name,
        model=row.model,
        metric=metric.name,
        variant=row.variant.name,
        name=name,
        other_scores={
            other: score
            for other, score in (labels.scores if labels else {}).items()
            if other != metric.name
        },
        recipe=row.recipe_file,
        needs_prompt=row.needs_prompt,
        reading={key: value for key, value in reading.items() if value not in (None, "text")},
        cells=tuple(one.cell.id for one in seeds),
        **figures,
    )


def label_outcomes(
    seeds: Sequence[ScoredCell], items: Sequence[Item], shared: Sequence[int]
) -> LabelOutcomes:
    """Of several right answers, the one that was given is the target."""
    given = [(cell, i) for cell in seeds for i in shared]
    answers = [cell.answers[i] for cell, i in given]
    targets = [
        answer if answer in items[i].alternatives else items[i].target
        for answer, (_, i) in zip(answers, given, strict=True)
    ]
    probabilities = [cell.probabilities.get(i) for cell, i in given]
    return LabelOutcomes([i for _, i in given], targets, answers, probabilities)


def notes_on(cells: Sequence[ScoredCell], *, repeats: int) -> list[str]:
    counts = sum((one.counts for one in cells), Counter[str]())
    first = {fault: text for one in reversed(cells) for fault, text in one.first_errors.items()}
    replies = (one.first_unparsed for one in cells if one.first_unparsed is not None)
    example = next((f", such as {excerpt(reply)!r}" for reply in replies), "")
    notes = [
        text.format(count=counts[name], example=example, **first)
        for name, text in _NOTES.items()
        if counts[name]
    ]
    if "unparsed" in first:
        notes.append(f"The chain's own parser refused some replies. The first: {first['unparsed']}")
    if any(map(_has_made_up_probabilities, cells)):
        notes.append("The model gave no probabilities, so these scores say no more than accuracy.")
    if repeats:
        notes.append(f"{repeats} items repeat an earlier question. They widen the intervals.")
    return [*dict.fromkeys(note for one in cells for note in one.cell.task.notes), *notes]


def _has_made_up_probabilities(cell: ScoredCell) -> bool:
    """Probabilities that were read from replies, not log-probabilities, take only two values."""
    confidences = [round(max(one.values()), 9) for one in cell.probabilities.values()]
    return bool(cell.cell.row.variant.k) and len(set(confidences)) <= 2 < len(confidences)


def _scores(
    statistics: Array | None,
    seeds: Sequence[ScoredCell],
    shared: Sequence[int],
    clusters: Sequence[int],
    metric: Metric,
) -> dict[str, Any]:
    if statistics is None:
        return {"n": 0, "score": None, "low": None, "high": None, "seed_scores": {}}
    by_seed = {
        one.cell.row.variant.seed: float(
            metric.aggregate(np.take(one.statistics, shared, 0).sum(0), len(shared))
        )
        for one in seeds
    }
    interval = estimate(
        statistics, aggregate=metric.aggregate, clusters=clusters, bounds=metric.bounds
    )
    return {"n": len(shared), "seed_scores": by_seed, **interval._asdict()}
