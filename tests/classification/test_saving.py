"""A classifier as a recipe."""

import json
import shutil

import pytest
from fake_models import ScriptedChat
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.prompts import PromptTemplate

from ensprompt_chains import InputError, classification_chain, load_chain, load_recipe
from ensprompt_chains.classification import ridge

INPUTS = ["my refund 3", "help 4", "bill 5", "parcel login 6"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved" / "tickets.json"


def assert_same(chain, other):
    for one, two in zip(chain.batch(INPUTS), other.batch(INPUTS), strict=True):
        assert (one.label, one.used_model) == (two.label, two.used_model)
        assert one.probabilities == pytest.approx(two.probabilities, abs=1e-6)


@pytest.mark.parametrize("block_size", [2000, 25])
def test_it_loads_without_fitting(tickets, oracle, embeddings, path, monkeypatch, block_size):
    monkeypatch.setattr(ridge, "BLOCK_SIZE", block_size)
    chain = classification_chain(
        oracle, tickets(90, vague=0.3), embeddings=embeddings, accuracy=0.9
    )
    chain.upsert_example({"text": "a lawsuit", "label": "legal"})
    chain.save(path)
    moved = shutil.move(path.parent, path.parent.with_name("moved")) / path.name
    oracle.seen.clear()
    embeddings.seen.clear()
    monkeypatch.setattr(ridge, "_inverse", None)  # Nothing is solved again.

    loaded = load_chain(moved, oracle, embeddings=embeddings)

    assert (len(oracle.seen), len(embeddings.seen)) == (0, 1)
    assert_same(loaded, chain)
    assert_same(load_chain(moved, None, embeddings=embeddings), chain.without_model())


def test_another_model_is_named_and_can_be_fitted(tickets, oracle, path):
    classification_chain(oracle, tickets(30)).save(path)
    other = ScriptedChat()

    with pytest.raises(InputError, match=r"fitted on ScriptedLLM.*wrong for ScriptedChat"):
        load_chain(path, other)
    assert load_chain(path, other, refit=True).invoke("refund price").label == "billing"
    assert len(other.seen) >= 30


def test_other_settings_of_the_model_are_reported(tickets, oracle, path):
    classification_chain(oracle, tickets(9)).save(path)

    with pytest.warns(UserWarning, match="other weights or settings"):
        load_chain(path, type(oracle)(respond=str.upper))


@pytest.mark.filterwarnings("error")
def test_a_model_that_it_never_met_is_used_only_to_refit(tickets, oracle, path):
    classification_chain(None, tickets(9)).save(path)

    assert not load_chain(path, oracle).invoke("help").used_model
    assert not load_chain(path, "huggingface:./no-such-folder").invoke("help").used_model
    assert not oracle.seen
    load_chain(path, oracle, refit=True)
    assert oracle.seen


def test_what_is_code_must_be_passed_again(tickets, oracle, embeddings, path):
    prompt = PromptTemplate.from_template("Team for {text}?")
    oracle.respond = lambda prompt: "billing"
    chain = classification_chain(oracle, tickets(30), embeddings=embeddings, prompt=prompt)
    chain.save(path)

    with pytest.raises(InputError, match="prompt=your_prompt"):
        load_chain(path, oracle, embeddings=embeddings)
    with pytest.raises(InputError, match="embeddings=your_embeddings"):
        load_chain(path, oracle, prompt=prompt)
    with pytest.raises(InputError, match="other embeddings"):
        load_chain(path, oracle, prompt=prompt, embeddings=DeterministicFakeEmbedding(size=6))
    assert_same(load_chain(path, oracle, prompt=prompt, embeddings=embeddings), chain)


def test_the_prompt_alone_loads_with_a_warning(tickets, path):
    classification_chain(None, tickets(9)).save(path)

    with pytest.warns(UserWarning, match="Use load_chain"):
        assert "one of: account, billing, shipping" in load_recipe(path).format(text="refund")


def test_load_recipe_gives_the_prompt_of_a_nested_column(tickets, path):
    nested = [{"t": {"text": row["text"]}, "label": row["label"]} for row in tickets(9)]
    classification_chain(None, nested, input_keys=["t.text"], target="label").save(path)

    with pytest.warns(UserWarning, match="Use load_chain"):
        assert load_recipe(path).format(t_text="refund").endswith("T.text: refund\nLabel:")


def test_changed_or_broken_files_are_noticed(tickets, path):
    classification_chain(None, tickets(9)).save(path)
    with next(path.parent.glob("*.pool.jsonl")).open("a") as pool:
        pool.write('{"text": "a lawsuit", "label": "legal"}\n')

    with pytest.raises(InputError, match="examples have changed"):
        load_chain(path, None)
    assert "legal" in load_chain(path, None, refit=True).labels

    next(path.parent.glob("*.arrays.npz")).write_bytes(b"PK\3\4")
    with pytest.raises(InputError, match="Cannot read the classifier's arrays"):
        load_chain(path, None)


def test_a_written_recipe_is_fitted_with_its_selector_and_format(tickets, oracle, tmp_path):
    (tmp_path / "tickets.json").write_text(json.dumps(tickets(30)))
    section = {"input_keys": ["text"], "target": "label", "shots": "selection"}
    recipe = {
        "selection": {"selector": "bm25", "k": 2},
        "pool": "tickets.json",
        "classifier": section,
    }
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))

    load_chain(tmp_path / "recipe.json", oracle)

    assert oracle.seen[-1].count("Examples with similar") == 2
    assert oracle.seen[-1].count("Text: ") == 3


def test_saving_again_leaves_a_copied_recipe_as_it_was(tickets, tmp_path):
    chain = classification_chain(None, tickets(30))
    chain.save(tmp_path / "live.json")
    (tmp_path / "copy.json").write_bytes((tmp_path / "live.json").read_bytes())

    chain.upsert_example({"text": "erase my data", "label": "privacy"})
    chain.save(tmp_path / "live.json")

    assert "privacy" in load_chain(tmp_path / "live.json", None).labels
    assert "privacy" not in load_chain(tmp_path / "copy.json", None).labels
