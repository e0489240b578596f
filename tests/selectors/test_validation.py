"""Which examples get into a pool, and which of their fields is the input."""

import gc

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.example_selectors import (
    LengthBasedExampleSelector,
    SemanticSimilarityExampleSelector,
)
from langchain_core.prompts import PromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.vectorstores import InMemoryVectorStore

from ensprompt_chains import (
    BM25ExampleSelector,
    ConcatenatedExampleSelector,
    EmbeddingExampleSelector,
    ERRExampleSelector,
    InputError,
    RandomExampleSelector,
    RetrieverExampleSelector,
    Selection,
    hold_out,
)

POOL = [{"id": i, "text": f"word{i}", "team": "billing", "notes": ""} for i in range(3)]


class Utf8Embeddings(DeterministicFakeEmbedding):
    """Like real tokenizers and services, it takes only what UTF-8 can encode."""

    def _get_seed(self, text):
        return super()._get_seed(text.encode().decode())


EMBEDDINGS = Utf8Embeddings(size=8)


def semantic(pool):
    return SemanticSimilarityExampleSelector.from_examples(
        pool, EMBEDDINGS, InMemoryVectorStore, k=9, input_keys=["text"]
    )


OURS = {
    "random": lambda pool: RandomExampleSelector(pool, k=9),
    "bm25": lambda pool: BM25ExampleSelector(pool, k=9, language="en"),
    "embedding": lambda pool: EmbeddingExampleSelector(pool, k=9, embeddings=EMBEDDINGS),
    "fixed": lambda pool: Selection(selector="fixed").build(pool),
    "err": lambda pool: ERRExampleSelector.from_examples(pool, k=9),
    "retriever": lambda pool: RetrieverExampleSelector(
        semantic(pool).vectorstore.as_retriever(), k=9, input_keys=["text"]
    ),
}
EVERY = OURS | {
    "stock-semantic": lambda pool: ERRExampleSelector(semantic(pool)),
    "stock-length": lambda pool: ERRExampleSelector(
        LengthBasedExampleSelector(
            examples=list(pool), example_prompt=PromptTemplate.from_template("{text} {team}")
        )
    ),
}


def size(selector):
    return len(selector.select_examples({"text": "x"}))


@pytest.mark.parametrize("make", EVERY.values(), ids=EVERY)
def test_an_example_needs_its_input_and_answer_and_nothing_else(make):
    selector = make(POOL)
    for example, message in [
        ({"text": "new", "teem": "sales"}, "no value for 'team'"),
        ({"text": "new", "Team": "sales"}, "Rename 'Team' to 'team'"),
        ({"txt": "new", "team": "sales"}, "Rename 'txt' to 'text'"),
        ({"text": "new"}, "no value for 'team'"),
        ({"text": "new", "team": None}, "no value for 'team'"),
        ({"team": "sales"}, "no value for 'text'"),
        ("new", "is a str"),
    ]:
        with pytest.raises(InputError, match=message):
            selector.add_example(example)
    assert size(selector) == 3

    selector.add_example({"text": "new", "team": "sales", "added_by": "me"})
    assert size(selector) == 4


def test_beside_a_named_answer_other_fields_may_be_left_out_but_not_misspelled():
    selector = BM25ExampleSelector([{"q": "a", "answer": "b", "source": "c"}], input_keys=["q"])
    selector.add_example({"q": "d", "answer": 0})
    with pytest.raises(InputError, match="Rename 'sorce' to 'source'"):
        selector.add_example({"q": "d", "answer": "e", "sorce": "f"})


@pytest.mark.parametrize(
    "last",
    [
        ERRExampleSelector(BM25ExampleSelector([{"text": "a", "team": "b", "answer": "c"}])),
        RetrieverExampleSelector(semantic(POOL).vectorstore.as_retriever().with_retry()),
    ],
)
def test_a_concatenation_adds_to_all_or_to_none(last):
    first = RandomExampleSelector(POOL, k=9)
    with pytest.raises(InputError):
        ConcatenatedExampleSelector([first, last]).add_example({"text": "new", "team": "sales"})
    assert size(first) == 3


