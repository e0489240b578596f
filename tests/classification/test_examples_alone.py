"""The chain without a model: its answers, its confidence, and edits to its examples."""

import asyncio
import copy
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ensprompt_chains import InputError, classification_chain, hold_out
from ensprompt_chains.classification import ridge


def test_two_examples_a_label_are_enough():
    examples = [
        {"text": "I want a refund", "label": "billing"},
        {"text": "wrong charge on the invoice", "label": "billing"},
        {"text": "where is the parcel", "label": "shipping"},
        {"text": "late delivery", "label": "shipping"},
    ]
    chain = classification_chain(None, examples)

    assert [one.label for one in chain.batch(["refund the charge", "parcel is late"])] == [
        "billing",
        "shipping",
    ]


def test_embeddings_know_words_that_no_example_has(tickets, embeddings):
    chain = classification_chain(None, tickets(30), embeddings=embeddings)

    decisions = chain.batch(["bill", "credentials", "freight"])

    assert [one.label for one in decisions] == ["billing", "account", "shipping"]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.text(max_size=12), st.sampled_from("abc")), max_size=8),
    st.text(st.characters(), max_size=20),
)
def test_any_input_gets_a_real_label_and_a_distribution(pairs, text):
    examples = [{"text": t, "label": label} for t, label in [*pairs, ("x", "a"), ("y", "b")]]

    decision = classification_chain(None, examples).invoke(text)

    assert decision.probabilities.keys() == {one["label"] for one in examples}
    assert sum(decision.probabilities.values()) == pytest.approx(1)
    assert decision.confidence == decision.probabilities[decision.label]
    assert decision.confidence == max(decision.probabilities.values())


@pytest.mark.parametrize("one_in", [3, 10])
def test_confidence_is_the_share_that_is_right(tickets, one_in):
    def noisy(rows):
        draw = random.Random(one_in)
        return [
            row | {"label": draw.choice(rows)["label"]} if draw.random() < 1 / one_in else row
            for row in rows
        ]

    chain = classification_chain(None, noisy(tickets(400)))
    reachable = 1 - 2 / 3 / one_in

    decisions = chain.batch(tickets(90, seed=1))

    assert np.mean([one.confidence for one in decisions]) == pytest.approx(reachable, abs=0.05)
    assert chain.held_out_accuracy == pytest.approx(reachable, abs=0.05)


def test_duplicates_do_not_vouch_for_each_other(tickets):
    noise = tickets(60, vague=1)

    chain = classification_chain(None, noise * 3)

    assert chain.held_out_accuracy < 0.55


def test_it_abstains_to_reach_an_accuracy(tickets):
    chain = classification_chain(None, tickets(300, vague=0.4), accuracy=0.95)
    rows = tickets(600, seed=1, vague=0.4)

    pairs = list(zip(chain.batch(rows), rows, strict=True))

    answered = [one.label == row["label"] for one, row in pairs if one.label is not None]
    assert np.mean(answered) >= 0.93
    assert 0.5 < len(answered) / len(rows) < 0.75
    assert all(one.likeliest in chain.labels for one, _ in pairs)
    assert all(one.label for one in chain.with_options(accuracy=None).batch(rows))


def test_an_accuracy_out_of_reach_is_reported(tickets):
    with pytest.warns(UserWarning, match="always abstains"):
        chain = classification_chain(None, tickets(60, vague=1), accuracy=0.95)

    assert chain.invoke("help").label is None


def test_the_order_of_the_examples_changes_nothing(tickets):
    rows = tickets(30, vague=0.3)

    first, second = (
        classification_chain(None, one).invoke("my refund") for one in (rows, rows[::-1])
    )

    assert first.probabilities == pytest.approx(second.probabilities)


def test_every_interface_agrees(tickets):
    chain = classification_chain(None, tickets(30))
    expected = chain.invoke("my refund")

    assert chain.invoke({"text": "my refund", "label": "account"}) == expected
    assert asyncio.run(chain.ainvoke("my refund")) == expected
    assert list(chain.stream("my refund")) == [expected]
    assert copy.deepcopy(chain).invoke("my refund") == expected
    for batch in (chain.batch(["parcel", "my refund"]), asyncio.run(chain.abatch(["my refund"]))):
        assert batch[-1].probabilities == pytest.approx(expected.probabilities)
    assert chain.batch([]) == []


