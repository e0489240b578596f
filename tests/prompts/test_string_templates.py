import asyncio
import copy
import pickle
import re
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate

from ensprompt_chains import (
    FORMATS,
    BM25ExampleSelector,
    ConcatenatedExampleSelector,
    EnsemblePromptTemplate,
    ERRPromptTemplate,
    InputError,
    RandomExampleSelector,
)

EXAMPLE = PromptTemplate.from_template("Q: {q}\nA: {a}")
EXAMPLES = [{"q": f"q{i}", "a": f"a{i}"} for i in range(1, 5)]
PARTS = {"example_prompt": EXAMPLE, "prefix": "Answer.", "suffix": "Q: {q}\nA:"}


class Recording(BaseExampleSelector):
    def __init__(self):
        self.seen = []

    def add_example(self, example):
        raise NotImplementedError

    def select_examples(self, input_variables):
        self.seen.append(input_variables)
        return EXAMPLES


def shown(prompt, **inputs):
    return [[one["q"] for one in group.examples] for group in prompt.render(inputs).groups]


def test_err_heads_two_groups_and_introduces_the_input():
    prompt = ERRPromptTemplate(examples=EXAMPLES, nouns=("ladder", "orchard"), **PARTS)

    assert isinstance(prompt, FewShotPromptTemplate)
    assert prompt.format(q="x") == (
        "Answer.\n\n"
        "Examples with similar ladder:\nQ: q1\nA: a1\n\nQ: q2\nA: a2\n\n"
        "Examples with similar orchard:\nQ: q3\nA: a3\n\nQ: q4\nA: a4\n\n"
        "Consider the following input.\nQ: x\nA:"
    )


words = st.text("ab \n", max_size=4)


@given(words, words, words, st.lists(words, max_size=4), st.sampled_from(["f-string", "jinja2"]))
def test_vanilla_is_the_stock_prompt(prefix, tail, separator, answers, language):
    slot = "{%s}" if language == "f-string" else "{{ %s }}"
    stock = FewShotPromptTemplate(
        examples=[{"a": answer} for answer in answers],
        example_prompt=PromptTemplate.from_template(slot % "a", template_format=language),
        prefix=prefix,
        suffix=slot % "q" + tail,
        example_separator=separator,
        template_format=language,
    )

    assert EnsemblePromptTemplate.from_prompt(stock, format="vanilla").format(
        q="x"
    ) == stock.format(q="x")


@given(st.integers(0, 12), st.integers(1, 5))
def test_any_number_of_examples_fills_balanced_groups(count, groups):
    examples = [{"q": i, "a": i} for i in range(count)]
    prompt = ERRPromptTemplate(examples=examples, groups=groups, **PARTS)
    sizes = list(map(len, shown(prompt, q="x")))

    assert prompt.render({"q": "x"}).examples == examples
    assert len(set(re.findall(r"similar (\w+):", prompt.format(q="x")))) == min(count, groups)
    assert not sizes or max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize("name", FORMATS)
def test_best_last_orders_examples_alike_in_every_format(name):
    prompt = EnsemblePromptTemplate(examples=EXAMPLES, format=name, best_last=True, **PARTS)

    assert re.findall(r"Q: q(\d)", prompt.format(q="x")) == ["2", "1", "4", "3"]


@pytest.mark.parametrize("groups", [1, 2, 3])
def test_delimiters_stand_where_err_has_words(groups):
    err, delimited = (
        EnsemblePromptTemplate(examples=EXAMPLES, format=name, groups=groups, **PARTS).format(q="x")
        for name in ("err", "delimiters")
    )

    assert re.subn("Examples with similar .*|Consider the following input.", "=====", err) == (
        delimited,
        groups + 1,
    )


def test_each_concatenated_selector_gets_its_own_heading():
    parts = [BM25ExampleSelector.from_examples(EXAMPLES, k=k) for k in (1, 2, 1)]
    prompt = ERRPromptTemplate(example_selector=ConcatenatedExampleSelector(parts), **PARTS)

    assert shown(prompt, q="q3") == [["q3"], ["q1", "q2"], ["q4"]]


