"""The random, concatenated, ERR, retriever and embedding selectors, and what all of them share."""

import asyncio
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.example_selectors import SemanticSimilarityExampleSelector
from langchain_core.prompts import (
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    PromptTemplate,
)
from langchain_core.runnables import RunnableLambda
from langchain_core.vectorstores import InMemoryVectorStore
from scipy.stats import chisquare

from ensprompt_chains import (
    BM25ExampleSelector,
    ConcatenatedExampleSelector,
    EmbeddingExampleSelector,
    ERRExampleSelector,
    InputError,
    RandomExampleSelector,
    RetrieverExampleSelector,
    hold_out,
)

POOL = [{"question": f"word{i}", "answer": f"answer{i}"} for i in range(20)]
EMBEDDINGS = DeterministicFakeEmbedding(size=32)


def questions(selector, text, **more):
    return [one["question"] for one in selector.select_examples({"question": text, **more})]


def semantic(pool, k):
    return SemanticSimilarityExampleSelector.from_examples(
        pool, EMBEDDINGS, InMemoryVectorStore, k=k, input_keys=["question"]
    )


def retrieving(pool, k):
    return RetrieverExampleSelector(
        semantic(pool, k).vectorstore.as_retriever(), k=k, input_keys=["question"]
    )


SIMILARITY = {
    "bm25": lambda pool, k: BM25ExampleSelector(pool, k=k),
    "embedding": lambda pool, k: EmbeddingExampleSelector(pool, k=k, embeddings=EMBEDDINGS),
    "retriever": retrieving,
    "third-party": lambda pool, k: ERRExampleSelector(semantic(pool, k)),
    "concatenated": lambda pool, k: ConcatenatedExampleSelector(
        [semantic(pool, k - 1), RandomExampleSelector(pool, k=1)]
    ),
}
every_similarity = pytest.mark.parametrize("make", SIMILARITY.values(), ids=SIMILARITY)


@every_similarity
def test_an_app_keeps_an_exact_match_and_an_evaluation_never_does(make):
    twins = [{"question": text, "answer": "leak"} for text in ("word3", " WORD3 ", "ｗord3")]
    selector = make(POOL[:5] + twins, 4)

    assert questions(selector, "word3")[0] == "word3"
    with hold_out(["question"]):
        assert sorted(questions(selector, "word3")) == ["word0", "word1", "word2", "word4"]


@every_similarity
def test_a_stray_gold_label_changes_nothing(make):
    selector = make(POOL, 3)

    assert selector.select_examples(
        {"question": "word1", "answer": "answer7"}
    ) == selector.select_examples({"question": "word1"})


@every_similarity
def test_an_added_example_is_found_sync_and_async(make):
    selector = make(POOL, 2)
    selector.add_example({"question": "first", "answer": "1"})
    asyncio.run(selector.aadd_example({"question": "second", "answer": "2"}))

    assert questions(selector, "second")[0] == "second"
    assert asyncio.run(selector.aselect_examples({"question": "first"}))[0]["answer"] == "1"
    assert len(repr(selector)) < 200


@pytest.mark.parametrize(
    ("fields", "query"),
    [
        (["answer", "question"], "question"),
        (["id", "text", "gold_label"], "text"),
        (["question", "sql", "explanation"], "question"),
        (["word", "antonym"], "word"),
        (["text", "team", "priority"], "text"),
    ],
)
def test_by_default_only_the_input_is_matched(fields, query):
    pool = [{field: f"{field}{i}" for field in fields} for i in range(3)]
    selector = BM25ExampleSelector.from_examples(pool, k=1)
    others = " ".join(f"{field}2" for field in fields if field != query)

    assert selector.select_examples({query: f"{query}1 {others} {others}"}) == [pool[1]]
    assert selector.select_examples({"input": f"{query}1"}) == [pool[1]]


def test_a_missing_input_key_is_named():
    with pytest.raises(InputError, match=r"matches on \['question'\].*\['query'\]"):
        BM25ExampleSelector(POOL, input_keys=["question"]).select_examples({"query": "x"})


class TestRandom:
    @given(st.text(), st.integers(), st.integers(1, 30))
    def test_a_draw_is_distinct_and_depends_on_seed_and_input_alone(self, text, seed, k):
        state = random.getstate()
        used = RandomExampleSelector(POOL, k=k, seed=seed)
        used.select_examples({"question": "another"})
        drawn = questions(used, text)

        assert drawn == questions(RandomExampleSelector(POOL, k=k, seed=seed), text)
        assert len(set(drawn)) == min(k, len(POOL))
        assert random.getstate() == state

    def test_draws_are_uniform_in_every_position(self):
        selector = RandomExampleSelector(POOL)
        draws = [questions(selector, str(i)) for i in range(4000)]

        for position in range(4):
            counts = Counter(one[position] for one in draws)
            assert len(counts) == len(POOL)
            assert chisquare(list(counts.values())).pvalue > 0.001

    def test_fixed_gives_every_input_the_seeds_one_set(self):
        one, other = (RandomExampleSelector(POOL, fixed=True, seed=seed) for seed in (0, 1))

        assert questions(one, "x") == questions(one, "y") != questions(other, "x")


