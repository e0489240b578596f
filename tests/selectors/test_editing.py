"""`upsert_example` and `remove_example`, held to a fresh build over a plain list."""

import asyncio
import copy
import pickle
import random
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.example_selectors import LengthBasedExampleSelector
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore

from ensprompt_chains import (
    BM25ExampleSelector,
    ConcatenatedExampleSelector,
    CoverageExampleSelector,
    EmbeddingExampleSelector,
    ERRExampleSelector,
    InputError,
    PolynomialExampleSelector,
    Pool,
    RandomExampleSelector,
    RetrieverExampleSelector,
    Selection,
    hold_out,
)

EMBEDDINGS = DeterministicFakeEmbedding(size=16)
# Few words, so that scores tie; the same words in other orders; and texts with no word at all.
TEXTS = [" ".join(words) for n in (1, 2, 3) for words in product("xyz", repeat=n)] + ["?", "!"]
LABELS = ["opossum", "pulley", "c"]
ROWS = [{"q": f"word{n} common", "a": LABELS[n % 3]} for n in range(12)]


@pytest.fixture(scope="module")
def nlp(parser_of):
    def tree(words):
        heads = [0, *range(len(words) - 1)]
        return {"words": words, "heads": heads, "deps": ["ROOT", *words[1:]]}

    return parser_of({text: tree(text.split()) for text in TEXTS})


def okapi(examples, **options):
    scorer = pytest.importorskip("rank_bm25").BM25Okapi
    return BM25ExampleSelector(examples, scorer=scorer, **options)


def concatenated(examples, **options):
    kinds = BM25ExampleSelector, RandomExampleSelector
    return ConcatenatedExampleSelector([kind(examples, **options) for kind in kinds])


PLAIN = {
    "random": RandomExampleSelector,
    "bm25": BM25ExampleSelector,
    "okapi": okapi,
    "embedding": partial(EmbeddingExampleSelector, embeddings=EMBEDDINGS),
    "concatenated": concatenated,
    "err": ERRExampleSelector.from_examples,
    "fixed": lambda rows, **_: Selection(selector="fixed", input_keys=("q",)).build(rows),
}
SYNTAX = {
    "polynomial": partial(PolynomialExampleSelector, candidates=5),
    "polynomial-all": partial(PolynomialExampleSelector, candidates=None),
    "coverage": partial(CoverageExampleSelector, candidates=5),
    "coverage-all": partial(CoverageExampleSelector, candidates=None),
}


def edit_both(draw, selector, rows, texts):
    """One random edit of a selector, and the list that it should then equal."""
    text = draw.choice([draw.choice(texts), draw.choice(rows)["q"]])
    new = {"q": text, "a": draw.choice(LABELS), "id": draw.randrange(1000)}
    others = [row for row in rows if row["q"] != text]
    action = draw.choice(["add", "upsert", "remove"])
    if action == "add":
        selector.add_example(new)
        return [*rows, new]
    if action == "upsert" or not others:
        selector.upsert_example(new)
        place = [row["q"] for row in [*rows, new]].index(text)
        return [*others[:place], new, *others[place:]]
    assert selector.remove_example({"q": text}) == (len(others) < len(rows))
    return others


def results(selector, queries):
    inputs = [{"q": query} for query in queries]
    with hold_out(["q"]):
        held = selector.select_batch(inputs)
    measure = getattr(selector, "scores", None) or getattr(selector, "distances", None)
    scores = [measure(one).tolist() for one in inputs] if measure else None
    return selector.select_batch(inputs), held, scores, selector.sample(1000)


@pytest.mark.parametrize("name", PLAIN | SYNTAX)
@settings(max_examples=12)
@given(seed=st.integers(0, 2**32), spread=st.booleans())
def test_any_edits_give_the_results_of_a_fresh_build(request, name, seed, spread):
    draw = random.Random(seed)
    make = PLAIN.get(name) or partial(SYNTAX[name], nlp=request.getfixturevalue("nlp"))
    make = partial(make, k=draw.choice([1, 3, 8]), input_keys=["q"], spread=spread)
    texts = draw.choices(TEXTS, k=draw.choice([1, 4, 30]))
    rows = [{"q": text, "a": draw.choice(LABELS), "id": n} for n, text in enumerate(texts)]
    selector = make(rows)
    for _ in range(8):
        for _ in range(draw.choice([1, 1, 6])):
            rows = edit_both(draw, selector, rows, TEXTS)
        queries = draw.sample(TEXTS, 2)
        assert results(selector, queries) == results(make(rows), queries)


