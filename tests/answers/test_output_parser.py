"""Every way of calling the parser gives the same answer."""

import asyncio

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import Generation
from langchain_core.runnables import RunnableGenerator
from pydantic import BaseModel

from ensprompt_chains import ModelError, extract_answer
from ensprompt_chains.answers.cleaning import answer_start
from ensprompt_chains.answers.finish_reasons import CutOffText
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
    "<|start|>assistant<|channel|>analysis<|message|>{}<|channel|>final<|message|>{}<|return|>",
    "analysis{}assistantfinal{}",
    "<unused94>thought\n{}<unused95>{}",
    "<reasoning>{}</reasoning>{}",
    "<think>{}</think><response>{}</response>",
    "<think>\n{}\n</think>\n<answer>\n{}\n</answer>",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|begin_of_thought|>{}<|end_of_thought|>\n<|begin_of_solution|>\n\n{}<|end_of_solution|>",
]
WORDED = [
    "Here is my thought process:\n{}\nHere is my response:\n{}",
    "Here's my thought process: {} Here's my response: {}",
    "Here are my reasoning steps:\n{}\n[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]<|end|>",
    "analysisHmm. {}assistantfinal{}",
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


@pytest.mark.parametrize("form", MARKED + WORDED)
def test_thinking_is_removed_and_no_stop_fires_in_it(form):
    reply = form.format(THOUGHT, "Rome")

    assert every_way(PARSER, reply) == ["Rome"] * 5
    assert "".join(streamed(PARSER, reply)) == extract_answer(reply, "text") == "Rome"
    assert reply.index(THOUGHT) + len(THOUGHT) < answer_start(reply) <= reply.index("Rome")


@pytest.mark.parametrize("form", MARKED)
def test_unfinished_thinking_is_an_error(form):
    reply = form.partition("{}")[0] + THOUGHT

    assert answer_start(reply) is extract_answer(reply, "number") is None
    with pytest.raises(ModelError, match="thinking"):
        PARSER.invoke(reply)
    with pytest.raises(ModelError, match="thinking"):
        streamed(PARSER, reply)


@pytest.mark.parametrize("form", WORDED)
def test_words_that_open_thinking_are_text_in_a_finished_reply(form):
    reply = form.partition("{}")[0] + "It is Rome."

    assert PARSER.invoke(reply) == "".join(streamed(PARSER, reply)) == reply
    assert PARSER.read(reply, cut_off=True) == (None, True)


@pytest.mark.parametrize("lead", ["Sure! ", "I will check.\n"])
def test_thinking_after_other_text_is_removed(lead):
    reply = f"{lead}<thinking>{THOUGHT}</thinking>Rome"

    assert PARSER.invoke(reply) == "".join(streamed(PARSER, reply)) == lead + "Rome"


def test_thinking_in_a_made_up_example_is_not_the_replys():
    assert PARSER.invoke("Rome\nQuestion: Peru?\n<think>Hm.</think>Lima") == "Rome"


@pytest.mark.parametrize("tag", ["</think>", "[/THINK]", "</seed:think>", "assistantfinal"])
def test_a_closing_mark_alone_ends_thinking(tag):
    assert every_way(PARSER, f"{THOUGHT}{tag}Rome") == ["Rome"] * 5
    # A stream cannot know until the mark comes. It then gives the whole answer.
    assert streamed(PARSER, ["Milan is north.", tag[:4], tag[4:], "Rome"]) == [
        "Milan is north.",
        "Rome",
    ]


@pytest.mark.parametrize(
    "reply",
    [
        "Models write <think>Hm.</think> first.",
        'text.split("</think>")[1]',
        "End it with `</think>`.",
        "analysis of costs",
        "[TH",
        "<answer>Rome</answer>",
    ],
)
def test_text_that_resembles_thinking_stays(reply):
    assert PARSER.invoke(reply) == "".join(streamed(PARSER, reply)) == reply
    assert answer_start(reply) == 0


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("```sql\nSELECT 1;\n```", "SELECT 1;"),
        ("Answer: ```\r\nSELECT 1;\r\n```\n\nQuestion: More?", "SELECT 1;"),
        ("<think>Hm.</think>\n```py\nif a:\n\n    b()\n```\n", "if a:\n\n    b()"),
        ("~~~bash\nls\n~~~", "ls"),
        ("```ls -l```", "ls -l"),
        ("```sql\nSELECT 1", "SELECT 1"),
        ("````md\n```\na\n```\n````", "```\na\n```"),
        ("```\nls\n```\nIt lists files.", None),
        ("Run this:\n```\nls\n```", None),
    ],
)
def test_a_reply_that_is_one_code_block_loses_its_fence(reply, answer):
    assert PARSER.invoke(reply) == "".join(streamed(PARSER, reply)) == (answer or reply)


