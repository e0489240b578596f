import asyncio
import copy
import pickle
import shutil

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.load import dumps, loads
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_huggingface import HuggingFacePipeline

from ensprompt_chains import InputError, few_shot_chain, load_model
from ensprompt_chains.answers.finish_reasons import CutOffText
from ensprompt_chains.errors import CutOffError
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


HARMONY = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"]
THINKERS = {
    "tags": ("<think>Hm.\nQ: Milan?\nNo.</think>\n\nRome", []),
    "special tags": ("[THINK]Hm.\nQ: Milan?[/THINK]Rome", ["[THINK]", "[/THINK]"]),
    "gemma": ("<|channel>thought\nQ: Milan?<channel|>Rome", ["<|channel>", "<channel|>"]),
    "gpt-oss": (
        "<|channel|>analysis<|message|>Hm.\nQ: Milan?<|end|>"
        "<|start|>assistant<|channel|>final<|message|>\nRome",
        HARMONY,
    ),
}
OPENS_THINKING = (
    "{{ messages[0].content }}[reply]<think>\n"
    "{% if enable_thinking is false %}\n</think>\n{% endif %}{{ suffix }}"
)


@pytest.mark.parametrize("call", ["invoke", "stream"])
@pytest.mark.parametrize("family", THINKERS)
def test_thinking_keeps_its_marks_and_no_stop_fires_in_it(saying, family, call):
    said, special = THINKERS[family]
    stop = ["\nQ:", "\n"]
    assert CALLS[call](saying(said + "\nQ: more", special), "A:", stop=stop) == said
    prompt = PromptTemplate.from_template("{q}\nA:")
    chain = few_shot_chain(prompt, saying(said + "\nQ: more", special), stop=stop)
    assert CALLS[call](chain, {"q": "Italy?"}) == "Rome"


@pytest.mark.parametrize("call", ["invoke", "stream"])
def test_thinking_that_the_template_opened(saying, call):
    def ask(**options):
        model = saying("Milan?\nNo.</think>Rome\nmore", chat=True, **options)
        model.pipeline.tokenizer.chat_template = OPENS_THINKING
        chain = few_shot_chain(PromptTemplate.from_template("{q}"), model, stop=["\nNo", "\nmore"])
        return CALLS[call](chain, {"q": "Italy?"})

    assert ask() == "Rome"
    assert ask(enable_thinking=False) == "Milan?"
    with pytest.raises(CutOffError):
        ask(max_tokens=5)


@pytest.mark.parametrize("prompt", ["What is <think>?", "<think>a</think>\n", 'an analysis"'])
def test_a_mention_of_thinking_opens_none(saying, prompt):
    assert saying("yes\nno").invoke(prompt, stop=["\n"]) == "yes"


def test_a_stop_may_be_the_end_of_thinking(saying):
    assert saying("<think>Hm</think>Rome").invoke("A:", stop=["</think>"]) == "<think>Hm"


@pytest.mark.parametrize("call", ["invoke", "stream"])
def test_other_special_tokens_are_dropped(saying, call):
    assert CALLS[call](saying("a<s>b<|x|>c", ["<|x|>"]), "A:") == "abc"


@pytest.mark.parametrize("prompt", ["Hi", [("user", "Hi")]])
@pytest.mark.parametrize("call", ["invoke", "abatch", "stream"])
def test_template_options_can_be_given_in_a_call(tiny, before_each_pass, call, prompt):
    model, fed = tiny(chat=True, max_tokens=1, chat_template_kwargs={"suffix": "!"}), []
    model.pipeline.tokenizer.chat_template = OPENS_THINKING
    before_each_pass(model, lambda tokens: fed.extend(tokens[0].tolist()))
    CALLS[call](model.bind(enable_thinking=False), prompt)
    assert model.pipeline.tokenizer.decode(fed) == "Hi[reply]<think>\n</think>\n!"


