"""On each public task, a perfect model scores 100% and a constant one its base rate."""

import asyncio
import json
from collections import Counter

import pytest
from fake_models import ScriptedLLM

from ensprompt_chains import few_shot_chain, read_examples
from evaluators import Study, aevaluate, compare, evaluate, load_task, run_study, tune

TASKS = [
    "agnews",
    "banking77",
    "clinc150",
    "geoquery",
    "goemotions",
    "nusax",
    "rte",
    "sst2",
    "trec",
]


@pytest.mark.parametrize("name", TASKS)
def test_every_entry_point_gives_the_known_score(name, shared_data, server, ensprompt, tmp_path):
    test, pool = (
        next((shared_data / "tasks" / name).glob(f"{part}.*")) for part in ("test", "pool")
    )
    *inputs, target = read_examples(test)[0]
    options = {"examples": pool, "inputs": inputs, "target": target, "limit": 30, "seed": 1}
    task = load_task(test, **options)
    cue = f"\n{target.capitalize()}:"
    answers = {
        "\n".join(f"{key.capitalize()}: {item.inputs[key]}" for key in inputs) + cue: item.target
        for item in task.items
    }
    commonest, count = Counter(item.target for item in task.items).most_common(1)[0]

    def perfect(prompt):
        return next(answer for question, answer in answers.items() if prompt.endswith(question))

    for respond, expected in [(perfect, 1), (lambda prompt: commonest, count / 30)]:
        model, server.respond = ScriptedLLM(respond=respond), respond
        chain = few_shot_chain(task.prompt("err", "bm25"), model)
        study = Study.of(
            tasks=[{"data": test, **options}], models=[{"model": model}], selectors="bm25"
        )
        command = [word for key in inputs for word in ("--input", key)]
        command += ["--target", target, "--examples", pool, "--limit", 30, "--seed", 1, "--json"]
        command += ["--model", "openai:m", "--base-url", server.url, "--selectors", "fixed"]
        printed = json.loads(ensprompt("compare", test, *command).stdout)["results"]
        results = [
            *compare(task, model, selectors="random").results,
            *run_study(study).results,
            evaluate(chain, task),
            asyncio.run(aevaluate(chain, task)),
        ]
        scores = [one.score for one in results] + [one["score"] for one in printed]
        assert scores == pytest.approx([expected] * 8)

    tuning = tune(task, ScriptedLLM(respond=perfect), budget=36, k=2, out=tmp_path / "perfect")
    assert [one.score for one in tuning.results] == [1, 1]
    constant = ScriptedLLM(respond=lambda prompt: commonest)
    tuning = tune(task, constant, budget=36, k=2, out=tmp_path / "constant")
    confirmed = constant.seen[-tuning.gain.n :]
    base_rate = sum(perfect(prompt) == commonest for prompt in confirmed) / len(confirmed)
    assert [one.score for one in tuning.results] == pytest.approx([base_rate] * 2)
