"""The page as a reader sees it, in headless Chromium."""

import re
from xml.etree import ElementTree

import pytest
from fake_models import ScriptedChat, ScriptedLLM
from langchain_core.prompts import ChatPromptTemplate, FewShotChatMessagePromptTemplate
from scripted_server import error

from ensprompt_chains import InputError
from evaluators import Study, compare, load_study, run_study
from evaluators.report.page import write_report

SCRIPT = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1><!--"


def number(prompt):
    return int(re.findall(r"q(\d+)", prompt)[-1])


def helped_by_headings(prompt):
    """Vanilla is right on 0 to 9 and unreadable on 38 and 39. With headings, right on 1 to 29."""
    n = number(prompt)
    if "Examples with" in prompt:
        return "yes" if 1 <= n < 30 else "no"
    return "yes" if n < 10 else "hmm" if n >= 38 else "no"


def rows(page, table):
    return [" ".join(row.split()) for row in page.locator(f"{table} tbody tr").all_inner_texts()]


def labels(svg):
    return [one.text for one in ElementTree.parse(svg).iterfind(".//{*}text")]


@pytest.fixture(scope="module")
def simple(tmp_path_factory, quiz):
    model, out = ScriptedLLM(respond=helped_by_headings), tmp_path_factory.mktemp("simple")
    return write_report(compare(model=model, selectors=["random"], out=out, **quiz()))


@pytest.fixture(scope="module")
def translation(tmp_path_factory):
    """Two directions and two seeds. Vanilla gets 2 of 12 right in German and 4 in French."""
    folder = tmp_path_factory.mktemp("translation")
    pairs = "".join(f"q{n}\tdone\n" for n in range(12))
    (folder / "test.tsv").write_text(pairs)
    (folder / "pool.tsv").write_text(pairs.replace("q", "shown "))
    (folder / "study.toml").write_text("""
        tasks = [{data="test.tsv", translate="de-en"}, {data="test.tsv", translate="fr-en"}]
        formats = ["err", "different-word-syntax"]
        selectors = ["random", "bm25"]
        seeds = [0, 1]
        every_task = {examples="pool.tsv", metric="accuracy"}
    """)

    def respond(prompt):
        known = 12 if "similar" in prompt else 2 if "German" in prompt else 4
        return "done" if number(prompt) < known else "wrong"

    study = load_study(folder / "study.toml", model=ScriptedLLM(respond=respond))
    return write_report(run_study(study, folder / "run"))


def test_the_verdict_comes_first_with_its_gain_and_interval(visit, simple):
    page = visit(simple)
    assert page.locator("h2").first.inner_text().startswith("Use err/random")
    verdict = page.inner_text("#verdict")
    assert "+47.5 [+29.0, +65.3]" in verdict  # For 20 gains and 1 loss in 40.
    assert "There is 1 table." in verdict
    _, vanilla, err, *_ = rows(page, ".results")
    assert vanilla.startswith("vanilla 40 25.0 [14.2, 40.2] baseline 5.0% ")
    assert err.startswith("err 40 72.5 [57.2, 83.9] +47.5 [+29.0, +65.3] <0.001 better 0 ")


def test_the_lines_on_the_page_load_the_winner(visit, simple, monkeypatch):
    monkeypatch.chdir(simple.parent)
    names = {"model": ScriptedLLM(respond=helped_by_headings)}
    exec(visit(simple).inner_text(".loading"), names)
    assert names["chain"].invoke({"question": "q20"}) == "yes"


def test_disagreements_are_filtered_and_show_both_prompts_and_replies(visit, simple):
    page = visit(simple)
    assert page.inner_text("#count") == "A and B disagree on 23 items."
    page.click("#more")
    page.click("#more")
    assert page.locator(".case").count() == 23
    assert page.is_hidden("#more")

    page.select_option("[name=outcome]", label="A scores higher")
    assert [one.strip() for one in page.locator(".input").all_inner_texts()] == ["q0"]
    page.click(".case summary")
    assert page.locator(".reply").all_inner_texts() == ["yes", "no"]
    vanilla, err = page.locator(".prompt").all_inner_texts()
    assert "Examples with" not in vanilla
    assert err.count("Examples with") == 2
    assert page.locator("mark").first.inner_text().startswith("Examples with similar")

    page.select_option("[name=outcome]", label="All")
    page.fill("[name=search]", "HMM")
    assert [one.strip() for one in page.locator(".input").all_inner_texts()] == ["q38", "q39"]


