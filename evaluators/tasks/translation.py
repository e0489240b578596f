"""Translation tasks: FLORES-101 in the paper's six directions, or the user's own files."""

import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from ensprompt_chains import InputError, Pool, translation_recipe
from ensprompt_chains.chains.translation import language_name, translation_examples
from evaluators.tasks.downloads import download, paper_file
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.parallel import Pair, aligned_pairs, read_pairs
from evaluators.tasks.task import Item, Task, sampled

# Each file's name gives the order of its columns.
_CORPORA = {
    "de": "https://www.statmt.org/europarl/v10/training/europarl-v10.de-en.tsv.gz",
    "fr": "https://www.statmt.org/europarl/v10/training/europarl-v10.fr-en.tsv.gz",
    "ru": "https://s3.amazonaws.com/web-language-models/paracrawl/bonus/en-ru.txt.gz",
}
DIRECTIONS = tuple(name for other in _CORPORA for name in (f"{other}-en", f"en-{other}"))
_REPLY_TOKENS = {"alpaca": 256, "xglm": 128}


def is_translation(options: TaskOptions) -> bool:
    return bool(options.translate) or (isinstance(options.data, str) and options.data in DIRECTIONS)


def translation_task(options: TaskOptions, *, needs_pool: bool) -> Task:
    """FLORES or the user's test set, and a pool of pairs."""
    options.refuse(
        "cot", "rationale", "kind", "instruction", "prompt", because="this is translation"
    )
    name = options.translate or options.data
    source, target = direction = _direction(name)
    layout = options.layout or "alpaca"
    recipe = translation_recipe(source, target, layout=layout)
    named = [(options.inputs[0], options.target)] if options.inputs and options.target else []
    headers = [
        *named,
        ("source", "target"),
        ("src", "tgt"),
        direction,
        (language_name(source), language_name(target)),
    ]

    test = options.data
    if isinstance(test, str) and test in DIRECTIONS:
        test = [
            paper_file(f"mt/data/{_foreign(direction)}/test.{side}", options.data_dir)
            for side in direction
        ]
    elif options.references:
        test = [test, options.references]
    pairs = list(_pairs(test, direction, headers))
    items = [_item(pair, number) for number, pair in enumerate(pairs, 1)]
    if not items:
        raise InputError(f"{options.data} holds no sentences.")

    if needs_pool and options.examples is None and options.translate:
        raise InputError("Your own test set needs pairs to show. Name their file with --examples.")
    pool, notes = _pool(options.examples, direction, headers) if needs_pool else (Pool(), [])
    return Task(
        name=name,
        items=sampled(items, options.limit, options.seed),
        pool=pool,
        recipe=recipe.model_copy(update={"max_tokens": _REPLY_TOKENS[layout]}),
        metric="comet",
        target_language=target,
        notes=notes,
    )


def _pool(examples: Any, direction: Pair, headers: list[Pair]) -> tuple[Pool, list[str]]:
    """The user's pairs or else the paper's corpus, and notes that say which."""
    if examples is None:
        remedy = "Or give your own pairs with --examples."
        url = _CORPORA[_foreign(direction)]
        examples = download(url, f"corpora/{Path(url).name}", sha256=None, remedy=remedy)
    read = count()
    counted = (pair for pair, _ in zip(_pairs(examples, direction, headers), read, strict=False))
    pool = Pool(translation_examples(counted))
    origin = examples if isinstance(examples, list | tuple) else [examples]
    files = " and ".join(Path(one).name for one in origin[:2] if _is_path(one))
    notes = [f"The examples are {len(pool):,} pairs from {files or 'the list given'}."]
    if skipped := next(read) - len(pool):
        notes.append(f"{skipped:,} pairs with an empty side or over 120 source words are left out.")
    return pool, notes


def _foreign(direction: Pair) -> str:
    return direction[direction[0] == "en"]


def _direction(name: str) -> Pair:
    source, _, target = name.partition("-")
    if not source or not target or "-" in target:
        raise InputError(
            f"{name!r} is no direction. Write two ISO codes, such as de-en or en-pt_BR."
        )
    return source, target


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _pairs(source: Any, direction: Pair, headers: list[Pair]) -> Iterator[Any]:
    if _is_path(source):
        return read_pairs(Path(source), direction, headers)
    if isinstance(source, list | tuple) and len(source) == 2 and all(map(_is_path, source)):
        return aligned_pairs(Path(source[0]), Path(source[1]))
    return (pair for pair in source)


def _item(pair: Any, number: int) -> Item:
    source, target = (pair["source"], pair["target"]) if isinstance(pair, dict) else pair
    if not source.strip() or not target.strip():
        raise InputError(f"Test pair {number} has an empty side. Fill it in or remove the pair.")
    return Item({"source": " ".join(source.strip().splitlines())}, target.strip())
