import csv
import io
import json
import random
import uuid

import pandas as pd
import pytest
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langsmith.schemas import Example

from ensprompt_chains import (
    BM25ExampleSelector,
    EnsembleChatPromptTemplate,
    ERRPromptTemplate,
    InputError,
    Pool,
    as_examples,
    classification_chain,
)

ARGUMENTS = {"days": 3, "metric": True, "unit": None, "city": "Zürich", "codes": ["007", 1.5]}
CALL = {"name": "forecast", "args": ARGUMENTS}
PAIRS = [("Where is my parcel?", "shipping"), ("I was charged twice", "billing")]
FLAT = [{"question": question, "answer": answer} for question, answer in PAIRS]
NESTED = [{"inputs": {"question": q}, "outputs": {"answer": a}} for q, a in PAIRS]


def as_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_csv(records, spell=json.dumps):
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(records[0])
    for record in records:
        writer.writerow(one if isinstance(one, str) else spell(one) for one in record.values())
    return text.getvalue()


def openai(*turns):
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


def sharegpt(*turns):
    names = {"user": "human", "assistant": "gpt"}
    return {"conversations": [{"from": names.get(r, r), "value": text} for r, text in turns]}


def langsmith_chat(*turns):
    names = {"user": "human", "assistant": "ai"}
    *asked, reply = [{"type": names.get(r, r), "data": {"content": text}} for r, text in turns]
    return {"inputs": {"input": asked}, "outputs": {"output": reply}}


def upper_keys(value):
    if isinstance(value, dict):
        return {key.title(): upper_keys(one) for key, one in value.items()}
    return list(map(upper_keys, value)) if isinstance(value, list) else value


SAVED_AS = {
    "jsonl": lambda records: ("a.jsonl", as_jsonl(records)),
    "json": lambda records: ("a.json", json.dumps(records, indent=2)),
    "csv": lambda records: ("a.csv", as_csv(records)),
    "pandas": lambda records: ("a.csv", as_csv(records, repr)),
    "windows": lambda records: ("a.jsonl", "\ufeff" + as_jsonl(records).replace("\n", "\r\n\r\n")),
    "excel": lambda records: ("a.csv", "\ufeff" + as_csv(records).replace("\n", "\r\n\r\n")),
}


@pytest.fixture(params=SAVED_AS.values(), ids=SAVED_AS)
def saved(request, read):
    return lambda records, *columns: read(*request.param(records), *columns)


def test_objects_keep_their_types_and_scalars_stay_text(saved):
    rows = saved([{"id": 7, "args": ARGUMENTS}, {"id": 8, "args": {}}], "args")
    assert json.dumps(rows) == json.dumps([{"id": "7", "args": ARGUMENTS}, {"id": "8", "args": {}}])


@pytest.mark.parametrize(
    "cells", [["[1]", "see [2]"], ["[NAME]", "[1]"], ["['a' 'b']"], ["{1, 2}"]]
)
def test_a_column_with_other_text_stays_text(read, cells):
    rows = [{"id": "1", "text": cell} for cell in cells]
    assert read("a.csv", as_csv(rows)) == rows


@pytest.mark.parametrize("log", [openai, sharegpt, langsmith_chat])
@pytest.mark.parametrize("respell", [dict, upper_keys])
def test_a_chat_log_is_its_last_exchange(saved, log, respell):
    earlier = [("user", "Hello"), ("assistant", "Hi")]
    record = log(("system", "Be brief."), *earlier, ("user", "2 + 2?"), ("assistant", "4"))
    [example] = saved([respell(record)])
    assert list(example.items())[:4] == [
        ("input", "2 + 2?"),
        ("output", "4"),
        ("system", "Be brief."),
        ("history", openai(*earlier)["messages"]),
    ]
    assert [one.text for one in convert_to_messages(example["messages"])][-2:] == ["2 + 2?", "4"]


def test_a_logged_tool_call_is_the_output(saved):
    function = {"name": "forecast", "arguments": json.dumps(ARGUMENTS)}
    first = openai(
        ("user", "Weather?"), ("assistant", None), ("tool", "Sun"), ("assistant", "Fine")
    )
    first["messages"][1]["tool_calls"] = [{"id": "a", "type": "function", "function": function}]
    second = sharegpt(
        ("user", "Weather?"), ("function_call", json.dumps(function)), ("observation", "Sun")
    )
    assert saved([first])[0]["output"] == saved([second])[0]["output"] == [CALL]
    _, call, result = convert_to_messages(saved([second])[0]["messages"])
    assert call.tool_calls[0]["id"] == result.tool_call_id


def test_a_log_without_a_reply_is_named(read):
    logs = [openai(("user", "a"), ("assistant", "b")), openai(("user", "c"))]
    with pytest.raises(InputError, match="Line 2 has no user message with an assistant's reply"):
        read("a.jsonl", as_jsonl(logs))
    with pytest.raises(InputError, match="Line 1 has no user message"):
        read("a.jsonl", as_jsonl(logs[::-1]))


def test_a_labelled_conversation_is_a_plain_row(read):
    row = openai(("user", "a"), ("assistant", "b")) | {"label": "polite"}
    assert read("a.jsonl", as_jsonl([row])) == [row]


def test_examples_that_are_messages_are_shown_as_they_are():
    messages = [HumanMessage("a", name="example_user"), AIMessage("b")]
    prompt = EnsembleChatPromptTemplate(
        example_selector=BM25ExampleSelector([{"messages": messages}]),
        example_prompt=ChatPromptTemplate([MessagesPlaceholder("messages")]),
        format="vanilla",
    )
    assert prompt.format_messages(input="a") == messages


