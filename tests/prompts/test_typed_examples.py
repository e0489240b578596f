"""Examples that hold objects, tool calls or messages."""

import json
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.prompts import (
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    MessagesPlaceholder,
    PromptTemplate,
)
from pydantic import BaseModel, Field

from ensprompt_chains import (
    BM25ExampleSelector,
    EnsembleChatPromptTemplate,
    EnsemblePromptTemplate,
    FewShotMiddleware,
    InputError,
)
from ensprompt_chains.prompts.chat_layout import ChatLayout
from ensprompt_chains.prompts.formats import FORMATS

TURNS = ChatPromptTemplate([("human", "{q}"), ("ai", "{a}")])
ARGS = {"days": 3, "metric": True, "unit": None}
CALL = {"name": "weather", "args": ARGS}
OPENAI_CALL = {"type": "function", "id": "call_1"} | {
    "function": {"name": "weather", "arguments": json.dumps(ARGS)}
}
ASKED = AIMessage("", tool_calls=[CALL | {"id": "call_1"}])
RESULT = ToolMessage("Rain", tool_call_id="call_1")
BLOCKS = [
    AIMessage([{"type": "tool_use", "id": "call_1", "name": "weather", "input": ARGS}]),
    HumanMessage([{"type": "tool_result", "tool_use_id": "call_1", "content": "Rain"}]),
]
ONE_CALL = [
    CALL,
    [CALL],
    [{"name": "weather", "arguments": ARGS, "result": {"sky": "rain"}}],
    [OPENAI_CALL],
    ASKED,
    [ASKED, RESULT],
    [HumanMessage("Rain?"), ASKED, RESULT],
    [{"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]}],
    BLOCKS,
]


class Booking(BaseModel):
    day: date
    party_size: int = Field(alias="partySize")


def chat(*answers, **options):
    examples = [{"q": "Rain?", "a": answer} for answer in answers]
    options = {"example_prompt": TURNS, "suffix": "{q}"} | options
    return EnsembleChatPromptTemplate(examples=examples, **options).format_messages(q="Sun?")


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (ARGS, '{"days": 3, "metric": true, "unit": null}'),
        ({}, "{}"),
        ({"name": "ls", "args": ["-l"]}, '{"name": "ls", "args": ["-l"]}'),
        ({"name": "f", "input": {}, "age": 3}, '{"name": "f", "input": {}, "age": 3}'),
        (["é", {"a": {"b": "{q}"}}], '["é", {"a": {"b": "{q}"}}]'),
        (Booking(day=date(2027, 1, 2), partySize=5), '{"day": "2027-01-02", "partySize": 5}'),
        ({"role": "CEO", "content": "x"}, '{"role": "CEO", "content": "x"}'),
    ],
)
def test_values_appear_as_json(value, shown):
    text = EnsemblePromptTemplate(
        examples=[{"q": "Rain?", "a": value}],
        example_prompt=PromptTemplate.from_template("{q} {a}"),
        suffix="{q}",
        format="vanilla",
    )

    assert text.format(q=value) == f"Rain? {shown}\n\n{shown}"
    assert chat(value)[1] == AIMessage(shown)


def test_jinja_can_still_look_inside():
    example = PromptTemplate.from_template("{{ a.days }} {{ a }}", template_format="jinja2")

    assert '3 {"days": 3,' in chat(ARGS, example_prompt=example)[0].text


@pytest.mark.parametrize("answer", [ARGS, [CALL], [ASKED, RESULT]])
def test_a_converted_prompt_still_equals_the_stock_one(answer):
    stock = FewShotChatMessagePromptTemplate(examples=[{"q": 1, "a": answer}], example_prompt=TURNS)
    converted = EnsembleChatPromptTemplate.from_prompt(stock, format="vanilla")

    assert converted.format_messages() == stock.format_messages()


