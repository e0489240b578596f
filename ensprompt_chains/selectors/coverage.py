"""Examples that together cover the input's syntax and words."""

from collections.abc import Sequence

from ensprompt_chains.retrieval.coverage import cover
from ensprompt_chains.retrieval.grove import Grove
from ensprompt_chains.retrieval.trees import Tree
from ensprompt_chains.selectors.base import Example, Request
from ensprompt_chains.selectors.syntactic import SyntaxSelector


class CoverageExampleSelector(SyntaxSelector):
    """SCOI: from BM25's best `candidates`, picks for syntax and for words in turn."""

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        if self.candidates is None:
            trees = self._forest.trees([self.query_text(request.inputs) for request in requests])
            return self.examples_at(map(self._cover_from_all, trees, requests))
        return self.examples_at(
            [ids[i] for i in self._cover(tree, self._grove(ids))] if ids else []
            for tree, ids in self._shortlists(requests)
        )

    def _cover_from_all(self, tree: Tree, request: Request) -> list[int]:
        grove, skip = self._whole_pool(), request.skip
        if skip is None:
            return self._cover(tree, grove)
        ids = [i for i, one in zip(range(len(grove)), self.pool, strict=False) if not skip(one)]
        return [ids[i] for i in self._cover(tree, grove, ids)] if ids else []

    def _cover(self, tree: Tree, grove: Grove, rows: list[int] | slice = slice(None)) -> list[int]:
        measures = grove.closeness(tree)[rows], grove.shared_words(tree)[rows].astype(float)
        return cover(measures, self.k)
