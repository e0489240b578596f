"""Reads the benchmarks' files into rows of one shape.

A row has `question` and `answer`; `choices` and `options` (the choices as a list) for multiple
choice; and `reasoning`, the whole worked answer, where the file has one.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from string import ascii_lowercase
from typing import Any

Row = dict[str, Any]


def records(path: Path) -> list[Row]:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".json":
        return list(json.loads(text)["examples"])
    return [json.loads(line) for line in text.split("\n") if line.strip()]


def _lettered(question: str, options: Iterable[str], right: int) -> Row:
    options = list(options)
    lines = [f"({letter}) {text}" for letter, text in zip(ascii_lowercase, options, strict=False)]
    answer = f"({ascii_lowercase[right]})"
    return {"question": question, "choices": "\n".join(lines), "options": options, "answer": answer}


def worked(record: Row) -> Row:
    """The authors' own multiple-choice examples."""
    answer = re.findall(r"\([a-e]\)", record["A"])[-1]
    return {
        "question": record["Q"],
        "choices": record["Answer Choices"],
        "answer": answer,
        "reasoning": record["A"],
    }


def csqa(record: Row) -> Row:
    question = record["question"]
    options = [choice["text"] for choice in question["choices"]]
    return _lettered(question["stem"], options, "ABCDE".index(record["answerKey"]))


def aqua(record: Row) -> Row:
    options = [option[2:] for option in record["options"]]
    row = _lettered(record["question"], options, "ABCDE".index(record["correct"]))
    return row | {"choices": " ".join(map("({}) {}".format, "ABCDE", options))}


def gsm8k(record: Row) -> Row:
    steps, _, answer = record["answer"].partition("\n#### ")
    sentences = [step.removesuffix(".") + "." for step in steps.split("\n")]
    reasoning = "".join(f"{i}): {sentence} " for i, sentence in enumerate(sentences, 1))
    return {"question": record["question"], "answer": answer, "reasoning": reasoning}


def big_bench(record: Row) -> Row:
    scores = record["target_scores"]
    row = {"question": record["input"], "answer": max(scores, key=scores.get).lower()}
    return row | {"reasoning": record["A"]} if "A" in record else row


def sports(record: Row) -> Row:
    return big_bench(record) | {"question": record["input"] + "."}


def strategyqa(record: Row) -> Row:
    row = big_bench(record)
    facts = record["target"].partition(". ")[2]
    return row | {"reasoning": f"{facts} So the answer is {row['answer']}."}


def big_bench_choices(record: Row) -> Row:
    scores = record["target_scores"]
    row = _lettered(record["input"], scores, list(scores.values()).index(1))
    if "A" in record:
        row["reasoning"] = f"{record['A']} So the answer is {row['answer']}."
    return row


def known_unknowns(record: Row) -> Row:
    row = big_bench_choices(record)
    if "A" in record:
        facts = record["A"].rpartition(" So the answer is")[0]
        row["reasoning"] = f"{facts} So the answer should be {row['answer']}."
    return row
