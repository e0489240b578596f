"""Models, instructions, k and whole chains in one table, and the advice that leads it."""

import json
import re

import pytest
from fake_models import ScriptedChat, ScriptedLLM
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from langchain_core.runnables import RunnableLambda

from ensprompt_chains import InputError, load_chain
from evaluators import Study, compare, compare_chains, load_findings, load_study, run_study

COLOURS = ["red", "green", "blue"]
INSTRUCTIONS = {"terse": "Colour?", "full": "Look closely, and name the colour of each thing."}


def things(count, start=0):
    return [
        {"text": f"item{i} thing", "colour": COLOURS[i % 3]} for i in range(start, start + count)
    ]


def number(prompt):
    return int(re.findall(r"item(\d+)", prompt)[-1])


def wrong_on(is_wrong):
    return RunnableLambda(
        lambda row: COLOURS[(number(row["text"]) + is_wrong(number(row["text"]))) % 3]
    )


@pytest.fixture
def two_models(colour_of):
    """The small one needs the full instruction."""
    small = ScriptedLLM(respond=lambda prompt: colour_of(prompt) if "closely" in prompt else "red")
    return {"small": small, "large": ScriptedLLM(respond=colour_of)}


def test_two_instructions_on_two_models_are_one_paired_table(two_models, tmp_path):
    findings = compare(things(90), two_models, instructions=INSTRUCTIONS, out=tmp_path)

    [table] = findings.tables
    assert [(one.model, one.instruction, one.score) for one in table.results] == [
        ("small", "terse", pytest.approx(1 / 3)),
        ("small", "full", 1),
        ("large", "terse", 1),
        ("large", "full", 1),
    ]
    assert {(one.against, one.verdict) for one in table.comparisons} == {
        ("small: terse/vanilla/bm25", "better")
    }
    assert table.winner.name == "small: full/vanilla/bm25"
    shipped = load_chain(tmp_path / table.winner.recipe, two_models["small"])
    assert shipped.invoke({"text": "item500 thing"}) == "blue"
    assert str(load_findings(tmp_path)) == str(findings)
    assert "small: full/vanilla/bm25" in (tmp_path / "report.html").read_text()


def test_the_report_of_several_models_names_no_folder(two_models, tmp_path):
    models = {f"/home/someone/{name}/weights": model for name, model in two_models.items()}
    compare(things(30), models, instructions=INSTRUCTIONS, out=tmp_path)

    page = (tmp_path / "report.html").read_text()
    assert "someone" not in page
    assert "…/weights (2): full/vanilla/bm25" in page


def test_a_list_of_models_gives_a_table_for_each(colour_of):
    models = [ScriptedLLM(respond=colour_of), ScriptedChat()]
    assert len(compare(things(30), models, selectors=["bm25"]).tables) == 2


def test_each_k_is_a_variant_with_its_own_vanilla(colour_of):
    model = ScriptedLLM(respond=lambda p: colour_of(p) if p.count("item") > 5 else "red")
    [table] = compare(things(60), model, selectors=["random"], k=[2, 8]).tables

    assert [(one.name, one.against, one.verdict) for one in table.comparisons] == [
        ("err/random/k2", "vanilla/random/k2", "no detectable difference"),
        ("vanilla/random/k8", "vanilla/random/k2", "better"),
        ("err/random/k8", "vanilla/random/k8", "no detectable difference"),
    ]
    assert table.winner.k == 8


def test_the_cheapest_that_is_no_worse_is_named_with_its_price(server, ensprompt, tmp_path):
    server.respond = lambda prompt: COLOURS[number(prompt) % 3]
    data = tmp_path / "things.jsonl"
    data.write_text("\n".join(map(json.dumps, things(200))))
    arguments = ["compare", data, "--base-url", server.url, "--out", tmp_path / "run"]
    arguments += ["--model", "large=openai:a", "--price", "large=10,100", "--margin", "0.05"]
    arguments += ["--model", "small=openai:b", "--price", "small=1,5"]
    arguments += ["--instruction", "old=Colour?", "--instruction", "new=Name the colour."]

    printed = ensprompt(*arguments).stdout
    found = json.loads(ensprompt(*arguments, "--json").stdout)

    # The server reports 50 input and 2 output tokens for each call.
    assert [one["cost_per_1000_calls"] for one in found["results"]] == pytest.approx(
        [0.7, 0.7, 0.06, 0.06]
    )
    assert {one["tokens_per_call"] for one in found["results"]} == {52}
    assert found["advice"][0]["cheapest"]["name"] == "small: old/vanilla/bm25"
    assert "is small: old/vanilla/bm25 (0.060 cost per 1,000)" in " ".join(printed.split())
    assert (tmp_path / "run/figures/cost-1.png").is_file()
    assert len(server.requests) == 800


def test_a_price_for_no_model_is_refused(two_models):
    with pytest.raises(InputError, match=r"`prices` names \['tiny'\]"):
        compare(things(30), two_models, prices={"tiny": (1, 2)})


def test_a_small_file_tests_every_row_and_advises_the_likely_best(colour_of, capsys):
    def respond(prompt):
        is_right = number(prompt) % 10 < (7 if "Examples with" in prompt else 6)
        return colour_of(prompt) if is_right else "purple"

    model = ScriptedLLM(respond=respond)
    findings = compare(things(30), model, selectors=["bm25"])

    assert [(one.n, one.score) for one in findings.results] == [(30, 0.6), (30, 0.7)]
    assert all(prompt.count(f"item{number(prompt)} ") == 1 for prompt in model.seen)
    assert findings.comparisons[0].verdict == "no detectable difference"
    assert findings.tables[0].winner.variant == "err/bm25"
    assert re.search(
        r"^Use err/bm25.*About \d+\smore\sitems", str(findings), re.MULTILINE | re.DOTALL
    )
    assert (
        "The 30 items of data can prove a difference of about 20 points" in capsys.readouterr().err
    )


