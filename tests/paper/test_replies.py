"""Replies are read as those who published results on the paper's benchmarks read them."""

import json
import re
from functools import cache

import pytest

from ensprompt_chains import extract_answer

# How the published replies end, each with an answer of that kind.
ENDINGS = [
    ("So the answer is ({}).", "choice", "C"),
    ("\\boxed{{{}}}", "choice", "D"),
    ("\\(\\boxed{{{}}}\\).", "choice", "E"),
    ("So the answer is {}.", "yes_no", "no"),
    ("So the answer is {}.", "date", "05/04/1807"),
    ("The answer is {}.", "date", "05/04/1807"),
    ("\nA: {}", "number", "1250"),
    ("\\(\\boxed{{{}}}\\).", "number", "1250"),
]
# Reasoning of our own, which mentions wrong answers on its way.
REASONING = {
    "choice": "(A) Ada keeps no bees, and (B) Bo sold the hive. ",
    "yes_no": "Yes, oak floats, but this barge is full of stones. ",
    "date": "The fair opened on 05/03/1807, and one day has passed. ",
    "number": "Bo picks 25 * 50 = <<25*50=1250>>1250 figs in 7 days. ",
}


def read(row, field):
    return extract_answer(row.get(field) or "", row["answer_type"], row.get("choices"))


@cache
def load(shared_data, pattern):
    paths = sorted((shared_data / "completions").glob(pattern))
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize(("ending", "kind", "answer"), ENDINGS)
def test_the_answer_is_read_from_the_ending(ending, kind, answer):
    choices = ["Ada", "Bo", "Cyril", "Dara", "Eun"] if kind == "choice" else None

    assert extract_answer(REASONING[kind] + ending.format(answer), kind, choices) == answer


@pytest.mark.parametrize(("ending", "kind"), [row[:2] for row in ENDINGS])
def test_the_endings_are_those_of_published_replies(shared_data, ending, kind):
    before, after = map(re.escape, ending.format("\0").split("\0"))
    pattern = re.compile(rf"{before}([\w/]+){after}$")
    agreed = [
        found[1].lower() == str(theirs).strip("()").lower()
        for row in load(shared_data, "*.jsonl")
        if row["answer_type"] == kind
        if (theirs := row["gold"] if row.get("publisher_correct") else row.get("publisher_answer"))
        if (found := pattern.search(row["completion"].rstrip()))
    ]

    assert len(agreed) > 50
    assert sum(agreed) / len(agreed) > 0.95


# Suzgun et al. 2022, code-davinci-002.
@pytest.mark.parametrize(
    ("pattern", "published"),
    [
        ("bbh.date_understanding.*-cot.jsonl", 87.2),
        ("bbh.date_understanding.*-direct.jsonl", 63.6),
        ("bbh.sports_understanding.*-cot.jsonl", 97.6),
        ("bbh.sports_understanding.*-direct.jsonl", 72.8),
        ("bbh.logical_deduction_three_objects.*-cot.jsonl", 87.6),
        ("bbh.logical_deduction_three_objects.*-direct.jsonl", 52.8),
    ],
)
def test_bbh_accuracy_is_the_published_one(shared_data, pattern, published):
    rows = load(shared_data, pattern)
    right = sum(read(row, "completion") == read(row, "gold") for row in rows)
    assert 100 * right / len(rows) == pytest.approx(published, abs=0.5)


def test_gsm8k_rows_are_marked_as_their_publishers_marked_them(shared_data):
    rows = load(shared_data, "*.gsm8k.*")
    ours = [read(row, "completion") == read(row, "gold") for row in rows]
    assert len(rows) == 3 * 1319
    assert ours == [row["publisher_correct"] for row in rows]


def test_we_read_what_the_publishers_read(shared_data):
    pairs = [
        (read(row, "completion"), theirs)
        for row in load(shared_data, "*.jsonl")
        if (theirs := read(row, "publisher_answer"))
    ]
    assert len(pairs) > 9000
    assert sum(ours != theirs for ours, theirs in pairs) / len(pairs) < 0.005
