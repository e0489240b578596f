import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensprompt_chains import InputError
from evaluators import load_task


def first_prompt(task, **options):
    return task.prompt(**options).format(**task.items[0].inputs)


@pytest.mark.parametrize(
    ("targets", "kind", "read"),
    [
        (["Yes", "no"], "yes_no", "yes"),
        ([True, False], "yes_no", "yes"),
        (["b", "A", "C"], "choice", "B"),
        (["$1,250.50", *range(30)], "number", "1250.5"),
        ([5, 1, 3] * 10, "label", "5"),
        (["007", "012"] * 2, "label", "007"),
        (["2001-03-12", "May 3, 1999"], "date", "03/12/2001"),
        (["spam ", "Spam", "Spam", "not spam"], "label", "Spam"),
        (["1.10", "1.1"] * 2, "label", "1.10"),
        ([1.0, 0.0] * 4, "label", "1"),
        (["03/25/2001", "04/01/2001"], "date", "03/25/2001"),
        (["Paris", "Rome", "Oslo"], "text", "Paris"),
    ],
)
def test_the_kind_of_answer_is_inferred_and_shown(targets, kind, read):
    rows = [{"q": f"q{i}", "answer": target} for i, target in enumerate(targets)]
    task = load_task(rows, examples=rows[1:2])

    assert (task.kind, task.items[0].target) == (kind, read)
    assert f"read as {kind}" in task.notes[0]


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["01/03/2024", "08/03/2024"], "day first"),
        (["25.03.2024", "08.03.2024"], "day first"),
        ([*range(15), "n/a"], "such as 'n/a'"),
        ([["Paris", "Lutetia"], []], "at least one answer"),
        ([*(f'{{"n": {i}}}' for i in range(15)), '{"n": '], "JSON, except for 1"),
        (["x", "answer"], "no header"),
    ],
)
def test_unclear_answers_are_not_guessed_at(targets, message):
    with pytest.raises(InputError, match=message):
        load_task([{"q": f"q{i}", "answer": target} for i, target in enumerate(targets)])


def test_one_of_several_inputs_may_be_blank(tmp_path):
    (tmp_path / "mail.csv").write_text("Subject,Body,Team\n,Help,a\nHi,,b\n")
    options = {"inputs": ["subject", "body"], "examples": tmp_path / "mail.csv"}

    assert load_task(tmp_path / "mail.csv", **options).items[0].inputs == {
        "subject": "",
        "body": "Help",
    }
    with pytest.raises(InputError, match="Row 1 of data has no value for subject or body"):
        load_task([{"subject": " ", "body": None, "team": "a"}], **options)


def test_the_kind_can_be_overridden(rows):
    assert load_task(rows, kind="text").kind == "text"
    with pytest.raises(InputError, match="cannot be read as number"):
        load_task(rows, kind="number")


def test_the_default_instruction_lists_the_labels(rows):
    assert first_prompt(load_task(rows[:1], examples=rows[1:9]), selector="bm25", k=1) == (
        "Instruction: Read the input and answer with one of: blue, green, red.\n\n"
        "Text: item1 thing\nColour: green\n\nText: item0 thing\nColour:"
    )


def test_instructions_and_column_names_stay_text():
    rows = [{"e.mail {x}": "{a}", "2024": "b", "why": "So.", "Team": "c", "unused": None}]
    options = {"inputs": ["e.mail {x}", "2024"], "target": "team", "rationale": "why", "cot": True}
    task = load_task(
        rows, examples=rows, instruction='Reply as {"team": ...}', kind="text", **options
    )

    assert first_prompt(task, k=1) == (
        'Reply as {"team": ...}\n\n'
        "E.mail {x}: {a}\n2024: b\nWhy: So.\nTeam: c\n\nE.mail {x}: {a}\n2024: b\nWhy:"
    )


@given(st.lists(st.integers(0, 20), min_size=1, max_size=40), st.integers(0, 5))
def test_a_split_loses_no_row_and_keeps_duplicates_on_one_side(numbers, seed):
    rows = [
        {"q": f"Q{n}" if i % 2 else f"q{n} ", "answer": f"row {i}"} for i, n in enumerate(numbers)
    ]
    task = load_task(rows, seed=seed, kind="text", halve=True)
    tested = {one.inputs["q"].lower().strip() for one in task.items}

    assert len(task.items) + len(task.pool) == len(rows)
    assert tested.isdisjoint(one["q"].lower().strip() for one in task.pool)


def test_a_limit_samples_a_sorted_file_and_a_wider_one_extends_it(rows):
    rows.sort(key=lambda row: row["colour"])
    few, more = (load_task(rows, examples=rows, limit=limit).items for limit in (15, 30))

    assert len({one.target for one in few}) == 3
    assert len(few) == 15
    assert all(one in more for one in few)


def test_the_demo_is_balanced_and_credited():
    task = load_task("demo")
    teams = [one.target for one in task.items] + [one["team"] for one in task.pool]

    assert [teams.count(team) for team in task.labels] == [50] * 5
    assert "model-labelled" in task.notes[-1]


