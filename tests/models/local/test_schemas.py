"""A local model is held to a schema, whatever it would have written."""

import asyncio
import json
from typing import Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import PromptTemplate
from pydantic import BaseModel, Field

from ensprompt_chains import InputError, few_shot_chain

PROMPT = PromptTemplate.from_template("{text}")
TEXT = {"type": "string"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


class Stop(BaseModel):
    city: str = Field(max_length=4)
    nights: Literal[1, 2, 3] | None = None


class Trip(BaseModel):
    mode: Literal["rail", "road"]
    stops: list[Stop] = Field(min_length=1, max_length=2)


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_model_with_random_weights_gives_valid_objects(tiny, temperature):
    chain = few_shot_chain(
        PROMPT, tiny("bloom-alibi", max_tokens=900, temperature=temperature), schema=Trip
    )
    inputs = ["a", "Go to Rome", "xyz?"]

    trips = chain.batch(inputs)

    assert [type(trip) for trip in trips] == [Trip] * 3
    assert chain.invoke("a") == asyncio.run(chain.ainvoke("a")) == trips[0]
    assert list(chain.stream("a")) == trips[:1]


def test_with_structured_output(tiny):
    assert type(tiny(max_tokens=240).with_structured_output(Stop).invoke("a")) is Stop


def written(saying, text, schema, **options):
    """The raw reply of a model that wants to say the text, and then spaces and quotes."""
    model = saying(text + ' "}' * 200, **{"max_tokens": len(text.encode()) + 1} | options)
    return few_shot_chain(PROMPT, model, schema=schema).steps[1].invoke("a")


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ('{"b": "x", "a": "y"}', record("a", a=TEXT, b=TEXT)),
        (' {"b":"x","a":"y"}', record("ab", a=TEXT, b=TEXT)),
        ('\n{\n  "b": [\n    1,\n    2\n  ]\n}', record(b={"items": {"type": "integer"}})),
        ("{}", record(a=TEXT)),
        ('{"é \\"q\\"": "\\u00e9é\\n"}', record(**{'é "q"': TEXT})),
        ('{"a": "<think> </think>"}', record(a=TEXT)),
        ('{"stops": [{"nights": null, "city": "Rom"}], "mode": "rail"}', Trip),
        ('{"children": [{"children": [], "name": "b"}], "name": "a"}', Tree),
        ('{"any": {"name": "a"}}', {"type": "object", "additionalProperties": {"type": "object"}}),
        ('[{"b": 1.5, "a": 2}]', {"type": "array", "items": record(a={}, b={"type": "number"})}),
        ('{"a": {"y": 1, "x": 2}}', record(a=record(x={}, y={}) | {"type": ["object", "null"]})),
        ('{"f63": "", "f0": ""}', record(**{f"f{i}": TEXT for i in range(64)})),
        ('{"f0": "", "f999": ""}', record(**{f"f{i}": TEXT for i in range(1000)})),
        ('{"a": [1]}', record(a={"type": "array", "uniqueItems": True})),
        (
            '{"k": {"a": "x"}}',
            {"type": "object", "additionalProperties": {"$ref": "#/$defs/A"}}
            | {"$defs": {"A": record(a=TEXT)}},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_valid_reply_is_left_as_it_is_and_ends_with_its_value(saying, text, schema):
    assert written(saying, text, schema) == text


def test_the_deepest_schema(saying):
    schema, value = TEXT, "x"
    for _ in range(19):
        schema, value = record("a", a=schema), {"a": value}

    assert json.loads(written(saying, json.dumps(value), schema)) == value


@pytest.mark.parametrize(
    "text", ['{"a": "x", "a": "y"}', '{"b": "x"}', '{"a": "x", "c": "y"}', '{"a": 1}', "Sure"]
)
def test_an_invalid_reply_cannot_be_written(saying, text):
    assert not written(saying, text, record("a", a=TEXT, b=TEXT)).startswith(text)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(keys=st.lists(st.sampled_from("abcd"), max_size=4), required=st.sets(st.sampled_from("abc")))
def test_the_grammar_accepts_exactly_the_valid_sets_of_keys(tiny, keys, required):
    from ensprompt_chains.models.huggingface.constraint import Constraint

    schema = record(sorted(required), a={}, b={}, c={}) | {"additionalProperties": False}
    text = "{" + ", ".join(f'"{key}": 1' for key in keys) + "}"
    model = tiny()
    constraint = Constraint(json.dumps(schema), model.pipeline.tokenizer, {2})
    for token in model.get_token_ids(text):
        if constraint.allows(token):
            constraint.add(token)
        else:
            break

    is_valid = jsonschema.Draft202012Validator(schema).is_valid(json.loads(text))
    assert constraint.is_complete == (is_valid and len(set(keys)) == len(keys))


@pytest.mark.parametrize("opening", ["", "{", '{"a": [1,'])
def test_white_space_cannot_go_on_for_ever(saying, opening):
    schema = record(a={"type": "array", "items": {"type": "integer"}})

    assert "\n" * 9 not in written(saying, opening + "\n" * 30, schema)


def test_the_model_may_think_first(saying):
    model = saying('<think>Not {"a": 1}.</think>\n{"a": "x"} and', special=["<think>", "</think>"])

    assert few_shot_chain(PROMPT, model, schema=record("a", a=TEXT)).invoke("a") == {"a": "x"}


def test_a_cut_off_object_says_what_to_do(tiny):
    with pytest.raises(OutputParserException, match="Raise max_tokens"):
        few_shot_chain(PROMPT, tiny(max_tokens=8), schema=Trip).invoke("a")


def test_a_schema_that_nothing_fits_is_refused(tiny):
    schema = record("a", a={"type": "integer", "minimum": 2, "maximum": 1})

    with pytest.raises(InputError, match="cannot be held to this schema"):
        few_shot_chain(PROMPT, tiny(), schema=schema).invoke("a")


def test_a_chat_template_without_tools_shows_calls_as_json(tiny):
    call = {"name": "weather", "args": {"days": 3}, "id": "1"}

    text = tiny().render([HumanMessage("Rain?"), AIMessage("", tool_calls=[call])])

    assert '[{"name": "weather", "arguments": {"days": 3}}]' in text


def test_the_call_option_takes_a_schema_in_any_form(tiny):
    model, schema = tiny(max_tokens=100), Stop.model_json_schema()

    forms = (schema, Stop, json.dumps(schema))
    (reply,) = {model.invoke("A:", json_schema=one) for one in forms}

    assert Stop.model_validate_json(reply)
    assert "".join(model.bind(json_schema=schema).stream("A:")) == reply
    with pytest.raises(InputError, match="a JSON schema as a dict"):
        model.invoke("A:", json_schema=["city"])
