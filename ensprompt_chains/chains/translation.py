"""The paper's translation prompts, for any pair of languages."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from babel import Locale, UnknownLocaleError
from babel.core import get_global
from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.runnables import Runnable

from ensprompt_chains.chains.few_shot import few_shot_chain
from ensprompt_chains.chains.recipe import Recipe
from ensprompt_chains.errors import InputError, look_up
from ensprompt_chains.prompts.layout import Layout
from ensprompt_chains.selectors.adapters import adapt
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.named import Selection

Pair = Sequence[str] | Mapping[str, str]

_LEAD_IN = "Translate the following sentence:"
_MAX_SOURCE_WORDS = 120  # As in the paper.
_LAYOUTS = {
    "alpaca": Layout(
        prefix="Instruction: Translate the following <from> text into <to>.",
        headed_prefix="Instruction: Translate <from> text into <to>.",
        example="<from>: {source}\n<to>: {target}",
        suffix="<from>: {source}\n<to>:",
        example_separator="\n",
        lead_in=_LEAD_IN,
        reply_end="\n",
    ),
    "xglm": Layout(
        prefix="Translate from <from> to <to>.",
        example="{source} = {target}",
        suffix="{source} = ",
        example_separator="\n###\n",
        lead_in=_LEAD_IN,
        reply_end="###",
    ),
}


def translation_chain(
    model: Runnable[Any, Any] | str,
    pairs: Iterable[Pair] | BaseExampleSelector,
    *,
    source_language: str,
    target_language: str,
    layout: str = "alpaca",
    format: str = "err",
    selector: str = "bm25",
    k: int = 4,
    seed: int = 0,
) -> Runnable[str | Mapping[str, str], str]:
    """A chain from a text, or `{"source": text}`, to its translation alone.

    `pairs` holds `(source, target)` tuples or dicts with those keys, or is a selector of them.
    """
    recipe = translation_recipe(source_language, target_language, layout=layout)
    assert recipe.selection is not None
    selection = recipe.selection.replace(selector=selector, k=k, seed=seed)
    if isinstance(pairs, BaseExampleSelector):
        source = adapt(pairs)
    else:
        source = selection.build(translation_examples(pairs))
    # Fixed examples have no best one, and stay in the order given.
    changes = {"format": format, "seed": seed, "best_last": selector != "fixed"}
    chain: Runnable[Any, str] = few_shot_chain(
        recipe.model_copy(update=changes).build(source), model
    )
    return _as_input | chain


def translation_recipe(
    source_language: str, target_language: str, *, layout: str = "alpaca"
) -> Recipe:
    """The paper's prompt for a direction, given as ISO 639 codes."""
    source, target = _language(source_language), _language(target_language)
    filled = {
        field: text.replace("<from>", source.name).replace("<to>", target.name)
        for field, text in look_up("layout", layout, _LAYOUTS)
        if isinstance(text, str)
    }
    selection = Selection(input_keys=("source",), language=source.code)
    return Recipe(layout=Layout.model_validate(filled), selection=selection, best_last=True)


def translation_examples(pairs: Iterable[Pair]) -> Iterator[Example]:
    """Pairs as one-line examples, without those that have an empty side or a very long source."""
    if isinstance(pairs, str):
        raise InputError(f"The pairs are a string. For a file, pass read_examples({pairs!r:.80}).")
    for position, pair in enumerate(pairs):
        sides = [pair.get("source"), pair.get("target")] if isinstance(pair, Mapping) else pair
        source, target = (
            sides if isinstance(sides, list | tuple) and len(sides) == 2 else (None, None)
        )
        if not isinstance(source, str) or not isinstance(target, str):
            raise InputError(
                f"Pair {position} is {pair!r:.80}. Give a tuple of two texts, or a dict with "
                "the keys 'source' and 'target'."
            )
        is_short = len(source) <= 2 * _MAX_SOURCE_WORDS or len(source.split()) <= _MAX_SOURCE_WORDS
        if is_short and source.strip() and target.strip():
            yield {"source": _one_line(source), "target": _one_line(target)}


def _as_input(text: Any) -> dict[str, str]:
    source = text.get("source") if isinstance(text, Mapping) else text
    if not isinstance(source, str) or not source.strip():
        raise InputError('There is nothing to translate. Pass a text, or {"source": text}.')
    return {"source": _one_line(source)}


def _one_line(text: str) -> str:
    # A reply ends at its first newline, so a second line would be lost in translation.
    return " ".join(text.split()) if "\n" in text or "\r" in text else text


def language_name(code: str) -> str:
    """What a prompt calls the language with this ISO 639 code."""
    return _language(code).name


class _Language(NamedTuple):
    code: str
    name: str


def _language(tag: str) -> _Language:
    code, *variant = re.split("[-_]", tag)
    code = code.lower()
    if len(code) > 2:
        code = get_global("language_aliases").get(code, code).partition("_")[0]
    try:
        if variant:
            return _Language(code, str(Locale.parse("_".join([code, *variant])).english_name))
        return _Language(code, Locale("en").languages[code])
    except (UnknownLocaleError, ValueError, KeyError):
        raise InputError(
            f"Unknown language {tag!r}. Give an ISO 639 code, such as 'de', 'ja' or 'pt-BR'."
        ) from None
