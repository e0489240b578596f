"""Random nouns for headings, none of which is a label."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from itertools import chain
from weakref import WeakKeyDictionary

from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.messages import BaseMessage
from langchain_core.vectorstores import InMemoryVectorStore

from ensprompt_chains.errors import InputError
from ensprompt_chains.retrieval.order import Order
from ensprompt_chains.retrieval.pool import Pool, batches
from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.concatenated import ConcatenatedExampleSelector
from ensprompt_chains.selectors.fields import QueryFields, names_an_answer

Fields = tuple[str, ...]
Nouns = frozenset[str]

_LABEL = r"[^\s,;|]+(?: [^\s,;|]+){0,2}"
_LABEL_LIST = re.compile(rf"\s*{_LABEL}(?:\s*[,;|\n]\s*{_LABEL})*+\s*")
_PLURAL_ENDINGS = {
    "y": "ies", "f": "ves", "fe": "ves", "man": "men", "us": "i", "um": "a", "is": "es",
    "eau": "eaux", "s": "ses", "x": "xes", "z": "zes", "ch": "ches", "sh": "shes", "o": "oes",
}  # fmt: skip

# For each pool and choice of fields: the state last read, and how often each noun is in it.
_scanned: WeakKeyDictionary[Pool, dict[Fields, tuple[Order, Counter[str]]]] = WeakKeyDictionary()


def random_nouns(count: int, *, seed: int, text: str, taken: Nouns) -> list[str]:
    """Distinct nouns for a seed and a text. One that is `taken` gives way to the next drawn."""
    nouns = _vetted_nouns()
    if count > (free := len(nouns) - len(taken)):
        raise InputError(
            f"{count} groups need more than our {free} nouns that are no label. "
            "Use fewer groups, or pass `nouns`."
        )
    ids = draw(count + len(taken), len(nouns), seed=seed, text=f"nouns\0{text}")
    drawn = [nouns[i] for i in ids]
    spare = (noun for noun in drawn[count:] if noun not in taken)
    return [next(spare) if noun in taken else noun for noun in drawn[:count]]


def label_fields(
    shown: Collection[str],
    declared: Collection[str],
    examples: list[Example],
    given: Collection[str],
) -> Fields:
    """The shown fields but for inputs: declared ones, and given ones that look like inputs."""
    guessed = QueryFields.of(examples[0], None).keys if examples else ()
    inputs = {key for key in declared if not names_an_answer(key)} | {*guessed} & {*given}
    return tuple(sorted(set(shown) - inputs or shown))


def nouns_among(labels: Iterable[object]) -> Nouns:
    """The nouns that equal one of these labels, in any case, singular or plural."""
    return frozenset(chain.from_iterable(map(_nouns_in_label, set(_texts(labels)))))


def nouns_in_examples(source: object, fields: Fields) -> Nouns:
    """The nouns among these fields of all the examples that a selector can list."""
    if isinstance(pool := getattr(source, "pool", None), Pool):
        return _nouns_in_pool(pool, fields)
    if isinstance(source, ConcatenatedExampleSelector):
        return frozenset().union(*(nouns_in_examples(one, fields) for one in source.selectors))
    if isinstance(wrapped := getattr(source, "selector", None), BaseExampleSelector):
        return nouns_in_examples(wrapped, fields)
    return nouns_in_fields(_listed_examples(source), fields)


def nouns_in_fields(examples: Iterable[Example], fields: Fields) -> Nouns:
    return nouns_among(example.get(field) for example in examples for field in fields)


def _listed_examples(selector: object) -> list[Example]:
    """What a selector holds in memory: a list, or the documents of an `InMemoryVectorStore`."""
    examples = getattr(selector, "examples", None)
    vectorstore = getattr(getattr(selector, "retriever", selector), "vectorstore", None)
    if isinstance(vectorstore, InMemoryVectorStore):
        examples = [document["metadata"] for document in list(vectorstore.store.values())]
    return [one for one in examples if isinstance(one, dict)] if isinstance(examples, list) else []


def _nouns_in_pool(pool: Pool, fields: Fields) -> Nouns:
    """The counts are shared by all templates on a pool, and updated only for its edits."""

    def scan(ids: Sequence[int]) -> Counter[str]:
        found = Counter[str]()
        for examples in map(pool.by_id, batches(ids)):
            texts = Counter(_texts(one.get(field) for one in examples for field in fields))
            found.update(noun for text, n in texts.items() for noun in _nouns_in_label(text) * n)
        return found

    known = _scanned.setdefault(pool, {})
    read, counts = known.get(fields) or pool.shared(
        ("nouns", fields), lambda size: (Order.of(size), scan(range(size)))
    )
    if (order := pool.order) is not read:
        added, retired = range(read.stored, order.stored), order.retired[len(read.retired) :]
        counts = counts + scan(added) - scan(retired.tolist())
        known[fields] = order, counts
    return frozenset(counts)


def _texts(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, BaseMessage):
            yield str(value.text)
        elif isinstance(value, Mapping):
            yield from _texts(value.values())
        elif isinstance(value, list | tuple | set | frozenset):
            yield from _texts(value)


def _nouns_in_label(text: str) -> list[str]:
    """The nouns in an answer that is one label or a list of them, such as "Owls, goldfish"."""
    if not _LABEL_LIST.fullmatch(text):
        return []
    words = [word.strip(" \t\r.!*_`'\"[]()") for word in re.split(r"[,;|\n]", text.casefold())]
    return [noun for word in words for noun in _nouns_like(word)]


@lru_cache(4096)
def _nouns_like(word: str) -> set[str]:
    forms = _nouns_by_form()
    plurals = {form for form in _forms(word) if form in forms.get(form, ())}
    return plurals.union(forms.get(word, ()))


def _forms(word: str) -> set[str]:
    """A word and what its plural may be."""
    endings = [(end, plural) for end, plural in _PLURAL_ENDINGS.items() if word.endswith(end)]
    return {word, word + "s", *(word.removesuffix(end) + plural for end, plural in endings)}


@cache
def _nouns_by_form() -> dict[str, set[str]]:
    table: dict[str, set[str]] = {}
    for noun in _vetted_nouns():
        for form in _forms(noun):
            table.setdefault(form, set()).add(noun)
    return table


@cache
def _vetted_nouns() -> list[str]:
    # A frozen subset of wonderwords (see NOTICE). Any edit to it changes every seed's nouns.
    return files(__package__).joinpath("nouns.txt").read_text(encoding="ascii").split()
