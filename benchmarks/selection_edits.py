"""Edits of a large pool, each with the query that follows it."""

import random
import time

import numpy as np
from selection_data import Row

from ensprompt_chains import BM25ExampleSelector, RandomExampleSelector

MANY_EDITS = 10_000


def edits(corpus, folder):
    BM25ExampleSelector(corpus.examples(corpus.rows), input_keys=["source"]).save(folder)
    yield from edits_of_saved(folder, corpus.queries())


def edits_of_saved(folder, queries):
    for name, edit in (("remove", _remove), ("replace", _replace)):
        selector = BM25ExampleSelector.load(folder)
        selector.select_examples({"source": queries[0]})  # Loads numba, with or without edits.
        yield from _rows(f"{name} and query", _times(selector, edit, queries))

    for position in random.Random(1).sample(range(len(selector.pool)), MANY_EDITS):
        _replace(selector, selector.pool[position])
    selector.select_examples({"source": queries[0]})
    yield from _rows(f"the same after {MANY_EDITS:,} more", _times(selector, _replace, queries))

    unindexed = RandomExampleSelector(BM25ExampleSelector.load(folder).pool, input_keys=["source"])
    yield from _rows("random: replace and query", _times(unindexed, _replace, queries))


def _remove(selector, example):
    assert selector.remove_example(example)


def _replace(selector, example):
    selector.upsert_example(example | {"target": example["target"] + " (corrected)"})


def _times(selector, edit, queries):
    """Milliseconds on the clock and on the processor, for each edit with its query."""
    draw, times = random.Random(0), []
    for turn, query in enumerate(queries):
        example = selector.pool[draw.randrange(len(selector.pool))]
        # Every other query is the edited text itself, whose best match is then a retired row.
        inputs = example if turn % 2 else {"source": query}
        wall, cpu = time.perf_counter(), time.process_time()
        edit(selector, example)
        chosen = selector.select_examples(inputs)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
        assert example not in chosen
    return np.array(times) * 1000


def _rows(measure, times):
    for clock, column in zip(("wall", "processor"), times.T, strict=True):
        yield Row(f"{measure}, first, {clock} time", "ms", column[0])
        yield Row(f"{measure}, median, {clock} time", "ms", np.median(column))
        yield Row(f"{measure}, slowest other, {clock} time", "ms", column[1:].max())