@pytest.mark.slow  # The first search compiles.
@pytest.mark.parametrize("seed", range(4))
def test_the_compiled_search_gives_the_results_of_a_fresh_build(seed):
    pytest.importorskip("numba")
    draw = random.Random(seed)
    words = [f"w{int(300 ** draw.random())}" for _ in range(2000)]
    texts = [" ".join(draw.choices(words, k=draw.randint(0, 9))) for _ in range(600)]
    rows = [{"q": text, "a": "c", "id": 0} for text in texts[:500]]
    with patch("ensprompt_chains.retrieval.bm25.accelerated._MIN_ROWS", 1):
        selector = BM25ExampleSelector(rows)
        for _ in range(5):
            for _ in range(40):
                rows = edit_both(draw, selector, rows, texts)
            for best in 3 * [{"q": texts[0]}]:  # The search must look past many retired rows.
                for row in selector.select_examples(best):
                    selector.remove_example(row)
                    rows = [one for one in rows if one["q"] != row["q"]]
            queries = ["unseen", texts[0], *draw.sample(texts, 5)]
            assert results(selector, queries) == results(BM25ExampleSelector(rows), queries)


@pytest.mark.parametrize("make", PLAIN.values(), ids=PLAIN)
def test_inputs_match_but_for_case_spacing_and_unicode_form(make):
    rows = [{"q": "Grüße,  Welt", "a": "1"}, {"q": "Grüße Welt", "a": "2"}, {"q": "z", "a": "3"}]
    selector = make(rows, input_keys=["q"])
    asyncio.run(selector.aupsert_example({"q": "gru\u0308sse, welt ", "a": "4"}))
    assert asyncio.run(selector.aremove_example("Z")) is True
    assert selector.remove_example("z") is False
    assert [row["a"] for row in selector.sample(2)] == ["4", "2"]


@pytest.mark.parametrize("make", [BM25ExampleSelector, RandomExampleSelector])
def test_every_input_field_must_match(make):
    rows = [{"p": "x y", "h": "z", "label": 0}, {"p": "x", "h": "y z", "label": 1}]
    selector = make(rows)
    assert selector.remove_example({"p": "x", "h": "y z"})
    assert list(selector.pool) == rows[:1]
    for partial_input in ("x y", {"p": "x y"}, None):
        with pytest.raises(InputError, match=r"matched by \['p', 'h'\]"):
            selector.remove_example(partial_input)


def test_a_refused_edit_changes_no_part():
    whole, one = BM25ExampleSelector(ROWS), RandomExampleSelector(ROWS[:1])
    with pytest.raises(InputError, match="would be empty"):
        ConcatenatedExampleSelector([whole, one]).remove_example(ROWS[0])
    with pytest.raises(InputError, match="no value for 'a'"):
        whole.upsert_example({"q": ROWS[0]["q"]})
    stock = LengthBasedExampleSelector(
        examples=ROWS, example_prompt=PromptTemplate.from_template("{q}")
    )
    with pytest.raises(InputError, match="cannot replace or remove"):
        ConcatenatedExampleSelector([whole, stock]).upsert_example(ROWS[0] | {"a": "new"})
    assert list(whole.pool) == ROWS


def test_a_removed_label_is_free_to_be_a_heading_again():
    def heading(selector):
        return selector.select_examples({"q": "word1"})[0]["heading"]

    rows = [row | {"a": "c"} for row in ROWS]
    selector = ERRExampleSelector(BM25ExampleSelector(rows))
    before = heading(selector)
    for text in ("one", "two"):
        selector.upsert_example({"q": text, "a": before.split()[-1].rstrip(":")})
    selector.remove_example("one")
    assert heading(selector) != before
    selector.upsert_example({"q": "two", "a": "c"})
    assert heading(selector) == before


