import json

import pytest
from fake_models import ScriptedLLM

from ensprompt_chains import translation_chain
from evaluators import load_task


def test_prompts_match_the_authors_byte_for_byte(shared_data):
    lines = (
        (shared_data / "expected/translation_prompts.jsonl")
        .read_text(encoding="utf-8")
        .splitlines()
    )

    assert len(lines) == 18
    for row in map(json.loads, lines):
        model = ScriptedLLM(respond=str)
        languages = {key: row[key] for key in ("source_language", "target_language")}
        options = {"layout": row["layout"], "format": row["format"], "selector": "fixed"}
        chain = translation_chain(model, row["examples"], **languages, **options)
        template = chain.steps[1].replace(nouns=row["nouns"])
        assert template.format(source=row["source"]) == row["prompt"]


@pytest.mark.parametrize("direction", ["de-en", "en-de", "fr-en", "en-fr", "ru-en", "en-ru"])
def test_flores_and_the_pool_point_the_same_way(shared_data, direction):
    task = load_task(direction, data_dir=shared_data / "paper", examples=shared_data / "pools")
    english = "source" if direction.startswith("en") else "target"
    first = {**task.items[0].inputs, "target": task.items[0].target}

    assert (len(task.items), task.metric) == (1012, "comet")
    assert " the " in " ".join(one[english] for one, _ in zip(task.pool, range(20), strict=False))
    assert " that " in first[english]