@pytest.mark.parametrize(
    "text", ['{"k": 1}', r"\sum_{i=1}^{n}", "{q}", "{{x}}", "{{ 7*7 }}", "{% if %}"]
)
@pytest.mark.parametrize("language", ["f-string", "jinja2"])
def test_examples_inputs_and_headings_stay_text(text, language):
    slot = "{%s}" if language == "f-string" else "{{ %s }}"
    prompt = ERRPromptTemplate(
        examples=[{"a": text}],
        example_prompt=PromptTemplate.from_template(slot % "a", template_format=language),
        suffix="<" + slot % "q" + ">",
        template_format=language,
        nouns=[text],
        lead_in=text,
    )

    assert prompt.format(q=text) == f"Examples with similar {text}:\n{text}\n\n{text}\n<{text}>"


def test_the_selector_gets_neither_a_stray_answer_nor_partials():
    selector = Recording()
    prompt = ERRPromptTemplate(example_selector=selector, **PARTS | {"prefix": "{tone}"})
    prompt = prompt.partial(tone="Be brief.")

    assert prompt.format(q="x", a="gold", label="gold") == prompt.format(q="x")
    assert selector.seen == [{"q": "x"}] * 2


def test_a_selector_can_still_ask_for_a_partial_or_an_input_named_like_an_answer():
    selector = Recording()
    prompt = ERRPromptTemplate(example_selector=selector, **PARTS | {"prefix": "{tone} {category}"})
    prompt.partial(tone="brief").format(q="x", category="books")
    (inputs,) = selector.seen

    assert inputs == {"q": "x", "category": "books"}
    assert inputs["tone"] == inputs.get("tone") == "brief"


def test_what_cannot_be_kept_is_refused(tmp_path):
    class Shouting(FewShotPromptTemplate):
        def format(self, **kwargs):
            return super().format(**kwargs).upper()

    with pytest.raises(InputError, match="would be lost"):
        ERRPromptTemplate.from_prompt(Shouting(examples=EXAMPLES, **PARTS))
    with pytest.raises(InputError, match="recipe"):
        ERRPromptTemplate(examples=EXAMPLES, **PARTS).save(tmp_path / "prompt.json")


def test_a_variable_that_only_the_selector_uses_is_kept():
    pool = [one | {"topic": f"t{i}"} for i, one in enumerate(EXAMPLES, 1)]
    selector = BM25ExampleSelector.from_examples(pool, k=1, input_keys=["topic"])
    prompt = ERRPromptTemplate(example_selector=selector, **PARTS)
    declared = ERRPromptTemplate(
        example_selector=Recording(), input_variables=["q", "user"], **PARTS
    )

    assert prompt.input_variables == ["q", "topic"]
    assert shown(prompt.partial(topic="t3"), q="x") == [["q3"]]
    assert declared.input_variables == ["q", "user"]


def test_numbers_and_lists_are_shown():
    prompt = ERRPromptTemplate(examples=[{"q": [1, "b"], "a": 0}], **PARTS)

    assert 'Q: [1, "b"]\nA: 0\n' in prompt.format(q=2.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"examples": [EXAMPLES[0], {"q": "odd"}]},
            r"Example 1 has no value for 'a': \{'q': 'odd'",
        ),
        ({"examples": [{"q": "odd", "a": None}]}, "Example 0 has no value for 'a'"),
        ({"examples": [], "example_selector": Recording()}, "only one"),
        ({"examples": EXAMPLES, "format": "ERR!"}, "Choose from: vanilla, word-syntax"),
        ({"examples": EXAMPLES, "format": "vanilla", "nouns": ["a"]}, "no place for the nouns"),
        ({"examples": EXAMPLES, "format": "word-syntax", "groups": 3}, "need 3 nouns"),
        ({"examples": EXAMPLES, "max_prompt_tokens": 9}, "count_tokens"),
    ],
)
def test_bad_arguments_name_their_cause(options, message):
    with pytest.raises(InputError, match=message):
        ERRPromptTemplate(**options, **PARTS)


