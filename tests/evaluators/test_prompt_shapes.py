"""`compare` takes a user's prompt in any shape, and its Vanilla is that prompt."""

import json

import pytest
from fake_models import ScriptedChat
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.prompts import (
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    FewShotPromptWithTemplates,
    HumanMessagePromptTemplate,
    MessagesPlaceholder,
    PromptTemplate,
    SystemMessagePromptTemplate,
)

from ensprompt_chains import load_chain
from evaluators import compare

PETS = ["cat", "dog"]
ROWS = [{"text": f"item{i} is a {PETS[i % 2]}", "pet": PETS[i % 2]} for i in range(10)]
STEPS = [
    AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "1"}]),
    ToolMessage("fur", tool_call_id="1"),
]
EXAMPLES = [{"text": f"old{i} {{{{x}}}}", "pet": PETS[i % 2], "steps": STEPS} for i in range(4)]
EXAMPLE = PromptTemplate.from_template("Text: {text}\nPet: {pet}")
HISTORY = MessagesPlaceholder("history", optional=True)


def text(suffix=""):
    return FewShotPromptTemplate(examples=EXAMPLES, example_prompt=EXAMPLE, suffix=suffix)


def turns(*messages, language="f-string"):
    example = ChatPromptTemplate(messages, template_format=language)
    return FewShotChatMessagePromptTemplate(examples=EXAMPLES, example_prompt=example)


PLAIN_TURNS = turns(("human", "{text}"), ("ai", "{pet}"))
PROMPTS = {
    "system": [SystemMessagePromptTemplate(prompt=text()), HISTORY, ("human", "{text}")],
    "human": [HumanMessagePromptTemplate(prompt=text("Text: {text}\nPet:"))],
    "parts": [HumanMessagePromptTemplate(prompt=[text(), PromptTemplate.from_template("{text}")])],
    "history": [PLAIN_TURNS, HISTORY, ("human", "{input}")],
    "two sets": [SystemMessagePromptTemplate(prompt=text()), PLAIN_TURNS, ("human", "{text}")],
    "steps": [
        turns(("human", "{text}"), MessagesPlaceholder("steps"), ("ai", "{pet}")),
        ("human", "{input}"),
    ],
    "steps last": [
        turns(("human", "{text}"), ("ai", "{pet}"), MessagesPlaceholder("steps")),
        ("human", "{text}"),
    ],
    "mustache picture": [
        turns(("human", [{"image_url": "data:,{{text}}"}]), ("ai", "{{pet}}"), language="mustache"),
        ("human", "{text}"),
    ],
}
PROMPTS = {name: ChatPromptTemplate(messages) for name, messages in PROMPTS.items()} | {
    "with templates": FewShotPromptWithTemplates(
        examples=EXAMPLES,
        example_prompt=EXAMPLE,
        suffix=PromptTemplate.from_template("Text: {text}\nPet:"),
        input_variables=["text"],
    )
}


@pytest.fixture
def model():
    return ScriptedChat(respond=lambda messages: messages[-1].text.rpartition(" is a ")[2][:3])


def said(messages):
    return [message.model_dump(exclude={"id"}) for message in messages]


@pytest.mark.parametrize("prompt", PROMPTS.values(), ids=PROMPTS)
def test_the_baseline_is_the_prompt_and_the_recipe_is_what_was_evaluated(prompt, model, tmp_path):
    findings = compare(ROWS, model, prompt=prompt, out=tmp_path)
    sent = list(map(said, model.seen))
    inputs = [dict.fromkeys(prompt.input_variables, row["text"]) for row in ROWS]

    assert [(one.variant, one.score) for one in findings.results] == [
        ("vanilla/own", 1),
        ("err/own", 1),
    ]
    assert all(said(prompt.invoke(one).to_messages()) in sent for one in inputs)
    assert sum("Examples with similar" in str(one) for one in sent) == len(ROWS)
    for recipe in tmp_path.glob("recipes/**/*.json"):
        assert load_chain(recipe, model, prompt=prompt).invoke(inputs[0]) == "cat"
        assert said(model.seen[-1]) in sent
    assert len(model.seen) == len(sent) + 2


@pytest.mark.parametrize("name", ["system", "human", "parts", "history", "with templates"])
def test_another_selector_can_stand_in_and_never_shows_the_item(name, model):
    findings = compare(ROWS, model, prompt=PROMPTS[name], examples=ROWS, selectors=["bm25"])

    assert [one.score for one in findings.results] == [1] * 4
    assert all(str(one).count(row["text"]) <= 1 for one in model.seen for row in ROWS)
    assert sum(str(one).count("item") == 5 for one in model.seen) == 2 * len(ROWS)


@pytest.mark.parametrize("optional", [True, False])
@pytest.mark.parametrize("from_file", [False, True])
def test_a_history_in_the_data_reaches_the_model(model, optional, from_file, tmp_path):
    history = MessagesPlaceholder("history", optional=optional)
    prompt = ChatPromptTemplate([PLAIN_TURNS, history, ("human", "{input}")])
    earlier = [{"role": "user", "content": "earlier"}]
    data = [row | {"history": earlier if i else None} for i, row in enumerate(ROWS)]
    if from_file:
        (path := tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, data)))
    findings = compare(path if from_file else data, model, prompt=prompt)

    assert [one.score for one in findings.results] == [1, 1]
    assert sum(one[-2].content == "earlier" for one in model.seen) == 2 * (len(ROWS) - 1)


def test_a_tuple_in_an_example_is_shipped_as_it_was_evaluated(model, tmp_path):
    examples = [{"text": ("a", "b"), "pet": "cat"}, {"text": ["a", ("b",)], "pet": "dog"}]
    turns = PLAIN_TURNS.model_copy(update={"examples": examples})
    compare(ROWS, model, prompt=ChatPromptTemplate([turns, ("human", "{text}")]), out=tmp_path)
    sent = list(map(said, model.seen))

    for recipe in tmp_path.glob("recipes/**/*.json"):
        load_chain(recipe, model).invoke({"text": ROWS[0]["text"]})
    shipped = list(map(said, model.seen[len(sent) :]))
    assert len(shipped) == 2
    assert all(one in sent and "('a', 'b')" in str(one) for one in shipped)


def test_no_heading_names_a_label_that_the_examples_lack(model, tmp_path):
    rows = [*ROWS * 2, {"text": "blub", "pet": "Goldfish"}]
    prompt = PROMPTS["system"]
    compare(rows, model, prompt=prompt, formats=["err-fixed"], kind="label", out=tmp_path)
    (recipe,) = tmp_path.glob("recipes/**/err-fixed*.json")
    load_chain(recipe, model, prompt=prompt).invoke({"text": "new"})

    assert "Examples with similar" in str(model.seen[-1])
    assert "goldfish" not in str(model.seen)
