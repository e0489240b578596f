"""Examples with any number of labels each."""

import asyncio
import json
import random
import re
from itertools import product

import numpy as np
import pytest
from fake_models import ScriptedLLM
from scipy.special import softmax

from ensprompt_chains import InputError, classification_chain, load_chain
from ensprompt_chains.classification import ridge
from ensprompt_chains.classification.set_distribution import SetDistribution
from evaluators import compare

WORDS = {
    "account": ["password", "login", "username"],
    "billing": ["invoice", "charge", "refund"],
    "shipping": ["parcel", "courier", "delivery"],
    "wiring": ["cable", "plug", "socket"],
}


def tagged(count, seed=0, vague=0.0, sizes=(1, 1, 2, 2, 3)):
    """A vague label has no word in the text. Only the number's last four bits tell it."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        labels = sorted(draw.sample(list(WORDS), draw.choice(sizes)))
        words = [draw.choice(WORDS[label]) for label in labels if draw.random() >= vague]
        bits = sum(1 << i for i, label in enumerate(WORDS) if label in labels)
        number = 16 * draw.randrange(10**8) + bits
        rows.append({"text": f"please help {' '.join(words)} {number}", "label": labels})
    return rows


def are_right(decisions, rows):
    pairs = zip(decisions, rows, strict=True)
    return np.array([sorted(one.likeliest) == row["label"] for one, row in pairs])


@pytest.fixture
def reader():
    def respond(prompt):
        number = int(re.findall(r"\d+", prompt)[-1])
        return ", ".join(label for i, label in enumerate(WORDS) if number >> i & 1)

    return ScriptedLLM(respond=respond)


@pytest.mark.parametrize("scale", [1, 8])
def test_the_sum_over_sets_equals_listing_them_all(scale):
    logits = np.random.default_rng(0).normal(0, scale, (20, 6))
    size_bias = np.array([-np.inf, 1, 0.5, -2, 0])
    sets = np.array([one for one in product([False, True], repeat=6) if sum(one) <= 4])
    listed = softmax(logits @ sets.T + size_bias[sets.sum(axis=1)], axis=1)

    found = SetDistribution(logits, size_bias)

    assert found.marginals == pytest.approx(listed @ sets)
    assert (found.likeliest() == sets[listed.argmax(axis=1)]).all()
    assert np.exp(found.log_probability(found.likeliest())) == pytest.approx(listed.max(axis=1))


@pytest.mark.parametrize(
    "spell", [list, tuple, set, np.array, json.dumps, "; ".join, ",".join, "|".join]
)
def test_a_set_is_read_however_it_is_written(spell):
    chain = classification_chain(None, [row | {"label": spell(row["label"])} for row in tagged(60)])

    decision = chain.invoke("please help refund parcel")

    assert chain.labels == list(WORDS)
    assert sorted(decision.label) == ["billing", "shipping"]
    assert sum(decision.probabilities.values()) > 1.5


def test_kind_overrules_what_the_targets_look_like():
    rows = [row | {"label": "; ".join(row["label"])} for row in tagged(60)]

    assert "billing; shipping" in classification_chain(None, rows, kind="label").labels
    singles = [row | {"label": row["label"][0]} for row in tagged(30, sizes=[1])]
    assert classification_chain(None, singles, kind="label_set").invoke("plug").label == ["wiring"]


def test_numbers_stay_numbers_and_a_set_may_be_empty():
    rows = tagged(90, sizes=(0, 1, 2))
    rows = [row | {"label": list(map(list(WORDS).index, row["label"]))} for row in rows]

    chain = classification_chain(None, rows)

    assert [one.label for one in chain.batch(["please help 5", "please help plug 5"])] == [[], [3]]


def test_a_blank_cell_is_the_empty_set(tmp_path):
    lines = [f"{row['text']},{';'.join(row['label'])}" for row in tagged(90, sizes=(0, 1, 2))]
    (tmp_path / "tags.csv").write_text("\n".join(["text,label", *lines]))

    assert classification_chain(None, tmp_path / "tags.csv").invoke("please help 5").label == []


def test_a_combination_that_no_example_has_is_found():
    rows = [row for row in tagged(120) if not {"account", "wiring"} <= set(row["label"])]

    decision = classification_chain(None, rows).invoke("please help login cable")

    assert sorted(decision.label) == ["account", "wiring"]


@pytest.mark.parametrize("label", [[["a"]], ["a", None], [" "], {"a": 1}, float("nan")])
def test_what_is_no_set_of_labels_is_refused(label):
    with pytest.raises(InputError, match="'label' of example 5 is"):
        classification_chain(None, [*tagged(5), {"text": "odd", "label": label}])


def test_probabilities_confidence_and_abstaining_hold_on_new_inputs():
    chain = classification_chain(None, tagged(400, vague=0.25), accuracy=0.75)
    rows = tagged(600, seed=1, vague=0.25)

    decisions = chain.batch(rows)

    right = are_right(decisions, rows)
    assert np.mean([one.confidence for one in decisions]) == pytest.approx(right.mean(), abs=0.06)
    said = np.array([[one.probabilities[label] for label in WORDS] for one in decisions])
    truth = np.array([[label in row["label"] for label in WORDS] for row in rows])
    for part in (said < 0.5, said >= 0.5):
        assert said[part].mean() == pytest.approx(truth[part].mean(), abs=0.04)
    answered = np.array([one.label is not None for one in decisions])
    assert right.mean() < 0.7 < right[answered].mean()


def test_one_call_an_input_settles_what_the_examples_cannot(reader):
    chain = classification_chain(reader, tagged(80, vague=0.4), skip_sure=False)
    rows = tagged(50, seed=1, vague=0.4)

    decisions = asyncio.run(chain.abatch(rows))

    assert len(reader.seen) == 80 + 50
    assert "all that apply" in reader.seen[-1]
    assert re.search(r"Label: \w+; \w+", "".join(reader.seen))
    assert are_right(decisions, rows).mean() > 0.95
    assert are_right(chain.without_model().batch(rows), rows).mean() < 0.7


@pytest.mark.parametrize(("block_size", "spell"), [(2000, "|".join), (40, list)])
def test_edits_take_effect_and_are_saved(reader, tmp_path, monkeypatch, block_size, spell):
    monkeypatch.setattr(ridge, "BLOCK_SIZE", block_size)
    rows = [row | {"label": spell(row["label"])} for row in tagged(80)]
    chain = classification_chain(reader, rows)

    label = "privacy; account" if spell is list else "privacy|account"
    chain.upsert_example({"text": "erase my data", "label": label})
    assert sorted(chain.invoke("Erase my data").label) == ["account", "privacy"]
    assert chain.remove_example(rows[0])
    assert not chain.remove_example(rows[0])
    chain.save(tmp_path / "tags.json")
    loaded = load_chain(tmp_path / "tags.json", reader)

    new = tagged(20, seed=1)
    assert loaded.batch(new) == chain.batch(new)
    assert are_right(loaded.without_model().batch(new), new).mean() > 0.8
    assert loaded.remove_example("erase my data")
    assert loaded.labels == list(WORDS)


def test_two_examples_are_enough():
    rows = [{"text": "hot dry", "tags": ["hot", "dry"]}, {"text": "cold", "tags": ["cold"]}]

    chain = classification_chain(None, rows, target="tags")

    assert chain.invoke("cold").label == ["cold"]
    assert 0 < chain.invoke("other").confidence < 0.9


def test_compare_tries_the_classifier_and_the_reference_rows(reader, tmp_path):
    findings = compare(tagged(40), reader, formats=[], classifier=True, out=tmp_path)

    classifier, (majority, alone) = findings.results[-1], findings.references
    assert classifier.name == "classifier"
    assert classifier.score > alone.score > 0.5 > majority.score > 0
    shipped = load_chain(tmp_path / classifier.recipe, reader)
    assert sorted(shipped.invoke("please help plug refund 10").label) == ["billing", "wiring"]
