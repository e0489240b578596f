import asyncio
import itertools
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import PromptTemplate

from ensprompt_chains import InputError, ModelError, load_model
from ensprompt_chains.models.huggingface import kv_cache, network, prefill

EXAMPLES = "Q: sky?\nA: blue\n\nQ: grass?\nA: green\n\nQ: snow?\nA: white\n\nQ: "
THINGS = ["ink", "a ripe lemon", "coal", "the sea on a stormy day", "ink", "milk", "a fox"]
SHARING = [f"{EXAMPLES}{thing}?\nA:" for thing in THINGS]
MIXED = [*SHARING[:3], "x", EXAMPLES, EXAMPLES[:40], "Something else entirely, and quite long."]


@pytest.fixture(scope="module", params=["llama", "llama+hook"])
def either(request, tiny):
    return tiny(request.param)


@pytest.fixture(scope="module")
def llama(tiny):
    """On the masked path, where a pass's shape tells how many rows it has."""
    return tiny("llama+hook")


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
def test_no_mix_of_prompts_or_history_changes_a_reply(either, plain_greedy, parts):
    prompts = [EXAMPLES[:shared] + own for shared, own in parts]
    assert either.batch(prompts) == [plain_greedy(either, prompt) for prompt in prompts]


def test_long_replies_outgrow_their_first_room(either, plain_greedy):
    model = either.model_copy(update={"max_tokens": 80})
    assert model.batch(SHARING[:3]) == [plain_greedy(model, prompt) for prompt in SHARING[:3]]


@pytest.mark.parametrize("family", ["llama-odd", "llama-odd+hook"])
def test_long_prompts_are_read_over_several_passes(tiny, plain_greedy, passes, family):
    model = tiny(family, max_tokens=3)
    prompts = [EXAMPLES * 10 + thing * 40 for thing in THINGS[:2]] + [EXAMPLES * 20]
    fed = passes(model)
    assert model.batch(prompts) == [plain_greedy(model, prompt) for prompt in prompts]
    assert max(rows * tokens for rows, tokens in fed) == 512


def test_a_longer_prompt_is_read_in_shorter_passes(llama, plain_greedy, passes, monkeypatch):
    monkeypatch.setattr(prefill, "MAX_MASK_SIZE", 6000)
    fed, prompt = passes(llama), "Masks grow. " * 16
    assert llama.invoke(prompt) == plain_greedy(llama, prompt)
    assert fed[0] == (1, 6000 // llama.count_prompt_tokens(prompt))


@pytest.mark.parametrize("family", ["llama", "llama+hook", "xglm", "mistral-short-window"])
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
    rows = [rows for rows, _ in fed[-len(steps) :]]
    assert rows == [sum(length > step for length in lengths) for step in steps]


def test_short_prompts_are_not_padded_to_a_long_one(llama, passes):
    fed = passes(llama)
    llama.batch(["a", "long " * 40, "b"], max_tokens=1)
    assert max(rows for rows, _ in fed) == 2
    assert tokens_fed(fed) <= 201 + 2 * 2


@pytest.fixture
def failing(tiny, before_each_pass):
    def load(when, error):
        def check(tokens):
            if when(tokens):
                raise error()

        return before_each_pass(tiny("llama+hook"), check)

    return load


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError, MemoryError, lambda: RuntimeError("MPS: out of memory")]
)
@pytest.mark.parametrize("while_decoding", [False, True])
def test_the_batch_halves_when_memory_runs_out(failing, llama, error, while_decoding):
    def is_too_large(tokens):
        outcomes.append(len(tokens) > 2 and (tokens.shape[1] == 1) == while_decoding)
        return outcomes[-1]

    outcomes = []
    assert failing(is_too_large, error).batch(SHARING) == llama.batch(SHARING)
    assert any(outcomes)


def test_a_failed_batch_is_freed_before_memory_is_measured_again(failing, monkeypatch):
    model = failing(lambda tokens: len(tokens) > 2, torch.OutOfMemoryError)
    caches, alive = weakref.WeakSet(), []
    resize = kv_cache.RowCache.resize
    monkeypatch.setattr(
        kv_cache.RowCache, "resize", lambda cache, *size: caches.add(cache) or resize(cache, *size)
    )
    monkeypatch.setattr(network.Network, "token_budget", lambda _: alive.append(len(caches)) or 999)
    model.batch(SHARING)
    assert len(alive) > 1
    assert not any(alive)