def test_langsmith_exports_have_the_fields_of_a_flat_file(saved):
    columns = [{"id": "1", "input_question": q, "output_answer": a} for q, a in PAIRS]
    for records in (NESTED, upper_keys(NESTED), columns):
        rows = saved(records, "question", "answer")
        assert [dict(list(row.items())[:2]) for row in rows] == FLAT


def test_columns_that_only_look_like_an_export_still_serve_as_inputs():
    rows = [{"input_query": q, "output_team": a} for q, a in PAIRS]
    [chosen] = BM25ExampleSelector(rows, k=1).select_examples({"input_query": "charged"})
    assert chosen["output_team"] == "billing"


def dataset():
    datasets = pytest.importorskip("datasets")
    return datasets.Dataset.from_list(FLAT).class_encode_column("answer")


@pytest.mark.parametrize(
    "source",
    [
        lambda: NESTED,
        lambda: iter(NESTED),
        lambda: (Example(id=uuid.uuid4(), **record) for record in NESTED),
        lambda: pd.DataFrame(FLAT),
        lambda: pd.DataFrame(NESTED),
        dataset,
    ],
)
def test_selectors_pools_and_templates_take_any_table(source):
    assert [(one["question"], one["answer"]) for one in Pool(source())] == PAIRS
    [chosen] = BM25ExampleSelector(source(), k=1).select_examples({"question": "charged"})
    assert chosen["answer"] == "billing"
    example_prompt = PromptTemplate.from_template("{question} {answer}")
    prompts = [
        ERRPromptTemplate(examples=one, example_prompt=example_prompt, suffix="{question}")
        for one in (source(), FLAT)
    ]
    assert prompts[0].format(question="x") == prompts[1].format(question="x")


def test_a_selector_is_edited_with_records_of_its_own_shape():
    selector = BM25ExampleSelector(NESTED[:1], k=4)
    selector.add_example(Example(id=uuid.uuid4(), **NESTED[1]))
    selector.upsert_example(NESTED[1] | {"outputs": {"answer": "refunds"}})
    assert selector.remove_example(NESTED[0])
    assert [one["answer"] for one in selector.select_examples({"question": "x"})] == ["refunds"]


def test_a_log_is_not_matched_on_its_answer():
    logs = [
        openai(("user", "red"), ("assistant", "blue blue")),
        openai(("user", "blue"), ("ai", "x")),
    ]
    assert BM25ExampleSelector(logs, k=1).select_examples({"q": "blue"})[0]["output"] == "x"


def test_a_field_beside_a_log_still_serves_as_the_query():
    rows = [{"ticket": q, **openai(("user", q), ("assistant", a))} for q, a in PAIRS]
    [chosen] = BM25ExampleSelector(rows, k=1).select_examples({"ticket": "charged"})
    assert chosen["ticket"] == "I was charged twice"


def test_a_classifier_learns_from_a_logs_question_alone():
    logs = [openai(("user", f"{q} {i}"), ("assistant", a)) for q, a in PAIRS for i in range(6)]
    for target in (None, "output"):
        chain = classification_chain(None, pd.DataFrame(logs), target=target, embeddings=None)
        assert chain.invoke("charged again").label == "billing"


def test_a_frame_keeps_its_integers_beside_gaps():
    frame = pd.DataFrame({"n": [1, None], "tags": [pd.Series([1, 2]).to_numpy(), None]})
    assert (
        json.dumps(list(as_examples(frame))) == '[{"n": 1, "tags": [1, 2]}, {"n": "", "tags": ""}]'
    )


def test_nested_columns_by_dotted_name(saved):
    rows = [{"ticket": {"text": q, "tags": [a, 5]}} for q, a in PAIRS]
    found = saved(rows, "Ticket.text", "ticket.tags.0", "ticket.tags.1")
    assert list(found[1].values())[1:] == ["I was charged twice", "billing", "5"]
    with pytest.raises(InputError, match=r"Unknown column 'ticket\.body'"):
        saved(rows, "ticket.body")
    selector = BM25ExampleSelector(rows, k=1, input_keys=["ticket.text"])
    for query in ({"ticket": {"text": "charged"}}, {"ticket.text": "charged"}):
        assert selector.select_examples(query) == rows[1:]


def test_the_limits_on_depth_and_fields(saved):
    def nested(depth):
        return [{"id": "1", "value": json.loads("[" * depth + "]" * depth)}]

    def wide(count):
        return [{"inputs": {f"k{i}": "a" for i in range(count - 3)}, "outputs": {"answer": "b"}}]

    assert saved(nested(32)) == nested(32)
    with pytest.raises(InputError, match=r"(Line|Item) \d: A value is nested over 32 levels"):
        saved(nested(33))
    assert len(saved(wide(1000))[0]) == 1000
    with pytest.raises(InputError, match="over 1,000 keys"):
        saved(wide(1001))


def test_any_json_value_survives_a_file(saved):
    rng = random.Random(0)

    def value(depth):
        scalars = [None, True, False, rng.randrange(-(2**70), 2**70), rng.random(), ' é"\n,7 ', ""]
        if depth == 0:
            return rng.choice(scalars)
        items = [value(rng.randrange(depth)) for _ in range(rng.randrange(4))]
        return rng.choice([items, {f"k{i}": one for i, one in enumerate(items)}])

    rows = [{"id": str(i), "value": value(4)} for i in range(100)]
    assert json.dumps(saved(rows)) == json.dumps(rows)
