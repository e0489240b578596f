"""Past each limit in docs/limits.md comes a clear refusal, under a cap on memory and time."""

import subprocess
import sys

import pytest
from fake_models import ScriptedLLM

from ensprompt_chains import InputError, classification_chain
from evaluators import compare

CAPPED = """
import json, resource, sys
import pyarrow, pyarrow.parquet
from langchain_core.language_models import FakeListLLM
from langchain_core.prompts import PromptTemplate
from pydantic import create_model
from ensprompt_chains import BM25ExampleSelector, InputError, Pool, audit_examples, read_examples
from ensprompt_chains import classification_chain, few_shot_chain
from evaluators import compare, load_task, tune

def saved(name, content):
    with open(name, "wb") as file:
        file.write(content) if isinstance(content, bytes) else file.truncate(content)
    return name

def repeating_parquet():
    column = pyarrow.DictionaryArray.from_arrays([0] * 90_000, ["x" * 50_000])
    pyarrow.parquet.write_table(pyarrow.table({"q": column}), "a.parquet", store_schema=False)
    return "a.parquet"

def labelled(answers):
    return [{"text": f"q{i}", "label": answer} for i, answer in enumerate(answers)]

def classify(answers):
    return classification_chain(None, labelled(answers))

def ask_for(schema):
    few_shot_chain(PromptTemplate.from_template("{q}"), FakeListLLM(responses=[""]), schema=schema)

def nested(depth, wrap, inner):
    return nested(depth - 1, wrap, wrap(inner)) if depth else inner

long, rows = "x" * 10_000_001, [{"q": f"q{i}", "a": "xy"[i % 2]} for i in range(12_000)]
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
for case in sys.argv[1:]:
    try:
        eval(case)
        print("accepted")
    except InputError as error:
        print(error)
"""
CASES = {
    "read_examples(saved('a.csv', 2**32 + 1))": "over 4 GiB",
    "read_examples(repeating_parquet())": "over 4 GiB",
    "read_examples(saved('b.csv', f'q,a\\n{long},1'.encode()))": "10,000,000 characters",
    "read_examples(saved('a.jsonl', json.dumps({'q': long}).encode()))": "10,000,000 characters",
    "load_task(saved('a.tsv', long.encode()), translate='de-en', examples='a.tsv')": "over 10 MB",
    "BM25ExampleSelector(rows).select_examples({'q': long})": "10,000,000 characters",
    "Pool(range(50_000_001))": "over 50,000,000 examples",
    "compare(rows, 'openai:m', seeds=range(10**12))": "at most 10,000 values",
    "compare(rows, 'openai:m', seeds=range(6000))": "24,000 variants",
    "compare(rows, 'openai:m', seeds=range(5000), selectors='fixed')": "60,000,000 replies",
    "tune(rows, 'openai:m', budget=100, seeds=range(10_000))": "2,000 is the most",
    "classify(range(5001))": "5,001 labels, and a classifier takes 5,000",
    "audit_examples(labelled(range(5001)))": "takes 5,000",
    "classify(['a', 'b' * 1001])": "over 1,000 characters",
    "classify([i] for i in range(1001))": "takes 1,000 for label sets",
    "classify([list(range(6)), *([i] for i in range(1000))])": "a set may hold 5",
    "ask_for({'properties': {f'f{i}': {} for i in range(10**5)}})": "over 1,000 fields",
    "ask_for(nested(500, lambda one: {'items': one}, {}))": "over 20 levels",
    "ask_for(nested(300, lambda one: create_model('Level', a=one), str))": "over 20 levels",
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    command = [sys.executable, "-c", CAPPED, *CASES]
    printed = subprocess.check_output(command, cwd=folder, text=True, timeout=120)
    return dict(zip(CASES, printed.splitlines(), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_the_refusal_names_the_limit(refusals, case):
    assert CASES[case] in refusals[case]


def labelled(answers):
    return [{"text": f"about topic{i}", "label": answer} for i, answer in enumerate(answers)]


@pytest.mark.parametrize("answers", [["a", "b" * 1000], [list(range(70)), [0]]])
def test_a_classifier_takes_what_is_just_within_a_limit(answers):
    chain = classification_chain(None, labelled(answers * 2))

    assert chain.invoke("about topic1").label == answers[1]


def test_an_edit_past_a_limit_leaves_the_classifier_as_it_was():
    chain = classification_chain(None, labelled("abab"))

    with pytest.raises(InputError, match="over 1,000 characters"):
        chain.upsert_example({"text": "new", "label": "c" * 1001})
    assert chain.labels == ["a", "b"]


def test_a_comparison_past_a_limit_goes_on_without_the_classifier():
    data, model = labelled(["a", "b" * 1001] * 6), ScriptedLLM(respond=lambda prompt: "a")

    [table] = compare(data, model, kind="label").tables

    assert "classifier" not in [one.variant for one in table.results]
    assert any("over 1,000 characters" in note for note in table.notes)
    with pytest.raises(InputError, match="over 1,000 characters"):
        compare(data, model, kind="label", classifier=True)
