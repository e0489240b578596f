"""Slot extraction by a local model, held to a schema and not: validity, field F1 and time.

    python benchmarks/structured.py SNIPS_FOLDER [--model NAME] [--items 60] [--skip 0]

The folder holds pool.jsonl and test.jsonl, with rows of `text` and an `output` object.
"""

import argparse
import json
import random
import time
from contextlib import suppress
from pathlib import Path

from langchain_core.exceptions import OutputParserException
from langchain_core.prompts import PromptTemplate

from ensprompt_chains import BM25ExampleSelector, EnsemblePromptTemplate, few_shot_chain, load_model


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def schema_of(pool):
    """An intent from a closed list, and any of the pool's slots."""
    outputs = [row["output"] for row in pool]
    fields = {key: {"type": "string"} for output in outputs for key in output}
    fields["intent"] = {"enum": sorted({output["intent"] for output in outputs})}
    rules = {"required": ["intent"], "additionalProperties": False}
    return {"type": "object", "properties": fields} | rules


def parsed(parser, reply):
    with suppress(OutputParserException):
        return parser.invoke(reply)
    return None


def field_f1(answers, targets):
    """Micro F1 over pairs of a field and its value. A missing answer has none."""
    right = total = 0
    for answer, target in zip(answers, targets, strict=True):
        right += sum(target.get(key) == value for key, value in (answer or {}).items())
        total += len(answer or {}) + len(target)
    return 200 * right / total


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder", type=Path)
    arguments.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    arguments.add_argument("--items", type=int, default=60)
    arguments.add_argument("--skip", type=int, default=0)
    options = arguments.parse_args()

    pool, items = read(options.folder / "pool.jsonl"), read(options.folder / "test.jsonl")
    random.Random(0).shuffle(items)
    items = items[options.skip :][: options.items]
    prompt = EnsemblePromptTemplate(
        example_selector=BM25ExampleSelector.from_examples(pool, k=4, input_keys=["text"]),
        example_prompt=PromptTemplate.from_template("Text: {text}\nJSON: {output}"),
        suffix="Text: {text}\nJSON:",
        format="vanilla",
    )
    prompts = prompt.batch([{"text": item["text"]} for item in items])
    targets = [item["output"] for item in items]

    print("| Decoding | Valid | Field F1 | F1 of any JSON | Processor time |")
    print("|---|---|---|---|---|")
    # The held run also pays for reading the vocabulary and compiling the grammar.
    for name in ("free", "held"):
        # A new model, which has read none of the prompts.
        model = load_model(f"huggingface:{options.model}", max_tokens=128)
        model.invoke("Warm up.", max_tokens=2)
        held = few_shot_chain(prompt, model, schema=schema_of(pool))
        any_object = few_shot_chain(prompt, model, schema={"type": "object"}).last
        chain = held if name == "held" else few_shot_chain(prompt, model)
        start = time.process_time()
        replies = chain.steps[1].batch(prompts)
        seconds = time.process_time() - start
        valid, loose = ([parsed(p, one) for one in replies] for p in (held.last, any_object))
        print(
            f"| {name} | {sum(one is not None for one in valid)} of {len(items)} "
            f"| {field_f1(valid, targets):.1f} | {field_f1(loose, targets):.1f} "
            f"| {seconds:.1f} s |"
        )


if __name__ == "__main__":
    main()
