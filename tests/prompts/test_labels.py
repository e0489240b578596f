"""No random noun in a heading is a label."""

import re

import pytest
from fake_models import ScriptedLLM
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.example_selectors import (
    BaseExampleSelector,
    LengthBasedExampleSelector,
    SemanticSimilarityExampleSelector,
)
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate, FewShotPromptTemplate, PromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore

from ensprompt_chains import (
    BM25ExampleSelector,
    ConcatenatedExampleSelector,
    EnsembleChatPromptTemplate,
    ERRExampleSelector,
    ERRPromptTemplate,
    RandomExampleSelector,
    few_shot_chain,
)

EXAMPLE = PromptTemplate.from_template("{q}: {pet}")
CATS = [{"q": f"purr {i}", "pet": "cat"} for i in range(4)]


def template(format="err-fixed", **options):
    if "example_selector" not in options:
        options.setdefault("examples", CATS)
    return ERRPromptTemplate(example_prompt=EXAMPLE, suffix="{q}:", format=format, **options)


def nouns(prompt, q="purr"):
    return re.findall(r"similar (\w+):", prompt.format(q=q))


FIRST, SECOND = nouns(template())


def test_a_seed_keeps_its_nouns_where_none_is_a_label():
    as_input = [{"q": FIRST, "pet": f"a {SECOND} owner", "topic": SECOND}, *CATS]

    assert "goldfish" in (FIRST, SECOND)
    assert nouns(template(examples=as_input, labels=["owl", "ladder"])) == [FIRST, SECOND]


@pytest.mark.parametrize(
    "label",
    [
        "goldfish",
        " Goldfish.",
        "GOLDFISHES",
        "cat, goldfish",
        ["goldfish"],
        {"pet": "goldfish"},
        [AIMessage("goldfish")],
    ],
    ids=lambda label: str(label)[:20],
)
def test_only_the_noun_that_is_a_label_changes(label):
    drawn = nouns(template(examples=[*CATS, {"q": "blub", "pet": label}]))

    assert len(set(drawn)) == 2
    assert set(drawn) & {FIRST, SECOND} == {FIRST, SECOND} - {"goldfish"}
    assert drawn == nouns(template(labels=["goldfish"]))


def test_singular_and_plural_are_one_label():
    labels = {
        "owl": "Owls",
        "wolf": "wolves",
        "daisy": "daisies",
        "cactus": "cacti",
        "earmuffs": "earmuff",
    }

    def drawn(**options):
        examples = [CATS[0]] * 1000
        return set(nouns(template(examples=examples, groups=1000, **options)))

    assert drawn() >= labels.keys()
    assert drawn(labels=list(labels.values())).isdisjoint(labels)


RARE = {"q": "blub", "pet": "goldfish"}
SELECTORS = {
    "bm25": lambda: BM25ExampleSelector([*CATS * 5000, RARE]),
    "concatenated": lambda: ConcatenatedExampleSelector(
        [RandomExampleSelector(CATS, k=2), BM25ExampleSelector([*CATS, RARE], k=2)]
    ),
    "length": lambda: LengthBasedExampleSelector(
        examples=[*CATS, RARE], example_prompt=EXAMPLE, max_length=10
    ),
    "similarity": lambda: SemanticSimilarityExampleSelector.from_examples(
        [*CATS * 10, RARE],
        DeterministicFakeEmbedding(size=8),
        InMemoryVectorStore,
        input_keys=["q"],
    ),
}


@pytest.mark.parametrize("make", SELECTORS.values(), ids=SELECTORS)
def test_a_rare_label_counts_for_every_input_and_template(make):
    selector, expected = make(), nouns(template(labels=["goldfish"]))
    prompts = [
        template(example_selector=selector),
        EnsembleChatPromptTemplate(
            example_selector=selector,
            example_prompt=ChatPromptTemplate([("human", "{q}"), ("ai", "{pet}")]),
            format="err-fixed",
        ),
        FewShotPromptTemplate(
            example_selector=ERRExampleSelector(selector, format="err-fixed"),
            example_prompt=PromptTemplate.from_template("{heading}{q}: {pet}"),
            suffix="{q}:",
        ),
    ]

    for prompt in prompts:
        assert nouns(prompt, "purr 1") == nouns(prompt, "blub") == expected


def test_an_added_label_counts_at_once_and_for_its_own_selector_alone():
    grown, other = (template(example_selector=BM25ExampleSelector(CATS)) for _ in range(2))
    assert "goldfish" in nouns(grown)
    grown.example_selector.add_example(RARE)

    assert "goldfish" not in nouns(grown)
    assert "goldfish" in nouns(other)


def test_err_avoids_the_labels_that_an_opaque_selector_shows():
    class Opaque(BaseExampleSelector):
        add_example = None

        def select_examples(self, input_variables):
            return [{"q": "q", "pet": noun} for noun in usual]

    usual = nouns(template("err"))

    assert set(nouns(template("err", example_selector=Opaque()))).isdisjoint(usual)


def test_a_chains_choices_are_labels():
    model = ScriptedLLM(respond=lambda prompt: "cat")
    few_shot_chain(template(), model, kind="label", choices=["cat", "Goldfish"]).invoke("purr")

    assert model.seen == [template(labels=["goldfish"]).format(q="purr")]
