import pytest
from fake_models import ScriptedChat, ScriptedLLM
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from langchain_core.runnables import RunnableBranch, RunnableLambda, RunnablePassthrough

from ensprompt_chains import BM25ExampleSelector, InputError, ModelError, few_shot_chain
from evaluators import compare, evaluate, load_task


def test_any_runnable_is_scored_on_every_row(sheet, colour_of):
    def answer(inputs):
        if inputs["text"] == "item0 thing":
            raise TimeoutError("down")
        return (
            "No idea."
            if colour_of(inputs["text"]) == "blue"
            else f"It is **{colour_of(inputs['text'])}**."
        )

    result = evaluate(RunnableLambda(answer), sheet)

    assert (result.n, result.unparsed, result.errors, result.score) == (119, 40, 1, 79 / 119)
    assert result.low < result.score < result.high
    assert (result.scores[:3], result.answers[1:3]) == ([None, 1, 0], ["green", None])


def test_a_users_function_gets_the_whole_output(rows):
    chain = RunnableLambda(lambda inputs: {"guesses": ["red", "green"]})

    assert (
        evaluate(chain, rows, metric=lambda output, target: target in output["guesses"]).score
        == 2 / 3
    )
    with pytest.raises(InputError, match="Return a number"):
        evaluate(chain, rows, metric=lambda output, target: "good")


def test_a_built_in_metric_scores_chat_messages():
    chain = PromptTemplate.from_template("{text}") | ScriptedChat(respond=lambda said: said[0].text)
    result = evaluate(
        chain, [{"text": "the same words", "answer": "the same words"}], metric="chrf"
    )

    assert result.score == 100
    assert result.signature.startswith("chrf|")


def test_it_agrees_with_compare(rows, likes_headings):
    task = load_task(rows)
    result = evaluate(few_shot_chain(task.prompt("vanilla", "bm25"), likes_headings), task)

    assert result.score == compare(task, likes_headings, selectors=["bm25"]).results[0].score < 0.6


@pytest.mark.parametrize(
    ("wrap", "needs_ours"),
    [
        (lambda chain: chain, False),
        (lambda chain: chain.with_retry().with_fallbacks([chain]), False),
        (lambda chain: RunnablePassthrough.assign(out=chain).pick("out"), False),
        (lambda chain: RunnableBranch((bool, chain), chain), False),
        (lambda chain: RunnableLambda(lambda one: chain.invoke(one)), True),
        (lambda chain: (lambda one: {"text": "Re: " + one["text"]}) | chain, True),
    ],
)
def test_a_chain_cannot_copy_the_answer_from_its_examples(rows, wrap, needs_ours):
    source = {"example_selector": BM25ExampleSelector(rows)} if needs_ours else {"examples": rows}
    example = PromptTemplate.from_template("{text}={colour}")
    prompt = FewShotPromptTemplate(example_prompt=example, suffix="{text}=", **source)

    def copy(text):
        *shown, asked = text.replace("Re: ", "").split("\n\n")
        return next((line.removeprefix(asked) for line in shown if line.startswith(asked)), "?")

    chain = prompt | ScriptedLLM(respond=copy)
    assert wrap(chain).invoke(rows[1]) == "green"
    assert evaluate(wrap(chain), rows).score == 0


def test_a_dict_is_not_searched_for_an_answer(rows):
    with pytest.raises(InputError, match="returns a dict"):
        evaluate(RunnablePassthrough(), rows)


def test_a_chain_that_always_fails_says_why(rows):
    with pytest.raises(ModelError, match="KeyError"):
        evaluate(RunnableLambda(lambda inputs: inputs["question"]), rows)
