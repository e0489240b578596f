"""The compiled path against exhaustive scoring, which the selector's tests hold to bm25s."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ensprompt_chains import BM25ExampleSelector

pytest.importorskip("numba")
pytestmark = pytest.mark.slow  # The first search compiles.


def as_if_large():
    return patch("ensprompt_chains.retrieval.bm25.accelerated._MIN_ROWS", 1)


def zipf_texts(draw, count, words, longest):
    lengths = draw.integers(0, longest + 1, count)
    tokens = iter((words ** draw.random(lengths.sum())).astype(int).tolist())
    return [" ".join([f"w{next(tokens)}" for _ in range(length)]) for length in lengths]


def selector_over(texts, k=4):
    return BM25ExampleSelector([{"q": text, "id": n} for n, text in enumerate(texts)], k=k)


def assert_exact(selector, query):
    expected = np.argsort(-selector.scores({"q": query}), kind="stable")[: selector.k]
    assert [row["id"] for row in selector.select_examples({"q": query})] == expected.tolist()


@settings(max_examples=120)
@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([1, 7, 300, 2500, 8192, 8193, 17_000]),
    words=st.sampled_from([2, 6, 100, 5000]),
    longest=st.sampled_from([1, 4, 25]),
    copies=st.sampled_from([1, 3]),
    added_length=st.sampled_from([0, 3, 400]),
    k=st.sampled_from([1, 4, 100, 3000]),
)
def test_fast_search_equals_exhaustive_scoring(seed, rows, words, longest, copies, added_length, k):
    draw = np.random.default_rng(seed)
    texts = (zipf_texts(draw, -(-rows // copies), words, longest) * copies)[:rows]
    queries = ["", "unseen", texts[0], *zipf_texts(draw, 5, words, 30)]
    queries += [*zipf_texts(draw, 1, words, 20_000), "w1 " * 3000 + "w2 w50"]
    with as_if_large():
        selector = selector_over(texts, k)
        for query in queries:
            assert_exact(selector, query)
        # These move the mean length, up or down, from the one that the index was built at.
        for text in zipf_texts(draw, min(rows, 300), words, added_length):
            selector.add_example({"q": text, "id": len(selector.pool)})
        for query in queries:
            assert_exact(selector, query)


def test_very_long_and_repetitive_rows():
    every_word = " ".join(f"w{n}" for n in range(30_000))
    texts = ["a " * 70_000, "a b", every_word, "b " * 300 + "a", every_word + " a", "w7"]
    with as_if_large():
        selector = selector_over(texts, k=2)
        for query in ("a", "a b", "w7", every_word):
            assert_exact(selector, query)


@given(
    st.lists(
        st.text("aAä\u0308ßİ東京ー1 ,\n\0\u00a0\u00ad\ud800", max_size=12) | st.text(), min_size=1
    )
)
def test_compiled_and_plain_builds_give_the_same_scores(texts):
    plain = BM25ExampleSelector([{"q": text} for text in texts])
    with as_if_large():
        compiled = selector_over(texts)
    for text in texts:
        assert plain.scores({"q": text}).tolist() == compiled.scores({"q": text}).tolist()


def test_a_build_that_outgrows_its_table_of_chunks():
    texts = [f"w{n} w{n // 2} common" for n in range(9000)]
    plain = BM25ExampleSelector([{"q": text} for text in texts])
    with (
        as_if_large(),
        patch("ensprompt_chains.retrieval.bm25.accelerated.vocabulary._MIN_SLOTS", 2),
    ):
        compiled = selector_over(
            [*texts[:4000], *(text + " " * n for n, text in enumerate(texts[4000:]))]
        )
    query = {"q": "w1 w2500 w4400 common"}
    assert plain.scores(query).tolist() == compiled.scores(query).tolist()


@pytest.fixture(scope="module")
def large():
    draw = np.random.default_rng(0)
    return selector_over(zipf_texts(draw, 100_000, 20_000, 12)), zipf_texts(draw, 40, 20_000, 20)


def test_a_large_pool_gives_the_same_results_loaded_or_without_numba(large, tmp_path):
    selector, texts = large
    inputs = [{"q": text} for text in texts]
    selector.save(tmp_path)
    expected = selector.select_batch(inputs)
    for block, loads_numba in (("", True), ("sys.modules['numba'] = None", False)):
        script = f"""
import pickle, sys; {block}
from ensprompt_chains import BM25ExampleSelector
chosen = BM25ExampleSelector.load(sys.argv[1]).select_batch(pickle.load(sys.stdin.buffer))
pickle.dump((chosen, bool(sys.modules.get("numba"))), sys.stdout.buffer)
"""
        command = [sys.executable, "-c", script, tmp_path]
        output = subprocess.check_output(command, input=pickle.dumps(inputs))
        assert pickle.loads(output) == (expected, loads_numba)


def test_adding_to_a_large_pool_beside_queries(large):
    selector, texts = BM25ExampleSelector(large[0].pool), large[1]

    def add_and_find(n):
        selector.add_example({"q": f"new{n} {texts[n]}", "id": -n})
        return selector.select_examples({"q": f"new{n}"})[0]["id"]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(add_and_find, range(40))) == [-n for n in range(40)]
    fresh, inputs = BM25ExampleSelector(list(selector.pool)), [{"q": text} for text in texts]
    assert selector.select_batch(inputs) == fresh.select_batch(inputs)
