"""A prompt that the model refuses, and a service that fails, in fitting and afterwards."""

import re

import numpy as np
import pytest
from scripted_server import completion, error

from ensprompt_chains import (
    InputError,
    ModelError,
    ModelUnavailableError,
    classification_chain,
    load_chain,
    load_model,
)
from ensprompt_chains.errors import ServiceError
from ensprompt_chains.models.backend import Backend, LabelScores

KEY = "k3y-for-the-test-server"
FILTERED = error(400, message=f"content filter, for {KEY}")
TOO_LONG = error(400, message="This model's maximum context length is 512 tokens.")


@pytest.fixture
def model(server):
    return load_model("openai:m", base_url=server.url, api_key=KEY, max_retries=0)


@pytest.fixture
def fail(server, oracle):
    """Makes the server fail for the tickets whose number passes a test."""

    def when(test, failure):
        def respond(prompt):
            number = int(re.findall(r"\d+", prompt)[-1])
            return failure if test(number) else oracle.respond(prompt)

        server.respond = respond

    return when


def number_of(row):
    return int(row["text"].split()[-1])


@pytest.mark.parametrize("failure", [FILTERED, TOO_LONG, completion(None, refusal="No.")])
def test_the_fit_leaves_out_the_rows_that_fail(
    server, model, fail, tickets, accuracy, tmp_path, failure
):
    rows = tickets(60, vague=0.4)
    refused = {number_of(row) for row in rows[::4]}
    fail(refused.__contains__, failure)

    with pytest.warns(UserWarning, match="no answer for 15 of 60 examples") as caught:
        chain = classification_chain(model, rows, skip_sure=False)

    assert KEY not in str(caught[0].message)
    assert len(server.requests) == 60
    chain.save(tmp_path / "chain.json")
    loaded = load_chain(tmp_path / "chain.json", model)
    assert accuracy(loaded, tickets(20, seed=1, vague=0.6)) >= 0.95


def test_too_few_answers_are_an_error(model, fail, tickets):
    rows = tickets(20)
    fail({number_of(row) for row in rows[4:]}.__contains__, FILTERED)

    with pytest.raises(ModelError, match=r"16 of 20 examples.*too few.*content filter"):
        classification_chain(model, rows)


@pytest.mark.parametrize(
    ("failure", "raised", "calls"),
    [
        (FILTERED, ModelError, 32),
        (error(500), ServiceError, 3),
        (error(401), ModelUnavailableError, 1),
    ],
)
def test_a_model_that_never_answers_is_soon_given_up(
    server, model, tickets, failure, raised, calls
):
    server.respond = lambda prompt: failure

    with pytest.raises(raised):
        classification_chain(model, tickets(90))

    assert len(server.requests) == calls


def test_a_passing_fault_costs_only_its_row(server, model, fail, tickets):
    rows = tickets(40)
    fail(number_of(rows[7]).__eq__, error(503))

    with pytest.warns(UserWarning, match="no answer for 1 of 40 examples"):
        classification_chain(model, rows)

    assert len(server.requests) == 40


@pytest.mark.parametrize("failure", [error(503), error(429, "insufficient_quota")])
def test_an_outage_keeps_the_fit_only_if_most_calls_were_made(
    server, model, fail, tickets, failure
):
    fail(lambda _: len(server.requests) > 64, failure)
    with pytest.warns(UserWarning, match="calibrated on the other 64"):
        classification_chain(model, tickets(120))
    assert len(server.requests) < 64 + 32

    server.requests.clear()
    with pytest.raises((ServiceError, ModelUnavailableError)):
        classification_chain(model, tickets(150))


def test_a_refused_input_is_decided_from_the_examples(server, model, fail, tickets):
    fail((13).__eq__, FILTERED)
    chain = classification_chain(model, tickets(12), skip_sure=False)
    server.requests.clear()

    refused, answered = chain.batch(["a refund 13", "hello 4"])

    alone = chain.without_model().invoke("a refund 13")
    assert refused.probabilities == pytest.approx(alone.probabilities)
    assert (refused.used_model, answered.used_model, answered.label) == (False, True, "account")
    assert len(server.requests) == 2
    assert chain.invoke("a refund 13") == alone


@pytest.mark.parametrize("failure", [TOO_LONG, error(400), error(500)])
def test_any_other_failure_of_an_input_is_raised(model, fail, tickets, failure):
    fail((13).__eq__, failure)
    chain = classification_chain(model, tickets(12), skip_sure=False)

    with pytest.raises(ModelError):
        chain.invoke("a refund 13")


def test_a_bug_in_the_model_is_not_skipped(tickets, oracle):
    rows, answer = tickets(12), oracle.respond
    oracle.respond = lambda prompt: 1 / 0 if len(oracle.seen) == 12 else answer(prompt)

    with pytest.raises(ZeroDivisionError):
        classification_chain(oracle, rows)


@pytest.mark.parametrize("room", [None, 1000])
def test_a_row_that_is_too_long_for_a_local_model_is_left_out(tickets, oracle, room):
    """It is found in rendering if the model states its limit, and otherwise in scoring."""

    class Local(Backend):
        is_local, max_prompt_tokens = True, room

        def score(self, prompts, continuations, *, depths=()):
            if any("endless" in prompt.text.splitlines()[-2] for prompt in prompts):
                raise InputError("Shorten the prompt.")
            draw = np.random.default_rng(0)
            return [LabelScores(np.zeros(3), draw.normal(size=(5, 4))) for _ in prompts]

    rows = tickets(45)
    rows[::15] = [row | {"text": "endless " * 600 + row["text"]} for row in rows[::15]]

    with pytest.warns(UserWarning, match=r"no answer for 3 of 33 .*Shorten the"):
        chain = classification_chain(Local(oracle), rows)

    chain.upsert_example({"text": "endless " * 600, "label": "account"})
    assert chain.invoke("my refund").label == "billing"
    with pytest.raises(InputError, match="Shorten"):
        chain.invoke("endless " * 601)