@pytest.mark.parametrize("answer", ONE_CALL)
def test_each_form_of_a_call_is_sent_as_a_call_and_its_result(answer):
    _, call, result, _ = messages = chat(answer)

    assert [one.type for one in messages] == ["human", "ai", "tool", "human"]
    assert call.tool_calls == [CALL | {"id": result.tool_call_id, "type": "tool_call"}]
    assert result.text in ("OK", "Rain", '{"sky": "rain"}')
    assert ("Rain'" in repr(answer).replace("Rain?", "")) == (result.text == "Rain")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ([RESULT], "does not follow a call"),
        ([ASKED, ToolMessage("", tool_call_id="other")], "no call has the id"),
        ([{"role": "assistant", "tool_calls": [{"name": "f", "args": "["}]}], "not a JSON object"),
    ],
)
def test_a_faulty_exchange_is_named(answer, reason):
    with pytest.raises(InputError, match=f"Example 1 .*{reason}"):
        chat("Yes", answer)


def assert_valid_order(messages):
    waiting, seen = [], []
    for message in messages:
        if message.type == "tool":
            assert message.tool_call_id == waiting.pop(0)
        else:
            assert not waiting
            waiting = [call["id"] for call in getattr(message, "tool_calls", ())]
            seen += waiting
    assert not waiting
    assert len(set(seen)) == len(seen)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    answers=st.lists(
        st.sampled_from([*ONE_CALL, "Yes", [CALL, CALL], [ASKED, RESULT, ASKED, AIMessage("Yes")]]),
        max_size=6,
    ),
    format=st.sampled_from(list(FORMATS)),
    best_last=st.booleans(),
    has_question=st.booleans(),
)
def test_no_format_breaks_the_order_of_tool_messages(answers, format, best_last, has_question):
    example = TURNS if has_question else ChatPromptTemplate([("ai", "{a}")])
    options = {"format": format, "best_last": best_last, "example_prompt": example}

    messages = chat(*answers, **options)

    assert_valid_order(messages)
    assert messages == chat(*answers, **options)
    assert not any("weather" in message.text for message in messages)


def test_a_heading_waits_for_the_results_that_open_a_stock_example():
    stock = FewShotChatMessagePromptTemplate(
        examples=[{"turns": [HumanMessage("A"), ASKED]}, {"turns": [RESULT, HumanMessage("B")]}],
        example_prompt=ChatPromptTemplate([MessagesPlaceholder("turns")]),
    )

    messages = EnsembleChatPromptTemplate.from_prompt(stock).format_messages()

    assert_valid_order(messages)
    assert messages[-1].text.startswith("Examples with similar")


@pytest.mark.parametrize("answer", [[CALL], [ASKED, RESULT, AIMessage("Yes")]])
def test_an_agent_is_sent_the_messages(answer):
    sent = []

    class Recorder(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, **kwargs):
            sent.extend(messages[0])

    examples = [{"question": text, "answer": answer} for text in ("Rain today?", "Rain in Rome?")]
    few_shot = FewShotMiddleware(BM25ExampleSelector.from_examples(examples, k=2))
    model = FakeListChatModel(responses=["Yes"], callbacks=[Recorder()])

    create_agent(model, middleware=[few_shot]).invoke(
        {"messages": [("user", "Rain?"), ASKED, RESULT]}
    )

    assert_valid_order(sent)
    assert [call["args"] for one in sent for call in getattr(one, "tool_calls", ())] == [ARGS] * 3


def test_an_agent_takes_a_whole_chat_prompt_as_a_recipe_gives_it():
    sent = []

    class Recorder(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, **kwargs):
            sent.extend(messages[0])

    layout = ChatLayout(
        before=[("system", "Help.")],
        example=[("human", "{q}"), ("ai", "{a}")],
        after=[("human", "{q}")],
    )
    selector = BM25ExampleSelector([{"q": "Rain?", "a": [CALL]}])
    prompt = layout.template(format="err", example_selector=selector)
    model = FakeListChatModel(responses=["Yes"], callbacks=[Recorder()])

    create_agent(model, middleware=[FewShotMiddleware(prompt)]).invoke({"messages": ["Sun?"]})

    assert [one.type for one in sent] == ["system", "human", "ai", "tool", "human"]
    assert [one.text for one in sent] == [one.text for one in prompt.format_messages(q="Sun?")]
    with pytest.raises(InputError, match="must end with the user's question"):
        FewShotMiddleware(prompt + [("ai", "Well,")])  # noqa: RUF005
