"""Real replies, against the figures and readings of those who published them."""

import json

import pytest

from ensprompt_chains import extract_answer


def read(row, field):
    return extract_answer(row.get(field) or "", row["answer_type"], row.get("choices"))


def load(shared_data, pattern):
    paths = sorted((shared_data / "completions").glob(pattern))
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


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
