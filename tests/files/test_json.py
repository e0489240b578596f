import json

import pytest

from ensprompt_chains import InputError

A, B = '{"text": "a", "label": "x"}', '{"label": "y", " text": " b "}'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", f"\ufeff[{A},\r\n{B}]"),
        ("a.json", f'{{"tags": ["t"], "version": 2, "data": [{A}, {{}}, {B}]}}'),
        ("a.json", f"{A}\n{B}\n"),
        ("a.jsonl", f"\ufeff{A}\r\n\r\n{B}"),
        ("A.NDJSON", f"{A}\n{B}\n"),
    ],
)
def test_layouts(read, name, content):
    assert read(name, content, "Text") == [{"Text": "a", "label": "x"}, {"Text": "b", "label": "y"}]


def test_values_are_text_as_typed(read):
    line = '{"a": 1.10, "b": 1e3, "c": 0, "d": false, "e": null, "f": NaN, "g": [1, {"h": true}]}'
    [example] = read("a.jsonl", line, "c", "d")
    assert list(example.values()) == ["1.10", "1e3", "0", "false", "", "", ["1", {"h": "true"}]]


def test_every_example_has_every_key(read):
    assert read("a.jsonl", '{"a": "1"}\n{"b": "2"}') == [{"a": "1", "b": ""}, {"a": "", "b": "2"}]


def test_a_unicode_line_separator_does_not_end_a_line(read):
    assert read("a.jsonl", '{"a": "x\u2028y"}') == [{"a": "x\u2028y"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", f"[\n{A},\n]", "not valid.*line [23]"),
        ("a.json", f"[\n{A}\n]\njunk", "not valid.*line 4"),
        ("a.json", f'{{"train": [{A}], "test": [{B}]}}', "several lists of objects: train, test"),
        ("a.json", A, "no list of objects"),
        ("a.json", f'[{A}, "b"]', "Item 2 is not an object"),
        ("a.json", f'[{A}, {{"label": "y"}}]', "item 2, column 'text'"),
        ("a.json", "[]", "no examples"),
        ("a.json", "[" * 5_000, "not valid"),
        ("a.jsonl", f'{A}\n\n{{"text": "cut', "Line 3 is not valid JSON"),
        ("a.jsonl", '{"text": "a", "text": "b"}', "Line 1 .* key 'text' twice"),
        ("a.jsonl", f'{A}\n{{"text": null, "label": "y"}}', "line 2, column 'text'"),
        ("a.jsonl", "\n".join(json.dumps({n: n}) for n in range(1_001)), "over 1,000 keys"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content, "text")


@pytest.mark.parametrize(("name", "layout"), [("a.jsonl", "%s"), ("a.json", "[%s]")])
def test_half_an_emoji_becomes_the_replacement_character(read, name, layout):
    line = r'{"a": "\ud83d\ude00 cut \ud83d", "b\ud83d": ["\ude00", {"c": "é\ud83dx"}]}'
    assert read(name, layout % line) == [
        {"a": "😀 cut \ufffd", "b\ufffd": ["\ufffd", {"c": "é\ufffdx"}]}
    ]


def test_an_empty_list_or_object_is_a_value(read):
    line = '{"text": "a", "tags": [], "slots": {}}'
    assert read("a.jsonl", line, "tags", "slots") == [{"text": "a", "tags": [], "slots": {}}]
