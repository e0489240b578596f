"""A reply that goes on to further answers, each after the prompt's cue, gives its first."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.language_models import FakeListChatModel
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate

from ensprompt_chains import few_shot_chain
from evaluators import evaluate

SQL, SENTENCE = "SELECT name FROM t", "It is in France."
WORKED = "She has 3 pens. She buys 2 more. The answer is 5."


def chain(example_answer, reply, **options):
    prompt = FewShotPromptTemplate(
        examples=[{"q": "Which?", "a": example_answer}],
        example_prompt=PromptTemplate.from_template("Q: {q}\nA: {a}"),
        suffix="Q: {q}\nA:",
    )
    return few_shot_chain(prompt, FakeListChatModel(responses=[reply]), **options)


@pytest.mark.parametrize(
    ("example_answer", "reply", "answer"),
    [
        (SQL, "SELECT 1\nA: SELECT 2\nA: SELECT 3", "SELECT 1"),
        (SQL, "A: SELECT 1\n\nA: SELECT 2", "SELECT 1"),
        (SQL, "**A:** SELECT 1\n**A:** SELECT 2", "SELECT 1"),
        (SQL, "SELECT t.a\nFROM t;\nA: SELECT 2\nA: SELECT 3", "SELECT t.a\nFROM t;"),
        (SQL, "```sql\nSELECT 1\n```\nA: SELECT 2\nA: SELECT 3", "SELECT 1"),
        (SQL, "<think>\nA: 1\nA: 2</think>SELECT 1\nA: SELECT 2\nA: SELECT 3", "SELECT 1"),
        ("Paris", "Rome.\nA: Milan.\nA: Turin.", "Rome."),
        (SENTENCE, "It is in Italy.\nA: It is in Peru.\nA: It is in", "It is in Italy."),
        ("7", "Let me think...\nA: 5\nA: 6", "Let me think...\nA: 5"),
        ("7", "She has 3.\nA: It is 5.\nA: 5\nA: 6", "She has 3.\nA: It is 5.\nA: 5"),
    ],
)
def test_further_answers_are_dropped(example_answer, reply, answer):
    asked = chain(example_answer, reply)

    assert asked.invoke("x") == "".join(asked.stream("x")) == answer


@pytest.mark.parametrize(
    ("example_answer", "reply"),
    [
        ("7", "Let me think...\nA: 5"),
        ("7", "3 + 2\nA: 5"),
        ("7", "She has 3 pens.\nA: 4\nNo, she buys 2.\nA: 5"),
        (SENTENCE, "I must think. Rome is a city.\nA: It is in Italy."),
        (SQL, "x\n  A: 1\n  A: 2"),
        ("Hi\nB: Hello\nA: Bye", "Hey\nA: Well\nA: Bye"),
        ("pens\nA: ink", "eggs\nA: milk\nA: tea"),
        (WORKED, "3 + 2\nA: 5 pens\nA: 5"),
        ("add them\nTotal: 7", "take 3\nA: add 2\nA: check\nTotal: 5"),
    ],
)
def test_reasoning_and_answers_that_hold_the_cue_stay_whole(example_answer, reply):
    asked = chain(example_answer, reply)

    assert asked.invoke("x") == "".join(asked.stream("x")) == reply


def test_a_users_own_stops_are_the_only_ones():
    assert chain(SQL, "1\nA: 2\nA: 3", stop=[]).invoke("x") == "1\nA: 2\nA: 3"


def test_the_first_answer_streams_before_the_reply_ends():
    assert list(chain("Paris", "Rome\nA: Milan\nA: Turin").stream("x")) == list("Rome")


def test_the_evaluator_reads_the_answer_that_the_app_gets():
    asked = chain(SQL, "SELECT 1\nA: SELECT 2\nA: SELECT 3")

    assert evaluate(asked, [{"q": "x", "a": "SELECT 1"}], kind="code").answers == ["SELECT 1"]


PIECES = ["5", "It is.", " ", "\n", "\nA:", "\nA: 6", "A", ":", "**", "\n**A:**", "```", "\nQ:"]


@settings(max_examples=200)
@given(st.sampled_from(["7", SENTENCE]), st.lists(st.sampled_from(PIECES), min_size=1, max_size=8))
def test_a_stream_adds_up_to_the_answer(example_answer, pieces):
    asked = chain(example_answer, "".join(pieces))

    assert "".join(asked.stream("x")) == asked.invoke("x")
