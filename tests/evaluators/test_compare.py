import re
import shutil

import pytest
from fake_models import ScriptedChat, ScriptedLLM
from langchain_core.example_selectors import LengthBasedExampleSelector
from langchain_core.prompts import (
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    PromptTemplate,
)

from ensprompt_chains import FORMATS, BM25ExampleSelector, InputError, load_chain, load_recipe
from evaluators import ChrF, Study, compare, load_findings, load_task, run_study

EXAMPLE = PromptTemplate.from_template("Thing: {text}\nColour: {colour}")


def own_prompt(suffix="Thing: {text}\nColour:", **source):
    prompt = FewShotPromptTemplate(example_prompt=EXAMPLE, prefix="{task}", suffix=suffix, **source)
    return prompt.partial(task="Name the {colour}.")


def never_shows_the_item_twice(prompts):
    return all(
        len(set(items)) == len(items)
        for items in (re.findall(r"item\d+", p.lower()) for p in prompts)
    )


def test_a_real_gain_is_found_against_vanilla_with_the_same_examples(rows, likes_headings):
    findings = compare(rows, likes_headings, halve=True, classifier=False)

    assert [(one.variant, one.baseline, one.verdict) for one in findings.comparisons] == [
        ("err/random", "vanilla/random", "better"),
        ("vanilla/bm25", "vanilla/random", "no detectable difference"),
        ("err/bm25", "vanilla/bm25", "better"),
    ]
    vanilla, err = findings.results[:2]
    assert (vanilla.n, err.score) == (60, 1)
    assert findings.comparisons[0].difference == pytest.approx(1 - vanilla.score)
    assert findings.comparisons[0].uncorrected_p_value == pytest.approx(
        2 * 0.5 ** round(60 * (1 - vanilla.score))
    )
    assert "Use err/random" in str(findings)
    assert "no detectable difference (identical scores)" in str(findings)


def test_a_spread_selector_is_compared_by_name_and_shipped(rows, likes_headings, tmp_path):
    findings = compare(
        rows, likes_headings, formats=["vanilla"], selectors=["bm25", "bm25-spread"], out=tmp_path
    )

    assert [one.selector for one in findings.results] == ["bm25", "bm25-spread"]
    [path] = tmp_path.glob("recipes/*/vanilla-bm25-spread-*.json")
    selector = load_chain(path, likes_headings).selector
    colours = {row["colour"] for row in rows}
    for row in rows:
        assert len({one["colour"] for one in selector.select_examples(row)}) == min(len(colours), 4)


def test_a_spread_selector_takes_a_dotted_target():
    rows = [{"text": f"item{i}", "meta": {"team": f"team{i % 3}"}} for i in range(12)]
    task = load_task(rows, inputs="text", target="meta.team")

    prompt = task.prompt("vanilla", "bm25-spread", k=3).format(text="item")

    assert [prompt.count(f"Meta.team: team{i}") for i in range(3)] == [1, 1, 1]


def test_a_shipped_chain_refuses_a_label_that_it_cannot_give(rows, likes_headings, tmp_path):
    findings = compare(rows[:12], likes_headings, selectors="bm25", out=tmp_path)
    chain = load_chain(tmp_path / findings.results[0].recipe, likes_headings)

    chain.upsert_example({"text": "item50 thing", "colour": "blue"})
    with pytest.raises(InputError, match="could never answer 'purple'"):
        chain.upsert_example({"text": "item51 thing", "colour": "purple"})


def test_a_loss_is_called_worse_and_vanilla_is_always_run(rows, colour_of):
    model = ScriptedLLM(respond=lambda prompt: "hmm" if "Examples" in prompt else colour_of(prompt))
    findings = compare(rows, model, formats=["single-example"], selectors=["fixed"])

    assert [one.verdict for one in findings.comparisons] == ["worse"]
    assert [one.unparsed for one in findings.results] == [0, 120]
    assert "Keep vanilla/fixed" in str(findings)


def test_the_winner_must_beat_the_baseline_itself(rows, colour_of):
    def respond(prompt):
        is_own = (
            "item0 thing\nColour: red\n\nThing: item1 " in prompt and "item3 thing\nC" in prompt
        )
        return colour_of(prompt) if is_own or "Examples" in prompt else "?"

    findings = compare(
        rows[4:34],
        ScriptedLLM(respond=respond),
        prompt=own_prompt(examples=rows[:4]),
        examples=rows[34:],
        selectors=["bm25"],
    )

    assert [one.verdict for one in findings.comparisons] == [
        "no detectable difference",
        "worse",
        "better",
    ]
    assert findings.tables[0].winner.variant == "vanilla/own"


