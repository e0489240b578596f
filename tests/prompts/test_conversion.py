"""Converting a prompt changes the headings and nothing else. The reference is LangChain."""

import asyncio
import itertools
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from langchain_core.example_selectors import BaseExampleSelector, LengthBasedExampleSelector
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.prompts import (
    AIMessagePromptTemplate,
    ChatMessagePromptTemplate,
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    FewShotPromptWithTemplates,
    HumanMessagePromptTemplate,
    MessagesPlaceholder,
    PromptTemplate,
    SystemMessagePromptTemplate,
)

from ensprompt_chains import (
    EnsembleChatPromptTemplate,
    ERRPromptTemplate,
    InputError,
    Layout,
)
from ensprompt_chains.prompts import convert, few_shot_parts
from ensprompt_chains.prompts.chat_layout import ChatLayout
from ensprompt_chains.prompts.stock import guard_examples
from ensprompt_chains.prompts.stops import answer_cue, stop_strings
from ensprompt_chains.selectors.holdout import hold_out

seeded = settings(derandomize=True, deadline=None, max_examples=150)

EXAMPLE = PromptTemplate.from_template("Q: {q}\nA: {a}")
EXAMPLES = [{"q": f"q{i}", "a": f"a{i}"} for i in range(1, 5)]
PICTURE = {"type": "image_url", "image_url": {"url": "data:,cat"}}
TOOL_USE = [
    AIMessage("", tool_calls=[{"name": "add", "args": {"x": 1}, "id": "1"}]),
    ToolMessage("2", tool_call_id="1"),
]
INPUTS = {"q": "x {y} {{z}} <&>", "history": [HumanMessage("hello"), AIMessage("hi")]}

PLAIN = ["a", "b:", " ", "\n", "\r\n", "é<"]
# What each language reads as more than text. None names the input.
SYNTAX = {
    "f-string": ["{{", "}}", "{{{{", "}}}}", "{{name: 'Gull'}}", '{{"k": {{"j": 1}}}}', "{tone}"],
    "jinja2": [
        "{{ '{{' }}", "{% raw %}{{ x }}{% endraw %}", "{{ 7*7 }}", "{{ unknown }}", "{{ tone }}",
        "{# note #}", "{%- if true -%} y {%- endif -%}", '{"k": {"j": 1}}',
    ],
    "mustache": ["{{! note }}", "{{unknown}}", "{{tone}}", "{{#tone}}y{{/tone}}", '{"k": 1}'],
}  # fmt: skip
SLOTS = {"f-string": "{%s}", "jinja2": "{{ %s }}", "mustache": "{{{%s}}}"}


def texts(language, *more):
    return st.lists(st.sampled_from([*PLAIN, *SYNTAX[language], *more]), max_size=3).map("".join)


@st.composite
def templates(draw, name, language):
    language = draw(st.sampled_from([language, language, *SLOTS]))
    plain = st.sampled_from(["", *PLAIN])
    text = draw(plain) + draw(st.sampled_from([SLOTS[language] % name] * 3 + [""])) + draw(plain)
    return PromptTemplate.from_template(text, template_format=language)


@st.composite
def sources(draw, values):
    examples = draw(st.lists(st.fixed_dictionaries(values), max_size=4))
    return draw(st.sampled_from([{"examples": examples}, {"example_selector": Rotating(examples)}]))


class Rotating(BaseExampleSelector):
    """Depends on the name of every value that it gets, as a selector that joins them does."""

    def __init__(self, rows):
        self.rows = rows

    def add_example(self, example):
        raise NotImplementedError

    def select_examples(self, input_variables):
        turn = len("".join(input_variables)) % 4
        return self.rows[turn:] + self.rows[:turn]


