"""`spread`, held to a plain round robin over the selector's own whole ranking."""

import random
from collections import Counter
from contextlib import nullcontext
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.embeddings import DeterministicFakeEmbedding

from ensprompt_chains import (
    BM25ExampleSelector,
    CoverageExampleSelector,
    EmbeddingExampleSelector,
    InputError,
    PolynomialExampleSelector,
    RandomExampleSelector,
    Selection,
    hold_out,
)

TEXTS = [f"w{n % 5} w{n % 7} w{n % 3}" for n in range(105)]
TICKETS = [
    {"text": "refund my card", "team": "billing"},
    {"text": "refund my card twice", "team": "billing"},
    {"text": "refund my card fee now", "team": "billing"},
    {"text": "card lost in the post", "team": "shipping"},
    {"text": "parcel is late", "team": "shipping"},
    {"text": "reset password", "team": "account"},
]


@pytest.fixture(scope="module")
def nlp(parser_of):
    trees = {text: {"words": text.split(), "heads": [0, 0, 1]} for text in TEXTS}
    return parser_of({t: tree | {"deps": ["ROOT", *t.split()[1:]]} for t, tree in trees.items()})


def skewed_rows(draw, count):
    labels = draw.choices("abcde", [200, 30, 5, 1, 1], k=count)
    return [{"q": draw.choice(TEXTS), "label": label, "id": n} for n, label in enumerate(labels)]


def round_robin(ranking, k):
    seen = Counter()
    turns = [seen.update([row["label"]]) or seen[row["label"]] for row in ranking]
    return [ranking[i] for i in sorted(range(len(ranking)), key=turns.__getitem__)[:k]]


@pytest.mark.parametrize("name", ["random", "bm25", "embedding", "polynomial"])
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), k=st.sampled_from([1, 2, 4, 9]), held=st.booleans())
def test_labels_take_turns_best_first(request, name, seed, k, held):
    make = {
        "random": RandomExampleSelector,
        "bm25": BM25ExampleSelector,
        "embedding": partial(
            EmbeddingExampleSelector, embeddings=DeterministicFakeEmbedding(size=8)
        ),
    }.get(name) or partial(
        PolynomialExampleSelector, nlp=request.getfixturevalue("nlp"), candidates=None
    )
    draw = random.Random(seed)
    rows = skewed_rows(draw, draw.choice([3, 40, 400]))
    query = {"q": min(rows, key=lambda row: -ord(row["label"]))["q"]}
    with hold_out(["q"]) if held else nullcontext():
        ranking = make(rows, k=len(rows)).select_examples(query)
        assert make(rows, k=k, spread=True).select_examples(query) == round_robin(ranking, k)


@pytest.mark.parametrize("make", [PolynomialExampleSelector, CoverageExampleSelector])
@pytest.mark.parametrize("candidates", [6, None])
def test_syntax_selectors_reach_labels_that_bm25s_best_lack(nlp, make, candidates):
    rows = [{"q": text, "label": "common"} for text in TEXTS[:60]]
    rows += [{"q": "w4 w6 w2", "label": label} for label in ("rare", "rare", "rare", "once")]
    selector = make(rows, k=5, nlp=nlp, candidates=candidates, spread=True)
    labels = [row["label"] for row in selector.select_examples({"q": "w0 w0 w0"})]
    assert (labels[0], sorted(labels[1:3])) == ("common", ["once", "rare"])
    assert sorted(labels[3:]) == ["common", "rare"]


def test_a_worked_example():
    selector = Selection(selector="bm25-spread", k=5).build(TICKETS)
    assert selector.select_examples({"text": "refund card"}) == [
        TICKETS[i] for i in (0, 3, 5, 1, 4)
    ]


def test_concatenated_selectors_spread_their_examples_together():
    selector = Selection(selector="bm25+bm25-spread", k=3).build(TICKETS)
    assert selector.select_examples({"text": "refund card"}) == [TICKETS[i] for i in (0, 3, 5)]


def test_an_unclear_or_missing_label_is_explained():
    rows = [row | {"channel": "mail"} for row in TICKETS]
    with pytest.raises(InputError, match=r"Cannot tell which .* spread="):
        BM25ExampleSelector(rows, spread=True)
    with pytest.raises(InputError, match="Example 0 has no value for 'taem'"):
        BM25ExampleSelector(rows, spread="taem")
    with pytest.raises(InputError, match="no value for 'channel'"):
        BM25ExampleSelector([*rows], spread="channel").add_example(TICKETS[0])
    with pytest.raises(InputError, match="cannot spread"):
        Selection().replace(selector="fixed-spread")
