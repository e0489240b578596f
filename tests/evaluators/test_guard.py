import json
import re
import sys

import pytest
from langchain_core.runnables import RunnableLambda

from ensprompt_chains import InputError, ModelError
from evaluators import InconclusiveError, RegressionError, assert_not_worse, evaluate

COLOURS = ["red", "green", "blue"]


def data(n):
    return [{"text": f"item{i} thing", "colour": COLOURS[i % 3]} for i in range(n)]


def chain(wrong=(), times_out=()):
    def answer(inputs):
        i = int(re.search(r"\d+", inputs["text"])[0])
        if i in times_out:
            raise TimeoutError("No reply.")
        return COLOURS[(i + (i in wrong)) % 3]

    return RunnableLambda(answer)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "baseline.json"


@pytest.fixture
def saved(path):
    evaluate(chain(wrong=range(10)), data(60)).save(path)
    return path


@pytest.mark.parametrize("wrong", [range(10), range(4)])
def test_it_passes_if_no_item_got_worse(saved, wrong):
    assert "no item got worse" in assert_not_worse(evaluate(chain(wrong), data(60)), saved, 0)


def test_it_passes_a_drop_that_is_shown_to_be_within_the_margin(saved):
    evaluation = evaluate(chain(wrong=range(11)), data(60))

    assert "within the margin of 10.0 points" in assert_not_worse(evaluation, saved, margin=0.1)


def test_a_real_drop_fails_and_lists_what_broke(saved):
    with pytest.raises(RegressionError, match=r"from 83\.3 to 41\.7") as raised:
        assert_not_worse(evaluate(chain(wrong=range(35)), data(60)), saved)

    assert "item 10: 'item10 thing': expected 'green', got 'blue'" in str(raised.value)
    assert "and items 30, 31, 32, 33, 34" in str(raised.value)
    assert "item9 " not in str(raised.value)


