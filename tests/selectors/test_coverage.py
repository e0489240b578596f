import pytest

from ensprompt_chains import CoverageExampleSelector, hold_out


def flat(text):
    """The first word is the root, and each other word's initial is its label."""
    words = text.split()
    deps = [word[0] if n else "ROOT" for n, word in enumerate(words)]
    return {"words": words, "heads": [0] * len(words), "deps": deps}


@pytest.fixture
def picks(parser_of):
    def pick(texts, query, **options):
        nlp = parser_of({text: flat(text) for text in [*texts, query]})
        selector = CoverageExampleSelector([{"q": text} for text in texts], nlp=nlp, **options)
        return [example["q"] for example in selector.select_examples({"q": query})]

    return pick


def test_syntax_comes_first_and_then_the_words_still_missing(picks):
    texts = ["go a1", "b1", "go a2 b2", "b1 a1"]
    assert picks(texts, "go a1 b1", k=2) == ["go a2 b2", "b1 a1"]


def test_a_covered_input_starts_a_new_working_set(picks):
    texts = ["z", "y", "go a1 b1", "go", "x a2 b2"]
    chosen = picks(texts, "go a1 b1", k=3, candidates=None)
    assert chosen == ["go a1 b1", "z", "x a2 b2"]


@pytest.mark.parametrize("query", ["", "unseen"])
def test_every_example_comes_once_when_k_exceeds_the_pool(query, picks):
    assert sorted(picks(["a", "b c", ""], query, k=9)) == ["", "a", "b c"]


def test_only_bm25s_best_are_candidates_and_never_held_out_rows(picks):
    texts = ["x a2 b2", "go a1 b1", "go"]
    with hold_out(["q"]):
        assert picks(texts, "go a1 b1", k=1, candidates=1) == ["go"]
        assert picks(texts, "go a1 b1", k=1, candidates=2) == ["x a2 b2"]
        assert picks(["go"], "go") == []
