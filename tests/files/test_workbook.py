import io
from datetime import date, datetime, time
from zipfile import ZipFile

import pytest
from openpyxl import Workbook

from ensprompt_chains import InputError

TABLE = [["text", "label"], ["a", "x"]]
EXAMPLES = [{"text": "a", "label": "x"}]


def workbook(number_format=None, **sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if number_format:
            sheet["B2"].number_format = number_format
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(content, replacements):
    """The workbook as another program would have written its XML."""
    with ZipFile(io.BytesIO(content)) as old, ZipFile(file := io.BytesIO(), "w") as new:
        parts = {name: old.read(name).decode().replace(" />", "/>") for name in old.namelist()}
        for before, after in replacements.items():
            assert any(before in xml for xml in parts.values())
            parts = {name: xml.replace(before, after) for name, xml in parts.items()}
        for name, xml in parts.items():
            new.writestr(name, xml.replace("<v></v>", "<v/>"))
    return file.getvalue()


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        ("007", "@", "007"),
        ("two_x000D_\nlines", None, "two\nlines"),
        (True, None, "true"),
        (3.0, None, "3"),
        (0.1 + 0.7, None, "0.8"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (2.5, "0", "3"),
        (1.5, "0.0##", "1.5"),
        (0.125, "0.0%", "12.5%"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (-1234.5, "#,##0.00_);[Red](#,##0.00)", "(1,234.50)"),
        (5, "0.00\\ [$€-407]", "5.00 €"),
        (0.5, "# ?/?", "0.5"),
        (1500, "0.00E+00", "1500"),
        (date(2024, 3, 1), "mm-dd-yy", "2024-03-01"),
        (date(2024, 3, 1), "DD/MM/YYYY", "01/03/2024"),
        (date(2024, 3, 1), "[$-409]mmmm\\ d\\,\\ yyyy;@", "March 1, 2024"),
        (datetime(2024, 3, 1, 14, 5), "m/d/yyyy h:mm AM/PM", "3/1/2024 2:05 PM"),
        (time(0, 5, 9), "h:mm:ss", "0:05:09"),
    ],
)
def test_cells_read_as_they_are_shown(read, value, number_format, shown):
    content = workbook(number_format, Data=[["id", "value"], [1, value]])
    assert read("a.xlsx", content) == [{"id": "1", "value": shown}]


@pytest.mark.parametrize(
    ("value", "format_id", "is_1904", "shown"),
    [
        (45352, 31, False, "2024-03-01"),
        (43890, 58, True, "2024-03-01"),
        (0.75, 32, False, "18:00:00"),
        (20240301, 31, False, "20240301"),
    ],
)
def test_built_in_east_asian_dates_are_dates(read, value, format_id, is_1904, shown):
    content = workbook("0.00", Data=[["id", "value"], [1, value]])
    replacements = {
        'numFmtId="2"': f'numFmtId="{format_id}"',
        "<workbookPr/>": f'<workbookPr date1904="{is_1904:d}"/>',
    }
    assert read("a.xlsx", edited(content, replacements)) == [{"id": "1", "value": shown}]


@pytest.mark.parametrize("columns", [(), ("text", "label")])
def test_a_table_under_a_title_and_away_from_the_corner(read, columns):
    rows = [[], [None, "Tickets"], [], [None, *TABLE[0]], [], [None, *TABLE[1]]]
    assert read("a.xlsx", workbook(Data=rows), *columns) == EXAMPLES


def test_a_gap_is_named_by_its_row(read):
    with pytest.raises(InputError, match="row 4, column 'label'"):
        read("a.xlsx", workbook(Data=[*TABLE, [], ["b"]]), "label")


def test_a_wrong_stated_size_cuts_no_row(read):
    assert read("a.xlsx", edited(workbook(Data=TABLE), {'"A1:B2"': '"A1:A1"'})) == EXAMPLES


@pytest.mark.parametrize("columns", [(), ("text",)])
def test_a_sheet_of_notes_is_passed_over_with_a_warning(read, columns):
    with pytest.warns(UserWarning, match="read the sheet 'Data' and not 'Notes'"):
        assert read("a.xlsx", workbook(Notes=[["About"], ["Ours"]], Data=TABLE), *columns) == (
            EXAMPLES
        )


@pytest.mark.parametrize("columns", [(), ("text",)])
def test_rival_sheets_are_refused(read, columns):
    with pytest.raises(InputError, match=r"Several sheets have data: 'Train' .*; 'Test'"):
        read("a.xlsx", workbook(Train=TABLE, Test=TABLE), *columns)


def formula_workbook(replacements):
    content = edited(workbook(Data=[["id", "value"], [1, "=A2-1"]]), {})
    return edited(content, replacements)


@pytest.mark.parametrize("replacements", [{}, {"<v/>": "<v>0</v>"}])
def test_a_formula_that_was_never_computed_is_refused(read, replacements):
    with pytest.raises(InputError, match="Data!B2 has no stored result"):
        read("a.xlsx", formula_workbook(replacements))


@pytest.mark.parametrize(
    ("result", "shown"), [({"<v/>": "<v>0</v>"}, "0"), ({'r="B2"': 'r="B2" t="str"'}, "")]
)
def test_a_computed_formula_gives_its_result(read, result, shown):
    content = formula_workbook({' fullCalcOnLoad="1"': "", **result})
    assert read("a.xlsx", content) == [{"id": "1", "value": shown}]


def test_formulas_among_plain_and_blank_rows_each_give_their_own_result(read):
    rows = [["id", "value"], [1, "a"], [2, "=A3"], [], [3, "b"], [4, "=A6"], [5, "c"]]
    results = {"A3</f><v/>": "A3</f><v>2</v>", "A6</f><v/>": "A6</f><v>4</v>"}
    content = edited(edited(workbook(Data=rows), {}), results)
    assert [row["value"] for row in read("a.xlsx", content)] == ["a", "2", "b", "4", "c"]
