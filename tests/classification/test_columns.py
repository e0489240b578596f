"""Which columns the classifier and the audit take, and how they spell the labels."""

import csv
import json
import random

import pytest

from ensprompt_chains import (
    InputError,
    audit_examples,
    classification_chain,
    load_chain,
    read_examples,
)
from evaluators import load_task

TEAMS = ["account", "billing", "shipping"]


@pytest.fixture
def table(tickets, tmp_path):
    """Writes tickets under a header. A column that is not listed here holds the ticket's text."""

    def write(header, above=""):
        path = tmp_path / "tickets.csv"
        with path.open("w", newline="") as file:
            file.write(f"{above}{header}\n")
            for i, row in enumerate(tickets(30)):
                cells = {"id": i, "ticket_id": f"T{i}", "subject": f"Re: {i}" * (i % 2)}
                cells |= dict.fromkeys(["team", "label", "billing"], row["label"])
                names = header.lower().split(",")
                csv.writer(file).writerow([cells.get(name, row["text"]) for name in names])
        return path

    return write


@pytest.mark.parametrize("header", ["team,ticket", "ticket,team", "id,team,body", "label,note"])
def test_the_columns_are_those_of_a_comparison(table, header):
    path = table(header)
    task = load_task(path)

    chain = classification_chain(None, path)

    assert chain.labels == list(task.labels) == TEAMS
    assert chain.invoke(dict.fromkeys(task.input_keys, "my refund")).label == "billing"


def test_the_audit_finds_the_label_in_a_first_column(tickets):
    rows = [{"team": row["label"], "ticket": row["text"]} for row in tickets(90)]
    rows[0]["team"] = "shipping"

    assert [(one.position, one.suggested) for one in audit_examples(rows).suspects] == [
        (0, "billing")
    ]


@pytest.mark.parametrize(
    ("header", "target", "message"),
    [
        ("ticket_id,ticket,team", "team", "Cannot tell which"),
        ("subject,body,team", "team", "Cannot tell which"),
        ("ticket_id,ticket,label", None, "Cannot tell which"),
        ("I was charged twice,billing", None, "no header"),
    ],
)
def test_what_a_comparison_refuses_is_refused(table, header, target, message):
    path = table(header)

    with pytest.raises(InputError, match=message):
        load_task(path, target=target)
    with pytest.raises(InputError, match=f"{message}.*`target`"):
        classification_chain(None, path, target=target)
    with pytest.raises(InputError, match=f"{message}.*`target`"):
        audit_examples(read_examples(path), target=target)


def test_a_system_prompt_that_varies_is_an_input():
    def log(system, reply):
        turns = {"system": system, "user": "Hello", "assistant": reply}
        return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}

    logs = [log("Sell", "sales"), log("Help", "support")] * 3

    chain = classification_chain(None, logs)

    assert load_task(logs).input_keys == ("system", "input")
    assert chain.invoke({"system": "Sell", "input": "Hello"}).label == "sales"
    assert chain.invoke({"system": "Help", "input": "Hello"}).label == "support"


@pytest.mark.parametrize("read", [str, read_examples])
def test_columns_are_named_in_any_case_and_one_of_several_may_be_blank(table, read):
    examples = read(table("Subject,Ticket,Team"))
    names = {"input_keys": ["subject", "ticket"], "target": "team"}

    chain = classification_chain(None, examples, **names)

    assert chain.invoke({"subject": "", "ticket": "my refund"}).label == "billing"
    assert audit_examples(examples, **names).suspects == []


def test_named_columns_find_the_header_under_a_title(table):
    path = table("ticket,team", above="Support tickets,March\n")

    assert classification_chain(None, path, input_keys="ticket", target="team").labels == TEAMS


@pytest.mark.parametrize("row", [",billing", "Hello,"])
def test_a_gap_in_a_file_is_named_by_its_line(table, row):
    path = table("ticket,team")
    with path.open("a") as file:
        file.write(f"{row}\nThanks,account\n")

    with pytest.raises(InputError, match="missing: line 32"):
        classification_chain(None, path)


@pytest.mark.parametrize("in_a_file", [True, False])
def test_dotted_names_reach_inside_values(tickets, oracle, tmp_path, in_a_file):
    rows = [{"t": {"text": row["text"]}, "meta": {"team": row["label"]}} for row in tickets(30)]
    (path := tmp_path / "tickets.json").write_text(json.dumps(rows))

    chain = classification_chain(
        oracle, path if in_a_file else rows, input_keys=["t.text"], target="meta.team"
    )
    chain.upsert_example({"t": {"text": "erase my data"}, "meta": {"team": "privacy"}})
    chain.save(tmp_path / "recipe.json")

    assert "\nMeta.team: billing" in "".join(oracle.seen)
    for one in (chain, load_chain(tmp_path / "recipe.json", oracle)):
        assert one.invoke({"t": {"text": "my refund 3"}}).label == "billing"
        assert one.invoke("erase my data").label == "privacy"


def respelled(rows, seed):
    """A third of the labels in capitals, or with stray spaces."""
    draw = random.Random(seed)
    spellings = [str] * 4 + [str.upper, lambda label: f" {label.title()} "]
    return [row | {"label": draw.choice(spellings)(row["label"])} for row in rows]


@pytest.mark.parametrize("seed", range(3))
def test_the_spelling_of_labels_changes_nothing(tickets, oracle, seed):
    rows = tickets(60, vague=0.3)
    clean = classification_chain(oracle, rows)
    prompts = sorted(oracle.seen)
    oracle.seen.clear()

    chain = classification_chain(oracle, respelled(rows, seed))

    assert chain.labels == list(load_task(respelled(rows, seed)).labels) == TEAMS
    assert sorted(oracle.seen) == prompts
    assert chain.invoke("my refund 3") == clean.invoke("my refund 3")


def test_the_audit_takes_no_spelling_for_an_error(tickets):
    rows = respelled(tickets(90), seed=0)
    rows[0] = rows[0] | {"label": "SHIPPING"}

    audit = audit_examples([*rows, rows[1] | {"label": "Account"}])

    assert audit.conflicts == []
    assert [(one.example, one.label) for one in audit.suspects] == [(rows[0], "shipping")]


@pytest.mark.parametrize("spell", [list, "; ".join])
def test_the_labels_in_sets_get_one_spelling(spell):
    sets = [["hot", "dry"], ["Hot", "hot"], ["dry"], ["DRY", "cold"], ["hot"]]
    rows = [{"text": f"day {i}", "tags": spell(one)} for i, one in enumerate(sets)]

    chain = classification_chain(None, rows)
    chain.upsert_example({"text": "winter", "tags": spell(["COLD", "wet"])})

    assert chain.labels == ["cold", "dry", "hot", "wet"]
    assert chain.invoke("day 1").label == ["hot"]
    assert sorted(chain.invoke("winter").label) == ["cold", "wet"]


def test_new_examples_take_the_known_spelling_even_once_they_are_most(tickets, tmp_path):
    chain = classification_chain(None, tickets(6))

    for i in range(3):
        chain.upsert_example({"text": f"overdraft {i}", "label": "Billing"})
    chain.save(tmp_path / "recipe.json")

    for one in (chain, load_chain(tmp_path / "recipe.json", None)):
        assert (one.labels, one.invoke("overdraft 1").label) == (TEAMS, "billing")
