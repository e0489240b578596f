import json
from pathlib import Path

import pytest
from langchain_core.language_models import FakeListLLM
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate

from ensprompt_chains import InputError, load_chain, load_recipe, save_recipe, selector_of

# Version 1, as a person might write it. Every later release must read this alike.
RECIPE = {
    "version": 1,
    "format": "err",
    "selection": {"selector": "bm25+random", "k": 2, "seed": 1, "input_keys": ["q"]},
    "seed": 7,
    "layout": {"prefix": "Go.", "example": "{q}={a}", "suffix": "{q}=", "example_separator": "\n"},
    "pool": "data/pool.csv",
}


@pytest.fixture
def write(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/pool.csv").write_text("q,a\none,1\ntwo,2\nthree,3\nfour,4\n")

    def write(**changes):
        (tmp_path / "recipe.json").write_text(json.dumps(RECIPE | changes), encoding="utf-8-sig")
        return tmp_path / "recipe.json"

    return write


def test_a_version_1_recipe_gives_this_prompt_for_good(write):
    assert load_recipe(write()).format(q="two") == (
        "Go.\nExamples with similar opossum:\ntwo=2\n"
        "Examples with similar pulley:\nthree=3\n"
        "Consider the following input.\ntwo="
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3, "new": True}, "version 3 recipe. Upgrade"),
        ({"fromat": "err"}, "fromat: Extra inputs"),
        ({"format": "x"}, "Unknown format"),
        ({"selection": {"selector": "x"}}, "Unknown selector"),
        ({"pool": "gone.pool.jsonl"}, "Copy them with the recipe"),
        ({"pool": None}, "names no examples"),
    ],
)
def test_a_faulty_recipe_is_explained(write, changes, message):
    with pytest.raises(InputError, match=message):
        load_recipe(write(**changes))


def test_a_file_that_is_no_recipe_is_explained(write):
    with pytest.raises(InputError, match="Cannot read the recipe"):
        load_recipe(write().parent / "data/pool.csv")


CHAT = {"example": [["human", "{q}"], ["ai", "{a}"]], "after": [["human", "{q}"]]}


@pytest.mark.parametrize("layout", [RECIPE["layout"], CHAT], ids=["string", "chat"])
@pytest.mark.parametrize("selector", ["bm25", "fixed", "bm25+random-spread"])
def test_an_edited_prompt_is_saved_as_it_now_is(write, tmp_path, layout, selector):
    path = write(layout=layout, selection=RECIPE["selection"] | {"selector": selector})
    prompt = load_recipe(path)
    selector_of(prompt).upsert_example({"q": "two", "a": "zwei"})
    selector_of(prompt).remove_example("one")
    save_recipe(prompt, tmp_path / "elsewhere/new.json")
    saved = load_recipe(tmp_path / "elsewhere/new.json")
    assert [row["a"] for row in selector_of(saved).sample(3)] == ["zwei", "3", "4"]
    assert saved.format(q="two") == prompt.format(q="two") != load_recipe(path).format(q="two")


def test_a_chain_saved_to_its_own_path_leaves_other_recipes_alone(write, tmp_path):
    path, echo = write(), FakeListLLM(responses=["2"])
    chain = load_chain(path, echo)
    chain.save(tmp_path / "other.json")
    chain.save(path)  # Both now name one file.
    files = {one: one.read_bytes() for one in tmp_path.rglob("*.*") if one != path}
    chain.upsert_example({"q": "five", "a": "5"})
    assert chain.remove_example("one")
    chain.save(path)
    assert {one: one.read_bytes() for one in files} == files
    again = load_chain(path, echo)
    assert [row["a"] for row in again.selector.sample(4)] == ["2", "3", "4", "5"]
    assert again.invoke("two") == "2"


def test_a_failed_save_leaves_the_old_recipe_whole(write, monkeypatch):
    path = write()
    prompt, replace = load_recipe(path), Path.replace
    before = prompt.format(q="two")
    selector_of(prompt).remove_example("two")
    for failing in (".jsonl", ".json"):

        def replace_or_fail(draft, target, failing=failing):
            if target.suffix == failing:
                raise OSError(28, "No space left on device")
            return replace(draft, target)

        monkeypatch.setattr(Path, "replace", replace_or_fail)
        with pytest.raises(InputError, match=r"Cannot save the recipe .* No space"):
            save_recipe(prompt, path)
        assert load_recipe(path).format(q="two") == before


def test_inferred_fields_stay_the_same_after_a_save(write, tmp_path):
    (tmp_path / "data/pool.csv").write_text("de,en\neins,one\nzwei,two\n")
    layout = {"example": "{de}={en}", "suffix": "{de}="}
    prompt = load_recipe(write(selection={"k": 1}, layout=layout))
    selector_of(prompt).upsert_example({"en": "One", "de": "eins"})
    save_recipe(prompt, tmp_path / "new.json")
    assert "zwei=two" in load_recipe(tmp_path / "new.json").format(de="zwei")


def test_only_a_recipes_examples_are_saved_to_one(tmp_path):
    example = PromptTemplate.from_template("{q}")
    own = FewShotPromptTemplate(examples=[{"q": "x"}], example_prompt=example, suffix="{q}")
    for prompt, message in [(own, "not a recipe's"), (example, "0 few-shot templates")]:
        with pytest.raises(InputError, match=message):
            save_recipe(prompt, tmp_path / "new.json")
