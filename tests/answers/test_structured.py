import json
import random

import pytest
from langchain_core.language_models import FakeListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.prompts import PromptTemplate

from ensprompt_chains import extract_answer, few_shot_chain
from ensprompt_chains.answers.finish_reasons import CutOffText
from ensprompt_chains.answers.kinds import ANSWER_KINDS

PROMPT = PromptTemplate.from_template("{text}")
LABELS = ["anger", "fear", "joy", "food, drink", "food", "rock and roll"]
TARGET = '{"city": "Zürich", "days": 3, "metric": true}'
CALLS = '[{"name": "forecast", "args": {"days": 3}}]'


def is_right(reply, target, kind):
    answer = extract_answer(reply, kind)
    return answer is not None and ANSWER_KINDS[kind].matches(answer, extract_answer(target, kind))


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ('{"metric":true,"days":3,"city":"Z\\u00fcrich"}', True),
        (
            f"Here is the JSON:\n```json\n{json.dumps(json.loads(TARGET), indent=2)}\n```\nDone.",
            True,
        ),
        (f"<think>{{days}}</think>Answer: {TARGET}\n\nInput: next", True),
        ('{"city": "Zürich", "days": 3.0, "metric": true, "unit": null}', True),
        ('{"city": "Zürich", "days": "3", "metric": true}', False),
        ('{"city": "Zürich", "days": 3, "metric": 1}', False),
        ('{"city": "Zürich", "days": 3, "metric": true, "unit": "C"}', False),
        (f'{{"result": {TARGET}', False),
        (f"[{TARGET}]", False),
        (repr(json.loads(TARGET)), False),
    ],
)
def test_objects(reply, right):
    assert is_right(reply, TARGET, "object") is right


def test_an_empty_object_is_an_answer_and_invalid_json_is_none():
    assert extract_answer("```json\n{ }\n```", "object") == "{}"
    for reply in ("", "nothing", "{'a': {}}", '{"a": NaN}', "[" * 100_000):
        assert extract_answer(reply, "object") is None


@pytest.mark.parametrize(
    ("reply", "labels"),
    [
        *((one, ["anger", "fear"]) for one in ("fear, anger", "anger;fear", "Anger | Fear.")),
        ('```json\n["Fear", "anger"]\n```', ["anger", "fear"]),
        ("['fear', 'anger']", ["anger", "fear"]),
        ("The labels are:\n- **anger**\n- fear\n\nThere is much joy in asking.", ["anger", "fear"]),
        ("Sure, the text shows anger and fear, but not joy.", ["anger", "fear"]),
        ("There may be joy here.\nAnswer: anger, fear", ["anger", "fear"]),
        ("anger, fear, joy", ["anger", "fear", "joy"]),
        ("anger, fear, boredom", ["anger", "boredom", "fear"]),
        ("anger\nfear\nboredom", ["anger", "boredom", "fear"]),
        ("food, drink, rock and roll", ["food, drink", "rock and roll"]),
        ("food; joy", ["food", "joy"]),
        ("None.", []),
        ("[]", []),
        ("I cannot say.", None),
        (CutOffText("anger, fe"), None),
    ],
)
def test_label_sets(reply, labels):
    assert json.loads(extract_answer(reply, "label_set", LABELS) or "null") == labels


def test_any_set_reads_as_it_is_shown():
    rng, kind = random.Random(0), ANSWER_KINDS["label_set"]
    known = [*LABELS, "a;b", "c|d", "C++", "café", "no", "7"]
    for _ in range(300):
        labels = rng.sample(known, rng.randrange(4))
        assert kind.value(extract_answer(kind.show(labels), "label_set", known)) == sorted(labels)


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ('{"name": "forecast", "arguments": {"days": 3}}', True),
        ('<tool_call>\n{"name": "forecast", "parameters": {"days": 3}}\n</tool_call>', True),
        (
            r'{"tool_calls": [{"function": {"name": "forecast", "arguments": "{\"days\": 3}"}}]}',
            True,
        ),
        ('{"name": "forecast", "args": {"days": 4}}', False),
        ('{"name": "weather", "args": {"days": 3}}', False),
        (f"<tool_call>{CALLS[1:-1]}</tool_call>\n" * 2, False),
        ("It will be sunny.", False),
        (CALLS[:-3], False),
    ],
)
def test_tool_calls(reply, right):
    assert is_right(reply, CALLS, "tool_calls") is right


def test_parallel_calls_may_come_in_any_order():
    calls = [{"name": "a", "args": {}}, {"name": "b", "args": {"n": 1}}]
    assert is_right(json.dumps(calls), json.dumps(calls[::-1]), "tool_calls")


@pytest.mark.parametrize(
    ("reply", "rating"), [("4/5", "4"), ("On a scale of 1 to 5, a 2.", "2"), ("9", None)]
)
def test_ratings(reply, rating):
    assert extract_answer(reply, "rating", ["1", "5"]) == rating


def test_a_chain_returns_lists_and_dicts():
    def answer(reply, kind, choices=None):
        model = FakeListChatModel(responses=[reply])
        return few_shot_chain(PROMPT, model, kind=kind, choices=choices).invoke("x")

    assert answer("fear, anger", "label_set", LABELS) == ["anger", "fear"]
    assert answer(f"```\n{TARGET}\n```", "object") == json.loads(TARGET)
    assert answer(CALLS, "tool_calls") == json.loads(CALLS)
    message = AIMessage("Let me look.", tool_calls=[json.loads(CALLS)[0] | {"id": "1"}])
    chain = few_shot_chain(
        PROMPT, GenericFakeChatModel(messages=iter([message])), kind="tool_calls"
    )
    assert chain.invoke("x") == message.tool_calls


def test_an_object_is_shown_as_json():
    assert ANSWER_KINDS["object"].show(json.loads(TARGET)) == TARGET
