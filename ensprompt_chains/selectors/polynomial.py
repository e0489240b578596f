"""Examples whose syntax is most like the input's."""

from collections.abc import Mapping, Sequence
from typing import Any

from ensprompt_chains.errors import InputError
from ensprompt_chains.retrieval.bm25 import best_first
from ensprompt_chains.retrieval.formula import Floats
from ensprompt_chains.selectors.base import Example, Request
from ensprompt_chains.selectors.syntactic import SyntaxSelector


class PolynomialExampleSelector(SyntaxSelector):
    """BM25's best `candidates`, re-ranked by the distance between tree polynomials."""

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        if self.candidates is None:
            return self.examples_at(self.top_ids(self._rank_all, requests, self.k))
        return self.examples_at(
            [ids[i] for i in best_first(-self._grove(ids).distances(tree), self.k)] if ids else []
            for tree, ids in self._shortlists(requests)
        )

    def distances(self, inputs: Mapping[str, Any], ids: Sequence[int] | None = None) -> Floats:
        """The distance from this input to the examples at `ids`, or to all in pool order."""
        if ids is not None and len(ids) and not 0 <= min(ids) <= max(ids) < len(self.pool):
            raise InputError(f"ids must be positions in the pool, from 0 to {len(self.pool) - 1}.")
        (tree,) = self._forest.trees([self.query_text(inputs)])
        return (self._whole_pool() if ids is None else self._grove(ids)).distances(tree)

    def _rank_all(self, queries: Sequence[str], depth: int) -> list[list[int]]:
        grove, trees = self._whole_pool(), self._forest.trees(queries)
        return [best_first(-grove.distances(tree), depth).tolist() for tree in trees]
