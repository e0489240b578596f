"""A stored reply is used whenever it is right, and never when it is stale."""

import shutil
from functools import partial

import pytest
from fake_models import ScriptedLLM
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import LLM
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from scripted_server import ScriptedServer

from ensprompt_chains import load_model
from evaluators import compare, load_findings, load_study, run_study

SMALL = {"selectors": "random", "limit": 5}


@pytest.fixture
def calls_after(study, server, out):
    """How many calls a study makes in a folder that holds the plain one's 40 replies."""
    run_study(study(), out)

    def count(changed):
        server.requests.clear()
        run_study(changed, out)
        return len(server.requests)

    return count


@pytest.mark.parametrize(
    ("change", "calls"),
    [
        ({"name": "mine", "api_key": "new-key", "timeout": 9, "concurrency": 2}, 0),
        ({"temperature": 0.5}, 40),
        ({"max_tokens": 9}, 40),
        ({"reasoning_effort": "low"}, 40),
    ],
)
def test_a_changed_setting(study, calls_after, change, calls):
    assert calls_after(study(change)) == calls


def test_a_changed_model_or_server(study, server, calls_after):
    assert calls_after(study({"model": "openai:other", "base_url": server.url})) == 40
    with ScriptedServer() as other:
        assert calls_after(study({"base_url": other.url})) == 0
    assert len(other.requests) == 40


@pytest.mark.parametrize(
    ("wider", "calls"),
    [
        ({"items": 25}, 10),
        ({"formats": ["err", "word-syntax"]}, 20),
        ({"selectors": ["random", "bm25"]}, 40),
        ({"seeds": [0, 1]}, 40),
    ],
)
def test_a_widened_study_pays_for_what_is_new(study, calls_after, wider, calls):
    assert calls_after(study(**wider)) == calls


def test_a_model_can_be_added_once_the_first_ones_server_is_gone(study, server, out):
    with ScriptedServer() as gone:
        first = {"name": "first", "base_url": gone.url}
        run_study(study(first), out)
    assert [one.n for one in run_study(study(first, {}), out).results] == [20] * 4
    assert len(server.requests) == 40


def test_a_changed_data_file(write_study, calls_after, tmp_path, out):
    path, data = write_study(), tmp_path / "tickets.csv"
    data.write_text(data.read_text().replace("Order 3 ", "Parcel 3 "))
    assert calls_after(load_study(path)) == 2
    before = load_findings(out).results[0].score
    data.write_text(data.read_text().replace("billing", "returns").replace("account", "returns"))
    calls_after(load_study(path))
    assert load_findings(out).results[0].score == run_study(load_study(path)).results[0].score
    assert load_findings(out).results[0].score != before


def test_a_prompt_that_seeds_share_is_asked_once(study, server):
    run_study(study(selectors="bm25", formats="vanilla", seeds=[0, 1, 2]))
    assert len(server.requests) == 20


def test_changed_weights_in_the_same_folder(study, tiny_folder, stored, tmp_path, out):
    entry = {"model": "huggingface:weights", "max_tokens": 4}  # Beside the study file.
    shutil.copytree(tiny_folder(seed=0), tmp_path / "weights")
    before = stored(run_study(study(entry, items=3), out))
    assert not run_study(study(entry, items=3), out, max_calls=0).results[0].pending
    shutil.copy(tiny_folder(seed=1) / "model.safetensors", tmp_path / "weights")
    after = stored(run_study(study(entry, items=3), out))
    assert after == stored(run_study(study(entry, items=3), tmp_path / "fresh")) != before


def test_weights_changed_in_memory(tiny_folder, out):
    model = load_model(f"huggingface:{tiny_folder()}", max_tokens=2)
    compare("demo", model, out=out, **SMALL)
    assert compare("demo", model, out=out, max_calls=0, **SMALL).results[0].n == 5
    model.pipeline.model.lm_head.weight.data[5, 5] += 1
    assert compare("demo", model, out=out, max_calls=0, **SMALL).results[0].n == 0


def test_a_local_models_own_schema(tiny_folder, out):
    def replies(options, **limits):
        model = load_model(f"huggingface:{tiny_folder()}", max_tokens=2, **options)
        return compare("demo", model, out=out, **SMALL, **limits).results[0].n

    assert [replies({}), replies({"json_schema": '{"type": "object"}'}, max_calls=0)] == [5, 0]


