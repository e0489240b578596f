"""What the model is asked, what that costs, and what it adds."""

import asyncio
import random

import pytest
from fake_models import ScriptedChat, ScriptedLLM
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.prompts import ChatPromptTemplate, FewShotPromptTemplate, PromptTemplate

from ensprompt_chains import (
    BM25ExampleSelector,
    ClassificationChain,
    ERRPromptTemplate,
    InputError,
    Recipe,
    classification_chain,
    hold_out,
    load_chain,
)

EXAMPLE = PromptTemplate.from_template("Ticket: {text}\nTeam: {label}")
SUFFIX = "Ticket: {input}\nTeam:"


def times_the_input_is_shown(prompt):
    return prompt.count(prompt.splitlines()[-2].partition(": ")[2])


def test_the_model_settles_what_the_examples_cannot(tickets, oracle, accuracy):
    chain = classification_chain(oracle, tickets(120, vague=0.4))
    rows = tickets(90, seed=1, vague=0.4)

    assert accuracy(chain, rows) > 0.97
    assert accuracy(chain.without_model(), rows) < 0.85


@pytest.mark.parametrize("replies", [["billing"], ["billing", "account", "shipping"], ["Hm.", ""]])
def test_a_useless_model_does_no_harm(tickets, accuracy, replies):
    model = ScriptedLLM(respond=lambda prompt: random.Random(prompt).choice(replies))

    chain = classification_chain(model, tickets(60), skip_sure=False)

    assert accuracy(chain, tickets(60, seed=1)) > 0.95


def test_a_hosted_model_is_spared_the_sure_inputs(tickets, oracle, accuracy):
    chain = classification_chain(oracle, tickets(150, vague=0.3))
    rows = tickets(90, seed=1, vague=0.3)
    oracle.seen.clear()

    decisions = chain.batch(rows)

    assert len(oracle.seen) == sum(one.used_model for one in decisions) < 45
    assert accuracy(chain, rows) > 0.97
    assert all(one.used_model for one in chain.with_options(skip_sure=False).batch(rows))


@pytest.mark.parametrize(("shots", "max_calls", "calls"), [("auto", 10, 10), ("fixed", None, 45)])
def test_fitting_makes_the_calls_that_it_announces(tickets, oracle, shots, max_calls, calls):
    section = {"input_keys": ["text"], "target": "label", "shots": shots, "max_calls": max_calls}
    recipe = Recipe(format="vanilla", classifier=section)

    announced = ClassificationChain.calls_to_fit(recipe, tickets(60), oracle)
    assert not oracle.seen
    ClassificationChain.fit(recipe, tickets(60), oracle)

    assert announced == len(oracle.seen) == calls


def prompts_over(rows):
    selector = BM25ExampleSelector(rows, k=3)
    parts = {"example_prompt": EXAMPLE, "suffix": SUFFIX}
    return {
        "default": None,
        "ours": ERRPromptTemplate(example_selector=selector, **parts),
        "stock": FewShotPromptTemplate(examples=rows[:4], input_variables=["input"], **parts),
        "stock with all": FewShotPromptTemplate(examples=rows, input_variables=["input"], **parts),
        "spelled out": PromptTemplate.from_template(EXAMPLE.format(**rows[0]) + "\n\n" + SUFFIX),
    }


@pytest.mark.parametrize("kind", ["default", "ours", "stock", "stock with all", "spelled out"])
def test_no_example_is_in_its_own_prompt(tickets, oracle, accuracy, kind):
    rows = tickets(30, vague=0.5)

    chain = classification_chain(oracle, rows + rows[:6], prompt=prompts_over(rows)[kind])

    assert len(oracle.seen) >= 26
    assert {times_the_input_is_shown(prompt) for prompt in oracle.seen} == {1}
    assert accuracy(chain, tickets(30, seed=1, vague=0.5)) > 0.9


def test_an_evaluated_example_is_not_in_its_own_prompt(tickets, oracle):
    rows = tickets(30)
    chain = classification_chain(oracle, rows, skip_sure=False)
    oracle.seen.clear()

    with hold_out(["text"], rows):
        chain.batch(rows)

    assert [times_the_input_is_shown(prompt) for prompt in oracle.seen] == [1] * 30


