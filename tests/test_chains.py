import asyncio

import pytest
from fake_models import ScriptedChat, ScriptedLLM
from hypothesis import example, given
from hypothesis import strategies as st
from langchain_core.language_models import FakeListChatModel, FakeListLLM, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from langchain_core.runnables import RunnableGenerator
from scripted_server import completion

from ensprompt_chains import (
    CutOffText,
    EnsembleChatPromptTemplate,
    ERRPromptTemplate,
    InputError,
    ModelError,
    few_shot_chain,
    load_model,
)

PAIRS = [("France", "Paris"), ("Spain", "Madrid"), ("Japan", "Tokyo"), ("Egypt", "Cairo")]
STOCK = FewShotPromptTemplate(
    examples=[{"country": country, "capital": capital} for country, capital in PAIRS],
    example_prompt=PromptTemplate.from_template("Country: {country}\nCapital: {capital}"),
    suffix="Country: {country}\nCapital:",
)
PROMPT = ERRPromptTemplate.from_prompt(STOCK)


@pytest.mark.parametrize("model", [FakeListLLM, FakeListChatModel])
@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (" Rome\n\nCountry: Peru\nCapital: Lima", "Rome"),
        ("Rome\nExamples with similar ladder:\nCountry: Peru", "Rome"),
        ("Rome\nConsider the following input.", "Rome"),
        ("\n\nRome\n", "Rome"),
        ("Capital: Rome", "Rome"),
        ("**Capital:** Rome", "Rome"),
        ("Country: Italy\nCapital: Rome", "Rome"),
        ("<think>\nCountry: Italy\n\nHm.</think>\nRome", "Rome"),
        ("Rome\nExamples: the Forum", "Rome\nExamples: the Forum"),
        ("\n\nCountry: Peru\nCapital: Lima", ""),
        ("Rome,\non the Tiber", "Rome,\non the Tiber"),
    ],
)
def test_any_model_gives_a_clean_answer(model, reply, answer):
    assert few_shot_chain(PROMPT, model(responses=[reply])).invoke({"country": "Italy"}) == answer


def test_paragraphs_are_kept_where_a_chat_model_or_the_examples_have_them():
    reply = ["Rome\n\nIt lies on the Tiber."]
    long = PROMPT.replace(examples=[{"country": "France", "capital": "Paris\n\nOn the Seine."}])

    assert few_shot_chain(PROMPT, FakeListChatModel(responses=reply)).invoke("Italy") == reply[0]
    assert few_shot_chain(long, FakeListLLM(responses=reply)).invoke("Italy") == reply[0]
    assert few_shot_chain(PROMPT, FakeListLLM(responses=reply)).invoke("Italy") == "Rome"


def test_a_wrapped_model_or_a_chat_template_changes_nothing():
    model = FakeListLLM(responses=["Capital: Rome\n\nAnd now a ramble"])
    chat = EnsembleChatPromptTemplate.from_prompt(STOCK)

    assert (
        few_shot_chain(PROMPT, model.with_retry().with_fallbacks([model])).invoke("Italy") == "Rome"
    )
    assert (
        few_shot_chain(chat, FakeListChatModel(responses=["Capital: Rome\nCountry: Peru"])).invoke(
            "Italy"
        )
        == "Rome"
    )


def test_an_examples_first_word_does_not_end_a_line_of_the_answer():
    prompt = PROMPT.replace(
        example_prompt=PromptTemplate.from_template("The {country} is {capital}")
    )
    model = FakeListChatModel(responses=["Hm.\nThe answer is Rome.\n\nThe Peru is Lima"])

    assert few_shot_chain(prompt, model).invoke("Italy") == "Hm.\nThe answer is Rome."


def test_examples_that_open_with_the_input_end_at_their_separator():
    example = PromptTemplate.from_template("{country} -> {capital}")
    prompt = PROMPT.replace(example_prompt=example, suffix="{country} ->", example_separator="\n")

    assert (
        few_shot_chain(prompt, FakeListLLM(responses=[" Rome\nPeru -> Lima"])).invoke("Italy")
        == "Rome"
    )


pieces = st.sampled_from(
    ["Rome", " ", "\n", "Country:", "\nCou", "Capital:", "Cap", "**", "<thi", "##", "`", "```"]
)


@given(
    st.sampled_from(["", "<think>Hm.\n\nCountry: Peru###</think>", "\n[THINK]Hm.[/THINK]"]),
    st.lists(pieces, min_size=1, max_size=8).map("".join),
    st.sampled_from([None, ["\n\n", "###"], ["\n"]]),
)
@example("", "####", ["###"])
def test_a_stream_adds_up_to_the_answer(thinking, reply, stop):
    chain = few_shot_chain(PROMPT, FakeListChatModel(responses=[thinking + reply]), stop=stop)

    assert "".join(chain.stream("Italy")) == chain.invoke("Italy")


