import json

import pytest

from ensprompt_chains import InputError, load_recipe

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