def test_the_printed_lines_return_the_answers_that_were_scored(rows, colour_of, tmp_path):
    scope = {"model": ScriptedLLM(respond=lambda prompt: f"It is {colour_of(prompt).upper()}.")}
    printed = str(compare(rows, scope["model"], limit=2, out=tmp_path))
    exec("\n".join(re.findall(r"^    (\S.*)", printed, re.MULTILINE)), scope)

    assert scope["chain"].invoke("item1") == "green"


@pytest.mark.download
def test_embedding_is_a_selector_to_compare(rows, likes_headings):
    assert compare(rows[:12], likes_headings, selectors=["embedding"]).results[1].score == 1


def test_an_item_that_the_service_failed_on_is_left_out_for_every_variant(rows, colour_of):
    def respond(prompt):
        if "Examples" in prompt and colour_of(prompt) == "red":
            raise TimeoutError("too slow")
        return colour_of(prompt)

    findings = compare(
        rows[:30], ScriptedLLM(respond=respond), examples=rows[30:], selectors="random"
    )

    assert [(one.n, one.score, one.errors) for one in findings.results] == [(20, 1, 0), (20, 1, 10)]
    assert [(one.n, one.left_out, one.p_value) for one in findings.comparisons] == [(20, 10, 1)]
    assert "too slow" in str(findings)


def test_neither_seeds_nor_repeated_rows_multiply_n(rows, likes_headings):
    findings = compare(
        rows[:6] * 10, likes_headings, examples=rows[6:], selectors="random", seeds=[0, 1, 2]
    )

    assert [one.n for one in findings.results] == [60, 60]
    assert findings.results[0].high - findings.results[0].low > 0.5
    assert list(findings.results[1].seed_scores) == [0, 1, 2]
    assert [(one.n, one.verdict) for one in findings.comparisons] == [
        (60, "no detectable difference")
    ]


@pytest.mark.parametrize("selector", ["bm25", "random", "fixed", "bm25+random"])
def test_an_item_is_never_its_own_example(rows, likes_headings, selector):
    shouted = [row | {"text": f" {row['text'].upper()}"} for row in rows[:2]]
    compare(rows[:2], likes_headings, examples=rows[:6] + shouted, selectors=[selector], k=6)

    for prompt in likes_headings.seen:
        *shown, asked = re.findall(r"item\d+", prompt.lower())
        assert asked not in shown
        assert len(shown) >= 4


class TestOwnPrompt:
    def test_it_is_the_baseline_word_for_word_on_every_row(self, rows, likes_headings):
        prompt = own_prompt(examples=rows[:4])
        findings = compare(rows[4:], likes_headings, prompt=prompt)

        assert [(one.variant, one.n) for one in findings.results] == [
            ("vanilla/own", 116),
            ("err/own", 116),
        ]
        assert {p for p in likes_headings.seen if "Examples" not in p} == {
            prompt.format(text=row["text"]) for row in rows[4:]
        }

    @pytest.mark.parametrize(
        "source",
        [
            lambda rows: {"examples": rows[:4]},
            lambda rows: {"example_selector": BM25ExampleSelector(rows)},
            lambda rows: {
                "example_selector": LengthBasedExampleSelector(
                    examples=rows[:4], example_prompt=EXAMPLE
                )
            },
        ],
    )
    @pytest.mark.parametrize("suffix", ["Thing: {text}\nColour:", "Thing: {input}\nColour:"])
    def test_its_examples_never_hold_the_item(self, rows, likes_headings, source, suffix):
        findings = compare(
            rows[:9],
            likes_headings,
            prompt=own_prompt(suffix, **source(rows)),
            examples=rows,
            selectors=["bm25"],
        )

        assert [one.variant for one in findings.results] == [
            "vanilla/own",
            "err/own",
            "vanilla/bm25",
            "err/bm25",
        ]
        assert [one.score for one in findings.results] == [1 / 3, 1] * 2
        assert never_shows_the_item_twice(likes_headings.seen)

    def test_a_variable_that_examples_lack_does_not_let_the_item_in(self, rows, likes_headings):
        prompt = own_prompt(
            "For {user}\nThing: {text}\nColour:", example_selector=BM25ExampleSelector(rows)
        )
        compare([row | {"user": "you"} for row in rows[:9]], likes_headings, prompt=prompt)

        assert never_shows_the_item_twice(likes_headings.seen)

    def test_json_that_was_escaped_for_the_stock_template_is_sent_as_before(
        self, rows, likes_headings
    ):
        prompt = own_prompt(examples=[{"text": '{{"id": {{"n": 1}}}}', "colour": "red"}])
        compare(rows[:3], likes_headings, prompt=prompt)

        assert prompt.format(text="item0 thing") in likes_headings.seen
        assert all('{"id": {"n": 1}}\n' in sent for sent in likes_headings.seen)

    def test_a_chat_prompt_works_and_its_recipe_applies_to_it(self, rows, colour_of, tmp_path):
        turns = ChatPromptTemplate([("human", "{text}"), ("ai", "{colour}")])
        few_shot = FewShotChatMessagePromptTemplate(examples=rows[:4], example_prompt=turns)
        prompt = ChatPromptTemplate([("system", "Name it."), few_shot, ("human", "{text}")])
        model = ScriptedChat(
            respond=lambda said: colour_of(said[-1].text) if "Examples" in said[1].text else "red"
        )
        findings = compare(rows[4:34], model, prompt=prompt, out=tmp_path)
        recipe = tmp_path / findings.tables[0].winner.recipe

        assert findings.comparisons[0].verdict == "better"
        assert prompt.format_messages(text="item9 thing") in model.seen
        assert load_recipe(recipe, prompt=prompt).format_messages(text="item9 thing") in model.seen
        assert load_recipe(recipe).format_messages(text="item9 thing") in model.seen

    def test_its_own_selector_is_code_and_must_be_passed_again(
        self, rows, likes_headings, tmp_path
    ):
        prompt = own_prompt(example_selector=BM25ExampleSelector(rows[30:]))
        findings = compare(rows[:30], likes_headings, prompt=prompt, out=tmp_path)
        recipe = tmp_path / findings.tables[0].winner.recipe

        assert "prompt=your_prompt" in str(findings)
        assert load_chain(recipe, likes_headings, prompt=prompt).invoke("item1") == "green"
        with pytest.raises(InputError, match="prompt=your_prompt"):
            load_chain(recipe, likes_headings)

    def test_a_prompt_without_examples_is_refused(self, rows, likes_headings):
        with pytest.raises(InputError, match="use `evaluate`"):
            compare(rows, likes_headings, prompt=EXAMPLE)


