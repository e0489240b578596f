"""Finds and runs a spaCy dependency parser, and turns its parses into tree polynomials."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import entry_points
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from ensprompt_chains.errors import InputError, ModelError, require, unknown
from ensprompt_chains.retrieval.arrays import Floats, Ints

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc

_NEEDED = ["tok2vec", "transformer", "parser"]
_UNUSED = ["attribute_ruler", "lemmatizer", "morphologizer", "ner", "senter", "tagger"]
_LANGUAGES = "ca da de el en es fi fr hr it ja ko lt mk nb nl pl pt ro ru sl sv uk zh"
_SIZES = ("sm", "md", "lg", "trf")
# Keeps every label count within 16 bits.
_MAX_CHARACTERS = 65_000


class Parser:
    """A pipeline object, or else a named model, or else the language's smallest installed one."""

    def __init__(
        self,
        language: str | None = None,
        model: str | PathLike[str] | None = None,
        nlp: "Language | None" = None,
    ) -> None:
        require("syntax", "spacy")
        self.model: str | None = None
        if nlp is None:
            name = fspath(model) if model else _installed_model(language)
            self.model = str(Path(name).resolve()) if Path(name, "meta.json").is_file() else name
            nlp = _load(self.model)
        elif not hasattr(nlp, "pipe"):
            raise InputError(f"nlp is {nlp!r}. Pass a spaCy pipeline, or a name as model=.")
        self.nlp = nlp

    def parse(self, texts: Iterable[str]) -> Iterator["Doc"]:
        # A component of the user's own may read what any other one wrote.
        is_stock = set(self.nlp.pipe_names) <= {*_NEEDED, *_UNUSED}
        clean = (text[:_MAX_CHARACTERS].encode(errors="replace").decode() for text in texts)
        for doc in self.nlp.pipe(clean, batch_size=128, disable=_UNUSED if is_stock else ()):
            if not doc.has_annotation("DEP"):
                raise ModelError(
                    f"The spaCy pipeline {self.nlp.pipe_names} gave no dependency tree. "
                    "Use one with a parser, such as en_core_web_sm."
                )
            yield doc

    @cached_property
    def fingerprint(self) -> int:
        """Changes with the model's name, version and weights."""
        digest = xxh3_64(repr([self.nlp.meta[key] for key in ("lang", "name", "version")]).encode())
        for name, part in [("tokenizer", self.nlp.tokenizer), *self.nlp.pipeline]:
            if name not in _UNUSED:
                digest.update(name.encode())
                if hasattr(part, "to_bytes"):
                    digest.update(part.to_bytes(exclude=["vocab"]))
        return digest.intdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        return Parser, (None, self.model, None if self.model else self.nlp)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _installed_model(language: str | None) -> str:
    if not language:
        raise InputError('Name a parser: language="de", model="de_core_news_sm" or nlp=pipeline.')
    # spaCy's own listing imports every model, and warns about the outdated ones.
    installed = entry_points(group="spacy_models").names
    names = sorted(name for name in installed if name.startswith(f"{language}_"))
    if names:
        return next((name for size in _SIZES for name in names if name.endswith(size)), names[0])
    if language not in _LANGUAGES.split():
        raise unknown("parser language", language, _LANGUAGES.split())
    return f"{language}_core_{'web' if language in ('en', 'zh') else 'news'}_sm"


@cache
def _load(model: str) -> "Language":
    import spacy

    try:
        return spacy.load(model, exclude=_UNUSED)
    except OSError as error:
        if model.isidentifier():
            raise ModelError(
                f"The spaCy model {model} is not installed. Run: python -m spacy download {model}"
            ) from error
        raise ModelError(
            f"{model} holds no spaCy model. Name an installed one, or a folder from nlp.to_disk()."
        ) from error


class UnaryTerms(NamedTuple):
    """A tree's distinct terms in unary code: a bit for a label's first, second, ... use.

    Manhattan distance is then Hamming distance, which is one matrix product.
    """

    labels: Ints
    ranks: Ints
    bits: Floats
    """By term and bit; `labels` and `ranks` say what each bit stands for."""
    depths: Ints
    repeats: Floats


@dataclass(frozen=True, eq=False)
class Tree:
    """A parse as the terms of its polynomial: a virtual node above all roots, then the tokens."""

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
    def unary_terms(self) -> UnaryTerms:
        # Counted as bytes, as `np.unique` takes longer over rows than the comparison that follows.
        rows = np.ascontiguousarray(self.counts).view(f"V{self.counts[0].nbytes}")
        found = Counter(rows.ravel().tolist())
        terms = np.frombuffer(b"".join(found), np.uint16).reshape(len(found), -1)
        repeats = np.fromiter(found.values(), np.float64)
        highest = terms.max(axis=0)
        labels, below = (np.arange(highest.max()) < highest[:, None]).nonzero()
        ranks = (below + 1).astype(np.uint16)
        bits = (terms[:, labels] >= ranks).astype(np.float32)
        return UnaryTerms(labels, ranks, bits, terms.sum(axis=1), repeats)
