"""An app's class fills in defaults that the targets leave out. That makes no reply wrong."""

import json
import re
from dataclasses import dataclass

import pytest
from fake_models import ScriptedLLM
from langchain_core.prompts import PromptTemplate
from pydantic import BaseModel, Field

from evaluators import compare, evaluate


class Room(BaseModel):
    beds: int = 1
    view: str | None = None


class Stay(BaseModel):
    city: str
    nights: int = 1
    tags: list[str] = Field(default_factory=list)
    rooms: list[Room] | None = None


BRIEF = [
    {"city": "Bern"},
    {"city": "Oslo", "nights": 2},
    {"city": "Riga", "rooms": [{"view": "sea"}]},
]
WHOLE = [Stay(**one).model_dump() for one in BRIEF]
PROMPT = PromptTemplate.from_template("{text}")


def rows(targets):
    return [{"text": f"item{i}", "stay": one} for i, one in enumerate(targets)]


def replying(objects):
    return ScriptedLLM(
        respond=lambda text: json.dumps(objects[int(re.findall(r"item(\d)", text)[-1])])
    )


def score(targets, model, **options):
    findings = compare(rows(targets), model, formats="vanilla", selectors="bm25", k=1, **options)
    return findings.results[0].score


@pytest.mark.parametrize("targets", [BRIEF, WHOLE], ids=["brief", "whole"])
def test_a_model_with_its_own_class_is_right_when_it_writes_the_target(targets):
    assert score(targets, replying(BRIEF) | Stay.model_validate_json) == 1


@pytest.mark.parametrize("targets", [BRIEF, WHOLE], ids=["brief", "whole"])
@pytest.mark.parametrize("replies", [BRIEF, WHOLE], ids=["brief", "whole"])
def test_with_a_schema_a_field_left_out_is_its_default(targets, replies):
    app = PROMPT | replying(replies) | Stay.model_validate_json

    assert score(targets, replying(replies), schema=Stay) == 1
    assert evaluate(app, rows(targets), schema=Stay).score == 1


def test_a_default_in_place_of_another_value_is_wrong():
    replies = [BRIEF[0], {"city": "Oslo"}, BRIEF[2] | {"tags": ["late"]}]

    assert score(BRIEF, replying(replies), schema=Stay) == pytest.approx(1 / 3)


def test_a_chain_that_validates_nothing_may_leave_defaults_out():
    assert evaluate(PROMPT | replying(BRIEF), rows(BRIEF), schema=Stay).score == 1


def test_targets_may_be_dataclasses():
    @dataclass
    class Place:
        city: str

    cities = ["Bern", "Oslo", "Riga"]
    assert score(map(Place, cities), replying([{"city": one} for one in cities])) == 1