def test_others_over_the_pool_and_copies_are_unaffected():
    pool = Pool(ROWS)
    first, second = (BM25ExampleSelector(pool, spread=True) for _ in range(2))
    before = results(second, ["word1", "common"])
    first.remove_example(ROWS[1])
    copies = [copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
    copies.append(BM25ExampleSelector(first.pool, spread=True))
    after = results(first, ["word1", "common"])
    first.upsert_example(ROWS[0] | {"a": "new"})
    assert (results(second, ["word1", "common"]), list(pool)) == (before, ROWS)
    assert [results(one, ["word1", "common"]) for one in copies] == [after] * 3


def test_a_saved_index_keeps_the_edits(tmp_path):
    BM25ExampleSelector(ROWS, spread="a").save(tmp_path)
    selector = BM25ExampleSelector.load(tmp_path)
    selector.remove_example(ROWS[0])
    selector.upsert_example(ROWS[1] | {"a": "new"})
    selector.save(tmp_path / "edited")
    fresh = BM25ExampleSelector([ROWS[1] | {"a": "new"}, *ROWS[2:]], spread="a")
    loaded = BM25ExampleSelector.load(tmp_path / "edited")
    assert results(loaded, ["common", "word5"]) == results(fresh, ["common", "word5"])


def test_upserting_an_equal_example_takes_no_memory():
    selector = BM25ExampleSelector([*ROWS, long := {"q": "long", "a": "c" * 100_000}])
    selector.upsert_example(long)
    tracemalloc.start()
    try:
        for _ in range(50):
            selector.upsert_example(long)
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


def in_store(rows, k=4, input_keys=("q",), kind=InMemoryVectorStore, **search):
    store = kind.from_texts([row["q"] for row in rows], EMBEDDINGS, metadatas=rows)
    return RetrieverExampleSelector(store.as_retriever(**search), k=k, input_keys=input_keys)


@pytest.mark.parametrize(
    "make",
    [*PLAIN.values(), partial(BM25ExampleSelector, spread=True), in_store],
    ids=[*PLAIN, "spread", "store"],
)
def test_a_query_beside_edits_sees_each_example_once(make):
    selector = make(ROWS, k=20, input_keys=["q"])

    def work(n):
        row = ROWS[n % 6]
        selector.upsert_example(row | {"a": f"label {n}"})
        selector.upsert_example({"q": f"brief{n}", "a": "c"})
        texts = [one["q"] for one in selector.select_examples(row)]
        assert selector.remove_example(f"brief{n}")
        assert len(texts) == len(set(texts))
        assert set(texts) >= {one["q"] for one in ROWS}

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(60)))
    finally:
        sys.setswitchinterval(interval)
    assert len(selector.select_examples(ROWS[0])) == len(ROWS)


class TestVectorStore:
    def test_all_documents_with_the_input_go(self):
        selector = in_store(ROWS + ROWS[:1] * 70, k=100)
        asyncio.run(selector.aupsert_example(ROWS[0] | {"a": "new"}))
        assert selector.remove_example(ROWS[1])
        assert not selector.remove_example("unknown")
        left = selector.select_examples(ROWS[0])
        assert sorted(map(str, left)) == sorted(map(str, [ROWS[0] | {"a": "new"}, *ROWS[2:]]))

    def test_documents_outside_the_retrievers_filter_stay(self):
        rows = [{"q": "same", "a": "c", "tenant": name} for name in ("ours", "theirs")]
        only_ours = {"filter": lambda document: document.metadata["tenant"] == "ours"}
        selector = in_store(rows, search_type="mmr", search_kwargs=only_ours | {"fetch_k": 9})
        selector.remove_example("same")
        assert [one["metadata"] for one in selector.retriever.vectorstore.store.values()] == rows[
            1:
        ]

    def test_what_cannot_delete_says_so(self):
        class AppendOnly(InMemoryVectorStore):
            delete, adelete = VectorStore.delete, VectorStore.adelete

        for selector, message in [
            (in_store(ROWS, kind=AppendOnly), "AppendOnly cannot delete"),
            (in_store(ROWS, input_keys=None), "Give the selector input_keys"),
            (RetrieverExampleSelector(RunnableLambda(list)), "Edit the index behind it"),
        ]:
            with pytest.raises(InputError, match=message):
                selector.upsert_example(ROWS[0])
