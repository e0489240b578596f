"""Label scores from a server's log-probabilities, or else from the reply."""

import asyncio
import math
import random
import threading
import time

import numpy as np
import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import FakeListLLM
from langchain_core.prompt_values import StringPromptValue
from langchain_core.runnables import RunnableLambda
from provider_servers import Reply
from scripted_server import Raw, completion, error

from ensprompt_chains import ModelError, ModelUnavailableError
from ensprompt_chains.concurrency import run_in_thread
from ensprompt_chains.errors import ServiceError
from ensprompt_chains.models.faults import fault_of
from ensprompt_chains.models.registry import backend_for

LABELS = ["billing", "refund", "shipping"]
NAMED = [1 / 30, 28 / 30, 1 / 30]
UNIFORM = [1 / 3] * 3


@pytest.fixture
def server(serve):
    return serve("openai")


def outcomes(model, labels=LABELS, count=1):
    prompts = [StringPromptValue(text=str(i)) for i in range(count)]
    return backend_for(model).score(prompts, [[f" {label}\n" for label in labels]] * count)


def score(model, labels=LABELS, count=1):
    scores = outcomes(model, labels, count)
    assert all(one.hidden_states is None for one in scores)
    assert all(np.isfinite(one.log_probabilities).all() for one in scores)
    return np.exp([one.log_probabilities for one in scores]).squeeze()


def with_logprobs(*steps, text=None):
    """Each step maps tokens to probabilities, and its first token is the one chosen."""

    def entry(token, chance):
        raw = token if isinstance(token, bytes) else token.encode()
        logprob = math.log(chance) if chance else -9999.0
        return {"token": raw.decode(errors="replace"), "bytes": list(raw), "logprob": logprob}

    tops = [[entry(*pair) for pair in step.items()] for step in steps]
    reply = completion(text or b"".join(bytes(top[0]["bytes"]) for top in tops).decode())
    content = [top[0] | {"top_logprobs": top} for top in tops]
    reply.body["choices"][0]["logprobs"] = {"content": content}
    return reply


SURE = {"billing": 0.5, "refund": 0.3, "shipping": 0.2}


@pytest.mark.parametrize(
    ("labels", "steps", "expected"),
    [
        # A label's later tokens do not count against it.
        (LABELS, [{"bill": 0.5, "ref": 0.3, "sh": 0.2}, {"ing": 0.1}], [0.5, 0.3, 0.2]),
        # Spellings add up, and other words drop out.
        (
            LABELS,
            [{"refund": 0.2, " Refund": 0.1, "The": 0.5, "billing": 0.1, "SH": 0.1}],
            [0.2, 0.6, 0.2],
        ),
        (LABELS, [{"**": 1}, SURE, {"**": 1}], [0.5, 0.3, 0.2]),
        (LABELS, [{"It": 0.9, "refund": 0.1}, {" is ": 1}, SURE, {".": 1}], [0.5, 0.3, 0.2]),
        (LABELS, [{"<think>": 1}, {"billing": 1}, {"</think>": 1}, SURE], [0.5, 0.3, 0.2]),
        (LABELS, [{"Hmm": 0.5, "billing": 0.1, "refund": 0.3, "ship": 0.1}], [0.2, 0.6, 0.2]),
        (LABELS, [{"Hmm": 0.5, "Well": 0.1}], UNIFORM),
        # Greedy decoding takes the shared beginning, but the other label is likelier.
        (
            ["card lost", "card late", "refund"],
            [{"card": 0.6, "ref": 0.4}, {" l": 0.5}, {"ost": 0.3, "ate": 0.2}],
            [0.36, 0.24, 0.4],
        ),
        (
            ["card lost", "card late", "refund"],
            [{"ref": 0.6, "card": 0.4}, {"und": 1}],
            [0.2, 0.2, 0.6],
        ),
        (
            ["card", "card lost"],
            [{"card": 1}, {" lost": 0.7, "<|end|>": 0.1, "": 0.1, ".": 0.1}],
            [0.3, 0.7],
        ),
        (["card", "card lost"], [{"card": 1}], [0.95, 0.05]),
        (["1", "10", "-1"], [{"1": 0.8, "-": 0.2}, {"0": 0.75, "\n": 0.25}], [0.2, 0.6, 0.2]),
        (
            ["valid", "invalid"],
            [{"in": 0.6, "valid": 0.2, "validity": 0.2}, {"valid": 1}],
            [0.25, 0.75],
        ),
        (["us", "US"], [{"US": 0.7, "us": 0.3}], [0.3, 0.7]),
        (
            ["да", "нет"],
            [{b"\xd0": 1}, {b"\xb4": 0.7, b"\x9d": 0.1, b"\xbd": 0.2}, {"а": 1}],
            [0.7, 0.3],
        ),
    ],
)
def test_probabilities_along_the_reply(server, labels, steps, expected):
    server.respond = lambda prompt: with_logprobs(*steps)
    assert score(server.load(), labels) == pytest.approx(expected, abs=1e-6)