@st.composite
def string_prompts(draw):
    with_templates = draw(st.booleans())
    language = draw(st.sampled_from([*SLOTS] if with_templates else ["f-string", "jinja2"]))
    fields = {
        "example_prompt": draw(templates("a", language)),
        "example_separator": draw(st.sampled_from(["\n\n", "\n", "", " "]) | texts(language)),
        "template_format": language,
        "partial_variables": {"tone": draw(st.sampled_from(["brief", "{q}", lambda: "now"]))},
        **draw(sources({"a": texts(language) | st.sampled_from([None, 0, ("a", "b")])})),
    }
    if with_templates:
        prefix, suffix = (
            draw(st.none() | templates("tone", language)),
            draw(templates("q", language)),
        )
        return FewShotPromptWithTemplates(
            prefix=prefix, suffix=suffix, input_variables=[], **fields
        )
    prefix, suffix = (draw(texts(language, *[SLOTS[language] % "q"] * 5)) for _ in range(2))
    if language == "jinja2":
        blocks = [("", ""), ("{% raw %}", "{% endraw %}"), ("{% if q %}", "{% endif %}")]
        opening, closing = draw(st.sampled_from(blocks))
        assume("raw" not in prefix + suffix + fields["example_separator"] or not opening)
        prefix, suffix = prefix + opening, closing + suffix
    return FewShotPromptTemplate(prefix=prefix, suffix=suffix, **fields)


@st.composite
def turn_prompts(draw):
    language = draw(st.sampled_from([*SLOTS]))
    slot = SLOTS[language] % "a"
    turns = [
        ("human", slot),
        ("human", [slot, PICTURE]),
        ("ai", slot + "\n"),
        ("system", "Note."),
        MessagesPlaceholder("steps"),
        MessagesPlaceholder("unused", optional=True),
        TOOL_USE[0],
    ]
    turns = draw(st.lists(st.sampled_from(turns), min_size=1, max_size=3))
    values = {"a": texts(language) | st.none(), "steps": st.sampled_from([[], TOOL_USE])}
    return FewShotChatMessagePromptTemplate(
        example_prompt=ChatPromptTemplate(turns, template_format=language), **draw(sources(values))
    )


NESTINGS = {
    "system": lambda part: SystemMessagePromptTemplate(prompt=part),
    "human": lambda part: HumanMessagePromptTemplate(prompt=part),
    "ai": lambda part: AIMessagePromptTemplate(prompt=part, additional_kwargs={"name": "n"}),
    "role": lambda part: ChatMessagePromptTemplate(prompt=part, role="critic"),
    "parts": lambda part: HumanMessagePromptTemplate(
        prompt=[*HumanMessagePromptTemplate.from_template([PICTURE]).prompt, part]
    ),
    "chat": lambda part: ChatPromptTemplate([SystemMessagePromptTemplate(prompt=part)]),
}
every_nesting = pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)


@st.composite
def chat_prompts(draw):
    nested = st.builds(
        lambda nest, part: nest(part), st.sampled_from([*NESTINGS.values()]), string_prompts()
    )
    others = [SystemMessage("{x}"), ("human", "{q}"), ("placeholder", "{history}")]
    messages = draw(st.lists(nested | turn_prompts(), min_size=1, max_size=2))
    messages += draw(st.lists(st.sampled_from(others), max_size=3))
    return ChatPromptTemplate(draw(st.permutations(messages)))


def rendered_by(stock, inputs):
    try:
        return stock.invoke(inputs)
    except Exception:
        assume(False)


@seeded
@given(string_prompts() | turn_prompts() | chat_prompts(), st.sampled_from(["x", INPUTS["q"]]))
def test_a_converted_vanilla_prompt_is_the_stock_prompt(stock, question):
    inputs = INPUTS | {"q": question}
    expected, prompt = rendered_by(stock, inputs), convert(stock, format="vanilla")

    assert prompt.invoke(inputs) == expected
    assert prompt.batch([inputs]) == [expected]
    assert asyncio.run(prompt.ainvoke(inputs)) == expected


@seeded
@given(string_prompts())
def test_a_layout_gives_the_stock_text_or_is_none(stock):
    expected, layout = rendered_by(stock, {"q": "x"}), Layout.of(stock)
    source = {"examples": stock.examples, "example_selector": stock.example_selector}

    if layout is not None:
        layout = Layout.model_validate_json(layout.model_dump_json())
        assert layout.template(format="vanilla", **source).invoke({"q": "x"}) == expected


