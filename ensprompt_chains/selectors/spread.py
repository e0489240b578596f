"""Spreads the chosen examples over their labels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ensprompt_chains.errors import InputError
from ensprompt_chains.files.columns import value_at
from ensprompt_chains.retrieval.arrays import GrowableArray, Ints
from ensprompt_chains.retrieval.order import Order
from ensprompt_chains.retrieval.pool import Pool, batches
from ensprompt_chains.selectors.fields import answer_keys, field_of, names_an_answer
from ensprompt_chains.selectors.holdout import comparable

_DEPTH_FACTOR = 16


def label_field(spread: bool | str, names: Sequence[str], input_keys: Sequence[str]) -> str:
    """The field that `spread` names, or else the obvious one."""
    if isinstance(spread, str):
        return spread
    candidates = answer_keys(names, input_keys)
    if len(candidates) == 1 or (candidates and names_an_answer(candidates[0])):
        return candidates[0]
    raise InputError(f'Cannot tell which of {list(names)} is the label. Name it: spread="FIELD".')


class Labels:
    """The label of each of a pool's examples, as a number, by the example's id."""

    def __init__(self, pool: Pool, field: str) -> None:
        def read(size: int) -> tuple[dict[str, int], Ints]:
            self._numbers: dict[str, int] = {}
            examples = (one for ids in batches(range(size)) for one in pool.by_id(ids))
            return self._numbers, np.fromiter(map(self._number, examples, range(size)), np.int32)

        self.field = field
        numbers, by_id = pool.shared(("labels", field), read)
        self._numbers, self._by_id = dict(numbers), GrowableArray(by_id)
        self._counted: tuple[Order | None, Ints] = None, by_id[:0]
        for later in range(len(by_id), pool.order.stored):
            self.record(later, pool.by_id([later])[0])

    def record(self, id: int, example: Mapping[str, Any]) -> None:
        """Note the label of the next example, before the pool shows it."""
        self._by_id.extend([self._number(example, id)], id)

    def of(self, ids: Sequence[int] | Ints) -> Ints:
        return self._by_id.array[np.asarray(ids, np.intp)]

    def of_examples(self, examples: Iterable[Mapping[str, Any]]) -> list[int]:
        """The labels of these examples, if the pool has them too."""
        labels = (comparable(value_at(example, self.field)) for example in examples)
        return [self._numbers[label] for label in labels if label in self._numbers]

    def counts(self, order: Order) -> Ints:
        """How many examples each label has."""
        counted, counts = self._counted
        if counted is not order:
            by_id = self._by_id.array
            counts = np.bincount(by_id[: order.stored])
            counts -= np.bincount(by_id[order.retired], minlength=len(counts))
            self._counted = order, counts
        return counts

    def spread(
        self,
        ranking: Callable[[int], Sequence[int] | Ints],
        k: int,
        *,
        counts: Ints,
        shown: Iterable[Mapping[str, Any]] = (),
        skip: Callable[[int], bool] | None = None,
    ) -> list[int]:
        """`k` ids in rounds: each label's best, then each one's second best, and so on.

        `ranking(depth)` gives the best ids, among which the labels have `counts` in all. A label
        sits out a round for each of its examples that is `shown` already.
        """
        taken, depth = self.of_examples(shown), k
        while True:
            ids = np.asarray(ranking(depth := depth * _DEPTH_FACTOR), np.intp)
            labels, size = self.of(ids), len(self._numbers)
            first_round = np.bincount(np.array(taken, np.intp), minlength=size)
            ranks, rounds = _rounds(ids, labels, first_round, k, skip)
            picked = np.lexsort((ranks, rounds))[:k]
            # An example further down can only win a place in an earlier round than the last.
            has_more = np.flatnonzero(np.bincount(labels, minlength=size)[: len(counts)] < counts)
            next_round = first_round + np.bincount(labels[ranks], minlength=size)
            if len(ids) < depth or (
                len(picked) == k and (next_round[has_more] >= rounds[picked[-1]]).all()
            ):
                return ids[ranks[picked]].tolist()  # type: ignore[no-any-return]

    def _number(self, example: Mapping[str, Any], position: int) -> int:
        label = comparable(field_of(example, self.field, position))
        return self._numbers.setdefault(label, len(self._numbers))


def _rounds(
    ids: Ints, labels: Ints, first_round: Ints, k: int, skip: Callable[[int], bool] | None
) -> tuple[Ints, Ints]:
    """The ranks of each label's best `k` that are not skipped, and the round of each."""
    by_label = labels.argsort(kind="stable")
    ranks, rounds = list[int](), list[int]()
    for group in np.split(by_label, np.flatnonzero(np.diff(labels[by_label])) + 1):
        allowed = (rank for rank in group if not (skip and skip(int(ids[rank]))))
        for turn, rank in zip(range(k), allowed, strict=False):
            ranks.append(rank)
            rounds.append(first_round[labels[rank]] + turn)
    return np.array(ranks, np.intp), np.array(rounds, np.intp)