def test_a_label_that_is_not_listed_is_below_those_that_are(server):
    server.respond = lambda prompt: with_logprobs({"billing": 0.5, "refund": 0.01})
    billing, refund, shipping = score(server.load())
    assert billing / refund == pytest.approx(50)
    assert 0 < shipping < refund


def test_the_label_spelled_gets_its_true_probability(server):
    """A made-up model with known probabilities, which writes one letter a token."""
    dice, model = random.Random(0), server.load()
    for _ in range(30):
        labels = sorted({"".join(dice.choices("xyz", k=dice.randint(1, 3))) for _ in range(8)})
        weights = np.array([dice.random() + 0.01 for _ in labels])
        truth = dict(zip(labels, weights / weights.sum(), strict=True))
        spelled, steps = dice.choice(labels), []

        def mass(prefix, truth=truth):
            return sum(p for label, p in truth.items() if f"{label}\n".startswith(prefix))

        for i, letter in enumerate(f"{spelled}\n"):
            before = spelled[:i]
            steps.append({one: mass(before + one) / mass(before) for one in f"{letter}xyz\n"})
        server.respond = lambda prompt, steps=steps: with_logprobs(*steps)
        scores = score(model, labels)
        assert scores.sum() == pytest.approx(1)
        assert scores[labels.index(spelled)] == pytest.approx(truth[spelled], abs=1e-6)


@pytest.mark.parametrize(
    ("refuses", "status", "attempts", "expected"),
    [
        (lambda request: False, 400, 1, [0.5, 0.3, 0.2]),
        (lambda request: "grammar" in request, 422, 2, [0.5, 0.3, 0.2]),
        (lambda request: request.get("top_logprobs", 0) > 5, 400, 3, [0.5, 0.3, 0.2]),
        (lambda request: "logprobs" in request, 403, 4, NAMED),
        (lambda request: "logprobs" in request, 500, 4, NAMED),
    ],
)
def test_what_a_server_accepts_is_found_out_once(server, refuses, status, attempts, expected):
    def respond(prompt):
        request = server.requests[-1]
        if refuses(request):
            forbidden = "You are not allowed to request logprobs from this model"
            return error(status, message=forbidden if status in (403, 500) else "Not allowed.")
        return with_logprobs(SURE) if "logprobs" in request else "It is a refund."

    server.respond = respond
    model = server.load(max_concurrency=1)
    assert score(model, count=3) == pytest.approx(np.array([expected] * 3))
    assert score(model.with_retry()) == pytest.approx(expected)
    assert len(server.requests) == attempts + 3


def test_a_constraint_joins_the_models_own_options_unless_it_thinks(server):
    score(server.load(extra_body={"top_k": 2}), ['say "hi"', "é"])
    score(server.load("qwen3"))
    constrained, thinking = server.requests
    assert constrained["grammar"] == 'root ::= "say \\"hi\\"" | "é"'
    assert constrained["structured_outputs"] == {"choice": ['say "hi"', "é"]}
    assert constrained["top_k"] == 2
    assert "grammar" not in thinking


