"""Examples chosen by their dependency trees."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ensprompt_chains.errors import InputError
from ensprompt_chains.retrieval.arrays import Arrays, Floats, Ints, top_k
from ensprompt_chains.retrieval.bm25.tokenizer import Tokenizer
from ensprompt_chains.retrieval.order import Order
from ensprompt_chains.retrieval.pool import Pool
from ensprompt_chains.retrieval.syntax.cache import ParseCache
from ensprompt_chains.retrieval.syntax.distance import TreeBatch, greedy_cover
from ensprompt_chains.retrieval.syntax.parser import Parser, Tree
from ensprompt_chains.selectors.base import Example, Request, first_allowed
from ensprompt_chains.selectors.bm25 import IndexedSelector, Progress

if TYPE_CHECKING:
    from spacy.language import Language


class SyntaxSelector(IndexedSelector):
    """Chooses among BM25's best `candidates`, and parses an example when first needed.

    The parser is `nlp`, or else the spaCy `model` (a name or a folder), or else the smallest
    installed model of `language`. Ties keep BM25's order. With `candidates=None` every example
    is a candidate, and ties go to the earlier example.
    """

    _pool_batch: tuple[Order, TreeBatch] | None = None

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
        spread: bool | str = False,
        progress: Progress | None = None,
    ) -> None:
        if candidates is not None and candidates < 1:
            raise InputError(f"candidates is {candidates}. Give a count, or None for all examples.")
        parser = Parser(language, model, nlp)
        super().__init__(
            examples,
            k=k,
            input_keys=input_keys,
            spread=spread,
            tokenize=Tokenizer(),
            progress=progress,
        )
        self.candidates = candidates
        # The parse cache keeps the pipeline alive, so its id is never reused.
        self._parses = self.pool.shared(id(parser.nlp), lambda _: ParseCache(parser))
        self._tree_ids = np.full(0, -1)  # By the example's id; -1 until it is parsed.

    def parse_pool(self, progress: Progress | None = None) -> None:
        """Parse every example now, so that no query has to."""
        self._parse(self.pool.order.ids, progress)

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        trees = self._parses.trees([self.query_text(request.inputs) for request in requests])
        if self.candidates is None:
            return self.examples_at(map(self._pick_from_pool, trees, requests))
        find = partial(self._candidate_ids, requests, max(self.candidates, self.k))
        candidates = self._lock.between_edits(find) if self._labels else find()
        self._parse(list(chain.from_iterable(candidates)))  # Faster together than one by one.
        return self.examples_at(
            self._pick(tree, np.array(ids), self._batch_of(ids), request._replace(skip=None))
            if ids
            else []
            for tree, ids, request in zip(trees, candidates, requests, strict=True)
        )

    def _candidate_ids(self, requests: Sequence[Request], count: int) -> list[list[int]]:
        best = self.top_ids(requests, count)
        if not self._labels:
            return best
        # BM25's best may lack some labels. Its own spread choice has all that are needed.
        spread = map(partial(self._spread_ids, self._labels), requests)
        return [list(dict.fromkeys(ids + more)) for ids, more in zip(best, spread, strict=True)]

    @abstractmethod
    def _pick(self, tree: Tree, ids: Ints, batch: TreeBatch, request: Request) -> list[int]:
        """An input's examples among `ids`, whose trees are in the batch."""

    def _pick_from_pool(self, tree: Tree, request: Request) -> list[int]:
        order, batch = self._whole_pool()
        return self._pick(tree, order.ids, batch, request)

    def _batch_of(self, ids: Sequence[int] | Ints) -> TreeBatch:
        return TreeBatch(self._parses, self._parse(ids))

    def _whole_pool(self) -> tuple[Order, TreeBatch]:
        whole, order = self._pool_batch, self.pool.order
        if whole is None or whole[0] is not order:
            self._pool_batch = whole = order, self._batch_of(order.ids)
        return whole

    def _parse(self, ids: Sequence[int] | Ints, progress: Progress | None = None) -> Ints:
        """The ids of these examples' trees. Any that a race loses here are still in the cache."""
        tree_ids, wanted = self._tree_ids, np.array(ids, np.intp)
        if more := self.pool.order.stored - len(tree_ids):
            self._tree_ids = tree_ids = np.append(tree_ids, np.full(more, -1))
        if new := sorted(set(wanted[tree_ids[wanted] < 0].tolist())):
            tree_ids[new] = list(chain(*map(self._parses.add, self._texts(new, progress))))
        return tree_ids[wanted]

    def __getstate__(self) -> dict[str, Any]:
        # The parse cache starts afresh if it is unpickled beside another version of the model.
        return vars(self) | {"_tree_ids": np.full(0, -1), "_pool_batch": None}

    def _store(self, settings: dict[str, Any], parts: dict[str, Arrays]) -> None:
        settings["syntax"] = {"model": self._parses.parser.model, "candidates": self.candidates}
        parts["parses"] = self._parses.to_arrays()

    @classmethod
    def _restore(
        cls, pool: Pool, options: dict[str, Any], settings: dict[str, Any], parts: dict[str, Arrays]
    ) -> Self:
        saved = dict(settings.get("syntax", {}))
        if options.get("language"):
            saved.pop("model", None)
        selector = cls(pool, **saved | options)
        # Another selector over equal examples may have started a parse cache that lacks these.
        loaded = ParseCache(selector._parses.parser, parts.get("parses"))
        if len(loaded) > len(selector._parses):
            selector._parses = pool.share(id(loaded.parser.nlp), loaded)
        return selector


class PolynomialExampleSelector(SyntaxSelector):
    """BM25's best `candidates`, re-ranked by the distance between tree polynomials."""

    def distances(self, inputs: Mapping[str, Any], ids: Sequence[int] | None = None) -> Floats:
        """The distance from this input to the examples at `ids`, or to all in pool order."""
        order = self.pool.order
        if ids is not None and len(ids) and not 0 <= min(ids) <= max(ids) < len(order):
            raise InputError(f"ids must be positions in the pool, from 0 to {len(order) - 1}.")
        (tree,) = self._parses.trees([self.query_text(inputs)])
        batch = self._whole_pool()[1] if ids is None else self._batch_of(order.ids_at(ids))
        return batch.distances(tree)

    def _pick(self, tree: Tree, ids: Ints, batch: TreeBatch, request: Request) -> list[int]:
        scores, skip = -batch.distances(tree), self._skip_id(request)

        def nearest(depth: int) -> list[int]:
            return ids[top_k(scores, depth)].tolist()  # type: ignore[no-any-return]

        if not self._labels:
            return first_allowed(nearest, self.k, skip)
        counts = np.bincount(self._labels.of(ids))
        return self._labels.spread(nearest, self.k, counts=counts, shown=request.shown, skip=skip)


class CoverageExampleSelector(SyntaxSelector):
    """SCOI: from BM25's best `candidates`, picks for syntax and for words in turn."""

    def _pick(self, tree: Tree, ids: Ints, batch: TreeBatch, request: Request) -> list[int]:
        measures = [batch.closeness(tree), batch.shared_words(tree).astype(float)]
        if skip := self._skip_id(request):
            allowed = np.array([not skip(i) for i in ids.tolist()])
            ids, measures = ids[allowed], [measure[allowed] for measure in measures]
        if labels := self._labels:
            picked = greedy_cover(
                measures, self.k, labels.of(ids), labels.of_examples(request.shown)
            )
        else:
            picked = greedy_cover(measures, self.k)
        return ids[picked].tolist()  # type: ignore[no-any-return]