def test_a_prompt_too_large_for_memory_fails_alone(failing, llama):
    model = failing(lambda tokens: tokens.shape[1] > 100, torch.OutOfMemoryError)
    good, bad = model.batch(["fine", "z" * 150], return_exceptions=True)
    assert good == llama.invoke("fine")
    assert isinstance(bad, ModelError)
    assert "one prompt of 151 tokens" in str(bad)


def test_memory_for_a_shared_prefix_but_not_for_what_follows(failing):
    def is_too_large(tokens):
        assert next(attempts) < 20, "It tries for ever."
        return tokens.shape[1] > 100

    attempts = itertools.count()
    with pytest.raises(ModelError, match="Out of memory on one prompt"):
        failing(is_too_large, torch.OutOfMemoryError).batch([EXAMPLES + c * 150 for c in "ab"])


def test_a_streaming_error_is_raised_and_the_model_lives_on(failing, llama):
    model = failing(lambda tokens: tokens.shape[1] > 100, lambda: RuntimeError("broken"))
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


def test_threads_and_an_unread_stream_do_not_disturb_each_other(either):
    expected = either.batch(SHARING + MIXED)
    stream = either.stream(SHARING[0])
    first = next(stream)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(either.invoke, SHARING + MIXED)) == expected
    assert first + "".join(stream) == expected[0]


def test_two_models_on_two_threads(tiny):
    models = [tiny(family, max_tokens=40) for family in ("llama-odd", "qwen3")]
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda model: model.batch(SHARING + MIXED), models))
    assert together == [model.batch(SHARING + MIXED) for model in models]


def test_calls_that_arrive_together_share_a_batch_and_fail_alone(tiny, passes, before_each_pass):
    def hold_and_fail(tokens):
        all_sent.wait(0.5)
        all_sent.set()
        if (tokens == bad_token).any():
            raise ValueError("a bad token")

    model, all_sent = tiny("llama+hook"), threading.Event()
    expected, bad_token = model.batch(SHARING), model.get_token_ids("\N{SNOWMAN}")[-1]
    shapes = passes(model)
    before_each_pass(model, hold_and_fail)
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(model.invoke, SHARING)) == expected
        assert max(rows for rows, _ in shapes) > 1
        all_sent.clear()
        *good, bad = (pool.submit(model.invoke, one) for one in [*SHARING, "\N{SNOWMAN}"])
    assert [one.result() for one in good] == expected
    assert "a bad token" in str(bad.exception())


@pytest.fixture
def slowed(before_each_pass):
    return lambda model: before_each_pass(model, lambda _: time.sleep(0.01))


async def until(condition):
    async with asyncio.timeout(20):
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
def test_a_cancelled_call_stops_generating(tiny, llama, passes, slowed, call):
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
def test_cancelling_leaves_the_rest_of_a_shared_batch_alone(tiny, passes, slowed, kept):
    expected = tiny(max_tokens=60).invoke(SHARING[kept])
    model = slowed(tiny("llama+hook", max_tokens=60))
    fed = passes(model)

    async def cancel_others():
        first = asyncio.create_task(model.ainvoke(SHARING[0]))
        await until(lambda: fed)
        tasks = {n: asyncio.create_task(model.ainvoke(SHARING[n])) for n in (1, 2, 3)}
        await until(lambda: fed[-1][0] == 3)
        for number in tasks.keys() - {kept}:
            tasks[number].cancel()
        await first
        return await tasks[kept]

    assert asyncio.run(cancel_others()) == expected
    rows = [rows for rows, _ in fed]
    assert rows[rows.index(3) :][-15:] == [1] * 15


def test_more_batches_at_once_than_there_are_threads(llama):
    async def many():
        async with asyncio.timeout(60):
            return await asyncio.gather(*(llama.abatch(["a"], max_tokens=1) for _ in range(50)))

    assert asyncio.run(many()) == [llama.batch(["a"], max_tokens=1)] * 50


def test_sampling_depends_on_seed_and_prompt_alone(either):
    state = torch.get_rng_state()
    sampled = either.batch(SHARING, temperature=1)
    assert sampled == [either.invoke(prompt, temperature=1) for prompt in SHARING]
    assert sampled != either.batch(SHARING, temperature=1, seed=1)
    assert sampled != either.batch(SHARING) == either.batch(SHARING, temperature=1e-6)
    assert torch.equal(state, torch.get_rng_state())
