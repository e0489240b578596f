"""Drafts, refills and evictions change how many passes a reply takes, and never the reply."""

import json
from functools import cache
from random import Random

import pytest
import torch

from ensprompt_chains.models.huggingface import drafts, network, scheduler

OPENING = "An opening that is long enough to share. "
FAMILIES = ["llama-odd", "llama-odd+hook", "qwen3", "mistral-short-window"]


@pytest.fixture(scope="module")
def drafting(tiny):
    """The odd Llama writes two letters, so many of its drafts are right. Others' seldom are."""

    @cache
    def load(family, **options):
        return tiny(family, repetitive="odd" in family, max_tokens=45, **options)

    return load


def random_prompts(seed, count=6):
    random, opening = Random(seed), OPENING * (seed % 2)
    return [
        opening + "".join(random.choices("ab c", k=random.randint(1, 60))) for _ in range(count)
    ]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(2))
def test_float32_equals_plain_greedy_however_little_room_there_is(
    drafting, plain_greedy, monkeypatch, family, seed
):
    model, prompts = drafting(family), random_prompts(seed)
    expected = [plain_greedy(model, prompt) for prompt in prompts]
    assert len(set(expected)) > 3
    for rows, tokens in [(128, 9999), (2, 9999), (128, 400), (4, 280), (128, 1)]:
        monkeypatch.setattr(scheduler, "MAX_ROWS", rows)
        monkeypatch.setattr(network, "MAX_BATCH_TOKENS", tokens)
        assert model.batch(prompts) == expected
    # Rows now end at different steps, and others take their places.
    monkeypatch.setattr(network, "MAX_BATCH_TOKENS", 400)
    stop = expected[0][20:23]
    assert model.batch(prompts, stop=[stop]) == [one.partition(stop)[0] for one in expected]


def test_a_row_is_evicted_only_once_it_no_longer_fits(tiny, plain_greedy, passes, monkeypatch):
    model = tiny("llama-odd", max_tokens=70)
    monkeypatch.setattr(drafts, "MAX_DRAFT", 0)
    fed = passes(model)
    for letters, columns, evictions in [("abcd", 440, 0), ("efgh", 366, 1)]:
        monkeypatch.setattr(network, "MAX_BATCH_TOKENS", 4 * columns)
        prompts = [letter * 299 for letter in letters]
        fed.clear()
        assert model.batch(prompts) == [plain_greedy(model, prompt) for prompt in prompts]
        assert sum(tokens > 4 for _, tokens in fed) == 4 + evictions


@pytest.mark.parametrize("family", ["llama-odd", "qwen3", "mistral-short-window"])
@pytest.mark.parametrize("seed", range(2))
def test_a_fused_reply_in_bfloat16_does_not_depend_on_its_batch(
    drafting, monkeypatch, family, seed
):
    model, prompts = drafting(family, dtype="bfloat16"), random_prompts(seed, 10)
    together = model.batch(prompts)
    if not model.weights.scheduler().network.is_fused:
        assert torch.backends.cpu.get_cpu_capability() != "AVX512"
        pytest.skip("needs a CPU with AVX-512")
    assert [model.invoke(prompt) for prompt in prompts] == together
    monkeypatch.setattr(drafts, "MAX_DRAFT", 0)
    assert model.batch(prompts) == together


@pytest.mark.parametrize("family", FAMILIES[:2])
@pytest.mark.parametrize("temperature", [0, 0.1])
@pytest.mark.parametrize("schema", [None, {"type": "string", "pattern": "^(ab|aab|bbb){12}$"}])
def test_drafts_change_no_sample_and_break_no_schema(
    drafting, passes, monkeypatch, family, temperature, schema
):
    model = drafting(family).bind(
        temperature=temperature, json_schema=schema and json.dumps(schema)
    )
    prompts, fed = random_prompts(0, 3), passes(drafting(family))
    drafted, count = [model.invoke(prompt) for prompt in prompts], len(fed)
    assert model.batch(prompts) == drafted
    assert not temperature or model.batch(prompts, temperature=0) != drafted
    monkeypatch.setattr(drafts, "MAX_DRAFT", 0)
    fed.clear()
    assert [model.invoke(prompt) for prompt in prompts] == drafted
    assert count < len(fed)


def test_a_reply_that_repeats_its_prompt_takes_few_passes(saying, passes):
    query = "SELECT name FROM singer WHERE age > 30 ORDER BY name;"
    model = saying(query)
    fed = passes(model)
    assert model.invoke(f"Q: Who is old?\nA: {query}\n\nQ: Who is not young?\nA: ") == query
    assert len(fed) < len(query) / 5


@pytest.mark.parametrize(
    ("options", "reply"), [({"stop": ["g"]}, "abcdef"), ({"max_tokens": 9}, "abcdefghi")]
)
def test_a_reply_ends_in_the_middle_of_a_draft(saying, options, reply):
    result = saying("abcdefghijkl").generate(["A:abcdefghijkl A:"], **options).generations[0][0]
    assert result.text == reply
    assert result.generation_info["output_tokens"] == len(reply) + ("stop" in options)


def test_one_rows_draft_does_not_pad_a_whole_batch(tiny, passes):
    model = tiny("llama+hook", max_tokens=20)
    model.pipeline.model.lm_head.weight.data.zero_()  # It writes the first token for ever.
    fed = passes(model)
    model.batch(["<unk>" * 20, *(f"{number} is another prompt" for number in range(10, 40))])
    first_step = next(shape for shape in fed if shape[0] == 31)
    assert first_step == (31, 1)