def test_the_users_own_prompt_stays_and_a_likely_gain_is_pointed_out(colour_of):
    prompt = FewShotPromptTemplate(
        examples=things(4, start=100),
        example_prompt=PromptTemplate.from_template("Thing: {text}\nColour: {colour}"),
        suffix="Thing: {text}\nColour:",
    )
    model = ScriptedLLM(
        respond=lambda p: colour_of(p) if number(p) > 2 or "Examples with" in p else "purple"
    )
    findings = compare(things(30), model, prompt=prompt)

    assert findings.tables[0].winner.variant == "vanilla/own"
    assert "err/own did better by 10.0" in " ".join(str(findings).split())


@pytest.mark.parametrize(("errors", "advised"), [(3, "old"), (20, "new")])
def test_the_first_chain_stays_until_another_is_shown_better(errors, advised, tmp_path):
    chains = {"old": wrong_on(lambda i: i < errors), "new": wrong_on(lambda i: False)}
    findings = compare_chains(things(60), chains, out=tmp_path)

    [table] = findings.tables
    assert [one.score for one in table.results] == pytest.approx([1 - errors / 60, 1])
    assert table.winner.name == advised
    assert (table.comparisons[0].low > 0) == (advised == "new")


def test_chains_come_from_the_command_line_or_a_trusted_study_file(ensprompt, sheet, tmp_path):
    (tmp_path / "two_chains.py").write_text(
        "from langchain_core.runnables import RunnableLambda\n"
        "old = RunnableLambda(lambda row: 'red')\n"
        "new = RunnableLambda(lambda row: ['red', 'green', 'blue'][int(row['text'][4:-6]) % 3])\n"
    )
    study = tmp_path / "study.toml"
    study.write_text(
        'tasks = ["things.csv"]\n[chains]\nold = "two_chains.py:old"\nnew = "two_chains.py:new"'
    )
    flags = [
        part
        for one in ("old", "new")
        for part in ("--chain", f"{one}={tmp_path}/two_chains.py:{one}")
    ]

    assert "Use new: its accuracy is 100.0" in ensprompt("compare", sheet, *flags).stdout
    assert run_study(load_study(study, allow_code=True)).tables[0].winner.name == "new"
    with pytest.raises(InputError, match="--allow-code"):
        load_study(study)


def test_a_study_file_compares_instructions_and_models_in_one_table(server, sheet, tmp_path):
    server.respond = lambda prompt: COLOURS[number(prompt) % 3] if "closely" in prompt else "red"
    study = tmp_path / "study.toml"
    study.write_text(
        'tasks = ["things.csv"]\nmodels = ["openai:a", "openai:b"]\n'
        '[instructions]\nold = "Colour?"\nnew = "Look closely."'
    )
    findings = run_study(load_study(study, model_options={"base_url": server.url}, limit=30))

    [table] = findings.tables
    assert len(table.results) == 4
    assert table.winner.instruction == "new"


def test_the_mean_gain_over_tasks_counts_a_shared_item_once(colour_of):
    def findings(starts):
        model = ScriptedLLM(
            respond=lambda p: colour_of(p) if number(p) % 10 or "Examples with" in p else "purple"
        )
        tasks = [{"data": things(40, start), "name": f"task{i}"} for i, start in enumerate(starts)]
        return run_study(Study.of(tasks=tasks, models=[{"model": model}], selectors=["bm25"]))

    apart, shared = findings([0, 100, 200]), findings([0, 0, 0])

    assert {one.verdict for one in apart.comparisons} == {"no detectable difference"}
    [gain], [repeated] = apart.mean_gains, shared.mean_gains
    assert (gain.difference, gain.n, gain.verdict) == (pytest.approx(0.1), 120, "better")
    assert (repeated.difference, repeated.n) == (pytest.approx(0.1), 40)
    assert repeated.low < 0 < gain.low
    assert "Mean gain over the tasks" in str(apart)


def test_a_data_frame_has_a_row_for_each_item_and_variant(likes_headings):
    findings = compare(things(30), likes_headings, selectors=["bm25"])
    frame = findings.to_pandas()

    assert len(frame) == 60
    assert frame.groupby("variant").score.mean().to_dict() == pytest.approx(
        {one.variant: one.score for one in findings.results}
    )
    wrong = frame[frame.score == 0].iloc[0]
    assert (wrong.input, wrong.target, wrong.answer) == ("item1 thing", "green", "red")


@pytest.mark.slow
def test_a_notebook_shows_tables_in_which_text_stays_text():
    nbclient, nbformat = map(pytest.importorskip, ["nbclient", "nbformat"])
    cell = nbformat.v4.new_code_cell(
        "from evaluators import compare_chains\n"
        "from langchain_core.runnables import RunnableLambda\n"
        "chains = {'<script>': RunnableLambda(lambda _: 'red'), 'new': RunnableLambda(str)}\n"
        f"compare_chains({things(30)}, chains)"
    )

    ran = nbclient.execute(nbformat.v4.new_notebook(cells=[cell]))

    shown = ran.cells[0].outputs[-1].data["text/html"]
    assert shown.count("<table>") == 2
    assert "&lt;script&gt;" in shown
    assert "<script>" not in shown