def test_a_bad_input_costs_no_other(tickets):
    chain = classification_chain(None, tickets(30))

    first, bad, last = chain.batch(["refund", {"body": "?"}, "parcel"], return_exceptions=True)

    assert (first.label, last.label) == ("billing", "shipping")
    assert isinstance(bad, InputError)


def test_labels_keep_their_type():
    chain = classification_chain(
        None, [{"review": "good", "stars": 5}, {"review": "bad", "stars": 1}]
    )

    assert (chain.labels, chain.invoke("so good").label) == ([1, 5], 5)


def test_a_file_in_a_script_without_spaces(tmp_path):
    path = tmp_path / "reviews.csv"
    path.write_text("review,mood\n很好很好,满意\n太差了,不满\n", encoding="utf-8")

    assert classification_chain(None, path).invoke("真的很好").label == "满意"


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([], {}, "Give the examples as dicts"),
        ([{"text": "a", "label": "x"}], {}, "at least two"),
        ([{"text": "a", "label": "x"}, {"text": "b"}], {}, "Example 1 has no value for 'label'"),
        ([{"text": "a", "label": float("nan")}], {}, "Give it one label"),
        ([{"text": "a", "label": ["x", "y"]}], {"kind": "label"}, "Give it one label"),
        ([{"x": "a", "y": "b", "z": "c"}], {}, "Cannot tell which"),
        ([{"a": "a", "b": "b"}], {"input_keys": ["a", "b"], "target": "b"}, "both an input"),
        ([{"text": "a", "label": "x"}], {"accuracy": 95}, "accuracy"),
    ],
)
def test_bad_arguments_are_explained(examples, options, message):
    with pytest.raises(InputError, match=message):
        classification_chain(None, examples, **options)


@pytest.fixture(params=["one block", "several blocks"])
def any_size(request, monkeypatch):
    if request.param == "several blocks":
        monkeypatch.setattr(ridge, "BLOCK_SIZE", 25)


@pytest.mark.usefixtures("any_size")
class TestAnySize:
    def test_it_learns(self, tickets, accuracy):
        assert accuracy(classification_chain(None, tickets(90)), tickets(60, seed=1)) > 0.95

    def test_a_held_out_example_counts_as_if_removed(self, tickets, embeddings):
        rows = tickets(90, vague=0.5)
        chain = classification_chain(None, [*rows, rows[0]], embeddings=embeddings)
        edited = {"text": rows[0]["text"] + " thanks"}

        with hold_out(["text"], rows[:1]):
            held_out = chain.batch([rows[0], edited])
        assert chain.invoke(rows[0]).confidence > 0.99
        chain.remove_example(rows[0])

        for one, other in zip(held_out, chain.batch([rows[0], edited]), strict=True):
            assert one.probabilities == pytest.approx(other.probabilities, abs=1e-5)

    def test_a_correction_takes_effect_at_once(self, tickets):
        rows = tickets(90)
        chain = classification_chain(None, rows)
        similar = rows[0]["text"] + " thanks"
        before = chain.invoke(similar).probabilities["account"]

        chain.upsert_example({"text": rows[0]["text"].upper(), "label": "account"})

        assert chain.invoke(rows[0]).label == "account"
        assert chain.invoke(similar).probabilities["account"] > 2 * before

    def test_a_label_comes_and_goes(self, tickets):
        chain = classification_chain(None, tickets(90))
        new = [{"text": f"a lawsuit in court {n}", "label": "legal"} for n in "abcd"]

        for example in new:
            chain.upsert_example(example)
        assert chain.invoke("court lawsuit").label == "legal"
        for example in new:
            chain.remove_example(example)

        assert "legal" not in chain.invoke("court lawsuit").probabilities


def test_a_chain_that_grows_is_calibrated_again(tickets):
    rows = tickets(120)
    chain = classification_chain(None, rows[:3])

    for row in rows[3:]:
        chain.upsert_example(row)

    whole = classification_chain(None, rows)
    assert chain.invoke("refund price").confidence == pytest.approx(
        whole.invoke("refund price").confidence, abs=0.03
    )


def test_a_refused_edit_leaves_the_chain_as_it_was():
    chain = classification_chain(None, [{"text": "a", "label": "x"}, {"text": "b", "label": "y"}])

    with pytest.raises(InputError, match="at least two"):
        chain.remove_example("a")

    assert chain.invoke("a").label == "x"