@pytest.mark.parametrize("call", ["invoke", "ainvoke", "batch", "abatch"])
def test_a_cut_off_reply_says_so(saying, call):
    assert type(CALLS[call](saying("abcdef"), "A:", max_tokens=3)) is CutOffText
    assert type(CALLS[call](saying("abcdef"), "A:", max_tokens=3, stop=["c"])) is str


@pytest.mark.parametrize("said", ["abcdef", "ab\N{SNOWMAN}"])
def test_the_last_chunk_of_a_cut_off_stream_says_so(saying, said):
    chunks = list(saying(said).stream("A:", max_tokens=3))
    async_chunks = asyncio.run(gather(saying(said).astream("A:", max_tokens=3)))
    assert [*map(type, chunks)] == [*map(type, async_chunks)] == [str, str, CutOffText]


@pytest.mark.filterwarnings("ignore:The function `loads`")
def test_a_cut_off_reply_from_a_cache_on_disk_says_so(saying, passes):
    class AsJson(InMemoryCache):
        def update(self, prompt, llm_string, generations):
            stored = loads(dumps(generations), allowed_objects="core")
            super().update(prompt, llm_string, stored)

    model = saying("abcdef", max_tokens=3)
    model.cache = AsJson()
    model.invoke("A:")
    fed = passes(model)
    assert (type(model.invoke("A:")), fed) == (CutOffText, [])


@pytest.mark.parametrize("chat", [False, True])
def test_half_an_emoji_is_read_as_a_replacement_character(tiny, chat):
    model, cut, replaced = tiny(chat=chat), "Hi \ud83d!", "Hi \ufffd!"
    assert model.batch([cut, [("user", cut)]]) == model.batch([replaced, [("user", replaced)]])
    assert model.get_num_tokens(cut) == model.get_num_tokens(replaced)
    assert model.encode_prompt(cut) == model.encode_prompt(replaced)


def test_the_cache_misses_after_training(tiny):
    model = tiny()
    model.cache = InMemoryCache()
    before = model.invoke("A:")
    model.pipeline.model.lm_head.weight.data.neg_()
    assert model.invoke("A:") != before


def test_a_stream_computes_only_what_is_read(saying, passes):
    model = saying("abcdef")
    fed, stream = passes(model), model.stream("A:")
    assert [next(stream), next(stream)] == ["a", "b"]
    assert len(fed) == 2


def test_stock_spellings_of_the_limit_work(saying, tiny):
    limit = {"max_new_tokens": 2}
    assert saying("abcdef").invoke("A:", **limit) == "ab"
    assert saying("abcdef").invoke("A:", pipeline_kwargs=limit) == "ab"
    by_hand = LocalModel(pipeline=tiny().pipeline, pipeline_kwargs=limit)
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


def test_one_token_is_singular(tiny):
    with pytest.raises(InputError, match="has 1 token and the reply may take 1,000"):
        tiny().invoke("", max_tokens=1000)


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
def test_what_the_model_is_fed(tiny, before_each_pass, call, chat, prompt, expected):
    model, fed = tiny(chat=chat, max_tokens=1), []
    before_each_pass(model, lambda tokens: fed.extend(tokens[0].tolist()))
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


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_chain_gets_an_answer_from_a_model_that_would_end_its_turn_at_once(tiny, temperature):
    def eager_to_end(_, inputs, logits):
        logits[..., model.pipeline.tokenizer.eos_token_id] = 1e4

    model = tiny(temperature=temperature)
    model.pipeline.model.get_output_embeddings().register_forward_hook(eager_to_end)
    first_word = tiny(temperature=temperature, max_tokens=1).invoke("Q: sky?\nA:")
    raw = few_shot_chain(PromptTemplate.from_template("Q: {q}\nA:"), model)
    chat = few_shot_chain(ChatPromptTemplate.from_template("Q: {q}"), model)

    assert model.invoke("Q: sky?\nA:") == chat.invoke({"q": "sky?"}) == ""
    assert len(answer := raw.invoke({"q": "sky?"})) == 1
    assert temperature or answer == first_word