def test_an_answer_streams_in_pieces_sync_and_async():
    chain = few_shot_chain(PROMPT, FakeListChatModel(responses=["Rome\nCountry: Peru"]))

    async def collect():
        return [piece async for piece in chain.astream("Italy")]

    assert list(chain.stream("Italy")) == asyncio.run(collect()) == list("Rome")


def test_kind_extracts_the_answer_and_is_checked_at_once():
    model = ScriptedLLM(respond=lambda prompt: " It is $1,250.00.\n\nCountry: 7")

    assert few_shot_chain(PROMPT, model, kind="number").batch(["a", "b"]) == ["1250", "1250"]
    with pytest.raises(InputError, match="label"):
        few_shot_chain(PROMPT, model, kind="label")


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (AIMessage("", additional_kwargs={"refusal": "No."}), "refused: No."),
        (AIMessage("", response_metadata={"finish_reason": "length"}), "Raise max_tokens"),
    ],
)
def test_an_empty_reply_with_a_cause_is_an_error(message, cause):
    with pytest.raises(ModelError, match=cause):
        few_shot_chain(PROMPT, GenericFakeChatModel(messages=iter([message]))).invoke("Italy")


@pytest.mark.parametrize("kind", [None, "text"])
@pytest.mark.parametrize(
    ("reply", "reason", "answer"),
    [
        ("It is Ro", "length", CutOffText("It is Ro")),
        ("Rome\nCountry: Pe", "length", "Rome"),
        ("Rome\nCapital: Milan\nCapital: Tu", "length", "Rome"),
        ("Rome", "stop", "Rome"),
    ],
)
def test_an_answer_that_was_cut_off_says_so(server, kind, reply, reason, answer):
    server.respond = lambda prompt: completion(reply, reason)
    chain = few_shot_chain(PROMPT, load_model("openai:m", base_url=server.url), kind=kind)

    found = chain.invoke("Italy")

    assert (found, type(found)) == (answer, type(answer))


def test_a_streams_last_piece_tells_of_the_cut():
    model = RunnableGenerator(lambda _: (yield from ["It is ", "Ro", CutOffText("")]))

    *pieces, last = few_shot_chain(PROMPT, model).stream("Italy")

    assert "".join([*pieces, last]) == "It is Ro"
    assert ({*map(type, pieces)}, type(last)) == ({str}, CutOffText)


def test_a_reply_in_content_blocks_is_read():
    blocks = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Rome"}]

    assert (
        few_shot_chain(PROMPT, GenericFakeChatModel(messages=iter([AIMessage(blocks)]))).invoke(
            "Italy"
        )
        == "Rome"
    )


def test_a_stock_prompt_is_sent_unchanged():
    model = ScriptedChat()
    few_shot_chain(STOCK, model).invoke("Italy")

    assert model.seen[0][0].content == STOCK.format(country="Italy")


class TestLocalModel:
    def test_it_answers_alike_through_every_interface(self, smollm):
        chain = few_shot_chain(PROMPT, smollm)

        assert chain.batch(["Italy", "Germany"]) == ["Rome", "Berlin"]
        assert asyncio.run(chain.ainvoke("Italy")) == "".join(chain.stream("Italy")) == "Rome"

    def test_the_stock_pipeline_loses_its_echo(self, smollm):
        from langchain_huggingface import HuggingFacePipeline

        stock = HuggingFacePipeline(pipeline=smollm.pipeline)
        model = stock.bind(pipeline_kwargs={"max_new_tokens": 8, "do_sample": False})

        assert few_shot_chain(PROMPT, model).invoke("Italy") == "Rome"

    def test_the_stock_pipeline_does_not_end_before_it_begins(self, smollm):
        from langchain_huggingface import HuggingFacePipeline

        stock = HuggingFacePipeline(pipeline=smollm.pipeline)
        model = stock.bind(pipeline_kwargs={"max_new_tokens": 6, "do_sample": False})
        prompt, text = PromptTemplate.from_template("{text}"), "Write a poem about cats."

        assert model.invoke(text) == text
        assert few_shot_chain(prompt, model).invoke(text)

    def test_examples_are_dropped_to_fit_and_the_question_never_is(self, smollm):
        context = smollm.max_prompt_tokens + smollm.max_tokens
        chain = few_shot_chain(PROMPT, smollm.bind(max_tokens=context - 50))

        assert 0 < chain.first.render({"country": "Italy"}).dropped < 4
        fits, too_long = chain.batch(["Italy", "Italy " * 60], return_exceptions=True)
        assert fits == "Rome"
        assert "Without any example" in str(too_long)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("gpt-4o", {}, "needs a provider"),
        ("nowhere:model", {}, "Cannot load 'nowhere:model'"),
        ("huggingface:any", {"base_url": "http://127.0.0.1:1"}, "use 'openai:any'"),
    ],
)
def test_a_bad_model_name_is_explained(spec, options, message):
    with pytest.raises((InputError, ModelError), match=message):
        load_model(spec, **options)
