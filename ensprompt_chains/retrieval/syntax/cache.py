"""The parses of a pool, made on demand and kept."""

from collections.abc import Sequence
from threading import Lock
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.retrieval.arrays import Arrays, GrowableArray
from ensprompt_chains.retrieval.bm25.tokenizer import hash_text
from ensprompt_chains.retrieval.syntax.parser import Parser, Tree

# An app's inputs are unbounded, so only the latest keep their parses.
_MAX_INPUTS = 10_000


class ParseCache:
    """Trees by id. It only grows, and a tree is whole before any thread can learn its id.

    Tree `n` has the nodes `edges[n]:edges[n + 1]`. A node has a word and a term, which is a row
    of `counts`. Terms repeat so much that each is kept once.
    """

    def __init__(self, parser: Parser, saved: Arrays | None = None) -> None:
        if saved is None or saved["parser"] != parser.fingerprint:
            saved = _empty_arrays()
        self.parser = parser
        self.edges, self.words, self.terms, self.counts = (
            GrowableArray(saved[name]) for name in ("edges", "words", "terms", "counts")
        )
        self._columns = {label: n for n, label in enumerate(saved["labels"].tolist())}
        self._ids = {text: n for n, text in enumerate(saved["texts"].tolist())}
        self._term_ids = {term: n for n, term in enumerate(_term_keys(saved["counts"]))}
        self._inputs: dict[int, Tree] = {}
        self._lock = Lock()

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, texts: Sequence[str]) -> list[int]:
        """Parse the examples' texts that are new, keep their trees, and return all the ids."""
        keys = list(map(hash_text, texts))
        with self._lock:
            new = {key: t for key, t in zip(keys, texts, strict=True) if key not in self._ids}
            for key, tree in self._get_or_parse(new).items():
                self._insert(key, tree)
        return [self._ids[key] for key in keys]

    def trees(self, texts: Sequence[str]) -> list[Tree]:
        """The trees of some inputs."""
        keys = list(map(hash_text, texts))
        known = [tree for key in keys if (tree := self._inputs.get(key))]
        if len(known) == len(keys):  # No need to wait for a thread that is parsing.
            return known
        with self._lock:
            trees = self._get_or_parse(dict(zip(keys, texts, strict=True)))
            self._inputs |= trees
            while len(self._inputs) > _MAX_INPUTS:
                del self._inputs[next(iter(self._inputs))]
        return [trees[key] for key in keys]

    def to_arrays(self) -> Arrays:
        with self._lock:
            return {
                "parser": np.array(self.parser.fingerprint, np.uint64),
                "labels": np.fromiter(self._columns, np.uint64),
                "texts": np.fromiter(self._ids, np.uint64),
                "edges": self.edges.array,
                "words": self.words.array,
                "terms": self.terms.array,
                "counts": self.counts.array,
            }

    def __reduce__(self) -> tuple[Any, ...]:
        return ParseCache, (self.parser, self.to_arrays())

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _get_or_parse(self, texts: dict[int, str]) -> dict[int, Tree]:
        trees = {key: tree for key in texts if (tree := self._inputs.get(key) or self._stored(key))}
        new = [key for key in texts if key not in trees]
        docs = self.parser.parse([texts[key] for key in new])
        trees |= {key: Tree.of(doc, self._columns) for key, doc in zip(new, docs, strict=True)}
        self.counts.widen(len(self._columns))
        return trees

    def _stored(self, key: int) -> Tree | None:
        if (tree_id := self._ids.get(key)) is None:
            return None
        nodes = slice(*self.edges.array[tree_id : tree_id + 2])
        return Tree(self.counts.array[self.terms.array[nodes]], self.words.array[nodes])

    def _insert(self, key: int, tree: Tree) -> None:
        term_keys, term_ids = _term_keys(tree.counts), self._term_ids
        new = {term: node for node, term in enumerate(term_keys) if term not in term_ids}
        counts = np.zeros((len(new), len(self._columns)), np.uint16)
        counts[:, : tree.counts.shape[1]] = tree.counts[list(new.values())]
        first = self.counts.extend(counts)
        term_ids |= {term: n for n, term in enumerate(new, first)}
        # After an interrupt, the next tree overwrites whatever this one had written.
        start = self.edges.array[len(self._ids)]
        self.terms.extend([term_ids[term] for term in term_keys], start)
        self.words.extend(tree.words, start)
        self.edges.extend([start + len(term_keys)], len(self._ids) + 1)
        self._ids[key] = len(self._ids)


def _term_keys(counts: NDArray[np.uint16]) -> list[bytes]:
    """Each term as bytes, which stay the same when more labels turn up."""
    return [term.tobytes().rstrip(b"\0") for term in counts]


def _empty_arrays() -> Arrays:
    return dict.fromkeys(("labels", "texts", "words"), np.zeros(0, np.uint64)) | {
        "edges": np.zeros(1, np.int64),
        "terms": np.zeros(0, np.int32),
        "counts": np.zeros((0, 0), np.uint16),
    }
