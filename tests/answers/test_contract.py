"""What holds for every reply: gold values read as themselves, and bad input is refused."""

from datetime import date
from decimal import Decimal
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensprompt_chains import AnswerKind, InputError, extract_answer

LABEL_SETS = [
    ["spam", "not spam"],
    ["C", "C++", "C#"],
    ["1", "10", "-1", "1.5"],
    ["card_arrival", "card_arrival_late", "card"],
    ["yes", "no", "unknown"],
    ["A", "B", "N/A"],
    ["Apple", "apple", "pear"],
    ["Sci/Tech", "World", "R&D", "Q&A"],
    ["terms and conditions", "terms", "conditions"],
    ["positive", "very positive", "not sure", "cannot determine"],
    ["正面", "负面", "非正面"],
    ["спам", "не спам", "👍"],
]
FRAMES = ["{}", " {}\n", "{}.", "**{}**", "The answer is {}.", '{{"answer": "{}"}}']
PIECES = [
    *["answer is ", "\\boxed{", "}", "not ", "valid", "(a)", "A", "1", "/", "0", ",", ".", " "],
    *["\n", "-", "e9", "**", " or ", "May ", "2001", "\\frac{", "Q:", "yes", "٣", "İ", "ſep "],
]


@pytest.mark.parametrize("labels", LABEL_SETS, ids=lambda labels: labels[0])
def test_every_label_reads_as_itself(labels):
    for label in labels:
        for frame in FRAMES:
            assert extract_answer(frame.format(label), "label", labels) == label, frame


@given(st.lists(st.text(min_size=1), min_size=1, max_size=5))
def test_any_bare_label_reads_as_itself(labels):
    assert [extract_answer(label, "label", labels) for label in labels] == labels


@given(st.sampled_from("ABCDEFGHIJKLMNOPQRSTUVWXYZ"), st.sampled_from(FRAMES), st.booleans())
def test_every_letter_reads_as_itself(letter, frame, lower):
    assert extract_answer(frame.format(letter.lower() if lower else letter), "choice") == letter


@given(st.decimals(-(10**15), 10**15, places=4), st.sampled_from(FRAMES), st.sampled_from(",f"))
def test_numbers_keep_their_value_and_have_one_spelling(number, frame, style):
    read = extract_answer(frame.format(format(number, style)), "number")
    assert Decimal(read) == number
    assert read == extract_answer(f"{number:.6f}", "number") == extract_answer(read, "number")


def test_a_long_integer_is_exact():
    digits = "1234567890" * 100_001
    assert extract_answer(f"The answer is {digits}.", "number") == digits


@given(
    st.dates(date(1000, 1, 1)),
    st.sampled_from(["%m/%d/%Y", "%Y-%m-%d", "%B %d, %Y", "%A, %d %b %Y"]),
    st.sampled_from(FRAMES),
)
def test_dates_have_one_spelling(day, style, frame):
    assert extract_answer(frame.format(day.strftime(style)), "date") == f"{day:%m/%d/%Y}"


@given(
    st.sampled_from(["It is", "The answer is", "It looks valid. But it is", "So the argument is"]),
    st.sampled_from(["not", "not really", "never", "far from", "**not**", "not at all", "NOT"]),
    st.sampled_from([["valid", "invalid"], ["valid", "invalid", "unclear"]]),
)
def test_a_denied_label_is_never_the_answer(subject, denial, labels):
    expected = "invalid" if len(labels) == 2 else None
    assert extract_answer(f"{subject} {denial} valid.", "label", labels) == expected


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join) | st.text())
def test_any_reply_gives_a_canonical_answer_or_none(reply):
    for kind in ("choice", "number", "yes_no", "date", "label"):
        answer = extract_answer(reply, kind, ["valid", "invalid"])
        assert answer is None or extract_answer(answer, kind, ["valid", "invalid"]) == answer


@pytest.mark.parametrize("kind", get_args(AnswerKind))
@pytest.mark.parametrize("reply", ["", " \n", "<think>The answer is", "\n\nQ: Is it 5?\nA: yes"])
def test_an_empty_reply_has_no_answer(kind, reply):
    assert extract_answer(reply, kind, ["yes", "no"]) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ("5", "integer"),
            "'integer'. Choose from: choice, number, yes_no, date, label, text, code",
        ),
        (("spam", "label"), "needs the labels"),
        (("spam", "label", []), "needs the labels"),
        (("spam", "label", "spam,ham"), "list of strings"),
        (("1", "label", [0, 1]), "list of strings"),
        ((None, "number"), "must be a string, not NoneType"),
        (("A", "choice", [f"option {n}" for n in range(27)]), 'Use kind="label"'),
    ],
)
def test_bad_input_names_the_remedy(arguments, message):
    with pytest.raises(InputError, match=message):
        extract_answer(*arguments)
