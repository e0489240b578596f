"""A parsed text as the terms of its tree polynomial."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.retrieval.formula import Floats, Ints

if TYPE_CHECKING:
    from spacy.tokens import Doc


class Steps(NamedTuple):
    """A tree's distinct terms as sets of steps. A step is a label's first, second, ... use."""

    labels: Ints
    ranks: Ints
    held: Floats
    """By term and step, 1 if the term has the step."""
    depths: Ints
    repeats: Floats


@dataclass(frozen=True, eq=False)
class Tree:
    """A virtual node above all roots, then the tokens."""

    counts: NDArray[np.uint16]
    """Each node's term: how often each label lies on the path down to it."""
    words: NDArray[np.uint64]
    """spaCy's id for each node's spelling; 0 for the virtual one."""

    @classmethod
    def of(cls, doc: "Doc", columns: dict[int, int]) -> Self:
        """`columns` gives each label id's place in a term, and gains the labels that it lacks."""
        offsets, labels, words = doc.to_array(["HEAD", "DEP", "ORTH"]).reshape(-1, 3).T
        places = [columns.setdefault(n, len(columns)) for n in labels.tolist()]
        root = columns.setdefault(doc.vocab.strings["ROOT"], len(columns))
        nodes = np.arange(len(doc) + 1)
        counts = np.zeros((len(nodes), len(columns)), np.uint16)
        counts[nodes[1:], places] = 1
        above = np.append(0, np.where(offsets, nodes[1:] + offsets.astype(np.int64), 0))
        # Each round doubles the stretch of path that a node has counted, so depth costs little.
        for _ in range(len(doc).bit_length()):
            counts += counts[above]
            above = above[above]
        counts[:, root] += 1
        return cls(counts, np.append(np.uint64(0), words))

    @cached_property
    def steps(self) -> Steps:
        # Counted as bytes, as `np.unique` takes longer over rows than the comparison that follows.
        rows = np.ascontiguousarray(self.counts).view(f"V{self.counts[0].nbytes}")
        found = Counter(rows.ravel().tolist())
        terms = np.frombuffer(b"".join(found), np.uint16).reshape(len(found), -1)
        repeats = np.fromiter(found.values(), np.float64)
        most = terms.max(axis=0)
        labels, below = (np.arange(most.max()) < most[:, None]).nonzero()
        ranks = (below + 1).astype(np.uint16)
        held = (terms[:, labels] >= ranks).astype(np.float32)
        return Steps(labels, ranks, held, terms.sum(axis=1), repeats)
