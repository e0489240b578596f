import json

import pytest
from paper_reference import FILES, qa_prompt

from ensprompt_chains import FORMATS
from evaluators import load_study, run_study

SELECTIONS = ("random", "bm25", "polynomial", "bm25+polynomial", "polynomial+bm25")


def test_the_translation_studies_cover_the_papers_nine_formats():
    main, ablation = load_study("paper/translation"), load_study("paper/ablation")
    assert (
        len({*main.formats, *ablation.formats} & FORMATS.keys() - {"err-fixed", "delimiters"}) == 9
    )
    for study in (main, ablation):
        assert (study.selectors, len(study.seeds), study.k) == (SELECTIONS, 3, (4,))
        assert {(task.metric, task.distinct) for task in study.tasks} == {("comet", False)}
        assert [model.layout for model in study.models] == ["xglm", "alpaca"]


def test_choosing_one_of_a_studys_models_keeps_its_layout():
    (model,) = load_study("paper/translation", model="huggingface:facebook/xglm-7.5B").models
    assert model.layout == "xglm"


@pytest.mark.slow
def test_the_qa_studies_show_the_authors_examples(ensprompt, server, data, tmp_path):
    options = ["--model", "openai:m", "--base-url", server.url, "--metric", "accuracy", "--json"]
    options += ["--limit", 1, "--data-dir", data / "paper", "--out", tmp_path]
    for name in ("paper/qa-small", "paper/qa-gpt"):
        results = json.loads(ensprompt("run", name, *options).stdout)["results"]
        assert [one["n"] for one in results] == [1] * 36
    assert len(server.requests) == 36
    prompts = [
        qa_prompt(data / "paper", name, 0, "vanilla", cot)[0]
        for name in FILES
        for cot in (False, True)
    ]
    published = {prompt.rpartition("\n\n")[0] for prompt in prompts}
    vanilla = {one.rpartition("\n\n")[0] for one in server.prompts if "Examples with" not in one}
    assert len(vanilla & published) == 18


def test_the_translation_studies_run_and_share_replies(server, own_data, need_parser, tmp_path):
    need_parser("de")
    options = {"model": "openai:m", "model_options": {"base_url": server.url}, "metric": "accuracy"}
    options |= {"limit": 1, "data_dir": own_data / "paper", "examples": own_data / "pools"}
    for name, formats in [("paper/translation", 6), ("paper/ablation", 5)]:
        study = load_study(name, **options)
        findings = run_study(study.model_copy(update={"tasks": study.tasks[:1]}), tmp_path / "run")
        assert [one.n for one in findings.results] == [1] * 5 * formats
    assert len(server.prompts) == len(set(server.prompts))