def test_a_chat_layout_does_not_lose_a_placeholders_partial():
    turns = ChatPromptTemplate([("human", "{q}"), ("ai", "{a}")])
    part = FewShotChatMessagePromptTemplate(examples=EXAMPLES, example_prompt=turns)
    stock = ChatPromptTemplate([part, MessagesPlaceholder("history"), ("human", "{q}")])

    assert ChatLayout.of(stock) is not None
    assert ChatLayout.of(stock.partial(history=[])) is None


def test_a_stored_layout_with_doubled_braces_unescapes_its_examples():
    layout = Layout.of(few_shot())
    template = layout.template(format="vanilla", examples=[{"q": "{{x}}", "a": '{{"k": 1}}'}])

    assert layout.doubled_braces
    assert template.format(q="x") == 'Q: {x}\nA: {"k": 1}\n\nQ: x\nA:'


def few_shot(answer=None, **fields):
    examples = EXAMPLES if answer is None else [{"q": "q", "a": answer}]
    return FewShotPromptTemplate(
        **{"examples": examples, "example_prompt": EXAMPLE, "suffix": "Q: {q}\nA:"} | fields
    )


def with_templates():
    return FewShotPromptWithTemplates(
        examples=EXAMPLES,
        example_prompt=EXAMPLE,
        prefix=PromptTemplate.from_template("Answer."),
        suffix=PromptTemplate.from_template("Q: {q}\nA:"),
        input_variables=["q"],
    )


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("MATCH (b:Boat {{name: 'Gull'}})", "MATCH (b:Boat {name: 'Gull'})"),
        (r"\frac{{1}}{{2}}", r"\frac{1}{2}"),
        ("{{}} and {q}", "{} and {q}"),
        ('{"a": {"b": 1}}', '{"a": {"b": 1}}'),
        ("{q.__class__} }}", "{q.__class__} }}"),
    ],
)
def test_escapes_are_removed_and_what_the_stock_template_corrupts_is_kept(written, shown):
    prompt = ERRPromptTemplate.from_prompt(few_shot(written), nouns=["{{n}}"], lead_in="{q}")
    rendering = prompt.render({"q": "{{x}}"})

    assert [one.text for one in rendering.segments] == [
        "Examples with similar {{n}}:",
        f"Q: q\nA: {shown}",
        "{q}",
        "Q: {{x}}\nA:",
    ]


def test_jinja_puts_no_input_into_an_example():
    stock = few_shot("{{ q | upper }}", suffix="{{ q }}", template_format="jinja2")

    assert convert(stock, format="vanilla").format(q="x") == "Q: q\nA: {{ q | upper }}\n\nx"


def test_a_partial_is_called_once_and_reaches_the_selector():
    selector = LengthBasedExampleSelector(examples=EXAMPLES, example_prompt=EXAMPLE, max_length=18)

    def stock():
        count = itertools.count()
        prompt = few_shot(examples=None, example_selector=selector, prefix="{tone}")
        return prompt.partial(tone=lambda: f"Be brief in turn {next(count)}")

    assert convert(stock(), format="vanilla").format(q="x") == stock().format(q="x")
    assert stock().format(q="x").count("A: a") == 3


def test_a_selector_gets_a_stray_answer_only_by_name():
    class ByCategory(Rotating):
        def select_examples(self, input_variables):
            assert list(input_variables.values()) == ["x"]
            return [self.rows[input_variables["category"]]]

    stock = few_shot(examples=None, example_selector=ByCategory(EXAMPLES))

    assert "a3" in convert(stock).format(q="x", category=2, a="gold")


