"""Structured output and tool-call examples, through each provider's real client."""

import asyncio
import json

import pytest
from langchain_core.exceptions import OutputParserException
from langchain_core.prompts import ChatPromptTemplate
from provider_servers import Reply
from pydantic import BaseModel
from scripted_server import Raw, error

from ensprompt_chains import EnsembleChatPromptTemplate, ModelError, few_shot_chain
from ensprompt_chains.models.faults import fault_of

QUESTION = {"q": "Rome"}


class Place(BaseModel):
    city: str
    days: int


class Slots(BaseModel):
    city: str
    days: int | None = None


class Counts(BaseModel):
    counts: dict[str, int]


def test_every_way_of_calling_gives_the_object(provider, prompt):
    provider.respond = lambda _: '{"days": 3, "city": "Rome"}'
    chain = few_shot_chain(prompt, provider.load(), schema=Place)

    async def call():
        streamed = [one async for one in chain.astream(QUESTION)]
        return [await chain.ainvoke(QUESTION), *await chain.abatch([QUESTION]), *streamed]

    answers = [chain.invoke(QUESTION), *chain.batch([QUESTION]), *chain.stream(QUESTION)]

    assert answers + asyncio.run(call()) == [Place(city="Rome", days=3)] * 6


@pytest.mark.parametrize(
    ("reply", "reason"),
    [('{"city": "Rome"}', "days: Field required"), (Reply('{"ci', "length"), "Raise max_tokens")],
)
def test_an_invalid_reply_raises(provider, prompt, reply, reason):
    provider.respond = lambda _: reply

    with pytest.raises(OutputParserException, match=reason):
        few_shot_chain(prompt, provider.load(), schema=Place).invoke(QUESTION)


def request_for(server, prompt, schema, model=None):
    server.respond = lambda _: '{"city": "Rome", "days": 3, "counts": {}}'
    few_shot_chain(prompt, model or server.load(), schema=schema).invoke(QUESTION)
    return server.requests[-1]


@pytest.mark.parametrize(
    ("prefix", "name", "path"),
    [
        ("openai", None, "response_format json_schema schema"),
        ("azure_openai", None, "response_format json_schema schema"),
        ("anthropic", None, "output_config format schema"),
        ("google_genai", None, "generationConfig responseJsonSchema"),
        ("ollama", None, "format"),
        (
            "bedrock_converse",
            "us.anthropic.claude-haiku-4-5-20251001-v1:0",
            "outputConfig textFormat structure jsonSchema schema",
        ),
    ],
)
def test_the_provider_is_sent_the_schema(serve, prompt, prefix, name, path):
    server = serve(prefix)

    sent = request_for(server, prompt, Place, server.load(name))

    for key in path.split():
        sent = sent[key]
    schema = json.loads(sent) if isinstance(sent, str) else sent
    assert list(schema["properties"]) == schema["required"] == ["city", "days"]


@pytest.mark.parametrize(("schema", "strict"), [(Place, True), (Slots, False), (Counts, False)])
def test_strict_mode_never_changes_which_fields_are_written(serve, prompt, schema, strict):
    sent = request_for(serve("openai"), prompt, schema)["response_format"]["json_schema"]

    closing = {"additionalProperties": False} if strict else {}
    assert (sent["strict"], sent["schema"]) == (strict, schema.model_json_schema() | closing)


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def choice(count, length=4):
    return {"type": "string", "enum": [str(i).zfill(length) for i in range(count)]}


def nested(depth):
    return record(x=nested(depth - 1)) if depth else {"type": "string"}


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (record(a=choice(500), b=choice(500)), True),
        (record(a=choice(500), b=choice(501)), False),
        (record(a=choice(250, length=61)), True),
        (record(a=choice(251, length=60)), False),
        (record(a=choice(200, length=600)), False),
        (nested(10), True),
        (nested(11), False),
        (record(a={"type": "string", "format": "date"}), True),
        (record(a={"type": "string", "format": "uri"}), False),
        (record(a=choice(2)) | {"anyOf": [record(a=choice(2))]}, False),
    ],
)
def test_strict_mode_is_asked_for_within_openais_limits(serve, prompt, schema, strict):
    server = serve("openai")

    with pytest.raises(OutputParserException):
        few_shot_chain(prompt, server.load(), schema=schema).invoke(QUESTION)

    assert server.requests[-1]["response_format"]["json_schema"]["strict"] is strict


def test_bedrock_is_told_of_bounds_in_words_and_keeps_its_effort(serve, prompt):
    server, name = serve("bedrock_converse"), "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    model = server.load(name, output_config={"effort": "low"})
    days = {"type": "integer", "description": "Nights.", "minimum": 1, "maximum": 2}

    with pytest.raises(OutputParserException, match="maximum of 2"):
        request_for(server, prompt, record(days=days), model)

    config = server.requests[-1]["outputConfig"]
    sent = json.loads(config["textFormat"]["structure"]["jsonSchema"]["schema"])
    described = {"type": "integer", "description": "Nights. (minimum: 1, maximum: 2)"}
    assert (sent["properties"], config["effort"]) == ({"days": described}, "low")


