import gzip
import os
import subprocess
import sys

import pytest

from ensprompt_chains import InputError, read_examples


def test_needed_columns_take_the_callers_spelling_and_keep_their_place(read):
    [example] = read("a.csv", " Id ,Ticket  TEXT,Notes\n007,a,\n", "ticket text")
    assert list(example.items()) == [("Id", "007"), ("ticket text", "a"), ("Notes", "")]


def test_one_column_cannot_come_back_under_two_spellings(read):
    with pytest.raises(InputError, match="'text' and 'Text' are the same column"):
        read("a.csv", "text,label\na,b\n", "text", "Text")


def test_missing_values_are_counted_and_the_first_are_named(read):
    with pytest.raises(InputError) as error:
        read("a.csv", 'text,label\n"two\nlines",x\n\n' + "a, \n" * 7, "text", "label")
    assert "a.csv: 7 values are missing: line 5, column 'label'; line 6" in str(error.value)
    assert "line 9, column 'label'; and 2 more. Fill in" in str(error.value)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv.gz", b"a,b\n1,2"), ("a.tsv.gz", b'"a"\tb\n1\t2'), ("a.jsonl.GZ", b'{"a":1,"b":2}')],
)
def test_gzip(read, name, content):
    assert read(name, gzip.compress(content)) == [{"a": "1", "b": "2"}]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.json", "a.jsonl"])
@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("utf-16", 1), ("utf-16-le", 1)])
def test_another_encoding_is_refused_at_its_line(read, name, encoding, line):
    with pytest.raises(InputError, match=f"Line {line} .* Save the file as UTF-8"):
        read(name, '{"a": 1}\r\n{"a": 2}\r\n{"a": "é"}'.encode(encoding))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xls", b"", r"Unknown file type '\.xls'\. Choose from: \.csv, \.tsv"),
        ("a.csv.gz", b"a,b\n1,2\n", "Not a gzipped file"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-6], "the file is whole"),
        ("a.json", b"", "There are no examples"),
        ("a.xlsx", b"a,b\n1,2\n", "not a readable workbook"),
        ("a.parquet", b"a,b\n1,2\n", "not a whole Parquet file"),
    ],
)
def test_a_file_that_is_not_what_its_name_says(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: No such file"):
        read_examples(tmp_path / "gone.csv")


def test_a_file_past_the_limit(tmp_path):
    path = tmp_path / "sparse.csv"
    path.touch()
    os.truncate(path, 4 * 2**30 + 1)
    with pytest.raises(InputError, match="over 4 GiB"):
        read_examples(path)
    path.unlink()


def test_the_limit_applies_to_unpacked_content(read, monkeypatch):
    monkeypatch.setattr("ensprompt_chains.files.source.MAX_BYTES", 1_000)
    with pytest.raises(InputError, match="Split the file"):
        read("a.csv.gz", gzip.compress(b"a,b\n" * 1_000))


def test_importing_loads_no_table_library():
    code = "import sys, ensprompt_chains.files; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "openpyxl", "pandas", "pyarrow"} & set(loaded)
