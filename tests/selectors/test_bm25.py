import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import bm25s
import numpy as np
import pytest
import rank_bm25
from hypothesis import given
from hypothesis import strategies as st

from ensprompt_chains import BM25ExampleSelector, InputError, hold_out

sentences = st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=9).map(" ".join)


def selector_over(texts, k=4, **options):
    examples = [{"q": text, "id": n} for n, text in enumerate(texts)]
    return BM25ExampleSelector.from_examples(examples, k, **options)


def ids(selector, query):
    return [example["id"] for example in selector.select_examples({"q": query})]


def lucene(texts, tokenize=str.split):
    reference = bm25s.BM25(method="lucene", k1=1.2, b=0.75, dtype="float64")
    reference.index(list(map(tokenize, texts)), show_progress=False)
    return lambda query: reference.get_scores(tokenize(query))


@given(st.lists(sentences, min_size=1), st.lists(sentences, max_size=20), sentences)
def test_scores_match_bm25s_also_after_adding(texts, added, query):
    selector = selector_over(texts)
    for count in range(len(added) + 1):
        scores, so_far = selector.scores({"q": query}), texts + added[:count]
        np.testing.assert_allclose(scores, lucene(so_far)(query), atol=1e-6)
        assert scores.tolist() == selector_over(so_far).scores({"q": query}).tolist()
        if count < len(added):
            selector.add_example({"q": added[count]})


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("cafe\u0301", "un Café noir"),
        ("café", "un cafe\u0301 noir"),
        ("STRASSE", "die Straße"),
        ("İSTANBUL", "istanbul'da"),
        ("Donaudampfer", "Donau\u00addampfer"),
        ("МОСКВА", "Это Москва."),
        ("किताब", "यह किताब है"),
        ("天气", "今天天气很好"),
        ("猫", "我的猫很可爱"),
        ("ｺｰﾋｰ", "コーヒーを飲みます"),
        ("iphone", "新しいiPhoneを買う"),
        ("학교", "학교에 갑니다"),
        ("อากาศ", "วันนี้อากาศดี"),
        ("c", "written in C"),
        ("7", "room 7"),
    ],
)
def test_any_script(query, text):
    # The distractors share letters with the queries, but no word.
    others = ["cafe", "कातिब", "气天", "room 77"]
    assert ids(selector_over([*others, text], k=1), query) == [len(others)]


def test_stemming_is_opt_in():
    texts = ["ein Auto", "die Häuser"]
    assert ids(selector_over(texts), "Haus") == [0, 1]
    assert ids(selector_over(texts, language="de"), "Haus") == [1, 0]


@pytest.mark.parametrize("padding", [0, 1000])
def test_ties_and_rows_without_a_match_come_in_pool_order(padding):
    selector = selector_over(["x", "a b", "", "b a", "a b", *["y"] * padding], k=5)
    assert ids(selector, "a") == [1, 3, 4, 0, 2]
    assert ids(selector, "") == ids(selector, "unseen") == [0, 1, 2, 3, 4]


def test_the_order_of_a_querys_words_changes_no_score():
    selector = selector_over(["a c d e", "b c d e", "c d", "c", "e e f"])
    scores = {tuple(selector.scores({"q": " ".join(order)})) for order in permutations("abcde")}
    ((first, second, *_),) = scores
    assert first == second


def test_two_examples_rank_soundly_and_k_may_exceed_them():
    assert ids(selector_over(["the cat", "the dog"], k=9), "the dog") == [1, 0]


@pytest.mark.parametrize("scorer", [None, rank_bm25.BM25Okapi])
def test_a_pool_without_words(scorer):
    selector = selector_over(["", "?!"], scorer=scorer)
    assert ids(selector, "word") == [0, 1]
    selector.add_example({"q": "word", "id": 2})
    assert ids(selector, "word") == [2, 0, 1]


@pytest.mark.parametrize("scorer", [rank_bm25.BM25Okapi, rank_bm25.BM25L, rank_bm25.BM25Plus])
@given(texts=st.lists(sentences, min_size=2), query=sentences)
def test_a_rank_bm25_class_gives_its_own_ranking(scorer, texts, query):
    selector = selector_over(texts[:-1], scorer=scorer)
    ids(selector, query)
    selector.add_example({"q": texts[-1], "id": len(texts) - 1})
    expected = scorer([text.split() for text in texts]).get_scores(query.split())
    assert ids(selector, query) == np.argsort(-expected, kind="stable")[:4].tolist()


def test_held_out_rows_give_way_to_the_next_best():
    selector = selector_over([*["a b"] * 9, "c", "a", "d"], k=2)
    with hold_out(["q"]):
        assert ids(selector, "A  b") == [10, 9]
    assert ids(selector, "A  b") == [0, 1]


def test_several_fields_and_values_that_are_not_text():
    examples = [{"n": 1, "tags": ["x"]}, {"n": 2, "tags": ["y", "z"]}, {"n": 2, "tags": ["x"]}]
    both = BM25ExampleSelector(examples, k=1, input_keys=["n", "tags"])
    assert both.select_examples({"n": 2, "tags": ["x"]}) == [examples[2]]
    assert BM25ExampleSelector(examples, k=1).select_examples({"n": 2}) == [examples[1]]


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([], {}, "empty"),
        ([{"q": "a"}], {"k": 0}, "at least one"),
        ([{"q": "a"}, {"other": "b"}], {}, "Example 1 has no value for 'q'"),
        ([{"q": "a"}], {"language": "xx"}, "Choose from: ar, .*de"),
        ([{"q": "a"}], {"scorer": "okapi"}, "BM25Okapi"),
    ],
)
def test_bad_arguments(examples, options, message):
    with pytest.raises(InputError, match=message):
        BM25ExampleSelector(examples, **options)


@pytest.mark.parametrize("example", [{"other": "b"}, {"q": None}, "b"])
def test_a_bad_example_is_refused_and_harms_nothing(example):
    selector = selector_over(["a"])
    with pytest.raises(InputError, match=r"no value for 'q'|is a str"):
        selector.add_example(example)
    assert ids(selector, "b") == [0]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_copies_are_independent(clone):
    selector = selector_over(["cats"], language="en")
    selector.add_example({"q": "dogs", "id": 1})
    twin = clone(selector)
    twin.add_example({"q": "dog dog", "id": 2})
    assert (ids(selector, "dog"), ids(twin, "dog")) == ([1, 0], [2, 1, 0])
    assert repr(twin) == "BM25ExampleSelector(k=4, input_keys=['q'], examples=3)"


def test_threads_add_and_query_at_once():
    selector = selector_over(["seed"], language="en")

    def add_and_find(n):
        selector.add_example({"q": f"running w{n}", "id": n})
        return ids(selector, f"runs w{n}")[0]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(add_and_find, range(400))) == list(range(400))
    finally:
        sys.setswitchinterval(interval)
    fresh, query = BM25ExampleSelector(list(selector.pool), language="en"), {"q": "run w7 seed"}
    assert selector.scores(query).tolist() == fresh.scores(query).tolist()


def test_a_small_pool_loads_nothing_heavy():
    script = """
import sys
from ensprompt_chains import BM25ExampleSelector
BM25ExampleSelector({"q": f"row {n}"} for n in range(5000)).select_examples({"q": "row 7"})
print(sorted({"numba", "rank_bm25", "scipy", "spacy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
