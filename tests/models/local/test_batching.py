import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import PromptTemplate

from ensprompt_chains import InputError, ModelError, load_model

EXAMPLES = "Q: sky?\nA: blue\n\nQ: grass?\nA: green\n\nQ: snow?\nA: white\n\nQ: "
THINGS = ["ink", "a ripe lemon", "coal", "the sea on a stormy day", "ink", "milk", "a fox"]
SHARING = [f"{EXAMPLES}{thing}?\nA:" for thing in THINGS]
MIXED = [*SHARING[:3], "x", EXAMPLES, EXAMPLES[:40], "Something else entirely, and quite long."]


@pytest.fixture(scope="module")
def llama(tiny):
    return tiny()


@pytest.fixture(scope="module")
def gpt2():
    return load_model("huggingface:openai-community/gpt2", max_tokens=8, device="cpu")


def tokens_fed(shapes):
    return sum(rows * tokens for rows, tokens in shapes)


def test_every_architecture_matches_plain_greedy(tiny, architecture, plain_greedy):
    model = tiny(architecture)
    expected = {prompt: plain_greedy(model, prompt) for prompt in SHARING + MIXED}
    assert len(set(expected.values())) > 5
    for prompts in (SHARING, MIXED, SHARING[:1]):
        assert model.batch(prompts) == [expected[prompt] for prompt in prompts]
    # Rows now leave the batch at different steps.
    stop = expected[SHARING[1]].strip()[2]
    cut = model.batch(SHARING, stop=[stop])
    assert cut == [expected[prompt].partition(stop)[0] for prompt in SHARING]


@pytest.mark.parametrize("name", ["smollm", "gpt2"])
@pytest.mark.download
def test_real_models_match_plain_greedy(request, name, plain_greedy):
    model = request.getfixturevalue(name).model_copy(update={"max_tokens": 8})
    if model.pipeline.model.dtype != torch.float32:
        pytest.skip("replies are exact in float32 only")
    prompts = [EXAMPLES + prompt for prompt in SHARING[:3]]
    assert model.batch(prompts) == [plain_greedy(model, prompt) for prompt in prompts]


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 20, 45, 60]), st.text("ab ", min_size=1, max_size=50)),
        min_size=1,
        max_size=5,
    )
)
def test_no_mix_of_prompts_or_history_changes_a_reply(llama, plain_greedy, parts):
    prompts = [EXAMPLES[:shared] + own for shared, own in parts]
    assert llama.batch(prompts) == [plain_greedy(llama, prompt) for prompt in prompts]


def test_long_replies_outgrow_their_first_room(tiny, plain_greedy):
    model = tiny(max_tokens=80)
    assert model.batch(SHARING[:3]) == [plain_greedy(model, prompt) for prompt in SHARING[:3]]


@pytest.mark.parametrize("family", ["llama", "xglm", "mistral-short-window"])
def test_a_prefix_is_read_once_within_and_across_calls(tiny, passes, family):
    model, prefix = tiny(family, max_tokens=1), EXAMPLES * 3
    fed = passes(model)
    chain = PromptTemplate.from_template(prefix + "{n}?") | model
    asyncio.run(chain.abatch([{"n": n} for n in range(10, 30)]))
    assert len(prefix) < tokens_fed(fed) < len(prefix) + 20 * 4
    model.invoke("An unrelated prompt in between")
    fed.clear()
    chain.invoke({"n": 77})
    assert fed == [(1, 3)]


def test_finished_rows_leave_the_batch(llama, passes):
    stop = llama.invoke(SHARING[1]).strip()[1]
    fed = passes(llama)
    lengths = [
        reply.generation_info["output_tokens"]
        for (reply,) in llama.generate(SHARING, stop=[stop]).generations
    ]
    assert min(lengths) < max(lengths)
    steps = range(1, max(lengths))
    assert fed[-len(steps) :] == [(sum(length > step for length in lengths), 1) for step in steps]


def test_short_prompts_are_not_padded_to_a_long_one(llama, passes):
    fed = passes(llama)
    llama.batch(["a", "long " * 40, "b"], max_tokens=2)
    assert max(rows for rows, _ in fed) == 2


def failing(model, when, error):
    def check(_, inputs):
        if when(inputs[0]):
            raise error

    model.pipeline.model.get_input_embeddings().register_forward_pre_hook(check)
    return model


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")]
)
@pytest.mark.parametrize("while_decoding", [False, True])
def test_the_batch_halves_when_memory_runs_out(tiny, llama, error, while_decoding):
    model = failing(
        tiny(), lambda ids: len(ids) > 2 and (ids.shape[1] == 1) == while_decoding, error
    )
    assert model.batch(SHARING) == llama.batch(SHARING)


def test_a_prompt_too_large_for_memory_fails_alone(tiny, llama):
    model = failing(tiny(), lambda ids: ids.shape[1] > 100, torch.OutOfMemoryError())
    good, bad = model.batch(["fine", "z" * 150], return_exceptions=True)
    assert good == llama.invoke("fine")
    assert isinstance(bad, ModelError)
    assert "one prompt of 151 tokens" in str(bad)


