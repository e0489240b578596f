"""Polynomial distances beside a plain numpy implementation, on trees that are already parsed."""

import time

import numpy as np
from selection_data import Row, race

from ensprompt_chains import BM25ExampleSelector, PolynomialExampleSelector
from ensprompt_chains.retrieval.bm25.tokenizer import hash_text
from ensprompt_chains.retrieval.syntax.parser import Parser


def against_numpy(corpus, folder):
    examples = corpus.examples(corpus.parsed_rows, real=corpus.parsed_rows)
    queries = [{"source": query} for query in corpus.queries()]
    selector = PolynomialExampleSelector(examples, input_keys=["source"], language=corpus.language)
    began = time.perf_counter()
    selector.parse_pool()
    yield Row("parsing, a row", "ms", (time.perf_counter() - began) * 1000 / len(examples))
    selector.select_batch(queries)

    bm25 = BM25ExampleSelector(selector.pool, input_keys=["source"])
    jobs = [(q, np.argsort(-bm25.scores(q), kind="stable")[:100].tolist()) for q in queries[::10]]
    texts = list({row["source"] for q, ids in jobs for row in [q, *(examples[i] for i in ids)]})
    nlp = Parser(corpus.language).nlp
    labels = list(nlp.get_pipe("parser").labels)
    terms = {text: _terms(doc, labels) for text, doc in zip(texts, nlp.pipe(texts), strict=True)}

    def as_new(query):
        """Leaves the query parsed, but drops the work that an earlier comparison kept."""
        vars(selector._parses._inputs[hash_text(query["source"])]).pop("unary_terms", None)
        return query

    def ours(jobs):
        return [selector.distances(as_new(query), ids) for query, ids in jobs]

    def plain(jobs):
        return [
            [_distance(terms[query["source"]], terms[examples[i]["source"]]) for i in ids]
            for query, ids in jobs
        ]

    times, results = race({"ours": ours, "plain": plain}, jobs * 5)
    assert np.array_equal(results["ours"], results["plain"]), "differs from plain numpy"
    yield Row(
        "re-rank of 100 parsed candidates", "ms", times["ours"], "plain numpy", times["plain"]
    )

    def select(queries):
        return [selector.select_examples(as_new(query)) for query in queries]

    for selector.candidates, name in ((100, "BM25 and re-rank"), (None, "exact polynomial search")):
        times, _ = race({"ours": select}, queries)
        yield Row(f"{name}, {len(examples):,} parsed rows", "ms", times["ours"])


def _terms(doc, labels):
    terms = np.zeros((len(doc) + 1, len(labels)), np.int64)
    terms[:, labels.index("ROOT")] = 1
    for token in doc:
        for node in (token, *token.ancestors):
            terms[token.i, labels.index(node.dep_)] += 1
    return terms


def _distance(ours, theirs):
    table = np.abs(ours[:, None] - theirs[None]).sum(axis=2)
    return (table.min(axis=0).sum() + table.min(axis=1).sum()) / (len(ours) + len(theirs))