@pytest.mark.parametrize("suffix", ["", "Write {dialect}.", "Now you."])
def test_examples_in_the_system_message_follow_the_question_in_the_users(suffix):
    part = few_shot(examples=None, example_selector=Rotating(EXAMPLES), suffix=suffix)
    stock = ChatPromptTemplate(
        [
            SystemMessagePromptTemplate(prompt=part),
            ("human", "{q}"),
            ("placeholder", "{scratchpad}"),
        ]
    ).partial(dialect="SQL")
    prompt = EnsembleChatPromptTemplate.from_prompt(stock)
    (system, human), (other, _) = (prompt.format_messages(q=q) for q in ("q3", "q3 too"))
    headings = re.compile(r"Examples with similar \w+:\n")

    assert headings.sub("", system.content) == stock.format_messages(q="q3")[0].content
    assert len(headings.findall(system.content)) == 2
    assert headings.findall(system.content) != headings.findall(other.content)
    assert human.content == "Consider the following input.\nq3"


@every_nesting
@pytest.mark.parametrize("part", [few_shot(), with_templates()], ids=["plain", "with-templates"])
class TestNested:
    def test_it_gains_headings_and_one_lead_in(self, nest, part):
        stock = ChatPromptTemplate([nest(part)])
        text = convert(stock).format(q="x")

        assert few_shot_parts(stock | str) == [part]
        assert text.count("Examples with similar") == 2
        assert "a4\n\nConsider the following input.\nQ: x\nA:" in text
        assert "Examples with" not in stock.format(q="x")

    def test_a_held_out_item_is_not_among_its_examples(self, nest, part):
        for stock in (part, ChatPromptTemplate([nest(part)])):
            with hold_out(["q"]):
                text = guard_examples(stock).format(q="q2")

            assert text == stock.format(q="q2").replace("Q: q2\nA: a2\n\n", "")

    def test_its_reply_ends_at_the_next_example(self, nest, part):
        stock = ChatPromptTemplate([nest(part)])

        assert stop_strings(part, continues_text=False) == ["\nQ:"]
        assert stop_strings(stock, continues_text=True) == ["\nQ:", "\n\n", "\nHuman:"]
        assert "\nExamples with similar " in stop_strings(convert(stock), continues_text=False)
        assert answer_cue(part) == answer_cue(stock) == answer_cue(convert(stock)) == "A:"


def test_stops_and_cue_are_what_the_model_sees():
    part = few_shot(example_prompt=PromptTemplate.from_template("{{{{In}}}}: {q} {a}"), suffix="")
    stock = ChatPromptTemplate([NESTINGS["system"](part), ("human", "{{In}}: {q}\nSQL:")])

    assert stop_strings(stock, continues_text=False) == ["\n{In}:"]
    assert answer_cue(stock) == "SQL:"


def test_two_sets_of_examples_share_one_lead_in_and_cannot_both_be_replaced():
    turns = ChatPromptTemplate([("human", "{q}"), ("ai", "{a}")])
    second = FewShotChatMessagePromptTemplate(examples=EXAMPLES, example_prompt=turns)
    stock = ChatPromptTemplate([NESTINGS["system"](few_shot(suffix="")), second, ("human", "{q}")])
    text = convert(stock).format(q="x")

    assert (text.count("Examples with"), text.count("Consider")) == (4, 1)
    with pytest.raises(InputError, match="holds 2"):
        convert(stock, examples=EXAMPLES)


def test_one_user_message_keeps_pictures_and_refuses_tool_calls():
    def single(*turns):
        stock = FewShotChatMessagePromptTemplate(
            examples=[EXAMPLES[0] | {"steps": TOOL_USE}], example_prompt=ChatPromptTemplate(turns)
        )
        return convert(stock, format="vanilla", style="single", suffix="{q}")

    assert single(("human", ["{q}", PICTURE]), ("ai", "{a}")).format_messages(q="x") == [
        HumanMessage(
            [{"type": "text", "text": "q1"}, PICTURE, {"type": "text", "text": "\na1\n\nx"}]
        )
    ]
    tool_block = AIMessage([{"type": "tool_use", "name": "add", "input": {}, "id": "1"}])
    for turn in (MessagesPlaceholder("steps"), *TOOL_USE, tool_block):
        with pytest.raises(InputError, match=r'Example 0 has a tool call.*style="turns"'):
            single(("human", "{q}"), turn)
