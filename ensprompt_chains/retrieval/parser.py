"""Finds and runs a spaCy dependency parser."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from importlib.metadata import entry_points
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from xxhash import xxh3_64

from ensprompt_chains.errors import InputError, ModelError, require, unknown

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