@pytest.mark.parametrize(
    "refusal",
    [
        completion("refund", "content_filter"),
        completion(None, refusal="No."),
        completion("", "length"),
        error(400, "content_filter"),
        error(400, message="content filter"),
        error(400, "invalid_prompt", "Invalid prompt: it was flagged as potentially violating..."),
        error(400, "context_length_exceeded"),
        error(400, message="This model's maximum context length is 512 tokens."),
        Raw(403, b"<html>Blocked</html>"),
    ],
)
def test_a_refused_prompt_is_sent_once_and_spoils_no_other(server, refusal):
    server.respond = lambda prompt: with_logprobs(SURE) if prompt == "1" else refusal
    first, second, third = outcomes(server.load(), count=3)
    assert np.exp(second.log_probabilities) == pytest.approx([0.5, 0.3, 0.2])
    assert {fault_of(first), fault_of(third)} <= {"rejected", "cut_off"}
    assert [request["top_logprobs"] for request in server.requests] == [20] * 3


@pytest.mark.parametrize(
    ("fault", "raised"),
    [("busy", ServiceError), ("key", ModelUnavailableError), ("too long", ModelError)],
)
def test_other_faults_are_returned_and_teach_nothing(server, fault, raised):
    model = server.load()
    server.respond = lambda prompt: server.fault(fault)
    assert isinstance(*outcomes(model), raised)
    server.respond = lambda prompt: with_logprobs(SURE)
    score(model)
    assert "grammar" in server.requests[-1]


def test_without_log_probabilities_the_reply_is_read(provider):
    ending = "refusal" if "refusal" in provider.endings else "length"
    replies = ["**Refund**", "I cannot tell.", Reply("", ending)]
    provider.respond = lambda prompt: replies[int(prompt)]
    named, unsure, refused = outcomes(provider.load(), count=3)
    assert np.exp(named.log_probabilities) == pytest.approx(NAMED)
    assert np.exp(unsure.log_probabilities) == pytest.approx(UNIFORM)
    assert isinstance(refused, ModelError)


@pytest.mark.parametrize(("fault", "calls"), [("too long", 6), ("broken", 3), ("key", 1)])
def test_only_a_service_that_is_down_stops_the_calls(provider, fault, calls):
    provider.respond = lambda prompt: provider.fault(fault)
    one_at_a_time = {"max_concurrency": 1}
    scorer = RunnableLambda(lambda count: outcomes(provider.load(), count=count))
    assert all(isinstance(one, Exception) for one in scorer.invoke(6, one_at_a_time))
    assert len(set(provider.prompts)) == calls


def test_the_responses_api_has_its_reply_read(server):
    content = [{"type": "output_text", "text": "refund", "annotations": []}]
    output = [{"type": "message", "id": "1", "role": "assistant", "content": content}]
    server.respond = lambda prompt: Raw(200, {"id": "1", "model": "m", "output": output})
    assert score(server.load(use_responses_api=True)) == pytest.approx(NAMED)
    assert len(server.requests) == 1


def test_any_runnable_is_read():
    runs_on = FakeListLLM(responses=[" refund\n\nTicket: Where is it?\nThe label is shipping."])
    assert score(runs_on) == pytest.approx(NAMED)
    assert score(RunnableLambda(lambda prompt: 2), ["1", "2", "3"]) == pytest.approx(NAMED)
    assert score(runs_on, []).size == 0


def test_an_async_only_model_is_awaited():
    async def model(prompt):
        return "refund"

    scores = asyncio.run(run_in_thread(score, RunnableLambda(model), LABELS, 2))
    assert scores == pytest.approx(np.array([NAMED] * 2))


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_overlap_within_the_limit_and_count_their_tokens(server, is_async):
    together, busy, seen = threading.Barrier(3, timeout=20), set(), []

    def respond(prompt):
        if prompt != "0":  # The first goes alone, to find out what the server accepts.
            busy.add(prompt)
            together.wait()
            time.sleep(0.05)
            seen.append(len(busy))
            busy.remove(prompt)
        return with_logprobs(SURE)

    server.respond = respond
    arguments = server.load(max_concurrency=3), LABELS, 7
    with get_usage_metadata_callback() as usage:
        asyncio.run(run_in_thread(score, *arguments)) if is_async else score(*arguments)
    assert max(seen) == 3
    assert usage.usage_metadata["m"]["input_tokens"] == 7 * 50