@pytest.mark.parametrize("is_own", [False, True])
def test_every_saved_recipe_gives_the_evaluated_prompts_after_a_move(
    rows, likes_headings, tmp_path, is_own
):
    pool = [row | {"text": row["text"] + " \u2028{é} "} for row in rows[5:]]
    findings = compare(
        rows[:5],
        likes_headings,
        examples=pool,
        formats=list(FORMATS),
        selectors=["fixed", "random", "bm25+random"],
        seed=3,
        out=tmp_path / "run",
        prompt=own_prompt(examples=pool[:3]) if is_own else None,
    )
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    prompts = [load_recipe(moved / one.recipe) for one in findings.results]

    assert {prompt.format(text=row["text"]) for prompt in prompts for row in rows[:5]} == set(
        likes_headings.seen
    )


def test_a_run_cut_short_is_a_fair_sample_of_a_sorted_file(rows):
    by_colour = sorted(rows, key=lambda row: row["colour"])
    model = ScriptedLLM(respond=lambda prompt: "blue")
    findings = compare(by_colour, model, examples=rows, selectors="random", max_calls=80)

    assert findings.results[0].n == 40
    assert findings.results[0].low < 1 / 3 < findings.results[0].high


def test_calls_that_always_fail_do_not_use_up_every_capped_run(rows, tmp_path):
    model = ScriptedLLM(
        respond=lambda prompt: "red" if prompt.endswith("0 thing\nColour:") else 1 / 0
    )
    options = {"selectors": "random", "halve": True, "max_calls": 40, "out": tmp_path}
    *_, last = (compare(rows, model, **options) for _ in range(3))

    assert [result.pending for result in last.results] == [0, 0]


@pytest.mark.parametrize("other", ["chrf", lambda output, target: 100])
def test_another_metric_leaves_the_runs_own_scores_alone(rows, likes_headings, other, tmp_path):
    ran = compare(rows, likes_headings, metric=lambda output, target: len(output), out=tmp_path)
    load_findings(tmp_path, metric=other)

    assert load_findings(tmp_path).to_dict() == ran.to_dict()


def test_a_corpus_metric_that_is_gone_is_not_taken_for_a_mean(rows, likes_headings, tmp_path):
    ran = compare(rows, likes_headings, selectors="random", limit=6, metric=ChrF(), out=tmp_path)

    with pytest.raises(InputError, match="your own metric 'chrf'"):
        load_findings(tmp_path)
    assert load_findings(tmp_path, metric="chrf").results[0].score == ran.results[0].score


def test_models_whose_functions_capture_other_data_share_no_replies(rows, tmp_path):
    def score(answers):
        model = ScriptedLLM(respond=lambda prompt: answers["all"])
        return compare(rows, model, out=tmp_path).results[0].score

    assert score({"all": "red"}) > 0
    assert score({"all": "pink"}) == 0


def test_tasks_that_would_share_a_folder_are_refused(rows, likes_headings):
    tasks = [{"data": rows, "name": name} for name in ("C++", "C#")]
    with pytest.raises(InputError, match="too alike"):
        run_study(Study.of(tasks=tasks, models=[{"model": likes_headings}]))