class TestDatasets:
    def test_class_labels_become_their_names(self):
        import datasets

        features = datasets.Features(
            text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"])
        )
        data = datasets.Dataset.from_dict({"text": list("wxyz"), "label": [1, 0, 1, 0]}, features)
        task = load_task(datasets.DatasetDict(train=data, test=data.select([0])))

        assert ([one.target for one in task.items], len(task.pool)) == (["good"], 4)

    def test_hf_names_go_through_load_dataset(self, rows, tmp_path, monkeypatch):
        import datasets

        monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
        monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
        (tmp_path / "set").mkdir()
        for split, part in {
            "train": rows[:90],
            "validation": rows[90:100],
            "test": rows[100:],
        }.items():
            (tmp_path / "set" / f"{split}.jsonl").write_text("\n".join(map(json.dumps, part)))

        assert [
            len(load_task(f"hf:{tmp_path}/set{split}").items) for split in ("", "@test", "@train")
        ] == [10, 20, 90]
        with pytest.raises(InputError, match="Unknown split 'dev'"):
            load_task(f"hf:{tmp_path}/set@dev")
        task = load_task(f"hf:{tmp_path}/set@test", examples=f"hf:{tmp_path}/set@validation")
        assert list(task.pool) == rows[90:100]

    def test_unlabelled_rows_are_skipped_and_counted(self):
        import datasets

        features = datasets.Features(
            text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"])
        )
        data = datasets.Dataset.from_dict(
            {"text": list("wxyz"), "label": [1, -1, 0, None]}, features
        )
        task = load_task(data, examples=data)

        assert ([one.target for one in task.items], len(task.pool)) == (["good", "bad"], 2)
        assert "2 rows of data have no label, and were skipped." in task.notes

    def test_a_limit_reads_a_fair_sample_of_a_large_data_set(self):
        import datasets

        size = 60_000
        columns = {
            "text": list(map(str, range(size))),
            "label": ["a b"] * (size // 2) + ["c d"] * (size // 2),
        }
        data = datasets.Dataset.from_dict(columns)
        small, large = (load_task(data, examples=data.select([0]), limit=n) for n in (20, 40))

        assert "With a limit, 20,000 of the 60,000 rows of data were read." in small.notes
        assert {one.target for one in small.items} == {"a b", "c d"}
        assert all(one in large.items for one in small.items)


class TestTranslation:
    PAIRS = (('"Hallo', '"Hello'), ("Guten\u2028Tag", "Good day"), ("Danke", "Thanks"))

    def pool(self, examples):
        task = load_task([("Ja", "Yes")], translate="de-en", examples=examples)
        return tuple((one["source"], one["target"]) for one in task.pool), task.notes

    def test_a_corpus_streams_from_gzip_with_stray_quotes_and_empty_sides(self, tmp_path):
        lines = [f"{english}\t{german}\tmetadata" for german, english in self.PAIRS] + [
            "alone",
            "\tleer",
            "",
        ]
        (tmp_path / "corpus.en-de.txt.gz").write_bytes(
            gzip.compress("\r\n".join(lines).encode("utf-8-sig"))
        )
        pairs, notes = self.pool(tmp_path / "corpus.en-de.txt.gz")

        assert pairs == self.PAIRS
        assert notes[1].startswith("2 pairs with an empty side")

    @pytest.mark.parametrize(
        ("name", "header"),
        [("a.tsv", "EN\tDE"), ("a.csv", "target,source"), ("a.tsv", "English\tGerman")],
    )
    def test_a_header_decides_the_columns(self, tmp_path, name, header):
        (tmp_path / name).write_text(
            header + "\nThanks" + ("," if "," in header else "\t") + "Danke\n"
        )

        assert self.pool(tmp_path / name)[0] == (("Danke", "Thanks"),)

    def test_an_id_column_is_not_taken_for_the_source(self, tmp_path):
        (tmp_path / "a.tsv").write_text("0\tDanke\tThanks\n")

        with pytest.raises(InputError, match="looks like an id"):
            self.pool(tmp_path / "a.tsv")

    def test_aligned_files_must_be_equally_long(self, tmp_path):
        files = [tmp_path / "a.de", tmp_path / "a.en"]
        for side, ending in enumerate(["", "\n\n"]):
            files[side].write_text(
                "\n".join(pair[side] for pair in self.PAIRS) + ending, encoding="utf-8"
            )

        assert self.pool(files)[0] == self.PAIRS
        assert (
            len(load_task(files[0], references=files[1], translate="de-en", examples=files).items)
            == 3
        )
        files[1].write_text("Hello\n")
        with pytest.raises(InputError, match=r"a\.de has 3 lines and .*a\.en has 1"):
            self.pool(files)
        with pytest.raises(InputError, match=r"a\.de has 3 lines and .*a\.en has 1"):
            load_task(files[0], references=files[1], translate="de-en", examples=self.PAIRS)
