import asyncio

import pandas as pd
import pytest
from fake_models import ScriptedChat
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from langgraph.checkpoint.memory import InMemorySaver

from ensprompt_chains import (
    BM25ExampleSelector,
    ERRExampleSelector,
    ERRPromptTemplate,
    FewShotMiddleware,
    InputError,
)

POOL = [
    {"ticket": f"{topic} problem", "team": topic.upper()} for topic in ("refund", "login", "parcel")
]
STOCK = FewShotPromptTemplate(
    examples=POOL,
    example_prompt=PromptTemplate.from_template("{ticket}: {team}"),
    suffix="{ticket}:",
)


@pytest.mark.parametrize("is_async", [False, True])
def test_examples_follow_the_latest_message_and_stay_out_of_the_state(is_async):
    model, config = ScriptedChat(), {"configurable": {"thread_id": "1"}}
    middleware = FewShotMiddleware(BM25ExampleSelector(POOL, k=1), format="single-example")
    agent = create_agent(
        model, system_prompt="Route.", middleware=[middleware], checkpointer=InMemorySaver()
    )

    for text in ("my login", "my {parcel}"):
        inputs = {"messages": [text]}
        state = (
            asyncio.run(agent.ainvoke(inputs, config)) if is_async else agent.invoke(inputs, config)
        )

    assert [one.content for one in state["messages"]] == ["my login", "ok", "my {parcel}", "ok"]
    assert [(one.type, one.content) for one in model.seen[-1]] == [
        ("system", "Route."),
        ("human", "Examples:\nparcel problem"),
        ("ai", "PARCEL"),
        ("human", "my login"),
        ("ai", "ok"),
        ("human", "Consider the following input.\nmy {parcel}"),
    ]


def test_the_prompt_is_the_same_after_a_tool_call():
    class Caller(GenericFakeChatModel):
        def bind_tools(self, tools, **kwargs):
            return self

        def _generate(self, messages, **kwargs):
            seen.append(messages)
            return super()._generate(messages, **kwargs)

    def look_up() -> str:
        """Find the order."""
        return "shipped"

    seen, call = [], AIMessage("", tool_calls=[{"name": "look_up", "args": {}, "id": "1"}])
    agent = create_agent(
        Caller(messages=iter([call, "done"])), [look_up], middleware=[FewShotMiddleware(POOL)]
    )
    agent.invoke({"messages": ["where is it"]})

    assert seen[1][:-2] == seen[0]
    assert [one.type for one in seen[1]] == [*["human", "ai"] * 4, "tool"]


@pytest.mark.parametrize(
    "prompt", [STOCK, ERRPromptTemplate.from_prompt(STOCK, format="word-syntax")]
)
def test_a_string_prompt_becomes_the_users_message_beside_its_picture(prompt):
    model, picture = ScriptedChat(), {"type": "image_url", "image_url": {"url": "data:,"}}
    agent = create_agent(model, middleware=[FewShotMiddleware(prompt)])
    agent.invoke({"messages": [HumanMessage([{"type": "text", "text": "help"}, picture])]})
    expected = ERRPromptTemplate.from_prompt(STOCK) if prompt is STOCK else prompt

    assert [one.content for one in model.seen[0]] == [
        [{"type": "text", "text": expected.format(ticket="help")}, picture]
    ]


def test_an_err_selectors_heading_is_not_taken_for_a_question():
    model, selector = ScriptedChat(), ERRExampleSelector(BM25ExampleSelector(POOL, k=2))
    create_agent(model, middleware=[FewShotMiddleware(selector)]).invoke({"messages": ["login"]})

    assert [one.type for one in model.seen[0]] == ["human", "ai", "human", "ai", "human"]
    assert model.seen[0][0].content.count("Examples with") == 1


def test_what_an_agent_cannot_fill_is_refused():
    with pytest.raises(InputError, match="partial"):
        FewShotMiddleware(STOCK, prefix="{tone}")
    with pytest.raises(InputError, match="example_prompt"):
        FewShotMiddleware([{"a": 1, "b": 2, "c": 3}])


@pytest.mark.parametrize("source", [list, pd.DataFrame, BM25ExampleSelector])
def test_a_chat_log_is_shown_with_its_earlier_turns(source):
    turns = [("user", "Hi"), ("assistant", "Hello"), ("user", "My login"), ("assistant", "LOGIN")]
    logs = [{"messages": [{"role": role, "content": text} for role, text in turns]}]
    model = ScriptedChat()
    agent = create_agent(model, middleware=[FewShotMiddleware(source(logs), format="vanilla")])

    agent.invoke({"messages": ["login?"]})

    assert [one.text for one in model.seen[-1]] == ["Hi", "Hello", "My login", "LOGIN", "login?"]
