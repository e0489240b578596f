"""The examples as rows, one for each distinct input, and balanced samples of them."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.classification.label_sets import LabelSet, is_label, members, read_label_set
from ensprompt_chains.classification.limits import past_limit
from ensprompt_chains.classification.settings import TargetKind
from ensprompt_chains.errors import InputError, check_text
from ensprompt_chains.files.columns import unify_labels, value_at
from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.fields import as_text, field_of
from ensprompt_chains.selectors.holdout import comparable

Vector = NDArray[np.float32]
Matrix = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Key = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Row:
    """An input and what is known of it. Duplicates share a row, so they are held out together."""

    key: Key
    text: str
    #: The examples with this input, or the input itself if it is being classified.
    examples: tuple[Example, ...]
    #: The label of each example, or its `LabelSet`.
    labels: tuple[str, ...] = ()
    embedding: Vector | None = None
    #: Depths by features.
    hidden_state: Vector | None = None
    #: The model's log-probability for each shortlisted label; None if it was not asked.
    label_scores: Mapping[str, float] | None = None

    @property
    def label(self) -> str:
        """The commonest label, or the latest of those that tie."""
        if len(self.labels) == 1:
            return self.labels[0]
        return Counter(reversed(self.labels)).most_common(1)[0][0]

    @property
    def example(self) -> Example:
        return self.examples[self.labels.index(self.label) if self.labels else 0]


def input_row(inputs: Mapping[str, Any], input_keys: Sequence[str]) -> Row:
    values = {key: value_at(inputs, key) for key in input_keys}
    if missing := [key for key, value in values.items() if value is None]:
        raise InputError(
            f"The input has no value for {missing}. Pass a dict with {list(input_keys)}."
        )
    texts = list(map(as_text, values.values()))
    check_text(sum(map(len, texts)), "The input")
    text = "\n".join(texts).encode(errors="replace").decode()  # Half a surrogate pair is no text.
    return Row(tuple(map(comparable, texts)), text, ({**inputs, **values},))


def example_rows(
    examples: Iterable[Mapping[str, Any]],
    input_keys: Sequence[str],
    target: str,
    kind: TargetKind = "label",
    separator: str | None = None,
    known: Sequence[str] = (),
) -> list[Row]:
    """Each label gets one spelling. Against a single example, a `known` spelling wins."""
    if target in input_keys:
        raise InputError(f"{target!r} is both an input and the target. Take it out of input_keys.")
    labelled = []
    for position, example in enumerate(examples):
        for key in input_keys:
            field_of(example, key, position)
        row = input_row(example, input_keys)
        labelled.append((row, _label_of(example, target, position, kind, separator)))
    texts = [*known, *(text for _, label in labelled for text in members(label))]
    spelling = dict(zip(texts, unify_labels(texts), strict=True))
    groups: dict[Key, list[Row]] = defaultdict(list)
    for row, label in labelled:
        groups[row.key].append(_with_label(row, target, label, spelling))
    return [
        Row(
            key,
            group[0].text,
            examples=tuple(row.example for row in group),
            labels=tuple(row.label for row in group),
        )
        for key, group in groups.items()
    ]


def _with_label(row: Row, target: str, label: str, spelling: Mapping[str, str]) -> Row:
    """The example is respelled too, since prompts show it and a recipe saves it."""
    if all(spelling[text] == text for text in members(label)):
        value = value_at(row.example, target)
    elif isinstance(label, LabelSet):
        label = LabelSet.of(spelling[text] for text in members(label))
        value = members(label)
    else:
        label = value = spelling[label]
    return Row(row.key, row.text, ({**row.example, target: value},), (label,))


def _label_of(
    example: Mapping[str, Any], target: str, position: int, kind: TargetKind, separator: str | None
) -> str:
    value = field_of(example, target, position)
    if kind == "label_set":
        return read_label_set(value, separator, f"The {target!r} of example {position}")
    if not is_label(value):
        raise InputError(
            f"Example {position} has {value!r:.60} as its {target!r}. "
            "Give it one label, as text or a number."
        )
    return str(value).strip()


def labels_of(rows: Iterable[Row]) -> list[str]:
    answers = {label for row in rows for label in row.labels}
    are_sets = any(isinstance(one, LabelSet) for one in answers)
    if reason := past_limit(map(members, answers), are_sets=are_sets):
        raise InputError(reason)
    labels = sorted({one for answer in answers for one in members(answer)})
    if len(labels) < 2:
        raise InputError(f"The examples have the labels {labels}. A classifier needs at least two.")
    return labels


def indicators(answers: Sequence[str], labels: Sequence[str]) -> Matrix:
    """A row for each label or set, with ones in its columns among the sorted labels."""
    matrix = np.zeros((len(answers), len(labels)))
    for i, answer in enumerate(answers):
        for label in members(answer):
            matrix[i, bisect_left(labels, label)] = 1
    return matrix


def shuffled(rows: Sequence[Row], seed: int) -> list[Row]:
    """An order that depends on the seed and the inputs, but not on the order given."""
    ordered = sorted(rows, key=lambda row: row.key)
    return [ordered[i] for i in draw(len(rows), len(rows), seed=seed, text="classifier")]


def stratified(rows: Sequence[Row], seed: int, *, equal_shares: bool = False) -> list[Row]:
    """A shuffle whose every prefix has the labels in their proportions, or in equal shares."""
    totals, seen = Counter(row.label for row in rows), Counter[str]()

    def place(row: Row) -> float:
        seen[row.label] += 1
        return seen[row.label] if equal_shares else (seen[row.label] - 0.5) / totals[row.label]

    return sorted(shuffled(rows, seed), key=place)


def partition(rows: Sequence[Row], max_size: int) -> list[list[Row]]:
    """As few parts as hold the rows, with each label spread evenly over them."""
    count = -(-len(rows) // max_size)
    ordered = sorted(rows, key=lambda row: (row.label, row.key))
    return [ordered[start::count] for start in range(count)]