def test_a_streaming_error_is_raised_and_the_model_lives_on(tiny, llama):
    model = failing(tiny(), lambda ids: ids.shape[1] > 100, RuntimeError("broken"))
    with pytest.raises(RuntimeError, match="broken"):
        list(model.stream("z" * 150))
    assert model.invoke("fine") == llama.invoke("fine")


@pytest.mark.parametrize("is_async", [False, True])
def test_one_bad_prompt_fails_alone_in_a_chain(llama, passes, is_async):
    chain = PromptTemplate.from_template("{text}") | llama.bind(stop=["!"]) | StrOutputParser()
    inputs = [{"text": text} for text in ("one", "x" * 300, "two")]
    fed = passes(llama)
    if is_async:
        first, bad, last = asyncio.run(chain.abatch(inputs, return_exceptions=True))
    else:
        first, bad, last = chain.batch(inputs, return_exceptions=True)
    assert max(rows for rows, _ in fed) == 2
    assert isinstance(bad, InputError)
    assert [first, last] == [chain.invoke(inputs[0]), chain.invoke(inputs[2])]
    with pytest.raises(InputError, match="301 tokens"):
        chain.batch(inputs)


def test_threads_and_an_unread_stream_do_not_disturb_each_other(llama):
    expected = llama.batch(SHARING + MIXED)
    stream = llama.stream(SHARING[0])
    first = next(stream)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(llama.invoke, SHARING + MIXED)) == expected
    assert first + "".join(stream) == expected[0]


def test_calls_that_arrive_together_share_a_batch_and_fail_alone(tiny, passes):
    def hold_and_fail(_, inputs):
        all_sent.wait(0.5)
        all_sent.set()
        if (inputs[0] == bad_token).any():
            raise ValueError("a bad token")

    model, all_sent = tiny(), threading.Event()
    expected, bad_token = model.batch(SHARING), model.get_token_ids("\N{SNOWMAN}")[-1]
    shapes = passes(model)
    model.pipeline.model.get_input_embeddings().register_forward_pre_hook(hold_and_fail)
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(model.invoke, SHARING)) == expected
        assert max(rows for rows, _ in shapes) > 1
        all_sent.clear()
        *good, bad = (pool.submit(model.invoke, one) for one in [*SHARING, "\N{SNOWMAN}"])
    assert [one.result() for one in good] == expected
    assert "a bad token" in str(bad.exception())


def slowed(model):
    embedding = model.pipeline.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda *_: time.sleep(0.01))
    return model


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.002)


async def read_all(stream):
    return [chunk async for chunk in stream]


LONG = [f"{number} " + "long " * 35 for number in range(100)]
ASYNC_CALLS = {
    "ainvoke": lambda model: model.ainvoke("A:"),
    "abatch": lambda model: model.abatch(SHARING, return_exceptions=True),
    "abatch, still reading prompts": lambda model: model.abatch(LONG, max_tokens=9),
    "astream": lambda model: read_all(model.astream("A:")),
}


@pytest.mark.parametrize("call", ASYNC_CALLS)
def test_a_cancelled_call_stops_generating(tiny, llama, passes, call):
    model = slowed(tiny(max_tokens=150))
    fed = passes(model)

    async def cancel():
        task = asyncio.create_task(ASYNC_CALLS[call](model))
        await until(lambda: len(fed) >= 3)
        task.cancel()
        await asyncio.wait([task])
        done = len(fed)
        await asyncio.sleep(0.3)
        return len(fed) - done

    assert asyncio.run(cancel()) <= 2
    assert model.invoke("A:", max_tokens=10) == llama.invoke("A:")


@pytest.mark.parametrize("kept", [1, 2, 3])
def test_cancelling_leaves_the_rest_of_a_shared_batch_alone(tiny, passes, kept):
    expected, model = tiny(max_tokens=40).invoke(SHARING[kept]), slowed(tiny(max_tokens=40))
    fed = passes(model)

    async def cancel_others():
        first = asyncio.create_task(model.ainvoke(SHARING[0]))
        await until(lambda: fed)
        tasks = {n: asyncio.create_task(model.ainvoke(SHARING[n])) for n in (1, 2, 3)}
        await until(lambda: fed[-1] == (3, 1))
        for number in tasks.keys() - {kept}:
            tasks[number].cancel()
        await first
        return await tasks[kept]

    assert asyncio.run(cancel_others()) == expected
    assert fed[fed.index((3, 1)) :][-20:] == [(1, 1)] * 20


def test_more_batches_at_once_than_there_are_threads(llama):
    async def many():
        async with asyncio.timeout(60):
            return await asyncio.gather(*(llama.abatch(["a"], max_tokens=1) for _ in range(50)))

    assert asyncio.run(many()) == [llama.batch(["a"], max_tokens=1)] * 50


def test_sampling_depends_on_seed_and_prompt_alone(llama):
    state = torch.get_rng_state()
    sampled = llama.batch(SHARING, temperature=1)
    assert sampled == [llama.invoke(prompt, temperature=1) for prompt in SHARING]
    assert sampled != llama.batch(SHARING, temperature=1, seed=1)
    assert sampled != llama.batch(SHARING) == llama.batch(SHARING, temperature=1e-6)
    assert torch.equal(state, torch.get_rng_state())
