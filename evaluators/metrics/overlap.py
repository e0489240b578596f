"""Partial credit for an object's fields, a set's labels and a tool call's arguments."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensprompt_chains import AnswerKind, InputError
from ensprompt_chains.answers.objects import comparable_json
from evaluators.metrics.base import Array, Metric, Prediction

#: How often each name has each value.
Parts = Counter[tuple[str, Hashable]]


@dataclass(frozen=True)
class PartScore:
    """One field or label, over all items."""

    name: str
    #: How often the targets have it.
    support: int
    #: None if no answer has it.
    precision: float | None
    recall: float | None
    f1: float


def parts_of(answer: str | None, kind: AnswerKind | None) -> Parts:
    """A single answer, such as a label, is its own only part."""
    if answer is None:
        return Counter()
    if kind == "label_set":
        return Counter((label, True) for label in json.loads(answer))
    if kind == "tool_calls":
        calls = json.loads(answer)
        arguments = (part for call in calls for part in _fields(call["args"], call["name"]))
        return Counter([*((call["name"], True) for call in calls), *arguments])
    return Counter(_fields(json.loads(answer), "") if kind == "object" else [(answer, True)])


def _fields(value: Any, path: str) -> Iterator[tuple[str, Hashable]]:
    """Each value under its dotted path. A list's items share one, and null is no value."""
    if isinstance(value, dict):
        for name, one in value.items():
            yield from _fields(one, f"{path}.{name}" if path else name)
    elif isinstance(value, list):
        for one in value:
            yield from _fields(one, f"{path}[]")
    elif value is not None:
        yield path, comparable_json(value)


def compared_parts(prediction: Prediction) -> tuple[Parts, Parts]:
    """The answer's parts, and those of the accepted answer that is nearest to it."""
    given = parts_of(prediction.answer, prediction.kind)
    accepted = (parts_of(one, prediction.kind) for one in prediction.references)
    return given, max(accepted, key=lambda one: (one == given, (one & given).total()))


def part_scores(predictions: Iterable[Prediction]) -> list[PartScore]:
    """Each field or label, the commonest first."""
    right, given, wanted = Counter[str](), Counter[str](), Counter[str]()
    for answer, target in map(compared_parts, predictions):
        for counts, parts in ((right, answer & target), (given, answer), (wanted, target)):
            counts.update(name for name, _ in parts.elements())
    return scores_from_counts(right, given, wanted)


def scores_from_counts(
    right: Counter[str], given: Counter[str], wanted: Counter[str]
) -> list[PartScore]:
    """From how often each part was right, in an answer, and in a target. The commonest first."""
    return [
        PartScore(
            name,
            wanted[name],
            right[name] / given[name] if given[name] else None,
            right[name] / wanted[name] if wanted[name] else None,
            2 * right[name] / (wanted[name] + given[name]),
        )
        for name in sorted(wanted | given, key=lambda name: (-wanted[name], name))
    ]


class MicroF1(Metric):
    """The F1 of all items' parts taken together, as scikit-learn's `average="micro"`."""

    takes_whole_reply = False
    is_share = True

    def __init__(self, name: str = "micro_f1") -> None:
        self.name = name

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        """The parts that are right, those of answer and target, and whether there is an answer."""
        if predictions and predictions[0].kind in (None, "text", "code"):
            raise InputError(
                f"{self.name} compares fields or labels, and these answers are text. "
                "Pass --kind object or --kind label_set, or score them with chrf."
            )
        rows = [
            ((given & wanted).total(), given.total() + wanted.total(), one.answer is not None)
            for one in predictions
            for given, wanted in [compared_parts(one)]
        ]
        return np.array(rows, dtype=float).reshape(-1, 3)

    def aggregate(self, totals: Array, count: int) -> Array:
        right, parts, answered = np.moveaxis(totals, -1, 0)
        # With no parts on either side, every answer that was given is right.
        f1: Array = np.where(parts > 1e-9, 2 * right / np.maximum(parts, 1e-9), answered / count)
        return f1
