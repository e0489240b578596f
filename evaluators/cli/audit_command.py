"""`ensprompt audit`, which looks for mistakes among the examples themselves."""

import json
from dataclasses import asdict
from pathlib import Path
from textwrap import shorten
from typing import Annotated

from typer import Argument, Option

from evaluators.cli.options import Json
from evaluators.terminal import columns, printable

_WIDTH = 70


def audit(
    file: Annotated[Path, Argument(help="Labelled examples as CSV, JSONL, Parquet or xlsx.")],
    inputs: Annotated[
        list[str] | None, Option("--input", help="An input column. Repeatable.")
    ] = None,
    target: Annotated[str | None, Option(help="The column with the label.")] = None,
    embeddings: Annotated[
        str | None, Option(help="huggingface:NAME, or none for the words alone.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the examples that are probably mislabelled, and duplicates that conflict."""
    from ensprompt_chains import audit_examples, read_examples
    from evaluators.tasks.columns import named_columns
    from evaluators.tasks.embeddings import choose_embeddings
    from evaluators.tasks.options import TaskOptions
    from evaluators.tasks.sources import row_sources

    options = TaskOptions.of(data=file, inputs=inputs or None, target=target)
    found = named_columns(row_sources(file, None)[0], options)
    keys = list(found.inputs.values())
    rows = list(read_examples(file, columns=[*keys, found.target]))
    texts = [" ".join(str(row[key]) for key in keys) for row in rows]
    name, note = choose_embeddings(embeddings, texts)
    result = audit_examples(rows, input_keys=keys, target=found.target, embeddings=name)
    if as_json:
        print(json.dumps(asdict(result), indent=2, default=str))
        return

    suspects = [
        [
            one.position + 1,
            one.label,
            one.suggested,
            f"{min(one.probability, 0.99):.0%}",
            shorten(texts[one.position], _WIDTH, placeholder="…"),
        ]
        for one in result.suspects
    ]
    conflicts = [
        [
            ", ".join(str(position + 1) for position in one.positions),
            ", ".join(one.labels),
            shorten(one.text, _WIDTH, placeholder="…"),
        ]
        for one in result.conflicts
    ]
    parts = [
        f"Examples: {len(rows):,}, numbered from 1. Probably mislabelled: {len(suspects):,}. "
        f"Inputs with conflicting labels: {len(conflicts):,}.",
        suspects
        and columns([["example", "label", "suggested", "wrong", "input"], *suspects], "><<><"),
        conflicts and columns([["examples", "labels", "input"], *conflicts], "<<<"),
        note,
        "An audit finds only the errors that the other examples speak against. It misses many in a "
        "few hundred rows, and most without embeddings.",
    ]
    print(printable("\n\n".join(str(part) for part in parts if part)))
