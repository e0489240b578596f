"""The base of the selectors that compare dependency trees."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ensprompt_chains.errors import InputError
from ensprompt_chains.retrieval.forest import Forest
from ensprompt_chains.retrieval.formula import Ints
from ensprompt_chains.retrieval.grove import Grove
from ensprompt_chains.retrieval.parser import Parser
from ensprompt_chains.retrieval.pool import Pool
from ensprompt_chains.retrieval.storage import Arrays
from ensprompt_chains.retrieval.tokens import Tokenizer
from ensprompt_chains.retrieval.trees import Tree
from ensprompt_chains.selectors.base import Request
from ensprompt_chains.selectors.indexed import IndexedSelector, Progress

if TYPE_CHECKING:
    from spacy.language import Language


class SyntaxSelector(IndexedSelector):
    """Chooses among BM25's best `candidates`, and parses an example when it first is one.

    The parser is `nlp`, or else the spaCy `model` (a name or a folder), or else the smallest
    installed model of `language`. Ties keep BM25's order. With `candidates=None` every example
    is one, and ties go to the earlier example.
    """

    _everything: Grove | None = None

    def __init__(
        self,
        examples: Iterable[Mapping[str, Any]],
        *,
        k: int = 4,
        input_keys: Sequence[str] | None = None,
        language: str | None = None,
        model: str | PathLike[str] | None = None,
        nlp: "Language | None" = None,
        candidates: int | None = 100,
        progress: Progress | None = None,
    ) -> None:
        if candidates is not None and candidates < 1:
            raise InputError(f"candidates is {candidates}. Give a count, or None for all examples.")
        parser = Parser(language, model, nlp)
        super().__init__(
            examples, k=k, input_keys=input_keys, tokenize=Tokenizer(), progress=progress
        )
        self.candidates = candidates
        # The forest keeps the pipeline alive, so its id is never reused.
        self._forest = self.pool.shared(id(parser.nlp), lambda _: Forest(parser))
        self._tree_numbers = _unparsed(0)

    def parse_pool(self, progress: Progress | None = None) -> None:
        """Parse every example now, so that no query has to."""
        self._parse(range(len(self.pool)), progress)

    def _shortlists(self, requests: Sequence[Request]) -> Iterator[tuple[Tree, list[int]]]:
        """Each request's tree and candidates. All that needs parsing is parsed together."""
        shortlists = self.top_ids(self._rank, requests, max(self.candidates or 0, self.k))
        trees = self._forest.trees([self.query_text(request.inputs) for request in requests])
        self._parse(list(chain.from_iterable(shortlists)))
        return zip(trees, shortlists, strict=True)

    def _grove(self, ids: Sequence[int]) -> Grove:
        return Grove(self._forest, self._parse(ids))

    def _whole_pool(self) -> Grove:
        grove, size = self._everything, len(self.pool)
        if grove is None or len(grove) < size:
            self._everything = grove = self._grove(range(size))
        return grove

    def _parse(self, ids: Sequence[int], progress: Progress | None = None) -> Ints:
        """The numbers of these examples' trees. What a race loses here, the forest still has."""
        numbers, wanted = self._tree_numbers, np.array(ids, np.intp)
        if more := len(self.pool) - len(numbers):
            self._tree_numbers = numbers = np.append(numbers, _unparsed(more))
        if new := sorted(set(wanted[numbers[wanted] < 0].tolist())):
            numbers[new] = list(chain(*map(self._forest.plant, self._texts(new, progress))))
        return numbers[wanted]

    def __getstate__(self) -> dict[str, Any]:
        # The forest starts afresh if it is unpickled beside another version of the model.
        return vars(self) | {"_tree_numbers": _unparsed(0), "_everything": None}

    def _store(self, settings: dict[str, Any], parts: dict[str, Arrays]) -> None:
        settings["syntax"] = {"model": self._forest.parser.model, "candidates": self.candidates}
        parts["parses"] = self._forest.to_arrays()

    @classmethod
    def _restore(
        cls, pool: Pool, options: dict[str, Any], settings: dict[str, Any], parts: dict[str, Arrays]
    ) -> Self:
        saved = dict(settings.get("syntax", {}))
        if options.get("language"):
            saved.pop("model", None)
        selector = cls(pool, **saved | options)
        # Another selector over equal examples may have started a forest that lacks these.
        loaded = Forest(selector._forest.parser, parts.get("parses"))
        if len(loaded) > len(selector._forest):
            selector._forest = pool.share(id(loaded.parser.nlp), loaded)
        return selector


def _unparsed(count: int) -> Ints:
    return np.full(count, -1)