@pytest.mark.parametrize("kind", [BM25ExampleSelector, RandomExampleSelector, ERRExampleSelector])
@pytest.mark.parametrize("input_keys", [None, ["text"], "text"])
@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("text,label\na,x\n\nb, \nc,y", "line 4, column 'label'"),
        ("text,label\na,\nb,", "line 2, column 'label'"),
        ("id,text,notes,team\n1,a,,x\n2,b,,\n3,c,,y", "line 3, column 'team'"),
        ("text,category,answer\na,k,x\nb,k,\nc,k,y", "line 3, column 'answer'"),
    ],
)
def test_from_file_refuses_a_blank_answer(tmp_path, kind, input_keys, content, place):
    (tmp_path / "pool.csv").write_text(content)
    with pytest.raises(InputError, match=place):
        kind.from_file(tmp_path / "pool.csv", input_keys=input_keys)


@pytest.mark.parametrize(
    "content",
    [
        "id,text,label,notes\n,a,x,\n2,b,y,n\n3,c,y,n",
        "text,notes,team\na,,x\nb,,y\nc,n,y",
        "text,category,label\na,,x\nb,k,y\nc,k,y",
        "text,explanation,sql\na,,x\nb,e,y\nc,e,y",
        "text\na\nb\nc",
    ],
)
def test_from_file_allows_blank_optional_columns(tmp_path, content):
    (tmp_path / "pool.csv").write_text(content)
    assert size(BM25ExampleSelector.from_file(tmp_path / "pool.csv")) == 3


TEAM_FIRST = [{"team": "ab"[i % 2], "ticket": f"order {i} is late"} for i in range(8)]


def test_labels_in_the_first_column_are_not_the_input():
    selector = BM25ExampleSelector(TEAM_FIRST, k=1)
    assert selector.select_examples({"ticket": "order 5"}) == [TEAM_FIRST[5]]
    assert selector.select_examples({"input": "order 5"}) == [TEAM_FIRST[5]]


def test_a_saved_index_keeps_its_fields_where_more_examples_would_suggest_others(tmp_path):
    selector = BM25ExampleSelector(TEAM_FIRST[:2], k=1)
    for example in TEAM_FIRST[2:]:
        selector.add_example(example)
    selector.save(tmp_path)
    assert BM25ExampleSelector.load(tmp_path).select_examples({"team": "b"}) == [TEAM_FIRST[1]]


@pytest.mark.parametrize("name", OURS)
def test_half_an_emoji_is_selected_like_any_text(name):
    cut = {"text": "lovely \ud83d", "team": "sales \ude00"}
    selector = OURS[name](POOL if name == "retriever" else [*POOL, cut])
    selector.add_example(cut)

    assert cut["text"] in [one["text"] for one in selector.select_examples(cut)]
    with hold_out(["text"], [cut]):
        assert len(selector.select_examples(cut)) == 3


def test_half_an_emoji_is_saved_as_it_is(tmp_path):
    pool = [{"text": "lovely \ud83d", "tags": ("\ude00", [{"a": "\ud83d"}])}]
    BM25ExampleSelector(pool).save(tmp_path)
    gc.collect()
    assert BM25ExampleSelector.load(tmp_path).select_examples({"text": "lovely"}) == pool


def test_a_retriever_with_a_k_replaces_a_held_out_example():
    class FirstK(BaseRetriever):
        k: int = 2

        def _get_relevant_documents(self, query):
            return [Document(one["text"]) for one in POOL[: self.k]]

    retriever = FirstK()
    selector = RetrieverExampleSelector(retriever, input_keys=["text"])
    with hold_out(["text"]):
        assert selector.select_examples({"text": "word0"}) == [{"text": "word1"}, {"text": "word2"}]
    assert retriever.k == 2
