import asyncio
import copy
import pickle
import shutil

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_huggingface import HuggingFacePipeline

from ensprompt_chains import InputError, load_model
from ensprompt_chains.models.huggingface import LocalModel


async def gather(stream):
    return [chunk async for chunk in stream]


CALLS = {
    "invoke": lambda model, text, **kw: model.invoke(text, **kw),
    "ainvoke": lambda model, text, **kw: asyncio.run(model.ainvoke(text, **kw)),
    "batch": lambda model, text, **kw: model.batch([text], **kw)[0],
    "abatch": lambda model, text, **kw: asyncio.run(model.abatch([text], **kw))[0],
    "stream": lambda model, text, **kw: "".join(model.stream(text, **kw)),
    "astream": lambda model, text, **kw: "".join(asyncio.run(gather(model.astream(text, **kw)))),
}


@pytest.mark.parametrize("call", CALLS)
def test_every_way_to_call_obeys_stop_and_max_tokens(saying, call):
    assert CALLS[call](saying(" yes\nQ: more"), "A:", stop=["\nQ:"]) == " yes"
    assert CALLS[call](saying("abcdef"), "A:", max_tokens=3) == "abc"


@pytest.mark.parametrize("call", ["invoke", "stream"])
@pytest.mark.parametrize(
    ("prompt", "said", "stop", "reply"),
    [
        ("A:\n", "\nyes\n\nno", ["\n\n"], "\nyes"),
        ("A:", " \n\nyes\nno", ["\n"], " \n\nyes"),
        ("A: #", "#yes##no", ["##"], "#yes"),
        ("A:", "a\nQuite\nQ", ["\nQ:"], "a\nQuite\nQ"),
        ("A:", "one two", ["two", "e two", ""], "on"),
        ("A:", "###", ["###"], ""),
        ("Перевод: 猫", "猫\nкот 🐈。no", ["。"], "猫\nкот 🐈"),
    ],
)
def test_where_a_reply_ends(saying, call, prompt, said, stop, reply):
    assert CALLS[call](saying(said), prompt, stop=stop) == reply


@pytest.mark.parametrize(
    ("options", "reason", "tokens"),
    [({}, "stop", 7), ({"stop": ["c"]}, "stop", 3), ({"max_tokens": 2}, "length", 2)],
)
def test_finish_reason_and_counts_match_the_work_done(saying, passes, options, reason, tokens):
    model = saying("abcdef")
    fed = passes(model)
    info = model.generate(["four"], **options).generations[0][0].generation_info
    assert info == {"finish_reason": reason, "input_tokens": 5, "output_tokens": tokens}
    assert len(fed) == tokens


def test_a_stream_computes_only_what_is_read(saying, passes):
    model = saying("abcdef")
    fed, stream = passes(model), model.stream("A:")
    assert [next(stream), next(stream)] == ["a", "b"]
    assert len(fed) == 2


def test_stock_spellings_of_the_limit_work(saying):
    limit = {"max_new_tokens": 2}
    assert saying("abcdef").invoke("A:", **limit) == "ab"
    assert saying("abcdef").invoke("A:", pipeline_kwargs=limit) == "ab"
    pipeline = saying("--abcdef").pipeline
    by_hand = LocalModel(pipeline=pipeline, pipeline_kwargs=limit)
    assert isinstance(by_hand, HuggingFacePipeline)
    assert by_hand.generate(["A:"]).generations[0][0].generation_info["output_tokens"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_beams": 2}, "Choose from: max_tokens, temperature, seed"),
        ({"max_tokens": 0}, "max_tokens=0"),
        ({"temperature": -1}, "temperature=-1"),
        ({"max_tokens": 255}, "3 tokens and the reply may take 255, but .* holds 256"),
    ],
)
def test_no_option_is_ignored(tiny, options, message):
    with pytest.raises(InputError, match=message):
        tiny().invoke("A:", **options)


def test_the_longest_prompt_runs_and_one_more_token_is_refused(tiny):
    model = tiny("gpt2")
    assert model.max_prompt_tokens == 1014
    assert model.invoke("a" * 1013)
    with pytest.raises(InputError, match="1,015 tokens"):
        model.invoke("a" * 1014)
    assert tiny("mamba-recurrent").max_prompt_tokens is None


def test_an_empty_prompt_is_refused(smollm):
    with pytest.raises(InputError, match="empty"):
        smollm.invoke("")


def test_the_cache_tells_weights_and_call_options_apart(tiny_folder, tmp_path, passes):
    cache, replies = InMemoryCache(), []
    for seed in (0, 1):
        shutil.copytree(tiny_folder("llama", seed), tmp_path, dirs_exist_ok=True)
        model = load_model(f"huggingface:{tmp_path}", max_tokens=10)
        model.cache = cache
        replies += [model.invoke("A:"), model.invoke("A:", max_tokens=3)]
        replies += [asyncio.run(model.ainvoke("A:", temperature=2))]
    assert len(set(replies)) == 6
    fed = passes(model)
    assert model.invoke("A:", max_tokens=3) == replies[4]
    assert not fed


@pytest.mark.parametrize("call", ["invoke", "abatch", "stream"])
@pytest.mark.parametrize(
    ("chat", "prompt", "expected"),
    [
        (False, "Hi", "<s>Hi"),
        (False, "<s>Hi", "<s>Hi"),
        (True, "Hi", "<s>[user] Hi\n[reply]"),
        (False, [("user", "Hi"), ("ai", "Yes")], "<s>[user] Hi\n[assistant] Yes\n[reply]"),
        (True, ChatPromptTemplate([("user", "Hi")]).invoke({}), "<s>[user] Hi\n[reply]"),
    ],
)
def test_what_the_model_is_fed(tiny, call, chat, prompt, expected):
    model, fed = tiny(chat=chat, max_tokens=1), []
    embedding = model.pipeline.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: fed.extend(inputs[0][0].tolist()))
    CALLS[call](model, prompt)
    assert model.pipeline.tokenizer.decode(fed) == expected
    assert model.count_prompt_tokens(prompt) == len(fed)


def test_a_missing_or_refusing_chat_template_is_explained(tiny):
    model = tiny()
    with pytest.raises(InputError, match="No system role"):
        model.invoke([SystemMessage("Be brief")])
    model.pipeline.tokenizer.chat_template = None
    with pytest.raises(InputError, match="no chat template"):
        model.invoke([HumanMessage("Hi")])


def test_tokens_are_counted_with_the_models_own_tokenizer(tiny):
    model = tiny()
    assert model.get_num_tokens("hello") == 5
    assert model.get_num_tokens_from_messages([HumanMessage("Hi")]) == 18


@pytest.mark.parametrize(
    ("chat", "text", "covered"),
    [(False, " a b", " a b"), (True, " a b\n", "a b"), (True, "e", "e"), (True, "reply", "reply")],
)
def test_offsets_point_into_the_text(tiny, chat, text, covered):
    model = tiny(chat=chat)
    ids, offsets = model.encode_prompt(text)
    assert len(ids) == len(offsets) == model.count_prompt_tokens(text)
    assert "".join(text[start:end] for start, end in offsets) == covered
    first = next(index for index, (start, end) in enumerate(offsets) if start < end)
    assert first == len("_[user] " if chat else "_")


def test_a_used_model_can_be_copied(tiny):
    model = tiny()
    reply = model.invoke("A:")
    assert copy.deepcopy(model).invoke("A:") == reply
    assert pickle.loads(pickle.dumps(model)).invoke("A:") == reply
