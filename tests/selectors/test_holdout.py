"""Holding items out across threads, and in nested and concurrent blocks."""

import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensprompt_chains import BM25ExampleSelector, RandomExampleSelector, hold_out

POOL = [{"question": f"word{i}", "language": "en", "answer": f"answer{i}"} for i in range(8)]
ALL = BM25ExampleSelector(POOL, k=len(POOL))


def items(*numbers):
    return [{"question": f"word{n}", "language": "en"} for n in numbers]


def kept_out(inputs, selector=ALL):
    shown = selector.select_examples(inputs)
    return {n for n, example in enumerate(POOL) if example not in shown}


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


@pytest.mark.parametrize("selector", [ALL, RandomExampleSelector(POOL, k=len(POOL))])
@pytest.mark.parametrize("keys", ["question", ["question"], ["question", "language"]])
@pytest.mark.parametrize(
    "inputs",
    [
        {"question": "word1", "language": "en"},
        {"question": " WORD1", "user": 7},
        {"input": "word1"},
        {"input": "word1", "tongue": "en", "user": 7},
    ],
)
def test_a_plain_thread_keeps_the_item_out_while_the_block_is_open(selector, keys, inputs):
    with hold_out(keys, items(1, 2)):
        assert in_a_thread(kept_out, inputs, selector) == {1}
    assert in_a_thread(kept_out, inputs, selector) == set()


@given(st.sets(st.integers(0, 7)), st.sets(st.integers(0, 7)), st.integers(0, 7))
def test_a_thread_loses_its_own_row_only_if_an_open_block_has_it(outer, inner, asked):
    [inputs] = items(asked)
    with hold_out(["question", "language"], items(*outer)):
        with hold_out(["question"], items(*inner)):
            assert in_a_thread(kept_out, inputs) == {asked} & (outer | inner)
        assert in_a_thread(kept_out, inputs) == {asked} & outer


def test_nested_blocks_all_apply():
    with hold_out(["question"], items(1, 2)):
        with hold_out(["question"], items(3)):
            assert [kept_out(one) for one in items(1, 3)] == [{1}, {3}]
            assert kept_out({"question": "Edited: word1"}) == {1, 2, 3}
        with hold_out(["question"]):
            assert kept_out({"question": "Edited: word1"}) == {1, 2}


def test_concurrent_blocks_are_independent_and_may_end_in_any_order():
    opened, done = threading.Event(), threading.Event()

    def other():
        with hold_out(["question"], items(1, 5)):
            opened.set()
            done.wait(10)

    with ThreadPoolExecutor(1) as thread:
        with hold_out(["question"], items(1, 2)):
            thread.submit(other)
            opened.wait(10)
            assert kept_out({"question": "edited"}) == {1, 2}
            assert [in_a_thread(kept_out, one) for one in items(2, 5)] == [{2}, {5}]
        assert [kept_out(one) for one in items(1, 2)] == [{1}, set()]
        done.set()


def test_a_worker_with_the_context_of_an_earlier_block_obeys_the_open_one():
    with hold_out(["question"], items(1)):
        earlier = contextvars.copy_context()
    with hold_out(["question"], items(2)):
        assert 2 in earlier.run(kept_out, *items(2))


def test_a_block_that_fails_holds_nothing_out_afterwards():
    with pytest.raises(KeyError), hold_out(["question"], items(1)):
        raise KeyError
    assert in_a_thread(kept_out, *items(1)) == set()