@pytest.mark.parametrize(
    ("kind", "reply", "answer", "cut_off"),
    [
        ("number", "She has 16 eggs. She eats 3, so she has", None, True),
        ("number", "16 - 3 = 13. Therefore she has 13 left.\nEach sells for", None, True),
        ("number", "16 eggs. She eats", None, True),
        ("number", "1. Count the eggs", None, True),
        ("number", "Answer: 16 eggs are laid each day, and she", None, True),
        ("number", "The answer is 1", None, True),
        ("number", "The answer is 18.", None, True),  # It may have been 18.5.
        ("number", "The answer is 1,2", None, True),
        ("number", "The answer is 1.2 mil", None, True),
        ("number", "The answer is 9 +", None, True),
        ("number", "The answer is 18 or", None, True),
        ("number", r"\boxed{18", None, True),
        ("number", "The answer is 5. Wait, no. The answer is 6", None, True),
        ("number", "If she eats none, the answer is 16. But she", None, True),
        ("number", "I rate it 7 out of 1", None, True),
        ("number", "42", None, True),
        ("number", "42\n", "42", False),
        ("number", "42\nThis is because 6 * 7", "42", False),
        ("number", "The answer is 18. To check, 9 * 2 is 1", "18", False),
        ("number", "The answer is 18. ", "18", False),
        ("number", "The answer is 18 dollars, as 9 eggs sell for 2", "18", False),
        ("number", "The answer is 18 because 9", "18", False),
        ("number", "The answer is 18. The answer is 18. The answer is 1", "18", False),
        ("number", "The answer is **18**", "18", False),
        ("number", r"So \boxed{18}", "18", False),
        ("number", '{"answer": 18, "why": "9 eggs', "18", False),
        ("number", "She makes 18.\nQuestion: Bob has 5", "18", False),
        ("number", "She makes 18.\nQ: Bob has 5", "18", False),
        ("number", "<think>The answer is 18. Or", None, True),
        ("date", "Today is 03/11/2001, so tomorrow", None, True),
        ("date", "So the answer is 03/12/2001", "03/12/2001", False),
        ("label", "The ticket mentions billing. However, the", None, True),
        ("label", "Answer: billing, ref", None, True),
        ("label", "card", None, True),  # It may have been card_arrival.
        ("label", "card.", "card", False),
        ("label", "billing", "billing", False),
        ("label", "billing\nThe customer mentions shipping", "billing", False),
        ("label", "The answer is billing. No, it is not billing. It", None, True),
        ("yes_no", "Yes, a frog could, since it", "yes", False),
        ("yes_no", "It is true that frogs swim, but", None, True),
        ("choice", "Option (a) is tempting. Next", None, True),
        ("choice", "The answer is a", None, True),
        ("choice", "(a) is tempting, but the", None, True),
        ("choice", "A", "A", False),
        ("choice", "The answer is (b). Option (a) fa", "B", False),
        ("text", "It lies on the ", "It lies on the", True),
        ("text", "Rome\nQuestion: And", "Rome", False),
        ("code", "```sql\nSELECT name FR", "SELECT name FR", True),
        ("code", "```sql\nSELECT 1\n```\nThis query", "SELECT 1", False),
        (None, "It lies on the ", "It lies on the", True),
        (None, "Rome\n\nIt lies", "Rome", False),
    ],
)
def test_a_cut_off_reply_counts_only_if_it_gave_its_answer(kind, reply, answer, cut_off):
    labels = ("billing", "refund", "shipping", "card", "card_arrival") if kind == "label" else None
    parser = ReplyParser(stop=PARSER.stop, kind=kind, choices=labels)
    length = {"finish_reason": "length"}
    chunks = [*map(AIMessageChunk, reply), *[AIMessageChunk("", response_metadata=length)] * 2]

    assert parser.read(reply, cut_off=True) == (answer, cut_off)
    if answer_start(reply) is not None:
        assert every_way(parser, CutOffText(reply)) == [answer] * 5
        assert every_way(parser, AIMessage(reply, response_metadata=length)) == [answer] * 5
        assert parser.parse_result([Generation(text=reply, generation_info=length)]) == answer
        for stream in (chunks, [*reply, CutOffText("")]):
            pieces = streamed(parser, stream)
            assert pieces == [answer] or "".join(pieces) == answer


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (
            "number",
            "He has 12 bags of 100.\n12 * 100 = 1,200. The answer is 1,200.50 euros. Check: 3",
        ),
        ("number", "Half of 5 is 2.5, so the answer is 2 1/2 hours. That is 150 minutes"),
        ("date", "Today is 03/11/2001. So the answer is March 12, 2001. Not 03/13/2001"),
        ("choice", "Well, (a) is tempting, but the answer is (c), since (b) fails"),
    ],
)
def test_no_place_to_cut_gives_a_wrong_answer(kind, reply):
    parser = ReplyParser(kind=kind, choices=tuple("ABCD"))
    answers = {parser.read(reply[:n], cut_off=True).answer for n in range(len(reply) + 1)}

    assert answers == {None, parser.parse(reply)}
