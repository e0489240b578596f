import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import (
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    MessagesPlaceholder,
    PromptTemplate,
)

from ensprompt_chains import (
    FORMATS,
    BM25ExampleSelector,
    EnsembleChatPromptTemplate,
    EnsemblePromptTemplate,
    InputError,
)

EXAMPLES = [{"q": f"q{i}", "a": f"{{a{i}}}"} for i in range(1, 5)]
TURNS = ChatPromptTemplate([("human", "{q}"), ("ai", "{a}")])
HISTORY = [HumanMessage("hello"), AIMessage("hi")]


def spoken(messages):
    return [(message.type, message.content) for message in messages]


def app_prompt(few_shot, question=("human", "{q}")):
    return ChatPromptTemplate(
        [
            ("system", "Be {tone}."),
            few_shot,
            MessagesPlaceholder("history", optional=True),
            question,
        ]
    )


def test_turns_carry_the_headings_and_the_lead_in():
    prompt = EnsembleChatPromptTemplate(
        examples=EXAMPLES,
        example_prompt=TURNS,
        prefix="Answer.",
        suffix="{q}",
        format="word-syntax",
    )

    assert spoken(prompt.format_messages(q="x")) == [
        ("human", "Answer.\n\nExamples with similar words:\nq1"),
        ("ai", "{a1}"),
        ("human", "q2"),
        ("ai", "{a2}"),
        ("human", "Examples with similar syntax:\nq3"),
        ("ai", "{a3}"),
        ("human", "q4"),
        ("ai", "{a4}"),
        ("human", "Consider the following input.\nx"),
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_one_user_message_holds_exactly_the_string_prompt(name):
    example = PromptTemplate.from_template("{q}\n{a}")
    stock = FewShotPromptTemplate(
        examples=EXAMPLES, example_prompt=example, prefix="Go.", suffix="{q}"
    )
    expected = [("human", EnsemblePromptTemplate.from_prompt(stock, format=name).format(q="x"))]
    from_turns = EnsembleChatPromptTemplate(
        examples=EXAMPLES,
        example_prompt=TURNS,
        prefix="Go.",
        suffix="{q}",
        format=name,
        style="single",
    )

    assert spoken(from_turns.format_messages(q="x")) == expected
    assert (
        spoken(EnsembleChatPromptTemplate.from_prompt(stock, format=name).format_messages(q="x"))
        == expected
    )


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("whole", [False, True])
def test_roles_alternate_beside_a_system_message_and_history(name, whole):
    stock = FewShotChatMessagePromptTemplate(examples=EXAMPLES, example_prompt=TURNS)
    convert = EnsembleChatPromptTemplate.from_prompt
    prompt = (
        convert(app_prompt(stock), format=name)
        if whole
        else app_prompt(convert(stock, format=name))
    )
    inputs = {"q": "x", "tone": "brief", "history": HISTORY}
    messages = prompt.invoke(inputs).to_messages()

    assert [one.type for one in messages] == ["system", *["human", "ai"] * 5, "human"]
    assert messages[-1].content.startswith(("Consider", "=====")) == (whole and name != "vanilla")
    assert prompt.input_variables == ["q", "tone"]
    assert (messages == app_prompt(stock).invoke(inputs).to_messages()) == (
        name == "vanilla" or (name == "vanilla-lead-in" and not whole)
    )


def test_history_changes_neither_the_examples_nor_the_nouns():
    selector = BM25ExampleSelector.from_examples(EXAMPLES, k=2)
    prompt = app_prompt(EnsembleChatPromptTemplate(example_selector=selector, example_prompt=TURNS))
    alone = prompt.format_messages(q="q3", tone="brief")

    assert alone[1].content.endswith(":\nq3")
    assert (
        prompt.format_messages(q="q3", tone="brief", history=[HumanMessage("q1 q1")])[:5]
        == alone[:5]
    )


@pytest.mark.parametrize("language", ["f-string", "jinja2", "mustache"])
def test_a_lead_in_with_braces_stays_text(language):
    question = ChatPromptTemplate(
        [("human", "{q}" if language == "f-string" else "{{q}}")], template_format=language
    )
    stock = FewShotChatMessagePromptTemplate(examples=EXAMPLES, example_prompt=TURNS)
    prompt = EnsembleChatPromptTemplate.from_prompt(
        app_prompt(stock, question.messages[0]), lead_in="{{q}} {q}"
    )

    assert prompt.format_messages(q="x", tone="brief")[-1].content == "{{q}} {q}\nx"


def test_a_picture_in_an_example_is_kept():
    picture = {"type": "image_url", "image_url": {"url": "data:,{q}"}}
    turns = ChatPromptTemplate([("human", [picture]), ("ai", "{a}")])
    prompt = EnsembleChatPromptTemplate(
        examples=EXAMPLES[:1], example_prompt=turns, format="single-example"
    )

    assert prompt.format_messages()[0].content == [
        {"type": "text", "text": "Examples:\n"},
        {"type": "image_url", "image_url": {"url": "data:,q1"}},
    ]


def test_a_chat_prompt_without_examples_is_refused():
    with pytest.raises(InputError, match="holds 0"):
        EnsembleChatPromptTemplate.from_prompt(TURNS)