def test_a_chat_prompt_is_given_a_shortlist_of_many_labels():
    rows = [{"text": f"w{i}a w{i}b {n}", "label": f"topic{i}"} for i in range(50) for n in "xy"]
    model = ScriptedChat(respond=lambda messages: "topic7")
    prompt = ChatPromptTemplate([("system", "{candidate_labels}"), ("human", "{text}")])
    chain = classification_chain(model, rows, prompt=prompt, max_calls=10, skip_sure=False)

    decision = chain.invoke("w31a w31b")

    shortlist = model.seen[-1][0].text.split(", ")
    assert (len(shortlist), len(decision.probabilities)) == (20, 50)
    assert decision.label == "topic31"
    assert "topic31" in shortlist


def test_text_and_field_names_stay_text():
    rows = [{"a.b": f"{{x}} {n}", "0": f"{{y{n % 2}}}"} for n in range(4)]
    model = ScriptedLLM(respond=lambda prompt: "")

    classification_chain(model, rows, instruction="Use {braces}.").invoke("{z}")

    assert model.seen[-1].startswith("Use {braces}.\n\nA.b: {x} ")
    assert model.seen[-1].endswith("}\n\nA.b: {z}\n0:")


def test_a_prompt_that_needs_more_is_refused_before_any_call(tickets, oracle):
    with pytest.raises(InputError, match=r"needs \['a', 'b'\]"):
        classification_chain(oracle, tickets(9), prompt=PromptTemplate.from_template("{a} {b}"))

    assert not oracle.seen


def test_a_new_label_reaches_the_prompt_without_a_call(tickets, oracle):
    chain = classification_chain(oracle, tickets(30), skip_sure=False)
    oracle.seen.clear()

    chain.upsert_example({"text": "a lawsuit", "label": "legal"})
    chain.invoke("my lawsuit 3")

    [prompt] = oracle.seen
    assert "one of: account, billing, legal, shipping." in prompt
    assert "Text: a lawsuit\nLabel: legal" in prompt


def test_a_failed_call_costs_no_other_input_a_second_call(tickets, oracle):
    chain = classification_chain(oracle, tickets(30), skip_sure=False)
    oracle.seen.clear()
    answer = oracle.respond
    oracle.respond = lambda prompt: 1 / 0 if "boom" in prompt else answer(prompt)

    results = chain.batch(["refund 3", "boom", "login 4"], return_exceptions=True)

    assert isinstance(results[1], ZeroDivisionError)
    assert [results[0].label, results[2].label, len(oracle.seen)] == ["billing", "account", 3]


def test_callbacks_see_the_model_calls(tickets, oracle):
    class Counter(BaseCallbackHandler):
        calls = 0

        def on_llm_start(self, *args, **kwargs):
            self.calls += 1

    chain, config = classification_chain(oracle, tickets(9), skip_sure=False), {}
    config["callbacks"] = [counter := Counter()]

    chain.invoke("a 1", config)
    chain.batch(["a 1", "b 2"], config)
    asyncio.run(chain.abatch(["a 1", "b 2"], config))

    assert counter.calls == 5


def test_a_local_model_knows_what_the_words_do_not(smollm, tmp_path):
    words = {
        "animal": "dog cat horse tiger rabbit whale sheep monkey eagle wolf zebra goat",
        "country": "France Japan Brazil Kenya Canada India Spain Egypt Peru Norway Italy China",
    }
    rows = [{"word": word, "kind": kind} for kind in words for word in words[kind].split()]
    chain = classification_chain(smollm, rows)
    inputs, answers = ["lion", "Germany", "donkey", "Mexico"], ["animal", "country"] * 2

    decisions = chain.batch(inputs)

    assert [one.label for one in decisions] == answers
    assert min(one.confidence for one in decisions) > 0.7

    for word in ("red", "blue", "green", "yellow"):
        chain.upsert_example({"word": word, "kind": "colour"})
    assert chain.invoke("purple").label == "colour"

    chain.save(tmp_path / "words.json")
    loaded = load_chain(tmp_path / "words.json", smollm)
    assert loaded.invoke("lion").probabilities == pytest.approx(
        chain.invoke("lion").probabilities, abs=0.02
    )


def test_a_removed_example_leaves_a_fixed_prompt(tickets, oracle):
    section = {"input_keys": ["text"], "target": "label", "shots": "fixed", "skip_sure": False}
    chain = ClassificationChain.fit(
        Recipe(format="vanilla", classifier=section), tickets(30), oracle
    )
    shown = oracle.seen[-1].split("Text: ")[1].splitlines()[0]

    chain.remove_example(shown)
    chain.invoke("refund 3")

    assert shown not in oracle.seen[-1]
