"""What happens before the work: validation, and the dry run."""

import json
import sys

import pytest
from scripted_server import ScriptedServer, error

from ensprompt_chains import EnspromptError, few_shot_chain, load_model, load_recipe
from evaluators import compare, load_study, load_task, run_study
from evaluators.study.dry_run import dry_run


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"model": "gpt-4o"}, "needs a provider"),
        ({"model": "nobody:m"}, "Cannot load"),
        ({"model": "openai:n"}, "No API key"),
        pytest.param(
            {"model": "huggingface:google-bert/bert-base-cased"},
            "non-generating",
            marks=pytest.mark.download,
        ),
        ({"model": "huggingface:openai-community/gpt2", "dtype": "float8"}, "Unknown dtype"),
        pytest.param(
            {"model": "huggingface:openai-community/gpt2", "chat": True},
            "no chat template",
            marks=pytest.mark.download,
        ),
        ({"model": "huggingface:/no/such/folder"}, "Cannot find the model"),
        ({"name": "b", "temprature": 1}, "Unknown option 'temprature'"),
        ({}, "Two models are called"),
    ],
)
def test_a_bad_second_model_is_found_first(study, server, out, second, message):
    with pytest.raises(EnspromptError, match=message):
        run_study(study({}, second), out)
    assert not server.requests
    assert not out.exists()


def test_a_missing_extra_is_found_first(study, server, local, monkeypatch):
    entry = local()
    monkeypatch.setitem(sys.modules, "accelerate", None)
    with pytest.raises(EnspromptError, match=r"ensprompt-chains\[local\]"):
        run_study(study({}, entry))
    assert not server.requests


def test_an_unreachable_second_server_is_found_first(study, server):
    with ScriptedServer() as stopped:
        pass
    with pytest.raises(EnspromptError, match="Cannot reach the server"):
        run_study(study({}, {"name": "b", "base_url": stopped.url}))
    assert not server.requests


@pytest.mark.parametrize("refusal", [error(401), error(404), error(429, "insufficient_quota")])
def test_a_refusing_second_server_is_found_before_weights_load(
    study, server, local, loads, refusal
):
    server.respond = lambda prompt: refusal
    with pytest.raises(EnspromptError):
        run_study(study(local(), {}))
    assert (len(server.requests), loads) == (1, [])


def test_a_model_is_released_before_the_next_loads(study, local, loads, out):
    study = study(local(seed=0), local(seed=1), items=2)
    run_study(study, out)
    assert [(reference(), alive) for reference, alive in loads] == [(None, 0), (None, 0)]
    run_study(study, out)
    assert len(loads) == 2


@pytest.mark.parametrize("chat", [False, True])
def test_a_named_model_gets_the_prompts_of_the_apps_chain(tiny_folder, stored, tmp_path, chat):
    name, options = f"huggingface:{tiny_folder(context=500)}", {"max_tokens": 4, "chat": chat}
    small = {"selectors": "random", "limit": 8}
    model = load_model(name, **options)
    named = compare("demo", name, model_options=options, out=tmp_path / "named", **small)
    assert stored(named) == stored(compare("demo", model, out=tmp_path / "loaded", **small))
    assert named.results[1].shortened
    chain = few_shot_chain(load_recipe(named.folder / named.results[1].recipe), model)
    asked = chain.first.invoke(load_task("demo", limit=8).items[0].inputs)
    assert asked.to_string() == stored(named)[8][0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tasks = [", "not valid TOML"),
        ('tasks = ["demo"]', "needs models"),
        ('tasks = ["demo"]\nmodels = ["openai:m"]\nformat = "err"', "format: Extra inputs"),
        ('tasks = ["demo"]\nmodels = ["openai:m"]\nformats = ["eer"]', "Unknown format 'eer'"),
        ('tasks = ["demo"]\nmodels = ["openai:m"]\nselectors = "bm52"', "selector 'bm52'"),
        ('tasks = ["demo", "gone.csv"]\nmodels = ["openai:m"]', "neither a file nor a task"),
        ('tasks = [{data = "demo", metric = "f2"}]\nmodels = ["openai:m"]', "Unknown metric"),
        ('tasks = ["demo"]\nmodels = ["openai:m"]\nk = 500', "k is 500"),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_bad_study_file(ensprompt, server, tmp_path, out, text, message, flags):
    (tmp_path / "bad.toml").write_text(text)
    done = ensprompt("run", tmp_path / "bad.toml", "--base-url", server.url, "--out", out, *flags)
    assert (done.returncode, server.requests, out.exists()) == (1, [], False)
    assert message in done.stderr


def test_a_dry_run_needs_no_key_and_makes_no_folder(write_study, ensprompt, out):
    done = ensprompt("run", write_study({"model": "openai:m"}), "--dry-run", "--out", out)
    assert "40 calls are still to be made" in done.stdout
    assert "at most 10,240" in done.stdout
    assert "is an estimate" in done.stdout
    assert not out.exists()


def test_a_dry_run_counts_the_calls_that_a_run_then_makes(write_study, server, ensprompt, out):
    def contents():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    path = write_study(selectors=["random", "bm25"], seeds=[0, 1])
    run_study(load_study(path), out, max_calls=33)
    before = contents()
    estimate = json.loads(ensprompt("run", path, "--dry-run", "--json", "--out", out).stdout)
    assert (contents(), len(server.requests)) == (before, 33)
    run_study(load_study(path), out)
    assert estimate["calls"] == len(server.requests) - 33 == 107
    assert estimate["models"][0]["replies"] == 160
    assert dry_run(load_study(path), out).calls == 0


def test_a_dry_run_counts_a_local_models_tokens_exactly(study, local, loads):
    study = study(local(), items=3)
    (estimate,) = dry_run(study).models
    assert (estimate.input_is_exact, estimate.max_output_tokens, loads) == (True, 24, [])
    assert estimate.input_tokens == sum(one.input_tokens for one in run_study(study).results)


def test_a_model_on_the_command_line_can_be_named(write_study, ensprompt, tmp_path):
    options = ["--model", "small=openai:m", "--out", tmp_path / "run", "--json"]
    results = json.loads(ensprompt("run", write_study(items=4), *options).stdout)["results"]

    assert {one["model"] for one in results} == {"small"}