def test_ollama_refuses_a_schema_with_a_500(serve, prompt):
    server, refusal = serve("ollama"), Raw(500, {"error": "invalid JSON schema in format"})
    server.respond = lambda _: refusal if server.requests[-1].get("format") else '{"city": "Rome"}'

    assert few_shot_chain(prompt, server.load(), schema=Slots).invoke(QUESTION).city == "Rome"


def test_anthropic_is_not_sent_a_map_which_it_would_leave_empty(serve, prompt):
    assert "output_config" not in request_for(serve("anthropic"), prompt, Counts)


def test_a_fallback_of_another_provider_gets_no_foreign_option(serve, prompt):
    first, second = serve("openai"), serve("ollama")
    first.respond = lambda _: first.fault("broken")

    assert request_for(second, prompt, Place, first.load().with_fallbacks([second.load()]))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_server_that_refuses_the_schema_is_asked_for_it_once(serve, prompt, caplog, is_async):
    server = serve("openai")
    refusal = error(400, message="This response_format type is unavailable now")
    server.respond = lambda _: (
        refusal if "response_format" in server.requests[-1] else '```json\n{"city": "Rome"}\n```'
    )
    chain = few_shot_chain(prompt, server.load(), schema=Slots)
    call = (lambda one: asyncio.run(chain.ainvoke(one))) if is_async else chain.invoke

    assert [call(QUESTION), chain.invoke(QUESTION)] == [Slots(city="Rome")] * 2
    assert ["response_format" in one for one in server.requests] == [True, False, False]
    assert caplog.text.count("refused the schema") == 1


def test_another_fault_is_not_tried_again(serve, prompt):
    server = serve("openai")
    server.respond = lambda _: server.fault("too long")

    with pytest.raises(ModelError):
        few_shot_chain(prompt, server.load(), schema=Slots).invoke(QUESTION)
    assert len(server.requests) == 1


def test_a_model_with_its_own_structured_output_is_left_alone(serve, prompt):
    server = serve("openai")
    server.respond = lambda _: '{"city": "Rome", "days": 3}'
    model = server.load().with_structured_output(Place)

    assert few_shot_chain(prompt, model, schema=Place).invoke(QUESTION).days == 3


@pytest.mark.parametrize(
    ("reply", "fault"),
    [("{}", "unparsed"), (Reply("{", "length"), "cut_off"), (Reply("", "refusal"), "rejected")],
)
def test_a_bad_object_is_no_fault_of_the_service(serve, reply, fault):
    server = serve("openai")
    server.respond = lambda _: reply

    (raised,) = server.load().with_structured_output(Place).batch(["x"], return_exceptions=True)

    assert fault_of(raised) == fault


CALL = {"name": "weather", "args": {"days": 3, "metric": True, "unit": None}}
TOOL_PROMPT = EnsembleChatPromptTemplate(
    examples=[{"q": "One", "a": [CALL, CALL | {"result": "Rain"}]}, {"q": "Two", "a": CALL}],
    example_prompt=ChatPromptTemplate([("human", "{q}"), ("ai", "{a}")]),
    suffix="{q}",
)


def test_openai_gets_each_result_straight_after_its_call(serve):
    server = serve("openai")

    (TOOL_PROMPT | server.load()).invoke(QUESTION)

    sent = server.requests[-1]["messages"]
    roles = ["user", "assistant", "tool", "tool", "user", "assistant", "tool", "user"]
    calls = [call for one in sent for call in one.get("tool_calls", ())]
    assert [one["role"] for one in sent] == roles
    assert [call["id"] for call in calls] == [sent[i]["tool_call_id"] for i in (2, 3, 6)]
    assert [json.loads(call["function"]["arguments"]) for call in calls] == [CALL["args"]] * 3


def test_anthropic_gets_results_before_the_heading_and_the_lead_in(serve):
    server = serve("anthropic")
    server.prompt_of = str

    (TOOL_PROMPT | server.load()).invoke(QUESTION)

    turns = [one["content"] for one in server.requests[-1]["messages"][1:]]
    assert [[block["type"] for block in turn] for turn in turns] == [
        ["tool_use", "tool_use"],
        ["tool_result", "tool_result", "text"],
        ["tool_use"],
        ["tool_result", "text"],
    ]
    ids = [block["id"] for turn in turns[::2] for block in turn]
    assert ids == [block["tool_use_id"] for turn in turns[1::2] for block in turn[:-1]]
    assert len(set(ids)) == 3
