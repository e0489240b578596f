"""The commands that need no run folder: `prompt`, `attention` and `index`."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evaluators
from ensprompt_chains.errors import InputError
from ensprompt_chains.paths import user_path
from evaluators.cli.options import ExampleCount, Json, TaskArguments, grouped
from evaluators.terminal import printable

Selector = Annotated[str | None, Option(help="The selector; by default the task's first.")]

_MAX_WORDS_IN_A_NAME = 4


@grouped
def prompt(
    task: TaskArguments,
    format: Annotated[str, Option(help="The format.")] = "err",
    selector: Selector = None,
    k: ExampleCount = 4,
    item: Annotated[int, Option(min=0, help="Which test item, counted from 0.")] = 0,
    text: Annotated[
        list[str] | None, Option(help="Your own input instead; one per input column.")
    ] = None,
) -> None:
    """Print the exact prompt for one input. No model is called."""
    from ensprompt_chains import hold_out

    loaded = evaluators.load_task(**task.options())
    template = loaded.prompt(format, selector, k=k, seed=task.seed)
    if item >= len(loaded.items):
        raise InputError(f"There is no item {item}. Choose from 0 to {len(loaded.items) - 1}.")
    inputs = loaded.items[item].inputs
    if not text:
        with hold_out(loaded.input_keys):
            print(printable(template.format(**inputs)))
    elif len(text) == len(inputs):
        print(printable(template.format(**dict(zip(inputs, text, strict=True)))))
    else:
        raise InputError(f"Give --text once for each of {list(inputs)}, in that order.")


@grouped
def attention(
    task: TaskArguments,
    model: Annotated[str, Option(help="huggingface:NAME_OR_FOLDER.")],
    formats: Annotated[
        str, Option(help="Two-noun formats, separated by commas.")
    ] = "word-syntax,err",
    selector: Selector = None,
    k: ExampleCount = 4,
    plot: Annotated[Path, Option(help="Where to save the per-layer plot.")] = Path("attention.png"),
    as_json: Json = False,
) -> None:
    """Measure how much a local model attends to the nouns in the headings."""
    if plot.suffix not in (".png", ".svg", ".pdf"):
        raise InputError(
            f"Cannot save a plot as {plot.name}. End its name with .png, .svg or .pdf."
        )
    names = [name.strip() for name in formats.split(",")]
    result = evaluators.analyze_attention(
        model=model, formats=names, selector=selector, k=k, **task.options()
    )
    print(json.dumps(result.table, indent=2) if as_json else f"{result}\nPlot: {plot}")
    result.plot(plot)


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

    from ensprompt_chains import BM25ExampleSelector, PolynomialExampleSelector, Pool
    from ensprompt_chains.selectors.validation import read_complete_examples

    if stem and parse:
        raise InputError("The syntax selectors do not stem. Give --stem or --parse, not both.")
    user_path(folder).mkdir(parents=True, exist_ok=True)  # Fail before the long part.
    bar = partial(tqdm, unit=" examples", unit_scale=True, leave=False, disable=None)
    with bar(desc="Reading", bar_format="{desc}"):
        pool = Pool(read_complete_examples(file, inputs))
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
    keys = printable(", ".join(selector.fields.keys))
    print(f"Indexed {len(pool):,} examples by {keys}. Use them with:")
    print(f"    {type(selector).__name__}.load({str(folder)!r})")
