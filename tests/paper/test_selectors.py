import gzip
import json
import random
import unicodedata
from itertools import islice

import bm25s
import numpy as np
import pytest
import regex
from paper_reference import coverage_picks, polynomial_distance

from ensprompt_chains import BM25ExampleSelector, CoverageExampleSelector, PolynomialExampleSelector


def rows(texts):
    return [{"q": text, "id": n} for n, text in enumerate(texts)]


def made_up_trees(count):
    """Like a parser's: a head may follow its dependant, and a text may have several roots."""
    draw = random.Random(0)
    for number in range(count):
        size = draw.randint(2, 10)
        order, heads = draw.sample(range(size), size), {}
        for place, token in enumerate(order):
            heads[token] = draw.choice(order[:place]) if place and draw.random() < 0.9 else token
        yield {
            "words": [f"t{number}", *draw.choices("abcdefghijklmnop", k=size - 1)],
            "heads": [heads[token] for token in range(size)],
            "deps": ["ROOT" if heads[n] == n else draw.choice("uvwxyz") for n in range(size)],
        }


def by_the_reference(trees):
    """The distances from each of the first ten trees, and its picks among the others."""
    return {
        "trees": trees,
        "distances": [[polynomial_distance(one, other) for other in trees] for one in trees[:10]],
        "coverage_picks": [[10 + n for n in coverage_picks(one, trees[10:])] for one in trees[:10]],
    }


@pytest.fixture(scope="module")
def own_syntax():
    return by_the_reference(list(made_up_trees(30)))


@pytest.fixture(scope="module")
def published_syntax(shared_data):
    return json.loads((shared_data / "expected/syntax.json").read_bytes())


@pytest.fixture(
    params=["own_syntax", pytest.param("published_syntax", marks=pytest.mark.published)]
)
def syntax(request):
    values = request.getfixturevalue(request.param)
    return values | {"trees": {" ".join(tree["words"]): tree for tree in values["trees"]}}


@pytest.mark.slow
def test_the_reference_gives_the_authors_values(published_syntax):
    ours = by_the_reference(published_syntax["trees"])

    np.testing.assert_allclose(ours["distances"], published_syntax["distances"], atol=1e-8)
    assert ours["coverage_picks"] == published_syntax["coverage_picks"]


def test_polynomial_distances(syntax, parser_of):
    trees = syntax["trees"]
    selector = PolynomialExampleSelector(rows(trees), nlp=parser_of(trees))
    distances = [selector.distances({"q": text}) for text in list(trees)[:10]]
    np.testing.assert_allclose(distances, syntax["distances"], atol=1e-8)


def test_coverage_picks(syntax, parser_of):
    examples, nlp = rows(syntax["trees"]), parser_of(syntax["trees"])
    selector = CoverageExampleSelector(examples[10:], nlp=nlp, candidates=None)
    chosen = selector.select_batch(examples[:10])
    assert [[row["id"] for row in picks] for picks in chosen] == syntax["coverage_picks"]


@pytest.mark.parametrize("language", ["de", "fr", "ru"])
def test_scores_match_bm25s_on_a_pool(language, data):
    def words(text):
        return regex.findall(r"[\p{L}\p{N}]+", unicodedata.normalize("NFKC", text).casefold())

    (path,) = data.glob(f"pools/{language}-en.*")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        texts = [line.split("\t")[0].replace("\u00ad", "") for line in islice(lines, 3000)]
    selector = BM25ExampleSelector(rows(texts))
    reference = bm25s.BM25(method="lucene", k1=1.2, b=0.75, dtype="float64")
    reference.index(list(map(words, texts)), show_progress=False)
    for query in texts[::100]:
        np.testing.assert_allclose(
            selector.scores({"q": query}), reference.get_scores(words(query)), rtol=1e-5
        )
