"""A path that starts with `~` is in the home folder, wherever a path is taken."""

import json

from fake_models import ScriptedLLM

from ensprompt_chains import classification_chain, load_chain
from evaluators import assert_not_worse, compare, evaluate, load_findings


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    home, here = tmp_path / "home", tmp_path / "here"
    home.mkdir(), here.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(here)
    rows = [{"text": f"{word} thing {i}", "label": word} for i in range(10) for word in "ab"]
    (home / "rows.json").write_text(json.dumps(rows))

    classification_chain(None, "~/rows.json").save("~/chain.json")
    evaluation = evaluate(load_chain("~/chain.json", None), "~/rows.json", out="~/first")
    evaluation.save("~/baseline.json")
    model = ScriptedLLM(respond=lambda prompt: "a")
    compare("~/rows.json", model, examples="~/rows.json", formats=["err"], out="~/second")

    assert assert_not_worse(evaluation, "~/baseline.json").startswith("Passed")
    assert load_findings("~/second").results[0].score == 0.5
    assert not any(here.iterdir())
