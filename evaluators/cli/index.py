"""`ensprompt index`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ensprompt_chains.errors import InputError

_MAX_WORDS_IN_A_NAME = 4


def index(
    file: Annotated[Path, Argument(help="Examples as CSV, TSV, JSON, JSONL, Parquet or xlsx.")],
    folder: Annotated[Path, Argument(help="Where to save the index.")],
    inputs: Annotated[
        list[str] | None, Option("--input", help="A column to match on. Repeatable.")
    ] = None,
    stem: Annotated[str | None, Option(help="Stem words in this language, such as de.")] = None,
    parse: Annotated[
        str | None,
        Option(help="Also parse every example, with this language's parser or this spaCy model."),
    ] = None,
) -> None:
    """Index a file of examples once, for selectors to load in a moment."""
    from tqdm import tqdm

    from ensprompt_chains import BM25ExampleSelector, PolynomialExampleSelector, Pool, read_examples

    if stem and parse:
        raise InputError("The syntax selectors do not stem. Give --stem or --parse, not both.")
    folder.expanduser().mkdir(parents=True, exist_ok=True)  # Fail before the long part.
    bar = partial(tqdm, unit=" examples", unit_scale=True, leave=False, disable=None)
    with bar(desc="Reading", bar_format="{desc}"):
        pool = Pool(read_examples(file, columns=inputs or ()))
    if not inputs and any(len(name.split()) > _MAX_WORDS_IN_A_NAME for name in pool[0]):
        raise InputError(
            f"The first row of {file} looks like an example, not a header. Add a row that names "
            "the columns. If it is the header, name a column with --input."
        )
    build: Callable[..., BM25ExampleSelector | PolynomialExampleSelector]
    if parse:
        language, model = (parse, None) if len(parse) == 2 else (None, parse)
        build = partial(PolynomialExampleSelector, language=language, model=model)
    else:
        build = partial(BM25ExampleSelector, language=stem)
    with bar(desc="Indexing", total=len(pool)) as indexing:
        selector = build(pool, input_keys=inputs, progress=indexing.update)
    if isinstance(selector, PolynomialExampleSelector):
        with bar(desc="Parsing", total=len(pool)) as parsing:
            selector.parse_pool(parsing.update)
    selector.save(folder)
    print(f"Indexed {len(pool):,} examples by {', '.join(selector.fields.keys)}. Use them with:")
    print(f"    {type(selector).__name__}.load({str(folder)!r})")
