"""The parses of a pool, made on demand and kept."""

from collections.abc import Sequence
from threading import Lock
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.retrieval.growing import Growing
from ensprompt_chains.retrieval.parser import Parser
from ensprompt_chains.retrieval.storage import Arrays
from ensprompt_chains.retrieval.tokens import term_of
from ensprompt_chains.retrieval.trees import Tree

# An app sees no end of inputs, so only the latest keep their parses.
_INPUTS_KEPT = 10_000


class Forest:
    """Trees by number. It only grows, and a tree is whole before any thread can learn its number.

    Tree `n` has the nodes `edges[n]:edges[n + 1]`. A node has a word and a term, which is a row
    of `counts`. Terms repeat so much that each is kept once.
    """

    def __init__(self, parser: Parser, saved: Arrays | None = None) -> None:
        if saved is None or saved["parser"] != parser.fingerprint:
            saved = _nothing_parsed()
        self.parser = parser
        self.edges, self.words, self.terms, self.counts = (
            Growing(saved[name]) for name in ("edges", "words", "terms", "counts")
        )
        self._columns = {label: n for n, label in enumerate(saved["labels"].tolist())}
        self._numbers = {text: n for n, text in enumerate(saved["texts"].tolist())}
        self._term_numbers = {term: n for n, term in enumerate(_names(saved["counts"]))}
        self._inputs: dict[int, Tree] = {}
        self._lock = Lock()

    def __len__(self) -> int:
        return len(self._numbers)

    def plant(self, texts: Sequence[str]) -> list[int]:
        """The numbers of these texts' trees, which are kept for good."""
        keys = list(map(term_of, texts))
        with self._lock:
            new = {key: t for key, t in zip(keys, texts, strict=True) if key not in self._numbers}
            for key, tree in self._parsed(new).items():
                self._keep(key, tree)
        return [self._numbers[key] for key in keys]

    def trees(self, texts: Sequence[str]) -> list[Tree]:
        """The trees of some inputs."""
        keys = list(map(term_of, texts))
        known = [tree for key in keys if (tree := self._inputs.get(key))]
        if len(known) == len(keys):  # No need to wait for a thread that is parsing.
            return known
        with self._lock:
            trees = self._parsed(dict(zip(keys, texts, strict=True)))
            self._inputs |= trees
            while len(self._inputs) > _INPUTS_KEPT:
                del self._inputs[next(iter(self._inputs))]
        return [trees[key] for key in keys]

    def to_arrays(self) -> Arrays:
        with self._lock:
            return {
                "parser": np.array(self.parser.fingerprint, np.uint64),
                "labels": np.fromiter(self._columns, np.uint64),
                "texts": np.fromiter(self._numbers, np.uint64),
                "edges": self.edges.array,
                "words": self.words.array,
                "terms": self.terms.array,
                "counts": self.counts.array,
            }

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self.parser, self.to_arrays())

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _parsed(self, texts: dict[int, str]) -> dict[int, Tree]:
        trees = {key: tree for key in texts if (tree := self._inputs.get(key) or self._kept(key))}
        new = [key for key in texts if key not in trees]
        docs = self.parser.parse([texts[key] for key in new])
        trees |= {key: Tree.of(doc, self._columns) for key, doc in zip(new, docs, strict=True)}
        self.counts.widen(len(self._columns))
        return trees

    def _kept(self, key: int) -> Tree | None:
        if (number := self._numbers.get(key)) is None:
            return None
        nodes = slice(*self.edges.array[number : number + 2])
        return Tree(self.counts.array[self.terms.array[nodes]], self.words.array[nodes])

    def _keep(self, key: int, tree: Tree) -> None:
        names, numbers = _names(tree.counts), self._term_numbers
        new = {name: node for node, name in enumerate(names) if name not in numbers}
        counts = np.zeros((len(new), len(self._columns)), np.uint16)
        counts[:, : tree.counts.shape[1]] = tree.counts[list(new.values())]
        first = self.counts.extend(counts)
        numbers |= {name: n for n, name in enumerate(new, first)}
        # After an interrupt, the next tree overwrites whatever this one had written.
        start = self.edges.array[len(self._numbers)]
        self.terms.extend([numbers[name] for name in names], start)
        self.words.extend(tree.words, start)
        self.edges.extend([start + len(names)], len(self._numbers) + 1)
        self._numbers[key] = len(self._numbers)


def _names(counts: NDArray[np.uint16]) -> list[bytes]:
    """Each term as bytes, which stay the same when more labels turn up."""
    return [term.tobytes().rstrip(b"\0") for term in counts]


def _nothing_parsed() -> Arrays:
    return dict.fromkeys(("labels", "texts", "words"), np.zeros(0, np.uint64)) | {
        "edges": np.zeros(1, np.int64),
        "terms": np.zeros(0, np.int32),
        "counts": np.zeros((0, 0), np.uint16),
    }
