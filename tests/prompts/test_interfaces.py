"""Every template behaves alike through every Runnable interface, under load too."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.example_selectors import BaseExampleSelector, LengthBasedExampleSelector
from langchain_core.prompts import ChatPromptTemplate, FewShotPromptTemplate, PromptTemplate

from ensprompt_chains import (
    BM25ExampleSelector,
    ConcatenatedExampleSelector,
    EnsembleChatPromptTemplate,
    EnsemblePromptTemplate,
    ERRExampleSelector,
    ERRPromptTemplate,
    RandomExampleSelector,
)

POOL = [{"q": f"word{i} filler", "a": f"answer{i}"} for i in range(200)]
EXAMPLE = PromptTemplate.from_template("Q: {q}\nA: {a}")
TURNS = ChatPromptTemplate([("human", "{q}"), ("ai", "{a}")])
INPUTS = [{"q": f"word{i}"} for i in range(5)]

SOURCES = {
    "list": lambda: {"examples": POOL[:4]},
    "bm25": lambda: {"example_selector": BM25ExampleSelector.from_examples(POOL)},
    "concatenated": lambda: {
        "example_selector": ConcatenatedExampleSelector(
            [BM25ExampleSelector(POOL, k=2), RandomExampleSelector(POOL, k=2)]
        )
    },
    "stock": lambda: {
        "example_selector": LengthBasedExampleSelector(
            examples=POOL, example_prompt=EXAMPLE, max_length=25
        )
    },
}
TEMPLATES = {
    "ensemble": lambda **source: EnsemblePromptTemplate(
        example_prompt=EXAMPLE, suffix="Q: {q}", **source
    ),
    "err": lambda **source: ERRPromptTemplate(example_prompt=EXAMPLE, suffix="Q: {q}", **source),
    "chat": lambda **source: EnsembleChatPromptTemplate(
        example_prompt=TURNS, suffix="{q}", **source
    ),
    "nested": lambda **source: ChatPromptTemplate(
        [EnsembleChatPromptTemplate(example_prompt=TURNS, **source), ("human", "{q}")]
    ),
}
every_template = pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
every_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


class Log(BaseCallbackHandler):
    def __init__(self):
        self.starts = []

    def on_chain_start(self, serialized, inputs, **details):
        self.starts.append({"serialized": serialized, "inputs": inputs, **details})


@every_template
@every_source
def test_all_interfaces_agree(template, source):
    prompt = template(**source())
    expected = [prompt.invoke(one) for one in INPUTS]

    async def asynchronously():
        assert [await prompt.ainvoke(one) for one in INPUTS] == expected
        assert await prompt.abatch(INPUTS) == expected
        assert [chunk for one in INPUTS async for chunk in prompt.astream(one)] == expected

    assert expected[0].to_string().count("Examples with similar") == 2
    assert prompt.batch(INPUTS) == expected
    assert [chunk for one in INPUTS for chunk in prompt.stream(one)] == expected
    asyncio.run(asynchronously())


@every_template
@every_source
@pytest.mark.parametrize("method", ["invoke", "batch", "ainvoke", "abatch"])
def test_callbacks_see_the_examples_and_nouns_but_not_the_pool(template, source, method):
    prompt, log = template(**source()), Log()
    value = getattr(prompt, method)(
        INPUTS[:1] if "batch" in method else INPUTS[0], {"callbacks": [log]}
    )
    value = asyncio.run(value) if asyncio.iscoroutine(value) else value
    text = (value[0] if "batch" in method else value).to_string()
    outer, used = log.starts

    assert (used["name"], used["parent_run_id"]) == ("few_shot_examples", outer["run_id"])
    assert all(f"similar {noun}:" in text for noun in used["inputs"]["nouns"])
    assert len(used["inputs"]["nouns"]) == 2
    assert len(used["inputs"]["examples"]) == text.count("answer")
    assert "answer" not in str(outer)


def test_batch_selects_once_and_a_bad_input_fails_alone():
    class Counting(BM25ExampleSelector):
        def select_batch(self, inputs):
            sizes.append(len(inputs))
            return super().select_batch(inputs)

    sizes = []
    prompt = TEMPLATES["err"](example_selector=Counting(POOL))
    prompt.batch(INPUTS)
    asyncio.run(prompt.abatch(INPUTS))
    assert prompt.batch(["word0", "word1"]) == prompt.batch(INPUTS[:2])
    assert sizes == [5, 5, 2, 2]

    good, bad = prompt.batch([INPUTS[0], {}], return_exceptions=True)
    assert good == prompt.invoke(INPUTS[0])
    assert isinstance(bad, KeyError)


class ThreadNoting(BM25ExampleSelector):
    def choose(self, requests):
        self.thread = threading.current_thread()
        return super().choose(requests)


@every_template
@pytest.mark.parametrize("method", ["ainvoke", "abatch"])
def test_a_template_selects_off_the_event_loop(template, method):
    selector = ThreadNoting(POOL)
    call = getattr(template(example_selector=selector), method)

    assert "answer0" in str(asyncio.run(call(INPUTS if method == "abatch" else INPUTS[0])))
    assert selector.thread is not threading.current_thread()


def test_a_batch_is_selected_off_the_event_loop():
    selector = ThreadNoting(POOL)
    examples = asyncio.run(selector.aselect_batch(INPUTS))

    assert selector.thread is not threading.current_thread()
    assert examples == selector.select_batch(INPUTS)


def test_an_async_only_selector_works_inside_ours_under_load():
    class AsyncOnly(BaseExampleSelector):
        add_example = select_examples = None

        async def aselect_examples(self, input_variables):
            return await asyncio.to_thread(lambda: POOL[:2])

    headed = PromptTemplate.from_template("{heading}{a}")
    stock = FewShotPromptTemplate(
        example_selector=ERRExampleSelector(AsyncOnly()), example_prompt=headed, suffix="{q}"
    )
    ours = TEMPLATES["err"](example_selector=ConcatenatedExampleSelector([AsyncOnly()]))

    for prompt in (stock, ours):
        values = asyncio.run(asyncio.wait_for(prompt.abatch(INPUTS * 20), 30))
        assert all("answer1" in value.to_string() for value in values)


@pytest.mark.parametrize(
    "wrap", [lambda one: one, ERRExampleSelector, lambda one: ConcatenatedExampleSelector([one])]
)
def test_32_threads_share_a_selector_while_examples_are_added(wrap):
    selector = wrap(BM25ExampleSelector.from_examples(POOL, k=2))
    prompt = TEMPLATES["err"](example_selector=selector)

    def work(thread):
        for turn in range(10):
            new, old = f"new{thread}x{turn}", thread * 6 + turn % 6
            selector.add_example({"q": new, "a": new.upper()})
            firsts = [
                one.examples[0]["a"]
                for one in prompt.render_batch([{"q": new}, {"q": f"word{old}"}])
            ]
            assert firsts == [new.upper(), f"answer{old}"]

    with ThreadPoolExecutor(32) as threads:
        list(threads.map(work, range(32)))
    assert len(selector.sample(1000)) == 200 + 320
