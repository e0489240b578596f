"""The evaluator stores the raw replies of a chain with a schema, and validates them on each run."""

import pytest
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate

from ensprompt_chains import few_shot_chain, load_model
from evaluators import compare, evaluate

ROWS = [{"text": city, "place": {"city": city}} for city in ("Oslo", "Rome", "Lima", "Bern")]
FIELDS = {"city": {"type": "string"}, "why": {"type": "string"}}


@pytest.fixture
def score(server, tmp_path):
    server.respond = lambda city: '{"city": 3}' if city == "Oslo" else f'{{"city": "{city}"}}'
    model = load_model("openai:m", base_url=server.url)

    def score(fields):
        prompt = PromptTemplate.from_template("{text}")
        chain = few_shot_chain(prompt, model, schema={"type": "object", "properties": fields})
        result = evaluate(chain, ROWS, target="place", out=tmp_path)
        return result.score, result.unparsed, result.errors

    return score


def test_an_invalid_reply_is_wrong_and_is_not_paid_for_twice(score, server):
    assert score(FIELDS) == score(FIELDS) == (0.75, 1, 0)
    assert len(server.requests) == 4


def test_another_schema_or_order_of_fields_gets_new_replies(score, server):
    score(FIELDS)
    score(dict(reversed(FIELDS.items())))
    score(FIELDS | {"city": {"type": ["string", "integer"]}})

    assert len(server.requests) == 12


def test_new_examples_are_json_in_a_prompt_whose_own_are(server):
    prompt = FewShotPromptTemplate(
        examples=[{"text": "Riga", "place": '{"city": "Riga"}'}],
        example_prompt=PromptTemplate.from_template("{text} {place}"),
        suffix="{text}",
    )
    model = load_model("openai:m", base_url=server.url)
    server.respond = lambda _: '{"city": "Oslo"}'

    compare(ROWS, model, prompt=prompt, selectors=["random"], k=2)

    assert all('{"city": ' in one and "'" not in one for one in server.prompts)
