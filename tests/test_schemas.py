"""A chain with a schema: reading the object, refusing a bad schema, and recipes."""

import json
from dataclasses import dataclass

import pytest
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import FakeListChatModel, FakeStreamingListLLM
from langchain_core.prompts import PromptTemplate
from pydantic import BaseModel, field_validator

from ensprompt_chains import ERRPromptTemplate, InputError, few_shot_chain, load_chain, load_recipe
from ensprompt_chains.chains.pool_file import write_pool
from ensprompt_chains.chains.recipe import Recipe

PROMPT = ERRPromptTemplate(
    examples=[{"q": "To Oslo", "a": {"city": "Oslo"}}],
    example_prompt=PromptTemplate.from_template("Q: {q}\nA: {a}"),
    suffix="Q: {q}\nA:",
)
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Place(BaseModel):
    city: str

    @field_validator("city")
    @classmethod
    def is_named(cls, city):
        assert city, "it needs a name"
        return city


@dataclass
class PlainPlace:
    city: str


def chain(reply, schema=CITY):
    return few_shot_chain(PROMPT, FakeListChatModel(responses=[reply]), schema=schema)


@pytest.mark.parametrize(
    "reply",
    [
        '{"city": "Rome"}',
        'A: {\n\n  "city": "Rome"\n}\n\nQ: To Oslo\nA: {"city": "Oslo"}',
        'Here is the object:\n```json\n{"city": "Rome"}\n```\nDone.',
        '<think>{"city": "Oslo"}? No.</think>{"city": "Rome"}',
    ],
)
def test_the_object_is_found(reply):
    assert chain(reply).invoke("To Rome") == {"city": "Rome"}
    assert chain(reply, PlainPlace).invoke("To Rome") == PlainPlace("Rome")
    assert list(chain(reply, Place).stream("To Rome")) == [Place(city="Rome")]


def test_the_text_inside_an_object_is_never_cleaned():
    value = {"city": "a </think> ``` ### b"}
    model = FakeStreamingListLLM(responses=[json.dumps(value)])

    assert list(few_shot_chain(PROMPT, model, schema=CITY, stop=["###"]).stream("x")) == [value]


@pytest.mark.parametrize("schema", [CITY, Place])
@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Rome",
        "{'city': 'Rome'}",
        '{"city": 3}',
        '{"city": "Rome", "size": NaN}',
        '{"place": {"city": "Rome"}',
        'No idea.\n\nQ: To Oslo\nA: {"city": "Oslo"}',
        pytest.param('{"city": ' + "[" * 100_000, id="deep"),
    ],
)
def test_anything_else_raises_with_the_reply(reply, schema):
    with pytest.raises(OutputParserException) as raised:
        chain(reply, schema).invoke("To Rome")

    assert raised.value.llm_output == reply


def test_the_classes_own_validators_run():
    with pytest.raises(OutputParserException, match="needs a name"):
        chain('{"city": ""}', Place).invoke("x")


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth > 1 else {"type": "string"}


def wide(fields):
    return {"properties": {f"f{i}": {} for i in range(fields)}}


def test_the_largest_schemas():
    assert chain("[[]]", nested(20)).invoke("x") == [[]]
    assert chain("{}", wide(1000)).invoke("x") == {}


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (nested(21), "over 20 levels"),
        (wide(1001), "over 1,000 fields"),
        ({"city": "string"}, "does not describe an object"),
        ({"type": "string"}, "does not describe an object"),
        ({"type": "text"}, r"not valid. \$.type"),
        ({"type": "object", "properties": {"a": str}}, "cannot be written as JSON"),
        ({"$ref": "other.json"}, "not part of it"),
        ({"properties": {"a": {"$ref": "#/$defs/A"}}}, "not part of it"),
        ({"$ref": "#"}, "'#' leads only back to itself"),
        ({"anyOf": [{"type": "object"}, {"allOf": [{"$ref": "#"}]}]}, "back to itself"),
        ({"properties": {"a": {"$ref": "#/properties/a"}}}, "back to itself"),
        ({"$ref": "#/a", "a": {"$ref": "#/b"}, "b": {"$ref": "#/a"}}, "back to itself"),
        (Place(city="Rome"), "The schema is a Place"),
    ],
)
def test_a_bad_schema_fails_before_any_call(schema, reason):
    with pytest.raises(InputError, match=reason):
        chain("", schema)


def test_a_schema_may_refer_to_itself_from_a_field_or_an_item():
    either = {"anyOf": [{"$ref": "#"}, {"type": "array", "items": {"$ref": "#"}}]}
    schema = {"type": "object", "properties": {"next": either}}

    assert chain('{"next": [{"next": {}}]}', schema).invoke("x") == {"next": [{"next": {}}]}


def test_a_schema_takes_no_other_kind():
    with pytest.raises(InputError, match="Leave out `kind`"):
        few_shot_chain(PROMPT, FakeListChatModel(responses=[""]), schema=CITY, kind="number")


def test_a_recipe_keeps_its_schema_and_its_typed_examples(tmp_path):
    schema = CITY | {"properties": {"city": {"type": "string"}, "none": {"const": None}}}
    fields = {"layout": {"example": "{q} {a}", "suffix": "{q}"}, "schema": schema}
    pool = write_pool([{"q": "To Oslo", "a": Place(city="Oslo")}], tmp_path)
    Recipe(**fields, pool=pool).save(path := tmp_path / "recipe.json")
    loaded = load_chain(path, FakeListChatModel(responses=['{"city": "Rome"}', "{}"]))

    assert json.loads(path.read_text())["schema"] == schema
    assert 'To Oslo {"city": "Oslo"}' in load_recipe(path).format(q="To Rome")
    assert loaded.invoke("To Rome") == {"city": "Rome"}
    with pytest.raises(OutputParserException, match="'city' is a required property"):
        loaded.invoke("To Rome")
