import copy
import pickle
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensprompt_chains import (
    BM25ExampleSelector,
    CoverageExampleSelector,
    InputError,
    ModelError,
    PolynomialExampleSelector,
    hold_out,
)

SENTENCES = {
    "de": ["Der Hund jagt die Katze.", "Weil es regnet, bleibt der Hund heute im Haus.",
           "Der Lehrer liest das Buch."],
    "en": ["The dog chased the cat.", "Because it rains, the dog stays in the house today.",
           "The teacher wrote the book."],
    "fr": ["Le chien mange la viande.", "Comme il pleut, le chien reste dans la maison ce soir.",
           "Le professeur regarde la mer."],
    "ru": ["Собака ест мясо.", "Если идёт дождь, собака весь день сидит в доме.",
           "Учитель читает книгу."],
}  # fmt: skip


def random_trees(count, seed=0, longest=12, labels=6):
    draw, trees = random.Random(seed), {}
    for n in range(count):
        heads = [draw.randint(max(0, i - 4), i) for i in range(draw.randint(1, longest))]
        words = [f"t{n}", *(f"w{draw.randrange(9)}" for _ in heads[1:])]
        deps = ["ROOT" if h == i else f"d{draw.randrange(labels)}" for i, h in enumerate(heads)]
        trees[" ".join(words)] = {"words": words, "heads": heads, "deps": deps}
    return trees


def plain_distance(one, other):
    def terms(tree):
        paths = []
        for i, (head, label) in enumerate(zip(tree["heads"], tree["deps"], strict=True)):
            paths.append(Counter([label]) + (Counter(["ROOT"]) if head == i else paths[head]))
        return [Counter(["ROOT"]), *paths]

    table = np.array([[((a - b) + (b - a)).total() for b in terms(other)] for a in terms(one)])
    return (table.min(axis=0).sum() + table.min(axis=1).sum()) / sum(table.shape)


def rows(texts):
    return [{"q": text, "id": n} for n, text in enumerate(texts)]


def ids(selector, query):
    return [example["id"] for example in selector.select_examples({"q": query})]


@given(st.integers(), st.sampled_from([3, 12, 70]), st.sampled_from([1, 6, 90]))
def test_distances_equal_the_definition(parser_of, seed, longest, labels):
    trees = random_trees(5, seed, longest, labels)
    *texts, first, second = trees
    selector = PolynomialExampleSelector(rows(texts), nlp=parser_of(trees))
    for query in (first, second, texts[0]):
        expected = [plain_distance(trees[query], trees[text]) for text in texts]
        assert selector.distances({"q": query}).tolist() == expected


@pytest.mark.parametrize("candidates", [1, 20, None])
def test_selection_is_the_nearest_of_the_candidates(candidates, parser_of):
    trees = random_trees(1103, longest=6)
    texts, queries = list(trees)[:1100], list(trees)[1100:]
    selector = PolynomialExampleSelector.from_examples(
        rows(texts[:-1]), 4, nlp=parser_of(trees), candidates=candidates
    )
    ids(selector, queries[0])
    selector.add_example(rows(texts)[-1])
    for query in [*queries, texts[-1]]:
        among = range(len(texts))
        if candidates:
            among = ids(BM25ExampleSelector(rows(texts), k=max(candidates, 4)), query)
        nearest = sorted(among, key=lambda i: plain_distance(trees[query], trees[texts[i]]))
        assert ids(selector, query) == nearest[:4]


def test_distances_to_some_examples(parser_of):
    trees = random_trees(3)
    selector, query = PolynomialExampleSelector(rows(trees), nlp=parser_of(trees)), rows(trees)[0]
    for some in ([2, 0, 2], []):
        assert selector.distances(query, some).tolist() == selector.distances(query)[some].tolist()
    for some in ([3], [-1]):
        with pytest.raises(InputError, match="from 0 to 2"):
            selector.distances(query, some)


def test_very_deep_trees(parser_of):
    def chain(n):
        return {"words": ["w"] * n, "heads": [0, *range(n - 1)], "deps": ["ROOT", *["c"] * (n - 1)]}

    trees = {"deep": chain(3000), "less": chain(2000), "flat": chain(1)}
    selector = PolynomialExampleSelector(rows(trees), nlp=parser_of(trees))
    expected = [0, sum(range(1001)) / 5002, sum(range(3000)) / 3003]
    assert selector.distances({"q": "deep"}).tolist() == expected
    assert ids(selector, "flat") == [2, 1, 0]


@pytest.mark.parametrize("candidates", [3, None])
def test_held_out_rows_are_not_even_candidates(candidates, parser_of):
    trees = random_trees(4)
    query, *others = trees
    options = {"k": 3, "nlp": parser_of(trees), "candidates": candidates}
    with hold_out(["q"]):
        selector = PolynomialExampleSelector(rows([*[query] * 5, *others]), **options)
        assert sorted(ids(selector, query)) == [5, 6, 7]
        assert ids(PolynomialExampleSelector(rows([query]), **options), query) == []


def test_only_candidates_are_parsed_and_none_twice(parser_of):
    trees = random_trees(200)
    nlp, texts = parser_of(trees), list(trees)
    selectors = [
        kind(rows(texts * 2), nlp=nlp, candidates=10)
        for kind in (PolynomialExampleSelector, CoverageExampleSelector)
    ]
    assert nlp.parsed == []
    ids(selectors[0], texts[0])
    assert len(nlp.parsed) == 5  # The pool holds each text twice.
    with ThreadPoolExecutor(8) as threads:
        chosen = list(threads.map(ids, selectors * 100, texts))
    selectors[1].parse_pool()
    assert sorted(nlp.parsed) == sorted(texts)
    assert chosen == list(map(ids, selectors * 100, texts))


