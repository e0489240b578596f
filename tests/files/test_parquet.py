from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ensprompt_chains import InputError, read_examples


@pytest.mark.parametrize(
    ("column", "shown"),
    [
        ([" 007 ", None], ["007", ""]),
        ([2**60 + 1, 0], ["1152921504606846977", "0"]),
        ([3.0, float("nan")], ["3", ""]),
        (pa.array([1.1, 2], pa.float32()), ["1.1", "2"]),
        ([Decimal("1.10"), None], ["1.10", ""]),
        ([True, False], ["true", "false"]),
        ([date(2024, 3, 1), None], ["2024-03-01", ""]),
        ([datetime(2024, 3, 1), datetime(2024, 3, 1, 9, 5)], ["2024-03-01", "2024-03-01 09:05:00"]),
        ([["a", "b"], []], [["a", "b"], []]),
        ([{"de": "Ja", "n": 1}, None], [{"de": "Ja", "n": 1}, ""]),
    ],
)
def test_values(tmp_path, column, shown):
    pq.write_table(pa.table({"id": [1, 2], " value ": column}), tmp_path / "a.parquet")
    assert [example["value"] for example in read_examples(tmp_path / "a.parquet")] == shown


@pytest.mark.parametrize(
    ("column", "message"),
    [(["a", None], "row 2, column 'text'"), ([b"a", b"\xff"], "Column 'Text' is not UTF-8")],
)
def test_refusals(tmp_path, column, message):
    pq.write_table(pa.table({"id": [1, 2], "Text": column}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=message):
        read_examples(tmp_path / "a.parquet", columns=["text"])
