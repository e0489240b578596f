import copy
import gc
import pickle
import tracemalloc
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import StrEnum
from types import MappingProxyType
from uuid import UUID

import numpy as np
import pytest

from ensprompt_chains import BM25ExampleSelector, InputError, Pool


class Colour(StrEnum):
    RED = "red"


STORABLE = [
    "", "Grüße 東京", 0, -7, 2**63, 1.0, True, None, b"\xff", [1, "a"], {"a": [{"b": None}]},
    (1, ("a", [2])), date(2001, 3, 12), datetime(2001, 3, 12, 9, tzinfo=UTC), time(9, 30),
    Decimal("1.10"), UUID(int=5),
]  # fmt: skip
OTHERS = [2**70, {1: "a"}, {"a"}, Colour.RED, np.float64(0.5), np.int64(3), {"\ud800": 1}, len]


def rows_of(values):
    return [{"q": f"row {n}", "value": value} for n, value in enumerate(values)]


def test_values_keep_their_types():
    rows = [*rows_of([*OTHERS, *STORABLE]), {}, {"other": "keys"}]
    pool = Pool(iter(rows))
    for same in (pool, pickle.loads(pickle.dumps(pool)), copy.deepcopy(pool)):
        assert repr(list(same)) == repr([same[i] for i in range(len(same))]) == repr(rows)


def test_values_keep_their_types_on_disk(tmp_path):
    BM25ExampleSelector(rows_of(STORABLE)).save(tmp_path)
    assert repr(list(BM25ExampleSelector.load(tmp_path).pool)) == repr(rows_of(STORABLE))


@pytest.mark.parametrize("value", OTHERS, ids=lambda value: type(value).__name__)
def test_a_value_that_would_change_is_not_saved(value, tmp_path):
    with pytest.raises(InputError, match="Example 1 cannot be saved"):
        BM25ExampleSelector(rows_of(["fine", value])).save(tmp_path)
    assert not list(tmp_path.iterdir())


def test_indexes_like_a_list():
    pool = Pool([{"q": "a"}, MappingProxyType({"q": "b"})])
    pool.append({"q": "c"})
    assert [pool[i]["q"] for i in (0, 2, -1, -3, np.int64(1))] == list("accab")
    for position in (3, -4):
        with pytest.raises(IndexError):
            pool[position]


def test_a_caller_cannot_change_a_stored_example():
    first, added = {"q": "a", "tags": ["x"]}, {"q": "b", "tags": ["x"]}
    pool = Pool([first])
    pool.append(added)
    for example in (first, added, pool[0], pool[1]):
        example["q"] = "changed"
        example["tags"].append("changed")
    assert list(pool) == [{"q": "a", "tags": ["x"]}, {"q": "b", "tags": ["x"]}]


@pytest.mark.parametrize("examples", [["text"], [("q", "a")], {"q": "a"}])
def test_examples_must_be_mappings(examples):
    with pytest.raises(InputError, match=r"Example 0 is a .*dict"):
        Pool(examples)


@pytest.mark.parametrize("source", [list, Pool, lambda rows: BM25ExampleSelector(rows).pool])
def test_selectors_share_an_index_but_not_what_they_add(source):
    examples, indexed = source([{"q": f"{source} {n}"} for n in range(10)]), []
    first = BM25ExampleSelector(examples)
    second = BM25ExampleSelector(examples, progress=indexed.append)
    assert indexed == []
    first.add_example({"q": "pear"})
    second.add_example({"q": "plum"})
    assert first.select_examples({"q": "plum pear"})[0] == {"q": "pear"}
    assert second.select_examples({"q": "plum pear"})[0] == {"q": "plum"}
    assert (len(examples), len(first.pool), len(second.pool)) == (10, 11, 11)


def test_other_fields_or_stemming_get_their_own_index():
    pool = Pool([{"a": "cats", "b": "dogs"}, {"a": "dogs", "b": "cats"}])
    by_a, by_b = (BM25ExampleSelector(pool, k=1, input_keys=[key]) for key in "ab")
    stemmed = BM25ExampleSelector(pool, k=1, input_keys=["a"], language="en")
    assert by_b.select_examples({"b": "cats"}) == stemmed.select_examples({"a": "dog"}) == [pool[1]]
    assert by_a.select_examples({"a": "dog"}) == [pool[0]]


def test_rows_are_compact_shared_and_freed():
    def rows():
        return ({"source": f"sentence {n}", "target": f"Satz {n}"} for n in range(20_000))

    def bytes_a_row():
        gc.collect()
        return tracemalloc.get_traced_memory()[0] / 20_000

    tracemalloc.start()
    try:
        pools = [Pool(rows()) for _ in range(3)]
        assert bytes_a_row() < 70  # The dicts would take over 300.
        pools.clear()
        assert bytes_a_row() < 5
    finally:
        tracemalloc.stop()