def test_a_study_shows_table_2_and_counts_its_tables(visit, translation):
    page = visit(translation)
    # French has 8 gains, so p is 2 / 256. The tests that can differ are all one, so it stands.
    assert "in 2 of 2 task-and-model tables" in page.locator("h2").first.inner_text()
    assert "There are 2 tables and no correction across them" in page.inner_text("#verdict")
    assert rows(page, ".tally")[:2] == [
        "err against vanilla 4 0 0",
        "different-word-syntax against vanilla 0 4 0",
    ]
    assert rows(page, ".vanilla-means") == ["random 25.0", "bm25 25.0"]
    assert labels(translation.parent / "figures/gains-1.svg").count("+75.0") == 2
    assert "Over 2 seeds" in page.inner_text("#table-1")


def test_a_winners_gain_is_over_the_baseline(visit, quiz, tmp_path):
    def respond(prompt):
        """The headings add 15 right answers of 40, and BM25's examples 5 more."""
        known = 5 + 15 * ("Examples with" in prompt) + 5 * (prompt.count("zebra") == 5)
        return "yes" if number(prompt) < known else "no"

    pool = [{"question": f"{'zebra' if n < 4 else 'x'} no{n}", "answer": "no"} for n in range(90)]
    tasks = [quiz(padding="zebra", examples=pool, name=name) for name in "ab"]
    study = Study.of(tasks=tasks, models=[{"model": ScriptedLLM(respond=respond)}])
    page = visit(write_report(run_study(study, tmp_path)))
    assert rows(page, ".winners")[0].startswith("a err/bm25 +50.0 ")
    assert "+37.5 " in rows(page, "#table-1")[5]
    assert page.input_value("[name=a]") == "vanilla/random"


def test_any_table_and_pair_of_variants_can_be_chosen(visit, translation):
    page = visit(translation)
    assert page.inner_text("#count") == "A and B disagree on 10 items."
    page.select_option("[name=table]", index=1)
    assert page.inner_text("#count") == "A and B disagree on 8 items."
    page.select_option("[name=b]", "different-word-syntax/bm25")
    assert page.inner_text("#count") == "A and B disagree on 0 items."
    page.click(".winners >> text=fr-en")
    page.wait_for_selector("#table-2[open]")


@pytest.mark.parametrize("width", [360, 800, 1280])
def test_the_page_fits_its_window(visit, translation, width):
    page = visit(translation, width)
    page.click(".case summary")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator(".results").first.bounding_box()["width"] < width
    assert page.evaluate("[...document.images].map(one => one.naturalWidth > 0)") == [True]


def test_markup_in_data_names_and_replies_stays_text(visit, quiz, tmp_path):
    model = ScriptedLLM(respond=lambda prompt: f"{helped_by_headings(prompt)}. {SCRIPT}")
    task = quiz(padding=SCRIPT, name=SCRIPT)
    findings = compare(model=model, model_options={"name": "$x$ <b> 模"}, out=tmp_path, **task)
    page = visit(write_report(findings), 360)
    page.click(".case summary")
    for where in ("h1", ".input", ".prompt", ".reply"):
        assert SCRIPT in page.locator(where).first.inner_text()
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 360]
    assert "$x$ <b> 模" in labels(tmp_path / "figures/scores-1.svg")


