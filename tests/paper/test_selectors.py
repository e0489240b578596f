import gzip
import json
import unicodedata
from itertools import islice

import bm25s
import numpy as np
import pytest
import regex

from ensprompt_chains import BM25ExampleSelector, CoverageExampleSelector, PolynomialExampleSelector


def rows(texts):
    return [{"q": text, "id": n} for n, text in enumerate(texts)]


@pytest.fixture(scope="session")
def published_syntax(shared_data):
    """The authors' values, with `trees` keyed by their text."""
    values = json.loads((shared_data / "expected/syntax.json").read_text(encoding="utf-8"))
    return values | {"trees": {" ".join(tree["words"]): tree for tree in values["trees"]}}


def test_the_published_distances(published_syntax, parser_of):
    trees = published_syntax["trees"]
    selector = PolynomialExampleSelector(rows(trees), nlp=parser_of(trees))
    distances = [selector.distances({"q": text}) for text in list(trees)[:10]]
    np.testing.assert_allclose(distances, published_syntax["distances"], atol=1e-8)


def test_the_published_picks(published_syntax, parser_of):
    trees = published_syntax["trees"]
    examples = [{"q": text, "id": n} for n, text in enumerate(trees)]
    selector = CoverageExampleSelector(examples[10:], nlp=parser_of(trees), candidates=None)
    chosen = selector.select_batch(examples[:10])
    assert [[row["id"] for row in rows] for rows in chosen] == published_syntax["coverage_picks"]


@pytest.mark.parametrize("language", ["de", "fr", "ru"])
def test_scores_match_bm25s_on_real_text(language, shared_data):
    def words(text):
        return regex.findall(r"[\p{L}\p{N}]+", unicodedata.normalize("NFKC", text).casefold())

    with gzip.open(shared_data / f"pools/{language}-en.tsv.gz", "rt", encoding="utf-8") as lines:
        texts = [line.split("\t")[0].replace("\u00ad", "") for line in islice(lines, 3000)]
    selector = BM25ExampleSelector(rows(texts))
    reference = bm25s.BM25(method="lucene", k1=1.2, b=0.75, dtype="float64")
    reference.index(list(map(words, texts)), show_progress=False)
    for query in texts[::100]:
        np.testing.assert_allclose(
            selector.scores({"q": query}), reference.get_scores(words(query)), rtol=1e-5
        )