@pytest.mark.parametrize(("broken", "fixed"), [(1, 1), (2, 0)])
def test_an_unclear_result_does_not_pass_and_asks_for_enough_items(path, broken, fixed):
    def check(n):
        evaluate(chain({i for i in range(n) if i % 60 < fixed}), data(n)).save(path)
        changed = chain({i for i in range(n) if i % 60 >= 60 - broken})
        try:
            return assert_not_worse(evaluate(changed, data(n)), path)
        except AssertionError as error:
            return error

    unclear = check(60)
    more = int(re.search(r"About (\d+) more items", str(unclear))[1])

    assert isinstance(unclear, InconclusiveError)
    assert isinstance(check(60 * (more // 120 + 1)), InconclusiveError)
    assert isinstance(check(60 * (more // 60 + 2)), str if fixed else RegressionError)


def test_a_fault_of_the_service_is_neither_a_pass_nor_a_baseline(saved):
    evaluation = evaluate(chain(times_out={20}), data(60))

    with pytest.raises(InconclusiveError, match="service failed on 1 "):
        assert_not_worse(evaluation, saved, margin=0.5)
    with pytest.raises(RegressionError, match="item 30: 'item30 thing'"):
        assert_not_worse(evaluate(chain({*range(10), *range(30, 60)}, {20}), data(60)), saved)
    with pytest.raises(ModelError, match="service failed"):
        evaluation.save(saved)


@pytest.mark.parametrize("spread", [0, 1])
def test_a_chain_that_raises_gets_no_perfect_score_from_a_negative_metric(path, spread):
    rows = [{"text": f"q{i}", "value": 3 + spread * i} for i in range(30)]

    def closeness(answer, target):
        return -abs(answer - target)

    evaluate(RunnableLambda(lambda _: 3), rows, metric=closeness).save(path)
    broken = RunnableLambda(lambda inputs: {"q3": 3}[inputs["text"]])

    with pytest.raises(RegressionError):
        assert_not_worse(evaluate(broken, rows, metric=closeness), path)


@pytest.mark.parametrize(
    "rows",
    [
        data(59),
        data(61),
        [*data(59), {"text": "item59 thing", "colour": "red"}],
        [*data(59), {"text": "item59 Thing", "colour": "blue"}],
        [*data(59), data(1)[0]],
    ],
)
def test_changed_data_is_noticed(saved, rows):
    with pytest.raises(InputError, match=r"The baseline .* same data"):
        assert_not_worse(evaluate(chain(), rows), saved)


def test_the_order_of_the_rows_changes_nothing(saved, tmp_path):
    evaluation = evaluate(chain(wrong=range(10)), data(60)[::-1])
    evaluation.save(tmp_path / "again.json")

    assert "0 got worse and 0 better" in assert_not_worse(evaluation, saved)
    assert (tmp_path / "again.json").read_bytes() == saved.read_bytes()


def test_another_metric_is_noticed_even_under_the_same_name(path):
    evaluate(chain(), data(9), metric=lambda answer, target: answer == target).save(path)

    assert_not_worse(
        evaluate(chain(), data(9), metric=lambda answer, target: answer == target), path
    )
    for metric in ("accuracy", lambda answer, target: answer in target):
        with pytest.raises(InputError, match="the metric lambda"):
            assert_not_worse(evaluate(chain(), data(9), metric=metric), path)


def test_a_corpus_metric(path):
    rows = [
        {"text": f"the {i} quick foxes jump", "out": f"the {i} quick foxes jump"} for i in range(30)
    ]

    def scored(characters):
        copying = RunnableLambda(lambda inputs: inputs["text"][:characters])
        return evaluate(copying, rows, target="out", kind="text", metric="chrf")

    scored(20).save(path)

    assert_not_worse(scored(20), path)
    with pytest.raises(RegressionError, match="30 got worse"):
        assert_not_worse(scored(12), path)


def test_the_file_holds_only_scores_and_one_changed_item_changes_one_line(saved):
    old = saved.read_text()
    evaluate(chain(wrong=range(9)), data(60)).save(saved)
    content = json.loads(old)

    assert sorted(content.pop("statistics")) == [[0]] * 10 + [[1]] * 50
    assert re.fullmatch("[0-9a-f]{32}", content.pop("data"))
    assert content == {"version": 1, "metric": "accuracy", "metric_source": None, "kind": "label"}
    assert sum(map(str.__ne__, old.splitlines(), saved.read_text().splitlines())) == 1


@pytest.mark.parametrize(
    "damage", [('"version": 1', '"version": 2'), ("[1]", "[1, 1]"), ("[1]", "[NaN]"), ("{", "<<<<")]
)
def test_a_damaged_or_newer_file_is_refused(saved, damage):
    saved.write_text(saved.read_text().replace(*damage, 1))

    with pytest.raises(InputError, match="--update"):
        assert_not_worse(evaluate(chain(), data(60)), saved)


def test_saving_never_replaces_another_kind_of_file(sheet):
    with pytest.raises(InputError, match="other than a baseline"):
        evaluate(chain(), sheet).save(sheet)


APP = """
from langchain_core.runnables import RunnableLambda
from palette import COLOURS

def knows(count):
    number = lambda inputs: int(inputs["text"].split()[0][4:])
    return RunnableLambda(number) | (lambda i: COLOURS[(i + (i >= count)) % 3])

chain, slightly_worse, worse = knows(120), knows(118), knows(90)
"""

BOOKING = """
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel

class Stay(BaseModel):
    city: str
    nights: int = 1

@RunnableLambda
def chain(inputs: dict) -> Stay:
    return Stay(city=inputs["text"].split()[-1])
"""


class TestCommand:
    @pytest.fixture
    def check(self, ensprompt, sheet, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "path", [*sys.path])
        (tmp_path / "shop.py").write_text(APP)
        (tmp_path / "palette.py").write_text(f"COLOURS = {COLOURS}")
        (tmp_path / "quits.py").write_text("raise SystemExit(0)")
        yield lambda name, *more: ensprompt("check", name, sheet, "--against", "base.json", *more)
        for name in ("shop", "_user_shop", "palette", "quits"):
            sys.modules.pop(name, None)

    def test_each_outcome_has_its_exit_code(self, check):
        assert "--update" in check("shop.py:chain").stderr
        assert "accuracy 100.0 on 120 items" in check("shop.py:chain", "--update").stdout
        done = [check(f"shop:{name}") for name in ("chain", "worse", "slightly_worse")]

        assert [(one.returncode, one.stdout.split(":")[0]) for one in done] == [
            (0, "Passed"),
            (1, "Worse"),
            (3, "Unclear"),
        ]
        assert check("shop:slightly_worse", "--margin", 0.1).returncode == 0
        assert "has 120 items, and the data has 50" in check("shop:chain", "--limit", 50).stderr

    def test_the_defaults_of_the_chains_class_count(self, check, ensprompt, tmp_path):
        (tmp_path / "shop.py").write_text(BOOKING)
        rows = [{"text": f"go to c{i}", "stay": {"city": f"c{i}"}} for i in range(10)]
        (tmp_path / "stays.json").write_text(json.dumps(rows))
        done = ensprompt("check", "shop.py:chain", "stays.json", "--against", "b.json", "--update")

        assert "accuracy 100.0 on 10 items" in done.stdout

    @pytest.mark.parametrize(
        ("name", "message"),
        [
            ("shop.py", "Write file.py:name"),
            ("absent.py:chain", "no file"),
            ("absent:chain", "cannot be imported"),
            ("shop.py:absent", "has no 'absent'"),
            ("shop.py:knows", "Give a Runnable"),
            ("quits.py:chain", "exits when it is imported"),
        ],
    )
    def test_a_chain_that_cannot_be_loaded(self, check, name, message):
        done = check(name, "--update")

        assert done.returncode == 1
        assert message in done.stderr


def test_a_rising_loss_fails_and_a_falling_one_passes(tmp_path):
    reviews = [{"review": f"item{i}", "rating": 1 + i % 5} for i in range(40)]
    ratings = {one["review"]: one["rating"] for one in reviews}
    exact, flat = (
        evaluate(RunnableLambda(rate), reviews, metric="mae")
        for rate in (lambda row: str(ratings[row["review"]]), lambda row: "1")
    )
    exact.save(tmp_path / "exact.json")
    flat.save(tmp_path / "flat.json")

    with pytest.raises(RegressionError, match=r"mae went from 0.00 to 2.00, \+2.00"):
        assert_not_worse(flat, tmp_path / "exact.json")
    assert assert_not_worse(exact, tmp_path / "flat.json").startswith("Passed")
