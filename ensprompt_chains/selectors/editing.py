"""How an edit finds its examples, and keeps out of the way of queries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import RLock
from typing import Any, Self, TypeVar

from ensprompt_chains.errors import InputError
from ensprompt_chains.files.columns import value_at
from ensprompt_chains.retrieval.bm25.tokenizer import hash_text
from ensprompt_chains.selectors.holdout import comparable

T = TypeVar("T")
Inputs = Mapping[str, Any] | str
"""An example, or its input fields alone, or the text of its only one."""
Edit = Callable[[], bool]
"""Makes an edit that has been checked, and tells whether any example had its input."""


class SameInput:
    """Tells the examples that have some input, but for case, spacing and Unicode form."""

    def __init__(self, inputs: Inputs, keys: Sequence[str]) -> None:
        fields = {keys[0]: inputs} if isinstance(inputs, str) and len(keys) == 1 else inputs
        if not isinstance(fields, Mapping) or any(value_at(fields, key) is None for key in keys):
            raise InputError(
                f"Examples are matched by {list(keys)}, and {inputs!r:.80} has no value for some. "
                "Give a dict with those fields."
            )
        self.keys, self.fields = keys, fields
        self._values = _input_values(fields, keys)

    def __call__(self, example: Mapping[str, Any]) -> bool:
        return _input_values(example, self.keys) == self._values


def _input_values(example: Mapping[str, Any], keys: Sequence[str]) -> tuple[str | None, ...]:
    values = (value_at(example, key) for key in keys)
    return tuple(None if one is None else comparable(one) for one in values)


def input_hash(example: Mapping[str, Any], keys: Sequence[str]) -> int:
    """A hash that all the examples with this one's input share."""
    return hash_text("\n".join([comparable(value_at(example, key)) for key in keys]))


class EditLock:
    """Lets one thread edit at a time. Queries wait for it only if they overlap an edit."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._begun = self._ended = 0

    @contextmanager
    def editing(self) -> Iterator[None]:
        with self._lock:
            self._begun += 1
            try:
                yield
            finally:
                self._ended += 1

    def between_edits(self, read: Callable[[], T]) -> T:
        """The result of a read in several steps, all of which saw the same examples."""
        ended = self._ended
        result = read()
        if self._begun == ended:
            return result
        with self._lock:
            return read()

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()