def test_a_stock_pipelines_changed_setting(tiny_folder, out):
    from langchain_huggingface import HuggingFacePipeline
    from transformers import pipeline

    def replies(length, **options):
        built = pipeline("text-generation", str(tiny_folder()), max_new_tokens=length)
        model = HuggingFacePipeline(pipeline=built)
        return compare("demo", model, out=out, **SMALL, **options).results[0].n

    assert [replies(2), replies(2, max_calls=0), replies(3, max_calls=0)] == [5, 5, 0]


def test_stock_models_are_told_apart(server, out):
    def calls(model):
        server.requests.clear()
        compare("demo", model, out=out, **SMALL)
        return len(server.requests)

    def stock(path=""):
        return ChatOpenAI(model="m", base_url=server.url + path, api_key="unused")

    assert [calls(stock()), calls(stock().with_retry()), calls(stock("/b"))] == [10, 0, 10]
    assert calls(stock().bind(top_p=0.5)) == 10


def test_a_function_in_a_field_is_the_same_only_as_that_very_object(out):
    def calls(respond):
        model = ScriptedLLM(respond=respond)
        compare("demo", model, out=out, **SMALL)
        return len(model.seen)

    billing, returns = (partial("{}".format, word) for word in ("billing", "returns"))
    assert [calls(billing), calls(billing), calls(returns)] == [10, 0, 10]


def test_a_renamed_class_or_a_new_default_costs_no_call(server, out):
    class Upgraded(ChatOpenAI):
        new_option: str = "a default of a later release"

    settings = {"model": "m", "base_url": server.url, "api_key": "unused"}
    compare("demo", ChatOpenAI(**settings), out=out, **SMALL)
    compare("demo", Upgraded(**settings, streaming=False, timeout=5), out=out, **SMALL)
    assert len(server.requests) == 10


def test_a_users_classes_are_known_by_their_settings_or_else_by_their_names(out):
    def model(name, **fields):
        namespace = {"_llm_type": "custom", "_call": lambda *_, **__: calls.append(1) or "billing"}
        namespace |= {"__annotations__": dict.fromkeys(fields, str), "__module__": __name__}
        return type(name, (LLM,), namespace | dict.fromkeys(fields, ""))(**fields)

    calls, counts = [], []
    for one in (model("A"), model("B"), model("A", url="a"), model("B", url="a", region="")):
        compare("demo", one, out=out, **SMALL)
        counts.append(len(calls))
    assert counts == [10, 20, 30, 30]


def test_a_model_with_fallbacks_resumes_unless_a_fallback_changes(server, out):
    def calls(spare):
        first, second = (load_model(name, base_url=server.url) for name in ("openai:m", spare))
        server.requests.clear()
        compare("demo", first.with_fallbacks([second]), out=out, **SMALL)
        return len(server.requests)

    assert [calls("openai:a"), calls("openai:a"), calls("openai:b")] == [10, 0, 10]


def test_the_replies_of_arbitrary_code_are_never_reused(out):
    seen = []
    for _ in range(2):
        compare("demo", RunnableLambda(lambda x: seen.append(x) or "billing"), out=out, **SMALL)
    assert len(seen) == 20
    assert "does not reuse its replies" in str(load_findings(out))


@pytest.mark.parametrize(("name", "notes"), [("gpt-4o", 0), ("gpt-5", 1)])
def test_a_model_that_drops_its_temperature_is_pointed_out(study, server, name, notes):
    findings = run_study(study({"model": f"openai:{name}", "base_url": server.url}, items=2))
    assert sum("does not decode greedily" in note for note in findings.notes) == notes


def test_an_edited_prompt_shows_no_old_replies(out):
    def prompt(label):
        return FewShotPromptTemplate(
            examples=[{"ticket": "Hi", "team": label}, {"ticket": "Bye", "team": label}],
            example_prompt=PromptTemplate.from_template("{ticket}: {team}"),
            suffix="{ticket}:",
        )

    model = ScriptedLLM(respond=lambda prompt: "billing")

    def replies(label, **options):
        findings = compare("demo", model, prompt=prompt(label), limit=5, out=out, **options)
        return [result.n for result in findings.results]

    assert replies("billing") == replies("billing", max_calls=0) == [5, 5]
    assert replies("returns", max_calls=0) == [0, 0]


def test_a_cache_hit_costs_no_tokens(server):
    model = load_model("openai:m", base_url=server.url, cache=InMemoryCache())
    first, second = (compare("demo", model, **SMALL).results[0] for _ in range(2))
    assert (first.input_tokens, first.output_tokens) == (250, 10)
    assert (second.input_tokens, second.output_tokens, len(server.requests)) == (0, 0, 10)