def test_parses_are_saved_unless_the_model_differs(parser_of, tmp_path):
    trees = random_trees(30, labels=60)
    texts = list(trees)
    saved = PolynomialExampleSelector(rows(texts[:20]), k=2, nlp=parser_of(trees), candidates=None)
    saved.add_example({"q": texts[20], "id": 20})
    expected = [ids(saved, text) for text in texts]
    saved.save(tmp_path)
    for version, parsed in (("0.0.0", texts[21:]), ("2.0.0", texts)):
        nlp = parser_of(trees)
        nlp.meta["version"] = version
        loaded = PolynomialExampleSelector.load(tmp_path, nlp=nlp)
        assert [ids(loaded, text) for text in texts] == expected
        assert sorted(nlp.parsed) == sorted(parsed)
        loaded.add_example({"q": texts[25], "id": 25})
        assert loaded.distances({"q": texts[25]})[-1] == 0
    with pytest.raises(InputError, match="Name a parser"):
        PolynomialExampleSelector.load(tmp_path)
    assert ids(BM25ExampleSelector.load(tmp_path), "t20")[0] == 20


def test_saved_parses_outlive_other_selectors(parser_of, tmp_path):
    trees = random_trees(10, labels=5)
    texts = list(trees)
    saved = PolynomialExampleSelector(rows(texts[:9]), nlp=parser_of(trees))
    saved.parse_pool()
    saved.save(tmp_path)
    words = BM25ExampleSelector.load(tmp_path)
    words.add_example({"q": texts[9], "id": 9})
    words.save(tmp_path)

    nlp = parser_of(trees)
    unparsed = PolynomialExampleSelector(rows(texts), nlp=nlp)
    PolynomialExampleSelector.load(tmp_path, nlp=nlp).parse_pool()
    assert (nlp.parsed, len(unparsed.pool)) == ([texts[9]], 10)


@pytest.mark.filterwarnings("ignore:.*W095")
@pytest.mark.parametrize("language", SENTENCES)
def test_real_parsers(language, need_parser):
    need_parser(language)
    query, same_words, same_syntax = SENTENCES[language]
    examples = rows(["", same_words, same_syntax, f"{same_words} {same_syntax}\n\n{same_words}"])
    selector = PolynomialExampleSelector.from_examples(examples, 1, language=language)
    assert ids(BM25ExampleSelector(examples), query)[0] != 2
    assert [ids(selector, text) for text in (query, "", examples[3]["q"])] == [[2], [0], [3]]
    assert len(ids(selector, "xyzzy \ud800")) == 1
    assert ids(CoverageExampleSelector(examples[:3], k=2, language=language), query) == [2, 1]


def test_a_name_a_folder_and_a_whole_pipeline_agree(need_parser, tmp_path):
    need_parser("de")
    nlp = pytest.importorskip("spacy").load("de_core_news_sm")
    nlp.to_disk(tmp_path)
    distances = {
        tuple(
            PolynomialExampleSelector(rows(SENTENCES["de"]), **way).distances({"q": "Es regnet."})
        )
        for way in ({"model": "de_core_news_sm"}, {"model": tmp_path}, {"nlp": nlp})
    }
    assert len(distances) == 1


def test_copies_keep_working_and_leave_the_model_out(need_parser):
    need_parser("en")
    query, *texts = SENTENCES["en"]
    selector = PolynomialExampleSelector(rows(texts), language="en", candidates=None)
    assert ids(selector, query) == [1, 0]
    assert len(pickle.dumps(selector)) < 20_000
    for twin in (copy.deepcopy(selector), pickle.loads(pickle.dumps(selector))):
        twin.add_example({"q": "Go.", "id": 2})
        assert ids(twin, "Go.")[0] == 2
    assert len(selector.pool) == 2


def test_a_new_process_reuses_the_parses_that_the_command_saved(need_parser, tmp_path, monkeypatch):
    need_parser("en")
    query, *texts = SENTENCES["en"]
    (tmp_path / "pool.tsv").write_text(
        "q\tid\n" + "".join(f"{t}\t{n}\n" for n, t in enumerate(texts))
    )
    script = "import typer; from evaluators.cli.tool_commands import index; typer.run(index)"
    command = ["-c", script, "pool.tsv", "out", "--parse", "en"]
    subprocess.run([sys.executable, *command], cwd=tmp_path, check=True)

    language, parsed = pytest.importorskip("spacy").Language, []
    make_doc = language.make_doc
    monkeypatch.setattr(language, "make_doc", lambda nlp, t: parsed.append(t) or make_doc(nlp, t))
    assert ids(PolynomialExampleSelector.load(tmp_path / "out"), query) == ["1", "0"]
    assert parsed == [query]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, InputError, "Name a parser"),
        ({"language": "xx"}, InputError, "Choose from: ca, da, de"),
        ({"language": "mk"}, ModelError, "python -m spacy download mk_core_news_sm"),
        ({"model": "mk_core_news_lg"}, ModelError, "python -m spacy download mk_core_news_lg"),
        ({"model": "no/such/folder"}, ModelError, "holds no spaCy model"),
        ({"nlp": "de_core_news_sm"}, InputError, "as model="),
        ({"language": "de", "candidates": 0}, InputError, "candidates is 0"),
    ],
)
def test_bad_arguments(options, error, message):
    pytest.importorskip("spacy")
    with pytest.raises(error, match=message):
        PolynomialExampleSelector(rows(["a"]), **options)


def test_a_pipeline_without_a_parser():
    selector = PolynomialExampleSelector(rows(["a"]), nlp=pytest.importorskip("spacy").blank("en"))
    with pytest.raises(ModelError, match="no dependency tree"):
        ids(selector, "a b")
