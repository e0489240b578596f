"""Every way of calling the parser gives the same answer."""

import asyncio

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import RunnableGenerator
from pydantic import BaseModel

from ensprompt_chains import ModelError, extract_answer
from ensprompt_chains.answers.cleaning import answer_start
from ensprompt_chains.answers.output_parser import ReplyParser

PARSER = ReplyParser(stop=("\nQuestion:", "\n\n"), cue="Answer:")
THOUGHT = "We need a city.\n\nQuestion: is it Milan? The answer is 7."
MARKED = [
    "<think>{}</think>\n\n{}",
    "\n<thinking>{}</thinking>{}",
    "Answer: <think>{}</think> {}",
    "<think></think><think>{}</think>{}",
    "<thought>\n{}\n</thought>\n{}",
    "[THINK]{}[/THINK]{}",
    "<seed:think>{}</seed:think>{}",
    "◁think▷{}◁/think▷{}",
    "<|channel>thought\n{}<channel|>{}",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
    "analysis{}assistantfinal{}",
]


class City(BaseModel):
    name: str


def streamed(parser, chunks):
    """The pieces that come out, which are the same with and without async."""

    def produce(_):
        yield from chunks

    async def aproduce(_):
        for chunk in chunks:
            yield chunk

    async def collect():
        return [piece async for piece in chain.astream("")]

    chain = RunnableGenerator(produce, aproduce) | parser
    pieces = list(chain.stream(""))
    assert asyncio.run(collect()) == pieces
    return pieces


def every_way(parser, output):
    return [
        parser.invoke(output),
        *parser.batch([output]),
        *streamed(parser, [output]),
        asyncio.run(parser.ainvoke(output)),
        *asyncio.run(parser.abatch([output])),
    ]


@pytest.mark.parametrize("kind", [None, "number"])
@pytest.mark.parametrize("output", [City(name="Rome"), {"a": 1}, {}, ["a"], 0, 2.5, False, None])
def test_what_is_not_a_reply_passes_through(output, kind):
    assert [one is output for one in every_way(ReplyParser(kind=kind), output)] == [True] * 5


def test_partial_objects_stream_as_they_come():
    assert streamed(PARSER, [{}, {"name": "Ro"}]) == [{}, {"name": "Ro"}]


@pytest.mark.parametrize("text", ["", "\n", "<think>Look it up.</think>"])
def test_a_message_with_only_tool_calls_gives_them(text):
    calls = [{"name": "find", "args": {"city": "Rome"}, "id": "1", "type": "tool_call"}]
    parts = [{"name": "find", "args": '{"city": ', "id": "1"}, {"args": '"Rome"}'}]
    chunks = [AIMessageChunk("", tool_call_chunks=[{"index": 0, **part}]) for part in parts]

    assert every_way(PARSER, AIMessage(text, tool_calls=calls)) == [calls] * 5
    assert streamed(PARSER, [AIMessageChunk(text), *chunks]) == [calls]
    assert PARSER.invoke(AIMessage("Rome", tool_calls=calls)) == "Rome"


@pytest.mark.parametrize("form", MARKED)
def test_thinking_is_removed_and_no_stop_fires_in_it(form):
    reply = form.format(THOUGHT, "Rome")

    assert every_way(PARSER, reply) == ["Rome"] * 5
    assert "".join(streamed(PARSER, reply)) == extract_answer(reply, "text") == "Rome"
    assert reply[answer_start(reply) :].strip().startswith("Rome")


@pytest.mark.parametrize("form", MARKED)
def test_unfinished_thinking_is_an_error(form):
    reply = form.partition("{}")[0] + THOUGHT

    assert answer_start(reply) is extract_answer(reply, "number") is None
    with pytest.raises(ModelError, match="thinking"):
        PARSER.invoke(reply)
    with pytest.raises(ModelError, match="thinking"):
        streamed(PARSER, reply)


def test_a_closing_mark_alone_ends_thinking():
    assert every_way(PARSER, f"{THOUGHT}</think>Rome") == ["Rome"] * 5
    # A stream cannot know until the mark comes. It then gives the whole answer.
    assert streamed(PARSER, ["Milan is north.", "</th", "ink>", "Rome"]) == [
        "Milan is north.",
        "Rome",
    ]


@pytest.mark.parametrize("reply", ["Models write <think>Hm.</think> first.", "analysis", "[TH"])
def test_text_that_resembles_thinking_stays(reply):
    assert PARSER.invoke(reply) == "".join(streamed(PARSER, reply)) == reply
    assert answer_start(reply) == 0