def test_failures_and_tokens_are_shown_and_keys_and_paths_are_not(visit, quiz, server, tmp_path):
    key = "a-key-that-must-not-be-seen"
    failure = error(503, message=f"No /srv/jane doe/weights/model.bin for {key}")
    server.respond = lambda prompt: failure if number(prompt) < 4 else "yes"
    options = {"base_url": server.url, "api_key": key, "max_retries": 0}
    task = quiz(selectors=["bm25"], seeds=[0, 1], formats=["single-example"])
    report = write_report(
        compare(model="openai:/srv/jane/tuned", model_options=options, out=tmp_path, **task)
    )
    page = visit(report)
    assert "their items are left out" in page.inner_text(".warning")
    assert " 0 10.0% 52 " in rows(page, ".results")[1]
    answered = sum(number(prompt) >= 4 for prompt in server.prompts)
    assert f"{answered * 50:,} in, {answered * 2} out" in page.inner_text("#method")
    assert "openai:…/tuned" in page.inner_text("header")
    assert server.url in page.inner_text("#method")
    for file in (report, *tmp_path.glob("figures/*.svg")):
        assert not re.search(f"{key}|jane|{re.escape(str(tmp_path))}", file.read_text("utf-8"))


def test_models_that_differ_only_in_their_folders_stay_apart(visit, server, tmp_path):
    (tmp_path / "study.toml").write_text(f"""
        tasks = [{{data="demo", limit=2}}]
        models = [
            {{model="openai:/first/final", base_url="{server.url}"}},
            {{model='openai:C:\\second\\final', base_url="{server.url}"}},
        ]
    """)
    page = visit(write_report(run_study(load_study(tmp_path / "study.toml"), tmp_path / "run")))
    names = page.locator("#verdict h3").all_inner_texts()
    assert names == ["openai:…/final", "openai:…/final (2)"]
    assert "No variant was shown to beat the baseline in any of 2" in page.inner_text("#verdict h2")
    assert "were unparsed" in page.inner_text(".warning")


def test_a_large_run_gives_a_bounded_page_that_says_what_it_lacks(visit, quiz, tmp_path):
    def respond(prompt):
        answer = "yes" if "Examples with" in prompt else "no"
        return f"{answer}\n\n" + f"{answer} {number(prompt)} " * 5_000

    task = quiz(300, selectors=["random"])
    report = write_report(compare(model=ScriptedLLM(respond=respond), out=tmp_path, **task))
    assert report.stat().st_size < 8_500_000
    page = visit(report)
    assert re.search(r"300 items.*a random \d+ of them; the export", page.inner_text("#count"))
    assert "characters are left out here" in page.locator(".reply").first.text_content()


@pytest.mark.parametrize("calls", [0, 45])
def test_an_unfinished_run_says_so(visit, quiz, tmp_path, calls):
    model = ScriptedLLM(respond=helped_by_headings)
    page = visit(
        write_report(
            compare(model=model, max_calls=calls, out=tmp_path, **quiz(selectors=["random"]))
        )
    )
    assert f"unfinished, with {80 - calls} answers to go" in page.inner_text(".warning")


def test_chat_prompts_are_shown_as_messages(visit, quiz, tmp_path):
    task = quiz(4)
    turn = ChatPromptTemplate([("human", "{question}"), ("ai", "{answer}")])
    shots = FewShotChatMessagePromptTemplate(examples=task.pop("examples"), example_prompt=turn)
    prompt = ChatPromptTemplate([("system", "Be brief."), shots, ("human", "{question}")])
    model = ScriptedChat(respond=lambda messages: helped_by_headings(str(messages)))
    page = visit(write_report(compare(model=model, prompt=prompt, out=tmp_path, **task)))
    assert page.locator(".prompt").first.text_content().startswith("[system]\nBe brief.\n\n[human]")


def test_figures_are_saved_and_replace_only_their_own_kind(quiz, tmp_path):
    figures = tmp_path / "figures"
    figures.mkdir()
    (figures / "gains-7.png").touch()
    (figures / "mine.png").touch()
    write_report(compare(model=ScriptedLLM(respond=helped_by_headings), out=tmp_path, **quiz()))
    made = {
        f"{kind}-1.{suffix}" for kind in ("gains", "scores", "labels") for suffix in ("png", "svg")
    }
    assert {path.name for path in figures.iterdir()} == {*made, "mine.png"}
    assert (figures / "gains-1.png").read_bytes().startswith(b"\x89PNG")
    assert {"25.0", "72.5", "vanilla", "err"} <= set(labels(figures / "scores-1.svg"))


def test_findings_without_a_folder_are_refused(quiz):
    with pytest.raises(InputError, match="out="):
        write_report(compare(model=ScriptedLLM(respond=helped_by_headings), **quiz(2)))
