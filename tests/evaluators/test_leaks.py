"""A model that can only copy an example equal to its input never scores."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from fake_models import ScriptedChat, ScriptedLLM
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import (
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    HumanMessagePromptTemplate,
    PromptTemplate,
)
from langchain_core.runnables import RunnableLambda, RunnablePassthrough, chain
from langchain_core.vectorstores import InMemoryVectorStore

from ensprompt_chains import BM25ExampleSelector, InputError
from evaluators import compare, evaluate, tune

ROWS = [{"text": f'item{i} is "né"', "colour": ("red", "green", "blue")[i % 3]} for i in range(9)]
EXAMPLE = PromptTemplate.from_template("Thing: {text}\nColour: {colour}")
LEAK = "shown a test item together with its answer"


def copy(text):
    """The colour that follows an earlier mention of the last item."""
    asked = re.findall(r"item\d+\b", text, re.I)[-1]
    shown = re.search(rf"{asked}\b(?s:(?!item).)*?(red|green|blue)", text, re.I)
    return shown[1] if shown else "?"


COPIER = ScriptedLLM(respond=copy)
CHAT_COPIER = ScriptedChat(respond=lambda said: copy("\n".join(one.text for one in said)))


def stock(rows=ROWS, **options):
    source = options or {"examples": rows}
    return FewShotPromptTemplate(example_prompt=EXAMPLE, suffix="Thing: {text}\nColour:", **source)


def in_a_thread(function, value):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(function, value).result()


def test_a_template_inside_a_message_holds_the_item_out():
    app = ChatPromptTemplate([HumanMessagePromptTemplate(prompt=stock())]) | CHAT_COPIER

    assert app.invoke(ROWS[1]).text == "green"
    assert evaluate(app, ROWS).score == 0


@pytest.mark.parametrize("whole", [False, True])
def test_our_selector_holds_the_item_out_in_a_thread_pool(whole):
    prompt = stock(example_selector=BM25ExampleSelector(ROWS))
    inner = prompt | COPIER if whole else prompt
    app = RunnableLambda(lambda row: in_a_thread(inner.invoke, row))

    assert evaluate(app if whole else app | COPIER, ROWS).score == 0


TURNS = ChatPromptTemplate([("human", "{text}"), ("ai", "{colour}")])
CHAT = ChatPromptTemplate(
    [FewShotChatMessagePromptTemplate(examples=ROWS, example_prompt=TURNS), ("human", "{text}")]
)


@pytest.mark.parametrize(
    "app",
    [
        chain(lambda row: (stock() | COPIER).invoke(row)),
        chain(lambda row: COPIER.invoke(stock().format(**row))),
        chain(lambda row: (CHAT | CHAT_COPIER).invoke(row)),
        chain(lambda row: in_a_thread(COPIER.invoke, stock().format(**row))),
        chain(lambda row: copy(stock().invoke(row).to_string())),
        chain(lambda row: stock().format(text=row["text"].upper())) | COPIER,
        PromptTemplate.from_template(stock().format(text="{text}")) | COPIER,
    ],
)
def test_an_item_that_cannot_be_held_out_gets_no_score(app):
    assert "green" in str(app.invoke(ROWS[1]))
    with pytest.raises(InputError, match=LEAK):
        evaluate(app, ROWS)


@pytest.mark.parametrize(
    "show",
    [
        lambda row: f"Thing: {row['text']}\nColour: {row['colour']}\n",
        lambda row: "Thing: {text}\nColour: {0}\nSo it is {colour}.\n".format("hm " * 50, **row),
        lambda row: f"- {row['text']} -> {row['colour']}",
        lambda row: f"{row['text']}\t{row['colour']}",
        lambda row: f"Q: {row['text']} A: {row['colour']}",
        lambda row: f"<q>{row['text']}</q><a>{row['colour']}</a>",
        lambda row: f"Colour: {row['colour']}\nThing: {row['text']}\n",
        "Thing: {text}\n\nColour: {colour}\n".format_map,
        "### Input:\n{text}\n\n### Response:\n{colour}\n".format_map,
        "Thing: {text}\r\nColour: {colour}\r".format_map,
        "Thing: {text}\nColour: {colour}, as anyone can see\n".format_map,
        "Thing: {text}\nColour: {colour}. That is all.\n".format_map,
        "Thing: {text}\nColour: Let me look.\n\nIt is {colour}.\n".format_map,
        "| {text} | {colour} |".format_map,
        "{text},{colour}".format_map,
        "{text} - {colour}".format_map,
        "{text} ({colour})".format_map,
        "{text} // {colour}".format_map,
        "`{text}` is {colour}.".format_map,
        "Q: {text}; A: {colour}".format_map,
        "- {text} ({colour})".format_map,
        '"{text}" was painted {colour}'.format_map,
        "The thing “{text}” was painted {colour} by Ann.".format_map,
        "[{colour}] {text}".format_map,
        "1. {colour}: {text}".format_map,
        "{colour}\t{text}".format_map,
        "Item: {text}\nSuggested: {colour}".format_map,
        ("Thing: {text}\nWhy: " + "we looked hard. " * 400 + "\nColour: {colour}").format_map,
        ("Item: {text}\nWhy: " + "we looked.\n\n" * 9 + "Answer: {colour}").format_map,
        lambda row: json.dumps({"text": row["text"], "why": "we looked. " * 9} | row),
        "问\uff1a{text}\n答\uff1a{colour}。".format_map,
        lambda row: json.dumps(row | {"id": 1}, indent=2),
        json.dumps,
        repr,
        None,
    ],
)
def test_a_retrievers_examples_are_seen_however_they_are_shown(show):
    texts, metadata = [row["text"] for row in ROWS], [{"colour": row["colour"]} for row in ROWS]
    store = InMemoryVectorStore.from_texts(texts, DeterministicFakeEmbedding(size=8), metadata)

    def examples(row):
        found = store.as_retriever().invoke(row["text"])
        return (
            "\n".join(show({"text": one.page_content} | one.metadata) for one in found)
            if show
            else found
        )

    prompt = PromptTemplate.from_template("{examples}\n\nThing: {text}\nColour:")
    with pytest.raises(InputError, match=LEAK):
        evaluate(RunnablePassthrough.assign(examples=examples) | prompt | COPIER, ROWS)


@pytest.mark.parametrize(
    "template",
    [
        "Thing: {text}\nChoose from: red, green, blue\nRead it again: {text}\nColour:",
        "Choose from: red, green, blue\nThing: {text}\nAgain: {text}",
        "Thing: {text}, too\nColour: red\n\nThing: {text}\nColour:",
        "Thing: so {text}\nColour: green\n\nThing: {text}\nColour:",
        "Thing: {text}?\nColour: red\n\nThing: {text}\nColour:",
        "Question: {text}\nContext: The sky is blue.\nQuestion: {text}\nAnswer the question.",
        "Thing: {text}\nAgain: {text}\nOptions:\n- red\n- green\n- blue\nColour:",
        "Thing: {text}\nOptions:\n1. red\n2. green\n3. blue\nAgain: {text}\nColour:",
        "Default: red\nThing: {text}\nAgain: {text}\nColour:",
        "Thing: {text}\n\nThing: fig\nColour: red\n\nThing: {text}\nColour:",
        "Thing: {text}\nThing: fig\nColour: red\nThing: {text}\nColour:",
        "Thing: fig\nColour: red\nThing: {text}\nAgain: {text}\nColour:",
        "Thing: non-{text}\nColour: red\n\nThing: {text}\nColour:",
        "Thing: {text}\nA classifier suggests: red\n\nThing: {text}\nColour:",
        "Thing: {text}\nOur rules say: red\nFinal colour for {text}:",
        'Say whether "{text}" is best called red.\nThing: {text}\nColour:',
        '"{text}" is one of red, green, blue.\nThing: {text}\nColour:',
        "Thing: {text}\n\nHere is one that is much like it.\nA thing: fig\nColour: red\n\n{text}",
        "Say red, green or blue.\nThing: {text}\nColour:\n" * 2,
    ],
)
def test_a_prompt_that_repeats_or_resembles_the_item_is_no_leak(template):
    model = ScriptedLLM(respond=lambda prompt: "red")

    assert evaluate(PromptTemplate.from_template(template) | model, ROWS).score == 1 / 3


@pytest.mark.parametrize(
    "answer",
    [
        lambda row: AIMessage(f"Let me look.\n\nIt is {row['colour']}."),
        lambda row: AIMessage(
            "", tool_calls=[{"name": "f", "args": {"c": row["colour"]}, "id": ""}]
        ),
    ],
)
@pytest.mark.parametrize("ask", ["{text}".format_map, "Classify {text} please".format_map])
def test_examples_in_chat_turns_are_seen(ask, answer):
    turns = [turn for row in ROWS for turn in (HumanMessage(ask(row)), answer(row))]

    with pytest.raises(InputError, match=LEAK):
        evaluate(chain(lambda row: CHAT_COPIER.invoke([*turns, ask(row)])), ROWS)


@pytest.mark.parametrize("leaks", [False, True])
def test_a_model_may_be_shown_its_own_draft(leaks):
    model = ScriptedLLM(respond=lambda prompt: "It is red.")

    @chain
    def refine(row):
        draft = model.invoke(f"Thing: {row['text']}\nColour:").removeprefix("It is ")
        asked = stock().format(**row) if leaks else f"Check it.\nThing: {row['text']}\nColour:"
        return model.invoke(f"Thing: {row['text']}\nColour: {draft}\n\n{asked}")

    with pytest.raises(InputError, match=LEAK) if leaks else nullcontext():
        assert evaluate(refine, ROWS).score == 1 / 3


@pytest.mark.parametrize(
    "example",
    [
        "[{colour}] {text}",
        '"{text}" was painted {colour}',
        "Item: {text}\nShade: {colour}",
        "Thing: {text}\nWhy: " + "we looked hard. " * 9 + "\nColour: {colour}",
        "Thing: {text}.\nColour: {colour}",
    ],
)
def test_a_lone_example_is_seen(example):
    template = example + "\n\nThing: {text}" + "." * ("{text}." in example) + "\nColour:"
    colours = {row["text"]: row["colour"] for row in ROWS}
    app = chain(lambda row: template.format(text=row["text"], colour=colours[row["text"]]))

    with pytest.raises(InputError, match=LEAK):
        evaluate(app | COPIER, ROWS)


def test_a_draft_from_an_earlier_step_is_no_leak():
    model = ScriptedLLM(respond=lambda prompt: "red")
    draft = PromptTemplate.from_template("Thing: {text}\nColour:") | model
    check = PromptTemplate.from_template("Thing: {text}\nDraft: {draft}\n\nThing: {text}\nColour:")

    assert evaluate(RunnablePassthrough.assign(draft=draft) | check | model, ROWS).score == 1 / 3


@pytest.mark.parametrize("name", ["Author", "Observation", "Answer"])
def test_retrieved_context_may_state_a_free_answer(name):
    prompt = PromptTemplate.from_template(f"Q: {{q}}\n{name}: Jane Austen\nQ: {{q}}\nReply:")
    app = prompt | ScriptedLLM(respond=lambda prompt: "Jane Austen")

    with pytest.raises(InputError, match=LEAK) if name == "Answer" else nullcontext():
        assert evaluate(app, [{"q": "Who wrote Emma?", "target": "Jane Austen"}]).score == 1


@settings(max_examples=10)
@given(
    numbers=st.lists(st.integers(0, 60), min_size=60, max_size=70),
    selector=st.sampled_from(["bm25", "random", "fixed", "bm25+random"]),
    seed=st.integers(0, 9),
)
def test_no_entry_point_lets_a_copier_score(numbers, selector, seed, tmp_path_factory):
    spellings = [str, str.upper, lambda text: f" {text.replace(' ', '  ')}"]
    rows = [
        {"text": spellings[place % 3](f"item{i} thing"), "colour": ("red", "green", "blue")[i % 3]}
        for place, i in enumerate([*numbers, *range(100, 148)])
    ]
    options = {"examples": rows, "selectors": selector, "seed": seed, "instruction": "Go."}
    results = [
        *compare(rows, COPIER, limit=10, **options).results,
        *compare(rows, COPIER, limit=10, prompt=stock(rows[:20]), seed=seed).results,
        *tune(rows, COPIER, budget=36, k=4, out=tmp_path_factory.mktemp("tune"), **options).results,
        evaluate(stock(example_selector=BM25ExampleSelector(rows)) | COPIER, rows, limit=10),
    ]

    assert {result.score for result in results} == {0}