def test_concatenation_takes_the_next_best_unless_told_to_repeat():
    bm25 = BM25ExampleSelector(POOL, k=2)

    assert questions(ConcatenatedExampleSelector([bm25, bm25]), "word9") == [
        "word9",
        "word0",
        "word1",
        "word2",
    ]
    assert (
        questions(ConcatenatedExampleSelector([bm25, bm25], distinct=False), "word9")
        == ["word9", "word0"] * 2
    )


def test_a_selector_named_twice_gets_a_new_example_once():
    bm25 = BM25ExampleSelector(POOL, k=2)
    ConcatenatedExampleSelector([bm25, bm25]).add_example({"question": "new", "answer": "!"})

    assert len(bm25.sample(100)) == len(POOL) + 1


class TestERR:
    def test_a_stock_string_template_shows_the_headings(self):
        selector = ERRExampleSelector(BM25ExampleSelector(POOL), format="word-syntax")
        example = PromptTemplate.from_template("{heading}{question}={answer}")
        prompt = FewShotPromptTemplate(
            example_selector=selector,
            example_prompt=example,
            suffix="{question}=",
            example_separator="\n",
        )

        assert prompt.format(question="word7") == (
            "Examples with similar words:\nword7=answer7\nword0=answer0\n"
            "Examples with similar syntax:\nword1=answer1\nword2=answer2\nword7="
        )

    def test_a_stock_chat_template_shows_them_around_a_stock_selector(self):
        turns = ChatPromptTemplate([("human", "{heading}{question}"), ("ai", "{answer}")])
        prompt = FewShotChatMessagePromptTemplate(
            example_selector=ERRExampleSelector(semantic(POOL, 4)), example_prompt=turns
        )
        asked = [one.content for one in prompt.format_messages(question="word7")[::2]]

        assert [one.startswith("Examples with similar ") for one in asked] == [
            True,
            False,
            True,
            False,
        ]
        assert asked[0].endswith(":\nword7")

    def test_fixed_examples_still_get_new_nouns_and_the_pool_is_untouched(self):
        selector = ERRExampleSelector.from_examples(POOL, k=4, seed=0, fixed=True)
        first, second = (selector.select_examples({"question": text}) for text in "xy")

        assert questions(selector, "x") == questions(selector, "y")
        assert first[0]["heading"] != second[0]["heading"]
        assert all("heading" not in one for one in POOL)

    def test_from_file(self, tmp_path):
        (tmp_path / "pool.csv").write_text("Question ;answer\n007;NA\n")
        selector = ERRExampleSelector.from_file(tmp_path / "pool.csv", input_keys=["question"])

        assert questions(selector, "x") == ["007"]


class TestRetriever:
    def test_a_documents_text_fills_the_input_key(self):
        retriever = RunnableLambda(
            lambda query: [Document(f"{query}{i}", metadata={"answer": i}) for i in range(5)]
        )
        selector = RetrieverExampleSelector(retriever, k=2, input_keys=["question"])

        assert selector.select_examples({"question": "q"}) == [
            {"question": "q0", "answer": 0},
            {"question": "q1", "answer": 1},
        ]
        with pytest.raises(InputError, match="cannot take new documents"):
            selector.add_example(POOL[0])

    def test_mmr_gives_the_retrievers_own_picks(self):
        retriever = semantic(POOL, 4).vectorstore.as_retriever(
            search_type="mmr", search_kwargs={"k": 5}
        )

        assert questions(RetrieverExampleSelector(retriever), "word3") == [
            one.page_content for one in retriever.invoke("word3")
        ]


@pytest.mark.download
def test_the_default_embeddings_match_meaning_across_languages():
    texts = ["My parcel never arrived", "I was charged twice", "The screen stays black"]
    selector = EmbeddingExampleSelector([{"question": text, "answer": "x"} for text in texts], k=1)

    assert questions(selector, "Doppelte Abbuchung auf meiner Karte") == ["I was charged twice"]
    assert questions(selector, "where's the package?") == ["My parcel never arrived"]


def test_equal_embeddings_tie_in_pool_order():
    for size in range(5, 40):
        same = [{"q": "same", "n": n} for n in range(size)]
        selector = EmbeddingExampleSelector(same, embeddings=DeterministicFakeEmbedding(size=384))
        assert [one["n"] for one in selector.select_examples({"q": "other"})] == [0, 1, 2, 3]


def test_a_bare_string_is_no_input():
    with pytest.raises(InputError, match="as a dict"):
        BM25ExampleSelector([{"q": "a"}]).select_examples("a")