def test_a_used_prompt_can_be_pickled_copied_and_partialled():
    selector = RandomExampleSelector.from_examples(EXAMPLES, k=3)
    prompt = ERRPromptTemplate(example_selector=selector, seed=5, **PARTS | {"prefix": "{tone}"})
    expected = prompt.invoke({"q": "x", "tone": "t"}).to_string()

    for twin in (
        pickle.loads(pickle.dumps(prompt)),
        copy.deepcopy(prompt),
        prompt.partial(tone="t"),
    ):
        assert type(twin) is ERRPromptTemplate
        assert twin.format(q="x", tone="t") == expected


def test_from_prompt_keeps_everything_but_the_format():
    stock = FewShotPromptTemplate(examples=EXAMPLES, tags=["mine"], **PARTS | {"prefix": "{tone}"})
    stock = stock.partial(tone=lambda: "Be brief.")
    stock.invoke({"q": "x"})
    prompt = ERRPromptTemplate.from_prompt(stock)

    assert (prompt.tags, prompt.input_variables) == (["mine"], ["q"])
    assert prompt.format(q="x").startswith("Be brief.\n\nExamples with similar ")
    assert EnsemblePromptTemplate.from_prompt(prompt, format="vanilla").format(
        q="x"
    ) == stock.format(q="x")
    assert asyncio.run(prompt.ainvoke({"q": "x"})).to_string() == prompt.format(q="x")


class TestNouns:
    def nouns(self, text, **options):
        return ERRPromptTemplate(examples=EXAMPLES, **options, **PARTS).render({"q": text}).nouns

    def test_they_follow_the_seed_and_for_err_the_input(self):
        assert self.nouns("x") == self.nouns("x") != self.nouns("y")
        assert self.nouns("x", format="err-fixed") == self.nouns("y", format="err-fixed")
        assert self.nouns("x", format="err-fixed") != self.nouns("x", format="err-fixed", seed=1)

    def test_a_seed_keeps_its_nouns_in_every_release_and_process(self):
        assert self.nouns("x") == ["schooner", "sweatshirt"]

    def test_every_noun_is_a_harmless_single_word_from_wonderwords(self):
        import wonderwords

        drawn = {noun for i in range(5000) for noun in self.nouns(str(i))}
        source = files("wonderwords.assets").joinpath("nounlist.txt").read_text().splitlines()
        unsuitable = "rape genocide suicide murder slave incest torture terrorist nazi porn bomb"
        describing = "word meaning topic grammar structure syntax semantics example"

        assert len(drawn) > 1000
        assert drawn <= set(source)
        assert all(noun.isalpha() and not wonderwords.is_profanity(noun) for noun in drawn)
        assert drawn.isdisjoint(f"{unsuitable} {describing}".split())


class TestTokenBudget:
    def prompt(self, budget, **source):
        # Each example costs two "tokens", and the input two more.
        count = lambda text: len(re.findall(r"\b[QA]:", text))  # noqa: E731
        return ERRPromptTemplate(max_prompt_tokens=budget, count_tokens=count, **source, **PARTS)

    @pytest.mark.parametrize(
        ("budget", "groups"),
        [
            (10, [["q1", "q2"], ["q3", "q4"]]),
            (9, [["q1", "q2"], ["q3"]]),
            (6, [["q1"], ["q2"]]),
            (2, []),
        ],
    )
    def test_the_weakest_go_first_and_groups_stay_balanced(self, budget, groups):
        prompt = self.prompt(budget, examples=EXAMPLES)

        assert shown(prompt, q="x") == groups
        assert prompt.render({"q": "x"}).dropped == 4 - sum(map(len, groups))
        assert prompt.format(q="x").endswith("Q: x\nA:")

    def test_each_concatenated_selector_keeps_its_best(self):
        both = ConcatenatedExampleSelector([BM25ExampleSelector.from_examples(EXAMPLES, k=2)] * 2)

        assert shown(self.prompt(6, example_selector=both), q="q4") == [["q4"], ["q2"]]

    def test_the_input_is_never_cut(self):
        with pytest.raises(InputError, match="has 2 tokens, and the limit is 1"):
            self.prompt(1, examples=EXAMPLES).format(q="x")

    def test_large_counts_have_separators(self):
        prompt = self.prompt(1000, examples=EXAMPLES).replace(count_tokens=lambda text: 12345)

        with pytest.raises(InputError, match="has 12,345 tokens, and the limit is 1,000"):
            prompt.format(q="x")
