import hashlib
import json

import pytest
from fake_models import ScriptedLLM

from ensprompt_chains import translation_chain
from evaluators import load_task

# Of the authors' German-English prompts, with a placeholder for each sentence and noun.
DIGESTS = {
    ("alpaca", "vanilla"): "36d40729821a6489",
    ("alpaca", "vanilla-lead-in"): "3c272674fb75b0f5",
    ("alpaca", "word-syntax"): "b53161c2ea15891b",
    ("alpaca", "syntax-word"): "b10df880314c4d79",
    ("alpaca", "different-word-syntax"): "7ba6b71a11aff6bb",
    ("alpaca", "word-semantics"): "38452667cd65c5c3",
    ("alpaca", "err"): "0fdf9f46c2cbedfb",
    ("alpaca", "single-random"): "a7d0f244e2b9c620",
    ("alpaca", "single-example"): "fdc4b0c72150b989",
    ("xglm", "vanilla"): "289c194dac0df436",
    ("xglm", "vanilla-lead-in"): "a79e441950c9d5c8",
    ("xglm", "word-syntax"): "03ec01c7f73e8f4a",
    ("xglm", "syntax-word"): "ccff64c6ee97c444",
    ("xglm", "different-word-syntax"): "f5dfad72b725e5c6",
    ("xglm", "word-semantics"): "7baa51a36ca28cbe",
    ("xglm", "err"): "9a078496d896fb91",
    ("xglm", "single-random"): "7fdceb56bc52ab99",
    ("xglm", "single-example"): "c8389ae9f4e2b336",
}
PAIRS = [
    ("Die Fähre legt ab.", "The ferry is leaving."),
    ("Mein Drachen ist gerissen.", "My kite has torn."),
    ("Wer hat die Feigen?", "Who has the figs?"),
    ("Im Hafen ist es still.", "The harbour is quiet."),
]


def digest(prompt, examples, source, nouns):
    sentences = [sentence for pair in examples for sentence in pair]
    for number, text in enumerate([*sentences, source, *nouns]):
        prompt = prompt.replace(text, f"<{number}>")
    return hashlib.sha256(prompt.encode()).hexdigest()[:16]


def test_the_digests_are_those_of_the_authors_prompts(shared_data):
    lines = (shared_data / "expected/translation_prompts.jsonl").read_bytes().splitlines()
    theirs = {
        (row["layout"], row["format"]): digest(
            row["prompt"], row["examples"], row["source"], row["nouns"]
        )
        for row in map(json.loads, lines)
    }

    assert theirs == DIGESTS


@pytest.mark.parametrize(("layout", "format"), DIGESTS)
def test_prompts_match_the_authors_byte_for_byte(layout, format):
    source = "Die Eule schläft noch."
    nouns = {"err": ["kettle", "meadow"], "single-random": ["kettle"]}.get(format, [])
    options = {"layout": layout, "format": format, "selector": "fixed"}
    chain = translation_chain(
        ScriptedLLM(respond=str), PAIRS, source_language="de", target_language="en", **options
    )
    (template,) = chain.get_prompts()
    prompt = template.replace(nouns=nouns).format(source=source)

    assert digest(prompt, PAIRS, source, nouns) == DIGESTS[layout, format], prompt


@pytest.mark.parametrize("direction", ["de-en", "en-de", "fr-en", "en-fr", "ru-en", "en-ru"])
def test_flores_and_the_pool_point_the_same_way(data, direction):
    task = load_task(direction, data_dir=data / "paper", examples=data / "pools")
    english = "source" if direction.startswith("en") else "target"
    first = {**task.items[0].inputs, "target": task.items[0].target}
    lines = (data / "paper/mt/data/de/test.en").read_bytes().splitlines()

    assert (len(task.items), task.metric) == (len(lines), "comet")
    assert " the " in " ".join(one[english] for one, _ in zip(task.pool, range(20), strict=False))
    assert " that " in first[english]
