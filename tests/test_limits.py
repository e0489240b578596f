"""Past each limit in docs/limits.md comes a clear refusal, under a cap on memory and time."""

import subprocess
import sys

import pytest

CAPPED = """
import json, resource, sys
import pyarrow, pyarrow.parquet
from ensprompt_chains import BM25ExampleSelector, InputError, Pool, read_examples
from evaluators import compare, load_task, tune

def saved(name, content):
    with open(name, "wb") as file:
        file.write(content) if isinstance(content, bytes) else file.truncate(content)
    return name

def repeating_parquet():
    column = pyarrow.DictionaryArray.from_arrays([0] * 90_000, ["x" * 50_000])
    pyarrow.parquet.write_table(pyarrow.table({"q": column}), "a.parquet", store_schema=False)
    return "a.parquet"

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
